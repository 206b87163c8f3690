import numpy as np
import pytest

from modi.data.records import Record, RecordedAnswer
from modi.data.score import load_scorer
from modi.learning.decision import Results, decide
from modi.learning.labels import Example, apply_feedback
from modi.learning.split import split
from modi.request import Target
from modi.routing.folder import fingerprint

LOSS, COST = Target(quality_loss=0.005), Target(cost=0.5)


def results(num_wrong, cost):
    """Of 400 requests."""
    return Results((np.arange(400) >= num_wrong).astype(float), np.full(400, cost))


@pytest.mark.parametrize(
    ("target", "new", "current", "promoted"),
    [
        (LOSS, (2, 0.4), (0, 1.0), True),
        (LOSS, (12, 0.1), (0, 1.0), False),
        (LOSS, (0, 0.6), (1, 0.4), False),
        (LOSS, (1, 0.399), (1, 0.4), False),
        (LOSS, (1, 0.6), (40, 0.3), True),
        (LOSS, (10, 0.6), (40, 0.3), True),
        (LOSS, (40, 0.1), (10, 0.3), False),
        (COST, (10, 0.49), (40, 0.45), True),
        (COST, (0, 0.7), (40, 0.45), False),
        (COST, (40, 0.2), (10, 0.45), False),
        (None, (10, 0.4), (10, 0.6), True),
        (None, (30, 0.4), (10, 0.6), False),
        (None, (0, 0.9), (30, 0.6), False),
    ],
)
def test_only_a_better_router_is_promoted(target, new, current, promoted):
    assert decide(results(*new), results(*current), results(0, 1.0), target).promote == promoted


def record(prompt, **scores):
    answers = [
        {"model": name, "text": f"The answer is {text}.", "score": s} for name, (text, s) in scores.items()
    ]
    return Record(id=prompt, prompt=prompt, candidates=answers)


def test_the_trial_has_only_later_prompts_that_neither_router_has_met():
    prompts = [*map(str, range(15)), "0", "known", "new", "new", "newer"]
    earlier, cases = split([record(p, a=(1, 1)) for p in prompts], ["a", "b"], {fingerprint("known")})
    assert (len(earlier), [each.id for each in cases.records], cases.models) == (15, ["new", "newer"], ["a"])


@pytest.mark.parametrize(
    ("served", "feedback", "scores"), [(4, 1, [1, 0, 0]), (5, 0, [0, 0, 0]), (4, 0, [0, 1, 1])]
)
async def test_feedback_outranks_agreement_with_the_baseline(served, feedback, scores):
    answers = record("2 + 2", small=(4, 0), medium=(5, 1), large=(5, 1))
    example = Example(answers, RecordedAnswer(model="any", text=f"The answer is {served}."), feedback)
    await apply_feedback(example, load_scorer("agreement:large"), by_agreement=True)
    assert [answer.score for answer in answers.candidates] == scores
