import math

import pytest
from hypothesis import given
from hypothesis import strategies as st

from modi.routing.options import Length, Prediction
from modi.routing.plan import PolicyInput
from modi.routing.policies import POLICIES
from tests.support.options import option


def given_to_policy(models, budget, fusion=0.0, seed=0, max_tokens=2000):
    """`models` are (size, quality); a model of size 1 costs 200 for its expected answer."""
    options = [
        option(f"m{i}", size, quality, 100 / Length(1).mean, max_tokens, 0.5, prompt_tokens=100)
        for i, (size, quality) in enumerate(models)
    ]
    return PolicyInput(Prediction({}), options, budget, fusion_price=lambda n: fusion * (n > 1), seed=seed)


def chosen(policy, *args, **options):
    return sorted(each.model for each in POLICIES[policy].plan(given_to_policy(*args, **options)).caps)


@pytest.mark.parametrize("policy", POLICIES)
@given(
    st.lists(st.tuples(st.floats(0.1, 70), st.floats(0, 1)), min_size=1, max_size=8),
    st.floats(1, 1e6),
    st.sampled_from([0, 500]),
    st.integers(16, 5000),
)
def test_every_plan_fits_its_budget_and_one_exists_if_a_model_does(
    policy, models, budget, fusion, max_tokens
):
    given = given_to_policy(models, budget, fusion, max_tokens=max_tokens)
    caps = POLICIES[policy].plan(given).caps
    reserved = math.fsum(each.price(cap) for each, cap in caps.items())
    assert reserved + given.fusion_price(len(caps)) <= budget * (1 + 1e-13)
    assert all(16 <= cap <= max_tokens for cap in caps.values())
    if policy != "all":
        assert bool(caps) == any(each.min_price <= budget for each in given.options)


WEAK_AND_STRONG = [(1, 0.3), (1, 0.3), (1, 0.3), (3, 0.8)]


def test_the_knapsack_falls_for_many_weak_models_and_auto_does_not():
    assert chosen("knapsack", WEAK_AND_STRONG, 700) == ["m0", "m1", "m2"]
    assert chosen("auto", WEAK_AND_STRONG, 700) == ["m3"]


def test_the_knapsack_leaves_room_for_the_fuser_and_a_lone_model_needs_none():
    assert chosen("knapsack", WEAK_AND_STRONG, 700, fusion=200) == ["m3"]


def test_single_passes_over_a_better_model_whose_answer_would_be_cut():
    assert chosen("single", [(1, 0.5), (3, 0.8)], 400) == ["m0"]


def test_random_follows_its_seed():
    subsets = [tuple(chosen("random", [(1, 0.5)] * 6, 650, seed=seed)) for seed in (1, 1, 2, 3, 4)]
    assert subsets[0] == subsets[1]
    assert len(set(subsets)) > 1
    assert {len(subset) for subset in subsets} == {3}
