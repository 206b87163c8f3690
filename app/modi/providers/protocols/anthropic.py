"""Anthropic's Messages API, also on Bedrock and Microsoft Foundry."""

import orjson

from modi.core.answer import NO_USAGE, Usage, standard_reason
from modi.core.chat_format import given
from modi.core.conversation import Image, Text, ToolCall, ToolResult, Turn
from modi.providers.protocols import base
from modi.providers.protocols.base import Json, Protocol, cannot_send, count_in, short_id
from modi.providers.transcript import Transcript

MIN_THINKING_BUDGET = 1024
_SAMPLING = ("temperature", "top_p", "top_k")
# The options that it takes, each with the words by which a refusal names it.
_OPTIONS = {name: name for name in (*_SAMPLING, "stop", "thinking")} | {
    "reasoning_effort": "effort thinking Thinking",
    "user": "user_id",
    "safety_identifier": "user_id",
}
_SIGNED_KEYS = {"thinking": ("thinking", "signature"), "redacted_thinking": ("data",)}
_ID_CHARACTERS = "[a-zA-Z0-9_-]"


class Anthropic(Protocol):
    def path(self) -> str:
        return "/messages"

    def body(self) -> Json:
        call, tools = self.call, self._tools()
        system, messages = self.alternating(self._blocks, "assistant", "content")
        thinks_adaptively = "reasoning_effort" in call.options and self.tries(
            "adaptive thinking", "adaptive", "support the effort", when=str(call.options["reasoning_effort"])
        )
        options = self.options(call.options, _OPTIONS)
        thinking, output_config = self._thinking(options, thinks_adaptively)
        if wanted := call.conversation.output_format:
            schema = orjson.dumps(wanted.schema).decode()
            if wanted.schema and self.tries("schema", "format", "schema", when=schema):
                output_config["format"] = {"type": "json_schema", "schema": wanted.schema}
            elif wanted.is_json:  # it is asked in words, and modi checks the answer
                end = f" that fits this JSON Schema: {schema}" if wanted.schema else "."
                words = f"Answer with nothing but JSON, outside any code block{end}"
                system.append({"type": "text", "text": words})
            else:
                raise cannot_send("response_format", "must be json_object or json_schema for this model")
        user = options.get("user") or options.get("safety_identifier")
        body = {"model": self.config.model_id, "messages": messages, "max_tokens": call.max_tokens, **tools}
        body |= given(**{name: options.get(name) for name in _SAMPLING}, stop_sequences=call.stops or None)
        body |= given(system=system or None, output_config=output_config or None)
        body |= {"metadata": {"user_id": user}} if user else {}
        return self.standard_tier() | self.over_extra_body(body) | given(thinking=thinking, stream=True)

    def _blocks(self, turn: Turn) -> list[Json]:
        blocks: list[Json] = []
        for part in self.in_order(turn) if turn.role == "assistant" else turn.parts:
            if isinstance(part, Text | Image):
                blocks += self._said(part)
            elif isinstance(part, ToolCall):
                call = {"type": "tool_use", "id": short_id(part.id, _ID_CHARACTERS), "name": part.name}
                blocks.append(self.marked(call | {"input": base.arguments_object(part)}, part.extra))
            elif isinstance(part, ToolResult):
                content = [block for each in part.parts for block in self._said(each)]
                result = given(content=content or None, is_error=True if turn.extra.get("is_error") else None)
                call_id = short_id(part.call_id, _ID_CHARACTERS)
                blocks.append({"type": "tool_result", "tool_use_id": call_id, **result})
            elif isinstance(part, dict) and part.get("type") in tuple(_SIGNED_KEYS):
                blocks.append(_signed(part))
        if blocks and blocks[-1]["type"] not in _SIGNED_KEYS:
            self.marked(blocks[-1], turn.extra)
        return blocks

    def _said(self, part: Text | Image) -> list[Json]:
        """The block for a text or an image; none for blank text, which is refused."""
        if isinstance(part, Text):
            return [self.marked({"type": "text", "text": part.text}, part.extra)] if part.text.strip() else []
        source = {"type": "url", "url": part.url}
        if inline := base.inline_image(part):
            source = {"type": "base64", "media_type": inline[0], "data": inline[1]}
        return [self.marked({"type": "image", "source": source}, part.extra)]

    def _tools(self) -> Json:
        offered, choice, tools = self.call.conversation.tools, self.call.conversation.tool_choice, []
        is_strict = any(tool.strict for tool in offered) and self.tries(
            "strict tools", "strict", "schema", when=orjson.dumps([tool.signature for tool in offered])
        )
        for tool in offered if choice.forces_one else self.chosen_tools():
            schema, strict = {"type": "object", **(tool.parameters or {})}, is_strict and tool.strict
            described = given(name=tool.name, description=tool.description, strict=strict or None)
            tools.append(self.marked(described | {"input_schema": schema}, tool.extra))
        chosen: Json = {"type": "any" if choice.mode == "required" else choice.mode or "auto"}
        if choice.forces_one:
            chosen = {"type": "tool", "name": choice.names[0]}
        if choice.parallel is False and choice.mode != "none":
            chosen["disable_parallel_tool_use"] = True
        return {"tools": tools, "tool_choice": chosen} if offered else {}

    def _thinking(self, options: Json, is_adaptive: bool) -> tuple[Json | None, Json]:
        """The body's `thinking` and `output_config`. A budget of thinking must lie below the cap."""
        effort, thinking, output_config = options.get("reasoning_effort"), options.get("thinking"), {}
        if not isinstance(thinking, dict | None):
            raise cannot_send("thinking", "must be an object")
        if effort == "none":  # some models always think
            thinking = {"type": "disabled"} if self.tries("disabled thinking", "disabled") else None
        elif effort and is_adaptive:
            thinking = thinking or {"type": "adaptive", "display": "summarized"}
            output_config["effort"] = "low" if effort == "minimal" else effort
        elif effort and not thinking:
            thinking = {"type": "enabled", "budget_tokens": base.thinking_budget(effort)}
        thinking = thinking or self.config.extra_body.get("thinking")
        if thinking and (asked := count_in(thinking, "budget_tokens")):
            budget = min(asked, self.call.max_tokens * 3 // 4)
            fits = budget >= MIN_THINKING_BUDGET
            thinking = thinking | {"budget_tokens": budget} if fits else {"type": "disabled"}
        return thinking, output_config

    def read_event(self, event: Json, transcript: Transcript) -> None:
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
            raise self.stream_error(event)


def _signed(block: Json) -> Json:
    return {"type": block["type"], **{key: str(block.get(key) or "") for key in _SIGNED_KEYS[block["type"]]}}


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
        transcript.set_usage(Usage(prompt, count_in(usage, "output_tokens"), cached, thinking, written))
