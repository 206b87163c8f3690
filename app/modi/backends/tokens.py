"""How long a prompt is when no tokenizer is asked."""

import contextlib
import math
import string
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, Literal

import orjson

from modi.messages import Message, text_of

# What a chat template may add: a default system prompt, marks around each message, a preamble for tools.
TEMPLATE_TOKENS = 96
TOKENS_PER_MESSAGE = 8
TOOL_PREAMBLE_TOKENS = 256

# OpenAI's adds no system prompt.
OPENAI_TEMPLATE_TOKENS = 16
OPENAI_TOOL_PREAMBLE_TOKENS = 96
# Other providers may explain tools or a format at greater length; Claude's takes several hundred tokens.
HOSTED_PREAMBLE_TOKENS = 768
# Reserved for thinking that no cap holds, where neither a context nor a budget is given.
LONGEST_THINKING = 262_144

# Whose template it is: an open model's, OpenAI's, or another provider's.
Bound = Literal["bytes", "openai", "hosted"]

STANDARD_KEYS = ("role", "content", "name", "tool_calls", "tool_call_id")
THINKING_KEYS = ("reasoning", "reasoning_content")

# Of the fields that hold text, those that no model reads.
_UNREAD = frozenset(
    {"stop", "user", "metadata", "logit_bias", "prediction", "tool_choice", "service_tier", "verbosity"}
    | {"reasoning_effort", "safety_identifier", "prompt_cache_key", "prompt_cache_retention"}
)
_COUNTED = ("tools", "response_format", "chat_template_kwargs")
_PROSE_BYTES = (string.ascii_letters + " ").encode()
_ASCII_BYTES = bytes(range(128))
_MAX_JSON_DEPTH = 1024


def size_of(messages: Sequence[Message], options: Mapping[str, Any]) -> int:
    """In bytes of JSON: quick to find, and what the time of the other measures grows with."""
    return len(orjson.dumps([messages, options]))


def upper_bound(messages: Sequence[Message], options: Mapping[str, Any]) -> int:
    """No tokenizer makes more than one token of a UTF-8 byte."""
    template = TEMPLATE_TOKENS + TOKENS_PER_MESSAGE * len(messages)
    template += TOOL_PREAMBLE_TOKENS if "tools" in options else 0
    num_bytes = sum(len(text_of(message).encode()) for message in messages)
    num_bytes += sum(map(_most_rendered_bytes, _structures(messages, options)))
    return template + num_bytes + sum(map(_most_parsed_bytes, _tool_arguments(messages)))


def bound_by(kind: Bound, messages: Sequence[Message], options: Mapping[str, Any]) -> int:
    """A token for each byte, and what that kind of server may add."""
    if kind != "openai":
        has_preamble = kind == "hosted" and ("tools" in options or "response_format" in options)
        return upper_bound(messages, options) + has_preamble * HOSTED_PREAMBLE_TOKENS
    structures = list(map(orjson.dumps, _structures(messages, options)))
    template = OPENAI_TEMPLATE_TOKENS + TOKENS_PER_MESSAGE * len(messages)
    template += OPENAI_TOOL_PREAMBLE_TOKENS if structures else 0
    return template + sum(len(text_of(each).encode()) for each in messages) + sum(map(len, structures))


def beyond_a_count(messages: Sequence[Message], options: Mapping[str, Any], thinking_key: str | None) -> int:
    """The most that is added by fields and message keys which a template may read but a count may not."""
    counted_keys = (*STANDARD_KEYS, thinking_key)
    keys = [
        {key: value for key, value in each.items() if value and key not in counted_keys} for each in messages
    ]
    fields = {name: value for name, value in options.items() if name not in _COUNTED}
    return sum(map(_most_rendered_bytes, _structures(keys, fields)))


def predicted(options: Mapping[str, Any]) -> int:
    """The most that a `prediction` adds to the bill: its rejected tokens count as written."""
    return len(orjson.dumps(options["prediction"])) if "prediction" in options else 0


def nominal(messages: Sequence[Message], options: Mapping[str, Any]) -> int:
    """A typical count that depends on the text alone.

    Letters and spaces count a quarter, other ASCII characters one, and other bytes a half.
    """
    texts = [text_of(message).encode() for message in messages]
    data = b"".join([*texts, *map(orjson.dumps, _structures(messages, options))])
    marks = data.translate(None, _PROSE_BYTES)
    num_foreign = len(marks.translate(None, _ASCII_BYTES))
    turns = TOKENS_PER_MESSAGE * (len(messages) - 1)
    return math.ceil((len(data) - len(marks)) / 4 + len(marks) - num_foreign / 2) + turns


def surely_read(messages: Sequence[Message], options: Mapping[str, Any]) -> tuple[list[Message], Message]:
    """The prompt without the fields that a chat template may pass over."""
    read: list[Message] = []
    for message in messages:
        read.append({"role": message["role"], "content": message.get("content")})
        if arguments := _tool_arguments([message]):
            read[-1]["tool_calls"] = [{"function": {"arguments": each}} for each in arguments]
    functions = [tool.get("function") for tool in options.get("tools", ())]
    tools = [
        {key: each[key] for key in ("name", "description", "parameters") if key in each}
        for each in functions
        if isinstance(each, dict)
    ]
    return read, {"tools": tools} if tools else {}


def _structures(messages: Sequence[Message], options: Mapping[str, Any]) -> Iterator[Any]:
    for message in messages:
        if extra := {key: value for key, value in message.items() if key not in ("role", "content")}:
            yield extra
    for name, value in options.items():
        if name not in _UNREAD and isinstance(value, str | list | dict):
            yield value


def _tool_arguments(messages: Sequence[Message]) -> list[str]:
    found = []
    for message in messages:
        calls = message.get("tool_calls") if message["role"] == "assistant" else None
        for call in calls if isinstance(calls, list) else ():
            with contextlib.suppress(KeyError, TypeError):
                found.append(call["function"]["arguments"])
    return [each for each in found if isinstance(each, str)]


def _most_rendered_bytes(value: Any) -> int:
    """A template may indent JSON by four spaces, and escape markup and all that is not ASCII."""
    compact, indented = orjson.dumps(value), orjson.dumps(value, option=orjson.OPT_INDENT_2)
    num_foreign = len(compact.translate(None, _ASCII_BYTES))
    num_markup = len(compact) - len(compact.translate(None, b"<>&'"))
    return 2 * len(indented) - len(compact) + 2 * num_foreign + 5 * num_markup


def _most_parsed_bytes(arguments: str) -> int:
    """What rendering adds to a tool call's arguments, which a worker parses first."""
    try:
        return max(0, _most_rendered_bytes(orjson.loads(arguments)) - len(arguments))
    except orjson.JSONDecodeError:
        return 0
    except orjson.JSONEncodeError:  # too deep to write out, so every character may get a deep line
        return 4 * min(len(arguments), _MAX_JSON_DEPTH) * len(arguments)
