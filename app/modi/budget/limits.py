"""A hard cap, and what a call costs against it."""

import math
from dataclasses import dataclass, replace

from modi.budget.cost import Cost, CostModel, Unit


@dataclass(frozen=True, slots=True)
class Limit:
    """A hard cap in one unit, and optionally a second cap in the other (an API key's maximum)."""

    unit: Unit
    amount: float
    other_amount: float = math.inf
    max_tokens: float = math.inf  # of all calls together, under a quota in tokens
    is_rationed: bool = False  # a quota gave less than was asked for

    @property
    def weights(self) -> Cost:
        """What one FLOP and one dollar count for in the limit's own unit."""
        other = self.amount / self.other_amount
        return Cost(1.0, other) if self.unit == "flops" else Cost(other, 1.0)

    def weigh(self, cost: Cost) -> float:
        """A cost as one number in the limit's unit: by whichever cap it uses up faster."""
        if self.other_amount == math.inf:
            return cost.flops if self.unit == "flops" else cost.usd
        weights = self.weights
        return max(cost.flops * weights.flops, cost.usd * weights.usd)

    def allows(self, cost: Cost) -> bool:
        own, other = cost if self.unit == "flops" else reversed(cost)
        return own <= self.amount and other <= self.other_amount

    def tightened(self, unit: Unit, amount: float) -> "Limit":
        if unit == self.unit:
            return replace(self, amount=min(self.amount, amount))
        return replace(self, other_amount=min(self.other_amount, amount))


class Price:
    """What a call on a known prompt costs, in a limit's unit, by the length of its answer."""

    __slots__ = ("curves",)

    def __init__(self, model: CostModel, prompt_tokens: int, limit: Limit, margin: int = 0) -> None:
        weights, prompt = limit.weights, model.at_most(prompt_tokens, margin)
        attention = model.layers * model.hidden_size
        flops = (prompt.flops, 2 * model.params + attention * (2 * (prompt_tokens + margin) + 1), attention)
        usd = (prompt.usd, model.for_prompt(prompt_tokens).usd_per_million_output / 1e6, 0.0)
        # Each capped unit gives a curve a + b·n + c·n²; the price is the higher one.
        self.curves = [
            (a * weight, b * weight, c * weight)
            for (a, b, c), weight in ((flops, weights.flops), (usd, weights.usd))
            if weight
        ]

    def __call__(self, num_tokens: float) -> float:
        price = 0.0
        for a, b, c in self.curves:
            price = max(price, a + (b + c * num_tokens) * num_tokens)
        return price

    def tokens_within(self, amount: float, max_tokens: int) -> int:
        """The longest answer, up to `max_tokens`, that `amount` pays for; 0 if it pays for none."""
        longest = float(max_tokens)
        for a, b, c in self.curves:
            if a > amount:
                return 0
            if a + (b + c * longest) * longest > amount:
                left = amount - a
                longest = 2 * left / (b + math.sqrt(b * b + 4 * c * left))
        # The root is only accurate to rounding, and an amount is often exactly some length's price.
        num_tokens = min(int(longest) + 1, max_tokens)
        while num_tokens and self(num_tokens) > amount:
            num_tokens -= 1
        return num_tokens
