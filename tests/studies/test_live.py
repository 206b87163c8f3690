import json
import re
from pathlib import Path
from random import Random

import pytest
from typer.testing import CliRunner

from modi import __version__
from modi.cli.main import app
from modi.errors import InputError, NoAnswerError
from tests.support.service import pool_of
from tests.support.worker import Say

TEMPLATES = ['Good {question} as {"n": 1}', "Fair {question}", "Poor {question}"]
FILES = "t.json q.csv -c pool.json --model small"


def reply(seen):
    """The good template is always right, the fair one on even numbers, and the poor one never."""
    number = int(re.search(r"\d+", seen.prompt)[0])
    is_right = seen.prompt.startswith("Good") or (seen.prompt.startswith("Fair") and number % 2 == 0)
    return f"The answer is {number if is_right else 999}."


@pytest.fixture(autouse=True)
def files(modi_eval, worker):
    worker.script = reply
    Path("pool.json").write_text(json.dumps(pool_of(worker.url)))
    Path("t.json").write_text(json.dumps(TEMPLATES))
    Path("q.csv").write_text("question,reference\n" + "".join(f"Say {n}.,{n}\n" for n in range(40)))


def logged():
    return [line for line in map(json.loads, Path("eval.jsonl").read_text().splitlines()) if "answer" in line]


def observed(result):
    return [prompt["observed"] for prompt in json.loads(result.stdout)["prompts"]]


def test_a_dry_run_shows_prompts_and_the_cost_and_asks_nothing(modi_eval, worker):
    text = modi_eval(f"run {FILES} --cells 30 --dry-run").stdout
    assert re.search(r'Good Say \d+\. as {"n": 1}', text)
    assert re.search(r"30 calls to small: .*FLOPs, \$", text)
    assert not worker.calls and not Path("eval.jsonl").exists()


def test_a_run_resumes_from_a_torn_log_without_paying_twice(modi_eval, worker):
    assert observed(modi_eval(f"run {FILES} --cells 30 --json")) == [10, 10, 10]
    with Path("eval.jsonl").open("a") as log:
        log.write('{"prompt": 0, "quest')
    result = modi_eval(f"run {FILES} --cells 120 --json")
    assert json.loads(result.stdout)["distribution"] == [0, 0.5, 1]
    assert len({call.prompt for call in worker.calls}) == len(worker.calls) == len(logged()) == 120
    assert modi_eval("estimate eval.jsonl --json").stdout == result.stdout


def test_failed_calls_stay_unevaluated_until_the_next_run(modi_eval, worker):
    worker.script = lambda seen: Say(status=400) if seen.prompt.startswith("Poor") else reply(seen)
    result = modi_eval(f"run {FILES} --cells 15 --json")
    assert observed(result) == [5, 5, 0]
    assert "5 cells are left unevaluated" in result.stderr
    worker.script = reply
    assert observed(modi_eval(f"run {FILES} --cells 15 --json")) == [5, 5, 5]


def test_a_dead_worker_ends_the_run_early(modi_eval, worker, monkeypatch):
    monkeypatch.setattr("modi.data.client.RETRY_WAITS_S", ())
    worker.script = Say(status=500)
    with pytest.raises(NoAnswerError, match="keeps failing"):
        modi_eval(f"run {FILES} --cells 120 --concurrency 2")
    assert len(worker.calls) < 60


@pytest.mark.parametrize(
    ("file", "option", "message"),
    [
        ("t.json", "", "template 1 was edited"),
        ("q.csv", "", "question .* was edited"),
        ("", "--max-tokens 9", "max_tokens"),
    ],
)
def test_a_run_does_not_resume_over_changes(modi_eval, worker, file, option, message):
    modi_eval(f"run {FILES} --cells 6")
    if file:
        Path(file).write_text(Path(file).read_text().replace("Fair", "Fine").replace("Say", "Write"))
    with pytest.raises(InputError, match=message):
        modi_eval(f"run {FILES} --cells 12 {option}")
    assert len(worker.calls) == 6


def test_a_template_can_be_added_to_a_run(modi_eval, worker):
    modi_eval(f"run {FILES} --cells 6")
    Path("eval.jsonl").write_text(Path("eval.jsonl").read_text().rstrip())  # As some editors save it.
    Path("t.json").write_text(json.dumps([*TEMPLATES, "New {question}"]))
    assert observed(modi_eval(f"run {FILES} --cells 8 --json")) == [2, 2, 2, 2]
    assert len(worker.calls) == len(logged()) == 8


def test_an_answer_outlives_a_scorer_that_breaks(modi_eval, worker):
    Path("mine.py").write_text("def score(answer, reference, prompt): return 7")
    command = f"run {FILES} --cells 3 --concurrency 1 --scorer mine.py:score --json"
    with pytest.raises(InputError, match="gave 7"):
        modi_eval(command)
    Path("mine.py").write_text("def score(answer, reference, prompt): return 0.5")
    assert observed(modi_eval(command)) == [1, 1, 1]
    assert len(worker.calls) == 3


def test_a_judge_from_the_pool_gives_graded_scores(modi_eval, worker):
    worker.script = lambda seen: "Rating: 7" if seen.model == "large" else reply(seen)
    modi_eval(f"run {FILES} --cells 3 --judge large")
    assert [line["score"] for line in logged()] == pytest.approx([2 / 3] * 3)


@pytest.mark.slow
def test_a_run_stops_once_the_intervals_are_narrow(modi_eval, worker):
    # One call at a time, since the rule depends on the order in which answers come.
    quantiles = json.loads(modi_eval(f"run {FILES} --width 0.25 --concurrency 1 --json").stdout)["quantiles"]
    assert max(quantile["high"] - quantile["low"] for quantile in quantiles) <= 0.25
    assert len(worker.calls) < 120


@pytest.mark.slow
def test_the_search_names_the_best_template_and_spares_the_worst(modi_eval, worker):
    assert modi_eval(f"best {FILES} --cells 60").stdout.endswith(f"{TEMPLATES[0]}\n")
    assert len(worker.calls) == 60
    assert sum(call.prompt.startswith("Poor") for call in worker.calls) < 60 / 3


@pytest.mark.parametrize(
    ("old", "new", "allowed", "status", "max_calls"),
    [("Good", "Poor", 0.02, 3, 40), ("Good", "Good again", 0.1, 0, 134), ("Fair", "Long", 0.02, 4, 202)],
)
def test_a_gate_pairs_the_questions_and_stops_once_more_would_change_nothing(
    worker, old, new, allowed, status, max_calls
):
    worker.script = lambda seen: Say("So", finish_reason="length") if "Long" in seen.prompt else reply(seen)
    Path("t.json").write_text(json.dumps([f"{old} {{question}}", f"{new} {{question}}"]))
    Path("q.csv").write_text("question,reference\n" + "".join(f"Say {n}.,{n}\n" for n in range(990)))
    command = f"eval run {FILES} --baseline 0 --max-regression {allowed} --cells 400".split()
    assert CliRunner().invoke(app, command).exit_code == status
    assert 2 * len({line["question"] for line in logged()}) == (num_calls := len(worker.calls)) <= max_calls
    assert (CliRunner().invoke(app, command).exit_code, len(worker.calls)) == (status, num_calls)


def test_a_width_is_priced_before_any_call(modi_eval, worker):
    text = modi_eval(f"run {FILES} --width 0.3 --dry-run").stdout
    assert re.search(r"small: A width of 0.3 should take about \d+ more cells .*\$", text)
    assert not worker.calls


def test_a_report_names_what_would_reproduce_it(modi_eval):
    modi_eval(f"run {FILES} --cells 120 --seed 4 --temperature 0.5 --max-tokens 30 --report run.md")
    modi_eval("estimate eval.jsonl --seed 4 --report log.md")
    rows = {"model": "small", "scorer": "final-answer", "temperature": 0.5, "max tokens": 30}
    for name, value in (rows | {"seed of the estimate": 4, "modi version": __version__}).items():
        assert all(f"| {name} | {value} |" in Path(each).read_text() for each in ("run.md", "log.md"))


def test_a_file_that_is_no_log_is_never_written_to(modi_eval):
    with pytest.raises(InputError, match="not the log of a run"):
        modi_eval(f"run {FILES} --cells 3 --out q.csv")


def test_a_run_learns_from_an_earlier_models_log(modi_eval):
    modi_eval(f"run {FILES} --cells 120 --out old.jsonl")
    Path("other.csv").write_text("prompt,question,score\nx,y,1\n")
    with pytest.raises(InputError, match="same ids"):
        modi_eval(f"run {FILES} --cells 12 --earlier other.csv")
    alone, helped = (
        json.loads(modi_eval(f"run {FILES} --cells 12 --json {flag}").stdout)["prompts"][1]
        for flag in ("", "--earlier old.jsonl")
    )
    assert helped["high"] - helped["low"] > 0 and helped["estimate"] != alone["estimate"]


@pytest.mark.slow
def test_earlier_scores_steer_the_search_away_from_poor_templates(modi_eval, worker):
    def is_right(template, number):  # The odd templates are poor.
        return Random(f"{template} {number}").random() < (0.2 if template % 2 else 0.8)

    def script(seen):
        template, number = map(int, re.findall(r"\d+", seen.prompt))
        return f"The answer is {number if is_right(template, number) else 999}."

    worker.script = script
    Path("t.json").write_text(json.dumps([f"T{template} {{question}}" for template in range(80)]))
    # Its ids are in reverse, so only the texts match; and its marks run from 1 to 5.
    rows = [f"{79 - t},T{t} {{question}},{n},{1 + 4 * is_right(t, n)}" for t in range(80) for n in range(40)]
    Path("old.csv").write_text("\n".join(["prompt,prompt_text,question,score", *rows]))
    search = f"best {FILES} --cells 160 --json"
    with pytest.raises(InputError, match=r"--for old\.csv:scale=LOW,HIGH"):
        modi_eval(f"{search} --earlier old.csv")
    assert not worker.calls
    alone = observed(modi_eval(f"{search} --out alone.jsonl"))
    helped = observed(modi_eval(f"{search} --earlier old.csv --for old.csv:scale=1,5"))
    assert sum(helped) == 160 and sum(helped[1::2]) < sum(alone[1::2])
