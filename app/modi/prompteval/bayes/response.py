"""The chance of each score, tabulated by a prompt's level and a question's class.

A prompt's level is its accuracy, on a grid that is even in arcsin(sqrt(accuracy)): on that scale sampling
noise is the same everywhere. A question's class is a slice of a normal distribution of easiness. The
steepness says how far questions differ. Whatever it is, a prompt keeps the accuracy of its level, so
the sampler can move one without disturbing the other.

Marks are right or wrong, or graded. Either way the log likelihood is `score * a + (1 - score) * b`, so
tables of `a` and `b` are all that the sampler needs. Methods take `curves[chain]` and `levels[chain, row]`.
"""

from functools import lru_cache

import numpy as np
from scipy.special import ndtri

from modi.prompteval.arrays import Floats, Ints, exp_relative, sigmoid

NUM_CLASSES = 20
NUM_STEEPNESSES = 48

# Classes are narrow at both ends, where nearly perfect and nearly useless prompts differ.
_SHARES = np.sin(np.linspace(0, np.pi / 2, 2 * NUM_CLASSES + 1)) ** 2
CLASS_WEIGHTS: Floats = np.diff(_SHARES[::2])
CLASS_EDGES: Floats = ndtri(_SHARES[2:-1:2])
CLASS_EASINESS: Floats = ndtri((_SHARES[:-1:2] + _SHARES[2::2]) / 2)

# The sine of this angle is roughly the correlation between an answer and its question's easiness.
_ANGLES = (np.arange(NUM_STEEPNESSES) + 0.5) * np.pi / 2 / NUM_STEEPNESSES
STEEPNESS_LOG_PRIOR: Floats = np.log(0.05 + np.sin(_ANGLES) ** 2)

# How a prompt below the mean loses its answers, as (lapsing, guessing). With neither, it loses the hardest
# first. A prompt that lapses loses them at random; one that guesses also wins some at random.
FAILURE_MODES = ((0.0, 0.0), (0.4, 0.0), (1.0, 0.0), (0.4, 0.4), (1.0, 1.0))
GUESSING = FAILURE_MODES.index((1.0, 1.0))


def level_of(accuracy: Floats | float) -> Floats:
    return np.asarray(np.arcsin(np.sqrt(np.clip(accuracy, 0, 1))))


def chance_table(levels: Floats, mean_score: float) -> Floats:
    """As [curve, level, class]. A curve is `failure mode * NUM_STEEPNESSES + steepness`."""
    accuracies = np.square(np.sin(levels), dtype=np.float32)[:, None]
    chance = np.tile(_rasch_chance(len(levels)), (len(FAILURE_MODES), 1, 1, 1))
    middle = int(np.rint(level_of(mean_score) / levels[1]))
    kept = accuracies[:middle] / accuracies[middle]
    for table, (lapsing, guessing) in zip(chance, FAILURE_MODES, strict=True):
        below = table[:, :middle]
        below += lapsing * (kept * table[:, middle, None] - below)
        below += guessing * (1 - kept) * (accuracies[:middle] - below)
    return chance.reshape(-1, len(levels), NUM_CLASSES).clip(1e-6, 1 - 1e-6)


@lru_cache(maxsize=4)
def _rasch_chance(num_levels: int) -> Floats:
    """sigmoid(skill + easiness), at the skills that give each level's accuracy."""
    accuracies = np.clip(np.sin(np.linspace(0, np.pi / 2, num_levels)) ** 2, 1e-5, 1 - 1e-5)
    chance = np.empty((NUM_STEEPNESSES, num_levels, NUM_CLASSES), np.float32)
    for steepness, scale in enumerate(1.7 * np.tan(_ANGLES)):
        easiness = scale * CLASS_EASINESS
        skills = np.linspace(easiness[0] - 12, easiness[-1] + 12, 800)
        reached = sigmoid(skills[:, None] + easiness) @ CLASS_WEIGHTS
        chance[steepness] = sigmoid(np.interp(accuracies, reached, skills)[:, None] + easiness)
    return chance


NUM_BINS = 21
NUM_MEANS = 1024
UNSEEN_END_COUNT = 0.5  # A sample without the lowest or the highest mark does not rule it out.

_MEANS = np.sin(np.linspace(0, np.pi / 2, NUM_MEANS)) ** 2
_MIDPOINTS = (_MEANS[1:] + _MEANS[:-1]) / 2
_TILTS = np.sinh(np.linspace(-7, 7, 193))


class BinaryMarks:
    def __init__(self, chance: Floats) -> None:
        self._table = np.log(np.stack([chance, 1 - chance], axis=2))

    def log_chance(self, curves: Ints, levels: Ints | None = None) -> Floats:
        """As [chain, row, right or wrong, class]. Without `levels`, each level is a row."""
        return self._table[curves] if levels is None else self._table[curves[:, None], levels]

    def variance(self, means: Floats) -> Floats:
        return means * (1 - means)


class GradedMarks:
    """Marks of any shape: their frequencies are learned, and tilted exponentially to each expected score.

    So a judge who gives mostly 9 and rarely 1 is fitted as such, and a lower score means more 1s.
    """

    def __init__(self, scores: Floats, chance: Floats, num_chains: int, rng: np.random.Generator) -> None:
        _, bins, counts = np.unique(np.rint(scores * (NUM_BINS - 1)), return_inverse=True, return_counts=True)
        unseen_ends = [end for end in (0, 1) if end not in scores]
        self._marks = np.array([*np.bincount(bins, scores) / counts, *unseen_ends])
        self._counts = np.array([*counts, *[UNSEEN_END_COUNT] * len(unseen_ends)])
        self._mean, self.rng = float(scores.mean()), rng
        self._places = _place_of(chance).astype(np.int16)
        self._starts = np.arange(num_chains)[:, None, None] * NUM_MEANS
        self._tabulate(np.tile(np.log(self._counts), (num_chains, 1)))

    def log_chance(self, curves: Ints, levels: Ints | None = None) -> Floats:
        places = self._places[curves] if levels is None else self._places[curves[:, None], levels]
        places = places + self._starts
        return np.stack([self._right.take(places), self._wrong.take(places)], axis=2)

    def variance(self, means: Floats) -> Floats:
        return np.asarray(self._variance.take(_place_of(means) + self._starts))

    def refit(self, means: Floats) -> None:
        """Scale each mark's frequency by its count, over the count that `means[chain, cell]` expect."""
        log_weights = []
        for chain, tilted in enumerate(self._tilted):
            below, part = np.divmod(self._positions[chain].clip(0, len(_TILTS) - 1.001), 1)
            cells = np.bincount(_place_of(means[chain]), minlength=NUM_MEANS)
            uses = np.bincount(below.astype(np.intp), cells * (1 - part), len(_TILTS))
            uses += np.bincount(below.astype(np.intp) + 1, cells * part, len(_TILTS))
            # Any tilt of the frequencies is the same model; this one keeps the table centred.
            typical = tilted[round(self._positions[chain, _place_of(self._mean)])]
            log_weights.append(np.log(typical / (uses @ tilted)))
        counts = self.rng.gamma(self._counts, size=(len(means), len(self._counts)))
        self._tabulate(np.array(log_weights) + np.log(counts + 0.01))

    def _tabulate(self, log_weights: Floats) -> None:
        tilted = exp_relative(log_weights[:, None] + _TILTS[:, None] * self._marks, 2)
        self._tilted = tilted / tilted.sum(2, keepdims=True)
        means = self._tilted @ self._marks
        variances = np.maximum(self._tilted @ self._marks**2 - means**2, 0)
        steps = np.arange(len(_TILTS))
        self._positions = np.array([np.interp(_MEANS, row + 1e-12 * steps, steps) for row in means])
        by_chain = zip(self._positions, variances, strict=True)
        self._variance = np.array([np.interp(at, steps, row) for at, row in by_chain], np.float32)
        # The slope of the log likelihood in the tilt is the score less its mean.
        rises = np.diff(np.interp(self._positions, steps, _TILTS))
        self._right, self._wrong = (self._integral(rises * (end - _MIDPOINTS)) for end in (1, 0))

    def _integral(self, pieces: Floats) -> Floats:
        totals = np.pad(pieces.cumsum(1), ((0, 0), (1, 0)))
        return np.asarray(totals - totals[:, _place_of(self._mean), None], np.float32)


def _place_of(means: Floats | float) -> Ints:
    return np.asarray(np.rint(level_of(means) * ((NUM_MEANS - 1) * 2 / np.pi)), np.intp)


Marks = BinaryMarks | GradedMarks
