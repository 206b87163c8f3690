"""The one reader of questions, for collecting and prompt studies: which column is what, in which format."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from itertools import chain
from pathlib import Path

from modi.data.conversations import Values, are_objects, are_text_parts, read_conversation, read_history
from modi.data.multiple_choice import add_options
from modi.data.questions import Question, QuestionFile
from modi.errors import InputError
from modi.tables import Layout, Row, Table, as_text, column_key, first_spellings, read_table

_PLAIN_REFERENCES = ("reference", "answer", "target", "expected", "gold", "label")
_OTHER_REFERENCES = ("answerkey", "answer_key", "correct_answer", "ideal", "output", "completion")
# For each role, the columns that can have it; the first that the file has is used.
_COLUMNS = {
    "id": ("id", "question_id", "doc_id"),
    "question": ("prompt", "question", "query", "instruction", "input", "prompts", "questions", "problem"),
    "context": (),
    "system": ("system", "system_prompt", "system_message"),
    "reference": (*_PLAIN_REFERENCES, *_OTHER_REFERENCES),
    "subtask": ("subtask", "subject", "category", "subset", "task"),
}
ROLES = (*_COLUMNS, "choices")
_NESTED = ("messages", "conversations", "conversation", "turns", "instances", "body", "target_scores")
_REQUEST_FIELDS = (
    *("messages", "prompt", "response_format"),
    *("tools", "tool_choice", "parallel_tool_calls", "functions", "function_call"),
)


def read_questions(path: Path, layout: Layout | None = None, answers: str | None = None) -> QuestionFile:
    """The file's questions. `answers` is how references name options, where the file leaves that open."""
    add_options(file := _read(path, layout), answers)
    return file


def read_question_ids(path: Path, layout: Layout) -> dict[int | str, str]:
    """Each question's subtask, by its id."""
    return {name: question.subtask for name, question in _read(path, layout).by_id().items()}


def read_plain_questions(path: Path, layout: Layout) -> QuestionFile:
    """Each row as it stands, without options or conversations: as version 1 of a run's log knows them."""
    table = read_table(path, ("id", "question", *_PLAIN_REFERENCES), layout)
    return _file(table, {"id": _COLUMNS["id"], "reference": _PLAIN_REFERENCES})


def _read(path: Path, layout: Layout | None) -> QuestionFile:
    table = _flattened(read_table(path, [*_NESTED, *chain(*_COLUMNS.values())], layout))
    file = _file(table, _COLUMNS)
    columns = file.columns
    spelled = first_spellings(row.text(columns.get("subtask")) for row in table.rows)
    for question, row in zip(file.questions, table.rows, strict=True):
        texts = [row.text(columns.get(role)) for role in ("context", "question", "input")]
        question.text, question.messages = "\n".join(filter(None, texts)), row.get("messages")
        question.earlier_turns = read_history(row.get("history"), row.place)
        question.subtask = spelled[row.text(columns.get("subtask"))]
        question.system = row.text(columns.get("system") if "system" in table.layout.columns else None)
        if "question" in columns and not question.text and question.messages is None:
            file.blank.append(question)
    return file


def _file(table: Table, roles: Mapping[str, Sequence[str]]) -> QuestionFile:
    found = {role: table.column_for(role, *names) for role, names in roles.items()}
    columns = {role: column_key(column) for role, column in found.items() if column}
    if columns.get("question") == "instruction":  # Alpaca's layout.
        columns["input"] = "input"
        if columns.get("reference") == "label" and "reference" not in table.layout.columns:
            columns["reference"] = "output" if table.find("output") else "label"
    reference = columns.get("reference")
    keys = [key for key in map(column_key, table.columns) if key != reference]
    questions = [
        Question(row.place, {key: row.values.get(key) for key in keys}, row.text(reference) or None)
        for row in table.rows
    ]
    return QuestionFile(table, columns, questions, list(table.warnings))


def _flattened(table: Table) -> Table:
    """The table with a row for each question, and with what other formats nest in columns of its own."""
    warnings = list(table.warnings)
    rows = [Row(row.place, values) for row in table.rows for values in _flat(row, warnings)]
    old = {column_key(column): column for column in table.columns}
    keys = {key: key for row in rows for key in row.values}
    gone = {key for row in table.rows for key in row.values} - keys.keys()
    columns = [old.get(key, key) for key in old | keys if key not in gone]
    return replace(table, columns=columns, rows=rows, warnings=warnings)


def _flat(row: Row, warnings: list[str]) -> Iterator[Values]:
    is_batch = isinstance(row.get("body"), dict) and "custom_id" in row.values
    values = _batch_request(row) if is_batch else dict(row.values)
    if isinstance(turns := values.get("turns"), list) and turns and isinstance(turns[0], str):
        values["question"] = values.pop("turns")[0]
        if isinstance(values.get("reference"), list):
            values["reference"] = next(iter(values["reference"]), "")
        if len(turns) > 1 and not any("first turn" in warning for warning in warnings):
            warnings.append(f"{row.place}: only the first turn is asked; later ones need the model's reply.")
    if isinstance(scores := values.get("target_scores"), dict) and scores:
        if len(right := [at for at, score in enumerate(scores.values()) if score == 1]) != 1:
            raise InputError(f"{row.place}: target_scores must give 1 to exactly one option")
        values = {key: cell for key, cell in values.items() if key not in ("target", "target_scores")}
        values |= {"choices": list(scores), "reference": chr(ord("A") + right[0])}
    if isinstance(values.get("input"), dict) and "messages" in values["input"]:  # OpenAI's preference files
        values |= values.pop("input")
    if are_text_parts(values.get("system")):
        values["system"] = "\n".join(part["text"] for part in values["system"])
    read_conversation(values, row.place)
    instances = values.pop("instances") if are_objects(values.get("instances")) else [{}]
    for number, instance in enumerate(instances, 1):
        one = values | {column_key(key): value for key, value in instance.items() if value != ""}
        if len(instances) > 1 and "id" in values and "id" not in instance:
            one["id"] = f"{as_text(values['id'])}-{number}"
        yield one


def _batch_request(row: Row) -> Values:
    """A line of OpenAI's batch files. The model and its settings are the pool's to choose."""
    body, url = row.get("body"), row.text("url")
    if url and not url.endswith(("completions", "responses")):
        raise InputError(f"{row.place}: a request to {url} asks for no answer")
    values = {"id": row.get("custom_id")} | {key: body[key] for key in _REQUEST_FIELDS if key in body}
    if isinstance(text := body.get("text"), dict) and isinstance(form := text.get("format"), dict):
        kind, schema = form.get("type"), {key: form[key] for key in form if key != "type"}
        values["response_format"] = {"type": kind} | ({"json_schema": schema} if schema else {})
    renamed = {"input": "prompt", "instructions": "system"}
    return values | {renamed[key]: body[key] for key in renamed if key in body}
