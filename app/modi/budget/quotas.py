"""The arithmetic of a quota: its calendar periods, what is left, and how much a request may hold."""

import math
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from typing import Literal, NamedTuple

Period = Literal["minute", "hour", "day", "week", "month"]
QuotaUnit = Literal["usd", "flops", "tokens", "requests"]
Amounts = dict[QuotaUnit, float]

# Sums made in another order must not tip a bill over its quota.
ROUNDING_ALLOWANCE = 1e-12
# Up to this share of the quota, the calls of a process that died are charged at their worst case.
WORST_CASE_SHARE = 0.02
DAY_S = 86400
_SECONDS = {"minute": 60, "hour": 3600, "day": DAY_S, "week": 7 * DAY_S}
_A_MONDAY = 4 * DAY_S


def end_of(period: Period, now: float) -> int:
    """When the period that holds `now` ends, as a Unix time. Weeks begin on Monday."""
    if period == "month":
        first = datetime.fromtimestamp(now, UTC).replace(day=1, hour=0, minute=0, second=0, microsecond=0)
        return int((first + timedelta(days=31)).replace(day=1).timestamp())
    length = _SECONDS[period]
    return int((now - _A_MONDAY) // length + 1) * length + _A_MONDAY


class Window(NamedTuple):
    """One period of one quota."""

    key: str
    unit: QuotaUnit
    per: Period
    ends_at: int


class Standing(NamedTuple):
    """What some processes have used and hold of a window."""

    used: float = 0.0
    held: float = 0.0
    waiting_since: float = math.inf  # of their request that has waited longest


class Need(NamedTuple):
    """What a request asks of one quota."""

    cap: float  # it cannot use more
    is_named: bool  # the caller chose that cap
    enough: float  # it would rather wait than start with less
    modest: float  # room for longer answers than this key has had lately


@dataclass(slots=True, eq=False)
class Account:
    """One process's view of one window."""

    window: Window
    limit: float
    others: Standing = Standing()  # noqa: RUF009
    used: float = 0.0
    held: float = 0.0
    num_holds: int = 0

    @property
    def left(self) -> float:
        """Not used yet, though requests in progress may hold it."""
        return self.limit - self.used - self.others.used

    @property
    def free(self) -> float:
        return self.left - self.held - self.others.held

    def add_hold(self, amount: float) -> None:
        self.held, self.num_holds = self.held + amount, self.num_holds + 1

    def settle(self, amount: float, used: float = 0.0) -> None:
        self.used, self.num_holds = self.used + used, self.num_holds - 1
        self.held = self.held - amount if self.num_holds else 0.0

    def offer(self, need: Need, num_waiting: int, is_shared: bool) -> float | None:
        """What the next request may hold, or None if it should wait for others to settle.

        A cap is often a hundred times what is used, so where requests overlap none takes all that is free.
        """
        free, enough = self.free, min(need.cap, need.enough, self.left)
        if is_shared:
            enough = min(enough, max(need.modest, self.left / 2))
        if free < enough:
            return None
        wanted = need.cap if need.is_named and not is_shared else max(enough, free / (2 * num_waiting))
        return min(need.cap, wanted, free)

    def forfeit(self, worst_case: float, dearest_recent: float | None) -> float:
        """What is charged if this process dies now, where its calls can have cost `worst_case`.

        The calls end with it, so a large sum is cut to twice the dearest recent request for each hold.
        """
        likely = math.inf if dearest_recent is None else 2 * dearest_recent * self.num_holds
        return min(self.held, worst_case, max(WORST_CASE_SHARE * self.limit, likely))
