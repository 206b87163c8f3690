"""All that a service does with its database: quotas, records, autopilot, and their metrics."""

import asyncio
import contextlib
import logging
import time
from collections.abc import AsyncIterator, Iterator, Sequence
from contextlib import asynccontextmanager
from pathlib import Path

from platformdirs import user_data_path
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, Metric
from prometheus_client.registry import Collector
from starlette.types import Scope

from modi.autopilot import report
from modi.autopilot.calls import OwnCall
from modi.autopilot.pilot import Autopilot
from modi.config import PoolConfig
from modi.errors import ConfigError, DatabaseUnavailableError
from modi.live_pool import LivePool
from modi.pool import Pool
from modi.reply import Reply
from modi.runtime.background import repeat, running
from modi.server.context import SCOPE_KEY, RequestRecord
from modi.server.gateway import is_lookup
from modi.server.store import retention
from modi.server.store.database import Database
from modi.server.store.views import QuotaStatus, RequestEntry
from modi.server.teams import recorder
from modi.server.teams.keys import RefusalCounter, quota_statuses
from modi.server.teams.quotas import QuotaAccounting, QuotaKeeper
from modi.server.teams.recorder import Recorder, Spool
from modi.server.teams.records import entry_of
from modi.server.teams.reports import Reports
from modi.server.telemetry.metrics import Metrics

GAUGES_INTERVAL_S = 5.0
RETENTION_INTERVAL_S = 60.0
MAX_LAST_FLUSH_S = 3
_QUOTA_FIELDS = {
    "limit": "The quota.",
    "used": "Used of the quota in this period, by all replicas.",
    "held": "Held of the quota by requests in progress, on all replicas.",
}

logger = logging.getLogger(__name__)


class Teams(Collector):
    """Runs the background jobs that write to the database, and reports their metrics."""

    def __init__(self, database: Database, live: LivePool, metrics: Metrics) -> None:
        self._database, self._live, self._metrics = database, live, metrics
        storage = live.config.storage
        self._keeper = QuotaKeeper(database, storage.hold_expiry_s)
        self._recorder = Recorder(database, _spool_of(live.config, database), storage.max_buffered_records)
        self._refusals = RefusalCounter(database)
        live.ensemble.accounting = QuotaAccounting(self._keeper)
        self.reports = Reports(database, self._flush)
        self.autopilot = Autopilot(live.ensemble, database, self._on_own_call)
        self._quotas: Sequence[QuotaStatus] = ()  # all replicas share them, so they are read now and then
        metrics.registry.register(self)
        live.followers.append(self._follow)

    def on_end(self, scope: Scope, route: str, status: int, seconds: float) -> None:
        """Record a request's bill, or count its refusal, once its reply has gone."""
        record: RequestRecord = scope[SCOPE_KEY]
        if record.state and record.bill:
            reply = record.bill if isinstance(record.bill, Reply) else None
            workload = self.autopilot.observe(record.state, reply)
            self._recorder.add(entry_of(record, route, status, seconds, workload))
        elif record.error_code and not is_lookup(scope) and route != "other":
            self._refusals.add(record)

    @asynccontextmanager
    async def running(self) -> AsyncIterator[None]:
        try:
            if self._database.is_up:
                await self._recorder.flush()  # what an earlier process left in the spool
            async with (
                running(
                    repeat(self._keeper.run, 0),
                    repeat(self._recorder.flush, recorder.INTERVAL_S),
                    repeat(self._recorder.spool_overdue, recorder.INTERVAL_S),
                    repeat(self._refusals.flush, recorder.INTERVAL_S),
                    repeat(self._read_gauges, GAUGES_INTERVAL_S),
                    repeat(self._delete_expired, RETENTION_INTERVAL_S),
                ),
                self.autopilot.running(),
            ):
                yield
        finally:
            await self._flush_or_spool()

    def collect(self) -> Iterator[Metric]:
        recorder, is_up = self._recorder, self._database.is_up and not self._keeper.is_down
        yield GaugeMetricFamily("modi_database_up", "1 if the database answers.", is_up)
        yield GaugeMetricFamily("modi_records_buffered", "Records not written yet.", recorder.num_waiting)
        yield CounterMetricFamily(
            "modi_records_dropped", "Records that could not be kept.", recorder.num_dropped
        )
        for field, meaning in _QUOTA_FIELDS.items():
            family = GaugeMetricFamily(f"modi_quota_{field}", meaning, labels=["key", "unit", "per"])
            for quota in self._quotas:
                family.add_metric([quota.key, quota.unit, quota.per], getattr(quota, field))
            yield family
        yield from report.metrics(self.autopilot)

    def _follow(self, pool: Pool) -> None:
        self._keeper.hold_expiry_s = pool.config.storage.hold_expiry_s
        self._recorder.max_buffered = pool.config.storage.max_buffered_records
        self._recorder.spool = _spool_of(pool.config, self._database)
        self.autopilot.follow(pool)

    def _on_own_call(self, call: OwnCall) -> None:
        assert call.bill
        self._metrics.record_sampling(call.bill, call.key)
        self._recorder.add(entry_of_own_call(call))

    async def _read_gauges(self) -> None:
        self._quotas = await self._database.run(quota_statuses, self._live.ensemble.pool)

    async def _delete_expired(self) -> None:
        while await self._database.run(retention.delete_some, self._live.config, time.time()):  # noqa: ASYNC110
            await asyncio.sleep(0.05)  # lets other writers in between batches

    async def _flush(self) -> None:
        await asyncio.gather(self._keeper.flush(), self._recorder.flush(), self._refusals.flush())

    async def _flush_or_spool(self) -> None:
        with contextlib.suppress(TimeoutError):
            async with asyncio.timeout(MAX_LAST_FLUSH_S):
                await self._flush()
        await self._recorder.spool_all(self._keeper.unwritten_shares())
        if num_lost := self._recorder.num_in_memory:
            logger.error("%d records are lost, since neither the database nor the spool took them", num_lost)
        elif num_waiting := self._recorder.num_waiting:
            logger.warning(
                "%d records wait in %s for the next start", num_waiting, self._recorder.spool.folder
            )


def _spool_of(config: PoolConfig, database: Database) -> Spool:
    assert config.database
    if database.is_file and not config.storage.spool_dir:
        return Spool(Path(f"{config.database.get_secret_value()}-spool"))
    parent = config.storage.spool_dir or user_data_path("modi", appauthor=False) / "spool"
    return Spool(parent / database.fingerprint)


def entry_of_own_call(call: OwnCall) -> RequestEntry:
    request, status = call.state.request, 200 if isinstance(call.bill, Reply) else 502
    record = RequestRecord(request.id, request.key, state=call.state, bill=call.bill)
    return entry_of(record, call.route, status, call.seconds, call.workload, sampled_key=call.key)


@asynccontextmanager
async def open_database(config: PoolConfig) -> AsyncIterator[Database]:
    """The migrated database. A bad SQLite file stops the service; a server that is down may come back."""
    with contextlib.closing(Database.of(config)) as database:
        try:
            await database.run(lambda _: None)
        except DatabaseUnavailableError as error:
            if database.is_file:
                raise ConfigError(
                    f"database: {error.cause}; name a file that modi wrote, or a new one"
                ) from None
        yield database
