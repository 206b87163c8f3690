import numpy as np
import pytest

from benchmarks.prompteval_matrices import SHAPES, answers, balanced_sample, coverage, error, logits
from modi.prompteval import EstimateRequest, estimate


def run(known, **options):
    return estimate(EstimateRequest(**known, **options))


def prompt_error(result, scores):
    return np.abs([prompt.estimate for prompt in result.prompts] - scores.mean(1)).mean()


@pytest.mark.slow
@pytest.mark.parametrize("shape", SHAPES)
def test_intervals_hold_the_truth_and_the_error_is_below_the_papers(shape):
    trials = []
    for seed in range(4):
        scores = SHAPES[shape](np.random.default_rng(seed))
        known = balanced_sample(scores, 1200, seed)
        ours, papers = run(known), run(known, method="rasch")
        trials.append([*coverage(ours, scores), error(ours, scores), error(papers, scores)])
    quantiles, prompts, our_error, papers_error = np.mean(trials, axis=0)
    assert quantiles >= 0.6  # Of only 20 intervals.
    assert prompts >= 0.8
    assert our_error < papers_error


def test_broken_templates_are_found_without_spreading_the_rest():
    rng = np.random.default_rng(0)
    scores = (rng.random((60, 300)) < 0.7).astype(float)
    scores[:4] = 0
    distribution = run(balanced_sample(scores, 1200, seed=0)).distribution
    assert max(distribution[:4]) < 0.15
    assert distribution[7:-3] == pytest.approx([0.7] * 50, abs=0.1)


def test_five_cells_each_leave_room_for_three_broken_templates():
    # The truth is 0.06 for the first three. The others score 0.6.
    right = [0, 0, 1] + [1, 2, 2, 3, 3, 3, 3, 4, 4, 5] * 3 + [2, 3, 3, 3, 4, 4, 2]
    observations = [
        {"prompt": i, "question": 40 * j + i, "score": float(j < count)}
        for i, count in enumerate(right)
        for j in range(5)
    ]
    result = run({"prompts": 40, "questions": 200, "observations": observations})
    assert result.quantiles[0].low < 0.06 and result.spread_interval.high > 0.145


def test_two_broken_templates_leave_room_for_a_third_that_guessed_well():
    right = [0, 0, 2] + [5, 6, 6, 7, 7, 8] * 6 + [7]
    observations = [
        {"prompt": i, "question": 40 * j + i, "score": float(j < count)}
        for i, count in enumerate(right)
        for j in range(10)
    ]
    result = run({"prompts": 40, "questions": 400, "observations": observations})
    assert result.quantiles[0].low < 0.08 and result.prompts[2].low < 0.08
    assert result.quantiles[2].low > 0.5


def test_four_cells_each_leave_room_for_two_groups_of_prompts():
    # As many right answers as to be expected if half the prompts score 0.42, and half 0.74.
    right = np.random.default_rng(0).permutation(np.repeat(range(5), [6, 19, 29, 30, 17]))
    observations = [
        {"prompt": i, "question": 101 * j + i, "score": float(j < count)}
        for i, count in enumerate(right)
        for j in range(4)
    ]
    result = run({"prompts": 101, "questions": 404, "observations": observations})
    assert result.quantiles[3].high > 0.735
    assert result.band.high[75] == pytest.approx(result.quantiles[3].high)


def test_two_answers_do_not_clear_a_prompt_however_good_the_others_are():
    observations = [{"prompt": n % 100, "question": n, "score": float(n >= 24)} for n in range(200)]
    result = run({"prompts": 100, "questions": 200, "observations": observations})
    half_right, all_right = result.prompts[0], result.prompts[-1]
    assert half_right.low < 0.4 and all_right.low < 0.7 and all_right.estimate > 0.85
    assert result.mean_interval.low > 0.8


@pytest.mark.slow
@pytest.mark.parametrize("field", ["prompt_texts", "prompt_features"])
def test_texts_and_features_help_if_they_can_and_do_no_harm_if_not(field):
    rng = np.random.default_rng(1)
    styles = rng.integers(4, size=80)
    scores = answers(logits(0.5 * styles - 0.8, rng), rng)
    known = balanced_sample(scores, 800, seed=0)

    def given(styles):
        texts = [f"{('Q:', 'QUESTION', 'Please solve', '###')[s]} {{q}} ({i})" for i, s in enumerate(styles)]
        return {field: texts if field == "prompt_texts" else styles[:, None].astype(float)}

    without = prompt_error(run(known), scores)
    assert prompt_error(run(known, **given(styles)), scores) < 0.85 * without
    # One shuffle can match the sample's noise by chance.
    shuffled = [prompt_error(run(known, **given(rng.permutation(styles))), scores) for _ in range(3)]
    assert np.mean(shuffled) < 1.2 * without


def test_question_features_correct_a_sample_of_easy_questions():
    rng = np.random.default_rng(2)
    easiness = np.sort(rng.standard_normal(400))
    scores = answers(np.tile(2.5 * easiness, (10, 1)), rng)
    seen = np.where((rng.random(scores.shape) < 0.15) & (easiness > -0.4), scores, np.nan)
    assert run({"scores": seen}).mean > scores.mean() + 0.1
    assert run({"scores": seen}, question_features=easiness[:, None]).mean == pytest.approx(
        scores.mean(), abs=0.07
    )


def test_graded_scores_that_vary_little_get_narrow_intervals():
    rng = np.random.default_rng(3)
    scores = 0.85 + rng.normal(0, 0.01, (30, 1)) + rng.normal(0, 0.02, 200) + rng.normal(0, 0.01, (30, 200))
    result = run(balanced_sample(scores, 600, seed=0))
    assert max(prompt.high - prompt.low for prompt in result.prompts) < 0.02
    assert coverage(result, scores)[1] >= 0.8
