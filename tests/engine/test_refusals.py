"""What a worker's 4xx becomes."""

import asyncio
import json
import logging

import pytest

from tests.support.bills import codes, generate
from tests.support.metrics import counted
from tests.support.service import pool_of, service
from tests.support.worker import Say, Worker

CHAT = {"model": "large", "messages": [{"role": "user", "content": "Hi"}]}


@pytest.mark.parametrize("stream", [False, True])
@pytest.mark.parametrize("model", ["large", "modi"])
def test_a_bad_request_stays_a_400_and_fires_no_alert(client, worker, model, stream):
    worker.script = Say(status=400, error={"code": "context_length_exceeded", "param": "messages"})
    reply = client.post("/v1/chat/completions", json={**CHAT, "model": model, "stream": stream})
    error = reply.json()["error"]
    assert (reply.status_code, error["type"]) == (400, "invalid_request_error")
    assert (error["code"], error["param"]) == ("context_length_exceeded", "messages")
    assert (
        counted(client, "modi_requests_total")
        == counted(client, "modi_requests_total", outcome="refused")
        == 1
    )


def test_a_model_that_asks_for_a_pause_gets_one_while_another_answers(client, worker):
    worker.script = {"large": Say(status=429, headers={"retry-after": "30"})}
    assert [generate(client, policy="single")["model"] for _ in range(3)] == ["medium"] * 3
    assert "model_paused" in codes(generate(client))
    reply = client.post("/v1/chat/completions", json=CHAT)
    assert (reply.status_code, reply.json()["error"]["type"]) == (429, "rate_limit_error")
    assert 20 < int(reply.headers["retry-after"]) <= 30
    assert "x-should-retry" not in reply.headers
    assert [call.model for call in worker.calls].count("large") == 1
    assert client.get("/pool").json()["models"][2]["health"] == "healthy"


def test_the_shortest_pause_is_passed_on_and_then_ends(client, worker, steady_loop):
    pauses = {
        "small": {"retry-after": "60"},
        "medium": {"retry-after": "60"},
        "large": {"retry-after-ms": "900"},
    }
    worker.script = lambda call: Say(status=429, headers=pauses[call.model])
    reply = client.post("/generate", json={"prompt": "Hi"})
    assert (reply.status_code, reply.headers["retry-after"], len(worker.calls)) == (429, "1", 3)
    worker.script = Say()
    steady_loop.call(asyncio.sleep, 0.9)
    assert generate(client)["model"] == "large"


def test_another_replica_takes_the_calls_of_one_that_is_paused(serve, stack, worker):
    busy = stack.enter_context(Worker(Say(status=429, headers={"retry-after": "30"})).running())
    client = serve({"large": {"url": [busy.url, worker.url]}})
    assert [generate(client, models=["large"])["model"] for _ in range(4)] == ["large"] * 4
    assert len(busy.calls) == 1


@pytest.mark.parametrize("status", [400, 429, 500, 200])
@pytest.mark.parametrize("length", [3, 480], ids=["short", "cut inside the key"])
def test_an_error_that_echoes_the_key_does_not_pass_it_on(serve, worker, status, length):
    error = {"message": "x" * length + " sk-s3cret-0123456789", "param": "sk-s3cret-0123456789"}
    worker.script = Say(status=status, error=error, raw=[json.dumps({"error": error})])
    client = serve({"large": {"api_key": "sk-s3cret-0123456789"}})
    reply = client.post("/v1/chat/completions", json=CHAT)
    assert "xxx" in reply.text
    assert "sk-s3" not in reply.text


def test_a_password_in_a_url_is_sent_and_never_shown(worker, caplog):
    caplog.set_level(logging.INFO)
    with service(pool_of(worker.url.replace("//", "//:hunter2@"))) as client:
        shown = json.dumps(generate(client)) + client.get("/metrics").text + client.get("/pool").text
    assert worker.calls[0].headers["authorization"] == "Basic Omh1bnRlcjI="
    assert worker.url in shown
    assert "hunter2" not in shown + caplog.text
