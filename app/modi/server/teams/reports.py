"""The reports behind the usage routes. Each first writes what waits, so a client sees its own requests."""

import asyncio
import time
from collections import defaultdict
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager
from functools import partial
from typing import TypeVar

from modi.config import PoolConfig
from modi.errors import DatabaseUnavailableError
from modi.record_ids import time_of
from modi.server.store import records
from modi.server.store.database import Database
from modi.server.store.views import Quality, QuotaStatus, RequestPage, StoredRequest, Usage, UsageQuery
from modi.server.teams.quality import live_quality
from modi.server.teams.quotas import quota_statuses
from modi.server.teams.recorder import INTERVAL_S

Found = TypeVar("Found")

MAX_READ_S = 10
MAX_USAGE_S = 50
# A record may still lie with another replica, so one that began this recently is looked for several times.
RECENT_S = 3600
NUM_LOOKS = 4


class Reports:
    """`key=None` reaches every key's records."""

    def __init__(self, database: Database, flush: Callable[[], Awaitable[None]]) -> None:
        self._database, self._run, self._flush = database, database.run, flush
        self._turns: dict[str, asyncio.Lock] = defaultdict(asyncio.Lock)

    async def usage(self, query: UsageQuery, caller: str) -> Usage:
        """A caller's reports run one at a time, even if it hangs up on them, so that others' never wait."""
        async with self._fresh(MAX_READ_S + MAX_USAGE_S):
            await self._turns[caller].acquire()
            report = asyncio.create_task(
                self._database.run_report(partial(records.usage_report, asked=query), MAX_USAGE_S)
            )
            report.add_done_callback(lambda _: self._turns[caller].release())
            return await asyncio.shield(report)

    async def quotas(self, config: PoolConfig, key: str | None) -> list[QuotaStatus]:
        async with self._fresh():
            return await self._run(quota_statuses, config, key)

    async def quality(self, key: str | None) -> Quality:
        async with self._fresh():
            return await self._run(live_quality, key)

    async def page(self, key: str | None, user: str | None, before: str | None, size: int) -> RequestPage:
        async with self._fresh():
            return await self._run(records.page, key, user, before, size)

    async def find(self, record_id: str, key: str | None) -> StoredRequest | None:
        return await self._patiently(record_id, partial(self._run, records.find, record_id, key))

    async def find_by_request_id(self, request_id: str, key: str | None) -> StoredRequest | None:
        async with self._fresh():
            return await self._run(records.find_by_request_id, request_id, key, time.time() - RECENT_S)

    async def set_score(self, record_id: str, key: str | None, score: float) -> bool:
        return await self._patiently(record_id, partial(self._run, records.set_score, record_id, key, score))

    async def _patiently(self, record_id: str, look: Callable[[], Awaitable[Found]]) -> Found:
        is_recent = abs(time.time() - time_of(record_id)) < RECENT_S
        looks_left = NUM_LOOKS if is_recent else 1
        while True:
            async with self._fresh():
                found, looks_left = await look(), looks_left - 1
            if found or not looks_left:
                return found
            await asyncio.sleep(INTERVAL_S)

    @asynccontextmanager
    async def _fresh(self, max_s: float = MAX_READ_S) -> AsyncIterator[None]:
        try:
            async with asyncio.timeout(max_s):
                async with asyncio.timeout(MAX_READ_S):
                    await self._flush()
                yield
        except TimeoutError:
            raise DatabaseUnavailableError from None
