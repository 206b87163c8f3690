"""Enforces quotas across replicas.

A request holds an amount of each of its key's quotas before it spends, and afterwards settles on what it
used. A replica writes a tentative hold (a claim) to the database, reads the other replicas' totals, and
grants the claim only if it still fits. One such exchange serves all requests that are waiting.
"""

import asyncio
import math
import random
import secrets
import time
from collections import deque
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from datetime import UTC, datetime
from functools import cached_property, partial
from typing import Any

from modi.budget.cost import Cost, CostModel, Unit, total
from modi.budget.limits import Limit
from modi.budget.quotas import ROUNDING_ALLOWANCE, Account, Amounts, Need, QuotaUnit, Standing, Window, end_of
from modi.config import Quota
from modi.engine import limits
from modi.engine.quote import Quote, uncapped_thinking
from modi.engine.resolve import ResolvedRequest
from modi.engine.state import RequestState
from modi.ensemble import AccountingHooks
from modi.errors import DatabaseUnavailableError, ModiError, QuotaBusyError, QuotaExceededError
from modi.providers.refusals import MAX_TURNING_AWAY_S
from modi.reply import Bill
from modi.runtime.background import wait_at_most
from modi.server.store import quota_shares
from modi.server.store.database import Database

MAX_WAIT_S, MAX_PREVIEW_WAIT_S = 30.0, 5.0
_COST_UNITS: tuple[Unit, ...] = ("flops", "usd")
_HEADROOM = 1 + 1e-9
MAX_EXCHANGE_S = 3.0
# The time between exchanges: after a change or while a request waits; while there are holds; and otherwise.
POLL_S, WATCH_HOLDS_S, RETRY_S = 0.04, 0.05, 0.25
# After waiting these times, a request asks for room for shorter answers.
WHOLE_ANSWER_WAIT_S, USUAL_ANSWER_WAIT_S = 1.0, 4.0
# A replica lets the others go first once one of their requests has waited this much longer than its own.
MAX_QUEUE_JUMP_S = 1.0
# For this long after a key's requests overlapped, none of them is given all that is free.
CONTENTION_MEMORY_S = 600.0
NUM_RECENT = 200


class QuotaNeeds:
    """How much of a quota one request needs, in any unit: at least, for a given length, and at most."""

    def __init__(self, request: ResolvedRequest, quote: Quote) -> None:
        config = request.pool.config
        self._request, self._limit, self._options = request, quote.limit, quote.askable
        self.is_preview = request.is_preview
        self.max_wait_s = MAX_PREVIEW_WAIT_S if self.is_preview else min(MAX_WAIT_S, request.timeout_s / 2)
        self.named_unit: QuotaUnit | None = quote.limit.unit if request.budget else None
        self.usual_tokens = config.nominal_answer_tokens
        self.whole_tokens = request.max_tokens or config.max_answer_tokens
        self.state: RequestState | None = None  # once it has started
        self._worst_case: tuple[tuple[int, int], Amounts] | None = None

    def worst_case(self) -> Amounts:
        """The most that its calls can have cost so far. It is read often, so it is cached."""
        state = self.state
        progress = (len(state.calls), len(state.candidates)) if state else (0, 0)
        if self._worst_case is None or self._worst_case[0] != progress:
            if state and state.calls:
                (flops, usd), tokens = state.ledger.spent(), sum(call.num_tokens for call in state.calls)
            else:  # its first call may begin before the database hears of it, so the cheapest one counts
                flops, usd = map(
                    min, zip(*(each.worst_case(each.max_tokens) for each in self._options), strict=True)
                )
                tokens = min(each.num_tokens_for(each.max_tokens) for each in self._options)
            self._worst_case = progress, {"usd": usd, "flops": flops, "tokens": tokens, "requests": 1}
        return self._worst_case[1]

    def cap(self, unit: QuotaUnit) -> float:
        """The most that it can use."""
        limit = self._limit
        if unit == limit.unit:
            return limit.amount
        longest = max(option.max_tokens for option in self._options)
        if unit in ("tokens", "requests"):
            return self.room_for(longest, unit)
        # Enough that the quota's unit never limits the request before its own budget does.
        implied = limit.amount * max(_exchange_rate(option.cost, unit) for option in self._options)
        return min(
            limit.other_amount, implied if 0 < implied < math.inf else 2 * self.room_for(longest, unit)
        )

    def room_for(self, answer_tokens: int, unit: QuotaUnit) -> float:
        """What it must hold for answers of that length not to be cut."""
        if unit == "requests":
            return 1
        lengths = [max(each.min_tokens, min(answer_tokens, each.max_tokens)) for each in self._options]
        if unit != "tokens":
            options = [replace(each, max_tokens=n) for each, n in zip(self._options, lengths, strict=True)]
            # With less than an answer of the usual length from the best model, a cheaper one would be asked.
            usual = [each.worst_case(min(self.usual_tokens, each.max_tokens)) for each in self._options]
            costs = [limits.ample_cost(self._request, options), *usual]
            return float(max(getattr(cost, unit) for cost in costs)) * _HEADROOM
        calls = [each.num_tokens_for(n) for each, n in zip(self._options, lengths, strict=True)]
        # A model that merges the answers reads them all.
        return sum(calls) + max(calls) + (sum(lengths) if self._request.fuser.writes_text else 0)

    def least(self, unit: QuotaUnit) -> float:
        """The smallest amount with which it can be served."""
        if unit == "requests":
            return 1
        if unit == "tokens":
            calls = [option.num_tokens_for(option.min_tokens) for option in self._options]
            return sum(calls) if self._request.policy.asks_everyone else max(calls)
        return float(getattr(self._least_cost, unit)) * _HEADROOM

    @cached_property
    def _least_cost(self) -> Cost:
        return total(limits.cheapest_way(self._request, self._options, self._limit))

    def limit_within(self, held: Amounts) -> Limit:
        """The request's limit, lowered to what it holds."""
        limit = self._limit
        for unit in _COST_UNITS:
            if (amount := held.get(unit)) and (unit != limit.unit or amount < limit.amount):
                limit = limit.tightened(unit, amount * (1 - ROUNDING_ALLOWANCE))
        is_rationed = any(
            amount < self.cap(unit) and self._is_short(amount, unit) for unit, amount in held.items()
        )
        if is_rationed or "tokens" in held:
            return replace(limit, max_tokens=held.get("tokens", math.inf), is_rationed=is_rationed)
        return limit

    def _is_short(self, amount: float, unit: QuotaUnit) -> bool:
        return unit == self._limit.unit or amount < self.room_for(self.whole_tokens, unit)


def _exchange_rate(cost: CostModel, unit: QuotaUnit) -> float:
    """A model's highest dollars per FLOP, or FLOPs per dollar, leaving attention out."""
    prices, flops = (cost.usd_per_million_input, cost.usd_per_million_output), 2e6 * cost.params
    if unit == "usd":
        return max(prices) / flops if flops else math.inf
    return flops / min(prices) if min(prices) else math.inf


def used_by(request: ResolvedRequest, bill: Bill | None) -> Amounts:
    """What quotas are charged. A hosted model may work unseen, so with no report its reservation counts."""
    if bill is None or request.is_preview:
        return {}
    usd, flops, tokens = bill.used.usd, bill.used.flops, bill.prompt_tokens + bill.completion_tokens
    for call in bill.candidates:
        failed_at_once = (
            call.status == "failed" and not call.completion_tokens and call.seconds < MAX_TURNING_AWAY_S
        )
        member = request.pool.members[call.model]
        if call.estimated and member.provider.dialect.hosted and not failed_at_once:
            usd += call.cost.usd - call.used.usd
            flops += call.cost.flops - call.used.flops
            tokens += max(0, call.max_tokens + uncapped_thinking(member) - call.completion_tokens)
    return {"usd": usd, "flops": flops, "tokens": tokens}


@dataclass(slots=True, eq=False)
class Hold:
    """What one request has set aside of each of its key's quotas."""

    key: str
    amounts: Amounts
    accounts: Sequence[Account]
    needs: QuotaNeeds

    def take(self) -> None:
        for account in self.accounts:
            account.add_hold(self.amounts[account.window.unit])

    def settle(self, used: Amounts) -> None:
        for account in self.accounts:
            account.settle(self.amounts[account.window.unit], used.get(account.window.unit, 0.0))


@dataclass(slots=True, eq=False)
class Waiter:
    """A request that waits for a hold."""

    needs: QuotaNeeds
    granted: asyncio.Future[Hold]
    since: float = field(default_factory=time.time)
    claim: Hold | None = None  # written to the database, and not yet known to fit


class KeyQueue:
    """One key's accounts and holds in this process, and its waiting requests in order of arrival."""

    def __init__(self, key: str) -> None:
        self.key = key
        self.quotas: Sequence[Quota] = ()
        self.accounts: dict[Window, Account] = {}
        self.waiters: list[Waiter] = []
        self.holds: set[Hold] = set()
        self.recent: deque[tuple[Amounts, int]] = deque(maxlen=NUM_RECENT)  # use, and longest answer
        self._current: list[Account] = []
        self._contended_at = -math.inf

    def claim(self, now: float) -> None:
        """Make claims for the waiting requests that fit, by the other replicas' last known totals."""
        self._open_windows(now)
        self.waiters = [each for each in self.waiters if not each.granted.done()]
        if self.waiters and (
            len(self.waiters) > 1 or any(each.held + each.others.held for each in self._current)
        ):
            self._contended_at = now
        turn_ends = min(each.others.waiting_since for each in self._current) + MAX_QUEUE_JUMP_S
        longest = max((num_tokens for _, num_tokens in self.recent), default=0)
        for waiter in self.waiters:
            if waiter.since > turn_ends or (amounts := self._amounts_for(waiter, longest, now)) is None:
                return
            waiter.claim = Hold(self.key, amounts, self._current, waiter.needs)
            waiter.claim.take()

    def decide(self, now: float) -> None:
        """After an exchange: grant the claims that still fit, and refuse the requests that never can."""
        claims = self.withdraw_claims()
        for waiter, hold in claims:
            # A claim that took all that was free must fit again, however the sums round.
            fits = all(
                hold.amounts[each.window.unit] <= each.free + 1e-15 * each.limit for each in hold.accounts
            )
            if fits and not waiter.granted.done():
                waiter.granted.set_result(self._grant(hold))
        for waiter in self.waiters:
            if not waiter.granted.done() and (refusal := self._error_for(waiter, now)):
                waiter.granted.set_exception(refusal)
        self.waiters = [each for each in self.waiters if not each.granted.done()]

    def withdraw_claims(self) -> list[tuple[Waiter, Hold]]:
        claims = [(waiter, waiter.claim) for waiter in self.waiters if waiter.claim]
        for waiter, hold in claims:
            hold.settle({})
            waiter.claim = None
        return claims

    def forfeit(self, account: Account) -> float:
        """What is charged to the account if this process dies now."""
        unit, holds = account.window.unit, [*self.holds, *(each.claim for each in self.waiters if each.claim)]
        worst_case = sum(
            min(hold.amounts[unit], hold.needs.worst_case()[unit])
            for hold in holds
            if account in hold.accounts
        )
        dearest_recent = max((used.get(unit, 0.0) for used, _ in self.recent), default=0.0)
        return account.forfeit(worst_case, dearest_recent or None)

    def _open_windows(self, now: float) -> None:
        self._current = []
        for quota in self.quotas:
            window = Window(self.key, quota.unit, quota.per, end_of(quota.per, now))
            self._current.append(self.accounts.setdefault(window, Account(window, quota.amount)))
            self._current[-1].limit = quota.amount

    def _amounts_for(self, waiter: Waiter, longest: int, now: float) -> Amounts | None:
        needs, waited_s = waiter.needs, now - waiter.since
        usual = 2 * (
            longest if longest and waited_s > USUAL_ANSWER_WAIT_S else max(longest, needs.usual_tokens)
        )
        amounts: Amounts = {}
        for account in self._current:
            unit, cap = account.window.unit, needs.cap(account.window.unit)
            offer: float | None = cap
            if account.free < 2 * len(self.waiters) * cap:
                if account.left < needs.least(unit):
                    return None
                modest = needs.room_for(min(usual, needs.whole_tokens), unit)
                whole = needs.room_for(needs.whole_tokens, unit)
                wanted = modest if waited_s > WHOLE_ANSWER_WAIT_S else whole
                need = Need(cap, unit == needs.named_unit, wanted, modest)
                offer = account.offer(need, len(self.waiters), now < self._contended_at + CONTENTION_MEMORY_S)
            if offer is None:
                return None
            amounts[unit] = min(offer, amounts.get(unit, math.inf))
        return amounts

    def _grant(self, hold: Hold) -> Hold:
        """Turn a claim into a hold. A quota of requests is charged at once, since that never comes back."""
        counted = [each for each in hold.accounts if each.window.unit == "requests"]
        for account in counted:
            account.used += not hold.needs.is_preview
        hold.accounts = [each for each in hold.accounts if each not in counted]
        hold.take()
        self.holds.add(hold)
        return hold

    def _error_for(self, waiter: Waiter, now: float) -> QuotaExceededError | None:
        spent = [each for each in self._current if each.left < waiter.needs.least(each.window.unit)]
        if spent:
            account = max(spent, key=lambda each: each.window.ends_at)
            return _exceeded(account, waiter.needs.least(account.window.unit), now)
        if now - waiter.since > waiter.needs.max_wait_s:
            return QuotaBusyError(
                "Requests in progress hold what is left of this API key's quota; retry.", retry_after_s=1
            )
        return None


def _exceeded(account: Account, needed: float, now: float) -> QuotaExceededError:
    _, unit, per, ends_at = account.window
    resets_at = f"{datetime.fromtimestamp(ends_at, UTC):%Y-%m-%dT%H:%M:%SZ}"
    state = "is used up" if account.left <= 0 else f"has {account.left:.3g} left, too little for this request"
    return QuotaExceededError(
        f"This API key's quota of {account.limit:g} {unit} per {per} {state}. It renews at {resets_at}.",
        unit=unit,
        per=per,
        needed=needed,
        resets_at=resets_at,
        retry_after_s=max(1, math.ceil(ends_at - now)),
    )


class QuotaKeeper:
    """Grants and settles holds, and keeps this process's share of each quota current in the database."""

    def __init__(self, database: Database, hold_expiry_s: float) -> None:
        self.hold_expiry_s = hold_expiry_s
        self._database = database
        self._process, self._serial = secrets.token_hex(8), 0
        self._queues: dict[str, KeyQueue] = {}
        self._written: dict[Window, tuple[dict[str, Any], float]] = {}  # the latest share, and when
        self._urgent, self._changed = asyncio.Event(), asyncio.Event()
        self._lock = asyncio.Lock()
        self.is_down = False

    async def hold(self, key: str, quotas: Sequence[Quota], needs: QuotaNeeds) -> Hold:
        """Wait for a hold on the key's quotas. Raises QuotaExceededError or DatabaseUnavailableError."""
        if self.is_down:
            raise DatabaseUnavailableError
        queue = self._queues.get(key) or self._queues.setdefault(key, KeyQueue(key))
        waiter = Waiter(needs, asyncio.get_running_loop().create_future())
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
        queue.holds.remove(hold)
        hold.settle(used)
        if longest_answer:
            queue.recent.append((used, longest_answer))
        if queue.waiters:
            self._urgent.set()
        self._changed.set()

    async def run(self) -> None:
        while True:
            has_holds = any(queue.holds for queue in self._queues.values())
            # Even with none, a claim that was withdrawn may still stand in the database.
            await wait_at_most(WATCH_HOLDS_S if has_holds else RETRY_S, self._changed)
            # With jitter, so that two replicas whose claims collided do not collide again.
            await wait_at_most(random.uniform(POLL_S / 4, POLL_S), self._urgent)
            self._urgent.clear()
            self._changed.clear()
            await self.flush()
            if self.is_down:
                await asyncio.sleep(RETRY_S)
            if self.is_down or any(queue.waiters for queue in self._queues.values()):
                self._changed.set()

    async def flush(self) -> None:
        """Write this process's shares, and decide on the requests that wait."""
        # A claim that is written must be decided, even if the caller is cancelled.
        await asyncio.shield(self._exchange())

    def unwritten_shares(self) -> list[dict[str, Any]]:
        """The shares that the database may not have, for the spool at shutdown."""
        self.is_down |= self._lock.locked()
        return self._shares(time.time())

    async def _exchange(self) -> None:
        async with self._lock:
            now = time.time()
            asking = {key: queue for key, queue in self._queues.items() if queue.waiters}
            for queue in asking.values():
                queue.claim(now)
            shares = self._shares(now)
            if not (shares or asking or self.is_down):
                return
            keys = list(self._queues if self.is_down else asking)
            job = partial(quota_shares.exchange, process=self._process, shares=shares, keys=keys, now=now)
            watchdog = asyncio.get_running_loop().call_later(MAX_EXCHANGE_S, self._fail_waiters)
            try:
                others = await self._database.run_urgently(job)
            except ModiError:
                self._fail_waiters()
                return
            finally:
                watchdog.cancel()
            self.is_down = False
            for queue in asking.values():
                for window, account in queue.accounts.items():
                    account.others = others.get(window, Standing())
                queue.decide(now)

    def _fail_waiters(self) -> None:
        self.is_down = True
        for queue in self._queues.values():
            queue.withdraw_claims()
            for waiter in queue.waiters:
                if not waiter.granted.done():
                    waiter.granted.set_exception(DatabaseUnavailableError())
            queue.waiters = []

    def _shares(self, now: float) -> list[dict[str, Any]]:
        self._serial += 1
        stamp = {
            "process": self._process,
            "serial": self._serial,
            "written_at": now,
            "expires_at": now + self.hold_expiry_s,
        }
        return [share | stamp for queue in self._queues.values() for share in self._shares_of(queue, now)]

    def _shares_of(self, queue: KeyQueue, now: float) -> Iterator[dict[str, Any]]:
        """The rows to write: those that changed or must be renewed, and all after a failure."""
        waiting_since = next((each.since for each in queue.waiters if not each.claim), None)
        for window, account in list(queue.accounts.items()):
            forfeit = queue.forfeit(account) if account.held else 0.0
            share = {
                "used": account.used,
                "held": account.held,
                "forfeit": forfeit,
                "waiting_since": waiting_since,
            }
            written, written_at = self._written.get(window, ({}, now))
            # Holds are renewed several times before they would expire.
            must_renew = account.held and now - written_at > min(5.0, self.hold_expiry_s / 5)
            if self.is_down or share != written or must_renew or waiting_since:
                self._written[window] = share, now
                yield window._asdict() | share
            elif window.ends_at <= now and not account.num_holds:
                del queue.accounts[window], self._written[window]


class QuotaAccounting(AccountingHooks):
    """The engine's accounting hooks: they hold and settle each request's quotas."""

    def __init__(self, keeper: QuotaKeeper) -> None:
        self._keeper = keeper
        self._holds: dict[str, Hold] = {}  # by record id

    async def hold(self, request: ResolvedRequest, quote: Quote) -> Limit:
        if not (request.key and request.quotas):
            return quote.limit
        hold = await self._keeper.hold(request.key.name, request.quotas, QuotaNeeds(request, quote))
        self._holds[request.record_id] = hold
        return hold.needs.limit_within(hold.amounts)

    def start(self, state: RequestState) -> None:
        if hold := self._holds.get(state.request.record_id):
            hold.needs.state = state

    def record(self, request: ResolvedRequest, bill: Bill | None) -> None:
        if hold := self._holds.pop(request.record_id, None):
            lengths = [each.completion_tokens for each in bill.candidates] if bill else []
            self._keeper.settle(hold, used_by(request, bill), max(lengths, default=0))
