"""Keeps one key's requests, unfinished bodies and unread streams from taking every slot."""

from collections import Counter
from dataclasses import dataclass

from starlette.types import ASGIApp, Receive, Scope, Send

from modi.errors import TooManyRequestsError
from modi.server.context import SCOPE_KEY

# A key is admitted while it holds fewer than this many times the free slots: alone, four fifths of all.
SLOTS_PER_FREE_SLOT = 4


def _leaves_room(num_held: int, num_free: int) -> bool:
    """Whether a key that holds that many may take another. With none free, it is the service that is full."""
    return not num_held or num_free <= 0 or (num_free > 1 and num_held < SLOTS_PER_FREE_SLOT * num_free)


@dataclass(frozen=True, slots=True)
class KeySlotsMiddleware:
    app: ASGIApp
    in_flight: Counter[str]  # by key; it outlives a reload
    max_requests: int
    has_rivals: bool

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        key = scope[SCOPE_KEY].key
        num_held = self.in_flight[key.name]
        if key.max_concurrent and num_held >= key.max_concurrent:
            raise TooManyRequestsError(
                f"This API key may have {key.max_concurrent} requests in progress; retry."
            )
        if self.has_rivals and not _leaves_room(num_held, self.max_requests - self.in_flight.total()):
            raise TooManyRequestsError(
                f"This key has {num_held} requests in progress, and others need the last slots; retry."
            )
        self.in_flight[key.name] += 1
        try:
            await self.app(scope, receive, send)
        finally:
            self.in_flight[key.name] -= 1
