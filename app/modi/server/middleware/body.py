"""Reads a request's body, within limits of size and time, and passes it on as one message."""

import asyncio
from collections.abc import Callable
from dataclasses import dataclass

from starlette.requests import ClientDisconnect
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from modi.server.context import BODY_SIZE_KEY
from modi.server.errors import HttpError
from modi.server.middleware.headers import header

BODY_TIMEOUT_S = 30


@dataclass(frozen=True, slots=True)
class BodyMiddleware:
    app: ASGIApp
    max_bytes_at: Callable[[str], int]  # by path

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        body = await _read(
            receive, int(header(scope, b"content-length") or 0), self.max_bytes_at(scope["path"])
        )
        # Browsers send other types across origins without asking, so any page could spend a keyless budget.
        media_type = header(scope, b"content-type").partition(b";")[0].strip().lower()
        if body and media_type != b"application/json":
            raise HttpError(
                415, "unsupported_media_type", "Send the header `Content-Type: application/json`."
            )
        scope[BODY_SIZE_KEY] = len(body)
        unread = [{"type": "http.request", "body": body}]

        async def replay() -> Message:
            return unread.pop() if unread else await receive()

        await self.app(scope, replay, send)


async def _read(receive: Receive, declared: int, max_bytes: int) -> bytes:
    parts: list[bytes] = []
    size, more = 0, True
    try:
        async with asyncio.timeout(BODY_TIMEOUT_S):
            while more and max(size, declared) <= max_bytes:
                message = await receive()
                if message["type"] == "http.disconnect":
                    raise ClientDisconnect
                parts.append(message.get("body", b""))
                size, more = size + len(parts[-1]), message.get("more_body", False)
    except TimeoutError:
        raise HttpError(408, "request_timeout", f"body: send it within {BODY_TIMEOUT_S} seconds.") from None
    if max(size, declared) > max_bytes:
        raise HttpError(
            413, "body_too_large", f"body: its size is over this route's limit of {max_bytes} bytes."
        )
    return b"".join(parts)
