import json

import pytest

from tests.support.bills import codes, generate, workers_bill
from tests.support.loop import eventually
from tests.support.metrics import counted
from tests.support.service import AMPLE
from tests.support.worker import Say, Worker

TIGHT = {"budget": {"flops": 4e12}, "models": ["large"]}
CHAT = {"model": "large", "messages": [{"role": "user", "content": "Hi"}]}


@pytest.mark.parametrize("end", ["finish", "no-usage"])
def test_a_hang_up_is_counted_at_what_it_used(client, worker, end):
    worker.script = Say("word" * 4000, pace=0.005, end=end)
    with client.stream("POST", "/v1/chat/completions", json={**CHAT, "stream": True}) as response:
        for _ in zip(range(80), response.iter_lines(), strict=False):
            pass
    eventually(lambda: counted(client, "modi_usd_total") and not worker.calls[0].open)
    assert counted(client, "modi_usd_total") == pytest.approx(workers_bill(worker.calls, "usd"), rel=0.4)


def test_a_call_closed_while_it_flows_frees_the_rest_and_a_silent_one_does_not(client, worker):
    worker.script = Say("word" * 4000, pace=0.02)
    budget = generate(client, models=["large"], timeout_s=2)["budget"]
    assert workers_bill(worker.calls, "usd") <= budget["spent"] < budget["limit"] / 20
    worker.script = Say(wait=60)
    budget = generate(client, models=["large"], timeout_s=1)["error"]["budget"]
    assert budget["used"] < budget["limit"] / 1000 and budget["spent"] > budget["limit"] * 0.49


def test_usage_that_comes_just_before_the_finish_is_final(client, worker):
    worker.script = Say(end="early-usage")
    reply = generate(client, budget=AMPLE, models=["large"])
    assert reply["budget"]["spent"] == reply["budget"]["used"] == workers_bill(worker.calls)


@pytest.mark.parametrize("status", [500, 502, 504, 520, 524])
def test_an_error_that_may_follow_generation_is_not_tried_again_for_free(serve, stack, status):
    replicas = [stack.enter_context(Worker(Say(status=status, worked=True)).running()) for _ in range(3)]
    error = generate(serve({"large": {"url": [each.url for each in replicas]}}), **TIGHT)["error"]
    assert (
        0
        < workers_bill([call for each in replicas for call in each.calls])
        <= error["budget"]["spent"]
        <= 4e12
    )


@pytest.mark.parametrize("end", ["finish", "no-usage"])
def test_a_worker_that_ignores_its_cap_is_cut_off_and_reported(client, worker, end):
    worker.script = Say("word" * 20_000, extra_tokens=20_000, pace=0.001, end=end)
    reply = generate(client, budget={"flops": 1e12}, models=["large"])
    [call] = reply["candidates"]
    assert call["max_tokens"] < call["completion_tokens"] == len(reply["text"]) / 4 <= call["max_tokens"] + 4
    assert reply["budget"]["overshoot"] > 0 and "worker_overran" in codes(reply)
    eventually(lambda: not worker.calls[0].open)
    assert worker.calls[0].completion_tokens < 2000


def test_an_endless_stream_of_large_pieces_is_cut_off(client, worker):
    piece = json.dumps({"choices": [{"delta": {"content": "word " * 200}}]})
    worker.script = Say(raw=[piece] * 5000)
    assert len(generate(client, **TIGHT)["text"]) <= 3000


@pytest.mark.parametrize(
    "padding",
    [
        {"messages": [{"role": "user", "content": "Hi", "ballast": "!" * 100_000}]},
        {"messages": [{"role": "user", "content": "Hi", "name": "!" * 100_000}]},
        {
            "messages": [
                {"role": "user", "content": "Hi", "tool_calls": [{"function": {"arguments": "!" * 9999}}]}
            ]
        },
        {"response_format": {"type": "json_object", "ballast": "!" * 100_000}},
    ],
    ids=["unknown field", "name", "a user's tool calls", "response format"],
)
def test_fields_that_no_model_reads_do_not_raise_a_keys_maximum(serve, padding):
    key = {"name": "k", "key": "secret", "max_budget": {"fraction": 0.2}}
    client = serve({"large": {"response_format": True}}, api_keys=[key])
    client.headers["authorization"] = "Bearer secret"
    plain, padded = (client.post("/v1/chat/completions", json=CHAT | each).json() for each in ({}, padding))
    assert padded["modi"]["budget"]["limit"] == plain["modi"]["budget"]["limit"]


def test_ollama_is_given_a_cap_that_it_can_use_twice_for_a_response_format(serve, worker):
    worker.version, worker.script = "0.12.0", Say("{}", thinking="Let me see.")
    body = {**CHAT, "budget": {"flops": 2e13}, "response_format": {"type": "json_object"}}
    bill = serve({"large": {"response_format": True}}).post("/v1/chat/completions", json=body).json()["modi"]
    [call] = worker.calls
    cap = call.body["max_tokens"]
    assert 2 * 9e9 * (2 * call.prompt_tokens + 3 * cap) <= bill["budget"]["spent"] <= 2e13


def test_neither_a_named_model_nor_a_cut_answer_is_a_saving(client, worker):
    assert generate(client, models=["small"])["baseline"]["saved"]["usd"] == 0
    cheap = {"target": {"cost": 0.01}}
    assert generate(client, max_tokens=2, **cheap)["baseline"]["saved"]["usd"] == 0
    assert counted(client, "modi_baseline_usd_total") == pytest.approx(counted(client, "modi_usd_total"))
    assert generate(client, **cheap)["baseline"]["saved"]["usd"] > 0
