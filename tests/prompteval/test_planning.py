from collections import Counter

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from benchmarks.prompteval_matrices import answers, coverage, logits, planned, revealed
from modi.errors import InputError
from modi.prompteval import EstimateRequest, PlanRequest, estimate, plan
from modi.prompteval.planning import MAX_FEW_PROMPTS, search_round_size
from modi.prompteval.stopping import widest


def unevenness(cells, axis, size):
    return np.ptp(np.bincount([cell[axis] for cell in cells], minlength=size))


@settings(max_examples=60)
@given(st.integers(1, 12), st.integers(1, 30), st.lists(st.integers(1, 120), min_size=1, max_size=3))
def test_plans_continue_each_other_evenly_and_never_repeat_a_cell(num_prompts, num_questions, sizes):
    scores, cells = np.ones((num_prompts, num_questions)), []
    for number, size in enumerate(sizes, 1):
        cells += planned(revealed(scores, cells), cells=size)
        assert len(set(cells)) == len(cells) == min(sum(sizes[:number]), scores.size)
        assert unevenness(cells, 0, num_prompts) <= 1
        if num_prompts > MAX_FEW_PROMPTS:
            assert unevenness(cells, 1, num_questions) <= (1 if number == 1 else 2)
        else:
            assert len({question for _, question in cells}) == -(-len(cells) // num_prompts)


def test_a_prompt_that_lags_comes_first_on_new_questions_or_among_few_on_the_others():
    def first_cell(num_others):
        return planned({"scores": [[None, None]] + [[1, None]] * num_others}, cells=1)

    assert (first_cell(MAX_FEW_PROMPTS), first_cell(1)) == ([(0, 1)], [(0, 0)])


@pytest.mark.parametrize(
    ("options", "num_questions"),
    [
        ({"prompts": 2}, 200),
        ({"prompts": 20}, 400),
        ({"prompts": 20, "baseline": 3}, 20),
        ({"prompts": ["original", *range(19)]}, 400),
        ({"prompts": ["original", *range(19)], "max_regression": 0.02}, 20),
    ],
)
def test_prompts_share_their_questions_when_they_are_to_be_compared(options, num_questions):
    cells = planned({"questions": 1000}, cells=400, **options)
    assert len({question for _, question in cells}) == num_questions


def test_a_forecast_grows_with_what_is_asked_and_is_priced(client):
    def forecast(**options):
        return plan(PlanRequest(**{"prompts": 20, "questions": 1000, "width": 0.1} | options)).forecast

    usual = forecast()
    assert usual.cells_low < usual.cells < usual.cells_high < 20_000 and usual.usd is None
    assert forecast(quantiles=[0.5]).cells < usual.cells < forecast(width=0.05).cells
    assert forecast(width=0.001).cells == 20_000
    body = {"prompts": 20, "questions": 1000, "width": 0.1, "usd_per_cell": 0.002}
    reply = client.post("/eval/plan", json=body).json()
    assert reply["forecast"]["usd"] == pytest.approx(0.002 * usual.cells)
    assert len(reply["cells"]) == reply["forecast"]["cells"] == usual.cells
    with pytest.raises(InputError, match="cells, width or both"):
        forecast(width=None)


@pytest.mark.slow
def test_the_cells_of_a_forecast_give_about_the_width_and_then_no_more_are_needed():
    rng = np.random.default_rng(0)
    scores = answers(logits(0.3 * rng.standard_normal(12), rng, 600), rng)
    known = revealed(scores, planned(revealed(scores, []), width=0.12))
    assert 0.05 < widest(estimate(EstimateRequest(**known)).quantiles) < 0.2
    assert plan(PlanRequest(**known, width=0.3)).forecast.cells == 0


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
