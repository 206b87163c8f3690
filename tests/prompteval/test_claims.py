"""What a result claims beyond the distribution, and what it says when its assumptions fail."""

from types import SimpleNamespace

import numpy as np
import pytest

from benchmarks.prompteval_matrices import answers, balanced_sample, revealed
from modi.errors import InputError
from modi.prompteval import EstimateRequest, PlanRequest, compare, estimate, plan, stopping


def run(known, **options):
    return estimate(EstimateRequest(**known, **options))


def width(interval):
    return interval.high - interval.low


def test_a_judge_who_gives_mostly_9_and_rarely_1_is_not_read_as_a_bell():
    marks = np.random.default_rng(0).permutation([9] * 75 + [10] * 20 + [1] * 5)
    observations = [
        {"prompt": n % 10, "question": 2 * n, "score": (mark - 1) / 9} for n, mark in enumerate(marks)
    ]
    result = run({"prompts": 10, "questions": 200, "observations": observations})
    assert result.mean == pytest.approx((marks.mean() - 1) / 9, abs=0.03)
    assert result.mean_interval.low < result.mean - 0.02 < result.mean + 0.015 < result.mean_interval.high


@pytest.mark.parametrize("is_named", [True, False])
def test_a_prompt_gets_no_credit_for_having_seen_the_easy_subtasks(is_named):
    rng, subtasks = np.random.default_rng(0), np.repeat(range(4), 40)
    scores = answers(np.tile(np.array([2.0, 2, -2, -2])[subtasks], (8, 1)), rng)
    seen = [(0, 1), (2, 3), (0, 2), (1, 3)] * 2
    cells = [
        (i, int(j))
        for i in range(8)
        for j in rng.permutation(np.flatnonzero(np.isin(subtasks, seen[i])))[:50]
    ]
    result = run(revealed(scores, cells), subtasks=subtasks.tolist() if is_named else None)
    assert [prompt.estimate for prompt in result.prompts] == pytest.approx(scores.mean(1), abs=0.15)
    assert result.spread < 0.08
    assert is_named or "different stretches" in result.warnings[0]


def test_subtasks_get_a_result_each_and_both_averages():
    result = run({"scores": [[1, 1, 1, 0], [1, 0, 1, 0]]}, subtasks=["big", "big", "big", "small"])
    assert [(each.id, each.num_questions, each.mean.value) for each in result.subtasks] == [
        ("big", 3, pytest.approx(5 / 6)),
        ("small", 1, 0),
    ]
    assert (result.mean, result.macro_average.mean.value) == pytest.approx((5 / 8, 5 / 12))


def test_five_templates_say_little_about_wording_in_general():
    scores = (np.arange(200) < np.array([100, 110, 120, 130, 140])[:, None]).astype(float)
    these, new = run({"scores": scores}), run({"scores": scores}, target="new_prompts")
    assert width(these.mean_interval) == 0 and these.prompts == new.prompts
    assert new.mean_interval.low < 0.58 and new.mean_interval.high > 0.62
    assert new.quantiles[0].low < 0.47 and new.quantiles[-1].high > 0.72
    for options, message in (
        ({"scores": scores[:2]}, "at least 3 prompts"),
        ({"scores": scores, "method": "mean"}, "bayes"),
    ):
        with pytest.raises(InputError, match=message):
            run(options, target="new_prompts")


@pytest.mark.slow
def test_pairing_shows_a_difference_that_separate_intervals_hide():
    rng = np.random.default_rng(0)
    weak = (rng.random((5, 600)) < 0.5).astype(float)
    strong = np.maximum(weak, rng.random(weak.shape) < 0.12)
    requests = {
        name: EstimateRequest(**balanced_sample(m, 250, 0))
        for name, m in (("weak", weak), ("strong", strong))
    }
    result = compare(requests)
    [difference] = result.differences
    assert difference.mean.value == pytest.approx((weak - strong).mean(), abs=0.05)
    assert difference.mean.high < 0 and difference.mean.p_better < 0.03
    assert width(difference.mean) < 0.8 * width(result.models["weak"].mean_interval)


def test_pairs_are_found_by_id_and_other_prompts_are_not_paired():
    def difference(prompts):
        first = EstimateRequest(scores=[[1, 1], [1, 0]], prompts=["x", "y"])
        return compare({"a": first, "b": EstimateRequest(scores=[[0, 0], [1, 1]], prompts=prompts)})

    assert {each.id: each.value for each in difference(["y", "x"]).differences[0].prompts} == {
        "x": 0,
        "y": 0.5,
    }
    other = difference(["u", "v"])
    assert (other.differences[0].paired, other.differences[0].mean.value) == (False, 0.25)
    assert "not paired" in other.warnings[0]


def test_each_template_is_compared_with_the_users_own():
    scores = {"scores": [[1, 1, 1, 0], [1, 0, 0, 0]], "prompts": ["new", "mine"]}
    new, mine = run(scores, baseline="mine").prompts
    assert (new.over_baseline.value, new.over_baseline.p_better, mine.over_baseline) == (0.5, 1, None)
    with pytest.raises(InputError, match="baseline: no prompt has the id 'old'"):
        run(scores, baseline="old")


def test_factors_that_always_change_together_get_no_effects():
    factors = [{"case": "ab"[n % 2], "order": "xy"[n % 2]} for n in range(8)]
    result = run({"scores": [[n % 2] for n in range(8)]}, prompt_factors=factors)
    assert result.factors == [] and "cannot be told apart" in result.warnings[0]


def test_cut_answers_do_not_pass_for_prompt_sensitivity():
    def observed(share_cut):
        cut = [{"prompt": 0, "question": q, "score": 0, "status": "cut"} for q in range(share_cut)]
        whole = [
            {"prompt": p, "question": q, "score": q % 2}
            for p in (0, 1)
            for q in range(200)
            if p or q >= share_cut
        ]
        return run({"prompts": 2, "questions": 200, "observations": cut + whole})

    assert "the spread may be 0.000, not 0.200" in observed(160).warnings[0]
    assert observed(1).warnings == []


def test_failed_calls_bound_the_mean_until_they_are_made_good():
    cells = [{"prompt": 0, "question": q, "score": 1} for q in range(0, 100, 2)]
    failed = [{"prompt": 0, "question": q, "score": None, "status": "failed"} for q in range(1, 100, 2)]
    known = {"prompts": 1, "questions": 100, "method": "mean"}
    result = run(known, observations=cells + failed)
    assert (result.bounds.mean.low, result.bounds.mean.high, result.prompts[0].failed) == (0.5, 1, 50)
    assert (
        run(
            known,
            observations=cells
            + failed
            + [{"prompt": 0, "question": q, "score": 0} for q in range(1, 100, 2)],
        ).bounds
        is None
    )


@pytest.mark.parametrize("questions", [range(40), range(100, 180, 2)])
def test_questions_that_bunch_together_are_pointed_out(questions):
    known = revealed(np.ones((3, 400)), [(i, j) for i in range(3) for j in questions])
    assert "anywhere from 0.100 to 1.000" in run(known, method="mean").warnings[0]


def test_planned_samples_raise_no_alarm():
    samples = (balanced_sample(np.ones((20, 300)), size, seed) for seed in range(10) for size in (40, 400))
    assert [run(known, method="mean").warnings for known in samples] == [[]] * 20


def test_one_narrow_round_is_not_enough_to_stop(monkeypatch):
    monkeypatch.setattr(stopping, "Fit", SimpleNamespace(checked=lambda matrix: len(matrix.cells)))
    monkeypatch.setattr(stopping, "_reducible_width", lambda num_cells, _: 0.1 if num_cells >= 100 else 0.3)

    def more(num_cells, num_prompts=2):
        known = balanced_sample(np.ones((num_prompts, 200)), num_cells, 0)
        return stopping.cells_to_width(EstimateRequest(**known), 0.1)

    assert (more(80), more(100), more(140), more(140, num_prompts=50)) == (80, 40, 0, 60)


def test_a_run_does_not_chase_a_width_that_cut_answers_keep_out_of_reach():
    cut = {"score": 0, "status": "cut"}
    observations = [{"prompt": 0, "question": q} | (cut if q % 2 else {"score": 1}) for q in range(0, 900, 3)]
    request = EstimateRequest(prompts=1, questions=900, observations=observations)
    assert stopping.cells_to_width(request, 0.25) == 0


def test_no_plan_names_a_question_that_has_no_name():
    with pytest.raises(InputError, match="have no ids"):
        plan(PlanRequest(prompts=1, questions=["x", "(unnamed) 1"], cells=1))
