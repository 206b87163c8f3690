"""Writes records, and counts of refusals, to the database in batches.

While it is down, records wait in the spool: a folder of files that never change, each a batch. So they
outlive a restart. Writing a batch twice does no harm, so replicas may share the folder, and lock nothing.
"""

import asyncio
import json
import logging
import os
import time
from contextlib import suppress
from itertools import islice
from pathlib import Path
from typing import Any

from modi.core.record_ids import new_record_id
from modi.errors import ModiError
from modi.quotas.keeper import exchange
from modi.server.store import records
from modi.server.store.database import Database, RejectedError, Rows, upsert
from modi.server.store.request_record import RequestRecord
from modi.server.store.schema import refusals

BATCH_SIZE = 500
INTERVAL_S = 0.25
# A record that a slow or hanging database has not taken by then is spooled.
MAX_IN_MEMORY_S = 1.0
SCAN_INTERVAL_S = 5.0
MAX_FILES_A_FLUSH = 20

logger = logging.getLogger(__name__)


class Recorder:
    def __init__(self, database: Database, spool: Path, max_buffered: int) -> None:
        self.spool, self.max_buffered, self.num_dropped = spool, max_buffered, 0
        self.buffer: dict[str, dict[str, Any]] = {}  # by record id, the oldest first
        self._database, self._turn = database, asyncio.Lock()
        self._spooled: dict[Path, int] = {}  # each file's number of records
        self._refusals: dict[tuple[str, ...], dict[str, Any]] = {}
        self._is_full = self._spool_fails = False
        self._scan_at = 0.0

    @property
    def num_waiting(self) -> int:
        return len(self.buffer) + sum(list(self._spooled.values()))

    def add(self, row: dict[str, Any]) -> None:
        was_full = self._is_full
        self._is_full = self._spool_fails and len(self.buffer) >= self.max_buffered
        if not self._is_full:
            row["added_at"] = time.monotonic()
            self.buffer[row["record_id"]] = row
            return
        self.num_dropped += 1
        if not was_full:
            logger.error("%d records wait in memory; further ones are dropped", len(self.buffer))

    def count_refusal(self, record: RequestRecord) -> None:
        """A flood of them costs the database one row a flush."""
        details, day = record.error_details, time.strftime("%Y-%m-%d", time.gmtime())
        quota = f"{details['unit']} per {details['per']}" if "per" in details else ""
        group = {"key": record.key_name, "code": str(record.error_code), "quota": quota, "day": day}
        row = self._refusals.setdefault(tuple(group.values()), {**group, "count": 0})
        row.update(count=row["count"] + 1, latest=time.time(), needed=details.get("needed", 0.0))

    async def flush(self) -> None:
        """Write what has been added so far and some of the spool, if the database allows."""
        await asyncio.shield(self._flush())

    async def spool_overdue(self) -> None:
        """Spool records that have waited too long. It runs beside `flush`, which a hung database blocks."""
        oldest = next(iter(self.buffer.values()), None)
        if oldest and (not self._database.is_up or time.monotonic() - oldest["added_at"] > MAX_IN_MEMORY_S):
            await self.spool_all()

    async def spool_all(self, shares: Rows = ()) -> None:
        """Move every record in memory to the spool, with any shares of quotas."""
        try:
            while (batch := list(islice(self.buffer.values(), BATCH_SIZE))) or shares:
                path = self.spool / f"{new_record_id()}-{len(batch)}.json"
                await asyncio.to_thread(_write_file, path, {"records": batch, "shares": shares})
                self._spooled[path] = len(batch)
                self._spool_fails = False
                shares = ()  # they go in the first file only
                self._forget(batch)
                if len(batch) < BATCH_SIZE:
                    return
        except OSError as error:
            if not self._spool_fails:
                logger.error(
                    "records cannot wait in %s: %s; set storage.spool_dir", self.spool, error.strerror
                )
            self._spool_fails = True

    async def _flush(self) -> None:
        async with self._turn:
            with suppress(ModiError):  # the database is down, and has logged that
                for _ in range(0, len(self.buffer), BATCH_SIZE):
                    batch = list(islice(self.buffer.values(), BATCH_SIZE))
                    await self._write(batch)
                    self._forget(batch)
                await self._drain_spool()
                await self._write_refusals()

    async def _write_refusals(self) -> None:
        if rows := {group: row.copy() for group, row in sorted(self._refusals.items())}:
            await self._database.run(upsert, refusals, list(rows.values()), ("count",), "latest")
        for group, row in rows.items():  # more may have been counted meanwhile
            self._refusals[group]["count"] -= row["count"]
        self._refusals = {group: row for group, row in self._refusals.items() if row["count"]}

    async def _drain_spool(self) -> None:
        try:
            if not self._spooled and time.monotonic() > self._scan_at:
                self._scan_at = time.monotonic() + SCAN_INTERVAL_S
                self._spooled.update(await asyncio.to_thread(files_in, self.spool))
            for path in list(islice(self._spooled, MAX_FILES_A_FLUSH)):
                rows, shares = await asyncio.to_thread(_read_file, path)
                await self._database.run(exchange, shares)
                await self._write(rows)
                await asyncio.to_thread(path.unlink, missing_ok=True)
                del self._spooled[path]
        except OSError as error:
            logger.error("the records in %s cannot be read or removed: %s", self.spool, error.strerror)
            self._spooled.clear()  # until the next scan

    async def _write(self, rows: Rows, is_retry: bool = False) -> None:
        """Write a batch. A record that is rejected is found by halving, so that it holds up no other."""
        try:
            await self._database.run(records.add, rows)
        except RejectedError as error:
            if half := len(rows) // 2:
                await self._write(rows[:half])
                await self._write(rows[half:])
            elif not is_retry:  # another replica may have just written it
                await self._write(rows, is_retry=True)
            else:
                logger.error("a record is dropped: %s", error)
                self.num_dropped += 1

    def _forget(self, rows: Rows) -> None:
        for row in rows:
            self.buffer.pop(row["record_id"], None)


def files_in(spool: Path) -> dict[Path, int]:
    """The oldest first, each with its number of records."""
    counts = {path: path.stem.rpartition("-")[2] for path in sorted(spool.glob("*.json"))}
    return {path: int(count) for path, count in counts.items() if count.isdecimal()}


def _write_file(path: Path, batch: dict[str, Rows]) -> None:
    path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
    draft = path.with_suffix(".draft")
    try:
        draft.touch(mode=0o600)
        with draft.open("w", encoding="ascii") as file:
            print(json.dumps(batch), file=file, flush=True)
            os.fsync(file)
        draft.replace(path)
    finally:
        draft.unlink(missing_ok=True)


def _read_file(path: Path) -> tuple[Rows, Rows]:
    """Its records and its shares."""
    try:
        batch = json.loads(path.read_bytes())
        return [row | {"totals": list(row["totals"])} for row in batch["records"]], batch["shares"]
    except FileNotFoundError:  # another replica has written it
        return [], []
    except (ValueError, LookupError, TypeError):
        kept = path.replace(path.with_suffix(".damaged"))
        logger.error("%s is damaged; it is kept as %s", path, kept.name)
        return [], []
