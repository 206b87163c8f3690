"""Every interval and chance allows for failed, cut and unparsed calls."""

import pytest

from modi.prompteval import EstimateRequest, compare, estimate

FAILED = {"score": None, "status": "failed"}


def cells(prompt, outcomes, step=1):
    return [
        {"prompt": prompt, "question": step * at} | (each if isinstance(each, dict) else {"score": each})
        for at, each in enumerate(outcomes)
    ]


def test_calls_that_fail_where_the_prompt_would_be_wrong_do_not_make_it_the_winner():
    # The truth is 0.45 against 0.75. On the calls that answered, it is 0.9.
    observations = cells("original", [1, 1, 1, 0] * 50, 5) + cells(
        "new", ([1] * 9 + [0] + [FAILED] * 10) * 10, 5
    )
    result = estimate(EstimateRequest(prompts=["original", "new"], questions=1000, observations=observations))
    new = result.prompts[1]
    assert new.over_baseline.low < -0.3 and new.over_baseline.high > 0.15
    assert new.over_baseline.p_better == 0.5
    assert new.p_best == pytest.approx(0.5, abs=0.1)
    assert new.low < 0.45 and result.quantiles[0].low < 0.47 and result.band.low[0] < 0.45
    assert result.mean_interval.low < 0.6 and result.spread_interval.high > 0.15


@pytest.mark.parametrize("status", ["cut", "unparsed"])
def test_answers_that_were_not_read_may_have_been_right(status):
    observations = cells(0, [1] * 6 + [0] * 4) + cells(
        1, [1] * 3 + [0] * 2 + [{"score": 0, "status": status}] * 5
    )
    subtasks = ["a"] * 5 + ["b"] * 5
    result = estimate(
        EstimateRequest(prompts=2, questions=10, observations=observations, baseline=0, subtasks=subtasks)
    )
    second, lead = result.prompts[1], result.prompts[1].over_baseline
    assert (second.low, second.estimate, second.high) == pytest.approx((0.3, 0.3, 0.8))
    assert (lead.low, lead.high, lead.p_better) == pytest.approx((-0.3, 0.2, 0.5))
    assert second.p_best == pytest.approx(0.5, abs=0.06)
    assert [each.mean.high - each.mean.low for each in result.subtasks] == pytest.approx([0, 0.5])
    assert result.spread_interval.low == pytest.approx(0, abs=1e-6)


def test_a_lead_that_no_mishap_could_undo_stays_certain():
    observations = cells(0, [1] * 9 + [0]) + cells(1, [0] * 9 + [{"score": 0, "status": "cut"}])
    result = estimate(EstimateRequest(prompts=2, questions=10, observations=observations, baseline=1))
    assert (result.prompts[0].over_baseline.p_better, result.prompts[0].p_best) == (1, 1)


@pytest.mark.parametrize("other_ids", [[0, 1], ["x", "y"]])
def test_the_difference_of_two_models_allows_for_them_paired_or_not(other_ids):
    def request(ids, outcomes):
        observations = [cell for name in ids for cell in cells(name, outcomes)]
        return EstimateRequest(prompts=ids, questions=10, observations=observations)

    cut = [1] * 4 + [0] + [{"score": 0, "status": "cut"}] * 5
    result = compare({"a": request([0, 1], cut), "b": request(other_ids, [1] * 6 + [0] * 4)})
    [difference] = result.differences
    assert (difference.mean.low, difference.mean.high, difference.mean.p_better) == pytest.approx(
        (-0.2, 0.3, 0.5)
    )
    assert result.p_median_beats == {"a": {"b": 0.5}, "b": {"a": 0.5}}


def test_a_factor_that_only_gets_answers_cut_off_is_not_shown_to_matter():
    def factor(lost):
        outcomes = [[1] * 5 + [lost if n % 2 else 1] * 4 + [int(n < 4)] for n in range(8)]
        observations = [cell for n, row in enumerate(outcomes) for cell in cells(n, row)]
        factors = [{"length": "long" if n % 2 else "short"} for n in range(8)]
        request = EstimateRequest(prompts=8, questions=10, observations=observations, prompt_factors=factors)
        return estimate(request).factors[0]

    cut = factor({"score": 0, "status": "cut"})
    assert factor(0).matters and not cut.matters
    assert cut.choices[0].effect.low < -0.4 and cut.choices[0].effect.high > 0
