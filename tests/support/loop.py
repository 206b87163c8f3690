import time
from contextlib import contextmanager, nullcontext

from anyio.from_thread import start_blocking_portal

shared_portals = []  # see steady.py


@contextmanager
def in_background(async_context):
    """Hold an async context open on another thread's loop, for tests that are not async."""
    opening = nullcontext(shared_portals[-1]) if shared_portals else start_blocking_portal()
    with opening as portal, portal.wrap_async_context_manager(async_context) as value:
        yield value


def eventually(condition, seconds=30):
    deadline = time.perf_counter() + seconds  # real time, also on a steady loop
    while not (result := condition()):
        assert time.perf_counter() < deadline, "the condition never came true"
        time.sleep(0.02)
    return result
