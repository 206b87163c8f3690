"""Puts streamed tool calls together."""

import secrets
from typing import Any

import orjson

from modi.core.conversation import Conversation, ToolCall, ToolResult

# Mistral's templates take ids of exactly nine letters and digits.
_ID_LENGTH = 9


def assemble(fragments: list[dict[str, Any]], conversation: Conversation) -> tuple[ToolCall, ...]:
    """Each call gets an id that no other in the conversation has, and `{}` for no arguments."""
    if not fragments:
        return ()
    calls = _joined(fragments)
    taken = {"", *(result.call_id for turn in conversation.turns for result in turn.parts_of(ToolResult))}
    for call in calls:
        if call["id"] in taken:
            call["id"] = secrets.token_hex(_ID_LENGTH)[:_ID_LENGTH]
        taken.add(call["id"])
    return tuple(ToolCall(call["id"], call["name"], call["arguments"].strip() or "{}") for call in calls)


def last_arguments(fragments: list[dict[str, Any]]) -> str:
    """The last call's arguments, as far as they were written."""
    return str(_joined(fragments)[-1]["arguments"]).strip()


def _joined(fragments: list[dict[str, Any]]) -> list[dict[str, Any]]:
    calls: list[dict[str, Any]] = []
    by_index: dict[int, dict[str, Any]] = {}
    for fragment in fragments:
        call = by_index.get(fragment["index"])
        if call is None or _begins_another(fragment, call):
            call = by_index[fragment["index"]] = {"id": "", "name": "", "arguments": ""}
            calls.append(call)
        call["id"] = call["id"] or fragment["id"]
        call["name"] = call["name"] or fragment["name"]
        call["arguments"] += fragment["arguments"]
    return calls


def _begins_another(fragment: dict[str, Any], call: dict[str, Any]) -> bool:
    """Some servers number every call 0. Some of those give no ids, or repeat the name on each piece."""
    if fragment["id"] and call["id"] and fragment["id"] != call["id"]:
        return bool(fragment["name"])
    if not (fragment["name"] and call["name"]):
        return False
    if fragment["name"] != call["name"]:
        return True
    may_begin = fragment["arguments"].lstrip().startswith("{") or not (
        fragment["arguments"] or fragment["id"]
    )
    return may_begin and call["arguments"].rstrip().endswith("}") and parsed(call["arguments"]) is not None


def parsed(arguments: str) -> dict[str, Any] | None:
    """None unless they are a JSON object."""
    try:
        value = orjson.loads(arguments)
    except orjson.JSONDecodeError:
        return None
    return value if isinstance(value, dict) else None
