"""Learns how to spend: fits each policy, replays the records under it, and measures its curve.

A policy is fitted once without each fold, and each prompt is replayed under the fit that never saw it. So
however many cascades the search compares, the curve's quality is that of records that took no part in it.
"""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from functools import partial
from itertools import permutations, product
from typing import NamedTuple

import numpy as np
from scipy.optimize import isotonic_regression

from modi.budget.cost import CostModel, Unit
from modi.routing.cascades import NO_STEP, Cascades
from modi.routing.table import ONE_MODEL, CascadeTable, Curve, cost_scale
from modi.routing.training.answer_scorer import OutOfFold
from modi.routing.training.cascades import States, fit_cascades, useful_steps
from modi.signals.self_check import SELF_CHECK

MIN_ROWS, ENOUGH_ROWS, MAX_ROWS = 8, 200, 4000
STAGE_LIMITS = (1, 2, 4)
# The quality that the baseline's price must buy, at each point of a curve.
COST_WEIGHTS = np.append(np.geomspace(0.003, 1.0, 17), [3.0, 100.0])
# Added to the sum of squared differences: a few prompts on which nothing was lost prove little.
PRIOR_SQUARES = 2.0
QUANTILES = np.linspace(0.05, 0.95, 10)  # of the scores or gaps, at which the other policies try thresholds


class StepCosts(NamedTuple):
    """What each step costs on each prompt, as a share of the baseline's mean cost."""

    billed: np.ndarray  # prompts x steps; NaN for a check that tells nothing
    weighed: np.ndarray  # as a request weighs them beforehand
    length_scale: np.ndarray
    typical_cost: float


class Played(NamedTuple):
    settings: np.ndarray
    quality: np.ndarray  # for each prompt
    cost: np.ndarray


# A fitted policy: from a cost weight and some rows to how it does on them.
Player = Callable[[float, np.ndarray], Played]


def fullest_states(known: OutOfFold, baseline: int | None) -> States | None:
    """As many models as answered together often enough; None for fewer than two.

    The baseline comes first, and then the others from the best down.
    """
    answered = ~np.isnan(known.truth)
    columns = sorted(
        range(answered.shape[1]), key=lambda column: (column != baseline, -answered[:, column].sum())
    )
    while len(columns) > 1:
        rows = np.flatnonzero(answered[:, columns].all(1))
        if len(rows) >= max(MIN_ROWS, min(ENOUGH_ROWS, len(answered) / 4)):
            rows = np.random.default_rng(0).permutation(rows)[:MAX_ROWS]
            columns.sort(key=lambda column: (column != baseline, -known.truth[rows, column].mean()))
            has_folds = len(set(known.folds[rows].tolist()) - {-1}) > 1
            return States(known, rows, np.array(columns)) if has_folds else None
        columns.pop()
    return None


def step_prices(states: States, costs: Sequence[CostModel], unit: Unit) -> StepCosts:
    """`costs` follow the order of the states' models."""
    mean_length, has_check = states.own(states.known.mean_length), states.known.has_check[states.columns]
    prompt, answer, cached, typical = np.moveaxis(states.own(states.known.answers.tokens), -1, 0)
    length_scale = answer.mean(0) / mean_length.mean(0)
    expected = mean_length * length_scale

    def cost(*tokens: np.ndarray) -> np.ndarray:
        calls = np.stack(tokens, axis=-1).tolist()  # prompts x models x kinds of token
        return np.array(
            [[getattr(each.of(*own), unit) for each, own in zip(costs, row, strict=True)] for row in calls]
        )

    def steps(written: np.ndarray, hits: np.ndarray) -> np.ndarray:
        checks = cost(prompt + written + SELF_CHECK.question_tokens, 0 * written + SELF_CHECK.max_tokens)
        return np.hstack([cost(prompt, written, hits), np.where(has_check, checks, np.nan)])

    # A request cannot know its cache hits beforehand. Its bill has them, so the curve's saving is a real one.
    billed, weighed, own = steps(answer, cached), steps(expected, 0 * cached), cost(typical, expected)[:, :1]
    if not own.any():
        # The baseline is free, so there is nothing to save, and any scale will do.
        scale = np.nanmax(billed) or 1.0
        return StepCosts(billed / scale, weighed / scale, length_scale, 1.0)
    weighed = weighed / weighed[:, :1] * cost_scale(own, own.mean())
    return StepCosts(billed / billed[:, 0].mean(), weighed, length_scale, float(own.mean()))


def fit_table(
    states: States, prices: StepCosts, unit: Unit, models: list[str], is_agreement: bool, fits_baselines: bool
) -> CascadeTable:
    """`models` names the states' own."""
    fitted_on, mean_prices = training_rows(states), prices.billed.mean(0)
    cascades = {fold: fit_cascades(states, rows, mean_prices) for fold, rows in fitted_on.items()}

    def curve(fit: Callable[[int], Player]) -> Curve:
        return measure_curve(states, {fold: fit(fold) for fold in fitted_on}, np.arange(len(states.truth)))

    def auto(stages: int) -> Curve:
        return curve(lambda fold: partial(play_cascades, states, prices, cascades[fold], stages))

    curves = {
        "auto": {stages: auto(stages) for stages in STAGE_LIMITS},
        ONE_MODEL: {1: curve(lambda fold: partial(play_one_model, states, prices))},
    }
    if fits_baselines:
        scores = scores_alone(states)
        curves["frugalgpt"] = {3: curve(lambda fold: fit_frugalgpt(states, prices, scores, fitted_on[fold]))}
        curves["hybrid-llm"] = {1: curve(lambda fold: fit_hybrid_llm(states, prices, fitted_on[fold]))}
    arrays = states.means, mean_prices[: len(models)], prices.length_scale
    return CascadeTable(unit, models, is_agreement, prices.typical_cost, *arrays, cascades[-1], curves)


def training_rows(states: States) -> dict[int, np.ndarray]:
    """For each fold's fit, and under -1 for the one that will serve."""
    folds = states.folds
    return {int(fold): np.flatnonzero((folds != fold) & (folds >= 0)) for fold in {-1, *folds}}


def measure_curve(states: States, players: Mapping[int, Player], rows: np.ndarray) -> Curve:
    """Settings and costs are those of the fit that will serve. Quality is the other fits', at that cost."""
    served = sorted((players[-1](weight, rows) for weight in COST_WEIGHTS), key=lambda each: each.cost.mean())
    quality, cost = np.zeros((2, len(COST_WEIGHTS), len(rows)))
    for fold in np.unique(states.folds[rows]):
        own = states.folds[rows] == fold
        for point, weight in enumerate(COST_WEIGHTS):
            _, quality[point, own], cost[point, own] = players[fold](weight, rows[own])
    order = cost.mean(1).argsort()
    quality, tried = quality[order], cost[order].mean(1)
    squares = (quality[:, :, None] - states.truth[rows]).var(1) * len(rows) + PRIOR_SQUARES
    costs = np.array([played.cost.mean() for played in served])
    return Curve(
        np.array([played.settings for played in served]),
        costs,
        np.interp(costs, tried, isotonic_regression(quality.mean(1)).x),
        np.column_stack([np.interp(costs, tried, np.sqrt(each) / len(rows)) for each in squares.T]),
    )


def play_cascades(
    states: States,
    prices: StepCosts,
    cascades: Cascades,
    max_stages: int,
    cost_weight: float,
    rows: np.ndarray,
) -> Played:
    """Policy `auto` under a target. Prompts that have taken the same steps move together."""
    num_models, (quality, cost) = len(states.columns), np.zeros((2, len(rows)))
    groups: list[tuple[frozenset[int], np.ndarray, int]] = [(frozenset(), np.arange(len(rows)), max_stages)]
    while groups:
        done, group, stages_left = groups.pop()
        features, returned = states.after(done, rows[group])
        quality[group] = states.truth[rows[group], returned]
        is_unanswered = ~states.usable[rows[group]][:, [step for step in done if step < num_models]].any(1)
        moves: dict[tuple[int, ...], np.ndarray] = {}
        if stages_left and (ways := cascades.after(done, stages_left)):
            worths = ways.worth(features, cost_weight * prices.weighed[rows[group]])
            chosen = np.where((worths.max(1) > 0) | is_unanswered, worths.argmax(1), NO_STEP)
            for way in set(chosen.tolist()) - {NO_STEP}:
                steps = tuple(ways.steps[way, : ways.num_now[way]].tolist())
                moves[steps] = moves.get(steps, False) | (chosen == way)
        elif stages_left and 0 not in done and is_unanswered.any():
            moves[(0,)] = is_unanswered
        for steps, is_moving in moves.items():
            cost[group[is_moving]] += prices.billed[rows[group[is_moving]]][:, steps].sum(1)
            groups.append((done.union(steps), group[is_moving], stages_left - (steps[0] < num_models)))
    return Played(np.array([cost_weight]), quality, cost)


def play_one_model(states: States, prices: StepCosts, cost_weight: float, rows: np.ndarray) -> Played:
    """The model whose forecast quality, less its weighted price, is highest."""
    asked = (states.forecasts[rows] - cost_weight * prices.weighed[rows, : len(states.columns)]).argmax(1)
    return Played(np.array([cost_weight]), states.truth[rows, asked], prices.billed[rows, asked])


def scores_alone(states: States) -> np.ndarray:
    """Each answer's score on its text alone."""
    blind, seen = replace(states.known, evidence=0 * states.known.evidence), np.ones(1, dtype=bool)
    scores = np.hstack([blind.scores(states.rows, column, seen, seen) for column in states.columns[:, None]])
    return np.where(states.usable, scores, 0)


def fit_frugalgpt(states: States, prices: StepCosts, scores: np.ndarray, rows: np.ndarray) -> Player:
    """Every chain of up to three models, with every pair of thresholds. A score above its own stops."""
    truth, cost = states.truth, prices.billed[:, : len(states.columns)]
    models = [
        step for step in useful_steps(truth[rows].mean(0), prices.billed.mean(0)) if step < truth.shape[1]
    ]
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
            quality, spent = np.where(reached, truth[on, model], quality), spent + reached * cost[on, model]
            reached &= scores[on, model] <= threshold
        return Played(chosen, quality, spent)

    return _best_at_each_weight(np.array(settings), np.vstack(totals), play)


def fit_hybrid_llm(states: States, prices: StepCosts, rows: np.ndarray) -> Player:
    """The large model is the baseline. Every other is tried as the small one, at every threshold."""
    forecasts = states.forecasts

    def play(chosen: np.ndarray, on: np.ndarray) -> Played:
        small, large = chosen[:2].astype(int)
        asked = np.where(forecasts[on, large] - forecasts[on, small] < chosen[2], small, large)
        return Played(chosen, states.truth[on, asked], prices.billed[on, asked])

    gaps = np.quantile(forecasts[rows, :1] - forecasts[rows], QUANTILES, axis=0).T
    settings = np.array([[small, 0, gap] for small in range(1, len(gaps)) for gap in (-1, *gaps[small], 1)])
    return _best_at_each_weight(
        settings, np.array([np.mean(play(each, rows)[1:], 1) for each in settings]), play
    )


def _best_at_each_weight(
    settings: np.ndarray, totals: np.ndarray, play: Callable[[np.ndarray, np.ndarray], Played]
) -> Player:
    """`totals` has each setting's mean quality and cost."""
    return lambda cost_weight, rows: play(settings[(totals @ [1, -cost_weight]).argmax()], rows)
