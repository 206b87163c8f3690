"""Finds the cascades worth keeping at every price of quality, and learns when each should stop."""

import math
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from modi.routing.cascades import MIN_STEP_GAIN, NO_STEP, Cascades, state_features
from modi.routing.training.answer_scorer import OutOfFold

Steps = tuple[int, ...]

# The quality that the baseline's price must buy, from "spend freely" to "ask the cheapest".
LEVELS = np.geomspace(0.002, 1.0, 13)
# Cascades are also sought under these caps, as shares of the baseline's price.
CAPS = (0.15, 0.3, 0.6, 1.2)
MAX_STEPS = 6
MAX_STAGES = 4
MAX_MODELS = 8
BEAM = 2
MIN_IMPROVEMENT = 3e-4  # that one more step must bring
STATE_PENALTY, FORECAST_PENALTY = 1.0, 2.0  # of the stopping rules' ridge regressions
# How much of an answer's label is its score once all answers are read, which is far less noisy.
HINDSIGHT_SHARE = 0.75


class States:
    """What a request would know, on each of some recorded prompts, after any set of steps.

    Its rows are the `rows` of the out-of-fold arrays, and its models are their `columns`, the baseline first.
    """

    def __init__(
        self, known: OutOfFold, rows: np.ndarray, columns: np.ndarray, means: np.ndarray | None = None
    ) -> None:
        """`means` are the models' qualities in training, if these are other prompts."""
        self.known, self.rows, self.columns = known, rows, columns
        self.truth, self.forecasts = self.own(known.truth), self.own(known.forecast)
        self.folds, self.usable = known.folds[rows], self.own(known.answers.usable)
        self._states: dict[frozenset[int], tuple[np.ndarray, np.ndarray]] = {}
        everyone, wins = np.ones(len(columns), dtype=bool), self.own(known.answers.wins)
        hindsight = np.where(self.usable, known.scores(rows, columns, everyone, everyone), self.truth)
        self.labels = self.truth + HINDSIGHT_SHARE * (hindsight - self.truth) + wins
        self.truth += wins
        self.means = self.truth.mean(0) if means is None else means
        self._deviations = (self.forecasts - self.means).astype(np.float32)

    def own(self, values: np.ndarray) -> np.ndarray:
        """Its part of an array of all prompts x all models."""
        return values.take(self.rows, 0).take(self.columns, 1)

    def after(self, done: frozenset[int], rows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Each prompt's state features, and the model whose answer would be returned."""
        if done not in self._states:
            self._states[done] = self._state(done)
        summary, returned = self._states[done]
        return state_features(summary[0, rows], summary[1, rows], self._deviations[rows]), returned[rows]

    def _state(self, done: frozenset[int]) -> tuple[np.ndarray, np.ndarray]:
        """The best score so far and that expected of the first model not asked; and the model returned."""
        size, rows = len(self.columns), np.arange(len(self.rows))
        if not done:
            return np.zeros((2, len(rows)), np.float32), 0 * rows
        asked = [step for step in sorted(done) if step < size]
        shown = np.array(asked + [model for model in range(size) if model not in done][:1])
        seen = np.arange(len(shown)) < len(asked)
        scores = self.known.scores(self.rows, self.columns[shown], seen, np.isin(shown + size, list(done)))
        usable = self.usable[:, shown] & seen
        current, clusters = scores * usable, self.own(self.known.answers.cluster)[:, shown]
        # Of the answers that agree with the top one, that of the model forecast to be best is returned.
        leader = current.argmax(1)
        agrees = (clusters == clusters[rows, leader, None]) & (clusters >= 0) & usable
        agrees[rows, leader] = True
        returned = shown[(self.forecasts[:, shown] * agrees).argmax(1)]
        return np.array([current.max(1), scores[:, -1] * (~seen[-1] & usable.any(1))]), returned


class _Regression(NamedTuple):
    features: np.ndarray
    solver: np.ndarray  # from targets to their ridge weights
    quality: np.ndarray  # of stopping here


class StoppingRules:
    """Learns when a cascade should stop, backward from its end, by regression on what going on gained."""

    def __init__(self, states: States, rows: np.ndarray) -> None:
        self._states, self._rows = states, rows
        self._regressions: dict[frozenset[int], _Regression] = {}

    def follow(
        self, done: frozenset[int], steps: Steps, prices: np.ndarray, num_forced: int = 1
    ) -> tuple[np.ndarray, np.ndarray]:
        """What each place gains, and whether it is reached: places x prompts."""
        nodes = [self.at(done.union(steps[:place])) for place in range(len(steps) + 1)]
        qualities = np.array([node.quality for node in nodes])
        gain = qualities[1:] - qualities[:-1]
        reached, worth = np.ones(gain.shape, np.float32), 0.0
        for place in reversed(range(num_forced, len(steps))):
            worth = worth + gain[place] - float(prices[steps[place]] + MIN_STEP_GAIN)
            goes_on = nodes[place].features @ (nodes[place].solver @ worth) > 0
            reached[place:] *= goes_on
            worth = worth * goes_on
        return gain * reached, reached

    def at(self, done: frozenset[int]) -> _Regression:
        if done not in self._regressions:
            features, returned = self._states.after(done, self._rows)
            penalty = np.full(features.shape[1], STATE_PENALTY)
            penalty[0], penalty[-len(self._states.columns) :] = 1e-6, FORECAST_PENALTY
            inverse = np.linalg.inv(features.T.astype(float) @ features + np.diag(penalty))
            quality = self._states.labels[self._rows, returned] * bool(done)
            parts = features, inverse @ features.T, quality
            self._regressions[done] = _Regression(*(each.astype(np.float32, copy=False) for each in parts))
        return self._regressions[done]


def fit_cascades(states: States, rows: np.ndarray, prices: np.ndarray) -> Cascades:
    """`prices` are each step's mean, as a share of the baseline's, and NaN for a step not to be taken."""
    rules, num_models = StoppingRules(states, rows), len(states.columns)
    useful, prices = useful_steps(states.truth[rows].mean(0), prices), np.nan_to_num(prices)
    found: set[Steps] = {(model,) for model in range(num_models)}
    found.update(_search(rules, useful, level * prices) for level in LEVELS[:-1])
    for cap in (cap for cap in CAPS if cap >= prices[:num_models].min()):
        found.add(_search(rules, useful, LEVELS[2] * prices, LEVELS[2] * cap))
    tails = sorted({(tuple(sorted(each[:at])), each[at:]) for each in found for at in range(len(each))})

    done, steps = np.zeros((len(tails), len(prices)), bool), np.full((len(tails), MAX_STEPS), NO_STEP)
    weights = np.zeros((len(LEVELS), *steps.shape, 2, len(rules.at(frozenset()).solver)), np.float32)
    for index, (before, after) in enumerate(tails):
        done[index, list(before)], steps[index, : len(after)] = True, after
        outcomes = np.array([rules.follow(frozenset(before), after, level * prices) for level in LEVELS])
        weights[:, index, : len(after)] = (outcomes @ rules.at(frozenset(before)).solver.T).swapaxes(1, 2)
    return Cascades(done, steps, LEVELS[:, None] * prices, weights)


def useful_steps(quality: np.ndarray, prices: np.ndarray) -> list[int]:
    """The baseline, the models that come nearest to being the best buy at some level, and their checks."""
    worth = quality - LEVELS[:, None] * prices[: len(quality)]
    shortfall = (worth.max(1, keepdims=True) - worth).min(0)
    shortfall[0] = -1
    models = np.argsort(shortfall)[:MAX_MODELS].tolist()
    return [step for step in (*models, *(m + len(quality) for m in models)) if not np.isnan(prices[step])]


def _search(rules: StoppingRules, useful: Sequence[int], prices: np.ndarray, cap: float = math.inf) -> Steps:
    """A beam search that inserts one step at a time."""
    num_models = len(prices) // 2

    def worth(steps: Steps) -> float:
        num_forced = max(sum(step < num_models for step in steps) - MAX_STAGES, 0) + 1
        own_prices = prices[list(steps)]
        if own_prices.sum() > cap or max(steps[:num_forced]) >= num_models:
            return -math.inf
        gain, reached = rules.follow(frozenset(), steps, prices, num_forced)
        total = gain.sum() - (own_prices + MIN_STEP_GAIN) @ reached.sum(1)
        return float(total / gain.shape[1]) - MIN_IMPROVEMENT * len(steps)

    beam: list[Steps] = [()]
    best, best_worth = beam[0], -math.inf
    for size in range(1, MAX_STEPS + 1):
        trials = {longer: worth(longer) for steps in beam for longer in _longer(steps, useful, num_models)}
        beam = sorted(trials, key=lambda steps: -trials[steps])[:BEAM]
        if beam and trials[beam[0]] > best_worth:
            best, best_worth = beam[0], trials[beam[0]]
        elif size > len(best) + 1:
            break
    return best


def _longer(steps: Steps, useful: Sequence[int], num_models: int) -> Iterator[Steps]:
    """The cascades with one more step: a call anywhere, or a check after any call but the last."""
    for step in (step for step in useful if step not in steps):
        if step < num_models:
            yield from ((*steps[:at], step, *steps[at:]) for at in range(len(steps) + 1))
        elif step - num_models in steps[:-1]:
            at = steps.index(step - num_models) + 1
            yield (*steps[:at], step, *steps[at:])
