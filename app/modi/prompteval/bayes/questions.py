"""The model of the questions: their classes of easiness, and what their features say."""

import numpy as np
from numpy.typing import NDArray
from scipy import sparse

from modi.prompteval.arrays import Floats, Ints, draw_index, exp_relative
from modi.prompteval.bayes import response
from modi.prompteval.bayes.response import CLASS_EASINESS, CLASS_WEIGHTS, NUM_CLASSES, NUM_STEEPNESSES, Marks
from modi.prompteval.cells import Cells

_LOG_WEIGHTS = np.log(CLASS_WEIGHTS).astype(np.float32)[:, None, None]
_RUNNING_SUM = np.tri(NUM_CLASSES, dtype=np.float32)


class Questions:
    """The questions' state in the chains. Those with no evaluated cell are drawn only when needed."""

    def __init__(
        self, cells: Cells, family: Marks, basis: Floats | None, levels: Ints, rng: np.random.Generator
    ) -> None:
        self.family, self.rng, self.num_chains = family, rng, len(levels)
        self.seen, self.of_cell = np.unique(cells.questions, return_inverse=True)
        self.num_unseen = cells.num_questions - len(self.seen)
        self.num_subtasks = cells.num_subtasks
        self._subtasks = cells.subtasks[self.seen], np.delete(cells.subtasks, self.seen)
        marks = np.concatenate([cells.scores, 1 - cells.scores]).astype(np.float32)
        places = np.tile(self.of_cell, 2), np.concatenate([2 * cells.rows, 2 * cells.rows + 1])
        self.marks = sparse.csr_array((marks, places), shape=(len(self.seen), 2 * levels.shape[1]))
        self.marks.eliminate_zeros()
        self.regression = None if basis is None else Regression(basis, self.seen, len(levels), rng)
        # Each chain begins at a steepness that suits the prompts' levels.
        tried = np.arange(NUM_STEEPNESSES).reshape(-1, self.num_chains)
        fits = np.concatenate([self._weigh(levels, steepness)[1] for steepness in tried])
        self.curves = draw_index(np.tile(exp_relative(fits, 0), (self.num_chains, 1)), self.rng)

    def weigh(self, levels: Ints) -> None:
        """Begin a sweep. Until `draw_classes`, the classes are summed out, so other things move freely."""
        self._totals, self._fit = self._weigh(levels, self.curves)

    def propose(self, levels: Ints, curves: Ints, log_odds: Floats | float = 0) -> NDArray[np.bool_]:
        """Which chains accept these levels and curves, given the log ratio of their priors to the old."""
        totals, fit = self._weigh(levels, curves)
        accepted = self._fit - fit - log_odds < self.rng.exponential(size=len(fit))
        self.curves[accepted], self._fit[accepted] = curves[accepted], fit[accepted]
        self._totals[:, accepted] = totals[:, accepted]
        return accepted

    def draw_classes(self) -> None:
        point = self.rng.random(self._totals.shape[1:], dtype=np.float32) * self._totals[-1]
        self.classes = (self._totals[:-1] < point).sum(0, dtype=np.int8).astype(np.intp)
        if self.regression:
            self.regression.move(CLASS_EASINESS[self.classes])

    def class_counts(self) -> Ints:
        """How many of all the questions are in each class, as [chain, subtask, class]."""
        seen, unseen = self._subtasks
        counts = self._count(self.classes, seen)
        if self.regression:  # There is one whenever there are subtasks.
            return counts + self._count(self.regression.draw_unseen_classes(), unseen)
        return counts + self.rng.multinomial(self.num_unseen, CLASS_WEIGHTS, self.num_chains)[:, None]

    def _count(self, classes: Ints, subtasks: Ints) -> Ints:
        size = self.num_subtasks * NUM_CLASSES
        counts = [np.bincount(subtasks * NUM_CLASSES + chain, minlength=size) for chain in classes]
        return np.reshape(counts, (len(classes), -1, NUM_CLASSES))

    def other_curves(self) -> Ints:
        """For each chain, a nearby steepness or else another failure mode."""
        rng, size, num_modes = self.rng, self.num_chains, len(response.FAILURE_MODES)
        modes, steepness = np.divmod(self.curves, NUM_STEEPNESSES)
        reach = 1 + 100 / np.sqrt(self.marks.nnz)
        jump = np.ceil(reach ** rng.uniform(-0.5, 1.3, size)).astype(np.intp) * rng.choice((-1, 1), size)
        other_modes = (modes + rng.integers(1, num_modes, size)) % num_modes
        can_jump = (steepness + jump >= 0) & (steepness + jump < NUM_STEEPNESSES)
        others = other_modes * NUM_STEEPNESSES + steepness
        return np.where(rng.random(size) < 0.3, others, self.curves + can_jump * jump)

    def _weigh(self, levels: Ints, curves: Ints) -> tuple[Floats, Floats]:
        """Running sums of the class weights, as [class, chain, question]; and each chain's log evidence."""
        table = self.family.log_chance(curves, levels)
        by_question = self.marks @ table.transpose(1, 2, 3, 0).reshape(self.marks.shape[1], -1)
        logs = np.ascontiguousarray(by_question.T).reshape(NUM_CLASSES, self.num_chains, -1)
        logs += _LOG_WEIGHTS
        if self.regression:
            logs += self.regression.log_tilt
        peak = logs.max(0)
        logs -= peak
        weights = np.exp(np.maximum(logs, -50, out=logs), out=logs)
        totals = (_RUNNING_SUM @ weights.reshape(NUM_CLASSES, -1)).reshape(logs.shape)
        evidence = (peak + np.log(totals[-1])).sum(1, dtype=float)
        return totals, evidence + response.STEEPNESS_LOG_PRIOR[curves % NUM_STEEPNESSES]


_EXPLAINED_SHARES = np.array([1e-4, 1e-3, 0.003, 0.01, 0.03, 0.06, *np.arange(0.1, 0.96, 0.05)])


class Regression:
    """Easiness as a linear function of the questions' features, of which a learned share is explained."""

    def __init__(self, basis: Floats, seen: Ints, num_chains: int, rng: np.random.Generator) -> None:
        self.sizes, rotation = np.linalg.eigh(basis[seen].T @ basis[seen])
        self.seen, self.unseen = basis[seen] @ rotation, np.delete(basis, seen, axis=0) @ rotation
        self.rng = rng
        self.coefficients = np.zeros((num_chains, basis.shape[1]))
        self.left_over = np.ones((num_chains, 1))
        self.log_tilt: Floats = np.zeros((1, 1, 1), np.float32)

    def move(self, easiness: Floats) -> None:
        shares, projections = _EXPLAINED_SHARES[:, None], easiness @ self.seen
        precisions = 1 / shares + self.sizes / (1 - shares)
        fit = np.square(projections) @ (1 / (precisions * (1 - shares) ** 2)).T
        fit -= np.square(easiness).sum(1, keepdims=True) / (1 - _EXPLAINED_SHARES)
        fit -= np.log(precisions * shares).sum(1) + len(self.seen) * np.log1p(-_EXPLAINED_SHARES)
        chosen = draw_index(exp_relative(fit / 2, 1), self.rng)
        self.left_over, precision = 1 - shares[chosen], precisions[chosen]
        noise = self.rng.standard_normal(projections.shape) * np.sqrt(precision)
        self.coefficients = (projections / self.left_over + noise) / precision
        classes = CLASS_EASINESS.astype(np.float32)[:, None, None]
        misses = classes - (self.coefficients @ self.seen.T).astype(np.float32)
        self.log_tilt = (classes**2 - misses**2 / self.left_over.astype(np.float32)) / 2

    def draw_unseen_classes(self) -> Ints:
        easiness = self.rng.normal(self.coefficients @ self.unseen.T, np.sqrt(self.left_over))
        return np.searchsorted(response.CLASS_EDGES, easiness)
