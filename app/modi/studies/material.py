"""A study's templates and questions, checked against each other before anything is paid for."""

import hashlib
import json
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal

from modi.core.chat_format import text_of
from modi.data.question_files import ROLES, read_plain_questions, read_questions
from modi.data.questions import Question, QuestionFile
from modi.errors import InputError
from modi.prompteval.files.run_log import Description, RunLog
from modi.prompteval.files.templates import read_templates
from modi.prompteval.requests import Id
from modi.studies.templates import Template
from modi.tables import Layout, Table

NO_SUBTASK = "(none)"


@dataclass(frozen=True)
class Material:
    """A study's templates and questions, by id."""

    templates: dict[Id, Template]
    factors: list[dict[str, str]]  # Each template's, or empty.
    questions: dict[Id, Question]
    table: Table  # Of the questions.
    version: Literal[1, 2]  # Written to the logs.
    warnings: list[str]

    @property
    def subtasks(self) -> list[str]:
        """Each question's subtask; empty unless there are several."""
        names = [question.subtask or NO_SUBTASK for question in self.questions.values()]
        return names if len(set(names)) > 1 else []

    def description(self, settings: dict[str, Any]) -> Description:
        return Description(
            version=self.version,
            settings=settings,
            templates=[(name, template.text) for name, template in self.templates.items()],
            questions=[(name, _digest(question)) for name, question in self.questions.items()],
            factors=self.factors,
            subtasks=self.subtasks,
        )


def read_material(
    templates_path: Path, questions_path: Path, layout: Layout, answers: str | None, logs: Iterable[RunLog]
) -> Material:
    given, layout = read_templates(templates_path, layout), layout.only(*ROLES)
    version: Literal[1, 2]
    if old := next((log for log in logs if log.version == 1), None):
        version, file = 1, _migrate_version_1(old, given.texts, questions_path, layout)
    else:
        version, file = 2, read_questions(questions_path, layout, answers)
        for question in file.questions:
            _offer_question(question, file.columns)
    try:
        templates = _templates(given.texts, file)
    except InputError as error:
        if "question" in file.columns or "question" in _fields(file):
            raise
        hint = "Name the question's column with --column question=NAME, or all of them with --header"
        raise InputError(f"{error.message}. {hint}") from None
    warnings = file.warnings
    used = {frozenset(template.used) for template in templates.values()}
    if (tools := file.table.find("tools", "functions")) and not any(
        {"tools", "functions"} & keys for keys in used
    ):
        warnings.append(f"The column {tools} is not sent, so no model can call them; a template may show it.")
    file.blank += [
        each
        for each in file.questions
        if any(all(each.fields.get(key) is None for key in keys) for keys in used)
    ]
    if not (questions := file.by_id()):
        raise InputError(f"{questions_path}: every question is empty")
    if num_blank := len(file.questions) - len(questions):
        warnings.append(
            f"{file.blank[0].place}: the question is empty; {num_blank:,} such rows were left out."
        )
    for template in templates.values():
        _try_out(template, questions.values(), warnings)
    return Material(templates, list(given.factors.values()), questions, file.table, version, warnings)


def _offer_question(question: Question, columns: dict[str, str]) -> None:
    """Add the field `question`, whatever the file calls it. Of a conversation, it is the last turn."""
    if isinstance(question.messages, list) and not question.text:
        if not all(isinstance(turn, dict) and "role" in turn for turn in question.messages):
            raise InputError(f"{question.place}: each of the messages needs a role")
        question.fields["question"] = "".join(map(text_of, question.messages[-1:])) or None
    elif "question" in columns:
        question.fields.setdefault("question", question.text or None)


def _fields(file: QuestionFile) -> dict[str, None]:
    return {key: None for question in file.questions for key in question.fields}


def _templates(texts: Mapping[Id, str], file: QuestionFile) -> dict[Id, Template]:
    fields = _fields(file)
    return {name: Template(name, text, fields) for name, text in texts.items()}


def _migrate_version_1(log: RunLog, texts: Mapping[Id, str], path: Path, layout: Layout) -> QuestionFile:
    """The questions in a form from which today's templates make the prompts that the log has answers to."""
    file = read_plain_questions(path, layout)
    for template in _templates(texts, file).values():
        if not template.is_plain:
            raise InputError(
                f"{log.path} is from a version that left template {template.name!r}'s braces unfilled; "
                "write to a new file"
            )
    if {"choices", "options"} & set(_fields(file)):
        file.warnings.append(
            f"{log.path} began without letters on the options, and goes on so. If references are indexes or "
            "letters that the prompts lack, its scores are wrong; write to a new file."
        )
    return file


def _try_out(template: Template, questions: Iterable[Question], warnings: list[str]) -> None:
    """Fill the template with one question of each shape, since a list may be too short for an index."""
    shapes = {
        len(each.options or ()) if template.is_plain else _shape(template, each): each for each in questions
    }
    for question in shapes.values():
        template.fill(question)
        if (
            question.options
            and not template.labels(question)
            and not any("hides some options" in w for w in warnings)
        ):
            warnings.append(
                f"{question.place}: template {template.name!r} hides some options; add {{choices}}."
            )


def _shape(template: Template, question: Question) -> tuple[object, ...]:
    cells = (question.fields.get(key) for key in template.used)
    return tuple(
        len(cell) if isinstance(cell, list) else tuple(cell) if isinstance(cell, dict) else type(cell)
        for cell in cells
    )


def _digest(question: Question) -> str:
    """A question's digest. Empty fields do not count, so a column can be added for new questions."""
    fields = {key: value for key, value in question.fields.items() if value is not None}
    content = json.dumps([fields, question.reference], sort_keys=True, default=str)
    return hashlib.sha256(content.encode()).hexdigest()[:16]
