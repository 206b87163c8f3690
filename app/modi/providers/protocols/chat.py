"""OpenAI's Chat Completions, which self-hosted servers and most hosted ones speak."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import orjson

from modi.config import ModelConfig
from modi.core.answer import NO_USAGE, WHOLE, Usage, standard_reason
from modi.core.chat_format import THINKING_KEYS, chat_fields, chat_tool_call, given
from modi.core.conversation import Conversation, Image, Text, Thinking, ToolCall, ToolResult, Turn
from modi.providers.dialects import EXTENSIONS
from modi.providers.protocols.base import (
    MAX_REPORTED_TOKENS,
    Adapter,
    Json,
    Protocol,
    cannot_send,
    count_in,
    instructions_first,
    short_id,
    stream_error,
)
from modi.providers.tokens import STANDARD_KEYS
from modi.providers.transcript import Transcript

# What Gemini takes in place of a signature, on a call that it did not make.
NO_SIGNATURE = "skip_thought_signature_validator"
# vLLM writes -9999 for a token that it has no figure for.
MIN_LOGPROB = -30.0
_LEAST_TOP_P = 1e-6
_MAX_OPENAI_CALL_ID = 40
# The client's own keys of a message that go on. Others may be billed, and no count is known to cover them.
_PASSED_KEYS = ("name", "refusal", "prefix", "partial")
_CACHE_HITS = ("cached_tokens", "cache_read_input_tokens", "prompt_cache_hit_tokens", "num_cached_tokens")

# All that a hosted model is sent: what is known to be billed as plain tokens, at the listed price.
_PRICED_FIELDS = EXTENSIONS | {
    *("temperature", "top_p", "seed", "stop", "frequency_penalty", "presence_penalty", "logit_bias"),
    *("logprobs", "top_logprobs", "user", "metadata", "store", "prediction"),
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
_PRICED_BREAKPOINTS = ({"mode": "explicit"}, {"mode": "explicit", "ttl": "30m"})
# Ways to ask for thinking, which lies within the cap. They may hold nothing else.
_THINKING_FIELDS = ("reasoning", "thinking", "enable_thinking", "include_reasoning", "reasoning_format")
_THINKING_SETTINGS = {"type", "effort", "enabled", "exclude", "summary"}


class Chat(Protocol):
    def path(self, config: ModelConfig) -> str:
        return "/chat/completions"

    def body(self, adapter: Adapter) -> Json:
        dialect, stream_options = adapter.dialect, {"include_usage": True}
        # Running usage is the only count there is for a call that is broken off.
        if dialect.running_usage and adapter.tries("continuous_usage_stats"):
            stream_options["continuous_usage_stats"] = True
        if dialect.hosted:
            require_priced(adapter)
        controls = {"stream": True, "stream_options": stream_options}
        return prompt_body(adapter) | {dialect.cap_field: adapter.call.max_tokens} | controls

    def read_event(self, event: Json, transcript: Transcript, adapter: Adapter) -> None:
        if event.get("error") or event.get("object") == "error":
            raise stream_error(event, transcript)
        for choice in event.get("choices") or ():
            _read_output(choice, transcript)
            # A closing chunk's `stop` does not mend what an earlier one said.
            if (reason := choice.get("finish_reason")) and transcript.finish_reason in (None, *WHOLE):
                transcript.finish_reason = standard_reason(str(reason))
                if isinstance(stop := choice.get("matched_stop") or choice.get("stop_reason"), str):
                    transcript.stop_sequence = stop
                # DeepSeek wants its thinking back in a tool loop, whether or not the client keeps it.
                has_tools = adapter.dialect.hosted and adapter.call.conversation.tools
                if has_tools and transcript.reasoning and not transcript.signed:
                    transcript.add_signed({"type": "thinking", "text": "".join(transcript.reasoning)})
        if usage := event.get("usage"):
            _read_usage(usage, transcript)
        transcript.began = True


# Writing


def prompt_body(adapter: Adapter) -> Json:
    """The body without its controls, which is also what a worker is asked to count."""
    fields = _fields(adapter)
    if adapter.dialect.hosted:
        fields = at_listed_price(adapter, fields)
    body = {**adapter.config.extra_body, **fields, "model": adapter.config.model_id}
    return body | {"messages": _messages(adapter)}


def require_priced(adapter: Adapter) -> None:
    """Refuse an option that a hosted model may charge more for. Leaving it out could change the meaning."""
    for name, value in adapter.call.options.items():
        is_plain = not isinstance(value, dict) or value.keys() <= _THINKING_SETTINGS
        is_priced = name in _PRICED_FIELDS or (name in _THINKING_FIELDS and is_plain)
        if not is_priced and adapter.config.extra_body.get(name) != value:
            raise cannot_send(
                name,
                "may cost more than the listed price, so no budget could hold; "
                "leave it out, or put it in the model's `extra_body` with prices to match",
            )


def at_listed_price(adapter: Adapter, asked: Json) -> Json:
    """The options without the tiers and cache lifetimes that may cost more."""
    extra_body = adapter.config.extra_body
    options = {name: value for name, value in asked.items() if value in _PRICED_VALUES.get(name, (value,))}
    # The pool file's prices are for the pool file's choices.
    options |= {name: extra_body[name] for name in _PRICED_VALUES if name in extra_body}
    if options.get("service_tier", "default") == "default" and adapter.dialect.standard_tier:
        options.pop("service_tier", None)
        options |= adapter.standard_tier
    adapter.left_out |= {name for name in asked if asked[name] not in ("auto", options.get(name, "default"))}
    return options


def cache_breakpoint(adapter: Adapter, part: Text | Image) -> Json:
    """OpenAI's own kind of cache mark, unless it asks for a dearer lifetime."""
    if not (mark := part.extra.get("prompt_cache_breakpoint")):
        return {}
    if mark in _PRICED_BREAKPOINTS and adapter.dialect.hosted:
        return {"prompt_cache_breakpoint": mark}
    adapter.left_out.add("prompt_cache_breakpoint")
    return {}


def _fields(adapter: Adapter) -> Json:
    call, dialect, conversation = adapter.call, adapter.dialect, adapter.call.conversation
    if not (call.options or conversation.is_structured):
        return {}
    choice = conversation.tool_choice
    if choice.names and not (dialect.named_tool_choice if choice.forces_one else dialect.allowed_tools):
        tools = tuple(adapter.chosen_tools())
        conversation = Conversation((), tools, replace(choice, names=()), conversation.output_format)
    fields = {**call.options, **chat_fields(conversation)}
    if conversation.tools:
        fields["tools"] = [
            adapter.marked({"type": "function", "function": t.signature | given(strict=t.strict)}, t.extra)
            for t in conversation.tools
        ]
        if not (dialect.logprobs_with_tools or call.needs_logprobs):
            fields = {name: value for name, value in fields.items() if not name.endswith("logprobs")}
    fields = adapter.options(fields)
    if dialect.top_p_above_zero and fields.get("top_p") == 0:
        fields["top_p"] = _LEAST_TOP_P
    if dialect.top_p_below_one and fields.get("top_p") == 1:
        fields["top_p"] = None
    if dialect.stop_as_list and "stop" in fields:
        fields["stop"] = call.stops
    if dialect.format_as_grammar and (wanted := conversation.output_format) and "value" not in wanted.extra:
        fields["response_format"] = {"type": "json", "value": wanted.schema or {"type": "object"}}
    return fields


def _messages(adapter: Adapter) -> list[Json]:
    config, dialect, turns = adapter.config, adapter.dialect, adapter.call.conversation.turns
    has_role = dialect.developer_role if config.developer_role is None else config.developer_role
    messages: list[Json] = []
    shown: list[Text | Image] = []  # a tool's images, which only a user's message can hold
    for turn in turns if dialect.developer_role else instructions_first(turns, joins_leading=not has_role):
        if shown and turn.role != "tool":
            if turn.role == "user":
                turn = Turn("user", (*shown, *turn.parts), turn.extra)
            else:
                messages.append(_message(adapter, Turn("user", tuple(shown))))
            shown = []
        messages.append(_message(adapter, turn))
        if turn.role == "developer" and not has_role:
            messages[-1]["role"] = "system"  # a template that lacks the role may drop the message
        elif turn.role == "tool" and (images := list(turn.parts_of(Image))):
            call_id = messages[-1].get("tool_call_id", "")[:64]
            shown += [Text(f"From the result of tool call {call_id}:"), *images]
    if shown:
        messages.append(_message(adapter, Turn("user", tuple(shown))))
    if adapter.call.conversation.tools:
        _add_placeholders(adapter, [each for each in messages if each["role"] == "assistant"])
    # Few servers say which part of a message they dislike.
    unusual = {key for each in messages for key in each if key not in STANDARD_KEYS}
    unusual |= {"content" for each in messages if isinstance(each["content"], list)}
    if unusual and not adapter.tries("message extras", when=frozenset(unusual), is_suspect=True):
        return [_flat({key: each[key] for key in STANDARD_KEYS if key in each}) for each in messages]
    return messages if dialect.content_parts else list(map(_flat, messages))


def _message(adapter: Adapter, turn: Turn) -> Json:
    result = next(turn.parts_of(ToolResult), None) if turn.role == "tool" else None
    said = (list(turn.parts_of(Text)) or [Text("")]) if result else turn.parts
    content = [_content_part(adapter, part) for part in said if isinstance(part, Text | Image)]
    message: Json = {"role": turn.role, "content": content or None}
    if turn.extra:
        if content:
            adapter.marked(content[-1], turn.extra)
        message |= {key: turn.extra[key] for key in _PASSED_KEYS if key in turn.extra}
        unsent = turn.extra.keys() - {*_PASSED_KEYS, "cache_control", "is_error"}
        adapter.left_out |= {key[:80] for key in unsent if turn.extra[key]}
    if len(content) == 1 and content[0].keys() == {"type", "text"}:
        message["content"] = content[0]["text"]
    if result and result.call_id:
        message["tool_call_id"] = _call_id(adapter, result.call_id)
    if turn.role == "assistant":
        _add_calls_and_thinking(adapter, turn, message)
    return message


def _content_part(adapter: Adapter, part: Text | Image) -> Json:
    block: Json = (
        {"type": "text", "text": part.text}
        if isinstance(part, Text)
        else {"type": "image_url", "image_url": given(url=part.url, detail=part.detail)}
    )
    return adapter.marked(block | cache_breakpoint(adapter, part), part.extra) if part.extra else block


def _call_id(adapter: Adapter, call_id: str) -> str:
    is_strict = adapter.dialect.bound == "openai"
    return short_id(call_id, max_length=_MAX_OPENAI_CALL_ID) if is_strict else call_id


def _add_calls_and_thinking(adapter: Adapter, turn: Turn, message: Json) -> None:
    calls = [
        chat_tool_call(ToolCall(_call_id(adapter, call.id), call.name, call.arguments))
        for call in turn.parts_of(ToolCall)
    ]
    if calls:
        message["tool_calls"] = calls
    own_key = adapter.dialect.thinking_key
    for thinking in turn.parts_of(Thinking):
        if thinking.text and not thinking.opaque:
            keys = (own_key,) if own_key else thinking.keys
            message |= {key: message.get(key, "") + thinking.text for key in keys}
    for _, num_calls, fields in adapter.own_blocks(turn):
        if fields.get("type") == "thinking":
            message["reasoning_content"] = str(fields.get("text"))
        elif str(fields.get("type")).startswith("reasoning."):
            message.setdefault("reasoning_details", []).append(fields)
        elif "signature" in fields and 0 < num_calls <= len(calls):
            calls[num_calls - 1] |= _signed_by_gemini(str(fields.get("signature")))


def _add_placeholders(adapter: Adapter, messages: list[Json]) -> None:
    """Fill in the signatures and thinking that a model demands of earlier turns in a tool loop."""
    first_calls = [each["tool_calls"][0] for each in messages if "tool_calls" in each]
    unsigned = [call for call in first_calls if "extra_content" not in call]
    if unsigned and not adapter.tries("unsigned calls", "missing a thought_signature"):
        for call in unsigned:
            call |= _signed_by_gemini(NO_SIGNATURE)
    unthought = [each for each in messages if not each.get("reasoning_content")]
    if unthought and not adapter.tries(
        "turns without thinking", "passed back", "reasoning_content is missing"
    ):
        for each in unthought:
            each["reasoning_content"] = next(filter(None, map(each.get, THINKING_KEYS)), " ")


def _signed_by_gemini(signature: str) -> Json:
    return {"extra_content": {"google": {"thought_signature": signature}}}


def _flat(message: Json) -> Json:
    """The message with its content as one text, unless there is an image in it."""
    parts = message["content"]
    is_text = isinstance(parts, list) and all("text" in part for part in parts)
    return message | {"content": "\n".join([part["text"] for part in parts])} if is_text else message


# Reading


def _read_usage(usage: Json, transcript: Transcript) -> None:
    prompt, completion = usage.get("prompt_tokens"), usage.get("completion_tokens")
    # No prompt is empty, so a report of zero is a placeholder, not a bill.
    if type(prompt) is not int or type(completion) is not int:
        return
    if not (0 < prompt <= MAX_REPORTED_TOKENS and 0 <= completion <= MAX_REPORTED_TOKENS):
        return
    earlier = transcript.usage or NO_USAGE
    # Running usage comes with every token, and seldom has more than these two counts and their sum.
    if len(usage) == 2 + (usage.get("total_tokens") == prompt + completion):
        transcript.usage = Usage(prompt, completion, *earlier[2:])
        return
    total, details = count_in(usage, "total_tokens"), usage.get("prompt_tokens_details")
    thinking = count_in(usage.get("completion_tokens_details"), "reasoning_tokens")
    # Anthropic's cache counts lie beside the prompt's, and some gateways leave them so.
    written = count_in(usage, "cache_creation_input_tokens")
    cache = count_in(usage, "cache_read_input_tokens") + written
    if cache > prompt or total == prompt + cache + completion:
        prompt += cache
    # Some providers count thinking in the total alone, or beside the answer's tokens.
    completion = max(total - prompt, completion + thinking if thinking > completion else completion)
    hits = [count_in(details, "cached_tokens"), *(count_in(usage, name) for name in _CACHE_HITS)]
    cached = next((each for each in hits if 0 < each <= prompt), earlier.cached_tokens)
    written = written or count_in(details, "cache_write_tokens") or earlier.cache_write_tokens
    thinking = thinking or earlier.reasoning_tokens
    transcript.usage = Usage(prompt, completion, cached, thinking, max(0, min(written, prompt - cached)))


def _read_output(choice: Json, transcript: Transcript) -> None:
    delta, reported = choice.get("delta") or choice.get("message") or {}, choice.get("logprobs")
    if reported and transcript.raw_logprobs is not None:
        transcript.raw_logprobs.extend(_tokens_of(reported))
    if thinking := delta.get("reasoning") or delta.get("reasoning_content"):
        transcript.add_reasoning(str(thinking))
    for detail in delta.get("reasoning_details") or ():
        _read_reasoning_detail(detail, transcript)
    if content := delta.get("content"):
        if isinstance(content, str):
            transcript.add_text(content, _logprobs(reported, transcript) if reported else ())
        else:
            _read_parts(content, transcript)
    if refused := delta.get("refusal"):
        transcript.add_refusal(str(refused))
    if calls := delta.get("tool_calls"):
        for position, call in enumerate(calls if isinstance(calls, list) else [calls]):
            _read_tool_call(call, position, transcript)


def _read_parts(parts: list[Json], transcript: Transcript) -> None:
    for part in parts:
        if thinking := part.get("thinking"):
            pieces = [thinking] if isinstance(thinking, str) else [each.get("text", "") for each in thinking]
            transcript.add_reasoning("".join(pieces))
        elif text := part.get("text"):
            transcript.add_text(str(text))


def _read_reasoning_detail(detail: Mapping[str, Any], transcript: Transcript) -> None:
    """Add a piece of OpenRouter's `reasoning_details`, which it wants back whole."""
    detail = given(**detail)
    last = transcript.signed[-1].fields if transcript.signed else {}
    is_same = all(last.get(key) == detail.get(key) for key in ("type", "index"))
    if last and is_same and "data" not in detail and not last.get("signature"):
        last |= detail | {
            key: last.get(key, "") + detail[key] for key in ("text", "summary") if key in detail
        }
    else:
        transcript.add_signed(detail)


def _read_tool_call(call: Json, position: int, transcript: Transcript) -> None:
    function, index = call.get("function") or {}, call.get("index")
    arguments = function.get("arguments")
    if not isinstance(arguments, str):
        arguments = "" if arguments is None else orjson.dumps(arguments).decode()
    call_id, name = str(call.get("id") or ""), str(function.get("name") or "")
    transcript.add_tool_call(position if index is None else int(index), call_id, name, arguments)
    if signature := (call.get("extra_content") or {}).get("google", {}).get("thought_signature"):
        transcript.add_signed({"type": "signature", "signature": signature})


def _tokens_of(reported: Any) -> list[Json]:
    """The reported tokens, with the keys that OpenAI's clients require; none if they are malformed."""
    try:
        return [
            {"bytes": None, **each, "top_logprobs": [{**other} for other in each.get("top_logprobs") or ()]}
            for each in reported["content"]
        ]
    except (TypeError, LookupError, AttributeError):
        return []


def _logprobs(reported: Any, transcript: Transcript) -> list[float]:
    """A chunk's log-probabilities; none if they are malformed, since the answer is good without them."""
    try:
        tokens = reported["content"]
        if not transcript.pieces:
            likeliest = [tokens[0], *(tokens[0].get("top_logprobs") or ())]
            transcript.first_token_logprobs = {
                str(each["token"]): _bounded(each["logprob"]) for each in likeliest
            }
        return [_bounded(token["logprob"]) for token in tokens]
    except (TypeError, LookupError, AttributeError):
        return []


def _bounded(logprob: float) -> float:
    return max(MIN_LOGPROB, min(logprob, 0.0))
