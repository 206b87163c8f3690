import itertools
import random

import pytest
from hypothesis import given
from hypothesis import strategies as st

from modi.routing.knapsack import solve


def best_by_brute_force(costs, profits, capacity):
    subsets = itertools.product((0, 1), repeat=len(costs))
    return max(
        sum(itertools.compress(profits, subset))
        for subset in subsets
        if sum(itertools.compress(costs, subset)) <= capacity
    )


def assert_optimal(costs, profits, capacity):
    chosen, exact = solve(costs, profits, capacity)
    assert exact
    assert sum(costs[i] for i in chosen) <= capacity
    assert sum(profits[i] for i in chosen) == pytest.approx(best_by_brute_force(costs, profits, capacity))


@given(st.lists(st.tuples(st.integers(0, 10**13), st.floats(1e-6, 1)), max_size=9), st.floats(0, 1.1))
def test_equals_brute_force(items, share):
    costs, profits = [float(cost) for cost, _ in items], [profit for _, profit in items]
    assert_optimal(costs, profits, share * sum(costs))


@pytest.mark.parametrize("seed", range(10))
def test_equals_brute_force_when_profit_follows_cost_and_states_are_many(seed):
    rng = random.Random(seed)
    costs = [rng.uniform(1, 70) for _ in range(12)]
    assert_optimal(costs, [cost / 100 + rng.uniform(0, 0.01) for cost in costs], sum(costs) / 2)


def test_says_when_the_bound_on_states_made_it_approximate():
    rng = random.Random(0)
    costs = [rng.uniform(1, 2) for _ in range(40)]
    chosen, exact = solve(costs, costs, 30, max_states=50)
    assert not exact
    assert 29 < sum(costs[i] for i in chosen) <= 30


def test_of_equal_profits_takes_the_cheaper():
    assert solve([5, 4], [0.5, 0.5], 6).chosen == [1]
