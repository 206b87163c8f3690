"""One request's hard cap and its accounts. No work starts without a reservation from here."""

import math
from dataclasses import dataclass, replace
from typing import Literal

from modi.core.cost import FREE, Cost, Unit, total

Account = Literal["predictor", "models", "fuser"]

# Sums made in another order round differently. The first keeps them inside a limit. The second, which
# outweighs it, widens a limit that must pay for a given cost.
ROUNDING_ALLOWANCE, HEADROOM = 1e-12, 1 + 1e-9


@dataclass(frozen=True, slots=True)
class Limit:
    """A hard cap in one unit, and optionally a second cap in the other (an API key's maximum)."""

    unit: Unit
    amount: float
    other_amount: float = math.inf
    max_tokens: float = math.inf  # of all calls together, under a quota in tokens
    is_rationed: bool = False  # a quota gave less than was asked for

    @property
    def spendable(self) -> float:
        return self.amount * (1 - ROUNDING_ALLOWANCE)

    def weigh(self, cost: Cost) -> float:
        """A cost as one number in the limit's unit: by whichever cap it uses up faster."""
        if self.other_amount == math.inf:
            return cost.flops if self.unit == "flops" else cost.usd
        own, other = cost if self.unit == "flops" else reversed(cost)
        return max(own, other * (self.amount / self.other_amount))

    def allows(self, cost: Cost) -> bool:
        own, other = cost if self.unit == "flops" else reversed(cost)
        return own <= self.amount and other <= self.other_amount

    def tightened(self, unit: Unit, amount: float) -> "Limit":
        if unit == self.unit:
            return replace(self, amount=min(self.amount, amount))
        return replace(self, other_amount=min(self.other_amount, amount))


@dataclass(slots=True, eq=False)
class Reservation:
    """Counts at its worst case until it is settled, so work that is broken off stays paid for."""

    account: Account
    cost: Cost  # never below what the work really cost
    used: Cost  # the best estimate of that

    def settle(self, cost: Cost, used: Cost | None = None) -> None:
        self.cost, self.used = cost, cost if used is None else used

    def release(self) -> None:
        self.settle(FREE)


class Ledger:
    def __init__(self, limit: Limit) -> None:
        self.limit = limit
        self._reservations: list[Reservation] = []

    def reserve(self, account: Account, worst_case: Cost) -> Reservation | None:
        """Authorise work that costs at most `worst_case`, or return None if that could pass the limit."""
        if not self.limit.allows(total([entry.cost for entry in self._reservations] + [worst_case])):
            return None
        reservation = Reservation(account, worst_case, worst_case)
        self._reservations.append(reservation)
        return reservation

    def spent(self, account: Account | None = None) -> Cost:
        """Settled costs plus open reservations."""
        return total([entry.cost for entry in self._reservations if account in (None, entry.account)])

    def used(self) -> Cost:
        return total([entry.used for entry in self._reservations])

    @property
    def remaining(self) -> float:
        """What can still be reserved, in the limit's unit."""
        return max(0.0, self.limit.spendable - self.limit.weigh(self.spent()))

    @property
    def overshoot(self) -> float:
        """Above zero only after a worker used more than it was allowed."""
        spent = self.spent()
        return 0.0 if self.limit.allows(spent) else max(0.0, self.limit.weigh(spent) - self.limit.amount)
