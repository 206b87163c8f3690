"""A service's use of its database, from start to stop."""

import asyncio
import contextlib
import logging
import tempfile
import time
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from pathlib import Path

from starlette.types import Scope

from modi.config import PoolConfig
from modi.config.keys import CAPTURE
from modi.errors import ConfigError, DatabaseUnavailableError
from modi.live_pool import LivePool
from modi.reply import Reply
from modi.runtime.background import repeat, running
from modi.server.context import SCOPE_KEY
from modi.server.store import retention
from modi.server.store.database import Database
from modi.server.teams import recorder
from modi.server.teams.books import DatabaseBooks
from modi.server.teams.capture import Capturer
from modi.server.teams.entries import entry_of
from modi.server.teams.gauges import DatabaseGauges
from modi.server.teams.learned_router import POLL_S, LearnedRouter
from modi.server.teams.quality import live_quality
from modi.server.teams.quota_status import quota_statuses
from modi.server.teams.reports import Reports
from modi.server.telemetry.metrics import Metrics
from modi.server.telemetry.request_record import RequestRecord

GAUGES_INTERVAL_S = 5.0
RETENTION_INTERVAL_S = 60.0
MAX_LAST_FLUSH_S = 15

logger = logging.getLogger(__name__)


class Teams:
    def __init__(self, database: Database, live: LivePool, metrics: Metrics) -> None:
        self._database, self._live, self._metrics = database, live, metrics
        self.books = live.ensemble.books = DatabaseBooks(database, live.config)
        self.reports = Reports(self.books)
        self._capturer = Capturer(live.ensemble, database, self._on_capture_bill)
        self._scratch = tempfile.TemporaryDirectory(prefix="modi-routers-")
        self._router = LearnedRouter(database, live, Path(self._scratch.name))
        self._gauges = DatabaseGauges(self.books, self._router)
        metrics.registry.register(self._gauges)
        live.followers.append(lambda pool: self.books.follow(pool.config))

    def on_end(self, scope: Scope, route: str, status: int, seconds: float) -> None:
        """Record a request with a bill, once its reply has gone."""
        record: RequestRecord = scope[SCOPE_KEY]
        if record.bill:
            self.books.recorder.add(entry_of(record, route, status, seconds))
        if record.state and isinstance(record.bill, Reply):
            self._capturer.consider(record.state, record.bill)

    @asynccontextmanager
    async def running(self) -> AsyncIterator[None]:
        try:
            if self._database.is_up:
                with contextlib.suppress(DatabaseUnavailableError):
                    await self._router.follow()
            async with running(
                repeat(self.books.keeper.run, 0),
                repeat(self.books.recorder.flush, recorder.INTERVAL_S),
                repeat(self._read_gauges, GAUGES_INTERVAL_S),
                repeat(self._delete_expired, RETENTION_INTERVAL_S),
                repeat(self._router.follow, POLL_S),
            ):
                yield
        finally:
            await self._capturer.close()
            await self._flush_for_good()
            self._scratch.cleanup()

    def _on_capture_bill(self, record: RequestRecord, seconds: float) -> None:
        assert record.bill
        self._metrics.record_spending(record.bill, CAPTURE)
        status = 200 if isinstance(record.bill, Reply) else 502
        self.books.recorder.add(entry_of(record, CAPTURE, status, seconds))

    async def _read_gauges(self) -> None:
        self._gauges.quotas = await self._database.run(quota_statuses, self._live.config)
        before, quality = self._gauges.quality, await self._database.run(live_quality)
        self._gauges.quality = quality
        if quality.below_target and not (before and before.below_target):
            fields = quality.model_dump(exclude={"feedback"})
            logger.warning("agreement with the baseline is below the target", extra={"fields": fields})

    async def _delete_expired(self) -> None:
        there_is_more = True
        while there_is_more:
            there_is_more = await self._database.run(retention.delete_some, self._live.config, time.time())
            await asyncio.sleep(0.05)  # for other writers

    async def _flush_for_good(self) -> None:
        with contextlib.suppress(TimeoutError):
            async with asyncio.timeout(MAX_LAST_FLUSH_S):
                await self.books.flush()
        if num_lost := self.books.recorder.num_buffered:
            logger.error("%d records were not written, since the database is unavailable", num_lost)


@asynccontextmanager
async def open_database(config: PoolConfig) -> AsyncIterator[Database]:
    """A server that is down may come back, so only a file that cannot be used stops the service."""
    with contextlib.closing(Database.of(config)) as database:
        try:
            await database.run(lambda _: None)
        except DatabaseUnavailableError as error:
            if database.is_file:
                raise ConfigError(
                    f"database: {error.cause}; name a file that modi wrote, or a new one"
                ) from None
        yield database
