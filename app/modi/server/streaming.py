"""Runs a request beside its reply, and sends what happens as server-sent events."""

import asyncio
import contextlib
import json
import logging
from abc import ABC, abstractmethod
from collections.abc import AsyncIterator

from fastapi.sse import KEEPALIVE_COMMENT, EventSourceResponse, format_sse_event

from modi.engine.listener import Listener
from modi.engine.resolve import ResolvedRequest
from modi.engine.state import RequestState
from modi.ensemble import Ensemble
from modi.errors import ModiError
from modi.reply import Bill, Reply
from modi.runtime.bulk import off_loop_if_large
from modi.server.context import RequestRecord
from modi.server.error_bodies import openai_error
from modi.server.errors import internal_error
from modi.server.reply_size import size_of

KEEP_ALIVE_S = 15
BYTES_PER_WRITE = 1 << 20
_HEADERS = {"cache-control": "no-cache", "x-accel-buffering": "no"}

logger = logging.getLogger(__name__)


class EventStream(Listener, ABC):
    """The reply begins with the first event, so that an error before it keeps its HTTP status."""

    error_event: str | None = None
    streamed_errors: tuple[type[ModiError], ...] = ()  # sent as events even where none came before

    def __init__(self, record: RequestRecord) -> None:
        self._record = record
        self._unsent: list[bytes] = []
        self._news = asyncio.Event()

    @abstractmethod
    def on_reply(self, reply: Reply) -> None:
        """Send the closing events. For a large reply this runs on a thread, while nothing else sends."""

    def on_start(self, state: RequestState) -> None:
        self._record.on_start(state)

    def on_bill(self, bill: Bill) -> None:
        self._record.on_bill(bill)

    def send(self, data: str, event: str | None = None) -> None:
        self._unsent.append(format_sse_event(data_str=data, event=event))
        self._news.set()

    def send_error(self, error: ModiError) -> None:
        self.send(json.dumps(openai_error(error)), self.error_event)

    async def respond(self, ensemble: Ensemble, request: ResolvedRequest) -> EventSourceResponse:
        work = self._record.work = asyncio.create_task(ensemble.answer(request, self))
        work.add_done_callback(lambda _: self._news.set())
        await self._wait_for_news()
        if work.done() and not self._unsent:
            with contextlib.suppress(*self.streamed_errors):
                work.result()
        return EventSourceResponse(self._events(work), headers=_HEADERS)

    async def _events(self, work: asyncio.Task[Reply]) -> AsyncIterator[bytes]:
        while not work.done():
            yield self._take() or KEEPALIVE_COMMENT
            await self._wait_for_news()
        try:
            await off_loop_if_large(size_of(work.result()), self.on_reply, work.result())
        except ModiError as error:
            self._fail(error)
        except Exception:
            logger.exception("request failed", extra={"fields": {"request_id": self._record.request_id}})
            self._fail(internal_error())
        closing = await off_loop_if_large(sum(map(len, self._unsent)), self._take)
        for start in range(0, len(closing), BYTES_PER_WRITE):
            if start:
                await asyncio.sleep(0)  # a write to a fast reader does not give way
            yield closing[start : start + BYTES_PER_WRITE]

    def _fail(self, error: ModiError) -> None:
        self._record.error_code = error.code
        self.send_error(error)

    def _take(self) -> bytes:
        unsent, self._unsent = self._unsent, []
        return b"".join(unsent)

    async def _wait_for_news(self) -> None:
        with contextlib.suppress(TimeoutError):
            async with asyncio.timeout(KEEP_ALIVE_S):
                await self._news.wait()
        self._news.clear()
