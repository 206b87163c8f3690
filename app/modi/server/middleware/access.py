"""Reports each request once, however it ends, for the log and the metrics."""

import time
from collections.abc import Callable
from dataclasses import dataclass

from starlette.types import ASGIApp, Receive, Scope, Send

from modi.server.context import SCOPE_KEY

CLIENT_HUNG_UP = 499


@dataclass(frozen=True, slots=True)
class AccessMiddleware:
    app: ASGIApp
    report: Callable[[Scope, int, float], None]  # the request, its status and its seconds

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        started = time.perf_counter()
        try:
            await self.app(scope, receive, send)
        finally:
            record = scope[SCOPE_KEY]
            status = CLIENT_HUNG_UP if record.hung_up or record.status is None else record.status
            self.report(scope, status, time.perf_counter() - started)
