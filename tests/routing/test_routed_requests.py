"""A trained router, seen only through training, `modi bench`, `modi check` and HTTP."""

import json
import math
import random

import pytest
from typer.testing import CliRunner

from modi.cli.main import app
from tests.support.quiz import QUESTION, make_quiz
from tests.support.service import pool_of
from tests.support.worker import Say, count_tokens
from tests.support.world import make_records, write_lines


def playing(records):
    """A worker's script that gives the recorded answers."""
    answers = {(each["prompt"], answer["model"]): answer for each in records for answer in each["candidates"]}

    def script(seen):
        answer = answers[seen.prompt, seen.model]
        return Say(answer["text"], logprob=answer.get("mean_logprob"))

    return script


def served(client, records, **body):
    """Each record's reply, and the score of the answer in it."""
    replies = [client.post("/generate", json={"prompt": each["prompt"], **body}).json() for each in records]
    scores = [
        next(answer["score"] for answer in record["candidates"] if answer["model"] == reply["model"])
        for record, reply in zip(records, replies, strict=True)
    ]
    return replies, scores


def with_the_workers_counts(record):
    prompt_tokens = count_tokens([{"role": "user", "content": record["prompt"]}])
    answers = [
        {**each, "prompt_tokens": prompt_tokens, "completion_tokens": math.ceil(len(each["text"]) / 4)}
        for each in record["candidates"]
    ]
    return {**record, "source": record["id"], "candidates": answers}


def modi(*arguments):
    return CliRunner().invoke(app, list(map(str, arguments)), catch_exceptions=False)


@pytest.mark.parametrize(("fixture", "make"), [("quiz_router", make_quiz), ("router", make_records)])
def test_serving_and_bench_choose_the_same_calls(request, serve, worker, tmp_path, fixture, make):
    records = list(map(with_the_workers_counts, make(24, seed=100)))
    settings = {"router": str(request.getfixturevalue(fixture)), "baseline_model": "large"}
    (tmp_path / "pool.yaml").write_text(json.dumps(pool_of(worker.url, **settings)))
    files = write_lines(tmp_path / "records.jsonl", records), "--config", tmp_path / "pool.yaml"
    modi("bench", *files, "--fraction", 1, "--cost", 1, "--json", tmp_path / "bench.json")
    tables = json.loads((tmp_path / "bench.json").read_text())["by_source"]
    worker.script, client = playing(records), serve(**settings)

    for label, body in {"auto, default": {}, "auto, fraction 1": {"budget": {"fraction": 1}}}.items():
        replies, scores = served(client, records, **body)
        assert len({tuple(call["model"] for call in reply["candidates"]) for reply in replies}) > 1
        for record, reply, score in zip(records, replies, scores, strict=True):
            [row] = [row for row in tables[record["id"]]["rows"] if row["label"] == label]
            # No two sets of the three models cost the same, so equal bills mean equal calls.
            assert row["usd"] == pytest.approx(reply["used"]["usd"])
            assert (row["quality"]["value"], row["stages"]) == (score, reply["candidates"][-1]["stage"])


@pytest.mark.parametrize(
    ("fixture", "make", "target", "min_gain", "max_share"),
    [
        ("quiz_router", make_quiz, None, -0.02, 0.45),
        ("router", make_records, {"cost": 1}, 0.15, 1.05),
    ],
)
def test_routing_keeps_its_quality_and_its_saving(
    request, serve, worker, fixture, make, target, min_gain, max_share
):
    records = make(120, seed=7)
    worker.script = playing(records)
    client = serve(router=request.getfixturevalue(fixture), baseline_model="large")
    replies, scores = served(client, records, target=target)
    alone = [with_the_workers_counts(record)["candidates"][-1] for record in records]
    alone_usd = sum(0.09 * each["prompt_tokens"] + 0.45 * each["completion_tokens"] for each in alone) / 1e6
    assert (sum(scores) - sum(each["score"] for each in alone)) / len(records) >= min_gain
    assert sum(reply["used"]["usd"] for reply in replies) / alone_usd <= max_share


@pytest.mark.parametrize("changed", ["small", "large"])
def test_an_entry_whose_model_has_changed_is_distrusted(serve, worker, quiz_router, tmp_path, changed):
    settings = {"changes": {changed: {"model": "another"}}, "router": str(quiz_router)}
    worker.script = lambda seen: Say(str(random.Random(seen.model).random()), logprob=-0.01)
    reply = serve(**settings).post("/generate", json={"prompt": QUESTION.format(7)}).json()
    assert [call["model"] for call in reply["candidates"]] == ["large"]
    assert f"when {changed} was {changed}, and it is now another" in " ".join(reply["warnings"])

    (tmp_path / "pool.yaml").write_text(json.dumps(pool_of(worker.url, **settings)))
    assert "it is now another" in " ".join(modi("check", "--config", tmp_path / "pool.yaml").output.split())
