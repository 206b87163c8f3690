"""Anthropic's Messages API, also on Bedrock and Microsoft Foundry."""

from collections.abc import Iterator
from typing import Any

import orjson

from modi.config import ModelConfig
from modi.core.answer import NO_USAGE, Usage, standard_reason
from modi.core.chat_format import given
from modi.core.conversation import Image, OutputFormat, Text, ToolCall, ToolResult, Turn
from modi.providers.protocols.base import (
    LARGEST_THINKING_BUDGET,
    THINKING_BUDGETS,
    Adapter,
    Json,
    Protocol,
    cannot_send,
    count_in,
    inline_image,
    instructions_first,
    short_id,
    stream_error,
)
from modi.providers.transcript import Transcript

MIN_THINKING_BUDGET = 1024
_SAMPLING = ("temperature", "top_p", "top_k")
_OPTIONS = {name: name for name in (*_SAMPLING, "stop", "thinking")} | {
    "reasoning_effort": "effort thinking Thinking",
    "user": "user_id",
    "safety_identifier": "user_id",
}
_SIGNED_KEYS = {"thinking": ("thinking", "signature"), "redacted_thinking": ("data",)}
_ID_CHARACTERS = "[a-zA-Z0-9_-]"


class Anthropic(Protocol):
    def path(self, config: ModelConfig) -> str:
        return "/messages"

    def body(self, adapter: Adapter) -> Json:
        call, conversation, tools = adapter.call, adapter.call.conversation, _tools(adapter)
        system: list[Json] = []
        messages: list[Json] = []
        for turn in instructions_first(conversation.turns):
            role = "assistant" if turn.role == "assistant" else "user"
            if not (blocks := list(_blocks(adapter, turn))):
                continue
            if blocks[-1]["type"] not in _SIGNED_KEYS:
                adapter.marked(blocks[-1], turn.extra)
            if turn.is_instruction:
                system += blocks
            elif messages and messages[-1]["role"] == role:
                messages[-1]["content"] += blocks
            else:
                messages.append({"role": role, "content": blocks})
        if not messages:  # it wants one, where other APIs take instructions alone
            system, messages = [], [{"role": "user", "content": system}]
        thinks_adaptively = "reasoning_effort" in call.options and adapter.tries(
            "adaptive thinking", "adaptive", "support the effort", when=str(call.options["reasoning_effort"])
        )
        options = adapter.options(call.options, _OPTIONS)
        thinking, output_config = _thinking(adapter, options, thinks_adaptively)
        if wanted := conversation.output_format:
            if wanted.schema and adapter.tries(
                "schema", "format", "schema", when=orjson.dumps(wanted.schema)
            ):
                output_config["format"] = {"type": "json_schema", "schema": wanted.schema}
            else:
                system.append({"type": "text", "text": _format_in_words(wanted)})
        user = options.get("user") or options.get("safety_identifier")
        body = given(
            system=system or None,
            stop_sequences=call.stops or None,
            metadata={"user_id": user} if user else None,
            thinking=thinking,
            output_config=output_config or None,
            **{name: options.get(name) for name in _SAMPLING},
        )
        body |= {"model": adapter.config.model_id, "messages": messages, "max_tokens": call.max_tokens}
        controls = given(thinking=thinking, stream=True)
        return adapter.standard_tier | adapter.over_extra_body(body | tools) | controls

    def read_event(self, event: Json, transcript: Transcript, adapter: Adapter) -> None:
        kind, delta = event.get("type"), event.get("delta") or {}
        if kind == "content_block_delta":
            if text := delta.get("text"):
                transcript.add_text(str(text))
            elif piece := delta.get("partial_json"):
                transcript.add_tool_call(event["index"], piece=str(piece))
            elif thinking := delta.get("thinking"):
                transcript.signed[-1].fields["thinking"] += thinking
                transcript.add_reasoning(thinking)
            elif signature := delta.get("signature"):
                transcript.signed[-1].fields["signature"] += signature
        elif kind == "content_block_start":
            block = event["content_block"]
            transcript.end_tool_calls()
            if block["type"] == "tool_use":
                transcript.add_tool_call(event["index"], str(block["id"]), str(block["name"]))
            elif block["type"] in _SIGNED_KEYS:
                transcript.add_signed(_signed(block))
            elif text := block.get("text"):
                transcript.add_text(str(text))
        elif kind == "message_start":
            transcript.began = True
            # Its count of output is a placeholder, and the model may yet think for long in silence.
            _read_usage({**event["message"]["usage"], "output_tokens": 0}, transcript)
        elif kind == "message_delta":
            if reason := delta.get("stop_reason"):
                transcript.finish_reason = standard_reason(str(reason))
                transcript.stop_sequence = delta.get("stop_sequence")
            _read_usage(event.get("usage") or {}, transcript)
        elif kind == "error":
            raise stream_error(event, transcript)


def _blocks(adapter: Adapter, turn: Turn) -> Iterator[Json]:
    for part in adapter.in_order(turn) if turn.role == "assistant" else turn.parts:
        if isinstance(part, Text | Image):
            yield from _said(adapter, part)
        elif isinstance(part, ToolCall):
            call = {"id": short_id(part.id, _ID_CHARACTERS), "name": part.name, "input": _input(part)}
            yield adapter.marked({"type": "tool_use", **call}, part.extra)
        elif isinstance(part, ToolResult):
            content = [block for each in part.parts for block in _said(adapter, each)]
            result = given(content=content or None, is_error=True if turn.extra.get("is_error") else None)
            yield {"type": "tool_result", "tool_use_id": short_id(part.call_id, _ID_CHARACTERS), **result}
        elif isinstance(part, dict) and part.get("type") in tuple(_SIGNED_KEYS):
            yield _signed(part)


def _said(adapter: Adapter, part: Text | Image) -> Iterator[Json]:
    """The block for a text or an image; none for blank text, which is refused."""
    if isinstance(part, Image):
        source = {"type": "url", "url": part.url}
        if inline := inline_image(part):
            source = {"type": "base64", "media_type": inline[0], "data": inline[1]}
        yield adapter.marked({"type": "image", "source": source}, part.extra)
    elif part.text.strip():
        yield adapter.marked({"type": "text", "text": part.text}, part.extra)


def _input(call: ToolCall) -> Any:
    """A call's arguments as they were written, since parsing would round a long number."""
    return {} if call.parsed_arguments is None else orjson.Fragment(call.arguments)


def _signed(block: Json) -> Json:
    return {"type": block["type"], **{key: str(block.get(key) or "") for key in _SIGNED_KEYS[block["type"]]}}


def _tools(adapter: Adapter) -> Json:
    conversation, choice = adapter.call.conversation, adapter.call.conversation.tool_choice
    if not conversation.tools:
        return {}
    is_strict = any(tool.strict for tool in conversation.tools) and adapter.tries(
        "strict tools", "strict", "schema", when=orjson.dumps([tool.signature for tool in conversation.tools])
    )
    tools = []
    for tool in conversation.tools if choice.forces_one else adapter.chosen_tools():
        described = given(
            name=tool.name, description=tool.description, strict=(is_strict and tool.strict) or None
        )
        schema = {"type": "object", **(tool.parameters or {})}
        tools.append(adapter.marked(described | {"input_schema": schema}, tool.extra))
    chosen: Json = {"type": "any" if choice.mode == "required" else choice.mode or "auto"}
    if choice.forces_one:
        chosen = {"type": "tool", "name": choice.names[0]}
    if choice.parallel is False and choice.mode != "none":
        chosen["disable_parallel_tool_use"] = True
    return {"tools": tools, "tool_choice": chosen}


def _thinking(adapter: Adapter, options: Json, is_adaptive: bool) -> tuple[Json | None, Json]:
    """The body's `thinking` and `output_config`. A budget of thinking must lie below the cap."""
    effort, thinking = options.get("reasoning_effort"), options.get("thinking")
    output_config = {}
    if thinking is not None and not isinstance(thinking, dict):
        raise cannot_send("thinking", "must be an object")
    if effort == "none":
        thinking = {"type": "disabled"}
    elif effort and is_adaptive:
        thinking = thinking or {"type": "adaptive", "display": "summarized"}
        output_config["effort"] = "low" if effort == "minimal" else effort
    elif effort and not thinking:
        budget = THINKING_BUDGETS.get(str(effort), LARGEST_THINKING_BUDGET)
        thinking = {"type": "enabled", "budget_tokens": budget}
    thinking = thinking or adapter.config.extra_body.get("thinking")
    if thinking and (budget := count_in(thinking, "budget_tokens")):
        budget = min(budget, adapter.call.max_tokens * 3 // 4)
        thinking = (
            thinking | {"budget_tokens": budget} if budget >= MIN_THINKING_BUDGET else {"type": "disabled"}
        )
    return thinking, output_config


def _format_in_words(wanted: OutputFormat) -> str:
    """An instruction to write JSON, where there is no schema that it can enforce. modi checks the answer."""
    if not wanted.is_json:
        raise cannot_send("response_format", "must be json_object or json_schema for this model")
    schema = f" that fits this JSON Schema: {orjson.dumps(wanted.schema).decode()}" if wanted.schema else "."
    return f"Answer with nothing but JSON, outside any code block{schema}"


def _read_usage(usage: Json, transcript: Transcript) -> None:
    """Take in a usage report. A count that the last event leaves out stands as it was at the start."""
    earlier = transcript.usage or NO_USAGE
    counts = {
        "input_tokens": earlier.prompt_tokens - earlier.cached_tokens - earlier.cache_write_tokens,
        "cache_read_input_tokens": earlier.cached_tokens,
        "cache_creation_input_tokens": earlier.cache_write_tokens,
    } | given(**usage)
    cached = count_in(counts, "cache_read_input_tokens")
    written = count_in(counts, "cache_creation_input_tokens")
    if prompt := count_in(counts, "input_tokens") + cached + written:
        thinking = count_in(usage.get("output_tokens_details"), "thinking_tokens")
        transcript.usage = Usage(prompt, count_in(usage, "output_tokens"), cached, thinking, written)
