"""Borrowing from other models' scores on the same benchmark."""

import json

import numpy as np
import pytest

from modi.errors import InputError
from modi.prompteval import EstimateRequest, estimate
from modi.prompteval.matrix import Matrix
from tests.support.tiny_deberta import build_deberta

NUM_PROMPTS, NUM_QUESTIONS = 20, 120
IS_POOR = np.arange(NUM_PROMPTS) % 2 == 1
TEXTS = [f"Template {number}: {{question}}" for number in range(NUM_PROMPTS)]


def scores_of(seed):
    """Every model finds the same questions hard, and the same prompts poor."""
    logits = np.random.default_rng(0).normal(0.5, 3, NUM_QUESTIONS) - 2.5 * IS_POOR[:, None]
    return (logits + np.random.default_rng(seed).logistic(size=logits.shape) > 0).astype(float)


TRUTH = scores_of(1)
SAMPLE = np.where(np.random.default_rng(9).random(TRUTH.shape) < 0.04, TRUTH, np.nan)


def estimates(**options):
    return np.array([each.estimate for each in estimate(EstimateRequest(scores=SAMPLE, **options)).prompts])


def error(**options):
    return np.abs(estimates(**options) - TRUTH.mean(1)).mean()


def test_a_like_model_cuts_the_error_and_an_unlike_one_does_little_harm():
    alone, unlike = error(), np.random.default_rng(3).integers(2, size=TRUTH.shape)
    assert error(earlier=[{"scores": scores_of(2)}]) < 0.7 * alone
    assert error(earlier=[{"scores": unlike}]) < 1.3 * alone


def test_prompts_are_matched_by_text_and_questions_by_id_in_any_order():
    plain = {"scores": scores_of(2), "prompt_texts": TEXTS}
    turned = {
        "scores": scores_of(2)[::-1, ::-1],
        "prompt_texts": TEXTS[::-1],
        "questions": [str(number) for number in reversed(range(NUM_QUESTIONS))],
    }
    first, second = (
        Matrix(EstimateRequest(scores=SAMPLE, prompt_texts=TEXTS, earlier=[each])) for each in (plain, turned)
    )
    assert first.earlier_prompts == pytest.approx(second.earlier_prompts)
    assert first.earlier_questions == pytest.approx(second.earlier_questions)
    assert first.earlier_prompts[IS_POOR].max() < first.earlier_prompts[~IS_POOR].min()


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (
            {"earlier": [{"scores": [[1]], "prompts": ["x"], "questions": ["y"]}]},
            r"earlier\[0\]: .* same ids",
        ),
        ({"earlier": [{"scores": [[1]]}, {"scores": [[None]]}]}, r"earlier\[1\]: it has no score"),
        ({"earlier": [{"scores": [[1], [0, 1]]}]}, r"earlier\[0\]: scores\[1\]"),
        ({"text_features": "fine-tuned", "prompt_texts": TEXTS}, "needs `earlier`"),
    ],
)
def test_earlier_scores_that_cannot_help_are_refused(options, message):
    with pytest.raises(InputError, match=message):
        estimate(EstimateRequest(scores=SAMPLE, **options), lambda texts: np.eye(len(texts)))


def long_table(scores):
    rows = (f"p{i},q{j},{score:g}\n" for (i, j), score in np.ndenumerate(scores) if score == score)
    return "prompt,question,score\n" + "".join(rows)


def test_the_commands_read_earlier_files(modi_eval, write):
    write("new.csv", long_table(SAMPLE)), write("old.csv", long_table(scores_of(2)))
    write("questions.csv", "id\n" + "".join(f"q{number}\n" for number in range(NUM_QUESTIONS)))
    files = "new.csv --questions questions.csv --earlier old.csv"
    prompts = json.loads(modi_eval(f"estimate {files} --json").stdout)["prompts"]
    worst = sorted(prompts, key=lambda each: each["estimate"])[: NUM_PROMPTS // 2]
    assert all(IS_POOR[int(each["id"][1:])] for each in worst)
    cells = json.loads(modi_eval(f"plan {files} --goal best --cells 40").stdout)["cells"]
    assert np.mean([IS_POOR[int(cell["prompt"][1:])] for cell in cells]) < 0.4


def test_fine_tuned_embeddings_carry_over_to_templates_that_no_model_has_tried(tmp_path, monkeypatch):
    from modi.studies.embedding import embed_templates

    build_deberta(tmp_path, words=("kindly", "rudely"))
    monkeypatch.setenv("MODI_EVAL_ENCODER", str(tmp_path))
    old, new = (
        [f"{'rudely' if is_poor else 'kindly'} {verb} {number}" for number, is_poor in enumerate(IS_POOR)]
        for verb in ("say", "write")
    )
    earlier = [{"scores": scores_of(2), "prompt_texts": old}]
    request = EstimateRequest(scores=SAMPLE, prompt_texts=new, earlier=earlier, text_features="fine-tuned")
    found = np.array([each.estimate for each in estimate(request, embed_templates).prompts])
    assert found[IS_POOR].max() < found[~IS_POOR].min()
