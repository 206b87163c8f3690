"""The database reads behind the usage routes."""

import asyncio
import re
import time
from collections import defaultdict
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager
from functools import partial

from sqlalchemy import Connection

from modi.autopilot.pilot import Autopilot
from modi.core import record_ids
from modi.errors import DatabaseUnavailableError
from modi.server.store import records, views
from modi.server.store.database import Result, within
from modi.server.teams import autopilot_report
from modi.server.teams.keys import key_statuses, quota_statuses
from modi.server.teams.recorder import INTERVAL_S

MAX_READ_S, MAX_REPORT_S = 10, 50
RECENT_S, NUM_RETRIES = 3600, 3


class Reports:
    """Reads for the routes, each after a flush and with a time limit. `key=None` reaches every key."""

    def __init__(self, pilot: Autopilot, flush: Callable[[], Awaitable[None]]) -> None:
        self._pilot, self._database, self._flush = pilot, pilot.database, flush
        self._locks: dict[str, asyncio.Lock] = defaultdict(asyncio.Lock)

    async def usage(self, asked: views.UsageFilter, caller: str, max_rows: int | None) -> views.UsageReport:
        return await self._long_read(partial(records.usage_report, asked=asked, max_rows=max_rows), caller)

    async def page(self, asked: views.RequestFilter, caller: str) -> views.RequestPage:
        return await self._long_read(partial(records.page, asked=asked), caller)

    async def quotas(self, key: str | None) -> list[views.QuotaStatus]:
        return await self._read(quota_statuses, self._pilot.pool, key)

    async def keys(self, asked: views.Filter) -> list[views.KeyStatus]:
        return await self._read(key_statuses, self._pilot.pool, asked)

    async def find(self, either_id: str, key: str | None) -> views.StoredRequest | None:
        if (found := await self._on_record(records.find, either_id, key)) or not either_id.isprintable():
            return found
        return await self._read(records.find_recent, either_id, key)

    async def set_score(self, record_id: str, key: str | None, score: float) -> bool | None:
        return await self._on_record(records.set_score, record_id, key, score)

    async def autopilot(self, asked: views.Filter, caller: str) -> views.AutopilotStatus:
        async with self._after_flush():
            await self._pilot.sync()
        usage = await self.usage(views.UsageFilter(by=["key", "workload"], **dict(asked)), caller, None)
        return autopilot_report.status(self._pilot, asked.key, usage)

    async def quality(self, asked: views.WorkloadFilter) -> views.Quality:
        async with self._after_flush():
            await self._pilot.sync()
        return await self._read(autopilot_report.quality, asked)

    async def _read(self, job: Callable[..., Result], *args: object) -> Result:
        async with self._after_flush():
            return await self._database.run(job, *args)

    async def _long_read(self, job: Callable[[Connection], Result], caller: str) -> Result:
        """Run a report. Each caller gets one at a time, even if it hangs up, so none takes every thread."""
        async with self._after_flush(MAX_READ_S + MAX_REPORT_S):
            await self._locks[caller].acquire()
            task = asyncio.create_task(self._database.run(within, MAX_REPORT_S, job, lane="reports"))
            task.add_done_callback(lambda _: self._locks[caller].release())
            return await asyncio.shield(task)

    async def _on_record(self, job: Callable[..., Result], record_id: str, *args: object) -> Result | None:
        """Run a job on one record. A recent id is tried again, since another replica may still hold it."""
        if not re.fullmatch(record_ids.PATTERN, record_id):
            return None
        for _ in range(NUM_RETRIES if abs(time.time() - record_ids.time_of(record_id)) < RECENT_S else 0):
            if found := await self._read(job, record_id, *args):
                return found
            await asyncio.sleep(INTERVAL_S)
        return await self._read(job, record_id, *args)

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
