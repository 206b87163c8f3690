"""The database reads behind the usage routes."""

import asyncio
import time
from collections import defaultdict
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager
from datetime import date
from functools import partial
from typing import TypeVar

from sqlalchemy import Connection

from modi.errors import DatabaseUnavailableError
from modi.pool import Pool
from modi.record_ids import time_of
from modi.server.store import records
from modi.server.store.database import Database
from modi.server.store.views import (
    KeyStatus,
    QuotaStatus,
    RequestPage,
    RequestQuery,
    StoredRequest,
    UsageQuery,
    UsageReport,
)
from modi.server.teams.keys import key_statuses, quota_statuses
from modi.server.teams.recorder import INTERVAL_S

Found = TypeVar("Found")

MAX_READ_S = 10
MAX_REPORT_S = 50
RECENT_S = 3600
NUM_RETRIES = 3


class Reports:
    """Reads for the routes, each after a flush and with a time limit. `key=None` reaches every key."""

    def __init__(self, database: Database, flush: Callable[[], Awaitable[None]]) -> None:
        self._database, self._flush = database, flush
        self._locks: dict[str, asyncio.Lock] = defaultdict(asyncio.Lock)

    async def usage(self, query: UsageQuery, caller: str) -> UsageReport:
        return await self._long_read(partial(records.usage_report, asked=query), caller)

    async def page(self, query: RequestQuery, caller: str) -> RequestPage:
        return await self._long_read(partial(records.page, asked=query), caller)

    async def quotas(self, pool: Pool, key: str | None) -> list[QuotaStatus]:
        return await self.read(quota_statuses, pool, key)

    async def keys(self, pool: Pool, key: str | None, since: date, until: date) -> list[KeyStatus]:
        return await self.read(key_statuses, pool, key, since, until)

    async def after(self, work: Callable[[], Awaitable[None]]) -> None:
        """Wait for work on the database, for as long as for a read."""
        async with self._after_flush():
            await work()

    async def read(self, job: Callable[..., Found], *arguments: object) -> Found:
        async with self._after_flush():
            return await self._database.run(job, *arguments)

    async def find(self, record_id: str, key: str | None) -> StoredRequest | None:
        return await self._read_record(records.find, record_id, key)

    async def find_by_request_id(self, request_id: str, key: str | None) -> StoredRequest | None:
        return await self.read(records.find_by_request_id, request_id, key, time.time() - RECENT_S)

    async def set_score(self, record_id: str, key: str | None, score: float) -> bool:
        return await self._read_record(records.set_score, record_id, key, score)

    async def _long_read(self, job: Callable[[Connection], Found], caller: str) -> Found:
        """Run a report. Each caller gets one at a time, even if it hangs up, so none takes every thread."""
        async with self._after_flush(MAX_READ_S + MAX_REPORT_S):
            await self._locks[caller].acquire()
            report = asyncio.create_task(self._database.run_report(job, MAX_REPORT_S))
            report.add_done_callback(lambda _: self._locks[caller].release())
            return await asyncio.shield(report)

    async def _read_record(self, job: Callable[..., Found], record_id: str, *arguments: object) -> Found:
        """Run a job on one record. A recent id is tried again, since another replica may still hold it."""
        for _ in range(NUM_RETRIES if abs(time.time() - time_of(record_id)) < RECENT_S else 0):
            if found := await self.read(job, record_id, *arguments):
                return found
            await asyncio.sleep(INTERVAL_S)
        return await self.read(job, record_id, *arguments)

    @asynccontextmanager
    async def _after_flush(self, max_s: float = MAX_READ_S) -> AsyncIterator[None]:
        """A time limit that first writes this replica's waiting records, so a client sees its own."""
        try:
            async with asyncio.timeout(max_s):
                async with asyncio.timeout(MAX_READ_S):
                    await self._flush()
                yield
        except TimeoutError:
            raise DatabaseUnavailableError from None
