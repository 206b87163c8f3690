"""Cascades: steps to take in order, for as long as going on is worth its price.

Arrays have a row for each request, so that training replays the very code that serves. In them a step is a
number, its place in `CascadeTable.steps`, and prices are in units of quality.
"""

from dataclasses import dataclass, field
from functools import cached_property
from typing import NamedTuple

import numpy as np

from modi.signals.paid import PaidSignal

NO_STEP = -1
# What any step must gain beside its price, so that noise in the gains buys nothing.
MIN_STEP_GAIN = 1e-4


class Ask(NamedTuple):
    model: str


class Check(NamedTuple):
    """Buys a signal about the answer of `model`."""

    signal: PaidSignal
    model: str


Step = Ask | Check


def state_features(current: np.ndarray, expected: np.ndarray, forecasts: np.ndarray) -> np.ndarray:
    """What the stopping rule knows of a request. Stored routers depend on these.

    `current` is the best score in hand, `expected` is that of the first model not yet asked, and
    `forecasts` has each model's, less its mean.
    """
    doubt = 1 - current
    root = np.sqrt(doubt)
    own = [doubt + current, doubt, current * doubt, root, expected * doubt, np.maximum(expected - current, 0)]
    return np.concatenate([np.array(own).T, root[:, None] * forecasts], axis=1)


@dataclass(frozen=True, eq=False)
class Continuations:
    """The ways to go on from one state: each cascade that starts there, cut off after each of its calls."""

    steps: np.ndarray  # continuations x places, padded with NO_STEP
    num_now: np.ndarray  # how many of the steps are taken at once, side by side
    # levels x features x outputs: what each place adds to quality, and then the chance to reach each
    weights: np.ndarray
    level_prices: np.ndarray

    def worth(self, features: np.ndarray, prices: np.ndarray, fits: np.ndarray | float = 1.0) -> np.ndarray:
        """Requests x continuations: the expected gain less the expected price; -inf if a price is NaN.

        `fits` is the chance, for each continuation and place, that the budget lets that answer finish.
        """
        # Each request goes by the stopping rules that were learned at the prices nearest to its own.
        is_priced = ~np.isnan(prices)
        own, learned = np.where(is_priced, prices, 0).sum(1, keepdims=True), is_priced @ self.level_prices.T
        levels = (np.abs(own - learned) / (own + learned + 1e-12)).argmin(1)
        outlook = np.empty((len(features), self.weights.shape[2]), np.float32)
        for level in set(levels.tolist()):
            rows = levels == level
            outlook[rows] = features[rows].astype(np.float32) @ self.weights[level]
        gain, reach = outlook.reshape(len(features), 2, *self.steps.shape).swapaxes(0, 1)
        # Padding repeats the first step's price, with no chance of being reached.
        step_prices = (prices + MIN_STEP_GAIN).astype(np.float32)[:, self._priced_steps]
        worth = (fits * gain - reach * step_prices).sum(2)
        return np.fmax(worth, -np.inf)  # type: ignore[no-any-return]

    @cached_property
    def _priced_steps(self) -> np.ndarray:
        return np.where(self.steps == NO_STEP, self.steps[:, :1], self.steps)

    @cached_property
    def used_steps(self) -> list[int]:
        return sorted(set(self.steps.ravel().tolist()) - {NO_STEP})


@dataclass(frozen=True, eq=False)
class Cascades:
    """The cascades that training kept, and every tail of each."""

    done: np.ndarray  # cascades x steps: flags for the steps that come before it
    steps: np.ndarray  # cascades x places
    prices: np.ndarray  # levels x steps: the mean prices at which the stopping rules were learned
    weights: np.ndarray  # levels x cascades x places x 2 x features
    _known: dict[tuple[frozenset[int], int], Continuations] = field(default_factory=dict, init=False)

    @cached_property
    def _by_done(self) -> dict[frozenset[int], list[int]]:
        found: dict[frozenset[int], list[int]] = {}
        for index, flags in enumerate(self.done):
            found.setdefault(frozenset(np.flatnonzero(flags).tolist()), []).append(index)
        return found

    def after(self, done: frozenset[int], stages_left: int) -> Continuations | None:
        """None if no cascade goes on from there."""
        key = done, min(stages_left, self.steps.shape[1])
        if key not in self._known and done in self._by_done and (found := self._continuations(*key)):
            self._known[key] = found
        return self._known.get(key)

    def _continuations(self, done: frozenset[int], stages_left: int) -> Continuations | None:
        num_models, found = self.done.shape[1] // 2, []
        for cascade in self._by_done[done]:
            is_call = (self.steps[cascade] != NO_STEP) & (self.steps[cascade] < num_models)
            for end in np.flatnonzero(is_call) + 1:
                # Calls that the stages left cannot hold one by one open the cascade side by side.
                num_now = max(is_call[:end].sum() - stages_left, 0) + 1
                if num_now == 1 or is_call[:num_now].all():
                    found.append((cascade, end, num_now))
        if not found:
            return None
        cascades, ends, num_now = np.array(found).T
        places = np.arange(ends.max())
        is_taken, weights = places < ends[:, None], self.weights[:, cascades, : len(places)]
        # The steps taken now are reached for certain, and the first feature is the constant.
        weights[:, places < num_now[:, None], 1] = np.eye(weights.shape[-1])[0]
        weights = (weights * is_taken[..., None, None]).transpose(0, 4, 3, 1, 2)
        steps = np.where(is_taken, self.steps[cascades, : len(places)], NO_STEP)
        return Continuations(steps, num_now, weights.reshape(*weights.shape[:2], -1), self.prices)
