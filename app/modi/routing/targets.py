"""Turns a request's target into an operating point, and holds a cost target against what was spent."""

import math
from collections import OrderedDict
from collections.abc import Hashable, Mapping
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from modi.budget.cost import CostModel
from modi.budget.limits import Limit
from modi.core.conversation import Conversation
from modi.request import Target
from modi.routing.folder import fingerprint
from modi.routing.options import ModelOption, Prediction
from modi.routing.table import ALONE, ONE_MODEL, CascadeTable, OperatingPoint, blend_at, cost_scale

# Overspending by this many requests' allowance divides the cost that is aimed at by e.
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


class SpendTrackers:
    """One for each kind of traffic; the one idle for longest makes room."""

    def __init__(self) -> None:
        self._trackers: OrderedDict[Hashable, SpendTracker] = OrderedDict()

    def of(self, traffic: Hashable) -> SpendTracker:
        tracker = self._trackers.setdefault(traffic, SpendTracker())
        self._trackers.move_to_end(traffic)
        if len(self._trackers) > MAX_TRACKERS:
            self._trackers.popitem(last=False)
        return tracker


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


@dataclass(slots=True)
class Targeting:
    """One request's target, with all that is needed to meet it."""

    target: Target
    tracker: SpendTracker | None  # for a cost target
    conversation: Conversation
    prediction: Prediction
    table: CascadeTable | None
    options: Mapping[str, ModelOption]
    costs: Mapping[str, CostModel]  # of every pool model
    limit: Limit
    baseline: str
    baseline_is_named: bool

    def operating_point(self, policy: str, max_stages: int, one_model: bool = False) -> OperatingPoint:
        """With `one_model`, the point is a model to ask alone, if the router has a curve for that."""
        table, target, baseline = self.table, self.target, self.baseline
        if not target.cost and self.prediction.from_router and baseline in self.prediction.unknown:
            return OperatingPoint(baseline)  # no loss has been measured against it
        if table is None or baseline not in table.index:
            return OperatingPoint(self._model_without_curve())
        one_model = one_model and ONE_MODEL in table.curves
        curve = table.curve(ONE_MODEL if one_model else policy, max_stages)
        if target.cost and self.tracker:
            point = table.within_cost(curve, target.cost, self.tracker.correction, baseline).pick(
                self.tracker.draw()
            )
        else:
            # Drawn from the prompt, so that asking again, or asking /route first, gives the same plan.
            draw = fingerprint(self.conversation.text) / 2**64
            point = table.within_loss(curve, target.quality_loss or 0.0, baseline).pick(draw)
        if point == ALONE:
            return OperatingPoint(baseline)
        settings, scale = tuple(curve.settings[point].tolist()), 1.0
        if (first := table.models[0]) in self.costs:
            cost = self.costs[first].of(self.conversation.typical_tokens, self._length(first))
            scale = float(cost_scale(getattr(cost, table.unit), table.typical_cost))
        if one_model:
            return OperatingPoint(self._best_buy(table, settings[0] * scale))
        return OperatingPoint(None, settings, scale, None if target.cost else baseline)

    def record_spend(
        self, used: float, model: str, prompt_tokens: int, num_tokens: int, max_tokens: int | None
    ) -> None:
        """The counts are the first answer's. The baseline's is taken to be as long, for its forecast."""
        if self.tracker and self.target.cost:
            own_tokens = num_tokens * self._length(self.baseline) / self._length(model)
            alone = self.costs[self.baseline].of(prompt_tokens, min(own_tokens, max_tokens or own_tokens))
            self.tracker.record(used, self.target.cost * self.limit.weigh(alone))

    def _best_buy(self, table: CascadeTable, cost_weight: float) -> str:
        """The model whose forecast quality, less its weighted price, is highest."""
        singles = {name: self._single(name) for name in table.models if name in self.costs}
        weight = cost_weight / (singles.get(table.models[0], singles[self.baseline]).cost or math.inf)
        usable = self.options.keys() - self.prediction.unknown
        among = [name for name in singles if name in usable or not self.target.cost]
        best = max(among, key=lambda name: singles[name].quality - weight * singles[name].cost, default=None)
        return best if best and best in usable else self.baseline

    def _model_without_curve(self) -> str:
        """There are only the forecasts to go by, and priors are no ground for risking quality."""
        singles, prediction = {name: self._single(name) for name in self.options}, self.prediction
        if self.target.cost and self.tracker:
            hull, alone = best_mix(singles), self._single(self.baseline).cost
            blend = blend_at(
                np.array([singles[name].cost for name in hull]),
                self.target.cost * self.tracker.correction * alone,
            )
            return hull[blend.pick(self.tracker.draw())]
        best = (
            self.baseline if self.baseline_is_named else max(singles, key=lambda name: singles[name].quality)
        )
        if not prediction.from_router or best not in singles:
            return best
        least = singles[best].quality - (self.target.quality_loss or 0.0) + prediction.error
        good = [
            name for name, each in singles.items() if each.quality >= least and name not in prediction.unknown
        ]
        return min([best, *good], key=lambda name: singles[name].cost)

    def _single(self, model: str) -> Single:
        option = self.options.get(model) or next(iter(self.options.values()))
        cost = self.costs[model].of(option.prompt_tokens, self._length(model))
        return Single(self.limit.weigh(cost), self.prediction.forecasts[model].quality)

    def _length(self, model: str) -> float:
        mean = self.prediction.forecasts[model].length.mean
        return self.table.mean_length(model, mean) if self.table else mean
