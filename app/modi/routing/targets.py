"""Turns a request's target into an operating point, and holds a cost target against what was spent."""

import math
from collections.abc import Callable, Hashable, Mapping
from dataclasses import dataclass, field
from functools import partial
from typing import NamedTuple

import numpy as np
from cachetools import LRUCache

from modi.core.answer import Answer
from modi.core.conversation import Conversation
from modi.core.cost import CostModel
from modi.core.ledger import Ledger, Limit
from modi.request import Target
from modi.routing.options import ModelOption, Prediction
from modi.routing.table import (
    ALONE,
    ONE_MODEL,
    Blend,
    CascadeTable,
    OperatingPoint,
    blend_at,
    cost_scale,
)

# Overspending by this many requests' allowance divides the target cost by e.
HORIZON = 80
# Debt and credit beyond these factors are forgotten, so that a long spell of either is not repaid for ever.
MAX_THRIFT, MAX_GENEROSITY = 30.0, 2.0
MAX_TRACKERS = 4096
_GOLDEN_STEP = (math.sqrt(5) - 1) / 2


@dataclass(slots=True)
class SpendTracker:
    """An integral controller, which holds a cost target when traffic is harder or easier than in training."""

    debt: float = 0.0
    mean_allowance: float = 0.0
    num_requests: int = 0
    _draw: float = 0.0

    @property
    def correction(self) -> float:
        """The factor by which to scale the target."""
        return math.exp(-self.debt / (HORIZON * self.mean_allowance)) if self.mean_allowance else 1.0

    def draw(self) -> float:
        """From 0 to 1, and more evenly spread than at random."""
        self._draw = (self._draw + _GOLDEN_STEP) % 1
        return self._draw

    def record(self, used: float, allowance: float) -> None:
        self.num_requests += 1
        self.mean_allowance += (allowance - self.mean_allowance) / min(self.num_requests, 4 * HORIZON)
        scale = HORIZON * self.mean_allowance
        least, most = -scale * math.log(MAX_GENEROSITY), scale * math.log(MAX_THRIFT)
        self.debt = min(max(self.debt + used - allowance, least), most)


class SpendTrackers(LRUCache[Hashable, SpendTracker]):
    """One for each kind of traffic; the one idle for longest makes room."""

    def __init__(self) -> None:
        super().__init__(MAX_TRACKERS)

    def of(self, traffic: Hashable) -> SpendTracker:
        return self.get(traffic) or self.setdefault(traffic, SpendTracker())


class Single(NamedTuple):
    """What one model alone is expected to cost, and how good its answer is expected to be."""

    cost: float
    quality: float


def best_mix(singles: Mapping[str, Single]) -> list[str]:
    """The models worth mixing at random, cheapest first: the upper hull of quality against cost."""
    hull: list[str] = []
    for model in sorted(singles, key=lambda model: (singles[model].cost, -singles[model].quality)):
        cost, quality = singles[model]
        if hull and quality <= singles[hull[-1]].quality:
            continue
        while len(hull) > 1:
            (cost_a, quality_a), (cost_b, quality_b) = singles[hull[-2]], singles[hull[-1]]
            if (quality_b - quality_a) * (cost - cost_a) > (quality - quality_a) * (cost_b - cost_a):
                break
            hull.pop()
        hull.append(model)
    return hull


class Mix(NamedTuple):
    """How a target shares the requests between two operating points."""

    blend: Blend
    point: Callable[[int], OperatingPoint]  # for either end of the blend


@dataclass(slots=True)
class Targeting:
    """One request's target, with all that is needed to meet it."""

    target: Target
    policy: str
    max_stages: int
    one_model: bool  # the point must be a model to ask alone, if the router has a curve for that
    tracker: SpendTracker | None  # for a cost target
    conversation: Conversation
    prediction: Prediction
    table: CascadeTable | None
    options: Mapping[str, ModelOption]
    costs: Mapping[str, CostModel]  # of every pool model
    limit: Limit
    baseline: str
    baseline_is_named: bool
    least_cost: float = field(default=0.0, init=False)  # as a share of the baseline's; `mix` finds it

    def mix(self) -> Mix:
        table, target, baseline = self.table, self.target, self.baseline
        cost = target.cost * self.tracker.correction if target.cost and self.tracker else None
        if table is None or baseline not in table.index:
            return self._mix_of_models(cost) if cost else _only(self._cheapest_as_good())
        if not cost and baseline in self.prediction.unknown:
            return _only(baseline)  # no loss has been measured against it
        policy = ONE_MODEL if self.one_model and ONE_MODEL in table.curves else self.policy
        if target.cost and cost:
            curve = table.curve(policy, self.max_stages)
            self.least_cost = curve.cost.item(0) / (table.cost.item(table.index[baseline]) or math.inf)
            blend = table.within_cost(curve, target.cost, cost / target.cost, baseline)
        else:
            policy, blend = table.for_loss(policy, self.max_stages, target.quality_loss or 0.0, baseline)
        return Mix(blend, partial(self._point, table, policy))

    def _point(self, table: CascadeTable, policy: str, index: int) -> OperatingPoint:
        if index == ALONE:
            return OperatingPoint(self.baseline)
        curve = table.curve(policy, self.max_stages)
        settings, scale = tuple(curve.settings[index].tolist()), 1.0
        if (first := table.models[0]) in self.costs:
            cost = self.costs[first].of(self.conversation.typical_tokens, self._length(first))
            scale = float(cost_scale(getattr(cost, table.unit), table.typical_cost))
        fallback = None if self.target.cost else self.baseline
        if policy == ONE_MODEL:
            return OperatingPoint(self._best_buy(table, settings[0] * scale), fallback=fallback)
        share = curve.cost.item(index) / (table.cost.item(table.index[self.baseline]) or math.inf)
        return OperatingPoint(None, settings, scale, fallback, share)

    def record_spend(self, ledger: Ledger, first: Answer, max_tokens: int | None) -> None:
        """The baseline's answer is taken to be as long, for its forecast, as the first one was."""
        if self.tracker and self.target.cost:
            length = first.num_tokens * self._length(self.baseline) / self._length(first.model)
            alone = self.costs[self.baseline].of(first.usage.prompt_tokens, min(length, max_tokens or length))
            self.tracker.record(self.limit.weigh(ledger.used()), self.target.cost * self.limit.weigh(alone))

    def _best_buy(self, table: CascadeTable, cost_weight: float) -> str:
        """The model whose forecast quality, less its weighted price, is highest."""
        singles = {name: self._single(name) for name in table.models if name in self.costs}
        weight = cost_weight / (singles.get(table.models[0], singles[self.baseline]).cost or math.inf)
        usable = self.options.keys() - self.prediction.unknown
        among = [name for name in singles if name in usable or not self.target.cost]
        best = max(among, key=lambda name: singles[name].quality - weight * singles[name].cost, default=None)
        return best if best and best in usable else self.baseline

    def _mix_of_models(self, share: float) -> Mix:
        """With no curve, the two models whose mix looks best at that share of the baseline's cost."""
        singles, alone = {name: self._single(name) for name in self.options}, self._single(self.baseline).cost
        hull = best_mix(singles)
        self.least_cost = singles[hull[0]].cost / (alone or math.inf)
        blend = blend_at(np.array([singles[name].cost for name in hull]), share * alone)
        return Mix(blend, lambda index: OperatingPoint(hull[index]))

    def _cheapest_as_good(self) -> str:
        """With no curve there are only forecasts to go by, and priors are no ground for risking quality."""
        prediction = self.prediction
        if not prediction.from_router or self.baseline in prediction.unknown:
            return self.baseline
        singles = {name: self._single(name) for name in self.options}
        best = self.baseline if self.baseline_is_named else max(singles, key=lambda n: singles[n].quality)
        if best not in singles:
            return best
        least = singles[best].quality - (self.target.quality_loss or 0.0) + prediction.error
        good = [name for name in singles if singles[name].quality >= least and name not in prediction.unknown]
        return min([best, *good], key=lambda name: singles[name].cost)

    def _single(self, model: str) -> Single:
        option = self.options.get(model) or next(iter(self.options.values()))
        cost = self.costs[model].of(option.prompt_tokens, self._length(model))
        return Single(self.limit.weigh(cost), self.prediction.forecasts[model].quality)

    def _length(self, model: str) -> float:
        mean = self.prediction.forecasts[model].length.mean
        return self.table.mean_length(model, mean) if self.table else mean


def _only(model: str) -> Mix:
    return Mix(Blend(), lambda index: OperatingPoint(model))
