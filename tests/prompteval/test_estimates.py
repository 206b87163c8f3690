import subprocess
import sys

import numpy as np
import pytest
from scipy.optimize import minimize

from benchmarks.prompteval_matrices import answers, balanced_sample, logits
from modi.errors import InputError
from modi.prompteval import EstimateRequest, compare, estimate
from modi.prompteval.requests import validated

METHODS = ["bayes", "rasch", "mean"]


def run(**fields):
    return estimate(validated(EstimateRequest, fields))


def hidden(scores, share=0.5):
    return np.where(np.random.default_rng(0).random(np.shape(scores)) < share, np.nan, scores)


def estimates(result):
    return [prompt.estimate for prompt in result.prompts]


@pytest.mark.parametrize("method", METHODS)
def test_a_full_matrix_gives_exact_values(method):
    result = run(scores=[[1, 1, 1, 0], [0, 0.5, 0, 0.5], [1, 1, 0, 1]], method=method, quantiles=[0.25])
    assert result.distribution == [0.25, 0.75, 0.75]
    assert result.quantiles[0].value == 0.5
    assert result.spread == pytest.approx(np.std([0.25, 0.75, 0.75]))
    assert [(p.low, p.high, p.p_best) for p in result.prompts[:2]] == (
        [(0.75, 0.75, 0.5), (0.25, 0.25, 0)] if method == "bayes" else [(None, None, None)] * 2
    )


@pytest.mark.parametrize("method", METHODS)
@pytest.mark.parametrize("score", [0, 0.7, 1])
def test_scores_that_never_vary_are_estimated_as_such(method, score):
    result = run(scores=hidden(np.full((10, 40), score)), method=method)
    assert result.distribution == pytest.approx([score] * 10, abs=0.03)
    assert all(p.low <= score <= p.high for p in result.prompts if method == "bayes")


def test_one_prompt_gets_about_the_interval_of_a_proportion():
    [prompt] = run(scores=[[1] * 70 + [0] * 30 + [None] * 9900]).prompts
    assert (prompt.low, prompt.estimate, prompt.high) == pytest.approx((0.62, 0.70, 0.77), abs=0.035)
    assert prompt.p_best == 1


def test_a_prompt_with_no_cells_is_like_the_others_but_less_sure():
    scores = hidden(np.random.default_rng(1).random((8, 100)) < 0.8)
    scores[3] = np.nan
    result = run(scores=scores)
    widths = [prompt.high - prompt.low for prompt in result.prompts]
    assert result.prompts[3].estimate == pytest.approx(0.8, abs=0.08)
    assert np.argmax(widths) == 3
    assert "such as 3" in result.warnings[0]


def test_repeated_cells_are_averaged_with_a_warning():
    cells = [("a", "x", 1), ("a", "x", 0), ("a", "y", 1), ("a", "y", None)]
    observations = [dict(zip(("prompt", "question", "score"), cell, strict=True)) for cell in cells]
    result = run(prompts=["a"], questions=["x", "y"], observations=observations)
    assert (result.mean, result.prompts[0].observed) == (0.75, 2)
    assert "prompt 'a', question 'x'" in result.warnings[0]


def test_the_seed_alone_decides_the_reply():
    rng = np.random.default_rng(2)
    known = balanced_sample(answers(logits(rng.normal(0, 0.3, 10), rng), rng), 100, seed=0)
    shuffled = known | {"observations": known["observations"][::-1]}
    assert run(**known, seed=5) == run(**shuffled, seed=5) != run(**known, seed=6)


def test_new_questions_stay_uncertain_when_the_matrix_is_full():
    row = [1] * 60 + [0] * 40
    interval = run(scores=[row] * 6, target="new_questions").mean_interval
    # Six prompts that agree on 100 questions are still a sample of only 100.
    assert (interval.low, interval.high) == pytest.approx((0.52, 0.68), abs=0.035)


@pytest.mark.slow
def test_models_are_compared_by_their_medians():
    rng = np.random.default_rng(3)
    models = {name: hidden(rng.random((10, 60)) < skill) for name, skill in (("good", 0.8), ("poor", 0.5))}
    models["twin"] = models["good"]
    chances = compare(
        {name: EstimateRequest(scores=scores) for name, scores in models.items()}
    ).p_median_beats
    assert chances["good"]["poor"] > 0.99 > 0.01 > chances["poor"]["good"]
    assert chances["good"]["twin"] == pytest.approx(0.5)


@pytest.mark.parametrize("prompt_features", [False, True])
@pytest.mark.parametrize("question_features", [False, True])
def test_rasch_is_the_papers_logistic_regression(prompt_features, question_features):
    rng = np.random.default_rng(4)
    scores = hidden(answers(logits(rng.normal(0, 0.5, 6), rng, 12), rng))
    x = rng.normal(size=(6, 2)) if prompt_features else np.eye(6)
    z = rng.normal(size=(12, 3)) if question_features else np.eye(12)
    design = np.hstack([x.repeat(12, axis=0), np.tile(z, (6, 1)), np.ones((72, 1))])
    num_dropped = {(False, False): 2, (True, True): 0}.get((prompt_features, question_features), 1)
    design, seen = design[:, : design.shape[1] - num_dropped], ~np.isnan(scores.ravel())

    def loss(weights):
        fitted = design[seen] @ weights
        return 100 * (np.logaddexp(0, fitted) - scores.ravel()[seen] * fitted).sum() + weights @ weights / 2

    chances = 1 / (1 + np.exp(-design @ minimize(loss, np.zeros(design.shape[1])).x))
    expected = np.where(seen, scores.ravel(), chances).reshape(6, 12).mean(1)
    features = {
        "prompt_features": x if prompt_features else None,
        "question_features": z if question_features else None,
    }
    assert estimates(run(scores=scores, method="rasch", **features)) == pytest.approx(expected, abs=1e-4)


@pytest.mark.parametrize("text_features", ["formatting", "embeddings"])
def test_rasch_learns_an_unevaluated_prompt_from_its_text(text_features):
    texts, scores = ["ANSWER NOW", "answer now"] * 3, np.array([[0.0] * 20, [1.0] * 20] * 3)
    scores[4:] = np.nan
    request = EstimateRequest(scores=scores, method="rasch", prompt_texts=texts, text_features=text_features)
    result = estimate(request, lambda texts: np.array([[text.isupper(), 1] for text in texts]))
    assert estimates(result)[4:] == pytest.approx([0, 1], abs=0.02)


def test_importing_the_estimators_loads_neither_torch_nor_scipy():
    code = "import sys, modi.server.routes.evaluation; print({'torch', 'scipy'} & set(sys.modules))"
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == "set()"


ONE = {"prompt": 0, "question": 0, "score": 1}


@pytest.mark.parametrize(
    ("fields", "message"),
    [
        ({}, "give scores, or else prompts and questions"),
        ({"scores": [[1, 0], [1]]}, r"scores\[1\]: has 1 items, but needs 2"),
        ({"scores": [[1, 1.5]]}, r"scores\[0\]\[1\]: .* less than or equal to 1"),
        ({"scores": [[float("nan")]]}, r"scores\[0\]\[0\]"),
        ({"scores": [[None]]}, "no cell is evaluated"),
        ({"scores": [[1]], "observations": [ONE]}, "not both"),
        ({"scores": [[1]], "prompts": ["a", "b"]}, "one row for each prompt"),
        ({"scores": [[1]], "prompt_texts": []}, "prompt_texts: has 0 items"),
        ({"scores": [[1], [0]], "prompt_features": [[1, 2], [3]]}, r"prompt_features\[1\]"),
        ({"scores": [[1]], "text_features": "embeddings"}, "need prompt_texts"),
        ({"prompts": 1, "questions": 1, "observations": []}, "no cell is evaluated"),
        (
            {"prompts": 1, "questions": ["a"], "observations": [ONE]},
            r"observations\[0\].question: unknown id '0'",
        ),
        ({"prompts": ["a", "a"], "questions": 1}, "'a' appears 2 times"),
        ({"prompts": 10**9, "questions": 1, "observations": [ONE]}, "prompts: give a count from 1 to 2,000"),
        ({"prompts": 2000, "questions": 100_000, "observations": [ONE]}, "the limit is 10,000,000 cells"),
    ],
)
def test_a_bad_request_is_refused_with_its_cause_and_place(fields, message):
    with pytest.raises(InputError, match=message):
        run(**fields)


def test_numpy_integers_are_ids_and_any_array_is_checked():
    ids = np.arange(5, 7)
    observations = [{"prompt": ids[0], "question": at, "score": np.float32(at == 5)} for at in ids]
    result = run(prompts=ids[:1], questions=ids, subtasks=ids, observations=observations)
    assert result.mean == 0.5 and type(result.prompts[0].id) is int
    assert run(scores=np.array([[1, None, np.nan, 0]]), method="mean").mean == 0.5
    assert run(scores=np.array([[True, False]])).mean == 0.5
    with pytest.raises(InputError, match=r"scores\[0\]\[0\]: Input should be a valid number"):
        run(scores=np.array([["1"]]))
    with pytest.raises(InputError, match="an id is a string or a whole number"):
        run(scores=[[1]], baseline=np.float64(0))
