"""Reads the turns, tools and tool calls of fine-tuning files, and writes them in OpenAI's present form."""

import ast
import json
import re
from contextlib import suppress
from itertools import chain, count, cycle
from typing import Any, TypeGuard

from modi.core.chat_format import Message, text_of
from modi.errors import InputError
from modi.tables import as_text

Values = dict[str, Any]

_CALL = "function_call"  # Not one of OpenAI's roles: such a turn becomes the assistant's.
_SPEAKERS = {
    "system": ("system",),
    "developer": ("developer",),
    "user": ("user", "human"),
    "assistant": ("assistant", "gpt", "chatgpt", "bot", "model"),
    "tool": ("tool", "function", "observation", "function_response", "tool_response", "function_call_output"),
    _CALL: (_CALL, "tool_call"),
}
_ROLES = {speaker: role for role, speakers in _SPEAKERS.items() for speaker in speakers}
_NOT_SENT = ("weight", "from", "value", "output", "type", "call_id", "function_call")
_OTHER_CONTENT_KEYS = ("text", "parts", "message", "result", "response")
_TAGGED_CALL = re.compile(r"<(?:tool_call|functioncall)>(.*?)(?:</tool_call>|</functioncall>|$)", re.DOTALL)


def are_objects(value: Any) -> TypeGuard[list[Values]]:
    return isinstance(value, list) and bool(value) and all(isinstance(item, dict) for item in value)


def are_text_parts(value: Any) -> TypeGuard[list[Values]]:
    return are_objects(value) and all(isinstance(part.get("text"), str) for part in value)


def _are_turns(value: Any) -> bool:
    return are_objects(value) and any(turn.keys() & {"role", "from"} for turn in value)


def _listed(cell: Any) -> list[Any]:
    """The items of a cell that holds a list, or else the cell as the only one."""
    cell = decoded(cell)
    return list(map(decoded, cell if isinstance(cell, list) else [cell]))


def read_tools(values: Values, place: str) -> None:
    """Rewrites a row's `tools` or `functions`, its choice among them, and a reference that calls them."""
    for key in ("functions", "tools"):
        if are_objects(tools := _listed(values.get(key))):
            if key == "functions" and decoded(values.get("tools")):
                raise InputError(f"{place}: it has both tools and functions; list them all under tools")
            del values[key]
            values["tools"] = [_tool(tool, place) for tool in tools]
        elif any(tools) and (key == "tools" or as_text(tools[0]).lstrip().startswith(("[", "{"))):
            raise InputError(f"{place}: {key} is not valid JSON of functions; mend or rename it")
    if not are_objects(values.get("tools")):
        return
    if choice := decoded(values.pop("function_call", None) or values.get("tool_choice")):
        if isinstance(choice, dict) and "name" in choice:
            choice = {"type": "function", "function": {"name": choice["name"]}}
        values["tool_choice"] = choice
    calls = decoded(values.get("reference"))
    calls = [calls] if isinstance(calls, dict) else calls
    if are_objects(calls) and all("function" in c or {"name", "arguments"} <= c.keys() for c in calls):
        values["reference"] = _as_reference(_calls(calls, place), place)


def read_conversation(values: Values, place: str) -> None:
    """Moves a row's turns to `messages`. A closing turn of the assistant's is the reference."""
    for key in ("messages", "conversations", "conversation", "prompt", "input"):
        turns: Any = values.get(key) if key in ("prompt", "input") else decoded(values.get(key))
        if _are_turns(turns):
            break
    else:
        return
    del values[key]
    if "candidates" in values:  # A file of records was asked as it stands.
        values["messages"] = turns
        return
    for key in ("tools", "functions"):  # Phi's and GLM's templates take them in the system message.
        if key in turns[0] and not values.get(key):
            values[key] = turns[0].pop(key)
    for key in ("preferred_output", "chosen", "completion"):  # The answer, in preference files and TRL's.
        closing = [values[key]] if isinstance(values.get(key), dict) else values.get(key)
        if are_objects(closing):
            turns = turns + closing[len(turns) if closing[: len(turns)] == turns else 0 :]
            del values[key]
            break
    has_tools = bool(decoded(values.get("tools")) or decoded(values.get("functions")))
    values["messages"] = messages = _messages(turns, place, has_tools)
    if messages[-1]["role"] == "assistant":
        last = messages.pop()
        if not messages:
            raise InputError(f"{place}: the conversation has an answer but no question")
        if last.get("tool_calls") and not has_tools:
            raise InputError(f"{place}: the answer calls a tool, but the line has no tools or functions")
        if not values.keys() & {"reference", "answer"}:
            calls = _as_reference(last.get("tool_calls") or [], place)
            values["reference"] = calls or text_of(last).strip() or None
    # Such files often repeat the first turn beside the conversation.
    if "prompt" in values and any(text_of(message) == values["prompt"] for message in messages):
        del values["prompt"]


def read_history(cell: Any, place: str) -> list[Message]:
    """Alpaca's earlier turns: pairs of a question and its answer, or messages. Plain text holds none."""
    if _are_turns(history := decoded(cell)):
        return _messages(history, place, has_tools=False)
    if not isinstance(history, list) or not any(isinstance(pair, list | tuple) for pair in history):
        return []
    if not all(isinstance(pair, list | tuple) and len(pair) == 2 for pair in history):
        raise InputError(f"{place}: history must be a list of [question, answer] pairs")
    said = [pair for pair in history if any(as_text(text).strip() for text in pair)]
    turns = zip(cycle(("user", "assistant")), chain(*said))
    return [{"role": role, "content": as_text(text)} for role, text in turns]


def _messages(turns: list[Values], place: str, has_tools: bool) -> list[Message]:
    messages: list[Message] = []
    unanswered: list[Values] = []
    ids = (f"call{number:05}" for number in count(1))  # Mistral's templates take nine characters.
    for number, turn in enumerate(turns, 1):
        message = _message(turn, where := f"{place}, turn {number}", has_tools)
        if calls := message.get("tool_calls"):
            for call, new_id in zip(calls, ids, strict=False):
                call["id"] = call["id"] or new_id
            if messages and messages[-1]["role"] == "assistant" and not message.get("content"):
                messages[-1]["tool_calls"] = [*(messages[-1].get("tool_calls") or []), *calls]
                unanswered += calls
                continue
            unanswered = list(calls)
        is_result = message["role"] == "tool"
        messages += _results(message, unanswered, where, turns[number:]) if is_result else [message]
    return messages


def _message(turn: Values, place: str, has_tools: bool) -> Message:
    speaker = as_text(turn.get("role") or turn.get("from") or turn.get("type"))
    if (role := _ROLES.get(speaker.strip().lower())) is None:
        raise InputError(f"{place}: the role {speaker!r} is none of {', '.join(_SPEAKERS)}")
    content = next((turn[key] for key in ("content", "value", "output") if key in turn), None)
    if content is None and (others := [key for key in turn if key in _OTHER_CONTENT_KEYS]):
        raise InputError(f"{place}: {others[0]} is not read; a turn's text goes under content")
    if role == _CALL:
        return {"role": "assistant", "content": None, "tool_calls": _calls(content or turn, place)}
    message = {key: value for key, value in turn.items() if key not in _NOT_SENT} | {"role": role}
    if content is not None:
        message["content"] = content
    if "call_id" in turn:
        message["tool_call_id"] = turn["call_id"]
    if content == [] or are_text_parts(content):
        message["content"] = [part | {"type": "text"} for part in content]
    elif role == "tool":
        message["content"] = as_text(content)
    elif not isinstance(content, str | None):
        raise InputError(f"{place}: a message's content must be text, or parts that each have a `text`")
    if calls := turn.get("tool_calls") or turn.get("function_call"):
        message["tool_calls"] = _calls(calls, place)
    elif role == "assistant" and has_tools and (tagged := _TAGGED_CALL.findall(text_of(message))):
        message["tool_calls"] = _calls(tagged, place)
        message["content"] = _TAGGED_CALL.sub("", text_of(message)).strip() or None
    return message


def _results(message: Message, unanswered: list[Values], place: str, later: list[Values]) -> list[Message]:
    """A tool's turn, tied to the calls that it answers. Those are taken off `unanswered`."""
    if message.get("tool_call_id"):
        unanswered[:] = [call for call in unanswered if call["id"] != message["tool_call_id"]]
        return [message]
    if not unanswered:
        raise InputError(f"{place}: a tool's result follows no call")
    if len(unanswered) > 1 and not (later and _message(later[0], place, False)["role"] == "tool"):
        results = decoded(message["content"])
        if not isinstance(results, list) or len(results) != len(unanswered):
            problem = f"{len(unanswered)} calls need a turn each, or a list of as many results"
            raise InputError(f"{place}: {problem}")
        return [message | {"content": as_text(r), "tool_call_id": unanswered.pop(0)["id"]} for r in results]
    named = [call for call in unanswered if call["function"]["name"] == message.get("name")]
    unanswered.remove(call := (named or unanswered)[0])
    return [message | {"tool_call_id": call["id"]}]


def _calls(written: Any, place: str) -> list[Values]:
    calls = []
    for call in _listed(written):
        function = call.get("function", call) if isinstance(call, dict) else None
        if not isinstance(function, dict) or not isinstance(function.get("name"), str):
            raise InputError(f"{place}: a tool call must be JSON with a name and arguments")
        arguments = next(filter(None, map(function.get, ("arguments", "parameters", "args", "input"))), "{}")
        function = {"name": function["name"], "arguments": as_text(arguments)}
        calls.append({"id": call.get("call_id") or call.get("id"), "type": "function", "function": function})
    return calls


def _as_reference(calls: list[Values], place: str) -> list[Any]:
    """The form in which a model's calls are scored."""
    pairs = [[call["function"]["name"], decoded(call["function"]["arguments"])] for call in calls]
    for name, arguments in pairs:
        if not isinstance(arguments, dict):
            raise InputError(f"{place}: the arguments of {name} are not a JSON object")
    return pairs


def _tool(tool: Values, place: str) -> Values:
    if isinstance(tool.get("function"), dict):
        return {"type": "function"} | tool
    if not isinstance(tool.get("name"), str):
        raise InputError(f"{place}: a tool must be a function with a name, not {as_text(tool)[:60]}")
    names = {"input_schema": "parameters"}
    return {"type": "function", "function": {names.get(key, key): tool[key] for key in tool if key != "type"}}


def decoded(cell: Any) -> Any:
    """The list or object that a cell holds as text, in JSON or as a data frame saves it; or else the cell."""
    if isinstance(cell, str) and cell.lstrip().startswith(("[", "{")):
        for decode in (json.loads, ast.literal_eval):
            with suppress(ValueError, SyntaxError, RecursionError, TypeError, MemoryError):
                return decode(cell.strip())
    return cell
