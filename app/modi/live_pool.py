"""Replaces the running pool when its file or its router changes. A request keeps the one it began on.

Access is taken away apart from that, so that a broken file or a slow reload never keeps a key working.
"""

import asyncio
import logging
import os
from collections import Counter
from collections.abc import AsyncIterator, Callable, Mapping
from contextlib import AsyncExitStack, asynccontextmanager, suppress
from pathlib import Path
from typing import Self

from modi.config import KeyConfig, PoolConfig
from modi.ensemble import Ensemble
from modi.errors import ConfigError, ModiError
from modi.pool import Pool, SharedParts, open_pool, stamp
from modi.pool_file import listed_keys, load_config
from modi.runtime.background import repeat, running, wait_at_most

POLL_S = 1.0

logger = logging.getLogger(__name__)


class LivePool:
    ensemble: Ensemble

    def __init__(self, config: PoolConfig, load_in_background: bool) -> None:
        self.followers: list[Callable[[Pool], None]] = []
        self.outcomes = Counter(ok=0, failed=0)
        self.is_current = True  # false while what is on disk is refused
        self._from_file, self._load_in_background = config, load_in_background
        self._named_router = config.named_router  # by the file on disk, even if that was refused
        self._parts = SharedParts()
        self._open: dict[Pool, AsyncExitStack] = {}
        self._tried = self._seen = self._on_disk()
        self._asked, self._due = asyncio.Event(), asyncio.Event()
        self._text = self._read_file(None)  # as it was when it could last be read
        self._listed: Mapping[bytes, KeyConfig | None] | None = None  # by the file on disk
        self._listed_at: object = None  # the file may have changed since `config` was read

    @property
    def config(self) -> PoolConfig:
        return self.ensemble.pool.config

    @property
    def needs_key(self) -> bool:
        """Whether requests need an API key. It stays true when every key has been withdrawn."""
        return bool(self._from_file.api_keys or self._listed)

    @asynccontextmanager
    async def serving(self) -> AsyncIterator[Self]:
        """Open the pool, and follow the disk until the block ends."""
        try:
            self.ensemble = Ensemble(await self._open_pool(self._from_file.model_copy()))
            async with running(repeat(self._watch_once, 0), repeat(self._reload_when_due, 0)):
                yield self
        finally:
            for closing in self._open.values():
                await closing.aclose()

    def ask_to_reload(self) -> None:
        self._asked.set()

    async def _watch_once(self) -> None:
        """Look for changes on disk, and close idle old pools. Polling also sees links and network shares."""
        await wait_at_most(POLL_S, self._asked)
        before, self._seen = self._seen, self._on_disk()
        was_asked = self._asked.is_set()
        self._asked.clear()
        # A file that is still being written is left until it has stopped changing.
        if was_asked or (before[0] == self._seen[0] and self._seen[:2] != self._listed_at):
            await self._read_keys()
        if was_asked or before == self._seen != self._tried:
            self._tried = self._seen
            self._due.set()
        for pool in [each for each in self._open if each is not self.ensemble.pool]:
            await asyncio.sleep(0.1)  # for a request that has just been resolved on it to start
            if not pool.num_requests:
                await self._open.pop(pool).aclose()

    def _read_file(self, fallback: bytes | None) -> bytes | None:
        with suppress(OSError):
            if (file := self._from_file.file) and file.is_file():
                return file.read_bytes()
        return fallback

    async def _read_keys(self) -> None:
        self._listed_at, self._text = self._seen[:2], self._read_file(self._text)
        if self._text is not None:
            self._listed = await asyncio.to_thread(listed_keys, self._text)
            self._restrict_keys()

    def _restrict_keys(self) -> None:
        """Leave each key what both the loaded file and the one on disk allow it."""
        if (listed := self._listed) is not None:
            kept = [key for key in self._from_file.api_keys if key.digest in listed]
            self.config.api_keys = [key.restricted_to(listed[key.digest] or key) for key in kept]

    async def _reload_when_due(self) -> None:
        await self._due.wait()
        self._due.clear()
        try:
            await self._reload()
            logger.info("reloaded")
            self.is_current = True
        except Exception as error:
            is_known = isinstance(error, ModiError)
            logger.error("not reloaded: %s", error if is_known else "it failed", exc_info=not is_known)
            self.is_current = False
        self.outcomes["ok" if self.is_current else "failed"] += 1

    async def _reload(self) -> None:
        old = self._from_file
        config = await asyncio.to_thread(load_config, old.file) if old.file else old
        self._named_router = config.named_router
        self._tried = (*self._tried[:-1], stamp(self._named_router))
        if config.database != old.database:
            raise ConfigError(f"{old.file}: database: changing it needs a restart")
        if old.api_keys and not config.api_keys:
            raise ConfigError(f"{old.file}: api_keys: all are withdrawn; serving with none needs a restart")
        pool = await self._open_pool(config.model_copy())
        self.ensemble.pool, self._from_file = pool, config
        self._restrict_keys()
        for follow in self.followers:
            follow(pool)

    async def _open_pool(self, config: PoolConfig) -> Pool:
        closing = AsyncExitStack()
        opening = open_pool(config, load_in_background=self._load_in_background, parts=self._parts)
        pool = await closing.enter_async_context(opening)
        self._open[pool] = closing
        return pool

    def _on_disk(self) -> tuple[object, ...]:
        """Stamps of the pool file, the secrets and the router."""
        secrets = os.environ.get("MODI_SECRETS_DIR")
        paths = self._from_file.file, Path(secrets) if secrets else None, self._named_router
        return tuple(map(stamp, paths))
