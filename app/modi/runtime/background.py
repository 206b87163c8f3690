"""Work that goes on beside the requests."""

import asyncio
import logging
from collections.abc import AsyncIterator, Awaitable, Callable, Coroutine
from contextlib import asynccontextmanager, suppress
from typing import Any

from modi.errors import DatabaseUnavailableError

logger = logging.getLogger(__name__)


@asynccontextmanager
async def running(*jobs: Coroutine[Any, Any, None]) -> AsyncIterator[None]:
    """Run the jobs as tasks, and cancel them when the block ends."""
    tasks = [asyncio.create_task(job) for job in jobs]
    try:
        yield
    finally:
        for task in tasks:
            task.cancel()
        await asyncio.gather(*tasks, return_exceptions=True)


async def repeat(job: Callable[[], Awaitable[None]], interval_s: float) -> None:
    """Run the job for ever, with a pause between runs. A failure is logged, and does not end it."""
    while True:
        try:
            await job()
        except DatabaseUnavailableError:
            pass  # logged once, where it was noticed
        except Exception:
            logger.exception("background work failed")
        await asyncio.sleep(interval_s)


async def wait_at_most(seconds: float, event: asyncio.Event) -> None:
    with suppress(TimeoutError):
        async with asyncio.timeout(seconds):
            await event.wait()
