"""The requests of one key that wait for a hold, in order of arrival."""

import asyncio
import math
import time
from collections import deque
from collections.abc import Sequence
from dataclasses import dataclass, field
from datetime import UTC, datetime

from modi.budget.periods import end_of
from modi.budget.quotas import Account, Amounts, Need, QuotaUnit, Window
from modi.config import Quota
from modi.errors import QuotaBusyError, QuotaExceededError
from modi.server.teams.demand import Demand

# A request waits this long for room for a whole answer, and then this long for room for a usual one.
WHOLE_ANSWER_WAIT_S, USUAL_ANSWER_WAIT_S = 1.0, 4.0
# A replica lets the others go first once one of their requests has waited this much longer than its own.
MAX_OVERTAKING_S = 1.0
SHARED_FOR_S = 600.0
NUM_RECENT = 200


@dataclass(slots=True, eq=False)
class Hold:
    key: str
    amounts: Amounts
    accounts: Sequence[Account]

    def take(self) -> None:
        for account in self.accounts:
            account.add_hold(self.amounts[account.window.unit])

    def settle(self, used: Amounts) -> None:
        for account in self.accounts:
            account.settle(self.amounts[account.window.unit], used.get(account.window.unit, 0.0))


@dataclass(slots=True, eq=False)
class Waiter:
    demand: Demand
    granted: asyncio.Future[Hold]
    since: float = field(default_factory=time.time)
    claim: Hold | None = None  # written to the database, and not yet known to fit


class KeyQueue:
    def __init__(self, key: str) -> None:
        self.key = key
        self.quotas: Sequence[Quota] = ()
        self.accounts: dict[Window, Account] = {}
        self.waiters: list[Waiter] = []
        self.recent: deque[tuple[Amounts, int]] = deque(maxlen=NUM_RECENT)  # use, and longest answer
        self._current: list[Account] = []
        self._overlapped_at = -math.inf

    def claim(self, now: float) -> None:
        """Claim for as many as fit, going by what the other replicas were last seen to hold."""
        self._open_windows(now)
        self.waiters = [each for each in self.waiters if not each.granted.done()]
        if self.waiters and (
            len(self.waiters) > 1 or any(each.held + each.others.held for each in self._current)
        ):
            self._overlapped_at = now
        turn_ends = min(each.others.waiting_since for each in self._current) + MAX_OVERTAKING_S
        longest = max((num_tokens for _, num_tokens in self.recent), default=0)
        for waiter in self.waiters:
            if waiter.since > turn_ends or (amounts := self._offer(waiter, longest, now)) is None:
                return
            waiter.claim = Hold(self.key, amounts, self._current)
            waiter.claim.take()

    def decide(self, now: float) -> None:
        """With the others' shares just read: grant the claims that fit, and refuse who cannot be served."""
        claims = self.withdraw_claims()
        for waiter, hold in claims:
            # A claim that took all that was free must fit again, however the sums round.
            fits = all(
                hold.amounts[each.window.unit] <= each.free + 1e-15 * each.limit for each in hold.accounts
            )
            if fits and not waiter.granted.done():
                waiter.granted.set_result(self._grant(hold))
        for waiter in self.waiters:
            if not waiter.granted.done() and (refusal := self._refusal(waiter, now)):
                waiter.granted.set_exception(refusal)
        self.waiters = [each for each in self.waiters if not each.granted.done()]

    def withdraw_claims(self) -> list[tuple[Waiter, Hold]]:
        claims = [(waiter, waiter.claim) for waiter in self.waiters if waiter.claim]
        for waiter, hold in claims:
            hold.settle({})
            waiter.claim = None
        return claims

    def dearest_recent(self, unit: QuotaUnit) -> float | None:
        return max((used.get(unit, 0.0) for used, _ in self.recent), default=0.0) or None

    def _open_windows(self, now: float) -> None:
        self._current = []
        for quota in self.quotas:
            window = Window(self.key, quota.unit, quota.per, end_of(quota.per, now))
            self._current.append(self.accounts.setdefault(window, Account(window, quota.amount)))
            self._current[-1].limit = quota.amount

    def _offer(self, waiter: Waiter, longest: int, now: float) -> Amounts | None:
        demand, waited_s = waiter.demand, now - waiter.since
        usual = 2 * (
            longest if longest and waited_s > USUAL_ANSWER_WAIT_S else max(longest, demand.usual_tokens)
        )
        amounts: Amounts = {}
        for account in self._current:
            unit, cap = account.window.unit, demand.cap(account.window.unit)
            offer: float | None = cap
            if account.free < 2 * len(self.waiters) * cap:
                if account.left < demand.least(unit):
                    return None
                modest = demand.room_for(min(usual, demand.whole_tokens), unit)
                whole = demand.room_for(demand.whole_tokens, unit)
                need = Need(
                    cap,
                    unit == demand.named_unit,
                    modest if waited_s > WHOLE_ANSWER_WAIT_S else whole,
                    modest,
                )
                offer = account.offer(need, len(self.waiters), now < self._overlapped_at + SHARED_FOR_S)
            if offer is None:
                return None
            amounts[unit] = min(offer, amounts.get(unit, math.inf))
        return amounts

    @staticmethod
    def _grant(hold: Hold) -> Hold:
        """A request counts as used at once, so that nobody waits for it to come back."""
        counted = [each for each in hold.accounts if each.window.unit == "requests"]
        for account in counted:
            account.used += 1
        hold.accounts = [each for each in hold.accounts if each not in counted]
        hold.take()
        return hold

    def _refusal(self, waiter: Waiter, now: float) -> QuotaExceededError | None:
        spent = [each for each in self._current if each.left < waiter.demand.least(each.window.unit)]
        if spent:
            return _exceeded(max(spent, key=lambda each: each.window.ends_at), now)
        if now - waiter.since > waiter.demand.max_wait_s:
            return QuotaBusyError(
                "Requests in progress hold what is left of this API key's quota; retry.", retry_after_s=1
            )
        return None


def _exceeded(account: Account, now: float) -> QuotaExceededError:
    _, unit, per, ends_at = account.window
    resets_at = f"{datetime.fromtimestamp(ends_at, UTC):%Y-%m-%dT%H:%M:%SZ}"
    state = "is used up" if account.left <= 0 else f"has {account.left:.3g} left, too little for this request"
    return QuotaExceededError(
        f"This API key's quota of {account.limit:g} {unit} per {per} {state}. It renews at {resets_at}.",
        unit=unit,
        per=per,
        resets_at=resets_at,
        retry_after_s=max(1, math.ceil(ends_at - now)),
    )
