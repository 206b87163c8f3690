"""A clock that stalls do not move, for tests whose outcome turns on a timeout.

The service and its workers share one event loop, and `time.monotonic` counts only the time that this loop
spends idle. So their timers fire in the same order on any machine. The clock is never ahead of the real one:
to let time pass, use `steady_loop.call(asyncio.sleep, seconds)` and not `time.sleep`.
"""

import asyncio
import selectors
import time
from contextlib import contextmanager
from unittest.mock import patch

import pytest
from anyio.from_thread import start_blocking_portal

from tests.support.loop import shared_portals

MIN_WAIT_S, MAX_WAIT_S = 0.001, 0.005  # epoll's resolution, and the most that one stall can add
TURN_S = 1e-6  # so that no two turns of the loop are at the same time

_real_monotonic = time.monotonic


class _Selector(selectors.DefaultSelector):
    now = None  # while a steady loop runs

    def select(self, timeout=None):
        wait_s = 0 if timeout == 0 else min(max(timeout or MAX_WAIT_S, MIN_WAIT_S), MAX_WAIT_S)
        events = super().select(wait_s)
        _Selector.now += TURN_S + (0 if events else wait_s)
        return events


def _monotonic():
    """A module that is imported meanwhile may keep this function, so it must still work afterwards."""
    return _Selector.now or _real_monotonic()


@contextmanager
def on_steady_loop():
    """Meanwhile, all that starts in the background shares the loop. Yields a portal to it."""
    options = {"loop_factory": lambda: asyncio.SelectorEventLoop(_Selector())}
    with (
        patch.object(_Selector, "now", time.monotonic()),
        patch("time.monotonic", _monotonic),
        start_blocking_portal(backend_options=options) as portal,
    ):
        shared_portals.append(portal)
        try:
            yield portal
        finally:
            shared_portals.pop()


@pytest.fixture(scope="module", autouse=True)
def steady_loop():
    """Applies to each test of a module or conftest.py that imports it."""
    with on_steady_loop() as portal:
        yield portal
