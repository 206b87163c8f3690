"""What the routes read. Each first writes what is buffered, so that a client sees its own requests."""

import asyncio
import time
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager
from functools import partial
from typing import TypeVar

from modi.config import PoolConfig
from modi.errors import DatabaseUnavailableError
from modi.record_ids import time_of
from modi.server.store import requests, usage
from modi.server.store.rows import UsageQuery
from modi.server.store.views import Quality, QuotaStatus, RequestPage, StoredRequest, Usage
from modi.server.teams.books import DatabaseBooks
from modi.server.teams.quality import live_quality
from modi.server.teams.quota_status import quota_statuses
from modi.server.teams.recorder import INTERVAL_S

Found = TypeVar("Found")

MAX_READ_S = 10
# A record may still lie with another replica, so one that began this recently is looked for several times.
MAY_BE_UNWRITTEN_S = 3600
NUM_LOOKS = 4


class Reports:
    """`key=None` reaches every key's requests."""

    def __init__(self, books: DatabaseBooks) -> None:
        self._books, self._run = books, books.database.run

    async def usage(self, query: UsageQuery) -> Usage:
        async with self._fresh():
            return await self._run(usage.report, query)

    async def quotas(self, config: PoolConfig, key: str | None) -> list[QuotaStatus]:
        async with self._fresh():
            return await self._run(quota_statuses, config, key)

    async def quality(self, key: str | None) -> Quality:
        async with self._fresh():
            return await self._run(live_quality, key)

    async def page(self, key: str | None, user: str | None, before: str | None, size: int) -> RequestPage:
        async with self._fresh():
            return await self._run(requests.page, key, user, before, size)

    async def find(self, record_id: str, key: str | None) -> StoredRequest | None:
        return await self._patiently(record_id, partial(self._run, requests.find, record_id, key))

    async def set_score(self, record_id: str, key: str | None, score: float) -> bool:
        return await self._patiently(record_id, partial(self._run, requests.set_score, record_id, key, score))

    async def _patiently(self, record_id: str, look: Callable[[], Awaitable[Found]]) -> Found:
        is_recent = abs(time.time() - time_of(record_id)) < MAY_BE_UNWRITTEN_S
        looks_left = NUM_LOOKS if is_recent else 1
        while True:
            async with self._fresh():
                found, looks_left = await look(), looks_left - 1
            if found or not looks_left:
                return found
            await asyncio.sleep(INTERVAL_S)

    @asynccontextmanager
    async def _fresh(self) -> AsyncIterator[None]:
        try:
            async with asyncio.timeout(MAX_READ_S):
                await self._books.flush()
                yield
        except TimeoutError:
            raise DatabaseUnavailableError from None
