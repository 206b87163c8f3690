"""Runs a request beside its reply, and sends what happens as server-sent events."""

import asyncio
import json
import logging
from abc import ABC, abstractmethod
from collections.abc import AsyncIterator
from typing import Any

import orjson
from fastapi import Request
from fastapi.sse import KEEPALIVE_COMMENT, EventSourceResponse, format_sse_event

from modi.engine.listener import Listener
from modi.engine.resolve import ResolvedRequest
from modi.engine.state import RequestState
from modi.errors import ModiError
from modi.reply import Bill, Reply
from modi.runtime.background import wait_at_most
from modi.runtime.threads import off_loop_if_large
from modi.server.context import ensemble_of, record_of
from modi.server.errors import error_body, internal_error

KEEP_ALIVE_S = 15
BYTES_PER_WRITE = 1 << 20
BYTES_PER_LOGPROB = 80
EVENT_STREAM: dict[str, Any] = {"content": {"text/event-stream": {}}}
_HEADERS = {"cache-control": "no-cache", "x-accel-buffering": "no"}

logger = logging.getLogger(__name__)


class EventStream(Listener, ABC):
    """A streamed reply. It begins with its first event, so that an earlier error keeps its HTTP status."""

    error_event: str | None = None

    def __init__(self, request: Request) -> None:
        self.request, self.record = request, record_of(request)
        self.is_streamed = False  # until `respond`, nothing is sent
        self._unsent: list[bytes] = []
        self._wakeup = asyncio.Event()

    @abstractmethod
    def on_reply(self, reply: Reply) -> None:
        """Send the closing events. For a large reply this runs on a thread, while nothing else sends."""

    def on_start(self, state: RequestState) -> None:
        self.record.on_start(state)

    def on_bill(self, bill: Bill) -> None:
        self.record.on_bill(bill)

    def send(self, data: str, event: str | None = None) -> None:
        self._unsent.append(format_sse_event(data_str=data, event=event))
        self._wakeup.set()

    def send_json(self, data: object, event: str | None = None) -> None:
        if self.is_streamed:
            self.send(orjson.dumps(data).decode(), event)

    def send_error(self, error: ModiError) -> None:
        self.send(json.dumps(error_body(self.request, error)), self.error_event)

    def is_streamed_error(self, error: ModiError) -> bool:
        """Whether this error is sent as an event even if the stream has not begun."""
        return False

    async def respond(self, resolved: ResolvedRequest) -> EventSourceResponse:
        self.is_streamed = True
        work = self.record.work = asyncio.create_task(ensemble_of(self.request).answer(resolved, self))
        work.add_done_callback(lambda _: self._wakeup.set())
        await wait_at_most(KEEP_ALIVE_S, self._wakeup)
        error = work.exception() if work.done() and not self._unsent else None
        if error and not (isinstance(error, ModiError) and self.is_streamed_error(error)):
            raise error
        return EventSourceResponse(self._events(work), headers=_HEADERS)

    async def _events(self, work: asyncio.Task[Reply]) -> AsyncIterator[bytes]:
        while not work.done():
            self._wakeup.clear()
            yield self._take() or KEEPALIVE_COMMENT
            await wait_at_most(KEEP_ALIVE_S, self._wakeup)
        try:
            await off_loop_if_large(size_of(work.result()), self.on_reply, work.result())
        except ModiError as error:
            self._fail(error)
        except Exception:
            logger.exception("request failed", extra={"fields": {"request_id": self.record.request_id}})
            self._fail(internal_error())
        closing = await off_loop_if_large(sum(map(len, self._unsent)), self._take)
        for start in range(0, len(closing), BYTES_PER_WRITE):
            if start:
                await asyncio.sleep(0)  # a write to a fast reader does not give way
            yield closing[start : start + BYTES_PER_WRITE]

    def _fail(self, error: ModiError) -> None:
        self.record.error_code = error.code
        self.send_error(error)

    def _take(self) -> bytes:
        unsent, self._unsent = self._unsent, []
        return b"".join(unsent)


def size_of(reply: Reply) -> int:
    """How much JSON a reply makes, roughly, known before it is written."""
    tokens = reply.logprobs or []
    num_alternatives = len(tokens[0]["top_logprobs"]) if tokens else 0
    return len(reply.text) + BYTES_PER_LOGPROB * len(tokens) * (1 + num_alternatives)
