"""All that a service does with its database: quotas, records, autopilot, and their metrics."""

import asyncio
import logging
import time
from collections.abc import AsyncIterator, Iterator, Sequence
from contextlib import AsyncExitStack, asynccontextmanager
from pathlib import Path
from typing import Any

import anyio
from platformdirs import user_data_path

from modi.autopilot.pilot import Autopilot
from modi.config import PoolConfig
from modi.errors import ConfigError, DatabaseUnavailableError
from modi.live_pool import LivePool
from modi.pool import Pool
from modi.quotas.keeper import QuotaKeeper
from modi.reply import Bill
from modi.runtime.background import repeat, running
from modi.server.context import Exchange
from modi.server.store import retention
from modi.server.store.database import Database
from modi.server.store.request_record import row_of
from modi.server.store.views import QuotaStatus
from modi.server.teams import autopilot_report
from modi.server.teams.keys import quota_statuses
from modi.server.teams.recorder import INTERVAL_S, Recorder
from modi.server.teams.reports import Reports
from modi.server.telemetry.metrics import Metrics, Reading

GAUGES_INTERVAL_S = 5.0
RETENTION_INTERVAL_S = 60.0
MAX_LAST_FLUSH_S = 3

logger = logging.getLogger(__name__)


class Teams:
    """Runs the background jobs that write to the database, and reports their metrics."""

    def __init__(self, live: LivePool, metrics: Metrics) -> None:
        database, storage = Database.of(live.config), live.config.storage
        self._database, self._live, self._metrics = database, live, metrics
        self._keeper = live.ensemble.accounting = QuotaKeeper(database, storage.hold_expiry_s)
        self._recorder = Recorder(database, self._spool_of(live.config), storage.max_buffered_records)
        self._autopilot = Autopilot(live.ensemble, database, self._on_own_call)
        self.reports = Reports(self._autopilot, self._flush)
        self._quotas: Sequence[QuotaStatus] = ()  # all replicas share them, so they are read now and then
        metrics.sources.append(self._readings)
        live.followers.append(self._follow)

    def on_end(self, record: Exchange) -> None:
        """Record a request's bill, or count its refusal, once its reply has gone."""
        if record.state and record.bill:
            workload = self._autopilot.observe(record.state, record.bill)
            self._recorder.add(row_of(record, workload))
        elif record.error_code and not record.is_lookup and record.route != "other":
            self._recorder.count_refusal(record)

    @asynccontextmanager
    async def running(self) -> AsyncIterator[None]:
        """A bad SQLite file stops the service; a server that is down may come back."""
        async with AsyncExitStack() as stack:
            stack.callback(self._database.close)
            try:
                await self._database.run(lambda _: None)  # migrates it
                await self._recorder.flush()  # what an earlier process left in the spool
            except DatabaseUnavailableError as error:
                if self._database.is_file:
                    message = f"database: {error.cause}; name a file that modi wrote, or a new one"
                    raise ConfigError(message) from None
            stack.push_async_callback(self._flush_or_spool)
            jobs = running(
                repeat(self._keeper.run, 0),
                repeat(self._recorder.flush, INTERVAL_S),
                repeat(self._recorder.spool_overdue, INTERVAL_S),
                repeat(self._read_quotas, GAUGES_INTERVAL_S),
                repeat(self._delete_expired, RETENTION_INTERVAL_S),
            )
            async with jobs, self._autopilot.running():
                yield

    async def _flush_or_spool(self) -> None:
        with anyio.move_on_after(MAX_LAST_FLUSH_S):
            await self._flush()
        await self._recorder.spool_all(self._keeper.unwritten_shares())
        if count := len(self._recorder.buffer):
            logger.error("%d records are lost, since neither the database nor the spool took them", count)
        elif count := self._recorder.num_waiting:
            logger.warning("%d records wait in %s for the next start", count, self._recorder.spool)

    def _readings(self) -> Iterator[Reading]:
        is_up = self._database.is_up and not self._keeper.is_down
        yield "database_up", "1 if the database answers.", is_up, {}
        yield "records_buffered", "Records not written yet.", self._recorder.num_waiting, {}
        yield "records_dropped_total", "Records that could not be kept.", self._recorder.num_dropped, {}
        for quota in self._quotas:
            labels = {"key": quota.key, "unit": quota.unit, "per": quota.per}
            yield "quota_limit", "The quota.", quota.limit, labels
            yield "quota_used", "Used of the quota in this period, by all replicas.", quota.used, labels
            yield "quota_held", "Held by requests in progress, on all replicas.", quota.held, labels
        yield from autopilot_report.readings(self._autopilot)

    def _follow(self, pool: Pool) -> None:
        self._keeper.hold_expiry_s = pool.config.storage.hold_expiry_s
        self._recorder.max_buffered = pool.config.storage.max_buffered_records
        self._recorder.spool = self._spool_of(pool.config)
        self._autopilot.follow(pool)

    def _spool_of(self, config: PoolConfig) -> Path:
        if config.database and self._database.is_file and not config.storage.spool_dir:
            return Path(f"{config.database.get_secret_value()}-spool")
        parent = config.storage.spool_dir or user_data_path("modi", appauthor=False) / "spool"
        return parent / self._database.fingerprint

    def _on_own_call(self, row: dict[str, Any], bill: Bill, sampled_key: str) -> None:
        self._metrics.record_sampling(bill, sampled_key)
        self._recorder.add(row)

    async def _read_quotas(self) -> None:
        self._quotas = await self._database.run(quota_statuses, self._live.ensemble.pool)

    async def _delete_expired(self) -> None:
        while await self._database.run(retention.delete_some, self._live.config, time.time()):  # noqa: ASYNC110
            await asyncio.sleep(0.05)  # lets other writers in between batches

    async def _flush(self) -> None:
        await asyncio.gather(self._keeper.flush(), self._recorder.flush())
