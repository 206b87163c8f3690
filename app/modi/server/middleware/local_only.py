"""Keeps web pages from a service with no keys, whether they use their own origin or point a name here."""

import ipaddress
from dataclasses import dataclass
from functools import lru_cache
from urllib.parse import urlsplit

from starlette.requests import Request
from starlette.types import ASGIApp, Receive, Scope, Send

from modi.server.errors import HttpError, error_response
from modi.server.middleware.headers import header


@dataclass(frozen=True, slots=True)
class LocalOnlyMiddleware:
    app: ASGIApp

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        host, origin = header(scope, b"host"), header(scope, b"origin")
        if (not host or _is_local(b"//" + host)) and (not origin or _is_local(origin)):
            await self.app(scope, receive, send)
            return
        message = (
            "This service has no API keys, so it answers only to a Host and Origin on this machine, such as "
            "localhost. Add `api_keys` to the pool file, or pass --allow-no-key."
        )
        await error_response(Request(scope), HttpError(403, "not_local", message))(scope, receive, send)


@lru_cache(maxsize=16)
def _is_local(url: bytes) -> bool:
    try:
        name = (urlsplit(url.decode()).hostname or "").removesuffix(".")
        return name.rpartition(".")[2] == "localhost" or ipaddress.ip_address(name).is_loopback
    except ValueError:
        return False
