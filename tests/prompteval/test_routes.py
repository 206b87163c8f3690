import asyncio
import sys
import threading
from concurrent.futures import ThreadPoolExecutor, as_completed

import pytest

from modi import __version__
from modi.server import gateway
from modi.server.routes import evaluation, evaluation_jobs
from tests.support.databases import bearer, key
from tests.support.jobs import endless, greedy, held, killed
from tests.support.loop import eventually
from tests.support.tiny_deberta import build_deberta


def test_a_plan_filled_in_gives_an_estimate_and_bad_bodies_a_422(client):
    matrix = {"prompts": ["a", "b"], "questions": 3}
    cells = client.post("/eval/plan", json={**matrix, "cells": 6}).json()["cells"]
    observations = [{**cell, "score": float(cell["prompt"] == "a")} for cell in cells]
    reply = client.post("/eval/estimate", json={**matrix, "observations": observations}).json()
    assert reply["distribution"] == [0, 1]
    expected = {"id": "a", "estimate": 1, "low": 1, "high": 1, "observed": 3, "p_best": 1}
    assert expected.items() <= reply["prompts"][0].items()
    for body in (
        b"",
        b"\xff",
        b"[" * 5000,
        b'{"scores": [[NaN]]}',
        b'{"scores": [[1]], "prompts": ["\\ud800"]}',
    ):
        refusal = client.post("/eval/estimate", content=body, headers={"content-type": "application/json"})
        assert (refusal.status_code, refusal.json()["error"]["code"]) == (422, "invalid_request")


@pytest.mark.slow
def test_generation_goes_on_while_estimates_run_and_a_long_queue_is_refused(client, monkeypatch, tmp_path):
    monkeypatch.setattr(gateway, "MAX_EVALUATIONS", evaluation.MAX_RUNNING + 1)
    monkeypatch.setattr(evaluation_jobs, "run_estimate", held)
    num_calls, release = evaluation.MAX_RUNNING + 3, tmp_path / "release"
    with ThreadPoolExecutor(num_calls) as threads:
        calls = [threads.submit(client.post, "/eval/estimate", json=str(release)) for _ in range(num_calls)]
        try:
            ended = as_completed(calls, timeout=120)
            assert [next(ended).result().json()["error"]["code"] for _ in range(2)] == ["overloaded"] * 2
            assert client.post("/generate", json={"prompt": "2+2?"}).status_code == 200
            assert not all(call.done() for call in calls)
        finally:
            release.touch()
    assert [call.result().status_code for call in calls].count(200) == evaluation.MAX_RUNNING + 1


def test_one_keys_queue_does_not_stand_before_another_keys_job(serve, monkeypatch):
    client, order, release = serve(api_keys=[key("search"), key("ads")]), [], threading.Event()

    async def run(job, body, reply):
        order.append(body)
        await asyncio.to_thread(release.wait)
        reply.write_text("{}")

    monkeypatch.setattr(evaluation, "_run_in_worker", run)
    num_queued = 2 * evaluation.MAX_RUNNING + 6
    with ThreadPoolExecutor(num_queued + 1) as threads:
        try:
            for _ in range(num_queued):
                threads.submit(client.post, "/eval/plan", json=0, headers=bearer("ads"))
            eventually(lambda: len(order) == evaluation.MAX_RUNNING)
            waiting = evaluation._slots_of_key["ads"].statistics
            eventually(lambda: waiting().tasks_waiting == num_queued - evaluation.MAX_RUNNING)
            threads.submit(client.post, "/eval/plan", json=1, headers=bearer("search"))
            eventually(lambda: evaluation._slots.statistics().tasks_waiting)
        finally:
            release.set()
    assert order.index(b"1") < 2 * evaluation.MAX_RUNNING


def test_a_prompt_named_original_is_the_baseline_and_the_reply_says_how_it_was_made(client):
    body = {"scores": [[1, 1], [1, 0]], "prompts": ["new", "original"], "seed": 7, "settings": {"model": "m"}}
    reply = client.post("/eval/estimate", json=body).json()
    assert (reply["baseline"], reply["prompts"][0]["over_baseline"]["value"]) == ("original", 0.5)
    assert (reply["version"], reply["seed"], reply["settings"]) == (__version__, 7, {"model": "m"})


def test_models_are_compared_over_http(client):
    models = {"a": {"scores": [[1, 1], [1, 0]]}, "b": {"scores": [[1, 0], [0, 0]]}}
    [difference] = client.post("/eval/compare", json={"models": models}).json()["differences"]
    assert difference["mean"] == {"value": 0.5, "low": 0.5, "high": 0.5, "p_better": 1}
    refusal = client.post("/eval/compare", json={"models": models | {"c": {"scores": [[None]]}}})
    assert refusal.json()["error"]["message"].startswith("c: no cell is evaluated")


@pytest.mark.slow
@pytest.mark.skipif(sys.platform != "linux", reason="the limit on memory is Linux's")
def test_a_job_past_its_memory_or_time_or_killed_gets_its_cause_and_frees_the_slot(client, monkeypatch):
    def refusal(job, **limits):
        with monkeypatch.context() as patch:
            patch.setattr(evaluation_jobs, "run_plan", job)
            for name, value in limits.items():
                patch.setattr(evaluation, name, value)
            reply = client.post("/eval/plan", json={})
        return reply.status_code, reply.json()["error"]["message"][:22]

    assert refusal(greedy, MAX_MEMORY_BYTES=100_000_000) == (422, "this needs over 0.1 GB")
    assert refusal(endless, MAX_SECONDS=0.2) == (422, "this takes over 0.2 se")
    assert refusal(killed)[0] == 503
    assert client.post("/eval/plan", json={"prompts": 1, "questions": 1, "cells": 1}).status_code == 200


def test_a_reading_that_runs_again_does_not_meet_its_own_files(tmp_path):
    body = b'{"files": [{"name": "a.json", "content": "W1sxXV0="}]}'
    assert evaluation_jobs.run_read(tmp_path, body) == evaluation_jobs.run_read(tmp_path, body)


def test_embeddings_come_from_the_operators_encoder(tmp_path, monkeypatch):
    from modi.studies.embedding import embed_templates

    build_deberta(tmp_path)
    monkeypatch.setenv("MODI_EVAL_ENCODER", str(tmp_path))
    first, same, other = embed_templates(["what is the sum", "what is the sum", "write a poem"])
    assert first @ same > first @ other
