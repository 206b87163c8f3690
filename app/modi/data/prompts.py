"""Reads a file of prompts as records that have no answers yet."""

import hashlib
import json
import re
from collections import Counter
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

from pydantic import ValidationError

from modi.data.conversations import read_tools
from modi.data.question_files import ROLES, read_questions
from modi.data.questions import Question, QuestionFile
from modi.data.records import Record
from modi.data.store import records_by_id
from modi.errors import InputError, explain
from modi.tables import SUBTASK_MARK, Layout, as_text

_CONTEXT_COLUMNS = ("context", "passage", "article", "paragraph", "document", "premise")
# Parts of a request in other formats.
_UNREAD_COLUMNS = (
    *("image", "images", "audio", "audios", "video", "videos", "documents"),
    *("instructions", "chat_history", "conversations", "function", "toolconfig"),
)


def read_prompts(
    path: Path,
    sheet: str | None = None,
    *,
    columns: Sequence[str] | None = None,
    header: str | None = None,
    answers: str | None = None,
    warn: Callable[[str], None] = lambda _: None,
) -> list[Record]:
    """The file's prompts as records. `columns`, `header` and `answers` are as the command line has them."""
    if path.suffix.lower() == ".gz":
        return list(records_by_id(path).values())
    file = read_questions(path, Layout.parse(columns, ROLES, header, sheet), answers)
    _check(file)
    for warning in file.warnings:
        warn(warning)
    records = [_record(question, file) for question in file.questions]
    given = [(record.id, question.subtask) for record, question in zip(records, file.questions, strict=True)]
    do_restart = len({name for name, _ in given if name}) < len({pair for pair in given if pair[0]})
    by_id: dict[str, Record] = {}
    repeats: Counter[str] = Counter()
    for record, question in zip(records, file.questions, strict=True):
        if not record.id:
            # Made from the prompt, so that rows can be added and moved between runs.
            digest = hashlib.sha256(json.dumps(record.chat_messages).encode()).hexdigest()[:12]
            repeats[digest] += 1
            record.id = digest if repeats[digest] == 1 else f"{digest}-{repeats[digest]}"
        elif do_restart:
            record.id = f"{question.subtask}{SUBTASK_MARK}{record.id}"
        if by_id.setdefault(record.id, record) is not record:
            raise InputError(
                f"{question.place}: the id {record.id!r} is already taken; give each prompt its own"
            )
    return records


def _check(file: QuestionFile) -> None:
    if "question" not in file.columns and not file.table.find("messages"):
        raise file.table.ask("question", "has no column prompt or messages", ", or all of them with --header")
    if file.blank:
        raise InputError(f"{file.blank[0].place}: the prompt is empty; fill it in or remove the row")
    if "context" not in file.table.layout.columns and (column := file.table.find(*_CONTEXT_COLUMNS)):
        file.warnings.append(f"The column {column} is not sent; to send it, add --column context={column}.")
    for name in _UNREAD_COLUMNS:
        if (column := file.table.find(name)) and name not in file.columns.values():
            file.warnings.append(f"The column {column} is not sent: only text, turns and `tools` are.")
    unread = (each for each in file.questions if each.fields.get("history") and not each.earlier_turns)
    if "history" not in file.columns.values() and (
        question := next((each for each in unread if each.fields["history"] != "[]"), None)
    ):
        file.warnings.append(
            f"{question.place}: history is not a list of turns, and is not sent; "
            "to send it as text, add --column context=history."
        )


def _record(question: Question, file: QuestionFile) -> Record:
    others = {key: cell for key, cell in question.fields.items() if cell is not None}
    # A file of records was asked as it stands.
    roles = ("question", "input", "context", *(() if "candidates" in others else ("system",)))
    cells = {role: others.pop(file.columns.get(role, ""), None) for role in roles}
    # Stored records have their ids from `id` alone, so another column serves only if the user names it.
    name = others.pop(file.columns.get("id", "") if "id" in file.table.layout.columns else "id", None)
    source = others.pop("source" if file.table.find("source") else "category", question.subtask)
    prompt, messages = _with_options(question) or None, others.pop("messages", None)
    if prompt is None and messages is None:
        raise InputError(f"{question.place}: the prompt is empty; fill it in or remove the row")
    opening = [] if cells.get("system") is None else [{"role": "system", "content": as_text(cells["system"])}]
    if question.earlier_turns and "candidates" not in others:
        opening += question.earlier_turns
        del others["history"]
    if opening and (prompt is None) != (messages is None):
        given = {"role": "user", "content": prompt} if prompt else messages
        turns = given if isinstance(given, list) else [given]
        prompt, messages = None, [*opening, *turns]
    fields: dict[str, Any] = {"id": as_text(name).strip(), "prompt": prompt, "messages": messages}
    others["reference"] = question.reference
    if "candidates" not in others:
        read_tools(others, question.place)
    texts = {"reference": others.pop("reference"), "source": source}
    fields |= {key: text for key, cell in texts.items() if (text := as_text(cell).strip())}
    try:
        record = Record.model_validate(json.loads(json.dumps(others, default=str)) | fields)
    except ValidationError as error:
        raise InputError(f"{question.place}: {explain(error)}") from None
    if record.conversation.is_blank:
        raise InputError(f"{question.place}: the messages hold no text")
    return record


def _with_options(question: Question) -> str:
    """The text and its lettered options, unless it lists them itself."""
    text, options = question.text, question.options
    if (
        not text
        or not options
        or all(re.search(rf"\b\w[.):]\s*{re.escape(option)}", text) for option in options)
    ):
        return text
    return f"{text}\n{options}"
