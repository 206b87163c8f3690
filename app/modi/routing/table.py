"""What training learned about spending: the cascades, and each policy's curve of quality against cost."""

from collections.abc import Hashable, Iterable, Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from modi.core.answer import Answer
from modi.core.cost import Unit
from modi.routing.cascades import Ask, Cascades, Check, Step
from modi.signals.self_check import SELF_CHECK

ONE_MODEL = "one-model"  # the curve of picking a single model before any answer
ALONE = -1  # stands for the baseline alone, beside a curve's points
LEAST_SAVING = 0.03  # for less, no quality is risked
CONFIDENCE_ERRORS = 1.645  # one-sided, at 95%
MIN_STEEP_WEIGHT = 0.17
SAVING_FOR_WHOLE_ALLOWANCE = 0.5  # a smaller saving may use that much less of it
# One model stands in for a cascade only where cheap models answer most requests. Elsewhere it looks as good
# mainly by luck, and does worse on new prompts.
MAX_ONE_MODEL_COST, MAX_ONE_MODEL_SHORTFALL = 0.5, 0.005
MAX_REMEMBERED_TARGETS = 64


class Margins(NamedTuple):
    """What a measured loss must clear, in its standard errors, to keep the promise of `quality_loss`."""

    for_mean: float = 0.9  # against the target, as a point that looked good by luck gets more requests
    for_bound: float = CONFIDENCE_ERRORS  # against the target and the allowance
    allowance: float = 0.015
    is_careful: bool = True  # it spends no measured gain, and risks little for a small saving
    max_shared_error: float = 1.0  # a point that is less well known may not share requests with the baseline


class OperatingPoint(NamedTuple):
    """What a target means for one request: one model to ask alone, or else a point of a policy's curve."""

    alone: str | None = None
    settings: tuple[float, ...] = ()
    cost_scale: float = 1.0
    fallback: str | None = None  # under a loss target, the baseline: it answers where the cascade cannot
    cost: float = 0.0  # of the whole cascade on average, as a share of the baseline's


class Blend(NamedTuple):
    """Two points of a curve, which share the requests."""

    dear: int = ALONE
    cheap: int = ALONE
    dear_share: float = 1.0

    def of(self, values: np.ndarray, alone: float) -> float:
        dear, cheap = (alone if point == ALONE else values[point] for point in (self.dear, self.cheap))
        return float(self.dear_share * dear + (1 - self.dear_share) * cheap)

    def pick(self, draw: float) -> int:
        return self.dear if draw < self.dear_share else self.cheap


def blend_at(values: np.ndarray, wanted: float) -> Blend:
    """Where rising `values` reach `wanted`; beyond either end, that end."""
    dear = int(np.searchsorted(values, wanted, side="right"))
    if dear in (0, len(values)):
        return Blend(max(dear - 1, 0), max(dear - 1, 0), 1.0)
    return Blend(dear, dear - 1, float((wanted - values[dear - 1]) / (values[dear] - values[dear - 1])))


@dataclass(frozen=True, eq=False)
class Curve:
    """A policy's results on prompts that it was not fitted to. A row for each point, cheapest first."""

    settings: np.ndarray  # the policy's own; for `auto`, the cost weight
    cost: np.ndarray  # as a share of the table's first model's
    quality: np.ndarray
    error: np.ndarray  # the standard error of the difference from each model


@dataclass(frozen=True, eq=False)
class CascadeTable:
    """In one unit of cost. Arrays have an entry for each of `models`; the first was training's baseline."""

    unit: Unit
    models: list[str]
    labels_are_agreement: bool
    typical_cost: float  # of the first model, on a typical count of the prompt
    quality: np.ndarray
    cost: np.ndarray  # as a share of the first model's
    length_scale: np.ndarray  # mean length over mean forecast: a few runaway answers raise it
    cascades: Cascades
    curves: Mapping[str, Mapping[int, Curve]]  # by policy, then by the most stages allowed
    margins: Margins = Margins()  # noqa: RUF009
    _for_loss: dict[Hashable, tuple[str, Blend]] = field(default_factory=dict, init=False)

    @cached_property
    def index(self) -> dict[str, int]:
        return {model: index for index, model in enumerate(self.models)}

    @cached_property
    def steps(self) -> list[Step]:
        """By their numbers."""
        return [*map(Ask, self.models), *(Check(SELF_CHECK, model) for model in self.models)]

    def steps_behind(self, answers: Iterable[Answer]) -> frozenset[int]:
        """The numbers of the steps that gave those answers, and their paid signals."""
        asks = {self.index[each.model]: each for each in answers}
        checks = [
            len(self.models) + number for number, each in asks.items() if SELF_CHECK.name in each.signals
        ]
        return frozenset([*asks, *checks])

    def mean_length(self, model: str, forecast: float) -> float:
        return forecast * self.length_scale.item(self.index[model]) if model in self.index else forecast

    def curve(self, policy: str, max_stages: int) -> Curve:
        curves = self.curves[policy]
        return curves[max([stages for stages in curves if stages <= max_stages] or [min(curves)])]

    def for_loss(self, policy: str, max_stages: int, allowed: float, baseline: str) -> tuple[str, Blend]:
        """The curve that serves that policy at that loss, by name, and the blend of its points."""
        if (key := (policy, max_stages, allowed, baseline)) not in self._for_loss:
            if len(self._for_loss) >= MAX_REMEMBERED_TARGETS:
                self._for_loss.clear()
            if policy == "auto" and self.needs_no_cascade(max_stages, allowed, baseline):
                policy = ONE_MODEL
            self._for_loss[key] = policy, self.within_loss(self.curve(policy, max_stages), allowed, baseline)
        return self._for_loss[key]

    def within_loss(self, curve: Curve, allowed: float, baseline: str) -> Blend:
        """The cheapest blend that keeps the promise for a loss of `allowed`."""
        model = self.index[baseline]
        losses, errors = self.quality[model] - curve.quality, curve.error[:, model]
        if curve.settings.shape[1] == 1 and self.margins.is_careful:
            # At these cost weights, the whole of the allowed loss would buy less than the least saving.
            is_steep = curve.settings[:, 0] > max(allowed / LEAST_SAVING, MIN_STEEP_WEIGHT)
            losses = np.where(is_steep, np.maximum(losses, 1), losses)
        return cheapest_blend(curve.cost, losses, errors, self.cost[model], allowed, self.margins)

    def needs_no_cascade(self, max_stages: int, allowed: float, baseline: str) -> bool:
        """Whether one model, picked up front, does as well as a cascade at about its cost. It is quicker."""
        if ONE_MODEL not in self.curves:
            return False
        alone, quality = self.cost.item(self.index[baseline]), self.quality.item(self.index[baseline])

        def measured(curve: Curve) -> tuple[float, float]:
            blend = self.within_loss(curve, allowed, baseline)
            return blend.of(curve.cost, alone), blend.of(curve.quality, quality)

        one_cost, one_quality = measured(self.curve(ONE_MODEL, 1))
        cascade_cost, cascade_quality = measured(self.curve("auto", max_stages))
        # Taking it wherever it looks cheaper would flatter it, as a cascade can do all that it does.
        return (
            abs(one_cost - cascade_cost) <= LEAST_SAVING * alone
            and one_cost <= MAX_ONE_MODEL_COST * alone
            and one_quality >= cascade_quality - MAX_ONE_MODEL_SHORTFALL
        )

    def within_cost(self, curve: Curve, share: float, correction: float, baseline: str) -> Blend:
        """The baseline alone if that is within the `share`, and no worse. `correction` is for past spend."""
        model = self.index[baseline]
        blend, alone = blend_at(curve.cost, share * correction * self.cost[model]), self.quality[model]
        return Blend() if share >= 1 and blend.of(curve.quality, alone) <= alone else blend


def cheapest_blend(
    costs: np.ndarray, losses: np.ndarray, errors: np.ndarray, alone: float, allowed: float, margins: Margins
) -> Blend:
    """The cheapest blend whose loss clears the margins. `alone` is the baseline's cost."""
    # Luck matters less as the error shrinks beside the target.
    means = losses + (margins.for_mean * errors - allowed / 3).clip(0)
    highs = losses + margins.for_bound * errors
    bounds, limits = np.array([means, highs]), np.array([[allowed], [allowed + margins.allowance]])
    if margins.is_careful:
        earned = margins.allowance * (1 - costs / (alone or np.inf)) / SAVING_FOR_WHOLE_ALLOWANCE
        bounds, limits = np.array([means, highs, highs - earned]).clip(0), limits[[0, 1, 0]]
    slack = np.maximum.accumulate((limits - bounds).min(0))
    blends = [Blend(), blend_at(slack, -1e-12)] if slack[-1] >= 0 else [Blend()]
    # A point that serves half of the requests, beside the baseline, has half the loss and half the error.
    shares = np.divide(limits, bounds, out=np.ones(bounds.shape), where=bounds > limits).min(0)
    for point in np.flatnonzero((shares < 1) & (errors <= margins.max_shared_error)).tolist():
        blends.append(Blend(ALONE, point, 1 - shares.item(point)))
    best = min(blends, key=lambda blend: blend.of(costs, alone))
    return best if best.of(costs, alone) < (1 - LEAST_SAVING) * alone else Blend()


def cost_scale(cost: Any, typical_cost: float) -> Any:
    """How much more a prompt's calls must gain because it is dear to answer: from half to twice.

    A fixed price of quality would save most, and would send every long prompt to the cheapest model.
    """
    return np.minimum(np.maximum((cost / typical_cost) ** 0.5, 0.5), 2)
