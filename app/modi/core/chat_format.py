"""A conversation in OpenAI's chat format, which clients send, records store and most workers read."""

import re
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any, TypeVar

import orjson

from modi.core import opaque
from modi.core.conversation import (
    Conversation,
    Extra,
    Image,
    OutputFormat,
    Part,
    Text,
    Thinking,
    Tool,
    ToolCall,
    ToolChoice,
    ToolResult,
    Turn,
)
from modi.errors import InputError, PromptTooLongError

Message = dict[str, Any]
Read = TypeVar("Read")

# The fields of a chat, beside `messages`, that belong to its conversation.
FIELDS = ("tools", "tool_choice", "parallel_tool_calls", "response_format")
THINKING_KEYS = ("reasoning", "reasoning_content")
MAX_TEXT_BYTES = 10_000_000
MAX_IMAGES = 600
MAX_IMAGE_BYTES = 20_000_000
MAX_URL_CHARS = 8192
_IMAGE_DATA = re.compile(r"data:image/(png|jpeg|gif|webp);base64,[A-Za-z0-9+/]++={0,2}")
_IMAGE_ADDRESS = re.compile(r"https?://\S+", re.IGNORECASE)


@contextmanager
def reading(where: str) -> Iterator[None]:
    """Turn whatever goes wrong inside into an InputError that names this place in the request."""
    try:
        yield
    except KeyError as error:
        raise InputError(f"{where}: it needs `{error.args[0]}`", param=where) from None
    except (TypeError, AttributeError):
        raise InputError(f"{where}: a value in it has the wrong type", param=where) from None
    except ValueError as error:
        raise InputError(f"{where}: {error}", param=where) from None


def read_each(where: str, items: Iterable[Any], read: Callable[[Any], Read]) -> tuple[Read, ...]:
    """Read a list's items. An error names the item, as `reading` does."""
    found: list[Read] = []
    try:
        for item in items:
            found.append(read(item))
    except Exception:
        with reading(f"{where}[{len(found)}]"):
            raise
    return tuple(found)


def string(value: object) -> str:
    """The value, which must be a string; for use inside `reading`."""
    if not isinstance(value, str):
        raise TypeError
    return value


def read_chat(messages: Sequence[Mapping[str, Any]], fields: Mapping[str, Any] | None = None) -> Conversation:
    """Of `fields`, only those in FIELDS are read. Raises InputError."""
    return with_fields(Conversation(read_each("messages", messages, _read_turn)), fields or {})


def with_fields(conversation: Conversation, fields: Mapping[str, Any]) -> Conversation:
    if fields.keys().isdisjoint(FIELDS):
        return conversation
    tools = read_each("tools", fields.get("tools") or (), _read_tool)
    with reading("tool_choice"):
        choice = read_tool_choice(fields, lambda tool: tool["function"]["name"]) if tools else ToolChoice()
    with reading("response_format"):
        output_format = _read_output_format(fields.get("response_format"))
    return Conversation(conversation.turns, tools, choice, output_format)


def text_of(message: Message) -> str:
    content = message.get("content") or ""
    if isinstance(content, str):
        return content
    return "\n".join(part["text"] for part in content if "text" in part)


def read_tool_call(call: Mapping[str, Any]) -> ToolCall:
    """Logs often have the function's keys at the top, and its arguments parsed."""
    function = call.get("function", call)
    arguments = function.get("arguments", "{}")
    arguments = arguments if isinstance(arguments, str) else orjson.dumps(arguments or {}).decode()
    extra = _other_keys(call, "id", "type", "function", "name", "arguments")
    return ToolCall(str(call.get("id") or ""), string(function["name"]), arguments, extra=extra)


def read_function(function: Mapping[str, Any], extra: Extra | None = None) -> Tool:
    parameters, description, strict = map(function.get, ("parameters", "description", "strict"))
    if not isinstance(parameters, dict | None):
        raise ValueError("its parameters must be a JSON Schema object")
    name = string(function["name"])
    return Tool(name, parameters, description and string(description), strict, extra or {})


def read_tool_choice(fields: Mapping[str, Any], name_of: Callable[[Any], str]) -> ToolChoice:
    """In the form of either of OpenAI's APIs, which name a tool in different ways."""
    choice, parallel = fields.get("tool_choice"), fields.get("parallel_tool_calls")
    if not isinstance(choice, dict):
        return ToolChoice(choice, parallel=parallel)
    flat = choice if choice.get("type") == "allowed_tools" else {"mode": "required", "tools": [choice]}
    allowed = choice.get("allowed_tools") or flat
    if (mode := allowed.get("mode", "auto")) not in ("auto", "required"):
        raise ValueError("its mode must be auto or required")
    return ToolChoice(mode, tuple(string(name_of(tool)) for tool in allowed["tools"]), parallel)


def read_schema(described: Mapping[str, Any]) -> OutputFormat:
    schema, description, strict = map(described.get, ("schema", "description", "strict"))
    return OutputFormat("json_schema", schema, string(described.get("name", "answer")), description, strict)


def read_image(url: str, detail: str | None = None, extra: Extra | None = None) -> Image:
    """No other scheme passes, since a worker might read a `file:` URL from its own disk."""
    if string(url).startswith("data:"):
        if len(url) * 3 // 4 > MAX_IMAGE_BYTES:
            raise ValueError(f"an image may have {MAX_IMAGE_BYTES} bytes; scale it down")
        # Tools wrap base64 in lines, and a file's extension makes `jpg`.
        url = url.replace("\n", "").replace("\r", "").replace("data:image/jpg;", "data:image/jpeg;", 1)
        if not _IMAGE_DATA.fullmatch(url):
            raise ValueError("an image must be PNG, JPEG, GIF or WebP, as data:image/png;base64,...")
    elif len(url) > MAX_URL_CHARS or not _IMAGE_ADDRESS.fullmatch(url):
        raise ValueError(f"an image's URL must be data:, or http(s) of up to {MAX_URL_CHARS} characters")
    return Image(url, detail and string(detail), extra or {})


def check_limits(conversation: Conversation, where: str) -> None:
    sizes = [len(image.url) for turn in conversation.turns for image in turn.parts_of(Image)]
    if len(sizes) > MAX_IMAGES:
        raise InputError(f"{where}: a request may have {MAX_IMAGES} images, not {len(sizes)}", param=where)
    if conversation.size - sum(sizes) > MAX_TEXT_BYTES:
        raise PromptTooLongError(f"{where}: a request may have {MAX_TEXT_BYTES} bytes of text", param=where)


def _read_turn(message: Mapping[str, Any]) -> Turn:
    role, content = message["role"], message.get("content")
    said = (Text(content),) if isinstance(content, str) else tuple(map(_read_content, content or ()))
    if role == "tool":
        result = ToolResult(str(message.get("tool_call_id") or ""), said)
        return Turn(role, (result,), _other_keys(message, "role", "content", "tool_call_id"))
    if role != "assistant" or len(message) == 1 + ("content" in message):
        return Turn(role, said, _other_keys(message, "role", "content"))
    keys = tuple(key for key in THINKING_KEYS if message.get(key) and isinstance(message[key], str))
    parts: list[Part] = [Thinking(message[keys[0]], keys=keys)] if keys else []
    parts += [*said, *map(read_tool_call, message.get("tool_calls") or ())]
    details = message.get("reasoning_details")
    data = [each.get("data") for each in details] if isinstance(details, list) else []
    signed = next(filter(None, map(opaque.unpack, data)), None)
    read = ("role", "content", "tool_calls", *keys, *(["reasoning_details"] if signed else []))
    turn = Turn(role, tuple(parts), _other_keys(message, *read))
    return opaque.attach(signed, turn) if signed else turn


def _read_content(part: Mapping[str, Any]) -> Text | Image:
    if part["type"] == "image_url":
        image = {"url": part["image_url"]} if isinstance(part["image_url"], str) else part["image_url"]
        return read_image(image["url"], image.get("detail"), _other_keys(part, "type", "image_url"))
    return Text(string(part["text"]), _other_keys(part, "type", "text"))


def _read_tool(tool: Mapping[str, Any]) -> Tool:
    if (kind := tool.get("type", "function")) != "function":
        raise ValueError(f"{str(kind)[:40]!r} tools are not supported; offer a function that you run")
    return read_function(tool["function"], _other_keys(tool, "type", "function"))


def _read_output_format(wanted: Mapping[str, Any] | None) -> OutputFormat | None:
    if not wanted or (kind := string(wanted["type"])) == "text":
        return None
    if kind != "json_schema" or not (described := wanted.get("json_schema")):
        return OutputFormat(kind, extra=_other_keys(wanted, "type"))
    return read_schema(described)


def _other_keys(fields: Mapping[str, Any], *known: str) -> dict[str, Any]:
    return {key: value for key, value in fields.items() if key not in known}


def chat_messages(conversation: Conversation) -> list[Message]:
    return list(map(_message, conversation.turns))


def chat_fields(conversation: Conversation) -> dict[str, Any]:
    """Those of FIELDS that the conversation has."""
    if not conversation.is_structured:
        return {}
    choice, wanted = conversation.tool_choice, conversation.output_format
    return given(
        tools=list(map(_tool, conversation.tools)) or None,
        tool_choice=_tool_choice(choice),
        parallel_tool_calls=choice.parallel,
        response_format=wanted and _response_format(wanted),
    )


def chat_tool_call(call: ToolCall) -> dict[str, Any]:
    function = {"name": call.name, "arguments": call.arguments}
    return {"id": call.id, "type": "function", "function": function, **call.extra}


def _message(turn: Turn) -> Message:
    message: Message = {"role": turn.role, "content": _content(turn.parts), **turn.extra}
    for part in turn.parts:
        if isinstance(part, Thinking) and part.text:
            message |= {key: message.get(key, "") + part.text for key in part.keys}
        elif isinstance(part, ToolCall):
            message.setdefault("tool_calls", []).append(chat_tool_call(part))
        elif isinstance(part, ToolResult):
            message |= given(content=_content(part.parts) or "", tool_call_id=part.call_id or None)
    return message


def _content(parts: Sequence[Part]) -> str | list[dict[str, Any]] | None:
    said = [part for part in parts if isinstance(part, Text | Image)]
    if len(said) == 1 and isinstance(said[0], Text) and not said[0].extra:
        return said[0].text
    return [
        {"type": "text", "text": part.text, **part.extra}
        if isinstance(part, Text)
        else {"type": "image_url", "image_url": given(url=part.url, detail=part.detail), **part.extra}
        for part in said
    ] or None


def _tool(tool: Tool) -> dict[str, Any]:
    return {"type": "function", "function": tool.signature | given(strict=tool.strict), **tool.extra}


def _tool_choice(choice: ToolChoice) -> Any:
    named = [{"type": "function", "function": {"name": name}} for name in choice.names]
    if len(named) == 1 and choice.mode == "required":
        return named[0]
    allowed = {"type": "allowed_tools", "allowed_tools": {"mode": choice.mode, "tools": named}}
    return allowed if named else choice.mode


def _response_format(wanted: OutputFormat) -> dict[str, Any]:
    if wanted.type != "json_schema" or wanted.extra:
        return {"type": wanted.type, **wanted.extra}
    described = given(name=wanted.name, schema=wanted.schema, description=wanted.description)
    return {"type": "json_schema", "json_schema": described | given(strict=wanted.strict)}


def given(**fields: Any) -> dict[str, Any]:
    return {name: value for name, value in fields.items() if value is not None}
