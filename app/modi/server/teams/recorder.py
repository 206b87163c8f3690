"""Writes records in batches, off the requests' path, and keeps them while the database is down."""

import asyncio
import logging
from collections import deque

from modi.errors import ModiError
from modi.server.store import requests
from modi.server.store.database import Database, RejectedError
from modi.server.store.rows import Entry

BATCH_SIZE = 500
INTERVAL_S = 0.25

logger = logging.getLogger(__name__)


class Recorder:
    def __init__(self, database: Database, max_buffered: int) -> None:
        self.max_buffered, self.num_dropped = max_buffered, 0
        self._database = database
        self._buffer: deque[Entry] = deque()
        self._batch: list[
            Entry
        ] = []  # tried again as it is, since a commit that failed may have gone through
        self._turn = asyncio.Lock()
        self._is_full = False

    @property
    def num_buffered(self) -> int:
        return len(self._buffer) + len(self._batch)

    def add(self, entry: Entry) -> None:
        was_full, self._is_full = self._is_full, self.num_buffered >= self.max_buffered
        if not self._is_full:
            self._buffer.append(entry)
            return
        self.num_dropped += 1
        if not was_full:
            logger.error("%d records wait for the database; further ones are dropped", self.num_buffered)

    async def flush(self) -> None:
        """Write what has been added so far, if the database allows."""
        await asyncio.shield(self._write())

    async def _write(self) -> None:
        async with self._turn:
            num_left, size = self.num_buffered, BATCH_SIZE
            while num_left > 0:
                self._batch = self._batch or [self._buffer.popleft() for _ in range(min(size, num_left))]
                try:
                    await self._database.run(requests.add, self._batch)
                except RejectedError as error:
                    # One bad record must not hold up the rest, so it is found by halving.
                    if size := len(self._batch) // 2:
                        self._buffer.extendleft(reversed(self._batch))
                        self._batch = []
                        continue
                    logger.error("a record is dropped: %s", error)
                    self.num_dropped += 1
                except ModiError:
                    return
                num_left, size, self._batch = num_left - len(self._batch), BATCH_SIZE, []
