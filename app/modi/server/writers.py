"""Runs a request and writes its reply, whole or as server-sent events."""

import asyncio
import json
from abc import ABC, abstractmethod
from typing import Any, Literal

import orjson
from fastapi.sse import KEEPALIVE_COMMENT
from pydantic import BaseModel

from modi.core import opaque
from modi.core.conversation import ToolCall
from modi.engine.listener import Listener
from modi.engine.resolve import ResolvedRequest
from modi.engine.state import RequestState
from modi.errors import ModiError
from modi.reply import Bill, Reply
from modi.runtime.threads import off_loop_if_large
from modi.server.context import Exchange
from modi.server.errors import error_body

PieceKind = Literal["thinking", "text", "refusal", "arguments"]

KEEP_ALIVE_S = 15
BYTES_PER_LOGPROB = 80
# Describes, for /docs, a route that may stream.
STREAMS: dict[str, Any] = {"response_model": None, "responses": {200: {"content": {"text/event-stream": {}}}}}
_HEADERS = [
    (b"content-type", b"text/event-stream; charset=utf-8"),
    (b"cache-control", b"no-cache"),
    (b"x-accel-buffering", b"no"),
]


class ReplyWriter(Listener, ABC):
    """One reply. A stream begins with its first event, so that an earlier error keeps its HTTP status."""

    error_event: str | None = "error"
    streamed_errors: tuple[type[ModiError], ...] = ()  # sent as events even if the stream has not begun

    def __init__(self, exchange: Exchange, request: ResolvedRequest) -> None:
        self.exchange, self.request = exchange, request
        self._unsent, self._wakeup = list[bytes](), asyncio.Event()

    @abstractmethod
    def finish(self, reply: Reply) -> object:
        """Send the closing events, and return the whole reply. For a large one this runs on a thread."""

    def on_start(self, state: RequestState) -> None:
        self.exchange.on_start(state)
        for code, message in self.exchange.warnings.items():
            state.warn(code, message)

    def on_bill(self, bill: Bill) -> None:
        self.exchange.on_bill(bill)

    def send(self, data: object, event: str | None = None) -> None:
        """Send an event, if this is a stream. Bytes go as they are, and anything else as JSON."""
        if self.request.stream:
            head = f"event: {event}\ndata: ".encode() if event else b"data: "
            self._unsent += (head, data if isinstance(data, bytes) else to_json(data), b"\n\n")
            self._wakeup.set()

    def send_error(self, error: ModiError) -> None:
        self.send(json.dumps(error_body(self.exchange, error)).encode(), self.error_event)

    async def respond(self) -> bytes:
        """Answer the request. Returns the whole reply, or the end of the stream."""
        ensemble = self.exchange.ensemble
        reply = await (self._stream() if self.request.stream else ensemble.answer(self.request, self))
        tokens = reply.logprobs
        num_logprobs = len(tokens) * (1 + len(tokens[0]["top_logprobs"])) if tokens else 0
        return await off_loop_if_large(len(reply.text) + BYTES_PER_LOGPROB * num_logprobs, self._end, reply)

    async def _stream(self) -> Reply:
        exchange = self.exchange
        work = asyncio.create_task(exchange.ensemble.answer(self.request, self))
        work.add_done_callback(lambda _: self._wakeup.set())
        try:
            await self._wait()
            error = work.exception() if work.done() and not self._unsent else None
            if error is None or isinstance(error, self.streamed_errors):
                exchange.error_events = self._end_with
                await exchange.send({"type": "http.response.start", "status": 200, "headers": _HEADERS})
            while not work.done():
                self._wakeup.clear()
                await exchange.write(self._take() or KEEPALIVE_COMMENT)
                await self._wait()
            return work.result()
        finally:
            work.cancel()
            await asyncio.gather(work, return_exceptions=True)

    async def _wait(self) -> None:
        """Wait for an event, the end of the work, or the time for a ping. `asyncio.timeout` costs more."""
        ping = asyncio.get_running_loop().call_later(KEEP_ALIVE_S, self._wakeup.set)
        await self._wakeup.wait()
        ping.cancel()

    def _end(self, reply: Reply) -> bytes:
        whole = self.finish(reply)
        return self._take() if self.request.stream else to_json(whole)

    def _end_with(self, error: ModiError) -> bytes:
        self.send_error(error)
        return self._take()

    def _take(self) -> bytes:
        unsent, self._unsent = self._unsent, []
        return b"".join(unsent)


class AnswerWriter(ReplyWriter):
    """Writes an answer in one API's form: its thinking, its text, and then its tool calls one by one.

    Pieces are written as they come, and `write_rest` adds whatever did not come that way. So a whole reply is
    written by the same steps as a stream.
    """

    def __init__(self, exchange: Exchange, request: ResolvedRequest) -> None:
        super().__init__(exchange, request)
        self._thinking, self._text = list[str](), list[str]()
        self._arguments: list[list[str]] = []  # of each call that has begun
        self._may_stream_text = self._may_stream_calls = True

    @abstractmethod
    def write(self, kind: PieceKind, piece: str) -> None: ...

    @abstractmethod
    def write_call(self, call: ToolCall, is_whole: bool) -> None:
        """Begin a tool call. Unless it is whole, its arguments follow in pieces."""

    @abstractmethod
    def write_signature(self, packed: str, has_calls: bool) -> None:
        """Write signed thinking: after the thinking, or after the tool calls if those were streamed first."""

    def on_reasoning(self, piece: str) -> None:
        if not (self._text or self._arguments):
            self._thinking.append(piece)
            self.write("thinking", piece)

    def on_text(self, piece: str) -> None:
        wanted = self.request.conversation.output_format
        if wanted and wanted.is_json and not self._text and piece.lstrip()[:1] not in ("{", "[", '"'):
            self._may_stream_text = False  # a code fence is taken off once the answer is whole
        if self._may_stream_text and not self._arguments:
            self._text.append(piece)
            self.write("text", piece)

    def on_tool_call(self, index: int, call_id: str, name: str, piece: str) -> None:
        begun = self._arguments
        # Two of the APIs cannot go back to a call, so calls that are written side by side wait for the end.
        is_next = self._may_stream_calls and index == len(begun)
        if is_next and (not begun or ToolCall("", "", "".join(begun[-1])).parsed_arguments is not None):
            begun.append([])
            self.write_call(ToolCall(call_id, name, ""), is_whole=False)
        if index >= len(begun):
            self._may_stream_calls = False
        elif index == len(begun) - 1 and (piece := piece if begun[-1] else piece.lstrip()):
            begun[-1].append(piece)
            self.write("arguments", piece)

    def write_rest(self, reply: Reply) -> None:
        answer, calls, num_begun = reply.answer, reply.answer.tool_calls, len(self._arguments)
        signatures = [opaque.pack(each.opaque) for each in answer.thinking if each.opaque]
        if not (has_begun := self._text or self._arguments):
            self._write_unsent("thinking", reply.reasoning, self._thinking)
            if signatures:
                self.write_signature(signatures[0], bool(calls))
        if 0 < num_begun <= len(calls):
            self._write_unsent("arguments", calls[num_begun - 1].arguments, self._arguments[-1])
        if reply.refusal:
            self.write("refusal", reply.refusal)
        else:
            self._write_unsent("text", answer.text, self._text)
        for call in calls[num_begun:]:
            self.write_call(call, is_whole=True)
        # Only a tool loop needs it, and clients take the last block of any other answer for its text.
        if signatures and has_begun and calls:
            self.write_signature(signatures[0], True)

    def _write_unsent(self, kind: PieceKind, whole: str | None, pieces: list[str]) -> None:
        if whole and whole.startswith(sent := "".join(pieces)) and whole != sent:
            self.write(kind, whole[len(sent) :])


def to_json(data: object) -> bytes:
    return data.model_dump_json().encode() if isinstance(data, BaseModel) else orjson.dumps(data)


def bill_of(reply: Reply) -> orjson.Fragment:
    """What the `/v1` routes show under `modi`: the reply, without what they have their own fields for."""
    return orjson.Fragment(reply.model_dump_json(exclude={"text", "tool_calls", "reasoning", "logprobs"}))


def openai_usage(reply: Reply, read: str, written: str) -> dict[str, Any]:
    """The answer's own tokens. OpenAI's two APIs have different words for those read and those written."""
    usage = reply.answer.usage
    cache = {"cached_tokens": usage.cached_tokens, "cache_write_tokens": usage.cache_write_tokens}
    return {
        f"{read}_tokens": usage.prompt_tokens,
        f"{written}_tokens": usage.completion_tokens,
        "total_tokens": usage.total_tokens,
        f"{read}_tokens_details": cache,
        f"{written}_tokens_details": {"reasoning_tokens": usage.reasoning_tokens},
    }
