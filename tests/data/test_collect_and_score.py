import subprocess
import sys
from collections import Counter

import pytest
import yaml
from typer.testing import CliRunner

from modi.cli.main import app
from modi.data.records import read_records
from modi.data.store import open_store
from modi.errors import InputError
from tests.support.loop import eventually
from tests.support.service import pool_of
from tests.support.worker import Say

COLLECT = ["collect", "prompts.csv", "--config", "pool.yaml"]
SCORE = ["score", "records.jsonl", "--config", "pool.yaml"]


@pytest.fixture(autouse=True)
def folder(tmp_path, worker, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("modi.data.client.RETRY_WAITS_S", (0, 0))
    pool = pool_of(worker.url, {"small": {"context": 300}}, router="not-trained-yet")
    (tmp_path / "pool.yaml").write_text(yaml.safe_dump(pool))
    (tmp_path / "prompts.csv").write_text("id,prompt,reference\na,2+2?,4\nb,2+3?,5\nc,1+3?,4\n")
    return tmp_path


def modi(*arguments):
    return CliRunner().invoke(app, list(arguments))


def stored(folder, field="text", name="records.jsonl"):
    return {(r.id, a.model): getattr(a, field) for r in read_records(folder / name) for a in r.candidates}


def test_every_model_answers_once_after_an_estimate(folder, worker):
    worker.script = {"large": Say("<think>Hm.</think>The answer is 5.")}
    assert "$" in modi(*COLLECT, "--dry-run").stdout
    assert not worker.calls and not (folder / "records.jsonl").exists()
    assert [modi(*COLLECT).exit_code for _ in range(2)] == [0, 0]
    assert len(worker.calls) == len(stored(folder)) == 9
    assert stored(folder)["b", "large"] == "The answer is 5."
    assert stored(folder, "completion_tokens")["b", "large"] == 9
    assert sorted(path.name for path in folder.glob("[!.]*")) == ["pool.yaml", "prompts.csv", "records.jsonl"]


def test_a_killed_run_resumes_with_nothing_lost_or_paid_twice(folder, worker):
    worker.script = {"large": Say(wait=600)}
    journal = folder / "records.jsonl.journal"
    with subprocess.Popen([sys.executable, "-m", "modi", *COLLECT]) as run:
        try:
            eventually(lambda: len(worker.calls) == 9, 60)
            eventually(lambda: len(stored(folder, name=journal.name) | stored(folder)) == 6)
            assert "in use" in modi(*COLLECT).exception.message
        finally:
            run.kill()
    journal.write_bytes(journal.read_bytes() + b'{"id": "c", "prom')
    worker.script = Say()
    assert modi(*COLLECT).exit_code == 0
    assert len(stored(folder)) == 9
    assert Counter(call.model for call in worker.calls) == {"small": 3, "medium": 3, "large": 6}


def test_a_failing_worker_leaves_gaps_that_the_next_run_fills(folder, worker):
    worker.script = {"medium": Say(end="error")}
    assert "medium: " in modi(*COLLECT).exception.message
    assert {model for _, model in stored(folder)} == {"small", "large"}
    worker.script, worker.calls = Say(), []
    assert modi(*COLLECT).exit_code == 0
    assert [call.model for call in worker.calls] == ["medium"] * 3


def test_a_dead_worker_is_given_up_on(folder, worker):
    (folder / "prompts.csv").write_text("prompt\n" + "".join(f"Prompt {n}\n" for n in range(200)))
    worker.script = Say(status=503)
    assert modi(*COLLECT, "--model", "large", "--concurrency", "1").exit_code == 1
    assert len({call.prompt for call in worker.calls}) == 20


def test_a_small_context_caps_the_answer_or_skips_the_prompt(folder, worker):
    (folder / "prompts.csv").write_text(f"id,prompt\nshort,Hi\nlong,{'word ' * 400}\n")
    assert modi(*COLLECT, "--model", "small").exit_code == 0
    assert [call.body["max_tokens"] + call.prompt_tokens for call in worker.calls] == [300]


def test_a_changed_prompt_is_refused_and_a_changed_reference_is_scored_again(folder):
    modi(*COLLECT)
    modi(*SCORE, "--scorer", "final-answer")
    (folder / "prompts.csv").write_text("id,prompt,reference\na,Another?,4\n")
    assert "another prompt with the id 'a'" in modi(*COLLECT).exception.message
    (folder / "prompts.csv").write_text("id,prompt,reference\nb,2+3?,4\n")
    modi(*COLLECT)
    assert modi(*SCORE).exit_code == 0
    assert list(stored(folder, "score").values()) == [1] * 9


def test_scores_of_another_metric_are_never_overwritten(folder):
    modi(*COLLECT)
    assert "choose a --scorer" in modi(*SCORE).exception.message
    assert "0.667" in modi(*SCORE, "--scorer", "final-answer").stdout
    assert "--out" in modi(*SCORE, "--scorer", "token-f1").exception.message
    assert modi(*SCORE, "--scorer", "token-f1", "--out", "f1.jsonl.gz").exit_code == 0
    assert stored(folder, "score")["a", "small"] == 1
    assert stored(folder, "score", "f1.jsonl.gz")["a", "small"] == 0.5


def test_a_judge_is_asked_again_only_where_it_gave_no_verdict(folder, worker):
    modi(*COLLECT)
    worker.script = lambda call: "No idea." if "2+3" in call.prompt else "Rating: 10"
    modi(*SCORE, "--judge", "large", "--out", "judged.jsonl")
    worker.script, worker.calls = Say("Rating: 1"), []
    assert modi(*SCORE, "--judge", "large", "--out", "judged.jsonl").exit_code == 0
    assert len(worker.calls) == 3
    assert Counter(stored(folder, "score", "judged.jsonl").values()) == {1: 6, 0: 3}


def test_records_with_no_reference_are_left_out_by_name(folder):
    (folder / "prompts.csv").write_text("id,prompt,reference\na,2+2?,4\nb,Hi,\n")
    modi(*COLLECT)
    assert "record 'b'" in modi(*SCORE, "--scorer", "token-f1").stderr
    assert (
        "needs a reference that is a JSON"
        in modi(*SCORE, "--scorer", "json-f1", "--out", "j").exception.message
    )


def test_a_file_that_holds_something_else_is_not_written_over(folder):
    (folder / "notes.txt").write_text("Keep me.\n")
    with pytest.raises(InputError, match="line 1: not valid JSON"), open_store(folder / "notes.txt"):
        pass
    assert (folder / "notes.txt").read_text() == "Keep me.\n"


def test_scoring_warns_of_a_mean_of_zero_and_of_answers_with_no_final_answer(folder, worker):
    worker.script = {"small": Say("Adding these two numbers together is something for day 4 or day 5.")}
    modi(*COLLECT)
    warnings = modi(*SCORE, "--scorer", "final-answer").stderr
    assert "the mean score of small is 0" in warnings
    assert "no final answer for small (3 of 3)." in warnings
    assert "warning" not in modi(*SCORE, "--scorer", "token-f1", "--out", "f1.jsonl").stderr
