"""Learns how to spend: fits each policy, replays the records under it, and measures its curve.

A policy is fitted once without each fold, and each prompt is replayed under the fit that never saw it. So
however many cascades the search compares, the curve's quality is that of records that took no part in it.
"""

from collections.abc import Callable, Mapping
from copy import copy
from functools import cached_property, partial
from itertools import permutations, product
from typing import NamedTuple

import numpy as np
from scipy.optimize import isotonic_regression

from modi.core.cost import CostModel, Unit
from modi.routing.cascades import NO_STEP, Cascades
from modi.routing.table import ONE_MODEL, CascadeTable, Curve, cost_scale
from modi.routing.training import predictor
from modi.routing.training.answer_scorer import OutOfFold
from modi.routing.training.cascades import MAX_MODELS, States, fit_cascades, useful_steps
from modi.signals.self_check import SELF_CHECK

MIN_ROWS, ENOUGH_ROWS, MAX_ROWS = 8, 200, 4000
STAGE_LIMITS = (1, 2, 4)
# The quality that the baseline's price must buy, at each point of a curve.
COST_WEIGHTS = np.append(predictor.COST_WEIGHTS, [3.0, 100.0])
# Added to the sum of squared differences: a few prompts on which nothing was lost prove little.
PRIOR_SQUARES = 2.0
QUANTILES = np.linspace(0.05, 0.95, 10)  # of the scores or gaps, at which the other policies try thresholds


class Played(NamedTuple):
    settings: np.ndarray
    quality: np.ndarray  # for each prompt
    cost: np.ndarray


# A fitted policy: from a cost weight and some rows to how it does on them.
Player = Callable[[float, np.ndarray], Played]


def fullest_states(known: OutOfFold, baseline: int | None) -> States | None:
    """The states of as many models as answered together often enough; None for fewer than two.

    The baseline comes first, and then the others from the best down.
    """
    answered = ~np.isnan(known.truth)
    columns = sorted(range(answered.shape[1]), key=lambda each: (each != baseline, -answered[:, each].sum()))
    while len(columns) > 1:
        rows = np.flatnonzero(answered[:, columns].all(1))
        if len(rows) >= max(MIN_ROWS, min(ENOUGH_ROWS, len(answered) / 4)):
            rows = np.random.default_rng(0).permutation(rows)[:MAX_ROWS]
            columns.sort(key=lambda column: (column != baseline, -known.truth[rows, column].mean()))
            has_folds = len(set(known.folds[rows].tolist()) - {-1}) > 1
            return States(known, rows, np.array(columns)) if has_folds else None
        columns.pop()
    return None


class Replay:
    """Plays policies on the recorded prompts of some states, in one unit of cost.

    Prices are prompts x steps, as shares of the baseline's mean, and NaN for a check that tells nothing.
    """

    def __init__(self, states: States, costs: Mapping[str, CostModel], unit: Unit) -> None:
        """`costs` has the states' models, in their order."""
        self.states, self.models, self.unit, known = states, list(costs), unit, states.known
        mean_length, has_check = states.own(known.mean_length), known.has_check[states.columns]
        prompt, answer, cached, typical = np.moveaxis(states.own(known.answers.tokens), -1, 0)
        self.length_scale = answer.mean(0) / mean_length.mean(0)
        expected = mean_length * self.length_scale

        def cost(*tokens: np.ndarray) -> np.ndarray:
            calls = np.stack(tokens, axis=-1).tolist()  # prompts x models x kinds of token
            priced = [zip(costs.values(), row, strict=True) for row in calls]
            return np.array([[getattr(model.of(*call), unit) for model, call in row] for row in priced])

        def steps(written: np.ndarray, hits: np.ndarray) -> np.ndarray:
            checks = cost(prompt + written + SELF_CHECK.question_tokens, 0 * written + SELF_CHECK.max_tokens)
            return np.hstack([cost(prompt, written, hits), np.where(has_check, checks, np.nan)])

        # A request weighs prices before it knows its cache hits. Its bill has them, so the saving is real.
        billed, weighed = steps(answer, cached), steps(expected, 0 * cached)
        if (own := cost(typical, expected)[:, :1]).any():
            self.billed, self.typical_cost = billed / billed[:, 0].mean(), float(own.mean())
            self.weighed = weighed / weighed[:, :1] * cost_scale(own, own.mean())
        else:  # the baseline is free, so there is nothing to save, and any scale will do
            scale = np.nanmax(billed) or 1.0
            self.billed, self.weighed, self.typical_cost = billed / scale, weighed / scale, 1.0

    def fit_table(self, is_agreement: bool, fits_baselines: bool) -> CascadeTable:
        states, prices, folds = self.states, self.billed.mean(0), self.states.folds
        # The rows of each fold's fit, and under -1 those of the fit that will serve.
        rows = {int(fold): np.flatnonzero((folds != fold) & (folds >= 0)) for fold in {-1, *folds}}
        cascades = {fold: fit_cascades(states, rows[fold], prices) for fold in rows}
        curves = {"auto": {}, ONE_MODEL: {1: self.curve(dict.fromkeys(rows, self.play_one_model))}}
        for stages in STAGE_LIMITS:
            players = {fold: partial(self.play_cascades, cascades[fold], stages) for fold in rows}
            curves["auto"][stages] = self.curve(players)
        if fits_baselines:
            curves["frugalgpt"] = {3: self.curve({fold: self.fit_frugalgpt(rows[fold]) for fold in rows})}
            curves["hybrid-llm"] = {1: self.curve({fold: self.fit_hybrid_llm(rows[fold]) for fold in rows})}
        arrays = states.means, prices[: len(self.models)], self.length_scale
        return CascadeTable(
            self.unit, self.models, is_agreement, self.typical_cost, *arrays, cascades[-1], curves
        )

    def curve(self, players: Mapping[int, Player]) -> Curve:
        """The curve of a policy's fits, by fold: the costs of fit -1, and the others' quality at those."""
        folds, rows = self.states.folds, np.arange(len(self.billed))
        served = sorted((players[-1](each, rows) for each in COST_WEIGHTS), key=lambda each: each.cost.mean())
        quality, cost = np.zeros((2, len(COST_WEIGHTS), len(rows)))
        for fold, (point, weight) in product(np.unique(folds), enumerate(COST_WEIGHTS)):
            own = rows[folds == fold]
            _, quality[point, own], cost[point, own] = players[fold](weight, own)
        order = cost.mean(1).argsort()
        quality, tried = quality[order], cost[order].mean(1)
        squares = (quality[:, :, None] - self.states.truth).var(1) * len(rows) + PRIOR_SQUARES
        costs = np.array([played.cost.mean() for played in served])
        return Curve(
            np.array([played.settings for played in served]),
            costs,
            np.interp(costs, tried, isotonic_regression(quality.mean(1)).x),
            np.column_stack([np.interp(costs, tried, np.sqrt(each) / len(rows)) for each in squares.T]),
        )

    def play_cascades(self, cascades: Cascades, max_stages: int, weight: float, rows: np.ndarray) -> Played:
        """Policy `auto` at a cost weight. Prompts that have taken the same steps move together."""
        states, num_models = self.states, len(self.models)
        quality, cost = np.zeros((2, len(rows)))
        groups = [(frozenset[int](), np.arange(len(rows)), max_stages)]
        while groups:
            done, group, stages_left = groups.pop()
            features, returned = states.after(done, rows[group])
            quality[group] = states.truth[rows[group], returned]
            asked = [step for step in done if step < num_models]
            is_unanswered = ~states.usable[rows[group]][:, asked].any(1)
            moves: dict[tuple[int, ...], np.ndarray] = {}
            if stages_left and (ways := cascades.after(done, stages_left)):
                worths = ways.worth(features, weight * self.weighed[rows[group]])
                chosen = np.where((worths.max(1) > 0) | is_unanswered, worths.argmax(1), NO_STEP)
                for way in set(chosen.tolist()) - {NO_STEP}:
                    steps = tuple(ways.steps[way, : ways.num_now[way]].tolist())
                    moves[steps] = moves.get(steps, False) | (chosen == way)
            elif stages_left and 0 not in done and is_unanswered.any():
                moves[(0,)] = is_unanswered
            for steps, is_moving in moves.items():
                cost[group[is_moving]] += self.billed[rows[group[is_moving]]][:, steps].sum(1)
                groups.append((done.union(steps), group[is_moving], stages_left - (steps[0] < num_models)))
        return Played(np.array([weight]), quality, cost)

    def play_one_model(self, weight: float, rows: np.ndarray) -> Played:
        """Asks the model whose forecast quality, less its weighted price, is highest."""
        asked = (self.states.forecasts[rows] - weight * self.weighed[rows, : len(self.models)]).argmax(1)
        return Played(np.array([weight]), self.states.truth[rows, asked], self.billed[rows, asked])

    @cached_property
    def _scores_alone(self) -> np.ndarray:
        """Each answer's score on its text alone."""
        states, blind, seen = self.states, copy(self.states.known), np.ones(1, dtype=bool)
        blind.evidence = 0 * blind.evidence
        scores = np.hstack(
            [blind.scores(states.rows, model, seen, seen) for model in states.columns[:, None]]
        )
        return np.where(states.usable, scores, 0)

    def fit_frugalgpt(self, rows: np.ndarray) -> Player:
        """Tries every chain of up to three models, with every pair of thresholds at which to stop."""
        truth, cost, scores = self.states.truth, self.billed[:, : len(self.models)], self._scores_alone
        models = useful_steps(truth[rows].mean(0), self.billed.mean(0))[: min(len(self.models), MAX_MODELS)]
        values = np.stack([truth[rows], cost[rows]]).astype(np.float32) / len(rows)
        thresholds = np.quantile(scores[rows], QUANTILES, axis=0).T
        goes_on = (scores[rows].T[:, None, :] <= thresholds[:, :, None]).astype(np.float32)

        def added(before: int, after: int) -> np.ndarray:
            """A later answer replaces the earlier one's quality, and adds to its cost."""
            return np.stack([values[0, :, after] - values[0, :, before], values[1, :, after]])

        settings = [[model, -1, -1, -1.0, -1.0] for model in models]
        totals = [values[:, :, model].sum(1)[None] for model in models]
        for a, b in permutations(models, 2):
            two = values[:, :, a].sum(1) + goes_on[a] @ added(a, b).T
            settings += [[a, b, -1, first, -1.0] for first in thresholds[a]]
            totals.append(two)
            for c in (c for c in models if c not in (a, b)):
                three = two.T[:, :, None] + (goes_on[a] * added(b, c)[:, None]) @ goes_on[b].T
                settings += [[a, b, c, *pair] for pair in product(*thresholds[[a, b]].tolist())]
                totals.append(three.reshape(2, -1).T)

        def play(chosen: np.ndarray, on: np.ndarray) -> Played:
            quality, spent, reached = np.zeros(len(on)), np.zeros(len(on)), np.ones(len(on), dtype=bool)
            for model, threshold in zip(chosen[:3].astype(int), [*chosen[3:], -1], strict=True):
                quality = np.where(reached, truth[on, model], quality)
                spent += reached * cost[on, model]
                reached &= scores[on, model] <= threshold
            return Played(chosen, quality, spent)

        return _best_at_each_weight(np.array(settings), np.vstack(totals), play)

    def fit_hybrid_llm(self, rows: np.ndarray) -> Player:
        """The large model is the baseline. Every other is tried as the small one, at every threshold."""
        gaps = self.states.forecasts[:, :1] - self.states.forecasts

        def play(chosen: np.ndarray, on: np.ndarray) -> Played:
            small, _, threshold = chosen
            asked = np.where(gaps[on, int(small)] < threshold, int(small), 0)
            return Played(chosen, self.states.truth[on, asked], self.billed[on, asked])

        tried = np.quantile(gaps[rows], QUANTILES, axis=0).T
        settings = np.array(
            [[small, 0, gap] for small in range(1, len(tried)) for gap in (-1, *tried[small], 1)]
        )
        totals = np.array([np.mean(play(each, rows)[1:], 1) for each in settings])
        return _best_at_each_weight(settings, totals, play)


def _best_at_each_weight(settings: np.ndarray, totals: np.ndarray, play: Callable[..., Played]) -> Player:
    """Plays the setting that is best at the cost weight. `totals` has each one's mean quality and cost."""
    return lambda weight, rows: play(settings[(totals @ [1, -weight]).argmax()], rows)
