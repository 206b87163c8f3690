"""The baseline answers unless the policy chose otherwise; if it cannot, the reply says so."""

import pytest

from modi.config import PoolConfig
from modi.pool import baseline_name
from tests.support.bills import codes, generate
from tests.support.quiz import QUESTION
from tests.support.service import events_of, pool_of
from tests.support.worker import Say

LONG = "word " * 1750  # 2,200 tokens, which cost $0.00275 on the baseline
PRICES = {"large": {"usd_per_million": {"input": 1.25, "output": 10}}}
OPENING = [{"role": "user", "content": "Read this. " * 2000}]
NEXT_TURN = [*OPENING, {"role": "assistant", "content": "Done."}, {"role": "user", "content": "And?"}]


def capped(serve, usd):
    client = serve(PRICES, api_keys=[{"name": "team", "key": "k", "max_budget": {"usd": usd}}])
    client.headers["authorization"] = "Bearer k"
    return client


def says_so(reply):
    return "baseline_unavailable" in codes(reply) and max(reply["baseline"]["saved"].values()) <= 0


@pytest.mark.parametrize("usd", [0.005, 0.0035])
def test_the_baseline_answers_under_a_cap_that_its_answer_fits(serve, usd):
    reply = generate(capped(serve, usd), prompt=LONG)
    assert (reply["model"], codes(reply), len(reply["candidates"])) == ("large", ["no_router"], 1)


def test_a_cheaper_model_answers_whole_where_the_cap_cuts_the_baseline(serve, worker):
    worker.script = Say("word" * 300)
    reply = generate(capped(serve, 0.005), prompt=LONG)
    assert (reply["text"], reply["finish_reason"]) == ("word" * 300, "stop")
    assert says_so(reply) and reply["budget"]["spent"] <= 0.005


def test_a_cap_that_the_baseline_cannot_fit_is_named(serve):
    reply = generate(capped(serve, 0.002), prompt=LONG)
    assert says_so(reply) and "budget does not pay" in reply["warnings"][-1]


@pytest.mark.parametrize("say", [Say(status=500), Say(status=429), Say(""), Say(end="cut")])
def test_an_answer_that_a_failure_forced_saves_nothing(client, worker, say):
    worker.script = {"large": say}
    assert all(says_so(generate(client, prompt=f"Question {number}")) for number in range(5))


def test_a_baseline_that_cannot_take_the_request_saves_nothing(serve):
    assert says_so(generate(serve({"large": {"context": 1000}}), prompt=LONG))
    assert says_so(generate(serve(), models=["small", "medium"]))
    tools = [{"type": "function", "function": {"name": "look"}}]
    body = {"model": "modi", "messages": OPENING, "tools": tools}
    client = serve({"small": {"tools": True}, "medium": {"tools": True}})
    assert says_so(client.post("/v1/chat/completions", json=body).json()["modi"])


def test_an_answer_sent_because_the_wait_is_over_saves_nothing(serve, worker, quiz_router):
    worker.script = {"small": Say("123", logprob=-1.0), "large": Say(wait=60), "medium": Say(wait=60)}
    body = {"prompt": QUESTION.format(7), "stream": True, "max_wait_s": 2, "max_stages": 4}
    body["target"] = {"cost": 0.45}
    assert says_so(events_of(serve(router=quiz_router).post("/generate", json=body))[-1][1])


def test_the_routers_own_choice_is_a_saving(serve, worker, quiz_router):
    worker.script = Say("123", logprob=-0.01)
    client = serve(router=quiz_router, default_target={"cost": 0.45})
    reply = generate(client, prompt=QUESTION.format(7))
    assert (reply["model"], codes(reply)) == ("small", []) and reply["baseline"]["saved"]["usd"] > 0


def test_a_conversation_returns_to_the_baseline_after_one_failure(serve, worker):
    client = serve({"medium": {"quality": 0.68}})
    worker.script = {"large": Say(status=500)}
    assert generate(client, prompt=None, messages=OPENING)["model"] == "medium"
    worker.script = Say()
    assert generate(client, prompt=None, messages=NEXT_TURN)["model"] == "large"


def test_the_baseline_is_the_model_that_answers_with_no_router(serve):
    reply = generate(serve({"small": {"quality": 0.99}}), prompt=QUESTION)
    assert (reply["model"], reply["baseline"]["model"]) == ("small", "small")
    assert reply["baseline"]["saved"]["flops"] == 0


def test_labels_and_savings_refer_to_the_model_that_did_best_in_training(serve, worker, quiz_router):
    changes, settings = {"small": {"quality": 0.99}}, {"router": quiz_router}
    assert baseline_name(PoolConfig(**pool_of(worker.url, changes, **settings))) == "large"
    assert generate(serve(changes, **settings), prompt=QUESTION)["baseline"]["model"] == "large"
