"""Draws of every prompt's accuracy, and the intervals and chances that are read from them."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from modi.prompteval.arrays import Floats, one_thread
from modi.prompteval.cells import Cells
from modi.prompteval.matrix import Matrix
from modi.prompteval.replies import Figure, Lead
from modi.prompteval.requests import EstimateRequest, Target

# A few cells a prompt cannot show how many prompts are poor, so an interval has to hold under the fitted
# model, and also if each prompt had some chance of being poor beforehand. A prompt's own interval takes the
# highest chance. The quantiles take the lowest, which rises to the highest as broken prompts show.
MIN_POOR_CHANCE, MAX_POOR_CHANCE = 0.05, 0.8
MANY_BROKEN = 0.03  # The share of prompts, each below a third of the mean, at which it has risen in full.
FOR_MEANS, FOR_QUANTILES = 1, 2  # How many of those three priors a figure uses. A prompt's own uses all.

POOLED_CELLS = 2  # The weight of all prompts' rate of mishaps in that of one prompt.
NUM_EXACT_DRAWS = 1000
TIE = 1e-12


@dataclass(frozen=True)
class Samples:
    """Draws of some figures. `least` and `most` allow for mishaps, and have a first axis for the prior."""

    values: Floats  # [draw, ...]
    least: Floats  # [prior, draw, ...]
    most: Floats

    def map(self, rising: Callable[[Floats], Floats], num_priors: int | None = None) -> "Samples":
        """Apply a function to the last axes. It must never fall when one of its inputs rises."""
        least = rising(self.least[:num_priors])
        most = least if self.most is self.least else rising(self.most[:num_priors])
        return Samples(rising(self.values), least, most)

    def select(self, index: int | list[int], axis: int = -1) -> "Samples":
        return self.map(lambda each: each.take(index, axis))

    def repeated(self, num_draws: int) -> "Samples":
        """A single draw many times over, so that noise can be added to it."""
        if len(self.values) > 1:
            return self
        least = self.least.repeat(num_draws, 1)
        most = least if self.most is self.least else self.most.repeat(num_draws, 1)
        return Samples(self.values.repeat(num_draws, 0), least, most)

    def __sub__(self, other: "Samples") -> "Samples":
        return Samples(self.values - other.values, self.least - other.most, self.most - other.least)

    def either_end(self, seed: int) -> Floats:
        """The draws with each column at its least or its most, at random: for chances that must add to 1."""
        if self.most is self.least:
            return self.values
        many = self.repeated(NUM_EXACT_DRAWS)
        is_most = np.random.default_rng(seed).random(many.values.shape) < 0.5
        return np.asarray(np.where(is_most, many.most[0], many.least[0]))

    def figures(self, level: float | None, values: Floats | None = None) -> list[Figure]:
        """For each column, its value (by default the mean) and an interval that holds under each prior."""
        values = self.values.mean(0) if values is None else values
        if level is None:
            return [Figure(value=value, low=None, high=None) for value in values]
        lows = np.quantile(self.least, (1 - level) / 2, axis=1).min(0)
        highs = np.quantile(self.most, (1 + level) / 2, axis=1).max(0)
        return [
            Figure(value=value, low=min(low, value), high=max(high, value))
            for value, low, high in zip(values, lows, highs, strict=True)
        ]

    def leads(self, level: float | None) -> list[Lead]:
        """Each column as a difference. Where mishaps leave a range of chances, the one nearest to even."""
        least, most = (
            ((end > TIE).mean(0) + (end > -TIE).mean(0)) / 2 for end in (self.least[0], self.most[0])
        )
        return [
            Lead(**figure.model_dump(), p_better=chance if level else None)
            for figure, chance in zip(self.figures(level), np.clip(0.5, least, most), strict=True)
        ]


@dataclass(frozen=True)
class Draws:
    """Draws of the accuracies; a single one if the method gives no intervals, or the answer is exact."""

    by_subtask: Samples  # [draw, prompt, subtask]
    shares: Floats  # Each subtask's share of the questions.
    level: float | None  # None for a method without intervals.

    @cached_property
    def accuracies(self) -> Samples:
        return self.by_subtask.map(lambda each: np.asarray((each @ self.shares).clip(0, 1)))


def draw(request: EstimateRequest, matrix: Matrix, target: Target, with_poor: bool = True) -> Draws:
    cells, rng = matrix.cells, np.random.default_rng(request.seed)
    with one_thread():
        by_prior = _accuracies(request, matrix, target, with_poor and target != "new_prompts", rng)
    least, most = _ends(by_prior, matrix, target, rng) if matrix.mishaps else (by_prior, by_prior)
    level = request.level if request.method == "bayes" else None
    return Draws(Samples(by_prior[0], least, most), cells.subtask_sizes / cells.num_questions, level)


def chance_of_best(draws: Floats) -> Floats:
    is_best = draws >= draws.max(1, keepdims=True) - TIE
    return np.asarray((is_best / is_best.sum(1, keepdims=True)).mean(0))


def _accuracies(
    request: EstimateRequest, matrix: Matrix, target: Target, with_poor: bool, rng: np.random.Generator
) -> Floats:
    """As [prior, draw, prompt, subtask]."""
    if request.method == "mean" or (matrix.cells.is_complete and target == "these_questions"):
        return _observed_means(matrix.cells)[None, None]
    # These load SciPy, which a service that never estimates does without.
    from modi.prompteval.bayes import sample_posterior
    from modi.prompteval.rasch import rasch_accuracies

    if request.method == "rasch":
        return rasch_accuracies(matrix, target)[None, None]
    posterior = sample_posterior(matrix, rng, target, with_poor=with_poor)
    if posterior.if_poor is None or posterior.poor_odds is None:
        return posterior.accuracies[None]
    share_broken = (posterior.accuracies.mean(2) < matrix.cells.scores.mean() / 3).mean()
    for_quantiles = max(MIN_POOR_CHANCE, MAX_POOR_CHANCE * min(1, share_broken / MANY_BROKEN) ** 2)
    chances = np.array([0, for_quantiles, MAX_POOR_CHANCE])
    odds = (chances / (1 - chances))[:, None, None] * posterior.poor_odds
    is_poor = rng.random(posterior.poor_odds.shape) * (1 + odds) < odds
    return np.where(is_poor[..., None], posterior.if_poor, posterior.accuracies)


def _observed_means(cells: Cells) -> Floats:
    """Each prompt's mean by subtask. With no cell there, its mean elsewhere; with none, everyone's."""
    means: Floats = np.array(cells.scores.mean())
    for part in (cells, cells.by_subtask):
        totals, counts = (
            each.reshape(cells.num_prompts, -1) for each in (part.prompt_totals, part.per_prompt)
        )
        means = np.where(counts > 0, totals / np.maximum(counts, 1), means)
    return means


def _ends(
    accuracies: Floats, matrix: Matrix, target: Target, rng: np.random.Generator
) -> tuple[Floats, Floats]:
    """The accuracies if every mishap hid the worst that it could, and if the best.

    The cells that were not tried would have had mishaps too, at a rate that is drawn as well.
    """
    mishaps, sizes, num_draws = matrix.mishaps, matrix.cells.subtask_sizes, accuracies.shape[1]
    tried = replace(mishaps.tried, subtask_of=matrix.cells.subtask_of).by_subtask
    is_failed = np.isnan(tried.scores)

    def total(amounts: Floats | np.ndarray) -> Floats:
        totals = np.bincount(tried.prompts, np.nan_to_num(amounts), tried.num_prompts)
        return totals.astype(float).reshape(-1, len(sizes))

    num_tried, num_failed = tried.per_prompt.reshape(-1, len(sizes)), total(is_failed)
    # Each further prompt takes after one of these.
    like = np.arange(accuracies.shape[2]) % len(num_tried)

    def share(counts: Floats) -> Floats:
        pooled = (counts.sum(0) + POOLED_CELLS * counts.sum() / len(tried)) / (
            num_tried.sum(0) + POOLED_CELLS
        )
        hits, misses = counts + POOLED_CELLS * pooled, num_tried - counts + POOLED_CELLS * (1 - pooled)
        if num_draws == 1 or not counts.any():
            rate = np.where(num_tried, counts / np.maximum(num_tried, 1), pooled)
            return np.asarray(rate[None, like])
        rate = rng.beta(hits + 1e-9, misses + 1e-9, (num_draws, *counts.shape))
        if target == "these_questions":
            rate = (counts + rng.binomial(sizes - num_tried, rate)) / sizes
        return np.asarray(rate[:, like])

    # What the estimate took a cell without a score to be worth.
    assumed = accuracies
    if target == "these_questions":
        num_unscored = np.maximum(sizes - num_tried + num_failed, 1)
        assumed = ((accuracies * sizes - total(tried.scores)) / num_unscored).clip(0, 1)
    failed = share(num_failed)
    ends = []
    for sign, end in ((-1, mishaps.least), (1, mishaps.most)):
        if_failed = np.where(num_failed, total(end * is_failed) / np.maximum(num_failed, 1), sign > 0)[like]
        moved = failed * (if_failed - assumed) + sign * share(total(np.abs(end - tried.scores)))
        ends.append((accuracies + moved).clip(0, 1))
    return np.minimum(ends[0], accuracies), np.maximum(ends[1], accuracies)
