import re

import pytest

from tests.support.bills import codes, generate
from tests.support.service import AMPLE
from tests.support.worker import Say

ESSAY = "word" * 1500


@pytest.mark.parametrize("fields", [{}, {"max_tokens": 2000}, {"policy": "all"}, {"policy": "knapsack"}])
@pytest.mark.parametrize("counts_as", ["vllm", None])
def test_a_long_answer_is_whole_when_no_budget_is_named(serve, worker, fields, counts_as):
    worker.script, worker.counts_as, worker.contexts = ESSAY, counts_as, {"large": 32768, "small": 2048}
    reply = generate(serve(), **fields)
    assert (reply["text"], reply["model"], reply["finish_reason"]) == (ESSAY, "large", "stop")


def test_a_router_that_expects_short_answers_does_not_cut_long_ones(serve, worker, router):
    worker.script = lambda call: "No idea." if call.model == "small" else ESSAY
    reply = generate(serve(router=router), min_gain=0)
    assert {each["status"] for each in reply["candidates"]} == {"ok"}


def test_the_default_limit_is_in_money_only_if_every_model_has_a_price(serve):
    assert generate(serve())["budget"]["unit"] == "usd"
    assert generate(serve({"small": {"usd_per_million": None}}))["budget"]["unit"] == "flops"


def test_the_earlier_default_can_be_restored(serve):
    client = serve(default_budget={"fraction": 1})
    assert generate(client)["budget"]["limit"] == generate(client, budget={"fraction": 1})["budget"]["limit"]


@pytest.mark.parametrize("budget", [{"fraction": 1}, {"usd": 0.0002}])
def test_a_cut_names_a_budget_that_serves(client, worker, budget):
    worker.script = ESSAY
    reply = generate(client, budget=budget)
    [notice] = [each for each in reply["notices"] if each["code"] == "cut_by_budget"]
    assert reply["finish_reason"] == "length" and notice["message"] in reply["warnings"]
    amount, unit = re.search(r"a budget of (\S+) (\w+)", notice["message"]).groups()
    assert generate(client, budget={unit: float(amount)})["text"] == ESSAY


def test_the_budget_that_a_cut_advises_is_in_proportion_and_buys_what_it_says(client, worker):
    worker.script = "word " * 5000
    reply = generate(client, budget={"usd": 2e-5}, models=["large"])
    [message] = [each["message"] for each in reply["notices"] if each["code"] == "cut_by_budget"]
    amount, num_tokens = map(float, re.search(r"a budget of (\S+) usd has room for (\d+)", message).groups())
    assert amount < 20 * 2e-5
    longer = generate(client, budget={"usd": amount}, models=["large"])
    assert longer["candidates"][0]["completion_tokens"] >= num_tokens


def test_a_cut_that_the_budget_did_not_make_is_not_blamed_on_it(serve, worker):
    worker.script = ESSAY
    client = serve(max_answer_tokens=100)
    assert codes(generate(client, max_tokens=50, models=["large"])) == []
    assert codes(generate(client, models=["large"])) == ["cut_by_default_length"]


def test_a_filtered_fragment_loses_to_whole_answers_and_keeps_its_finish_reason(client, worker):
    worker.script = {"large": Say("The answer is 5", finish_reason="content_filter")}
    assert generate(client, policy="all")["text"] == "The answer is 4."
    assert generate(client, models=["large"])["finish_reason"] == "content_filter"


def test_a_refusal_comes_back_as_one(client, worker):
    worker.script = {"large": Say("I cannot help with that.", text_field="refusal")}
    assert generate(client, policy="all")["text"] == "The answer is 4."
    chat = {"model": "large", "messages": [{"role": "user", "content": "Hi"}]}
    message = client.post("/v1/chat/completions", json=chat).json()["choices"][0]["message"]
    assert (message["content"], message["refusal"]) == (None, "I cannot help with that.")


def test_half_a_surrogate_pair_in_an_answer_is_served(client, worker):
    worker.script = '{"answer": "x \\ud83d"}'
    assert generate(client, policy="all")["text"] == worker.script


def test_deeply_nested_tool_arguments_are_served(serve, worker):
    arguments = "[" * 300 + "]" * 300
    worker.script = Say("", tool_call=("f", arguments))
    client = serve({name: {"tools": True} for name in ("small", "large")})
    chat = {"model": "modi", "messages": [{"role": "user", "content": "Hi"}], "policy": "all"}
    reply = client.post(
        "/v1/chat/completions", json={**chat, "tools": [{"type": "function", "function": {"name": "f"}}]}
    )
    assert reply.json()["choices"][0]["message"]["tool_calls"][0]["function"]["arguments"] == arguments


@pytest.mark.parametrize("counts_as", ["vllm", None])
def test_route_expects_the_likely_cost_however_ample_the_budget(serve, worker, counts_as):
    worker.counts_as = counts_as
    client, body = serve(synthesizer="medium"), {"prompt": "word " * 400, "budget": AMPLE, "policy": "all"}
    route = client.post("/route", json=body).json()
    assert all(each["prompt_tokens"] == pytest.approx(510, rel=0.05) for each in route["models"])
    assert route["fusion_cost"]["flops"] > route["models"][1]["expected_cost"]["flops"]


def test_a_priced_model_needs_no_size_and_only_flops_budgets_leave_it_out(serve):
    client = serve({"large": {"params": None, "quality": None, "usd_per_million": {"input": 2, "output": 8}}})
    reply = generate(client)
    assert (reply["model"], reply["baseline"]["model"]) == ("large", "large")
    reply = generate(client, budget=AMPLE)
    assert "large" not in {each["model"] for each in reply["candidates"]} and "model_skipped" in codes(reply)
    assert "usd" in generate(client, budget=AMPLE, models=["large"])["error"]["message"]
