"""The regression gate. Paired verdicts involve no sampler, so these tests use the method `mean`."""

import json
from pathlib import Path

import numpy as np
import pytest
from scipy.stats import beta, binomtest
from typer.testing import CliRunner

from benchmarks.prompteval_gate import gated_run, scores_of
from modi.cli.main import app
from modi.errors import InputError
from modi.prompteval import EstimateRequest, estimate
from modi.prompteval.gate import upper_bound


def paired(num_lost, num_won, **options):
    """200 of 1,000 questions, with the changed ones first."""
    old = [1] * num_lost + [0] * num_won + [1] * (200 - num_lost - num_won)
    new = [0] * num_lost + [1] * (200 - num_lost)
    observations = [
        {"prompt": name, "question": 5 * at, "score": score}
        for name, scores in (("original", old), ("new", new))
        for at, score in enumerate(scores)
    ]
    body = {"prompts": ["original", "new"], "questions": 1000, "observations": observations}
    return body | {"method": "mean"} | options


def gate_of(body):
    return estimate(EstimateRequest(**body)).gate


@pytest.mark.parametrize(
    ("num_lost", "num_won", "allowed", "verdict", "status"),
    [
        (13, 3, 0, "fail", 3),
        (13, 3, 0.05, "inconclusive", 4),
        (13, 3, 0.1, "pass", 0),
        (0, 0, 0.02, "pass", 0),
        (0, 0, 0.01, "inconclusive", 4),  # No change in 200 questions does not rule out 11 in 1,000.
    ],
)
def test_python_http_and_the_command_give_one_verdict(
    client, tmp_path, num_lost, num_won, allowed, verdict, status
):
    body = paired(num_lost, num_won, max_regression=allowed)
    gate = gate_of(body)
    assert gate.verdict == verdict
    assert client.post("/eval/estimate", json=body).json()["gate"] == gate.model_dump()
    (path := tmp_path / "s.json").write_text(json.dumps(paired(num_lost, num_won)))
    result = CliRunner().invoke(
        app, ["eval", "estimate", str(path), "--max-regression", str(allowed), "--json"]
    )
    assert (result.exit_code, json.loads(result.stdout)["gate"]) == (status, gate.model_dump())
    assert result.stderr.lower().startswith(verdict)


@pytest.mark.parametrize(("num_lost", "num_won"), [(5, 0), (13, 3), (30, 18), (9, 9)])
def test_the_bound_is_close_to_that_of_the_exact_sign_test(num_lost, num_won):
    sample = np.array([-1.0] * num_lost + [1.0] * num_won + [0.0] * 150)
    p = binomtest(num_won, num_lost + num_won, alternative="less").pvalue
    assert upper_bound(sample, None, 1.25 * p) < 0 < upper_bound(sample, None, p / 1.25)
    assert upper_bound(np.zeros(200), None, 0.05) == pytest.approx(beta.ppf(0.95, 1, 200), rel=0.02)


def test_with_every_cell_the_verdict_is_exact_unless_it_is_about_further_questions():
    body = {"scores": [[1] * 100, [1] * 97 + [0] * 3], "baseline": 0, "method": "mean"}
    assert [gate_of(body | {"max_regression": x}).verdict for x in (0.029, 0.03)] == ["fail", "pass"]
    assert gate_of(body | {"max_regression": 0.03, "target": "new_questions"}).verdict == "inconclusive"


def test_one_unevaluated_question_does_not_fail_a_prompt_that_never_differs():
    body = {"scores": [[1] * 500 + [None]] * 2, "baseline": 0, "method": "mean", "max_regression": 0}
    assert gate_of(body).verdict != "fail"


def test_the_report_has_the_lead_for_each_subtask_and_the_questions_that_flipped(modi_eval):
    rows = [
        "original,q1,1,sums",
        "original,q2,1,sums",
        "original,q3,0,maps",
        "new,q1,0,sums",
        "new,q2,0.5,sums",
    ]
    Path("s.csv").write_text("\n".join(["prompt,question,score,subtask", *rows, "new,q3,1,maps"]))
    result = modi_eval("estimate s.csv --max-regression 0.2 --json --report r.md --report r.html")
    [new] = json.loads(result.stdout)["gate"]["prompts"]
    assert {each["id"]: each["value"] for each in new["subtasks"]} == {"sums": -0.75, "maps": 1}
    assert (new["worse"], new["better"]) == (["q1", "q2"], ["q3"])
    report = Path("r.md").read_text()
    assert "| sums | new | -0.750 [-0.750, -0.750] |" in report and "| q3 | new | better |" in report
    assert "Pass: no prompt is more than 0.2 below the baseline, original." in Path("r.html").read_text()


def test_failed_calls_cannot_carry_a_prompt_through_the_gate():
    body = paired(60, 30, max_regression=0.02)
    for seen in body["observations"]:
        if seen["prompt"] == "new" and seen["score"] == 0:
            seen |= {"score": None, "status": "failed"}
    [new] = gate_of(body).prompts
    assert new.verdict == "inconclusive" and new.lead.low < -0.15 < 0.15 < new.lead.high


def test_many_prompts_share_the_risk_of_a_false_alarm():
    body = paired(10, 2, max_regression=0)
    assert gate_of(body).verdict == "fail"
    copies = [seen | {"prompt": n} for n in range(9) for seen in body["observations"][:200]]
    body |= {"prompts": [*body["prompts"], *range(9)], "observations": body["observations"] + copies}
    assert gate_of(body).verdict == "inconclusive"


def test_pairs_that_leave_out_a_subtask_do_not_speak_for_it():
    body = paired(0, 0, max_regression=0.05, subtasks=["seen" if n % 5 == 0 else "not" for n in range(1000)])
    with pytest.raises(InputError, match="needs the method bayes"):
        gate_of(body)


def test_prompts_with_different_questions_get_the_fitted_lead():
    scores = [[1, None] * 50, [None, 0] * 50]
    [new] = gate_of({"scores": scores, "baseline": 0, "max_regression": 0.1}).prompts
    assert (new.verdict, new.paired, new.num_pairs) == ("fail", False, 0)


@pytest.mark.parametrize(
    ("body", "message"),
    [({"scores": [[1], [0]]}, "name a baseline"), ({"scores": [[1]], "baseline": 0}, "the only prompt")],
)
def test_a_gate_with_nothing_to_compare_is_refused(body, message):
    with pytest.raises(InputError, match=message):
        gate_of(body | {"max_regression": 0})


@pytest.mark.slow
def test_a_run_finds_five_points_in_400_cells_and_seldom_fails_an_equal_prompt():
    def share_failed(num_lost, num_won):
        matrices = (scores_of(num_lost, num_won, 1, np.random.default_rng(seed)) for seed in range(200))
        return np.mean([gated_run(each, 0, 400, seed)[0] == "fail" for seed, each in enumerate(matrices)])

    assert share_failed(60, 10) >= 0.8  # 0.88 is expected, with a standard error of 0.02.
    assert share_failed(35, 35) <= 0.07  # 0.03, with one of 0.012.
