"""Reads a file of prompts as records that have no answers yet."""

import hashlib
import json
import re
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any

from modi.data.conversations import read_tools
from modi.data.question_files import ROLES, read_questions
from modi.data.questions import Question, QuestionFile
from modi.data.records import Record
from modi.data.store import records_by_id
from modi.errors import InputError, validating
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
    if "question" not in file.columns and not file.table.find("messages"):
        raise file.table.ask("question", "has no column prompt or messages", ", or all of them with --header")
    records = {question: _record(question, file) for question in file.questions}
    for warning in (*file.warnings, *_not_sent(file)):
        warn(warning)
    given = {(record.id, question.subtask) for question, record in records.items() if record.id}
    do_restart = len(dict(given)) < len(given)
    by_id: dict[str, Record] = {}
    repeats: Counter[str] = Counter()
    for question, record in records.items():
        if not record.id:  # Made from the prompt, so that rows can be added and moved between runs.
            digest = hashlib.sha256(json.dumps(record.chat_messages).encode()).hexdigest()[:12]
            repeats[digest] += 1
            record.id = digest if repeats[digest] == 1 else f"{digest}-{repeats[digest]}"
        elif do_restart:
            record.id = f"{question.subtask}{SUBTASK_MARK}{record.id}"
        if by_id.setdefault(record.id, record) is not record:
            problem = f"the id {record.id!r} is already taken"
            raise InputError(f"{question.place}: {problem}; give each prompt its own")
    return list(by_id.values())


def _not_sent(file: QuestionFile) -> Iterator[str]:
    """Warnings about columns that look like parts of the prompt."""
    if "context" not in file.table.layout.columns and (column := file.table.find(*_CONTEXT_COLUMNS)):
        yield f"The column {column} is not sent; to send it, add --column context={column}."
    for name in _UNREAD_COLUMNS:
        if (column := file.table.find(name)) and name not in file.columns.values():
            yield f"The column {column} is not sent: only text, turns and `tools` are."
    with_history = [each for each in file.questions if (each.fields.get("history") or "[]") != "[]"]
    unread = [each.place for each in with_history if not each.earlier_turns]
    if unread and "history" not in file.columns.values():
        advice = "to send it as text, add --column context=history"
        yield f"{unread[0]}: history is not a list of turns, and is not sent; {advice}."


def _record(question: Question, file: QuestionFile) -> Record:
    others = {key: cell for key, cell in question.fields.items() if cell is not None}
    is_new = "candidates" not in others  # A file of records was asked as it stands.
    roles = ("question", "input", "context", *(("system",) if is_new else ()))
    system = {role: others.pop(file.columns.get(role, ""), None) for role in roles}.get("system")
    # Stored records have their ids from `id` alone, so another column serves only if the user names it.
    name = others.pop(file.columns.get("id", "") if "id" in file.table.layout.columns else "id", None)
    source = others.pop("source" if file.table.find("source") else "category", question.subtask)
    prompt, messages = _with_options(question) or None, others.pop("messages", None)
    if prompt is None and messages is None:
        raise InputError(f"{question.place}: the prompt is empty; fill it in or remove the row")
    opening = [] if system is None else [{"role": "system", "content": as_text(system)}]
    others["reference"] = question.reference
    if is_new:
        read_tools(others, question.place)
        if question.earlier_turns:
            opening += question.earlier_turns
            del others["history"]
    if opening and (prompt is None or messages is None):
        given = {"role": "user", "content": prompt} if prompt else messages
        prompt, messages = None, opening + (given if isinstance(given, list) else [given])
    fields: dict[str, Any] = {"id": as_text(name).strip(), "prompt": prompt, "messages": messages}
    texts = {"reference": others.pop("reference"), "source": source}
    fields |= {key: text for key, cell in texts.items() if (text := as_text(cell).strip())}
    with validating(question.place):
        record = Record.model_validate(json.loads(json.dumps(others, default=str)) | fields)
    if record.conversation.is_blank:
        raise InputError(f"{question.place}: the messages hold no text")
    return record


def _with_options(question: Question) -> str:
    """The text and its lettered options, unless it lists them itself."""
    text, options = question.text, question.options or ()
    has_all = all(re.search(rf"\b\w[.):]\s*{re.escape(option)}", text) for option in options)
    return text if has_all or not text else f"{text}\n{options}"
