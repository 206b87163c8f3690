"""/v1/chat/completions."""

import time
from collections.abc import Sequence
from typing import Any

import orjson
from fastapi import APIRouter, Request, Response

from modi.providers.transcript import PackedLogprobs, Token
from modi.reply import Reply
from modi.runtime.bulk import off_loop_if_large
from modi.server.context import RequestRecord, ensemble_of, record_of
from modi.server.reply_size import size_of
from modi.server.routes.chat.answer import AnswerStream, Tokens, bill_of, json_response
from modi.server.routes.chat.models import router as models_router
from modi.server.routes.chat.request import ChatRequest
from modi.server.routes.generation import EVENT_STREAM

router = APIRouter(prefix="/v1", tags=["OpenAI"])
router.include_router(models_router)


class ChatStream(AnswerStream):
    def __init__(self, record: RequestRecord, body: ChatRequest) -> None:
        super().__init__(record)
        self._head = _head(record, body, "chat.completion.chunk")
        self._include_usage = bool(body.stream_options and body.stream_options.include_usage)
        self._has_begun = False
        self._logprobs = PackedLogprobs()  # to go with the next piece
        self._num_logprobs = 0

    def on_logprobs(self, tokens: Sequence[Token]) -> None:
        self._logprobs.extend(tokens)
        self._num_logprobs += len(tokens)

    def on_reply(self, reply: Reply) -> None:
        self.on_logprobs((reply.logprobs or [])[self._num_logprobs :])
        super().on_reply(reply)

    def send_text(self, piece: str) -> None:
        self._delta({"content": piece})

    def send_reasoning(self, piece: str) -> None:
        self._delta(_reasoning(piece))

    def finish(self, reply: Reply) -> None:
        if reply.refusal:
            self._delta({"refusal": reply.refusal})
        for index, call in enumerate(reply.tool_calls or ()):
            self._delta({"tool_calls": [{"index": index, **call}]})
        if self._include_usage:
            self._delta({}, reply.finish_reason)
            self._chunk(choices=[], usage=_usage(reply), modi=bill_of(reply))
        else:
            self._delta({}, reply.finish_reason, modi=bill_of(reply))
        self.send("[DONE]")

    def _delta(self, delta: dict[str, Any], finish_reason: str | None = None, **more: Any) -> None:
        if not self._has_begun:
            self._has_begun = True
            self._chunk(
                choices=[{"index": 0, "delta": {"role": "assistant", "content": ""}, "finish_reason": None}]
            )
        choice: dict[str, Any] = {"index": 0, "delta": delta, "finish_reason": finish_reason}
        if self._logprobs:
            choice["logprobs"], self._logprobs = _logprobs(self._logprobs), PackedLogprobs()
        self._chunk(choices=[choice], **more)

    def _chunk(self, **fields: Any) -> None:
        self.send(orjson.dumps({**self._head, **fields}).decode())


@router.post("/chat/completions", responses={200: EVENT_STREAM})
async def chat_completions(body: ChatRequest, request: Request) -> Response:
    """An OpenAI chat completion. `usage` sums every call made, and `modi` holds the bill."""
    ensemble, record = ensemble_of(request), record_of(request)
    resolved = body.for_engine(ensemble.pool, record)
    if body.stream:
        return await ChatStream(record, body).respond(ensemble, resolved)
    reply = await ensemble.answer(resolved, record)
    head = _head(record, body, "chat.completion")
    return await off_loop_if_large(size_of(reply), _completion, head, reply)


def _completion(head: dict[str, Any], reply: Reply) -> Response:
    choice = {
        "index": 0,
        "message": _message(reply),
        "finish_reason": reply.finish_reason,
        "logprobs": _logprobs(PackedLogprobs(reply.logprobs)) if reply.logprobs else None,
    }
    return json_response(head | {"choices": [choice], "usage": _usage(reply), "modi": bill_of(reply)})


def _logprobs(tokens: PackedLogprobs) -> dict[str, Any]:
    return {"content": tokens.as_json(), "refusal": None}


def _message(reply: Reply) -> dict[str, Any]:
    message: dict[str, Any] = {"role": "assistant", "content": reply.text, "refusal": reply.refusal}
    if reply.refusal:
        message["content"] = None
    if reply.tool_calls:
        message.update(content=reply.text or None, tool_calls=reply.tool_calls)
    return message | _reasoning(reply.reasoning) if reply.reasoning else message


def _reasoning(text: str) -> dict[str, str]:
    """OpenAI has no field for it. Servers use one of these two, and so do clients."""
    return {"reasoning": text, "reasoning_content": text}


def _head(record: RequestRecord, body: ChatRequest, kind: str) -> dict[str, Any]:
    return {
        "id": f"chatcmpl-{record.request_id}",
        "object": kind,
        "created": int(time.time()),
        "model": body.model,
    }


def _usage(reply: Reply) -> dict[str, Any]:
    tokens = Tokens.of(reply)
    return {
        "prompt_tokens": tokens.prompt,
        "completion_tokens": tokens.completion,
        "total_tokens": tokens.prompt + tokens.completion,
        "prompt_tokens_details": {"cached_tokens": tokens.cached},
        "completion_tokens_details": {"reasoning_tokens": tokens.reasoning},
    }
