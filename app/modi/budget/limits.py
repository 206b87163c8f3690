"""A hard cap, and what a cost weighs against it."""

import math
from dataclasses import dataclass, replace

from modi.budget.cost import Cost, Unit


@dataclass(frozen=True, slots=True)
class Limit:
    """A hard cap in one unit, and optionally a second cap in the other (an API key's maximum)."""

    unit: Unit
    amount: float
    other_amount: float = math.inf
    max_tokens: float = math.inf  # of all calls together, under a quota in tokens
    is_rationed: bool = False  # a quota gave less than was asked for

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
