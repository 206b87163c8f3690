"""Applies middleware to the routes that do work, so that probes and pages are never refused or counted."""

from collections.abc import Callable, Sequence

from starlette.middleware import Middleware
from starlette.types import ASGIApp, Receive, Scope, Send


class GuardMiddleware:
    def __init__(self, app: ASGIApp, guards: Sequence[Middleware], is_open: Callable[[str], bool]) -> None:
        """`guards` are listed from the outside in."""
        self._open = self._guarded = app
        self._is_open = is_open
        for build, arguments, options in reversed(guards):
            self._guarded = build(self._guarded, *arguments, **options)

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        is_open = scope["type"] != "http" or self._is_open(scope["path"])
        await (self._open if is_open else self._guarded)(scope, receive, send)
