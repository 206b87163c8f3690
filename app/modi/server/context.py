"""One HTTP request: what is known of it, how its reply is sent, and how a route reaches both."""

import asyncio
import random
import re
from collections import Counter
from collections.abc import Callable, Mapping
from typing import Annotated, Any

from fastapi import Depends, FastAPI, Request
from starlette.types import Message, Scope, Send

from modi.engine.caller import Caller
from modi.ensemble import Ensemble
from modi.errors import ModiError
from modi.server.store.request_record import RequestRecord

SCOPE_KEY = "modi.record"
BYTES_PER_WRITE = 1 << 20
_POSTED_LOOKUPS = ("/route", "/feedback", "/v1/messages/count_tokens")
_PLAIN_ID = re.compile(rb"[\w.:-]{1,128}")
_ids = random.Random()  # a UUID would cost a system call


class Exchange(RequestRecord):
    """A client's request and the reply to it."""

    body_size = 0
    task: asyncio.Task[Any] | None = None  # to cancel if the client hangs up
    error_events: Callable[[ModiError], bytes] | None = None  # ends a stream that has begun

    def __init__(self, app: FastAPI, scope: Scope, send: Send) -> None:
        scope["app"], scope[SCOPE_KEY] = app, self
        self.app, self.scope, self._send = app, scope, send
        self.path: str = scope["path"]
        self.is_lookup = scope["method"] != "POST" or self.path in _POSTED_LOOKUPS  # it asks no model
        self.headers: dict[bytes, bytes] = dict(reversed(scope["headers"]))  # the first of each name
        self.held: list[tuple[Counter[str], int]] = []
        self.warnings: dict[str, str] = {}  # by code, of what was left out of the request
        given = self.headers.get(b"x-request-id", b"")
        super().__init__(given.decode() if _PLAIN_ID.fullmatch(given) else _ids.randbytes(16).hex())

    @property
    def ensemble(self) -> Ensemble:
        ensemble: Ensemble = self.app.state.ensemble
        return ensemble

    def hold(self, held_by_key: Counter[str], amount: int = 1) -> None:
        """Count an amount of something limited under the request's key, until the request ends."""
        held_by_key[self.key_name] += amount
        self.held.append((held_by_key, amount))

    def caller(self, model_options: Mapping[str, Any], is_named: bool = False) -> Caller:
        values = [value for name, value in self.scope["headers"] if name == b"cache-control"]
        cache_control = b",".join(values).decode("latin-1").lower()
        return Caller(self.request_id, self.key, model_options, is_named, cache_control)

    async def send(self, message: Message) -> None:
        """ASGI's `send`, which adds the request's ids to the headers."""
        if message["type"] == "http.response.start":
            self.status = message["status"]
            message["headers"] = [*message["headers"], (b"x-request-id", self.request_id.encode())]
            if self.state:
                message["headers"].append((b"x-record-id", self.state.request.record_id.encode()))
        await self._send(message)

    async def write(self, body: bytes, is_last: bool = False) -> None:
        """Send a piece of a reply that has begun, or else a whole one, in JSON."""
        if not self.status:
            headers = [(b"content-length", b"%d" % len(body)), (b"content-type", b"application/json")]
            await self.send({"type": "http.response.start", "status": 200, "headers": headers})
        for start in range(0, len(body), BYTES_PER_WRITE):
            if start:
                await asyncio.sleep(0)  # a write to a fast reader does not give way
            end = start + BYTES_PER_WRITE
            has_more = end < len(body) or not is_last
            await self._send({"type": "http.response.body", "body": body[start:end], "more_body": has_more})


def record_of(request: Request) -> Exchange:
    exchange: Exchange = request.scope[SCOPE_KEY]
    return exchange


CurrentExchange = Annotated[Exchange, Depends(record_of)]
