"""What happens to every HTTP request around its route: an id, admission, the body, hang-ups and errors.

`modi serve` and `modi-fuser` share it, and each supplies a `Admission` with its own rules.
"""

import asyncio
import contextlib
import logging
import re
import time
import uuid
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager
from dataclasses import dataclass, field
from typing import Protocol

from fastapi.sse import format_sse_event
from starlette.requests import ClientDisconnect, Request
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from modi.errors import ModiError, OverloadedError, ShuttingDownError
from modi.server.context import SCOPE_KEY, RequestRecord
from modi.server.errors import HttpError, error_response, internal_error

BODY_TIMEOUT_S = 30
# Bodies over this size, of requests in progress, come to at most so many of the largest that is allowed.
LARGE_BODY_BYTES = 1024 * 1024
MAX_LARGEST_BODIES = 16
MAX_LARGEST_BODIES_A_KEY = 12
MAX_SHUTDOWN_REPLY_S = 1
CLIENT_HUNG_UP = 499
_PLAIN_ID = re.compile(rb"[\w.:-]{1,128}")

logger = logging.getLogger("modi.access")


class Admission(Protocol):
    """A service's rules for letting requests in. A ModiError from any of them refuses the request."""

    def is_open(self, scope: Scope) -> bool:
        """Whether the request is for a probe or a page, which is neither limited nor reported."""

    def admit(self, scope: Scope) -> AbstractContextManager[int]:
        """Hold the request's slots while it runs, and give the most bytes that its body may have."""

    def report(self, scope: Scope, status: int, seconds: float) -> None:
        """Log and count a request that is not open. Called once, however it ended."""


@dataclass(frozen=True, slots=True)
class RequestMiddleware:
    app: ASGIApp
    admission: Admission
    _large_bytes: Counter[str] = field(default_factory=Counter)  # by key

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":
            return await self.app(scope, receive, send)
        started, is_open, given_id = time.perf_counter(), False, header(scope, b"x-request-id")
        request_id = given_id.decode() if _PLAIN_ID.fullmatch(given_id) else uuid.uuid4().hex
        record = scope[SCOPE_KEY] = RequestRecord(request_id)

        async def send_with_ids(message: Message) -> None:
            if message["type"] == "http.response.start":
                record.status = message["status"]
                message["headers"] = [*message["headers"], (b"x-request-id", request_id.encode())]
                if record.state:
                    message["headers"].append((b"x-record-id", record.state.request.record_id.encode()))
            else:
                record.is_sent = not message.get("more_body")
            await send(message)

        try:
            if is_open := self.admission.is_open(scope):
                return await self.app(scope, receive, send_with_ids)
            with (
                self.admission.admit(scope) as max_bytes,
                self._body_memory(record.key_name, max_bytes) as hold,
            ):
                body = await _read_body(scope, receive, max_bytes, hold)
                await self._run_until_hang_up(scope, body, receive, send_with_ids)
        except ClientDisconnect:
            record.hung_up = True
        except asyncio.CancelledError:
            # Only the server cancels a request's own task, when `drain_s` has passed. The task ends here.
            with contextlib.suppress(TimeoutError):
                async with asyncio.timeout(MAX_SHUTDOWN_REPLY_S):
                    await _send_shutdown_error(scope, receive, send_with_ids)
        except Exception as error:
            if not isinstance(error, ModiError):
                logger.exception("request failed", extra={"fields": {"request_id": request_id}})
            if record.status is None:
                known = error if isinstance(error, ModiError) else internal_error()
                await error_response(Request(scope), known)(scope, receive, send_with_ids)
        finally:
            if not is_open:
                status = CLIENT_HUNG_UP if record.hung_up or record.status is None else record.status
                self.admission.report(scope, status, time.perf_counter() - started)

    @contextlib.contextmanager
    def _body_memory(self, key_name: str, max_bytes: int) -> Iterator[Callable[[int], None]]:
        """Yields a function that reserves memory for the request's body at a size, until the request ends."""
        held, own = self._large_bytes, 0

        def hold(size: int) -> None:
            nonlocal own
            held[key_name] += size - own
            own = size
            if (
                held.total() > MAX_LARGEST_BODIES * max_bytes
                or held[key_name] > MAX_LARGEST_BODIES_A_KEY * max_bytes
            ):
                raise OverloadedError("Too many large requests are in progress; retry.")

        try:
            yield hold
        finally:
            held[key_name] -= own

    async def _run_until_hang_up(self, scope: Scope, body: bytes, receive: Receive, send: Send) -> None:
        """Run the route, and cancel its work the moment that the client goes away."""
        record, unread = scope[SCOPE_KEY], [{"type": "http.request", "body": body}]

        async def receive_body() -> Message:
            return unread.pop() if unread else await asyncio.Future[Message]()

        async def watch() -> None:
            await receive()  # after the body, the only message is the hang-up
            if not record.is_sent:
                record.hung_up = True
                cancel_scope.reschedule(0)

        try:
            async with asyncio.timeout(None) as cancel_scope:
                watcher = asyncio.create_task(watch())
                try:
                    await self.app(scope, receive_body, send)
                finally:
                    watcher.cancel()
        except TimeoutError:
            if not record.hung_up:
                raise
        finally:
            if record.work:
                record.work.cancel()
                await asyncio.gather(record.work, return_exceptions=True)


def header(scope: Scope, name: bytes) -> bytes:
    """One header, by its name in lower case; empty if absent. Starlette's `Headers` costs more."""
    for key, value in scope["headers"]:
        if key == name:
            return bytes(value)
    return b""


def check_load(num_in_flight: int, max_requests: int) -> None:
    if num_in_flight >= max_requests:
        raise OverloadedError(f"The service is at its limit of {max_requests} requests; retry.")


async def _read_body(scope: Scope, receive: Receive, max_bytes: int, hold: Callable[[int], None]) -> bytes:
    parts: list[bytes] = []
    declared, size, more = int(header(scope, b"content-length") or 0), 0, True
    try:
        async with asyncio.timeout(BODY_TIMEOUT_S):
            while more and max(size, declared) <= max_bytes:
                message = await receive()
                if message["type"] == "http.disconnect":
                    raise ClientDisconnect
                parts.append(message.get("body", b""))
                size, more = size + len(parts[-1]), message.get("more_body", False)
                if size > LARGE_BODY_BYTES:
                    hold(size)
    except TimeoutError:
        raise HttpError(408, "request_timeout", f"body: send it within {BODY_TIMEOUT_S} seconds.") from None
    if max(size, declared) > max_bytes:
        message_text = f"body: its size is over this route's limit of {max_bytes} bytes."
        raise HttpError(413, "body_too_large", message_text)
    # Browsers send other types across origins without asking, so any page could spend a keyless budget.
    if size and header(scope, b"content-type").partition(b";")[0].strip().lower() != b"application/json":
        raise HttpError(415, "unsupported_media_type", "Send the header `Content-Type: application/json`.")
    scope[SCOPE_KEY].body_size = size
    return b"".join(parts)


async def _send_shutdown_error(scope: Scope, receive: Receive, send: Send) -> None:
    record = scope[SCOPE_KEY]
    error = ShuttingDownError("The service stopped before this request was done; send it again.")
    response = error_response(Request(scope), error)
    if record.status is None:
        await response(scope, receive, send)
    elif record.work:
        event = format_sse_event(data_str=bytes(response.body).decode(), event="error")
        await send({"type": "http.response.body", "body": event})
