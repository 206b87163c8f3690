"""The method `bayes`: Gibbs sampling from a hierarchical model of the whole score matrix."""

from dataclasses import dataclass, replace

import numpy as np

from modi.prompteval.arrays import Floats, Ints, draw_index, exp_relative
from modi.prompteval.bayes.prompts import Interactions, LevelShape, Shifts
from modi.prompteval.bayes.questions import Questions
from modi.prompteval.bayes.response import (
    CLASS_WEIGHTS,
    GUESSING,
    NUM_CLASSES,
    NUM_STEEPNESSES,
    BinaryMarks,
    GradedMarks,
    Marks,
    level_of,
    response_table,
)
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


@dataclass(frozen=True)
class Posterior:
    """Draws of every prompt's accuracy."""

    accuracies: Floats  # [draw, prompt, subtask]
    if_poor: Floats | None  # The same, had each prompt been known to be a poor one.
    poor_odds: Floats | None  # [draw, prompt]: how much likelier its scores are if it is one.
    disagreement: Floats  # [question]: how likely good prompts are to differ there.


def sample_posterior(
    matrix: Matrix,
    rng: np.random.Generator,
    target: Target = "these_questions",
    is_rough: bool = False,
    with_poor: bool = False,
) -> Posterior:
    """Draw from the posterior. A rough one has fewer draws: enough to plan by, but not for intervals."""
    cells = matrix.cells
    # Further prompts have no texts or features, so what those explain is part of their spread.
    prompt_basis = None if target == "new_prompts" else _prompt_basis(matrix)
    low, high = _score_range(cells)
    stretched = replace(cells, scores=(cells.scores - low) / (high - low))
    num_chains = min(_num_chains(cells), 8) if is_rough else _num_chains(cells)
    chains = Chains(stretched, prompt_basis, _question_basis(matrix), num_chains, rng)
    draws, if_poor, poor_odds, disagreement = [], [], [], np.zeros(cells.num_questions)
    for sweep in range(NUM_WARM_UP_SWEEPS + (NUM_ROUGH_SWEEPS if is_rough else NUM_KEPT_SWEEPS)):
        chains.sweep(sweep)
        if sweep < NUM_WARM_UP_SWEEPS:
            chains.shape.adapt()
            continue
        if is_rough:
            disagreement += chains.disagreement()
        for repeat in range(2 if num_chains * NUM_KEPT_SWEEPS < MIN_DRAWS else 1):
            if repeat:
                chains.draw_levels()
            chances = [chains.new_chance(NUM_NEW_PROMPTS) if target == "new_prompts" else chains.chance]
            if with_poor:
                chance, odds = chains.draw_as_poor()
                chances.append(chance)
                poor_odds.append(odds)
            accuracies, *poor = _accuracies(chains, chances, target)
            draws.append(accuracies)
            if_poor += poor

    def unstretched(parts: list[Floats]) -> Floats:
        return np.asarray((low + (high - low) * np.concatenate(parts)).clip(0, 1))

    if not with_poor:
        return Posterior(unstretched(draws), None, None, disagreement)
    return Posterior(unstretched(draws), unstretched(if_poor), np.concatenate(poor_odds), disagreement)


def _prompt_basis(matrix: Matrix) -> Floats | None:
    factors = None if matrix.factors is None else matrix.factors.indicators
    return similarity_basis(
        matrix.prompt_features, matrix.prompt_texts, matrix.embeddings, factors, matrix.borrowed.prompts
    )


def _question_basis(matrix: Matrix) -> Floats | None:
    cells = matrix.cells
    features = similarity_basis(matrix.question_features, earlier=matrix.borrowed.questions)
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


class Chains:
    """The sampler's state, in several chains at once so that each NumPy call does enough work.

    Arrays have the chain as their first axis. A row is a prompt on one subtask.
    """

    def __init__(
        self,
        cells: Cells,
        prompt_basis: Floats | None,
        question_basis: Floats | None,
        num_chains: int,
        rng: np.random.Generator,
    ) -> None:
        self.cells, self.rng, rows = cells, rng, cells.by_subtask
        self._noise_variance = 0.1 * _dispersion(cells) * cells.num_prompts / len(cells)
        centres, deviations = _starting_point(cells, num_chains, rng)
        self.response = response_table(_num_levels(self._noise_variance, rows.num_prompts), centres.mean())
        grid = self.response.levels
        self.marks: Marks = (
            BinaryMarks(self.response)
            if cells.is_binary
            else GradedMarks(cells.scores, self.response, num_chains, rng)
        )
        self.shape = LevelShape(level_of(centres), grid, len(cells), prompt_basis is not None, rng)
        self.shifts = None if prompt_basis is None else Shifts(prompt_basis, self.shape.widths, grid, rng)
        has_subtasks = cells.num_subtasks > 1
        self.interactions = Interactions(cells.num_subtasks, grid, num_chains, rng) if has_subtasks else None
        # A prompt's own level is its level before its shift.
        self._own_levels = np.rint(level_of(centres[:, None] + deviations) / grid[1]).astype(np.intp)
        self._distances = np.zeros((1, 1, cells.num_subtasks), np.intp)
        self.levels = self._rows(self._own_levels)
        self.questions = Questions(rows, self.marks, question_basis, num_chains, rng)
        self.questions.start(self.levels)
        self._slots = (np.arange(num_chains)[:, None] * rows.num_prompts + rows.prompts) * NUM_CLASSES
        self._scores = np.tile(cells.scores, num_chains)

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
            self.shape.move(likelihood, self.shifts.width_fit if self.shifts else None, keeps_mean)
        self._level_weights = likelihood * self.shape.weights[:, None]
        self.draw_levels()
        # The marks' frequencies settle early, and then move little.
        if isinstance(self.marks, GradedMarks) and (number < 8 or number % 10 == 0):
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
        self.chance = self.response.chance[self.questions.curves[:, None], self.levels]

    def draw_as_poor(self) -> tuple[Floats, Floats]:
        """Like `chance`, had each prompt been known to be poor; and how much likelier its scores then are.

        A poor prompt guesses, so a right answer to a hard question does not clear it. One fault may break
        several, so in a draw all lie at the same quantile of what their own scores allow.
        """
        curves = GUESSING * NUM_STEEPNESSES + self.questions.curves % NUM_STEEPNESSES
        grid = np.arange(0, len(self.response.levels), POOR_LEVEL_STEP)
        logs = self._log_likelihood(curves, grid[None])
        logs = logs.reshape(*self._log_peak.shape, -1, len(grid)).sum(2)
        totals = (exp_relative(logs, 2) * self.shape.poor_weights(grid)[:, None]).cumsum(2)
        points = self.rng.random((len(curves), 1, 1), np.float32) * totals[..., -1:]
        odds = np.exp((logs.max(2) - self._log_peak).clip(-50, 50), dtype=float) * totals[..., -1]
        rows = grid[(totals >= points).argmax(2)].repeat(self.cells.num_subtasks, 1)
        return self.response.chance[curves[:, None], rows], odds / self._level_weights.sum(2)

    def new_chance(self, num_prompts: int) -> Floats:
        """Like `chance`, for further prompts at even quantiles of each chain's shape."""
        shares = (np.arange(num_prompts) + 0.5) / num_prompts
        levels = np.array([np.searchsorted(totals, shares) for totals in self.shape.weights.cumsum(1)])
        distances = self.interactions.draw_unseen(num_prompts) if self.interactions else 0
        return self.response.chance[self.questions.curves[:, None], self._rows(levels, distances)]

    def disagreement(self) -> Floats:
        """For each question, the variance of the leading row's score."""
        chance = self.chance[np.arange(len(self.levels)), self.levels.argmax(1)]
        by_class = chance * (1 - chance)
        by_question = np.full(self.cells.num_questions, (by_class @ CLASS_WEIGHTS).mean())
        by_question[self.questions.seen] = np.take_along_axis(by_class, self.questions.classes, 1).mean(0)
        return by_question

    def _rows(self, levels: Ints, distances: Ints | int | None = None) -> Ints:
        rows = levels[..., None] + (self._distances if distances is None else distances)
        return rows.clip(0, len(self.response.levels) - 1).reshape(len(levels), -1)

    def _shifted(self, own_levels: Ints) -> Ints:
        offsets = self.shifts.offsets() if self.shifts else 0
        return (own_levels + offsets).clip(0, len(self.response.levels) - 1)

    def _move_all_levels(self) -> None:
        """Move all prompts at once, since levels and easiness can mimic each other and so mix slowly."""
        shape, own, grid = self.shape, self._own_levels, self.response.levels
        reach = 0.7 / np.sqrt(len(self.questions.seen)) / grid[1]
        jumps = np.ceil(reach * np.abs(self.rng.standard_normal(len(own)))) * self.rng.choice(
            (-1, 1), len(own)
        )
        coordinates, weights, log_odds = shape.raised(shape.coordinates, jumps * grid[1])
        # Prompts at either end stay there, and for the move to be reversible no other may get there.
        is_inside = (own > 0) & (own < len(grid) - 1)
        moved = (own + is_inside * jumps[:, None].astype(np.intp)).clip(0, len(grid) - 1)
        log_odds[(is_inside & ((moved == 0) | (moved == len(grid) - 1))).any(1)] = -np.inf
        log_odds += np.log(
            np.take_along_axis(weights, moved, 1) / np.take_along_axis(shape.weights, own, 1)
        ).sum(1)
        accepted = self.questions.propose(self._rows(self._shifted(moved)), self.questions.curves, log_odds)
        shape.coordinates[accepted], shape.weights[accepted] = coordinates[accepted], weights[accepted]


def _dispersion(cells: Cells) -> float:
    """How far the scores vary, as a share of what right-or-wrong ones of the same mean would."""
    mean = float(cells.scores.mean())
    return 1.0 if cells.is_binary else max(float(cells.scores.var()) / (mean * (1 - mean) + 1e-9), 0.01)


def _starting_point(cells: Cells, num_chains: int, rng: np.random.Generator) -> tuple[Floats, Floats]:
    """A mean score for each chain, from resampled questions; and each prompt's shrunken lead over it."""
    means = np.bincount(cells.questions, cells.scores, cells.num_questions) / np.maximum(
        cells.per_question, 1
    )
    leads = np.bincount(cells.prompts, cells.scores - means[cells.questions], cells.num_prompts)
    seen = means[cells.per_question > 0]
    return rng.dirichlet(np.ones(len(seen)), num_chains) @ seen, leads / (cells.per_prompt + 10)


def _num_levels(noise_variance: float, num_rows: int) -> int:
    """The grid's size: fine against the noise of one prompt's own cells, as far as time allows."""
    wanted = min(5 / np.sqrt(noise_variance), 256_000 / num_rows)
    return next((size for size in (96, 192, 384) if size >= wanted), 768)


def _accuracies(chains: Chains, chances: list[Floats], target: Target) -> list[Floats]:
    """For each of `chances`, as [chain, prompt, subtask]. All are on one draw of the unseen questions."""
    cells, rows, class_counts = chains.cells, chains.cells.by_subtask, chains.questions.class_counts()
    shape = (len(class_counts), -1, cells.num_subtasks, NUM_CLASSES)
    if target == "new_prompts":
        return [_totals(chains, chance, class_counts[:, None]) / cells.subtask_sizes for chance in chances]
    if target == "new_questions":
        # A Bayesian bootstrap of each subtask's questions.
        shares = chains.rng.gamma(class_counts + 2 * CLASS_WEIGHTS / cells.num_subtasks)[:, None] + 1e-12
        return [(chance.reshape(shape) * shares).sum(3) / shares.sum(3) for chance in chances]
    not_asked = (class_counts[:, None] - chains.asked.reshape(shape)).astype(np.float32)
    num_left = cells.subtask_sizes - rows.per_prompt.reshape(shape[1:3])
    totals = np.array([_totals(chains, chance, not_asked) for chance in chances])
    totals = (np.rint(totals) if cells.is_binary else totals).clip(0, num_left)
    return list((rows.prompt_totals.reshape(shape[1:3]) + totals) / cells.subtask_sizes)


def _totals(chains: Chains, chance: Floats, counts: Floats | np.ndarray) -> Floats:
    """The summed scores of `counts[chain, prompt, subtask, class]` cells that nobody evaluated."""
    rng, shape = chains.rng, (len(chance), -1, *counts.shape[2:])
    noise = np.sqrt(np.vecdot(counts, chains.marks.variance(chance).reshape(shape)))
    # Similar templates make the same mistakes, so a matrix has more or less scatter than coin flips.
    noise *= np.exp(0.3 * rng.standard_normal((len(noise), 1, 1)) - 0.3**2)
    return np.asarray(np.vecdot(counts, chance.reshape(shape)) + noise * rng.standard_normal(noise.shape))
