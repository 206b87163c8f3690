import random

import numpy as np
import pytest

from modi.autopilot.guard import BREACH_EVIDENCE, evidence_of_breach, loss_of
from modi.autopilot.learn import with_feedback
from modi.autopilot.sample import Allowance, wanted_spend
from modi.data.records import Record, RecordedAnswer
from modi.server.store.captures import Sample
from modi.server.store.workloads import Audit, Fit, Workload


def first_alarm(losses, allowed=0.005, look_every=10):
    looks = range(look_every, len(losses) + 1, look_every)
    found = (n for n in looks if evidence_of_breach(losses[:n], np.full(n, allowed)) >= BREACH_EVIDENCE)
    return next(found, None)


def verdicts(count, loss, noise, seed):
    return np.random.default_rng(seed).choice(
        [1, -1, 0], count, p=[noise + loss, noise, 1 - 2 * noise - loss]
    )


@pytest.mark.parametrize("noise", [0, 0.02, 0.1])
def test_a_promise_that_just_holds_survives_hundreds_of_looks(noise):
    assert sum(bool(first_alarm(verdicts(2000, 0.005, noise, seed))) for seed in range(20)) <= 1


def test_a_long_good_past_does_not_hide_a_breach():
    for seed in range(10):
        losses = np.concatenate([verdicts(1000, 0, 0.02, seed), verdicts(200, 0.25, 0.02, seed)])
        assert 1000 < first_alarm(losses) <= 1150


def test_with_no_better_answers_the_interval_is_wilsons():
    assert list(loss_of(Audit(num_audited=20)).values()) == pytest.approx([0, 0, 0.1611], abs=1e-4)
    loss, *ends = loss_of(Audit(num_audited=8, num_worse=2)).values()
    for end in ends:
        assert abs(end - loss) == pytest.approx(1.96 * (end * (1 - end) / 8) ** 0.5)
    loss, low, high = loss_of(Audit(num_audited=1000, num_worse=50, num_better=50)).values()
    assert (loss, high - low) == pytest.approx((0, 2 * 1.96 * 0.01), abs=1e-3)


def test_sampling_slows_as_evidence_grows_and_quickens_on_doubt():
    def wanted(num_samples, best_cost=0.3, evidence=0.0):
        fit = Fit(num_samples=num_samples, cost=0.35, best_cost=best_cost)
        return wanted_spend(
            Workload("k", "w", audit=Audit(num_samples=num_samples, evidence=evidence), fit=fit), 0.1
        )

    assert 0.1 == wanted(200) == wanted(600, best_cost=0.1) > wanted(600) > wanted(5000) > 0
    assert wanted(5000, evidence=1) == wanted(600, evidence=1) > 0.1


def test_an_allowance_draws_fairly_and_keeps_to_spend_on_uneven_requests():
    random.seed(0)
    allowance, costs, sampled = Allowance(), [1, 1, 1, 20] * 10_000, []
    for cost in costs:
        if (set_aside := allowance.draw(cost, 3, 0.1, wanted=1)) is not None:
            allowance.settle(set_aside, 3 * cost)
            sampled.append(cost)
    assert 0.09 < 3 * sum(sampled) / sum(costs) <= 0.1
    assert sampled.count(20) / len(sampled) == pytest.approx(0.25, abs=0.05)


def test_topping_up_spends_what_was_left_and_no_more_while_samples_are_slow():
    random.seed(0)
    allowance, unspent, in_progress = Allowance(), 3000.0, []
    for number in range(10_000):
        unspent += 0.1
        if number % 20 == 0:
            allowance.top_up(unspent)
        if (set_aside := allowance.draw(1, 3, 0.1, wanted=100)) is not None:
            in_progress.append(set_aside)
        while number % 500 == 0 and in_progress:
            allowance.settle(in_progress.pop(), 3)
            unspent -= 3
        assert unspent >= 3 * len(in_progress)
    assert unspent < 300


@pytest.mark.parametrize(
    ("served", "feedback", "scores"), [("7", 1, [1, 0, 0]), ("7", 0, [0, 1, 1]), ("4", 0.25, [0, 0.25, 0.25])]
)
def test_feedback_reaches_the_answers_that_agree_with_the_served_one(served, feedback, scores):
    answers = [
        {"model": model, "text": text, "score": float(text != "7"), "settled_by": "agreement"}
        for model, text in (("small", "7"), ("medium", "The answer is 4."), ("large", "4"))
    ]
    sample = Sample(Record(id="", prompt="?", candidates=answers), RecordedAnswer(model="", text=served))
    assert [
        each.score for each in with_feedback(sample._replace(feedback=feedback), None).candidates
    ] == scores
