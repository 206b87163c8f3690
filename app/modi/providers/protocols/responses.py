"""OpenAI's Responses API, which its reasoning models need for tools. Nothing is stored with the provider."""

from collections.abc import Iterator

from modi.config import ModelConfig
from modi.core.answer import Usage, standard_reason
from modi.core.chat_format import given
from modi.core.conversation import Conversation, Image, Text, ToolCall, ToolResult, Turn
from modi.providers.base import Call
from modi.providers.protocols.base import Adapter, Json, Protocol, count_in, short_id, stream_error
from modi.providers.protocols.chat import at_listed_price, cache_breakpoint, require_priced
from modi.providers.transcript import Transcript

MIN_CAP = 16
_SAME_NAME = (
    *("temperature", "top_p", "user", "metadata", "store", "safety_identifier", "service_tier"),
    *("verbosity", "reasoning", "parallel_tool_calls"),
    *("prompt_cache_key", "prompt_cache_retention", "prompt_cache_options"),
)
_OPTIONS = {name: name for name in _SAME_NAME} | {"reasoning_effort": "effort"}
_CHAT_ONLY = ("stop", "logit_bias", "prediction")
_CHAT_TUNING = ("seed", "frequency_penalty", "presence_penalty")


class Responses(Protocol):
    def suits(self, call: Call, config: ModelConfig) -> bool:
        """Whether the call has tools. Only those need this API, and Chat Completions takes more options."""
        needs_chat = any(name in call.options or name in config.extra_body for name in _CHAT_ONLY)
        needs_chat = needs_chat or call.needs_logprobs or call.max_tokens < MIN_CAP
        return bool(call.conversation.tools) and not needs_chat

    def path(self, config: ModelConfig) -> str:
        return "/responses"

    def body(self, adapter: Adapter) -> Json:
        call, conversation = adapter.call, adapter.call.conversation
        require_priced(adapter)
        items = [item for turn in conversation.turns for item in _items(adapter, turn)]
        asked = {**call.options, **given(parallel_tool_calls=conversation.tool_choice.parallel)}
        # The pool file's `extra_body` serves both of OpenAI's protocols, so it may have the chat's names.
        body = {name: value for name, value in adapter.config.extra_body.items() if name not in _CHAT_TUNING}
        body |= at_listed_price(adapter, adapter.options(asked, _OPTIONS))
        if effort := body.pop("reasoning_effort", None):
            settings = body.get("reasoning")
            body["reasoning"] = (settings if isinstance(settings, dict) else {}) | {"effort": effort}
        if text := given(verbosity=body.pop("verbosity", None), format=_format(conversation)):
            body["text"] = body.get("text", {}) | text
        if adapter.tries("encrypted reasoning", "include", "Encrypted content is not supported"):
            body["include"] = ["reasoning.encrypted_content"]
        controls = {"max_output_tokens": call.max_tokens, "stream": True, "store": body.get("store", False)}
        return body | {"model": adapter.config.model_id, "input": items} | _tools(adapter) | controls

    def read_event(self, event: Json, transcript: Transcript, adapter: Adapter) -> None:
        kind, item = str(event.get("type")).removeprefix("response."), event.get("item") or {}
        if kind == "output_text.delta":
            transcript.add_text(str(event["delta"]))
        elif kind == "function_call_arguments.delta":
            transcript.add_tool_call(event["output_index"], piece=str(event["delta"]))
        elif kind in ("reasoning_summary_text.delta", "reasoning_text.delta"):
            transcript.add_reasoning(str(event["delta"]))
        elif kind == "refusal.delta":
            transcript.add_refusal(str(event["delta"]))
        elif kind == "output_item.added":
            transcript.began = True
            if item["type"] == "function_call":
                transcript.add_tool_call(event["output_index"], str(item["call_id"]), str(item["name"]))
            elif item.get("phase") and adapter.call.conversation.tools:
                transcript.add_signed({"type": "phase", "phase": item["phase"]})
        elif kind == "output_item.done":
            if item["type"] == "function_call" and not transcript.tool_calls[-1].pieces:
                transcript.add_tool_call(event["output_index"], piece=str(item["arguments"]))
            elif item["type"] == "reasoning" and item.get("encrypted_content"):
                transcript.add_signed({key: item[key] for key in ("type", "id", "encrypted_content")})
        elif kind in ("completed", "incomplete"):
            response = event["response"]
            status = response.get("status") or kind  # proxies end any stream with `completed`
            reason = (response.get("incomplete_details") or {}).get("reason") or status
            transcript.finish_reason = "stop" if reason == "completed" else standard_reason(str(reason))
            _read_usage(response.get("usage"), transcript)
        elif kind in ("failed", "error") or event.get("error"):
            raise stream_error(event.get("response", event), transcript)


def _items(adapter: Adapter, turn: Turn) -> Iterator[Json]:
    if turn.role == "assistant":
        yield from _assistant_items(adapter, turn)
    elif result := next(turn.parts_of(ToolResult), None):
        output = (
            [_content(adapter, part) for part in result.parts] if any(turn.parts_of(Image)) else turn.text
        )
        yield {"type": "function_call_output", "call_id": short_id(result.call_id), "output": output}
    else:
        content = [_content(adapter, part) for part in turn.parts if isinstance(part, Text | Image)]
        yield adapter.marked({"role": turn.role, "content": content}, turn.extra)


def _assistant_items(adapter: Adapter, turn: Turn) -> Iterator[Json]:
    phase = None
    for part in adapter.in_order(turn):
        if isinstance(part, ToolCall):
            call = {"call_id": short_id(part.id), "name": part.name, "arguments": part.arguments}
            yield {"type": "function_call", **call}
        elif isinstance(part, Text):
            yield from [given(role="assistant", content=part.text, phase=phase)] if part.text else ()
        elif part.get("type") == "phase":
            phase = str(part.get("phase"))
        elif part.get("type") == "reasoning":
            signed = {key: str(part.get(key)) for key in ("id", "encrypted_content")}
            yield {"type": "reasoning", "summary": [], **signed}


def _content(adapter: Adapter, part: Text | Image) -> Json:
    block = (
        {"type": "input_text", "text": part.text}
        if isinstance(part, Text)
        else {"type": "input_image", "image_url": part.url, "detail": part.detail or "auto"}
    )
    return adapter.marked(block | cache_breakpoint(adapter, part), part.extra)


def _tools(adapter: Adapter) -> Json:
    conversation, choice = adapter.call.conversation, adapter.call.conversation.tool_choice
    # Unlike the chat, this API makes a tool strict unless it is told not to.
    tools = [
        adapter.marked(
            {"type": "function", "parameters": None, **t.signature, "strict": bool(t.strict)}, t.extra
        )
        for t in conversation.tools
    ]
    named = [{"type": "function", "name": name} for name in choice.names]
    allowed = (
        {"type": "allowed_tools", "mode": choice.mode or "auto", "tools": named} if named else choice.mode
    )
    return given(tools=tools or None, tool_choice=named[0] if choice.forces_one else allowed)


def _format(conversation: Conversation) -> Json | None:
    if not (wanted := conversation.output_format) or wanted.type != "json_schema":
        return {"type": wanted.type} if wanted else None
    described = given(schema=wanted.schema, description=wanted.description, strict=bool(wanted.strict))
    return {"type": "json_schema", "name": wanted.name, **described}


def _read_usage(usage: Json | None, transcript: Transcript) -> None:
    if usage and (prompt := count_in(usage, "input_tokens")):
        details = usage.get("input_tokens_details")
        cached = min(count_in(details, "cached_tokens"), prompt)
        written = min(count_in(details, "cache_write_tokens"), prompt - cached)
        thinking = count_in(usage.get("output_tokens_details"), "reasoning_tokens")
        transcript.usage = Usage(prompt, count_in(usage, "output_tokens"), cached, thinking, written)
