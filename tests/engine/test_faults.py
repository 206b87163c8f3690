import json
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from http.client import HTTPConnection

import pytest

from tests.support.bills import workers_bill
from tests.support.loop import eventually
from tests.support.metrics import counted
from tests.support.quiz import QUESTION
from tests.support.service import AMPLE, free_port
from tests.support.worker import Say, Worker

ASK = {"prompt": "What is 2 + 2?", "budget": AMPLE}
EVERYONE = {**ASK, "policy": "all"}
FAULTS = {
    "refuses": (Say(status=500), "failed"),
    "errs inside a 200": (Say("The answer is 5", end="error"), "failed"),
    "stops short": (Say("The answer is 5", end="cut"), "failed"),
    "sends no JSON": (Say(raw=["<html>"]), "failed"),
    "sends the wrong shape": (Say(raw=['{"choices": [3]}']), "failed"),
    "aborts": (Say(raw=['{"choices": [{"delta": {"content": "5"}, "finish_reason": "abort"}]}']), "failed"),
    "is blank": (Say(" \n "), "empty"),
    "only reasons": (Say("", thinking="The answer is 5."), "empty"),
    "only has reasoning_content": (Say("", thinking="5", thinking_field="reasoning_content"), "empty"),
    "never closes its think tag": (Say("<think>The answer is 5."), "empty"),
    "hangs": (Say(wait=60), "timeout"),
}


def by_model(reply):
    return {each["model"]: each for each in reply["candidates"]}


@pytest.mark.parametrize(("fault", "status"), FAULTS.values(), ids=FAULTS)
def test_a_bad_worker_is_dropped_and_named_and_the_rest_answer(client, worker, fault, status):
    worker.script = {"large": fault}
    reply = client.post("/generate", json={**EVERYONE, "timeout_s": 3}).json()
    assert (reply["text"], by_model(reply)["large"]["status"]) == ("The answer is 4.", status)
    assert any(warning.startswith("large was dropped") for warning in reply["warnings"])


@pytest.mark.parametrize(("fault", "status"), FAULTS.values(), ids=FAULTS)
def test_a_cascade_whose_first_model_fails_gets_the_baselines_answer(
    serve, worker, quiz_router, fault, status
):
    worker.script = {"small": fault, "medium": Say("5"), "large": Say("4")}
    client = serve({"small": {"first_token_timeout_s": 1.5}}, router=quiz_router)
    reply = client.post("/generate", json={"prompt": QUESTION.format(7)}).json()
    assert (reply["text"], reply["predictor"], by_model(reply)["small"]["status"]) == ("4", "router", status)
    assert workers_bill(worker.calls, reply["budget"]["unit"]) <= reply["budget"]["spent"] * (1 + 1e-9)


@pytest.mark.parametrize("fault", [fault for fault, _ in FAULTS.values()], ids=FAULTS)
def test_a_cascade_whose_last_model_fails_keeps_an_earlier_answer(serve, worker, quiz_router, fault):
    worker.script = {"small": Say("4", logprob=-1), "medium": Say("4"), "large": fault}
    client = serve({"large": {"first_token_timeout_s": 1.5}}, router=quiz_router)
    reply = client.post("/generate", json={"prompt": QUESTION.format(7)}).json()
    assert (reply["text"], reply["candidates"][0]["model"]) == ("4", "small")
    assert any(warning.startswith("large was dropped") for warning in reply["warnings"])


def test_thinking_is_billed_but_is_not_the_answer(client, worker):
    worker.script = Say("<think>Is it 5?</think>\nFour.", thinking="Let me see.")
    reply = client.post("/generate", json={**ASK, "policy": "single"}).json()
    assert (reply["text"], reply["candidates"][0]["completion_tokens"]) == ("Four.", 11)


def test_a_refused_call_is_free_and_a_broken_one_costs_its_reservation(client, worker):
    refusal = json.dumps({"error": {"message": "maximum model length", "code": 400}})
    worker.script = {"small": Say(status=503), "medium": Say(raw=[refusal]), "large": Say(end="cut")}
    response = client.post("/generate", json={**EVERYONE, "budget": {"flops": 5e12}})
    error = response.json()["error"]
    assert (response.status_code, error["code"], response.headers["x-should-retry"]) == (
        502,
        "no_answer",
        "false",
    )
    first_tries = by_model({"candidates": error["candidates"][:3]})
    assert first_tries["small"]["cost"]["flops"] == first_tries["medium"]["cost"]["flops"] == 0
    assert first_tries["large"]["estimated"]
    assert 3e12 < first_tries["large"]["cost"]["flops"] <= error["budget"]["spent"] <= 5e12


def test_a_failed_call_is_replaced_within_its_stage(client, worker):
    worker.script = {"large": Say(status=503)}
    reply = client.post("/generate", json={**ASK, "policy": "single", "max_stages": 1}).json()
    assert [(c["model"], c["stage"], c["status"]) for c in reply["candidates"]] == [
        ("large", 1, "failed"),
        ("medium", 1, "ok"),
    ]


def test_a_lone_model_is_tried_again_unless_it_refused_the_request(client, worker):
    says = iter([Say(status=503), Say(), Say(status=400)])
    worker.script = lambda _: next(says)
    assert client.post("/generate", json={**ASK, "models": ["small"]}).status_code == 200
    assert client.post("/generate", json={**ASK, "models": ["small"]}).status_code == 422
    assert len(worker.calls) == 3


def test_a_backup_answers_when_the_chosen_model_hangs(client, worker):
    worker.script = {"large": Say(wait=60)}
    reply = client.post("/generate", json={**ASK, "policy": "single", "timeout_s": 4}).json()
    assert (reply["model"], by_model(reply)["large"]["status"]) == ("medium", "timeout")


def test_a_whole_answer_beats_a_cut_one_from_a_better_model(client, worker):
    worker.script = {"large": "The answer is 5. " * 50, "medium": "The answer is 5. " * 50}
    reply = client.post("/generate", json={**EVERYONE, "max_tokens": 20}).json()
    assert (reply["model"], reply["finish_reason"]) == ("small", "stop")


def test_a_failing_model_is_left_out_until_it_recovers_but_tried_when_nothing_else_fits(serve):
    late = Worker(port=free_port())
    client = serve({"large": {"url": late.url}})
    client.post("/generate", json=EVERYONE)
    reply = client.post("/generate", json=EVERYONE).json()
    assert set(by_model(reply)) == {"small", "medium"}
    assert "large was left out: its worker is failing." in reply["warnings"]
    last_hope = client.post("/generate", json={**ASK, "models": ["large"]}).json()["error"]
    assert (by_model(last_hope)["large"]["status"], last_hope["budget"]["spent"]) == ("failed", 0)
    with late.running():
        eventually(lambda: "large" in by_model(client.post("/generate", json=EVERYONE).json()))


def test_health_is_kept_for_each_model_of_one_address(client, worker):
    worker.script = {"large": Say(status=500)}
    for number in range(3):
        client.post("/generate", json={**EVERYONE, "prompt": f"What is 2 + {number}?"})
    health = {model["name"]: model["health"] for model in client.get("/pool").json()["models"]}
    assert health == {"small": "healthy", "medium": "healthy", "large": "failing"}


def test_ready_waits_for_a_worker(serve):
    late = Worker(port=free_port())
    client = serve({name: {"url": late.url} for name in ("small", "medium", "large")})
    assert (client.get("/health").status_code, client.get("/ready").status_code) == (200, 503)
    with late.running():
        eventually(lambda: client.get("/ready").status_code == 200)


def test_a_dead_replica_costs_nothing(serve, worker):
    client = serve({"large": {"url": [f"http://127.0.0.1:{free_port()}/v1", worker.url]}})
    for _ in range(4):
        reply = client.post("/generate", json={**ASK, "models": ["large"]}).json()
        assert [each["status"] for each in reply["candidates"]] == ["ok"]


def test_calls_go_to_the_replica_with_the_fewest_in_flight(serve, worker, stack):
    slow = stack.enter_context(Worker(Say(wait=60)).running())
    client, body = serve({"large": {"url": [slow.url, worker.url]}}), {**ASK, "models": ["large"]}
    stack.enter_context(client.stream("POST", "/generate", json={**body, "stream": True}))
    eventually(lambda: slow.calls)
    for _ in range(5):
        assert client.post("/generate", json={**body, "timeout_s": 5}).status_code == 200
    assert len(slow.calls) == 1


@pytest.mark.parametrize("stream", [False, True])
def test_hanging_up_closes_every_call_and_is_billed_once(client, worker, stream):
    worker.script = Say(wait=60)
    with closing(HTTPConnection(client.base_url.host, client.base_url.port)) as connection:
        body = json.dumps({**EVERYONE, "stream": stream})
        connection.request("POST", "/generate", body, {"content-type": "application/json"})
        eventually(lambda: len(worker.calls) == 3)
    eventually(lambda: not any(call.open for call in worker.calls) and counted(client, "modi_requests_total"))
    assert (
        counted(client, "modi_requests_total")
        == counted(client, "modi_requests_total", outcome="cancelled")
        == 1
    )
    assert counted(client, "modi_calls_total", status="cancelled") == 3


def test_overload_is_refused_at_once_and_health_still_answers(serve, worker):
    worker.script = Say(until=threading.Event())
    client = serve(server={"max_requests": 2})
    with ThreadPoolExecutor(2) as threads:
        for _ in range(2):
            threads.submit(client.post, "/generate", json={**ASK, "models": ["small"]})
        eventually(lambda: len(worker.calls) == 2)
        refused = client.post("/generate", json=ASK)
        assert (refused.status_code, refused.headers["retry-after"]) == (503, "1")
        assert client.get("/health").status_code == 200
        worker.script.until.set()
    assert client.post("/generate", json=ASK).status_code == 200
