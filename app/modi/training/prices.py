"""What each step costs on each recorded prompt, as a share of the best model's mean cost."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from modi.budget.cost import CostModel, Unit
from modi.policies.playbook import dearness
from modi.signals.self_check import SELF_CHECK


class Prices(NamedTuple):
    billed: np.ndarray  # prompts x steps
    weighed: np.ndarray  # as a request weighs them beforehand; NaN for a self-check that tells nothing
    length_scale: np.ndarray
    typical_cost: float


def prices_of(
    costs: Sequence[CostModel], unit: Unit, tokens: np.ndarray, mean_length: np.ndarray, has_check: np.ndarray
) -> Prices:
    """The best model is the first. `tokens` are those of `Readings`, and `mean_length` is as forecast."""
    prompt, answer, nominal = np.moveaxis(tokens, -1, 0)
    length_scale = answer.mean(0) / mean_length.mean(0)
    expected = mean_length * length_scale

    def cost(read: Any, written: Any) -> np.ndarray:
        by_model = [each.of(read[:, model], written[:, model]) for model, each in enumerate(costs)]
        return np.column_stack([getattr(each, unit) for each in by_model])

    def steps(written: np.ndarray) -> np.ndarray:
        checks = cost(
            prompt + written + SELF_CHECK.question_tokens, np.full(written.shape, SELF_CHECK.max_tokens)
        )
        return np.hstack([cost(prompt, written), np.where(has_check, checks, np.nan)])

    billed, weighed, own = steps(answer), steps(expected), cost(nominal, expected)[:, :1]
    if not own.any():
        # The best model is free, so there is nothing to save, and any scale will do.
        scale = np.nanmax(billed) or 1.0
        return Prices(billed / scale, weighed / scale, length_scale, 1.0)
    weighed = weighed / weighed[:, :1] * dearness(own, own.mean())
    return Prices(billed / billed[:, 0].mean(), weighed, length_scale, float(own.mean()))
