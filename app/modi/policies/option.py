"""A model that could be asked one prompt."""

from dataclasses import dataclass
from functools import cached_property

from modi.budget.cost import Cost, CostModel
from modi.budget.limits import Limit, Price
from modi.policies.forecast import Forecast
from modi.signals.self_check import SELF_CHECK


@dataclass(frozen=True, eq=False)
class ModelOption:
    """A `cost` is in FLOPs and money. A `price` is one number, in the unit of the request's limit."""

    model: str
    cost: CostModel
    forecast: Forecast
    prompt_tokens: int  # counted, or else a typical count
    max_prompt_tokens: int  # counted, or else an upper bound
    min_tokens: int
    max_tokens: int  # what the request and the model's context allow
    margin: int = 0  # tokens reserved beyond the cap
    limit: Limit = Limit("flops", 1)  # only its units count  # noqa: RUF009

    @cached_property
    def price(self) -> Price:
        """What a call reserves, by its cap."""
        return Price(self.cost, self.max_prompt_tokens, self.limit, self.margin)

    @property
    def min_price(self) -> float:
        return self.price(self.min_tokens)

    @property
    def expected_tokens(self) -> int:
        return self.clamp(self.forecast.length.mean)

    @property
    def expected_price(self) -> float:
        """What a call will probably be billed."""
        return self.limit.weigh(self.cost.of(self.prompt_tokens, self.expected_tokens))

    @property
    def fitting_price(self) -> float:
        """What a call must reserve for an answer of the expected length."""
        return self.price(self.expected_tokens)

    def price_at(self, quantile: float) -> float:
        """What a call must reserve for an answer at that quantile of its forecast length."""
        return self.price(self.clamp(self.forecast.length.quantile(quantile)))

    def self_check_cost(self, num_tokens: float) -> Cost:
        """What the self-check of an answer of that length will probably be billed."""
        return self.cost.of(
            self.prompt_tokens + num_tokens + SELF_CHECK.question_tokens, SELF_CHECK.max_tokens
        )

    def worst_case(self, max_tokens: int) -> Cost:
        return self.cost.of(self.max_prompt_tokens, max_tokens + self.margin)

    def num_tokens_for(self, max_tokens: int) -> int:
        """The most that a call reads and writes."""
        return self.max_prompt_tokens + max_tokens + self.margin

    def clamp(self, num_tokens: float) -> int:
        return max(self.min_tokens, round(min(num_tokens, self.max_tokens)))

    def tokens_within(self, amount: float) -> int:
        return self.price.tokens_within(amount, self.max_tokens)


# Calls to make, each with its `max_tokens`. That much is reserved, and what is not used comes back.
Caps = dict[ModelOption, int]
