"""Draws of every prompt's accuracy, and the intervals and chances that are read from them."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from modi.errors import InputError
from modi.prompteval.arrays import Floats, Ints, one_thread
from modi.prompteval.cells import Cells, TriedCells
from modi.prompteval.matrix import Matrix
from modi.prompteval.replies import Figure, Lead
from modi.prompteval.requests import Target

# The sampler's three priors expect ever more poor prompts. A mean's interval holds under the first, a
# quantile's under the first two, and a prompt's own under all.
FOR_MEANS, FOR_QUANTILES = 1, 2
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

    def repeated(self) -> "Samples":
        """A single draw many times over, so that noise can be added to it."""
        return self if len(self.values) > 1 else self.select([0] * NUM_EXACT_DRAWS, axis=-2)

    def with_prior(self, weights: Floats) -> "Samples":
        """With one more prior for intervals to hold under: the fitted one, times a weight for each draw."""
        chosen = resampled(weights)
        least = np.concatenate([self.least, self.least[:1, chosen]])
        most = least if self.most is self.least else np.concatenate([self.most, self.most[:1, chosen]])
        return Samples(self.values, least, most)

    def __sub__(self, other: "Samples") -> "Samples":
        return Samples(self.values - other.values, self.least - other.most, self.most - other.least)

    def figures(self, level: float | None, values: Floats | None = None) -> list[Figure]:
        """For each column, its value (by default the mean) and an interval that holds under each prior."""
        values = self.values.mean(0) if values is None else values
        if level is None:
            return [Figure(value=value, low=None, high=None) for value in values]
        lows = np.quantile(self.least, (1 - level) / 2, axis=1).min(0)
        highs = np.quantile(self.most, (1 + level) / 2, axis=1).max(0)
        return list(map(Figure.within, values, lows, highs))

    def leads(self, level: float | None) -> list[Lead]:
        """Each column as a difference. Where mishaps leave a range of chances, the one nearest to even."""
        ends = self.least[0], self.most[0]
        least, most = (((end > TIE).mean(0) + (end > -TIE).mean(0)) / 2 for end in ends)
        return [
            Lead(**dict(figure), p_better=chance if level else None)
            for figure, chance in zip(self.figures(level), np.clip(0.5, least, most), strict=True)
        ]


class Fit:
    """Draws of a matrix's accuracies; a single one if the method has no intervals, or the answer is exact.

    `by_subtask` is [draw, prompt, subtask], and `accuracies` [draw, prompt]. Both are of the prompts that the
    target is about, which may be further ones. `own_by_subtask` and `own` are of the matrix's prompts.
    """

    def __init__(self, matrix: Matrix, with_poor: bool = True) -> None:
        self.matrix, target = matrix, matrix.request.target
        self.level = matrix.request.level if matrix.request.method == "bayes" else None
        is_new = target == "new_prompts"
        self.own_by_subtask = _draw(matrix, "these_questions" if is_new else target, with_poor)
        self.by_subtask = _draw(matrix, target, with_poor=False) if is_new else self.own_by_subtask
        self.own = self.own_by_subtask.map(matrix.cells.over_subtasks)
        self.accuracies = self.by_subtask.map(matrix.cells.over_subtasks)

    @classmethod
    def checked(cls, matrix: Matrix) -> "Fit":
        """The fit of a sample that is first checked, which may add to the matrix's warnings."""
        if not matrix.tried:
            raise InputError("no cell is evaluated: an estimate needs at least one score")
        if not matrix.cells:
            num_failed = len(matrix.tried)
            raise InputError(f"every call failed ({num_failed:,}), so there is no score to estimate from")
        matrix.check_sample()
        return cls(matrix)


def mean_over_prompts(accuracies: Samples) -> Samples:
    return accuracies.map(lambda each: each.mean(-1, keepdims=True), FOR_MEANS)


def resampled(weights: Floats) -> Ints:
    """As many indices as there are weights, each repeated in proportion to its weight."""
    return np.asarray(weights.cumsum().searchsorted((np.arange(len(weights)) + 0.5) * weights.mean()))


def chance_of_best(draws: Floats) -> Floats:
    is_best = draws >= draws.max(1, keepdims=True) - TIE
    return np.asarray((is_best / is_best.sum(1, keepdims=True)).mean(0))


def _draw(matrix: Matrix, target: Target, with_poor: bool) -> Samples:
    method, rng = matrix.request.method, np.random.default_rng(matrix.request.seed)
    if method == "mean" or (not matrix.cells.num_left and target == "these_questions"):
        by_prior = _observed_means(matrix.cells)[None, None]
    else:
        # These load SciPy, which a service that never estimates does without.
        from modi.prompteval.bayes import sample_posterior
        from modi.prompteval.rasch import rasch_accuracies

        with one_thread():
            if method == "rasch":
                by_prior = rasch_accuracies(matrix, target)[None, None]
            else:
                by_prior = sample_posterior(matrix, target, with_poor, rng)
    if matrix.tried.has_mishaps:
        return _with_mishaps(by_prior, matrix.tried, target, rng)
    return Samples(by_prior[0], by_prior, by_prior)


def _observed_means(cells: Cells) -> Floats:
    """Each prompt's mean by subtask. With no cell there, its mean elsewhere; with none, everyone's."""
    totals, counts = cells.row_totals(cells.scores), cells.row_totals()
    elsewhere = np.where(cells.per_prompt, totals.sum(1) / cells.per_prompt.clip(1), cells.scores.mean())
    return np.asarray(np.where(counts, totals / counts.clip(1), elsewhere[:, None]))


def _with_mishaps(accuracies: Floats, tried: TriedCells, target: Target, rng: np.random.Generator) -> Samples:
    """The accuracies, what they would be if every mishap hid the worst that it could, and if the best.

    The cells that were not tried would have had mishaps too, at a rate that is drawn as well.
    """
    sizes, num_draws = tried.subtask_sizes, accuracies.shape[1]
    is_failed, scores = np.isnan(tried.scores), np.nan_to_num(tried.scores)
    num_tried, num_failed = tried.row_totals(), tried.row_totals(is_failed.astype(float))
    like = np.arange(accuracies.shape[2]) % tried.num_prompts  # Each further prompt takes after one of these.

    def share(counts: Floats) -> Floats:
        overall = POOLED_CELLS * counts.sum() / len(tried)
        pooled = (counts.sum(0) + overall) / (num_tried.sum(0) + POOLED_CELLS)
        if num_draws == 1 or not counts.any():
            return np.asarray(np.where(num_tried, counts / num_tried.clip(1), pooled)[None, like])
        hits, misses = counts + POOLED_CELLS * pooled, num_tried - counts + POOLED_CELLS * (1 - pooled)
        rate = rng.beta(hits + 1e-9, misses + 1e-9, (num_draws, *counts.shape))
        if target == "these_questions":
            rate = (counts + rng.binomial((sizes - num_tried).astype(int), rate)) / sizes
        return np.asarray(rate[:, like])

    assumed = accuracies  # What the estimate took a cell without a score to be worth.
    if target == "these_questions":
        num_unscored = (sizes - num_tried + num_failed).clip(1)
        assumed = ((accuracies * sizes - tried.row_totals(scores)) / num_unscored).clip(0, 1)
    failed, ends = share(num_failed), []
    for sign, end in ((-1, tried.least), (1, tried.most)):
        if_failed = np.where(num_failed, tried.row_totals(end * is_failed) / num_failed.clip(1), sign > 0)
        hidden = share(tried.row_totals(np.abs(end - scores) * ~is_failed))
        ends.append((accuracies + (failed * (if_failed[like] - assumed) + sign * hidden)).clip(0, 1))
    return Samples(accuracies[0], np.minimum(ends[0], accuracies), np.maximum(ends[1], accuracies))
