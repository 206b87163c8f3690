"""Draws of every prompt's accuracy, and the intervals that are read from them."""

import math
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from modi.prompteval.arrays import Floats, Ints, one_thread
from modi.prompteval.cells import Cells
from modi.prompteval.matrix import Matrix
from modi.prompteval.replies import Figure
from modi.prompteval.requests import EstimateRequest, Target

SPREAD_RANGE = (0.06, 0.25)
MAX_SPREAD_POWER = 4
FULL_POWER_CELLS = 4  # for each prompt


@dataclass(frozen=True)
class Draws:
    """There is a single draw when the method gives no intervals, or the answer is exact."""

    by_subtask: Floats  # [draw, prompt, subtask]
    shares: Floats  # Each subtask's share of the questions.
    level: float | None  # None for a method without intervals.
    spread_power: float = 0  # The second prior is the first, times the spread to this power.

    @cached_property
    def accuracies(self) -> Floats:
        return np.asarray((self.by_subtask @ self.shares).clip(-1, 1))

    @cached_property
    def wider(self) -> Ints:
        """The draws, resampled for a second prior that expects prompts to differ more.

        With few cells a prompt, the prior decides much of the spread, and the first is too sure of it.
        """
        totals = np.cumsum(self.accuracies.std(1).clip(*SPREAD_RANGE) ** self.spread_power)
        return np.asarray(totals.searchsorted((np.arange(len(totals)) + 0.5) * totals[-1] / len(totals)))

    def figures(self, samples: Floats, values: Floats | None = None) -> list[Figure]:
        """For each column of `samples[draw, column]`, its value (by default the mean) and its interval."""
        values = samples.mean(0) if values is None else values
        if self.level is None:
            return [Figure(value=value, low=None, high=None) for value in values]
        lows, highs = np.quantile(samples[self.wider], [(1 - self.level) / 2, (1 + self.level) / 2], axis=0)
        return [
            Figure(value=value, low=min(low, value), high=max(high, value))
            for value, low, high in zip(values, lows, highs, strict=True)
        ]

    def figure(self, samples: Floats, value: float | None = None) -> Figure:
        return self.figures(samples[:, None], None if value is None else np.array([value]))[0]

    def chance_above_zero(self, leads: Floats) -> Floats | None:
        """Along the first axis. A tie counts half."""
        return (
            None if self.level is None else np.asarray((leads > 1e-12).mean(0) + (leads > -1e-12).mean(0)) / 2
        )


def draw(request: EstimateRequest, matrix: Matrix, target: Target) -> Draws:
    cells = matrix.cells
    with one_thread():
        accuracies = _accuracies(request, matrix, target)
    level = request.level if request.method == "bayes" else None
    return Draws(accuracies, cells.subtask_sizes / cells.num_questions, level, _spread_power(cells))


def _spread_power(cells: Cells) -> float:
    """Many prompts lean on the prior most. With very few cells, nothing would check the second prior."""
    by_size = min(MAX_SPREAD_POWER, 0.87 * math.log(cells.num_prompts + 1))
    return by_size * min(1, len(cells) / cells.num_prompts / FULL_POWER_CELLS) ** 2


def _accuracies(request: EstimateRequest, matrix: Matrix, target: Target) -> Floats:
    if request.method == "mean" or (matrix.cells.is_complete and target == "these_questions"):
        return _observed_means(matrix.cells)[None]
    # These load SciPy, which a service that never estimates does without.
    from modi.prompteval.bayes import sample_posterior
    from modi.prompteval.rasch import rasch_accuracies

    if request.method == "rasch":
        return rasch_accuracies(matrix, target)[None]
    return sample_posterior(matrix, np.random.default_rng(request.seed), target).accuracies


def _observed_means(cells: Cells) -> Floats:
    """Where a prompt has no cell of a subtask, its mean over the others; with no cell at all, everyone's."""
    means: Floats = np.array(cells.scores.mean())
    for part in (cells, cells.by_subtask):
        totals, counts = (
            each.reshape(cells.num_prompts, -1) for each in (part.prompt_totals, part.per_prompt)
        )
        means = np.where(counts > 0, totals / np.maximum(counts, 1), means)
    return means
