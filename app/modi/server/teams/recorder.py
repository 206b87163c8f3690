"""Writes records to the database in batches. While it is down they wait on disk, and so outlive a restart."""

import asyncio
import itertools
import json
import logging
import os
import tempfile
import time
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

from modi.errors import ModiError
from modi.record_ids import new_record_id
from modi.server.store import quota_shares, records
from modi.server.store.database import Database, RejectedError
from modi.server.store.views import Line, RequestEntry

BATCH_SIZE = 500
INTERVAL_S = 0.25
# A record that a slow or hanging database has not taken by then is spooled.
MAX_IN_MEMORY_S = 1.0
SCAN_INTERVAL_S = 5.0
MAX_FILES_A_FLUSH = 20

Shares = Sequence[dict[str, Any]]

logger = logging.getLogger(__name__)


class Spool:
    """A folder of files that never change, each a batch for the database. Replicas may share it.

    Writing a batch twice does no harm, so no file is locked. These methods block.
    """

    def __init__(self, folder: Path) -> None:
        self.folder = folder

    def put(self, entries: Sequence[RequestEntry], shares: Shares) -> Path:
        self.folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        path = self.folder / f"{new_record_id()}-{len(entries)}.json"
        descriptor, draft = tempfile.mkstemp(dir=self.folder, suffix=".draft")
        try:
            with os.fdopen(descriptor, "w", encoding="ascii") as file:
                file.write(json.dumps({"records": entries, "shares": shares}))
                file.flush()
                os.fsync(descriptor)
            return Path(draft).replace(path)
        finally:
            Path(draft).unlink(missing_ok=True)

    def scan(self) -> dict[Path, int]:
        """Its files, the oldest first, each with its number of records."""
        counts = {path: path.stem.rpartition("-")[2] for path in sorted(self.folder.glob("*.json"))}
        return {path: int(count) for path, count in counts.items() if count.isdecimal()}

    def read(self, path: Path) -> tuple[list[RequestEntry], Shares]:
        try:
            batch = json.loads(path.read_bytes())
            entries = [RequestEntry(row, [Line(*each) for each in lines]) for row, lines in batch["records"]]
            return entries, batch["shares"]
        except FileNotFoundError:  # another replica has written it
            return [], []
        except (ValueError, LookupError, TypeError):
            logger.error(
                "%s is damaged; it is kept as %s", path, path.replace(path.with_suffix(".damaged")).name
            )
            return [], []


class Recorder:
    def __init__(self, database: Database, spool: Spool, max_buffered: int) -> None:
        self.spool, self.max_buffered, self.num_dropped = spool, max_buffered, 0
        self._database = database
        self._buffer: dict[str, tuple[RequestEntry, float]] = {}  # by record id, with the time it was added
        self._spooled: dict[Path, int] = {}
        self._turn, self._scan_at = asyncio.Lock(), 0.0
        self._is_full = self._spool_fails = False

    @property
    def num_in_memory(self) -> int:
        return len(self._buffer)

    @property
    def num_waiting(self) -> int:
        return len(self._buffer) + sum(list(self._spooled.values()))

    def add(self, entry: RequestEntry) -> None:
        was_full, self._is_full = self._is_full, self._spool_fails and len(self._buffer) >= self.max_buffered
        if not self._is_full:
            self._buffer[entry.row["record_id"]] = entry, time.monotonic()
            return
        self.num_dropped += 1
        if not was_full:
            logger.error("%d records wait in memory; further ones are dropped", len(self._buffer))

    async def flush(self) -> None:
        """Write what has been added so far and some of the spool, if the database allows."""
        await asyncio.shield(self._flush())

    async def spool_overdue(self) -> None:
        """Spool records that have waited too long. It runs beside `flush`, which a hung database blocks."""
        oldest = next(iter(self._buffer.values()), None)
        if oldest and (not self._database.is_up or time.monotonic() - oldest[1] > MAX_IN_MEMORY_S):
            await self.spool_all()

    async def spool_all(self, shares: Shares = ()) -> None:
        """Move every record in memory to the spool, with any shares of quotas."""
        try:
            while (batch := self._next_batch()) or shares:
                self._spooled[await asyncio.to_thread(self.spool.put, batch, shares)] = len(batch)
                self._forget(batch)
                shares, self._spool_fails = (), False
                if len(batch) < BATCH_SIZE:
                    return
        except OSError as error:
            if not self._spool_fails:
                logger.error(
                    "records cannot wait in %s: %s; set storage.spool_dir", self.spool.folder, error.strerror
                )
            self._spool_fails = True

    async def _flush(self) -> None:
        async with self._turn:
            with suppress(ModiError):  # the database is down, and has logged that
                for _ in range(0, len(self._buffer), BATCH_SIZE):
                    await self._write(batch := self._next_batch())
                    self._forget(batch)
                await self._drain_spool()

    async def _drain_spool(self) -> None:
        try:
            if not self._spooled and time.monotonic() > self._scan_at:
                self._scan_at = time.monotonic() + SCAN_INTERVAL_S
                found = await asyncio.to_thread(self.spool.scan)
                self._spooled.update(found)
            for path in list(itertools.islice(self._spooled, MAX_FILES_A_FLUSH)):
                entries, shares = await asyncio.to_thread(self.spool.read, path)
                await self._database.run(quota_shares.write, shares)
                await self._write(entries)
                await asyncio.to_thread(path.unlink, missing_ok=True)
                del self._spooled[path]
        except OSError as error:
            logger.error("the records in %s cannot be read or removed: %s", self.spool.folder, error.strerror)
            self._spooled.clear()  # until the next scan

    async def _write(self, entries: Sequence[RequestEntry], is_retry: bool = False) -> None:
        """Write a batch. A record that is rejected is found by halving, so that it holds up no other."""
        try:
            await self._database.run(records.add, entries)
        except RejectedError as error:
            if half := len(entries) // 2:
                await self._write(entries[:half])
                await self._write(entries[half:])
            elif not is_retry:  # another replica may have just written it
                await self._write(entries, is_retry=True)
            else:
                logger.error("a record is dropped: %s", error)
                self.num_dropped += 1

    def _next_batch(self) -> list[RequestEntry]:
        return [entry for entry, _ in itertools.islice(self._buffer.values(), BATCH_SIZE)]

    def _forget(self, entries: Sequence[RequestEntry]) -> None:
        for entry in entries:
            self._buffer.pop(entry.row["record_id"], None)
