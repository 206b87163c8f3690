from collections import Counter

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from benchmarks.prompteval_matrices import answers, coverage, logits, planned, revealed
from modi.errors import InputError
from modi.prompteval import EstimateRequest, PlanRequest, estimate, plan
from modi.prompteval.planning import search_round_size


def unevenness(cells, side, size):
    return np.ptp(np.bincount([cell[side] for cell in cells], minlength=size))


@settings(max_examples=60)
@given(st.integers(1, 12), st.integers(1, 30), st.lists(st.integers(1, 120), min_size=1, max_size=3))
def test_plans_continue_each_other_evenly_and_never_repeat_a_cell(num_prompts, num_questions, sizes):
    scores, cells = np.ones((num_prompts, num_questions)), []
    for number, size in enumerate(sizes, 1):
        cells += planned(revealed(scores, cells), cells=size)
        assert len(set(cells)) == len(cells) == min(sum(sizes[:number]), scores.size)
        assert unevenness(cells, 0, num_prompts) <= 1
        assert unevenness(cells, 1, num_questions) <= (1 if number == 1 else 2)


def test_the_prompts_and_questions_that_lag_come_first():
    request = PlanRequest(
        scores=[[1, 1, None], [None, None, None]], prompts=["a", "b"], questions=list("xyz"), cells=1
    )
    assert plan(request).cells == [{"prompt": "b", "question": "z"}]


def test_asking_for_more_than_is_left_gives_the_rest_and_a_warning():
    result = plan(PlanRequest(scores=[[1, None]], cells=5, goal="best"))
    assert result.cells == [{"prompt": 0, "question": 1}]
    assert result.warnings == ["Fewer cells are left to evaluate than were asked for: 1."]


def test_a_small_request_cannot_ask_for_a_huge_reply():
    with pytest.raises(InputError, match="ask for at most 19,990"):
        plan(PlanRequest(prompts=["x" * 10_000], questions=100_000, cells=100_000))


@pytest.mark.slow
def test_the_search_spends_on_contenders_finds_the_best_and_stays_honest():
    rng = np.random.default_rng(0)
    effects = np.append(rng.normal(-0.6, 0.4, 29), 0.8)
    scores, cells = answers(logits(effects, rng), rng), []
    while size := search_round_size(len(cells), 700):
        cells += planned(revealed(scores, cells), cells=size, goal="best")
    result = estimate(EstimateRequest(**revealed(scores, cells)))
    assert len(set(cells)) == 700
    assert Counter(prompt for prompt, _ in cells)[29] > 2 * 700 / 30
    assert result.prompts[29].p_best > 0.7
    assert coverage(result, scores)[1] >= 0.65
