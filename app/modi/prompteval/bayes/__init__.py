"""The method `bayes`: Gibbs sampling from a hierarchical model of the whole score matrix."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from modi.prompteval.arrays import Floats, Ints, draw_index, exp_relative
from modi.prompteval.bayes import response
from modi.prompteval.bayes.prompts import Interactions, LevelShape, Shifts
from modi.prompteval.bayes.questions import Questions
from modi.prompteval.bayes.response import CLASS_WEIGHTS, NUM_CLASSES, NUM_STEEPNESSES, level_of
from modi.prompteval.cells import Cells
from modi.prompteval.features import similarity_basis
from modi.prompteval.matrix import Matrix
from modi.prompteval.requests import Target

NUM_WARM_UP_SWEEPS = 25
NUM_KEPT_SWEEPS = 100
NUM_ROUGH_SWEEPS = 30
MIN_DRAWS = 800
MAX_SCALE_MARKS = 11
NUM_NEW_PROMPTS = 201
POOR_LEVEL_STEP = 3  # Poor prompts are drawn on a coarser grid, which saves time.

# A few cells a prompt cannot show how many prompts are poor, so an interval has to hold under the fitted
# model, and also if each prompt had some chance of being poor beforehand. A prompt's own interval takes the
# highest chance. The quantiles take the lowest, which rises to the highest as broken prompts show.
MIN_POOR_CHANCE, MAX_POOR_CHANCE = 0.05, 0.8
MANY_BROKEN = 0.03  # The share of prompts, each below a third of the mean, at which it has risen in full.


def sample_posterior(matrix: Matrix, target: Target, with_poor: bool, rng: np.random.Generator) -> Floats:
    """Accuracies as [prior, draw, prompt, subtask]. The priors are the fitted one, or all three."""
    chains = Chains(matrix, target, _num_chains(matrix.cells), rng)
    draws, poor_odds = [], []
    for _ in chains.draws(NUM_KEPT_SWEEPS):
        chances = [chains.new_chance() if target == "new_prompts" else chains.chance]
        if with_poor:
            chance, odds = chains.draw_as_poor()
            chances.append(chance)
            poor_odds.append(odds)
        draws.append(chains.accuracies(chances))
    accuracies = np.concatenate(draws, axis=1)
    if not with_poor:
        return accuracies
    fitted, if_poor = accuracies
    share_broken = (fitted.mean(2) < matrix.cells.scores.mean() / 3).mean()
    for_quantiles = max(MIN_POOR_CHANCE, MAX_POOR_CHANCE * min(1, share_broken / MANY_BROKEN) ** 2)
    priors = np.array([0, for_quantiles, MAX_POOR_CHANCE])
    odds = (priors / (1 - priors))[:, None, None] * np.concatenate(poor_odds)
    is_poor = rng.random(odds.shape[1:]) * (1 + odds) < odds
    return np.asarray(np.where(is_poor[..., None], if_poor, fitted))


def rough_posterior(matrix: Matrix, rng: np.random.Generator) -> tuple[Floats, Floats]:
    """Enough to plan by: accuracies as [draw, prompt], and how far good prompts differ on each question."""
    chains = Chains(matrix, "these_questions", min(_num_chains(matrix.cells), 8), rng)
    draws, disagreement = [], np.zeros(matrix.cells.num_questions)
    for is_new_sweep in chains.draws(NUM_ROUGH_SWEEPS):
        if is_new_sweep:
            disagreement += chains.disagreement()
        draws.append(chains.accuracies([chains.chance])[0])
    return matrix.cells.over_subtasks(np.concatenate(draws)), disagreement


class Chains:
    """The sampler's state, in several chains at once so that each NumPy call does enough work.

    Arrays have the chain as their first axis. A row is a prompt on one subtask.
    """

    def __init__(self, matrix: Matrix, target: Target, num_chains: int, rng: np.random.Generator) -> None:
        self.target, self.rng = target, rng
        self._low, self._high = low, high = _score_range(matrix.cells)
        self.cells = cells = replace(matrix.cells, scores=(matrix.cells.scores - low) / (high - low))
        self._num_left, self._totals = (
            cells.subtask_sizes - cells.row_totals(),
            cells.row_totals(cells.scores),
        )
        self._noise_variance = 0.1 * _dispersion(cells) * cells.num_prompts / len(cells)
        centres, deviations = _starting_point(cells, num_chains, rng)
        # The grid of levels is fine against the noise of one prompt's own cells, as far as time allows.
        wanted = min(5 / np.sqrt(self._noise_variance), 256_000 / self._totals.size)
        num_levels = next((size for size in (96, 192, 384) if size >= wanted), 768)
        self.grid = grid = np.linspace(0, np.pi / 2, num_levels)
        self.table = response.chance_table(grid, centres.mean())
        self.marks: response.Marks = (
            response.BinaryMarks(self.table)
            if cells.is_binary
            else response.GradedMarks(cells.scores, self.table, num_chains, rng)
        )
        # Further prompts have no texts or features, so what those explain is part of their spread.
        basis = None if target == "new_prompts" else _prompt_basis(matrix)
        self.shape = LevelShape(level_of(centres), grid, len(cells), basis is not None, rng)
        self.shifts = None if basis is None else Shifts(basis, self.shape.widths, grid, rng)
        has_subtasks = cells.num_subtasks > 1
        self.interactions = Interactions(cells.num_subtasks, grid, num_chains, rng) if has_subtasks else None
        # A prompt's own level is its level before its shift.
        self._own_levels = np.rint(level_of(centres[:, None] + deviations) / grid[1]).astype(np.intp)
        self._distances = np.zeros((1, 1, cells.num_subtasks), np.intp)
        self.levels = self._rows(self._own_levels)
        self.questions = Questions(cells, self.marks, _question_basis(matrix), self.levels, rng)
        self._slots = (np.arange(num_chains)[:, None] * self._totals.size + cells.rows) * NUM_CLASSES
        self._scores = np.tile(cells.scores, num_chains)

    def draws(self, num_sweeps: int) -> Iterator[bool]:
        """Warm up, then stop at each draw, and say whether it is its sweep's first. Few chains give two."""
        for number in range(NUM_WARM_UP_SWEEPS + num_sweeps):
            self.sweep(number)
            if number < NUM_WARM_UP_SWEEPS:
                self.shape.adapt()
                continue
            yield True
            if len(self.levels) * NUM_KEPT_SWEEPS < MIN_DRAWS:
                self.draw_levels()
                yield False

    def sweep(self, number: int) -> None:
        self.questions.weigh(self.levels)
        # These two moves cost more, and matter less, the more questions have been seen.
        period = 1 + (len(self.questions.seen) > 150) + 2 * (len(self.questions.seen) > 2_000)
        if number % period == 0:
            self.questions.propose(self.levels, self.questions.other_curves())
        if number % period == period // 2:
            self._move_all_levels()
        self.questions.draw_classes()
        slots = (self._slots + self.questions.classes[:, self.questions.of_cell]).ravel()
        shape, size = (*self.levels.shape, NUM_CLASSES), self.levels.size * NUM_CLASSES
        self.asked = np.bincount(slots, minlength=size).reshape(shape)
        right = np.bincount(slots, self._scores, size).reshape(shape)
        self._counts = np.concatenate([right, self.asked - right], 2, dtype=np.float32)
        logs = self._log_likelihood(self.questions.curves)
        if self.interactions:
            logs = self.interactions.pooled(logs)
        self._log_peak = logs.max(2)
        likelihood = np.exp(np.maximum(logs - self._log_peak[..., None], -50))
        if self.shifts:
            self.shifts.move(likelihood, self.shape.weights, self.shape.widths, self._noise_variance)
            likelihood = self.shifts.unshifted(likelihood)
        for keeps_mean in (False, True):
            self.shape.move(likelihood, self.shifts, keeps_mean)
        self._level_weights = likelihood * self.shape.weights[:, None]
        self.draw_levels()
        # The marks' frequencies settle early, and then move little.
        if isinstance(self.marks, response.GradedMarks) and (number < 8 or number % 10 == 0):
            self.marks.refit(self.chance.ravel()[slots].reshape(len(logs), -1))

    def _log_likelihood(self, curves: Ints, levels: Ints | None = None) -> Floats:
        """As [chain, row, level]."""
        table = self.marks.log_chance(curves, levels)
        return self._counts @ table.reshape(len(curves), -1, 2 * NUM_CLASSES).mT

    def draw_levels(self) -> None:
        self._own_levels = draw_index(self._level_weights, self.rng)
        levels = self._shifted(self._own_levels)
        if self.interactions:
            self.interactions.draw_size(levels)
            self._distances = self.interactions.draw(levels)
        self.levels = self._rows(levels)
        self.chance = self.table[self.questions.curves[:, None], self.levels]

    def draw_as_poor(self) -> tuple[Floats, Floats]:
        """Like `chance`, had each prompt been known to be poor; and how much likelier its scores then are.

        A poor prompt guesses, so a right answer to a hard question does not clear it. One fault may break
        several, so in a draw all lie at the same quantile of what their own scores allow.
        """
        curves = response.GUESSING * NUM_STEEPNESSES + self.questions.curves % NUM_STEEPNESSES
        grid = np.arange(0, len(self.grid), POOR_LEVEL_STEP)
        logs = self._log_likelihood(curves, grid[None])
        logs = logs.reshape(*self._log_peak.shape, -1, len(grid)).sum(2)
        totals = (exp_relative(logs, 2) * self.shape.poor_weights(grid)[:, None]).cumsum(2)
        points = self.rng.random((len(curves), 1, 1), np.float32) * totals[..., -1:]
        odds = np.exp((logs.max(2) - self._log_peak).clip(-50, 50), dtype=float) * totals[..., -1]
        rows = grid[(totals >= points).argmax(2)].repeat(self.cells.num_subtasks, 1)
        return self.table[curves[:, None], rows], odds / self._level_weights.sum(2)

    def new_chance(self) -> Floats:
        """Like `chance`, for further prompts at even quantiles of each chain's shape."""
        shares = (np.arange(NUM_NEW_PROMPTS) + 0.5) / NUM_NEW_PROMPTS
        levels = np.array([np.searchsorted(totals, shares) for totals in self.shape.weights.cumsum(1)])
        distances = self.interactions.draw_unseen(NUM_NEW_PROMPTS) if self.interactions else 0
        return self.table[self.questions.curves[:, None], self._rows(levels, distances)]

    def accuracies(self, chances: list[Floats]) -> Floats:
        """For each of `chances`, as [chain, prompt, subtask]. All are on one draw of the unseen questions."""
        cells, class_counts = self.cells, self.questions.class_counts()[:, None]
        shape = (len(class_counts), -1, cells.num_subtasks, NUM_CLASSES)
        if self.target == "new_prompts":
            means = self._draw_totals(chances[0], class_counts)[None] / cells.subtask_sizes
        elif self.target == "new_questions":  # A Bayesian bootstrap of each subtask's questions.
            shares = self.rng.gamma(class_counts + 2 * CLASS_WEIGHTS / cells.num_subtasks) + 1e-12
            means = np.array([(chance.reshape(shape) * shares).sum(3) / shares.sum(3) for chance in chances])
        else:
            not_asked = (class_counts - self.asked.reshape(shape)).astype(np.float32)
            totals = np.array([self._draw_totals(chance, not_asked) for chance in chances])
            totals = (np.rint(totals) if cells.is_binary else totals).clip(0, self._num_left)
            means = (self._totals + totals) / cells.subtask_sizes
        return (self._low + (self._high - self._low) * means).clip(0, 1)

    def _draw_totals(self, chance: Floats, counts: np.ndarray) -> Floats:
        """The summed scores of `counts[chain, prompt, subtask, class]` cells that nobody evaluated."""
        rng, shape = self.rng, (len(chance), -1, *counts.shape[2:])
        noise = np.sqrt(np.vecdot(counts, self.marks.variance(chance).reshape(shape)))
        # Similar templates make the same mistakes, so a matrix has more or less scatter than coin flips.
        noise *= np.exp(0.3 * rng.standard_normal((len(noise), 1, 1)) - 0.3**2)
        return np.asarray(np.vecdot(counts, chance.reshape(shape)) + noise * rng.standard_normal(noise.shape))

    def disagreement(self) -> Floats:
        """For each question, the variance of the leading row's score."""
        chance = self.chance[np.arange(len(self.levels)), self.levels.argmax(1)]
        by_class = chance * (1 - chance)
        by_question = np.full(self.cells.num_questions, (by_class @ CLASS_WEIGHTS).mean())
        by_question[self.questions.seen] = np.take_along_axis(by_class, self.questions.classes, 1).mean(0)
        return by_question

    def _rows(self, levels: Ints, distances: Ints | int | None = None) -> Ints:
        rows = levels[..., None] + (self._distances if distances is None else distances)
        return rows.clip(0, len(self.grid) - 1).reshape(len(levels), -1)

    def _shifted(self, own_levels: Ints) -> Ints:
        offsets = self.shifts.offsets() if self.shifts else 0
        return (own_levels + offsets).clip(0, len(self.grid) - 1)

    def _move_all_levels(self) -> None:
        """Move all prompts at once, since levels and easiness can mimic each other and so mix slowly."""
        shape, own, grid = self.shape, self._own_levels, self.grid
        reach = 0.7 / np.sqrt(len(self.questions.seen)) / grid[1]
        jumps = np.ceil(reach * np.abs(self.rng.standard_normal(len(own))))
        jumps *= self.rng.choice((-1, 1), len(own))
        coordinates, weights, log_odds = shape.raised(shape.coordinates, jumps * grid[1])
        # Prompts at either end stay there, and for the move to be reversible no other may get there.
        is_inside = (own > 0) & (own < len(grid) - 1)
        moved = (own + is_inside * jumps[:, None].astype(np.intp)).clip(0, len(grid) - 1)
        log_odds[(is_inside & ((moved == 0) | (moved == len(grid) - 1))).any(1)] = -np.inf
        ratios = np.take_along_axis(weights, moved, 1) / np.take_along_axis(shape.weights, own, 1)
        log_odds += np.log(ratios).sum(1)
        accepted = self.questions.propose(self._rows(self._shifted(moved)), self.questions.curves, log_odds)
        shape.coordinates[accepted], shape.weights[accepted] = coordinates[accepted], weights[accepted]


def _prompt_basis(matrix: Matrix) -> Floats | None:
    effects = np.array(list(matrix.factors.values()), float).T, matrix.earlier_prompts
    return similarity_basis(matrix.prompt_features, effects, matrix.prompt_texts, matrix.embeddings)


def _question_basis(matrix: Matrix) -> Floats | None:
    cells, features = matrix.cells, similarity_basis(matrix.question_features, [matrix.earlier_questions])
    if cells.num_subtasks == 1:
        return features
    subtasks = np.eye(cells.num_subtasks)[cells.subtasks] - cells.subtask_sizes / cells.num_questions
    return subtasks if features is None else np.hstack([subtasks, features]) / np.sqrt(2)


def _num_chains(cells: Cells) -> int:
    """More chains for fewer cells, which leave more in doubt and make a sweep cheap."""
    size = max(len(cells), 4 * cells.num_prompts * cells.num_subtasks)
    return 16 if size <= 600 else 8 if size <= 4_000 else 4


def _score_range(cells: Cells) -> tuple[float, float]:
    """The range that scores keep to: a part of [0, 1] if they are continuous, and all of it for marks."""
    trust = 0 if len(np.unique(cells.scores)) <= MAX_SCALE_MARKS else max(0, 1 - 8 / len(cells))
    return trust * float(cells.scores.min()), 1 - trust * (1 - float(cells.scores.max()))


def _dispersion(cells: Cells) -> float:
    """How far the scores vary, as a share of what right-or-wrong ones of the same mean would."""
    mean = float(cells.scores.mean())
    return 1.0 if cells.is_binary else max(float(cells.scores.var()) / (mean * (1 - mean) + 1e-9), 0.01)


def _starting_point(cells: Cells, num_chains: int, rng: np.random.Generator) -> tuple[Floats, Floats]:
    """A mean score for each chain, from resampled questions; and each prompt's shrunken lead over it."""
    means = np.bincount(cells.questions, cells.scores, cells.num_questions) / cells.per_question.clip(1)
    leads = np.bincount(cells.prompts, cells.scores - means[cells.questions], cells.num_prompts)
    seen = means[cells.per_question > 0]
    return rng.dirichlet(np.ones(len(seen)), num_chains) @ seen, leads / (cells.per_prompt + 10)
