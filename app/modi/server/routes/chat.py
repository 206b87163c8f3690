"""OpenAI's chat API."""

import time
from collections.abc import Sequence
from typing import Annotated, Any, Literal

from fastapi import APIRouter
from pydantic import BaseModel, Field

from modi.core.chat_format import FIELDS, THINKING_KEYS, chat_tool_call, given, read_chat, reading, string
from modi.core.conversation import ToolCall
from modi.engine.resolve import ResolvedRequest
from modi.providers.transcript import PackedLogprobs, Token
from modi.reply import Reply
from modi.request import Messages
from modi.server.context import CurrentExchange, Exchange
from modi.server.routes import client_api
from modi.server.routes.client_api import ClientRequest, Json, JsonObject, MaxTokens, ParsedRequest
from modi.server.writers import STREAMS, AnswerWriter, PieceKind, bill_of, openai_usage

router = APIRouter(prefix="/v1", tags=["OpenAI"])
# How OpenRouter's, Anthropic's and Ollama's clients ask for thinking.
_THINKING_FIELDS = ("reasoning", "thinking", "think")
_CLIENT_TOOLS = ("function", "custom")
# OpenAI has no field for thinking. Servers use one of two, and so do clients.
_KEYS = {"thinking": THINKING_KEYS, "text": ("content",), "refusal": ("refusal",)}


class StreamOptions(BaseModel):
    include_usage: bool | None = None


class ChatRequest(ClientRequest):
    """The fields that modi reads. Others go on to a model that is named."""

    messages: Messages
    max_completion_tokens: MaxTokens | None = None
    stream_options: StreamOptions | None = None
    tools: Annotated[list[JsonObject], Field(fail_fast=True, default_factory=list)]
    tool_choice: Literal["none", "auto", "required"] | JsonObject | None = None
    response_format: JsonObject | None = None

    def parse(self, exchange: Exchange) -> ParsedRequest:
        chat, fields = self.fields_given(FIELDS), self.fields_for_models()
        kinds = [str(tool.get("type", "function")) for tool in self.tools]
        if left_out := [kind for kind in kinds if kind not in _CLIENT_TOOLS]:
            chat["tools"] = [tool for tool in self.tools if tool.get("type", "function") in _CLIENT_TOOLS]
        if not chat.get("tools") and self.tool_choice not in (None, "none", "auto"):
            raise client_api.refusal("tool_choice", "it needs a function in `tools`")
        for name in _THINKING_FIELDS:
            if name in fields and self.model not in exchange.ensemble.pool.members:
                with reading(name):
                    fields = given(reasoning_effort=_effort(fields.pop(name))) | fields
        options = given(max_tokens=self.max_completion_tokens)
        return ParsedRequest(read_chat(self.messages, chat), fields, options, left_out)


def _effort(asked: Any) -> str | None:
    if isinstance(asked, str):
        return asked
    if isinstance(asked, bool):
        return "medium" if asked else "none"
    if asked.get("effort"):
        return string(asked["effort"])
    if asked.get("enabled") is False or asked.get("type") == "disabled":
        return "none"
    if budget := asked.get("max_tokens") or asked.get("budget_tokens"):
        return client_api.effort_for(budget)
    return "medium" if asked.get("enabled") or asked.get("type") else None


class ChatWriter(AnswerWriter):
    """Writes deltas. A whole reply's message is its deltas merged."""

    error_event = None

    def __init__(self, exchange: Exchange, request: ResolvedRequest, body: ChatRequest) -> None:
        super().__init__(exchange, request)
        kind = "chat.completion.chunk" if body.stream else "chat.completion"
        self._head = {
            "id": f"chatcmpl-{request.id}",
            "object": kind,
            "created": int(time.time()),
            "model": body.model,
        }
        self._stream_options = body.stream_options
        self._message: Json = {}
        self._calls: list[Json] = []
        self._logprobs: PackedLogprobs | None = None  # to go with the next delta
        self._num_logprobs = 0

    def on_logprobs(self, tokens: Sequence[Token]) -> None:
        self._logprobs = self._logprobs or PackedLogprobs()
        self._logprobs.extend(tokens)
        self._num_logprobs += len(tokens)

    def write(self, kind: PieceKind, piece: str) -> None:
        if kind == "arguments":
            self._delta({"tool_calls": [{"index": len(self._calls) - 1, "function": {"arguments": piece}}]})
        else:
            self._delta(dict.fromkeys(_KEYS[kind], piece))

    def write_call(self, call: ToolCall, is_whole: bool) -> None:
        self._calls.append(chat_tool_call(call))
        self._delta({"tool_calls": [{"index": len(self._calls) - 1, **self._calls[-1]}]})

    def write_signature(self, packed: str, has_calls: bool) -> None:
        self._delta({"reasoning_details": [{"type": "reasoning.encrypted", "data": packed, "index": 0}]})

    def finish(self, reply: Reply) -> Json:
        if isinstance(reply.logprobs, PackedLogprobs) and not self._num_logprobs:
            self._logprobs = reply.logprobs
        elif reply.logprobs:
            self.on_logprobs(reply.logprobs[self._num_logprobs :])
        self.write_rest(reply)
        totals = {"usage": openai_usage(reply, "prompt", "completion"), "modi": bill_of(reply)}
        if not self.request.stream:
            no_text = None if reply.refusal or self._calls else ""
            message = {"role": "assistant", "content": no_text, "refusal": None, **self._message}
            message |= {"tool_calls": self._calls} if self._calls else {}
            choice = {"index": 0, "message": message, "finish_reason": reply.finish_reason}
            return self._head | {"choices": [choice | {"logprobs": self._take_logprobs()}], **totals}
        if self._stream_options and self._stream_options.include_usage:
            self._delta({}, reply.finish_reason)
            self.send(self._head | {"choices": [], **totals})
        else:
            self._delta({}, reply.finish_reason, modi=totals["modi"])
        self.send(b"[DONE]")
        return {}

    def _delta(self, delta: Json, finish_reason: str | None = None, **more: Any) -> None:
        if not self.request.stream:
            self._message.update(delta)
            return
        if not self._message:
            self._message = {"role": "assistant", "content": ""}
            self.send(self._head | {"choices": [{"index": 0, "delta": self._message, "finish_reason": None}]})
        choice = {"index": 0, "delta": delta, "finish_reason": finish_reason}
        if self._logprobs:
            choice["logprobs"] = self._take_logprobs()
        self.send({**self._head, "choices": [choice], **more})

    def _take_logprobs(self) -> Json | None:
        tokens, self._logprobs = self._logprobs, None
        return {"content": tokens.as_json(), "refusal": None} if tokens else None


@router.post("/chat/completions", **STREAMS)
async def chat_completions(body: ChatRequest, exchange: CurrentExchange) -> bytes:
    """An OpenAI chat completion. `usage` is that of the answer, and `modi` holds the bill for all calls."""
    return await ChatWriter(exchange, await client_api.resolve_request(body, exchange), body).respond()
