"""A study's templates and questions, checked against each other before anything is paid for."""

import hashlib
import json
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal

from modi.core.chat_format import Message, text_of
from modi.data.question_files import ROLES, read_plain_questions, read_questions
from modi.data.questions import Question
from modi.errors import InputError
from modi.prompteval.files.run_log import Description, RunLog
from modi.prompteval.files.templates import read_templates
from modi.prompteval.requests import Id
from modi.studies.templates import Template
from modi.tables import Layout, Table

NO_SUBTASK = "(none)"

Cell = tuple[Id, Id]  # A template and a question.


@dataclass
class Material:
    """A study's templates and questions, by id."""

    templates: dict[Id, Template]
    factors: list[dict[str, str]]  # Each template's, or empty.
    questions: dict[Id, Question]
    table: Table  # Of the questions.
    version: Literal[1, 2]  # Written to the logs.
    warnings: list[str]
    system: str | None = None  # In place of the questions' own system messages.

    @property
    def subtasks(self) -> list[str]:
        """Each question's subtask; empty unless there are several."""
        names = [question.subtask or NO_SUBTASK for question in self.questions.values()]
        return names if len(set(names)) > 1 else []

    def messages(self, cell: Cell) -> list[Message]:
        """A cell's prompt. A conversation keeps its earlier turns, and the template makes the last."""
        template, question = self.templates[cell[0]], self.questions[cell[1]]
        system = self.system or question.system
        opening = [{"role": "system", "content": system}] if system else []
        earlier = [] if "history" in template.used else question.history
        history = [turn for turn in earlier if not (system and turn["role"] == "system")]
        return [*opening, *history, {"role": "user", "content": template.fill(question)}]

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
    templates_path: Path, path: Path, layout: Layout, answers: str | None, logs: Iterable[RunLog]
) -> Material:
    """The templates, and the questions at `path` in the form that the logs have answers to."""
    given, layout = read_templates(templates_path, layout), layout.only(*ROLES)
    old_log = next((log.path for log in logs if log.version == 1), None)
    if old_log:
        file = read_plain_questions(path, layout)
    else:
        file = read_questions(path, layout, answers)
        for question in file.questions:
            _offer_question(question, file.columns)
    fields = {key: None for question in file.questions for key in question.fields}
    try:
        templates = {name: Template(name, text, fields) for name, text in given.texts.items()}
    except InputError as error:
        if old_log or "question" in file.columns or "question" in fields:
            raise
        hint = "Name the question's column with --column question=NAME, or all of them with --header"
        raise InputError(f"{error.message}. {hint}") from None
    if old_log and (extended := [each.name for each in templates.values() if not each.is_plain]):
        fault = f"left template {extended[0]!r}'s braces unfilled"
        raise InputError(f"{old_log} is from a version that {fault}; write to a new file")
    warnings, used = file.warnings, {frozenset(template.used) for template in templates.values()}
    if old_log and {"choices", "options"} & fields.keys():
        warnings.append(
            f"{old_log} began without letters on the options, and goes on so. If references are indexes or "
            "letters that the prompts lack, its scores are wrong; write to a new file."
        )
    tools = file.table.find("tools", "functions")
    if tools and not any({"tools", "functions"} & keys for keys in used):
        warnings.append(f"The column {tools} is not sent, so no model can call them; a template may show it.")
    for question in file.questions:
        if any(all(question.fields.get(key) is None for key in keys) for keys in used):
            file.blank.append(question)
    if not (questions := file.by_id()):
        raise InputError(f"{path}: every question is empty")
    if count := len(file.questions) - len(questions):
        warnings.append(f"{file.blank[0].place}: the question is empty; {count:,} such rows were left out.")
    hidden_options = [text for each in templates.values() for text in _try_out(each, questions.values())]
    warnings += hidden_options[:1]
    factors = list(given.factors.values())
    return Material(templates, factors, questions, file.table, 1 if old_log else 2, warnings)


def _offer_question(question: Question, columns: dict[str, str]) -> None:
    """Add the field `question`, whatever the file calls it. Of a conversation, it is the last turn."""
    if isinstance(question.messages, list) and not question.text:
        if not all(isinstance(turn, dict) and "role" in turn for turn in question.messages):
            raise InputError(f"{question.place}: each of the messages needs a role")
        question.fields["question"] = "".join(map(text_of, question.messages[-1:])) or None
    elif "question" in columns:
        question.fields.setdefault("question", question.text or None)


def _try_out(template: Template, questions: Iterable[Question]) -> Iterator[str]:
    """Fill the template with one question of each shape, since a list may be too short for an index."""
    for question in {_shape(template, each): each for each in questions}.values():
        template.fill(question)
        if question.options and not template.labels(question):
            yield f"{question.place}: template {template.name!r} hides some options; add {{choices}}."


def _shape(template: Template, question: Question) -> object:
    if template.is_plain:
        return len(question.options or ())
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
