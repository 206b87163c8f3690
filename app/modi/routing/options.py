"""The models that a request could ask: what is expected of each, and how a budget is shared among them."""

import math
from bisect import bisect_right
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from statistics import NormalDist

from modi.core.cost import Cost, CostModel
from modi.core.ledger import Limit

_NORMAL = NormalDist()


@dataclass(slots=True)
class Length:
    """An answer's length in tokens, as a log-normal distribution."""

    median: float
    sigma: float = 0.5

    @property
    def mean(self) -> float:
        return self.median * math.exp(self.sigma**2 / 2)

    def deviations(self, num_tokens: float) -> float:
        """By how many standard deviations that length is above the median."""
        return math.log(max(num_tokens, 1) / self.median) / self.sigma

    def chance_within(self, num_tokens: float) -> float:
        return _NORMAL.cdf(self.deviations(num_tokens)) if num_tokens > 0 else 0.0

    def quantile(self, q: float) -> float:
        return self.median * math.exp(self.sigma * _NORMAL.inv_cdf(q))


@dataclass(slots=True)
class Forecast:
    quality: float  # of a whole answer, from 0 to 1
    length: Length


@dataclass(slots=True)
class Prediction:
    forecasts: Mapping[str, Forecast]  # for every model of the pool
    from_router: bool = False
    error: float = 0.0  # by how much a model's forecasts may be off on average, for want of records
    unknown: frozenset[str] = frozenset()  # the router does not know them, so their forecasts are priors
    judged_by_logprobs: frozenset[str] = frozenset()  # training read those of these models' answers


def prior_quality(params: float) -> float:
    """Rises with size: about 0.3 at 100 million parameters, 0.6 at 8 billion, 0.75 at 70 billion."""
    return 1 / (1 + math.pow(2e9 / params, 0.3))


def prior_forecast(quality: float, nominal_tokens: int) -> Forecast:
    """The forecast for a model that no router knows; its mean length is the nominal one."""
    return Forecast(quality, Length(nominal_tokens / Length(1).mean))


@dataclass(slots=True, eq=False)
class ModelOption:
    """A `cost` is in FLOPs and money. A `price` is one number, in the unit of the request's limit."""

    model: str
    cost: CostModel
    forecast: Forecast  # the latest
    prompt_tokens: int  # counted, or else a typical count
    max_prompt_tokens: int  # counted, or else an upper bound
    min_tokens: int
    max_tokens: int  # what the request and the model's context allow
    margin: int = 0  # tokens reserved beyond the cap
    limit: Limit = Limit("flops", 1)  # only its units count  # noqa: RUF009
    min_cost: Cost = field(init=False)  # what a call for the shortest answer reserves
    max_cost: Cost = field(init=False)  # and one for the longest

    def __post_init__(self) -> None:
        self.min_cost = self.worst_case(self.min_tokens)
        self.max_cost = self.worst_case(max(self.max_tokens, self.min_tokens))

    def worst_case(self, max_tokens: float) -> Cost:
        """What a call with that cap reserves."""
        return self.cost.at_most(self.max_prompt_tokens, max_tokens + self.margin)

    def price(self, max_tokens: float) -> float:
        return self.limit.weigh(self.worst_case(max_tokens))

    def likely_price(self, num_tokens: float, more_prompt_tokens: int = 0) -> float:
        """What an answer of that length will probably be billed."""
        return self.limit.weigh(self.cost.of(self.prompt_tokens + more_prompt_tokens, num_tokens))

    @property
    def min_price(self) -> float:
        return self.limit.weigh(self.min_cost)

    @property
    def max_price(self) -> float:
        return self.limit.weigh(self.max_cost)

    @property
    def expected_tokens(self) -> int:
        return self.clamp(self.forecast.length.mean)

    @property
    def expected_price(self) -> float:
        return self.likely_price(self.expected_tokens)

    @property
    def fitting_price(self) -> float:
        """What a call must reserve for an answer of the expected length."""
        return self.price(self.expected_tokens)

    def price_at(self, quantile: float) -> float:
        """What a call must reserve for an answer at that quantile of its forecast length."""
        return self.price(self.clamp(self.forecast.length.quantile(quantile)))

    def num_tokens_for(self, max_tokens: int) -> int:
        """The most that a call reads and writes."""
        return self.max_prompt_tokens + max_tokens + self.margin

    def clamp(self, num_tokens: float) -> int:
        return max(self.min_tokens, round(min(num_tokens, self.max_tokens)))

    def tokens_within(self, amount: float) -> int:
        """The longest answer that `amount` pays for; 0 if it pays for none."""
        if self.max_price <= amount:
            return self.max_tokens
        return bisect_right(range(1, self.max_tokens + 1), amount, key=self.price)


# Calls to make, each with its `max_tokens`. That much is reserved, and what is not used comes back.
Caps = dict[ModelOption, int]


def allot(options: Sequence[ModelOption], budget: float) -> Caps:
    """Give every model the same multiple of its expected length, as large as the budget allows.

    Returns nothing if the budget does not cover the shortest answer from each.
    """
    if not options or math.fsum(option.min_price for option in options) > budget:
        return {}
    if len(options) == 1:
        return {options[0]: options[0].tokens_within(budget)}
    if math.fsum(option.max_price for option in options) <= budget:
        return {option: option.max_tokens for option in options}

    def caps_at(multiple: float) -> Caps:
        return {option: option.clamp(multiple * option.expected_tokens) for option in options}

    def fits(multiple: float) -> bool:
        return math.fsum([option.price(cap) for option, cap in caps_at(multiple).items()]) <= budget

    low, high = (1.0, 2.0) if fits(1.0) else (0.0, 1.0)
    while fits(high):
        low, high = high, high * 4
    for _ in range(7):
        middle = (low + high) / 2
        low, high = (middle, high) if fits(middle) else (low, middle)
    return caps_at(low)


# The most that leaving room may add to the chance of the call's own answer being cut.
MAX_ADDED_RISK = 0.02


def cap_leaving_room(
    option: ModelOption, cap: int, others: Sequence[ModelOption], budget: float, knows_lengths: bool
) -> int:
    """Lowers a lone call's `cap` to leave room for a fallback, since a broken call keeps its reservation.

    The fallback is the best one that hardly endangers the answer.
    Priors know no lengths, so with them the cheapest one gets room unless the answer would probably be cut.
    """
    best = max(others or [option], key=lambda each: each.forecast.quality)
    if option.price(cap) + best.max_price <= budget:
        return cap
    chance_within = option.forecast.length.chance_within
    least_chance, loosest = chance_within(cap) - MAX_ADDED_RISK, 0
    # With no other model, the fallback is a second try.
    for fallback in sorted(others or [option], key=lambda each: -each.forecast.quality):
        shared = min(cap, _cap_beside(option, fallback, budget))
        if shared and chance_within(shared) >= least_chance:
            return shared
        loosest = max(loosest, shared)
    return loosest if others and not knows_lengths and chance_within(loosest) >= 0.5 else cap


def _cap_beside(option: ModelOption, fallback: ModelOption, budget: float) -> int:
    """Its cap if both get the same multiple of their expected lengths; 0 if both do not fit."""
    if option.min_price + fallback.min_price > budget:
        return 0
    own, other = (each.fitting_price - each.price(0) for each in (option, fallback))
    for_answers = budget - option.price(0) - fallback.price(0)
    share = fallback.price(0) + (for_answers * other / (own + other) if other else 0.0)
    kept = max(fallback.min_price, min(share, fallback.max_price))
    return max(option.min_tokens, option.tokens_within(budget - kept))
