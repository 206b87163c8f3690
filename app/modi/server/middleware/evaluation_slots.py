"""Admits an evaluation before its body is read, since that may be large."""

from collections import Counter
from dataclasses import dataclass, field

from starlette.types import ASGIApp, Receive, Scope, Send

from modi.errors import OverloadedError
from modi.server.context import SCOPE_KEY
from modi.server.middleware.headers import header

PREFIX = "/eval/"
MAX_EVALUATIONS = 20
# The bodies that are held at once come to this many of the largest body.
MAX_LARGEST_BODIES = 4
# Where there are several keys, one may take this share of either.
MAX_KEY_SHARE = 0.75


@dataclass(slots=True)
class EvaluationLoad:
    """By key. It outlives a reload."""

    num_requests: Counter[str] = field(default_factory=Counter)
    num_bytes: Counter[str] = field(default_factory=Counter)


@dataclass(frozen=True, slots=True)
class EvaluationSlotsMiddleware:
    app: ASGIApp
    load: EvaluationLoad
    max_body_bytes: int
    has_rivals: bool

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if not scope["path"].startswith(PREFIX):
            await self.app(scope, receive, send)
            return
        load, key = self.load, scope[SCOPE_KEY].key_name
        size = min(int(header(scope, b"content-length") or self.max_body_bytes), self.max_body_bytes)
        self._check(load.num_requests, key, 1, MAX_EVALUATIONS)
        self._check(load.num_bytes, key, size, MAX_LARGEST_BODIES * self.max_body_bytes)

        load.num_requests[key] += 1
        load.num_bytes[key] += size
        try:
            await self.app(scope, receive, send)
        finally:
            load.num_requests[key] -= 1
            load.num_bytes[key] -= size

    def _check(self, held: Counter[str], key: str, wanted: int, most: int) -> None:
        if held.total() + wanted > most or (self.has_rivals and held[key] + wanted > MAX_KEY_SHARE * most):
            raise OverloadedError("Too many evaluations are in progress; try again shortly.")
