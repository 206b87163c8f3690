"""OpenAI's Responses API, which its reasoning models need for tools. Nothing is stored with the provider."""

from collections.abc import Iterator

from modi.config import ModelConfig
from modi.core.answer import Usage, standard_reason
from modi.core.chat_format import given
from modi.core.conversation import Image, OutputFormat, Text, ToolCall, ToolResult, Turn
from modi.providers.base import Call
from modi.providers.protocols.base import Json, count_in, short_id
from modi.providers.protocols.chat import OpenAiProtocol
from modi.providers.transcript import Transcript

MIN_CAP = 16
_SAME_NAME = (
    *("temperature", "top_p", "user", "metadata", "store", "safety_identifier", "service_tier", "verbosity"),
    *("reasoning", "parallel_tool_calls"),
    *("prompt_cache_key", "prompt_cache_retention", "prompt_cache_options"),
)
_OPTIONS = {name: name for name in _SAME_NAME} | {"reasoning_effort": "effort"}
_CHAT_ONLY = {"stop", "logit_bias", "prediction"}
_CHAT_TUNING = ("seed", "frequency_penalty", "presence_penalty")


class Responses(OpenAiProtocol):
    @staticmethod
    def suits(call: Call, config: ModelConfig) -> bool:
        """Whether the call has tools. Only those need this API, and Chat Completions takes more options."""
        needs_chat = call.needs_logprobs or _CHAT_ONLY & {*call.options, *config.extra_body}
        return bool(call.conversation.tools) and call.max_tokens >= MIN_CAP and not needs_chat

    def path(self) -> str:
        return "/responses"

    def body(self) -> Json:
        call, conversation = self.call, self.call.conversation
        self.require_priced()
        items = [item for turn in conversation.turns for item in self._items(turn)]
        asked = {**call.options, **given(parallel_tool_calls=conversation.tool_choice.parallel)}
        # The pool file's `extra_body` serves both of OpenAI's protocols, so it may have the chat's names.
        body = {name: value for name, value in self.config.extra_body.items() if name not in _CHAT_TUNING}
        body |= self.at_listed_price(self.options(asked, _OPTIONS))
        if effort := body.pop("reasoning_effort", None):
            settings = body.get("reasoning")
            body["reasoning"] = (settings if isinstance(settings, dict) else {}) | {"effort": effort}
        wanted = conversation.output_format
        if text := given(verbosity=body.pop("verbosity", None), format=wanted and _format(wanted)):
            body["text"] = body.get("text", {}) | text
        if self.tries("encrypted reasoning", "include", "Encrypted content is not supported"):
            body["include"] = ["reasoning.encrypted_content"]
        controls = {"max_output_tokens": call.max_tokens, "stream": True, "store": body.get("store", False)}
        return body | {"model": self.config.model_id, "input": items} | self._tools() | controls

    def _items(self, turn: Turn) -> Iterator[Json]:
        if turn.role == "assistant":
            yield from self._assistant_items(turn)
        elif result := next(turn.parts_of(ToolResult), None):
            output = list(map(self._content, result.parts)) if any(turn.parts_of(Image)) else turn.text
            yield {"type": "function_call_output", "call_id": short_id(result.call_id), "output": output}
        else:
            content = [self._content(part) for part in turn.parts if isinstance(part, Text | Image)]
            yield self.marked({"role": turn.role, "content": content}, turn.extra)

    def _assistant_items(self, turn: Turn) -> Iterator[Json]:
        phase = None
        for part in self.in_order(turn):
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

    def _content(self, part: Text | Image) -> Json:
        if isinstance(part, Text):
            return self.with_marks({"type": "input_text", "text": part.text}, part)
        block = {"type": "input_image", "image_url": part.url, "detail": part.detail or "auto"}
        return self.with_marks(block, part)

    def _tools(self) -> Json:
        choice, tools = self.call.conversation.tool_choice, []
        for tool in self.call.conversation.tools:  # unlike the chat, this API makes one strict unless told
            described = {
                "type": "function",
                "parameters": None,
                **tool.signature,
                "strict": bool(tool.strict),
            }
            tools.append(self.marked(described, tool.extra))
        named = [{"type": "function", "name": name} for name in choice.names]
        allowed = {"type": "allowed_tools", "mode": choice.mode or "auto", "tools": named}
        chosen = named[0] if choice.forces_one else allowed
        return given(tools=tools or None, tool_choice=chosen if named else choice.mode)

    def read_event(self, event: Json, transcript: Transcript) -> None:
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
            elif item.get("phase") and self.call.conversation.tools:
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
            transcript.finish_reason = standard_reason(str(reason))
            _read_usage(response.get("usage") or {}, transcript)
        elif kind in ("failed", "error") or event.get("error"):
            raise self.stream_error(event.get("response", event))


def _format(wanted: OutputFormat) -> Json:
    described = given(schema=wanted.schema, description=wanted.description, strict=bool(wanted.strict))
    return {"type": wanted.type} | (
        {"name": wanted.name, **described} if wanted.type == "json_schema" else {}
    )


def _read_usage(usage: Json, transcript: Transcript) -> None:
    if prompt := count_in(usage, "input_tokens"):
        details = usage.get("input_tokens_details")
        cached = min(count_in(details, "cached_tokens"), prompt)
        written = min(count_in(details, "cache_write_tokens"), prompt - cached)
        thinking = count_in(usage.get("output_tokens_details"), "reasoning_tokens")
        transcript.set_usage(Usage(prompt, count_in(usage, "output_tokens"), cached, thinking, written))
