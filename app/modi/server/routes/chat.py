"""OpenAI's chat API."""

import time
from collections.abc import Sequence
from typing import Annotated, Any, Literal

from fastapi import APIRouter, Request, Response
from pydantic import BaseModel, Field

from modi.core.chat_format import FIELDS, chat_tool_call, read_chat, reading, string
from modi.core.conversation import ToolCall
from modi.providers.transcript import PackedLogprobs, Token
from modi.reply import Reply
from modi.request import Messages
from modi.server.context import ensemble_of
from modi.server.routes.client_api import (
    AnswerWriter,
    ClientRequest,
    Json,
    JsonObject,
    MaxTokens,
    ParsedRequest,
    bill_of,
    effort_for,
    refusal,
)
from modi.server.streaming import EVENT_STREAM

router = APIRouter(prefix="/v1", tags=["OpenAI"])
# How OpenRouter's, Anthropic's and Ollama's clients ask for thinking.
_THINKING_FIELDS = ("reasoning", "thinking", "think")
_CLIENT_TOOLS = ("function", "custom")


class StreamOptions(BaseModel):
    include_usage: bool | None = None


class ChatRequest(ClientRequest):
    """The fields that modi reads. Others go on to a model that is named."""

    messages: Messages
    max_completion_tokens: MaxTokens | None = None
    stream_options: StreamOptions | None = None
    tools: Annotated[list[JsonObject], Field(fail_fast=True)] = []
    tool_choice: Literal["none", "auto", "required"] | JsonObject | None = None
    response_format: JsonObject | None = None

    def parse(self, request: Request) -> ParsedRequest:
        given = {name: getattr(self, name) for name in self.model_fields_set.intersection(FIELDS)}
        left_out = [
            str(kind) for each in self.tools if (kind := each.get("type", "function")) not in _CLIENT_TOOLS
        ]
        if left_out:
            given["tools"] = [each for each in self.tools if each.get("type", "function") in _CLIENT_TOOLS]
        if not given.get("tools") and self.tool_choice not in (None, "none", "auto"):
            raise refusal("tool_choice", "it needs a function in `tools`")
        fields = self.fields_for_models()
        for name in () if self.model in ensemble_of(request).pool.members else _THINKING_FIELDS:
            if name in fields:
                with reading(name):
                    if effort := _effort(fields.pop(name)):
                        fields.setdefault("reasoning_effort", effort)
        options = {"max_tokens": self.max_completion_tokens}
        return ParsedRequest(read_chat(self.messages, given), fields, options, left_out)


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
        return effort_for(budget)
    return "medium" if asked.get("enabled") or asked.get("type") else None


class ChatWriter(AnswerWriter):
    def __init__(self, request: Request, body: ChatRequest) -> None:
        super().__init__(request)
        self._head = {
            "id": f"chatcmpl-{self.record.request_id}",
            "object": "chat.completion.chunk" if body.stream else "chat.completion",
            "created": int(time.time()),
            "model": body.model,
        }
        self._include_usage = bool(body.stream_options and body.stream_options.include_usage)
        self._has_begun, self._num_calls, self._num_logprobs = False, 0, 0
        self._logprobs: list[Token] | PackedLogprobs = []  # to go with the next piece
        self._details: Json = {}

    def on_logprobs(self, tokens: Sequence[Token]) -> None:
        self._logprobs = self._logprobs or PackedLogprobs()
        self._logprobs.extend(tokens)
        self._num_logprobs += len(tokens)

    def on_reply(self, reply: Reply) -> None:
        self.on_logprobs((reply.logprobs or [])[self._num_logprobs :])
        super().on_reply(reply)

    def write_thinking(self, piece: str) -> None:
        self._delta(_reasoning(piece))

    def write_opaque(self, packed: str, has_calls: bool) -> None:
        self._details = {"reasoning_details": [{"type": "reasoning.encrypted", "data": packed, "index": 0}]}
        self._delta(self._details)

    def write_text(self, piece: str, is_refusal: bool = False) -> None:
        self._delta({"refusal" if is_refusal else "content": piece})

    def begin_call(self, call_id: str, name: str) -> None:
        self.write_call(ToolCall(call_id, name, ""))

    def write_arguments(self, piece: str) -> None:
        self._delta({"tool_calls": [{"index": self._num_calls - 1, "function": {"arguments": piece}}]})

    def write_call(self, call: ToolCall) -> None:
        self._delta({"tool_calls": [{"index": self._num_calls, **chat_tool_call(call)}]})
        self._num_calls += 1

    def finish(self, reply: Reply) -> Json:
        if not self.is_streamed:
            logprobs = _logprobs(reply.logprobs) if reply.logprobs else None
            choice = {"index": 0, "message": _message(reply) | self._details}
            choice |= {"finish_reason": reply.finish_reason, "logprobs": logprobs}
            return self._head | {"choices": [choice], "usage": _usage(reply), "modi": bill_of(reply)}
        if self._include_usage:
            self._delta({}, reply.finish_reason)
            self.send_json(self._head | {"choices": [], "usage": _usage(reply), "modi": bill_of(reply)})
        else:
            self._delta({}, reply.finish_reason, modi=bill_of(reply))
        self.send("[DONE]")
        return {}

    def _delta(self, delta: Json, finish_reason: str | None = None, **more: Any) -> None:
        if not self.is_streamed:
            return
        choice: Json = {"index": 0, "delta": delta, "finish_reason": finish_reason}
        if not self._has_begun:
            self._has_begun = True
            first = {"index": 0, "delta": {"role": "assistant", "content": ""}, "finish_reason": None}
            self.send_json({**self._head, "choices": [first]})
        if self._logprobs:
            choice["logprobs"], self._logprobs = _logprobs(self._logprobs), []
        self.send_json({**self._head, "choices": [choice], **more})


@router.post("/chat/completions", responses={200: EVENT_STREAM})
async def chat_completions(body: ChatRequest, request: Request) -> Response:
    """An OpenAI chat completion. `usage` is that of the answer, and `modi` holds the bill for all calls."""
    return await ChatWriter(request, body).answer(body)


def _logprobs(tokens: Sequence[Token]) -> Json:
    packed = tokens if isinstance(tokens, PackedLogprobs) else PackedLogprobs(tokens)
    return {"content": packed.as_json(), "refusal": None}


def _message(reply: Reply) -> Json:
    answer = reply.answer
    message: Json = {"role": "assistant", "content": None if reply.refusal else answer.text}
    message["refusal"] = reply.refusal
    if answer.tool_calls:
        message.update(content=answer.text or None, tool_calls=list(map(chat_tool_call, answer.tool_calls)))
    return message | _reasoning(reply.reasoning) if reply.reasoning else message


def _reasoning(text: str) -> Json:
    """OpenAI has no field for it. Servers use one of these two, and so do clients."""
    return {"reasoning": text, "reasoning_content": text}


def _usage(reply: Reply) -> Json:
    usage = reply.answer.usage
    return {
        "prompt_tokens": usage.prompt_tokens,
        "completion_tokens": usage.completion_tokens,
        "total_tokens": usage.total_tokens,
        "prompt_tokens_details": {
            "cached_tokens": usage.cached_tokens,
            "cache_write_tokens": usage.cache_write_tokens,
        },
        "completion_tokens_details": {"reasoning_tokens": usage.reasoning_tokens},
    }
