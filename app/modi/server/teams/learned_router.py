"""Keeps a replica on the router that `modi learn` last promoted."""

import asyncio
import logging
import shutil
import time
from pathlib import Path

from modi.live_pool import LivePool
from modi.server.store import routers
from modi.server.store.database import Database

POLL_S = 2.0
RETRY_S = 60.0

logger = logging.getLogger(__name__)


class LearnedRouter:
    def __init__(self, database: Database, live: LivePool, scratch: Path) -> None:
        self.number = 0  # of the one that is loaded; 0 for the pool file's
        self._database, self._live, self._scratch = database, live, scratch
        self._failed, self._retry_at = 0, 0.0

    async def follow(self) -> None:
        promotion = await self._database.run(routers.in_service)
        number = promotion.number if promotion else 0
        if number == self.number or (number == self._failed and time.monotonic() < self._retry_at):
            return
        folder = self._scratch / str(number)
        if number:
            await self._database.run(routers.unpack, number, folder)
        if await self._live.use_router(folder if number else None):
            logger.info(
                "serving %s", f"learned router {number}" if number else "the pool file's router, if any"
            )
            number, self.number = self.number, number
        else:
            self._failed, self._retry_at = number, time.monotonic() + RETRY_S
        await asyncio.to_thread(shutil.rmtree, self._scratch / str(number), ignore_errors=True)
