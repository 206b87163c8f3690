"""Policy `knapsack`, the MODI paper's: the subset with the highest sum of predicted quality that fits."""

from collections.abc import Sequence
from itertools import accumulate
from typing import NamedTuple

import numpy as np

from modi.routing.plan import Plan, PolicyInput, allot_with_fusion, plan_single

# The paper shifts its scores so that every model is worth something.
MIN_PROFIT = 1e-6
MAX_STATES = 2000
_APPROXIMATE = {"approximate_plan": "The knapsack had too many states to keep; its subset is approximate."}


def plan_knapsack(given: PolicyInput) -> Plan:
    options, alone = given.options, plan_single(given)
    solution = solve(
        [option.fitting_price for option in options],
        [max(option.forecast.quality, MIN_PROFIT) for option in options],
        given.budget - given.fusion_price(len(options)),
    )
    chosen = [options[index] for index in solution.chosen]
    together, lone = (sum(option.forecast.quality for option in each) for each in (chosen, alone.caps))
    # A lone answer needs no fusion, so it has the whole budget to itself.
    caps = allot_with_fusion(chosen, given) if len(chosen) > 1 and together >= lone else {}
    return Plan(caps or alone.caps, warnings={} if solution.exact else _APPROXIMATE)


class Solution(NamedTuple):
    chosen: list[int]
    exact: bool  # False if the bound on states dropped one that might have won


def solve(
    costs: Sequence[float], profits: Sequence[float], capacity: float, max_states: int = MAX_STATES
) -> Solution:
    """Choose the items of highest total profit that fit; of equal profits, the cheapest.

    Keeps only the undominated (cost, profit) pairs, adding one item at a time.
    """
    items = [i for i in range(len(costs)) if costs[i] <= capacity and profits[i] > 0]
    items.sort(key=lambda i: costs[i] / profits[i])
    profit_from = list(accumulate((profits[i] for i in reversed(items)), initial=0.0))[::-1]
    cost, profit = np.zeros(1), np.zeros(1)
    history, exact = [], True
    for position, item in enumerate(items):
        num_without = len(cost)
        dearer = cost + costs[item]
        num_with = dearer.searchsorted(capacity, side="right")
        cost = np.concatenate([cost, dearer[:num_with]])
        profit = np.concatenate([profit, profit[:num_with] + profits[item]])
        kept = _undominated(cost, profit)
        if position + 1 < len(items) and len(kept) > 32:
            # The items to come are worth no more than their sum, nor more per cost than the next one.
            following = items[position + 1]
            bound = np.full(len(kept), profit_from[position + 1])
            if costs[following]:
                bound = np.minimum(bound, (capacity - cost[kept]) * profits[following] / costs[following])
            kept = kept[profit[kept] + bound >= profit[kept[-1]] * (1 - 1e-12)]
        if len(kept) > max_states:
            kept, exact = kept[np.linspace(len(kept) - 1, 0, max_states).astype(int)[::-1]], False
        cost, profit = cost[kept], profit[kept]
        history.append((item, kept, num_without))

    chosen, state = [], len(cost) - 1
    for item, kept, num_without in reversed(history):
        state = int(kept[state])
        if state >= num_without:
            chosen.append(item)
            state -= num_without
    return Solution(sorted(chosen), exact)


def _undominated(cost: np.ndarray, profit: np.ndarray) -> np.ndarray:
    """Indices, by rising cost, of the states that are worth more than every state before them."""
    order = cost.argsort(kind="stable")
    ordered = profit[order]
    rises = np.ones(len(order), dtype=bool)
    rises[1:] = ordered[1:] > np.maximum.accumulate(ordered)[:-1]
    kept: np.ndarray = order[rises]
    return kept
