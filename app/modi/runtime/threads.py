"""Runs blocking work off the event loop: steps of inference, loading, and work on large texts.

Every thread that has run a parallel operation keeps an OpenMP team for as long as it lives. With more
than one team, OpenMP stops spinning between operations, and a CPU model runs at under half its speed.
So short steps of inference share one thread, and loading happens on a thread that then ends.
"""

import asyncio
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import Any, TypeVar

Result = TypeVar("Result")

LARGE_SIZE = 50_000  # bytes or characters
STEPS = ThreadPoolExecutor(1, thread_name_prefix="modi-steps")


async def step(work: Callable[..., Result], *arguments: Any) -> Result:
    return await asyncio.get_running_loop().run_in_executor(STEPS, work, *arguments)


async def load(work: Callable[..., Result], *arguments: Any) -> Result:
    thread = ThreadPoolExecutor(1, thread_name_prefix="modi-load")
    try:
        return await asyncio.get_running_loop().run_in_executor(thread, work, *arguments)
    finally:
        thread.shutdown(wait=False)


async def off_loop_if_large(size: int, work: Callable[..., Result], *arguments: object) -> Result:
    """Run it on a thread if `size` is large. For a usual size, the hand-over would cost more."""
    return await asyncio.to_thread(work, *arguments) if size > LARGE_SIZE else work(*arguments)
