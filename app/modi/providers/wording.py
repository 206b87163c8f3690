"""Words a call, which is in OpenAI's form, in a server's own dialect."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from modi.core.chat_format import THINKING_KEYS, Message, text_of
from modi.providers.base import Call, ProviderError
from modi.providers.dialects import EXTENSIONS, Dialect
from modi.providers.tokens import STANDARD_KEYS

_LEAST_TOP_P = 1e-6
# The keys of a message that any model is sent. Others may be billed, and no count is known to cover them.
_MESSAGE_KEYS = {*STANDARD_KEYS, *THINKING_KEYS, "reasoning_details", "refusal", "prefix", "partial"}

# All that a hosted model is sent: what is known to be billed as plain tokens, at the listed price.
_PRICED_FIELDS = EXTENSIONS | {
    *("temperature", "top_p", "seed", "stop", "frequency_penalty", "presence_penalty", "logit_bias"),
    *("tools", "tool_choice", "parallel_tool_calls", "response_format", "logprobs", "top_logprobs"),
    *("user", "metadata", "store", "prediction"),
}
_PRICED_VALUES: dict[str, tuple[Any, ...]] = {
    "service_tier": ("default", "flex"),
    "prompt_cache_retention": ("in_memory", "in-memory"),
    "prompt_cache_options": tuple(
        mode | ttl
        for mode in ({}, {"mode": "implicit"}, {"mode": "explicit"})
        for ttl in ({}, {"ttl": "30m"})
    ),
}
# Ways to ask for thinking, which lies within the cap. They may hold nothing else.
_THINKING_FIELDS = ("reasoning", "thinking", "enable_thinking", "include_reasoning", "reasoning_format")
_THINKING_SETTINGS = {"type", "effort", "enabled", "exclude", "summary"}
_PRICED_ITEM_KEYS = {
    "content": {"type", "text", "prompt_cache_breakpoint"},
    "tool_calls": {"id", "type", "function", "index", "extra_content"},
    "tools": {"type", "function"},
}


def fields_for(dialect: Dialect, options: Mapping[str, Any], verbatim: bool) -> dict[str, Any]:
    """With `verbatim`, fields that the server is not known to take stay in."""
    fields = {
        name: value
        for name, value in options.items()
        if verbatim or name not in EXTENSIONS or name in dialect.extensions
    }
    if not fields:
        return fields
    if dialect.top_p_above_zero and fields.get("top_p") == 0:
        fields["top_p"] = _LEAST_TOP_P
    if dialect.top_p_below_one and fields.get("top_p") == 1:
        fields["top_p"] = None
    if dialect.stop_as_list and isinstance(fields.get("stop"), str):
        fields["stop"] = [fields["stop"]]
    if dialect.format_as_grammar and (wanted := fields.get("response_format")) and "value" not in wanted:
        fields["response_format"] = {"type": "json", "value": schema_of(wanted)}
    if isinstance(fields.get("tool_choice"), dict):
        _narrow_tools(dialect, fields)
    return fields


def messages_for(dialect: Dialect, messages: Sequence[Message], developer_role: bool) -> Sequence[Message]:
    """A template that lacks the role `developer` may drop the message without a word."""
    if not developer_role and any(each["role"] == "developer" for each in messages):
        messages = [each | {"role": "system"} if each["role"] == "developer" else each for each in messages]
    messages = [each if each.keys() <= _MESSAGE_KEYS else _only(_MESSAGE_KEYS, each) for each in messages]
    if key := dialect.thinking_key:
        messages = [_with_thinking_as(key, each) for each in messages]
    return messages if dialect.content_parts else list(map(_flat, messages))


def require_priced(options: Mapping[str, Any], extra_body: Mapping[str, Any]) -> None:
    """Refuse a field that a hosted model may charge more for. Leaving it out could change the meaning."""
    for name, value in options.items():
        is_thinking = name in _THINKING_FIELDS and (
            not isinstance(value, dict) or value.keys() <= _THINKING_SETTINGS
        )
        if not (name in _PRICED_FIELDS or is_thinking or extra_body.get(name) == value):
            error = ProviderError(
                f"{name[:80]} may cost more than the listed price, so no budget could hold; "
                "leave it out, or put it in the model's `extra_body` with prices to match",
                retryable=False,
                status=400,
            )
            error.param = name[:80]
            raise error


def at_listed_price(dialect: Dialect, body: dict[str, Any], extra_body: Mapping[str, Any]) -> dict[str, Any]:
    """A hosted model's body, without the tiers and cache marks that may cost more."""
    body = {name: value for name, value in body.items() if value in _PRICED_VALUES.get(name, (value,))}
    # The pool file's prices are for the pool file's choices.
    body |= {name: extra_body[name] for name in _PRICED_VALUES if name in extra_body}
    if dialect.standard_tier:
        body.setdefault("service_tier", dialect.standard_tier)
    body["messages"] = [_with_priced_items(each) for each in body["messages"]]
    return _with_priced_items(body)


def unpriced_parts(call: Call, body: Mapping[str, Any]) -> Iterator[str]:
    """The names of what `at_listed_price` took out or replaced."""
    for name in _PRICED_VALUES.keys() & call.fields.keys():
        was_wanted = name in body or call.fields[name] not in _PRICED_VALUES[name]
        if was_wanted and call.fields[name] not in ("auto", body.get(name)):
            yield name
    for holder in (call.fields, *call.messages):
        for name, keys in _PRICED_ITEM_KEYS.items():
            for item in holder[name] if isinstance(holder.get(name), list) else ():
                yield from (key[:80] for key in item.keys() - keys) if isinstance(item, dict) else ()


def unsent_keys(messages: Sequence[Message]) -> set[str]:
    """The keys that hold something, and that no model is sent."""
    return {key[:80] for each in messages for key in each.keys() - _MESSAGE_KEYS if each[key]}


def frills_of(messages: Sequence[Message]) -> frozenset[str]:
    """What the messages have that a strict server may refuse."""
    frills = {key for message in messages for key in message if key not in STANDARD_KEYS}
    has_parts = any(isinstance(message.get("content"), list) for message in messages)
    return frozenset(frills | {"content"} if has_parts else frills)


def without_frills(messages: Sequence[Message]) -> list[Message]:
    return [_flat({key: each[key] for key in STANDARD_KEYS if key in each}) for each in messages]


def function_name(holder: Any) -> str | None:
    """Of a tool, or of a `tool_choice` that names one."""
    function = holder.get("function") if isinstance(holder, dict) else None
    name = function.get("name") if isinstance(function, dict) else None
    return name if isinstance(name, str) else None


def chosen_tools(choice: Any) -> tuple[list[str | None] | None, Any]:
    """The names that a `tool_choice` allows (None for all), and its mode."""
    if not isinstance(choice, dict):
        return None, choice or "auto"
    allowed = choice.get("allowed_tools")
    if isinstance(allowed, dict) and isinstance(allowed.get("tools"), list):
        return list(map(function_name, allowed["tools"])), allowed.get("mode", "auto")
    return [name] if (name := function_name(choice)) else None, "required"


def schema_of(response_format: Mapping[str, Any]) -> Any:
    described = response_format.get("json_schema")
    return (described.get("schema") if isinstance(described, dict) else None) or {"type": "object"}


def _only(keys: set[str], item: Any) -> Any:
    return {key: value for key, value in item.items() if key in keys} if isinstance(item, dict) else item


def _with_priced_items(holder: dict[str, Any]) -> dict[str, Any]:
    return holder | {
        name: [_only(keys, item) for item in holder[name]]
        for name, keys in _PRICED_ITEM_KEYS.items()
        if isinstance(holder.get(name), list)
    }


def _with_thinking_as(key: str, message: Message) -> Message:
    thinking = next(filter(None, map(message.get, (key, *THINKING_KEYS))), None)
    if thinking is None:
        return message
    return {name: value for name, value in message.items() if name not in THINKING_KEYS} | {key: thinking}


def _flat(message: Message) -> Message:
    return message | {"content": text_of(message)} if isinstance(message.get("content"), list) else message


def _narrow_tools(dialect: Dialect, fields: dict[str, Any]) -> None:
    """A server that cannot be told which tool to call is shown no other."""
    choice = fields["tool_choice"]
    names, mode = chosen_tools(choice)
    if names and not (dialect.allowed_tools if "allowed_tools" in choice else dialect.named_tool_choice):
        fields["tools"] = [tool for tool in fields["tools"] if function_name(tool) in names]
        fields["tool_choice"] = mode
