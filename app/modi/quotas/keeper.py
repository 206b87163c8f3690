"""Enforces quotas across replicas.

A request holds an amount of each of its key's quotas before it spends, and afterwards settles on what it
used. A replica writes a tentative hold (a claim) to the database, reads the other replicas' totals, and
grants the claim only if it still fits. No lock is taken: of two that claim the same amount, the later reader
sees both, and gives way. One such exchange serves all requests that are waiting.
"""

import asyncio
import math
import random
import secrets
import time
from collections import deque
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from datetime import UTC, datetime
from typing import Any, NamedTuple, Self

from sqlalchemy import Connection, bindparam, case, func, select

from modi.config import Quota
from modi.core.ledger import Limit
from modi.core.periods import Period, QuotaUnit, end_of
from modi.engine.quote import Quote
from modi.engine.resolve import ResolvedRequest
from modi.engine.state import RequestState
from modi.ensemble import AccountingHooks
from modi.errors import DatabaseUnavailableError, ModiError, QuotaBusyError, QuotaExceededError
from modi.quotas.needs import Amounts, QuotaNeeds, used_by
from modi.reply import Bill
from modi.runtime.background import wait_at_most
from modi.server.store.database import Database, Rows, upsert
from modi.server.store.schema import quota_shares

MAX_EXCHANGE_S = 3.0
# The time between exchanges: after a change or while a request waits; while there are holds; and otherwise.
POLL_S, WATCH_HOLDS_S, RETRY_S = 0.04, 0.05, 0.25
# After waiting these times, a request asks for room for shorter answers.
WHOLE_ANSWER_WAIT_S, USUAL_ANSWER_WAIT_S = 1.0, 4.0
# A replica lets the others go first once one of their requests has waited this much longer than its own.
MAX_QUEUE_JUMP_S = 1.0
# For this long after a key's requests overlapped, none of them is given all that is free.
CONTENTION_MEMORY_S = 600.0
# Up to this share of the quota, the calls of a process that died are charged at their worst case.
WORST_CASE_SHARE = 0.02
# A process with a request waiting writes many times in this time.
WAITING_LAPSES_S = 1.0
NUM_RECENT = 200


class Window(NamedTuple):
    """One period of one quota."""

    key: str
    unit: QuotaUnit
    per: Period
    ends_at: int

    @classmethod
    def of(cls, key: str, quota: Quota, now: float) -> Self:
        return cls(key, quota.unit, quota.per, end_of(quota.per, now))


class Standing(NamedTuple):
    """What some processes have used and hold of a window."""

    used: float = 0.0
    held: float = 0.0
    waiting_since: float = math.inf  # of their request that has waited longest


_share, _now = quota_shares.c, bindparam("now", type_=quota_shares.c.expires_at.type)
# Nothing has to run for a hold to expire: from then on it is read as its forfeit.
_STANDINGS = (
    select(
        *_share[Window._fields],
        func.sum(_share.used + case((_share.expires_at <= _now, _share.forfeit), else_=0.0)),
        func.sum(case((_share.expires_at > _now, _share.held), else_=0.0)),
        func.min(case((_share.written_at + WAITING_LAPSES_S > _now, _share.waiting_since))),
    )
    .where(_share.key.in_(bindparam("keys", expanding=True)))
    .where(_share.ends_at > bindparam("second"), _share.process != bindparam("process"))
    .group_by(*_share[Window._fields])
)


def exchange(
    connection: Connection, shares: Rows, keys: Sequence[str] = (), now: float = 0.0, process: str = ""
) -> dict[Window, Standing]:
    """Write one process's shares. Then read what the others have of those keys' current windows."""
    # A write that was given up for lost may still arrive, so the serial decides.
    upsert(connection, quota_shares, shares, newest_by="serial")
    connection.commit()
    given = {"keys": keys, "now": now, "second": int(now), "process": process}
    return {
        Window(*window): Standing(used, held, waiting_since or math.inf)
        for *window, used, held, waiting_since in (connection.execute(_STANDINGS, given) if keys else ())
    }


@dataclass(slots=True, eq=False)
class Hold:
    """What one request sets aside of each of its key's quotas. Until it is granted, it is a claim."""

    key: str
    needs: QuotaNeeds
    granted: asyncio.Future[None] = field(default_factory=asyncio.Future)
    since: float = field(default_factory=time.time)
    amounts: Amounts = field(default_factory=dict)  # empty until it is claimed


class Account:
    """One process's view of one period of one quota."""

    def __init__(self, window: Window) -> None:
        self.window, self.unit = window, window.unit
        self.limit = self.used = self.written_at = 0.0
        self.others = Standing()
        self.holds: dict[Hold, float] = {}  # claims too
        self.written: dict[str, Any] = {}  # the share that was last sent to the database

    @property
    def left(self) -> float:
        """Not used yet, though requests in progress may hold it."""
        return self.limit - self.used - self.others.used

    @property
    def free(self) -> float:
        return self.left - sum(self.holds.values()) - self.others.held

    def forfeit(self, dearest_recent: float) -> float:
        """What is charged if this process dies now: the most that the calls of its holds can have cost.

        The calls end with it, so a large sum is cut to twice the dearest recent request for each hold.
        """
        worst = sum(min(held, hold.needs.worst_case().get(self.unit, 1)) for hold, held in self.holds.items())
        likely = 2 * dearest_recent * len(self.holds) or math.inf
        return min(worst, max(WORST_CASE_SHARE * self.limit, likely))

    def exceeded(self, needed: float, now: float) -> QuotaExceededError:
        _, unit, per, ends_at = self.window
        resets_at = f"{datetime.fromtimestamp(ends_at, UTC):%Y-%m-%dT%H:%M:%SZ}"
        state = "is used up" if self.left <= 0 else f"has {self.left:.3g} left, too little for this request"
        message = (
            f"This API key's quota of {self.limit:g} {unit} per {per} {state}. It renews at {resets_at}."
        )
        wait_s = max(1, math.ceil(ends_at - now))
        return QuotaExceededError(
            message, unit=unit, per=per, needed=needed, resets_at=resets_at, retry_after_s=wait_s
        )


class KeyQueue:
    """One key's accounts in this process, and its waiting requests in order of arrival."""

    def __init__(self, key: str) -> None:
        self.key = key
        self.quotas: Sequence[Quota] = ()
        self.accounts: dict[Window, Account] = {}
        self.waiting: list[Hold] = []
        self.recent: deque[tuple[Amounts, int]] = deque(maxlen=NUM_RECENT)  # use, and longest answer
        self._current: list[Account] = []
        self._contended_at = -math.inf

    def claim(self, now: float) -> None:
        """Make claims for the waiting requests that fit, by the other replicas' last known totals."""
        self._current = []
        for quota in self.quotas:
            window = Window.of(self.key, quota, now)
            self._current.append(self.accounts.setdefault(window, Account(window)))
            self.accounts[window].limit = quota.amount
        self.waiting = [hold for hold in self.waiting if not hold.granted.done()]
        is_held = any(account.holds or account.others.held for account in self._current)
        if len(self.waiting) > 1 or (self.waiting and is_held):
            self._contended_at = now
        turn_ends = min(account.others.waiting_since for account in self._current) + MAX_QUEUE_JUMP_S
        for hold in self.waiting:
            amounts: Amounts = {}
            for account in self._current:
                if hold.since > turn_ends or (offer := self._offer(account, hold, now)) is None:
                    return
                amounts[account.unit] = min(offer, amounts.get(account.unit, math.inf))
            hold.amounts = amounts
            for account in self._current:
                account.holds[hold] = hold.amounts[account.unit]

    def _offer(self, account: Account, hold: Hold, now: float) -> float | None:
        """What a request may hold of an account, or None if it should wait for others to settle.

        A cap is often a hundred times what is used, so where requests overlap none takes all that is free.
        """
        needs, unit, waited_s = hold.needs, account.unit, now - hold.since
        cap, free = needs.cap(unit), account.free
        fair_share = free / (2 * len(self.waiting))
        if cap <= fair_share:
            return cap
        longest = max((num_tokens for _, num_tokens in self.recent), default=0)
        if not longest or waited_s <= USUAL_ANSWER_WAIT_S:
            longest = max(longest, needs.usual_tokens)
        modest = needs.room_for(min(2 * longest, needs.whole_tokens), unit)
        # It would rather wait than start with less than this.
        enough = modest if waited_s > WHOLE_ANSWER_WAIT_S else needs.room_for(needs.whole_tokens, unit)
        enough = min(enough, cap, account.left)
        if is_shared := now < self._contended_at + CONTENTION_MEMORY_S:
            enough = min(enough, max(modest, account.left / 2))
        if free < enough or account.left < needs.least(unit):
            return None
        wanted = cap if unit == needs.named_unit and not is_shared else max(enough, fair_share)
        return min(wanted, cap, free)

    def decide(self, now: float) -> None:
        """After an exchange: grant the claims that still fit, and refuse the requests that never can."""
        for hold in self.waiting:
            self.release(hold, {})
        for hold in self.waiting:
            if hold.amounts and not hold.granted.done():
                self._grant_if_it_fits(hold)
        for hold in self.waiting:
            if not hold.granted.done():
                hold.amounts = {}
                self._refuse_if_hopeless(hold, now)
        self.waiting = [hold for hold in self.waiting if not hold.granted.done()]

    def release(self, hold: Hold, used: Amounts) -> None:
        for account in self.accounts.values():
            if account.holds.pop(hold, None) is not None:
                account.used += used.get(account.unit, 0.0)

    def _grant_if_it_fits(self, hold: Hold) -> None:
        # A claim that took all that was free must fit again, however the sums round.
        if all(hold.amounts[each.unit] <= each.free + 1e-15 * each.limit for each in self._current):
            hold.granted.set_result(None)
            for account in self._current:
                if account.unit == "requests":  # it never comes back, so it is charged at once
                    account.used += not hold.needs.is_preview
                else:
                    account.holds[hold] = hold.amounts[account.unit]

    def _refuse_if_hopeless(self, hold: Hold, now: float) -> None:
        if spent := [each for each in self._current if each.left < hold.needs.least(each.unit)]:
            account = max(spent, key=lambda each: each.window.ends_at)
            hold.granted.set_exception(account.exceeded(hold.needs.least(account.unit), now))
        elif now - hold.since > hold.needs.max_wait_s:
            message = "Requests in progress hold what is left of this API key's quota; retry."
            hold.granted.set_exception(QuotaBusyError(message, retry_after_s=1))


class QuotaKeeper(AccountingHooks):
    """Grants and settles holds, and keeps this process's share of each quota current in the database."""

    def __init__(self, database: Database, hold_expiry_s: float) -> None:
        self.hold_expiry_s = hold_expiry_s
        self.is_down = False
        self._database = database
        self._process = secrets.token_hex(8)
        self._serial = 0  # of this process's latest write
        self._queues: dict[str, KeyQueue] = {}
        self._holds: dict[str, Hold] = {}  # of the requests in progress, by record id
        self._changed = asyncio.Event()  # there is something to write
        self._urgent = asyncio.Event()  # and a request waits for it
        self._lock = asyncio.Lock()

    async def hold(self, request: ResolvedRequest, quote: Quote) -> Limit:
        if not (request.key and request.key.quotas):
            return quote.limit
        hold = await self.acquire(request.key.name, request.key.quotas, QuotaNeeds(request, quote))
        self._holds[request.record_id] = hold
        return hold.needs.limit_within(hold.amounts)

    def start(self, state: RequestState) -> None:
        if hold := self._holds.get(state.request.record_id):
            hold.needs.state = state

    def record(self, request: ResolvedRequest, bill: Bill | None) -> None:
        if hold := self._holds.pop(request.record_id, None):
            used = used_by(request, bill) if bill and not request.is_preview else {}
            lengths = [call.completion_tokens for call in bill.candidates] if bill else []
            self.settle(hold, used, max(lengths, default=0))

    async def acquire(self, key: str, quotas: Sequence[Quota], needs: QuotaNeeds) -> Hold:
        """Wait for a hold on the key's quotas. Raises QuotaExceededError or DatabaseUnavailableError."""
        if self.is_down:
            raise DatabaseUnavailableError
        if key not in self._queues:
            self._queues[key] = KeyQueue(key)
        queue, hold = self._queues[key], Hold(key, needs)
        queue.quotas = quotas
        queue.waiting.append(hold)
        self._urgent.set()
        self._changed.set()
        try:
            await hold.granted
        except asyncio.CancelledError:
            self.settle(hold, {})
            raise
        return hold

    def settle(self, hold: Hold, used: Amounts, longest_answer: int = 0) -> None:
        queue = self._queues[hold.key]
        queue.release(hold, used)
        if longest_answer:
            queue.recent.append((used, longest_answer))
        if queue.waiting:
            self._urgent.set()
        self._changed.set()

    async def run(self) -> None:
        while True:
            # Even with no holds, a claim that was withdrawn may still stand in the database.
            await wait_at_most(WATCH_HOLDS_S if self._holds else RETRY_S, self._changed)
            # With jitter, so that two replicas whose claims collided do not collide again.
            await wait_at_most(random.uniform(POLL_S / 4, POLL_S), self._urgent)
            self._urgent.clear()
            self._changed.clear()
            await self.flush()
            if self.is_down:
                await asyncio.sleep(RETRY_S)
            if self.is_down or any(queue.waiting for queue in self._queues.values()):
                self._changed.set()

    async def flush(self) -> None:
        """Write this process's shares, and decide on the requests that wait."""
        # A claim that is written must be decided, even if the caller is cancelled.
        await asyncio.shield(self._exchange())

    def unwritten_shares(self) -> list[dict[str, Any]]:
        """The shares that the database may not have, for the spool at shutdown."""
        self.is_down |= self._lock.locked()
        return list(self._shares(time.time()))

    async def _exchange(self) -> None:
        async with self._lock:
            now, asking = time.time(), [queue for queue in self._queues.values() if queue.waiting]
            for queue in asking:
                queue.claim(now)
            shares = list(self._shares(now))
            keys = list(self._queues) if self.is_down else [queue.key for queue in asking]
            if not (shares or keys):
                return
            watchdog = asyncio.get_running_loop().call_later(MAX_EXCHANGE_S, self._fail_waiting)
            try:
                others = await self._database.run(exchange, shares, keys, now, self._process, lane="quotas")
            except ModiError:
                self._fail_waiting()
                return
            finally:
                watchdog.cancel()
            self.is_down = False
            for queue in asking:
                for window, account in queue.accounts.items():
                    account.others = others.get(window, Standing())
                queue.decide(now)

    def _fail_waiting(self) -> None:
        self.is_down = True
        for queue in self._queues.values():
            for hold in queue.waiting:
                queue.release(hold, {})
                if not hold.granted.done():
                    hold.granted.set_exception(DatabaseUnavailableError())
            queue.waiting = []

    def _shares(self, now: float) -> Iterator[dict[str, Any]]:
        """The rows to write: those that changed or must be renewed, and all after a failure."""
        self._serial += 1
        stamp = {"process": self._process, "serial": self._serial, "written_at": now}
        stamp["expires_at"] = now + self.hold_expiry_s
        for queue in self._queues.values():
            waiting_since = next((hold.since for hold in queue.waiting if not hold.amounts), None)
            for window, account in list(queue.accounts.items()):
                held, forfeit = sum(account.holds.values()), 0.0
                if held:
                    dearest = max((used.get(account.unit, 0.0) for used, _ in queue.recent), default=0.0)
                    forfeit = account.forfeit(dearest)
                share = {
                    "used": account.used,
                    "held": held,
                    "forfeit": forfeit,
                    "waiting_since": waiting_since,
                }
                # Holds are renewed several times before they would expire.
                must_renew = held and now - account.written_at > min(5.0, self.hold_expiry_s / 5)
                if self.is_down or share != account.written or must_renew or waiting_since:
                    account.written, account.written_at = share, now
                    yield window._asdict() | share | stamp
                elif window.ends_at <= now and not account.holds:
                    del queue.accounts[window]
