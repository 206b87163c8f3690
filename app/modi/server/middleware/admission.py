"""Refuses a request when the service already holds as many as it may."""

from dataclasses import dataclass
from typing import Protocol

from starlette.types import ASGIApp, Receive, Scope, Send

from modi.errors import OverloadedError


class Load(Protocol):
    """Where the count is kept, so that a gauge can show it."""

    num_in_flight: int


@dataclass(frozen=True, slots=True)
class AdmissionMiddleware:
    app: ASGIApp
    load: Load
    max_requests: int

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if self.load.num_in_flight >= self.max_requests:
            raise OverloadedError(f"The service is at its limit of {self.max_requests} requests; retry.")
        self.load.num_in_flight += 1
        try:
            await self.app(scope, receive, send)
        finally:
            self.load.num_in_flight -= 1
