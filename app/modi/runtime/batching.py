"""Runs a model on batches of concurrent requests, off the event loop."""

import asyncio
from collections.abc import Callable, Hashable, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Generic, TypeVar

from modi.runtime import threads

Item = TypeVar("Item")
Result = TypeVar("Result")


class Batcher(Generic[Item, Result]):
    """Runs items in batches. A lone item starts at once; those that arrive meanwhile form the next batch.

    Only items with equal `group(item)` share a batch. An item cancelled while it waits is never run.
    Brief batches take turns with the steps of other models; long ones get a thread of their own.
    """

    def __init__(
        self,
        run: Callable[[list[Item]], Sequence[Result]],
        max_batch_size: int,
        group: Callable[[Item], Hashable] = lambda item: None,
        is_brief: bool = False,
    ) -> None:
        self._run, self._max_batch_size, self._group = run, max_batch_size, group
        self._waiting: dict[asyncio.Future[Result], Item] = {}
        self._thread = threads.STEPS if is_brief else ThreadPoolExecutor(1, thread_name_prefix="modi-batch")
        self._worker: asyncio.Task[None] | None = None

    async def submit(self, item: Item) -> Result:
        result: asyncio.Future[Result] = asyncio.get_running_loop().create_future()
        self._waiting[result] = item
        if self._worker is None or self._worker.done():
            self._worker = asyncio.create_task(self._work())
        return await result

    async def close(self) -> None:
        for result in self._waiting:
            result.cancel()
        if self._worker:
            await self._worker
        if self._thread is not threads.STEPS:
            self._thread.shutdown()

    async def _work(self) -> None:
        while waiting := {future: item for future, item in self._waiting.items() if not future.done()}:
            group = self._group(next(iter(waiting.values())))
            batch = [future for future in waiting if self._group(waiting[future]) == group]
            batch, self._waiting = batch[: self._max_batch_size], waiting
            items = [waiting.pop(future) for future in batch]
            try:
                results = await asyncio.get_running_loop().run_in_executor(self._thread, self._run, items)
                for future, result in zip(batch, results, strict=True):
                    if not future.done():
                        future.set_result(result)
            except Exception as error:
                for future in batch:
                    if not future.done():
                        future.set_exception(error)
        self._waiting.clear()
