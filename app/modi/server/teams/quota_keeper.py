"""Holds and settles quotas. One exchange with the database serves every request that is waiting."""

import asyncio
import contextlib
import random
import secrets
import time
from collections.abc import Iterator, Sequence
from functools import partial
from typing import Any

from modi.budget.quotas import Amounts, Standing, Window
from modi.config import Quota
from modi.errors import DatabaseUnavailableError, ModiError
from modi.server.store import quota_shares
from modi.server.store.database import Database
from modi.server.teams.demand import Demand
from modi.server.teams.key_queue import Hold, KeyQueue, Waiter

MAX_EXCHANGE_S = 3.0
# How soon the database is told of a settlement, and asked again while a request waits or it is down.
POLL_S = 0.04
RETRY_S = 0.25


class QuotaKeeper:
    def __init__(self, database: Database, hold_expiry_s: float) -> None:
        self.hold_expiry_s = hold_expiry_s
        self._database = database
        self._process, self._serial = secrets.token_hex(8), 0
        self._queues: dict[str, KeyQueue] = {}
        self._written: dict[Window, tuple[float, float, float | None]] = {}
        self._urgent, self._changed = asyncio.Event(), asyncio.Event()
        self._turn = asyncio.Lock()
        self.is_down = False

    async def hold(self, key: str, quotas: Sequence[Quota], demand: Demand) -> Hold:
        """Raises QuotaExceededError or DatabaseUnavailableError."""
        if self.is_down:
            raise DatabaseUnavailableError
        queue = self._queues.get(key) or self._queues.setdefault(key, KeyQueue(key))
        waiter = Waiter(demand, asyncio.get_running_loop().create_future())
        queue.quotas = quotas
        queue.waiters.append(waiter)
        self._urgent.set()
        self._changed.set()
        try:
            return await waiter.granted
        except asyncio.CancelledError:
            if not waiter.granted.cancelled() and not waiter.granted.exception():
                self.settle(waiter.granted.result(), {})
            raise

    def settle(self, hold: Hold, used: Amounts, longest_answer: int = 0) -> None:
        queue = self._queues[hold.key]
        hold.settle(used)
        if longest_answer:
            queue.recent.append((used, longest_answer))
        if queue.waiters:
            self._urgent.set()
        self._changed.set()

    async def run(self) -> None:
        while True:
            # Holds are renewed several times before they would expire.
            await _wait(self._changed, min(5.0, self.hold_expiry_s / 5))
            # At random, so that two replicas which gave way to each other do not meet again.
            await _wait(self._urgent, random.uniform(POLL_S / 4, POLL_S))
            self._urgent.clear()
            self._changed.clear()
            await self.flush()
            if self.is_down:
                await asyncio.sleep(RETRY_S)
            if self.is_down or any(queue.waiters for queue in self._queues.values()):
                self._changed.set()

    async def flush(self) -> None:
        """Write this process's shares, and decide on the requests that wait."""
        # Once a claim is on its way, the decision must follow, even if whoever asked has gone.
        await asyncio.shield(self._exchange())

    async def _exchange(self) -> None:
        async with self._turn:
            now, self._serial = time.time(), self._serial + 1
            asking = {key: queue for key, queue in self._queues.items() if queue.waiters}
            for queue in asking.values():
                queue.claim(now)
            shares = [share for queue in self._queues.values() for share in self._shares_of(queue, now)]
            if not (shares or asking or self.is_down):
                return
            keys = list(self._queues if self.is_down else asking)
            job = partial(quota_shares.exchange, process=self._process, shares=shares, keys=keys, now=now)
            watchdog = asyncio.get_running_loop().call_later(MAX_EXCHANGE_S, self._give_up)
            try:
                others = await self._database.run_urgently(job)
            except ModiError:
                self._give_up()
                return
            finally:
                watchdog.cancel()
            self.is_down = False
            for queue in asking.values():
                for window, account in queue.accounts.items():
                    account.others = others.get(window, Standing())
                queue.decide(now)

    def _give_up(self) -> None:
        self.is_down = True
        for queue in self._queues.values():
            queue.withdraw_claims()
            for waiter in queue.waiters:
                if not waiter.granted.done():
                    waiter.granted.set_exception(DatabaseUnavailableError())
            queue.waiters = []

    def _shares_of(self, queue: KeyQueue, now: float) -> Iterator[dict[str, Any]]:
        """Those that changed or must be renewed; after a failure, all."""
        waiting_since = next((each.since for each in queue.waiters if not each.claim), None)
        for window, account in list(queue.accounts.items()):
            state = (account.used, account.held, waiting_since)
            if (
                self.is_down
                or account.held
                or waiting_since
                or state != self._written.get(window, (0, 0, None))
            ):
                self._written[window] = state
                yield window._asdict() | {
                    "process": self._process,
                    "serial": self._serial,
                    "used": account.used,
                    "held": account.held,
                    "forfeit": account.forfeit(queue.dearest_recent(window.unit)),
                    "written_at": now,
                    "expires_at": now + self.hold_expiry_s,
                    "waiting_since": waiting_since,
                }
            elif window.ends_at <= now and not account.num_holds:
                del queue.accounts[window]
                self._written.pop(window, None)


async def _wait(event: asyncio.Event, timeout_s: float) -> None:
    with contextlib.suppress(TimeoutError):
        async with asyncio.timeout(timeout_s):
            await event.wait()
