"""Well-known nested formats, as flat rows with the usual columns."""

from collections.abc import Iterator
from dataclasses import replace
from typing import Any

from modi.errors import InputError
from modi.questions.conversations import are_objects, read_conversation
from modi.tables import Row, Table, as_text, column_key

NESTING_COLUMNS = ("messages", "conversations", "conversation", "turns", "instances", "body", "target_scores")

_REQUEST_FIELDS = (
    *("messages", "prompt", "response_format"),
    *("tools", "tool_choice", "parallel_tool_calls", "functions", "function_call"),
)

Values = dict[str, Any]


def flattened(table: Table, warnings: list[str]) -> Table:
    rows = [Row(row.place, values) for row in table.rows for values in _flat(row, warnings)]
    old = {column_key(column): column for column in table.columns}
    keys = dict.fromkeys(key for row in rows for key in row.values)
    gone = {key for row in table.rows for key in row.values} - keys.keys()
    columns = [column for key, column in old.items() if key not in gone] + [
        key for key in keys if key not in old
    ]
    return replace(table, columns=columns, rows=rows)


def _flat(row: Row, warnings: list[str]) -> Iterator[Values]:
    values = dict(row.values)
    if isinstance(values.get("body"), dict) and "custom_id" in values:
        values = _batch_request(row)
    if isinstance(turns := values.get("turns"), list) and turns and isinstance(turns[0], str):
        values["question"] = values.pop("turns")[0]
        if isinstance(values.get("reference"), list):
            values["reference"] = next(iter(values["reference"]), "")
        if len(turns) > 1 and not any("first turn" in warning for warning in warnings):
            warnings.append(f"{row.place}: only the first turn is asked; later ones need the model's reply.")
    if isinstance(scores := values.get("target_scores"), dict) and scores:
        values.pop("target", None)
        values |= {"choices": list(scores), "reference": _best_letter(values.pop("target_scores"), row)}
    if (
        isinstance(request := values.get("input"), dict) and "messages" in request
    ):  # OpenAI's preference files
        values |= values.pop("input")
        if are_objects(values.get("preferred_output")) and isinstance(values["messages"], list):
            values["messages"] = values["messages"] + values.pop("preferred_output")
    read_conversation(values, row.place)
    if not are_objects(values.get("instances")):
        yield values
        return
    for number, instance in enumerate(instances := values.pop("instances"), 1):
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
    return values | {
        new: body[old] for old, new in (("input", "prompt"), ("instructions", "system")) if old in body
    }


def _best_letter(scores: dict[str, Any], row: Row) -> str:
    right = [at for at, score in enumerate(scores.values()) if score == 1]
    if len(right) != 1:
        raise InputError(f"{row.place}: target_scores must give 1 to exactly one option")
    return chr(ord("A") + right[0])
