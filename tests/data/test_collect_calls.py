"""What `modi collect` sends with a prompt, and what it keeps of each call."""

import csv
import json
import math
import time

import pytest
import yaml
from typer.testing import CliRunner

from modi.cli.main import app
from modi.data.client import RateLimit
from modi.data.records import read_records
from tests.support.service import pool_of
from tests.support.worker import Say

TOOLS = [{"type": "function", "function": {"name": "weather", "parameters": {"type": "object"}}}]


@pytest.fixture
def collect(tmp_path, worker, monkeypatch):
    monkeypatch.chdir(tmp_path)
    able = {"tools": True, "response_format": True}
    (tmp_path / "pool.yaml").write_text(yaml.safe_dump(pool_of(worker.url, {"medium": able, "large": able})))

    def run(*flags, rows=({"id": "a", "prompt": "2+2?"},)):
        with (tmp_path / "prompts.csv").open("w", newline="") as file:
            csv.writer(file).writerows([rows[0], *(row.values() for row in rows)])
        return CliRunner().invoke(app, ["collect", "prompts.csv", "--config", "pool.yaml", *flags])

    return run


@pytest.fixture
def answers(tmp_path):
    return lambda: {a.model: a for r in read_records(tmp_path / "records.jsonl") for a in r.candidates}


def numbered(count):
    return [{"prompt": f"Prompt {n}"} for n in range(count)]


def test_confidence_and_time_are_kept_where_a_worker_gives_them(collect, worker, answers):
    worker.script = {"small": Say(logprob=-0.5, wait=0.1)}
    assert collect().exit_code == 0
    small, large = answers()["small"], answers()["large"]
    assert (small.mean_logprob, small.min_logprob, small.final_logprob) == (-0.5, -0.5, -0.5)
    assert small.seconds >= 0.05 and small.self_check is None
    assert (large.text, large.mean_logprob) == ("The answer is 4.", None)


def test_self_checks_are_estimated_and_added_to_earlier_answers_once(collect, worker, answers):
    collect("--model", "small")
    worker.script = lambda call: Say("No", logprob=math.log(0.8)) if call.body["max_tokens"] == 1 else Say()
    assert "small, self-checks" in collect("--self-check", "--dry-run").stdout
    assert [collect("--self-check").exit_code for _ in range(2)] == [0, 0]
    assert [answer.self_check for answer in answers().values()] == pytest.approx([0.2] * 3)
    assert len(worker.calls) == 6


def test_a_model_that_cannot_check_itself_is_soon_not_asked_to(collect, worker):
    result = collect("--self-check", "--model", "large", "--concurrency", "1", rows=numbered(30))
    assert result.exit_code == 0 and "30 answers of large have no self-check" in result.stderr
    assert len(worker.calls) == 40


def test_tools_reach_the_models_that_take_them_and_calls_are_the_answer(collect, worker, answers):
    worker.script = {
        "medium": Say("", tool_call=("weather", '{"city": "Bern", "days": 1}')),
        "large": Say("", tool_call=("weather", '{"days": 1, "city": "Oslo"}')),
    }
    row = {"id": "a", "prompt": "Rain?", "Tools": json.dumps(TOOLS), "tool_choice": "required"}
    row["reference"] = '[["weather", {"city": "Oslo", "days": 1}]]'
    assert "small is not asked 1 prompts" in collect(rows=[row]).stderr
    assert [(call.body["tools"], call.body["tool_choice"]) for call in worker.calls] == [
        (TOOLS, "required")
    ] * 2
    CliRunner().invoke(app, ["score", "records.jsonl", "--scorer", "final-answer"])
    assert {model: answer.score for model, answer in answers().items()} == {"medium": 0, "large": 1}
    assert answers()["large"].tool_calls[0]["function"]["name"] == "weather"
    assert "another prompt" in collect(rows=[row | {"tool_choice": "auto"}]).exception.message


def test_a_response_format_is_sent_or_refused_by_name(collect, worker):
    row = {"id": "a", "prompt": "As JSON", "response_format": '{"type": "json_object"}'}
    assert "`response_format: true`" in collect("--model", "small", rows=[row]).exception.message
    assert (
        "prompt 'a': response_format" in collect(rows=[row | {"response_format": "json"}]).exception.message
    )
    assert collect(rows=[row]).exit_code == 0
    assert [call.body["response_format"] for call in worker.calls] == [{"type": "json_object"}] * 2


def test_no_call_is_made_inside_a_retry_after(collect, worker):
    times = []

    def script(call):
        times.append(time.monotonic())
        return Say(status=429, headers={"Retry-After": "1"}) if times[-1] < times[0] + 1 else Say()

    worker.script = script
    assert collect("--model", "large", "--concurrency", "4", rows=numbered(24)).exit_code == 0
    assert 24 < len(times) <= 28


def test_a_pause_longer_than_the_timeout_ends_the_run(collect, worker):
    worker.script = Say(status=429, headers={"Retry-After": "30"})
    result = collect("--model", "large", "--concurrency", "1", "--timeout", "20", rows=numbered(5))
    assert "429" in result.exception.message and len(worker.calls) == 1


async def test_a_rate_limit_that_never_lifts_is_given_up_on(monkeypatch):
    monkeypatch.setattr("modi.data.client.FIRST_WAIT_S", 0.001)
    limit, started, num_rounds = RateLimit(max_wait_s=60), time.monotonic(), 0
    while not limit.is_exhausted:
        sent_at, num_rounds = time.monotonic(), num_rounds + 1
        for _ in range(16):
            limit.note_refusal(sent_at, None)
        await limit.wait()
    assert num_rounds == 7 and time.monotonic() - started >= 0.063


def test_a_model_is_asked_for_no_more_than_it_may_write(collect, worker, tmp_path):
    pool = pool_of(worker.url, {"large": {"max_output_tokens": 100}})
    (tmp_path / "pool.yaml").write_text(yaml.safe_dump(pool))
    collect("--model", "large")
    assert [call.body["max_tokens"] for call in worker.calls] == [100]
