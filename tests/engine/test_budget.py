import random

import pytest

from modi.core.cost import CostModel
from tests.support.bills import generate, workers_bill
from tests.support.service import AMPLE, MODELS
from tests.support.worker import Say, count_tokens

LONG = "word " * 400


def test_the_bill_is_the_workers_own(client, worker):
    reply = generate(client, policy="all", budget=AMPLE)
    assert reply["budget"] == {
        "unit": "flops",
        "limit": 1e16,
        "spent": workers_bill(worker.calls),
        "used": workers_bill(worker.calls),
        "overshoot": 0,
    }
    assert reply["cost"]["models"]["flops"] == sum(each["cost"]["flops"] for each in reply["candidates"])
    assert (reply["text"], reply["fuser"], reply["predictor"]) == ("The answer is 4.", "vote", "priors")
    assert any("priors" in warning for warning in reply["warnings"])


@pytest.mark.parametrize("counts_as", ["vllm", "llama.cpp", None])
def test_no_budget_is_passed_whatever_the_workers_do(serve, worker, counts_as):
    def script(call):
        """Calls that are made side by side arrive in any order, so each has a seed of its own."""
        num_tries = sum(each.model == call.model for each in worker.calls)
        own = random.Random(f"{seed} {call.model} {num_tries}")
        return Say(LONG[: own.choice([9, 200, 2000])], end=own.choice(["finish"] * 6 + ["error", "cut"]))

    rng = random.Random(0)
    worker.counts_as, worker.script = counts_as, script
    client, num_answered = serve(), 0
    for seed in range(60):
        worker.calls.clear()
        limit, policy = (
            10 ** rng.uniform(11, 13.5),
            rng.choice(["auto", "knapsack", "single", "all", "random"]),
        )
        reply = generate(client, budget={"flops": limit}, policy=policy, seed=seed)
        num_answered += "text" in reply
        spent = reply.get("error", reply).get("budget", {"spent": 0})["spent"]
        assert workers_bill(worker.calls) <= spent <= limit
    assert num_answered > 20


def test_a_budget_in_money_cuts_the_answer_where_it_runs_out(client, worker):
    worker.script = LONG
    reply = generate(client, budget={"usd": 0.00005}, models=["large"])
    assert (reply["finish_reason"], reply["candidates"][0]["status"]) == ("length", "truncated")
    assert 0.00005 - 0.45e-6 < reply["budget"]["spent"] <= 0.00005


@pytest.mark.parametrize("policy", ["auto", "knapsack", "single", "all", "random"])
@pytest.mark.parametrize("unit", ["flops", "usd", "fraction"])
def test_a_refusal_spends_nothing_and_names_a_budget_that_is_accepted(client, worker, policy, unit):
    error = generate(client, budget={unit: 1e-12}, policy=policy)["error"]
    assert (error["code"], worker.calls) == ("budget_too_small", [])
    assert "text" in generate(client, budget={error["unit"]: error["minimum"]}, policy=policy)
    assert "error" in generate(client, budget={error["unit"]: error["minimum"] * 0.98}, policy=policy)
    if unit == "fraction":
        assert "text" in generate(client, budget={unit: error["minimum_fraction"]}, policy=policy)


def test_a_fraction_is_a_share_of_the_whole_pool_whatever_its_health(client, worker):
    whole = generate(client, budget={"fraction": 1})["budget"]["limit"]
    typical = sum(
        CostModel(m["params"], m["layers"], m["hidden_size"]).of(7, 256).flops for m in MODELS.values()
    )
    assert whole == typical
    worker.script = {"large": Say(status=500)}
    for _ in range(4):
        assert (
            generate(client, budget={"fraction": 0.5}, models=["small", "large"])["budget"]["limit"]
            == whole / 2
        )


@pytest.mark.parametrize("counts_as", ["vllm", None])
def test_fraction_one_pays_for_everyone_on_a_long_prompt(serve, worker, counts_as):
    worker.counts_as = counts_as
    assert len(generate(serve(), prompt=LONG * 5, policy="all", budget={"fraction": 1})["candidates"]) == 3


def test_a_prompt_is_counted_only_when_that_could_change_the_plan(client, worker):
    before = worker.num_counts
    generate(client, budget=AMPLE)
    assert worker.num_counts == before
    generate(client, budget={"flops": 1e12})
    assert worker.num_counts == before + 3


def test_a_prompt_of_many_contexts_is_refused_without_being_counted(serve, worker):
    worker.contexts = dict.fromkeys(MODELS, 8192)
    client, before = serve(), worker.num_counts
    assert generate(client, prompt="word " * 200_000)["error"]["code"] == "prompt_too_long"
    assert worker.num_counts == before


def test_llama_cpp_counts_through_its_template(serve, worker):
    worker.counts_as = "llama.cpp"
    route = serve().post("/route", json={"prompt": LONG}).json()
    assert {each["prompt_tokens"] for each in route["models"]} == {count_tokens([{"content": LONG}])}


def test_a_worker_that_runs_past_its_cap_is_billed_truly_and_a_margin_absorbs_it(serve, worker):
    worker.script = Say(LONG, extra_tokens=3)
    fields = {"budget": {"flops": 2e12}, "models": ["large"]}
    budget = generate(serve(), **fields)["budget"]
    assert budget["spent"] == workers_bill(worker.calls) == 2e12 + budget["overshoot"] > 2e12
    assert generate(serve({"large": {"token_margin": 3}}), **fields)["budget"]["overshoot"] == 0


def test_a_worker_that_is_silent_on_usage_is_billed_its_reservation(client, worker):
    worker.script = Say(end="no-usage")
    reply = generate(client, budget={"flops": 2e12}, models=["large"])
    assert (reply["candidates"][0]["status"], reply["candidates"][0]["estimated"]) == ("ok", True)
    assert 1.98e12 < reply["budget"]["spent"] <= 2e12


def test_a_long_prompt_skips_the_small_context_and_a_large_cap_is_lowered_to_it(serve, worker):
    worker.contexts = {"small": 2048, "large": 32768}
    client, fields = serve(), {"policy": "all", "models": ["small", "large"], "budget": AMPLE}
    reply = generate(client, prompt=LONG * 5, **fields)
    assert [each["model"] for each in reply["candidates"]] == ["large"]
    assert any("small was skipped" in warning for warning in reply["warnings"])
    caps = {
        c["model"]: c["max_tokens"]
        for c in generate(client, prompt=LONG, max_tokens=8000, **fields)["candidates"]
    }
    assert caps == {"small": 2048 - 510 - 1, "large": 8000}
    assert generate(client, prompt=LONG * 70, **fields)["error"]["code"] == "prompt_too_long"


def test_route_gives_the_plan_that_generate_follows_and_calls_nobody(client, worker):
    body = {"prompt": "Why?", "policy": "knapsack", "budget": {"fraction": 0.5}}
    route = client.post("/route", json=body).json()
    assert (worker.calls, route["budget"]["spent"], len(route["models"])) == ([], 0, 3)
    client.post("/generate", json=body)
    [stage] = route["stages"]
    planned = {call["model"]: call["max_tokens"] for call in stage["calls"]}
    assert planned == {call.model: call.body["max_tokens"] for call in worker.calls}
    assert set(planned) == {"small", "medium"}


def test_a_preset_gives_defaults_and_the_request_overrides_them(serve):
    client = serve(presets={"thrifty": {"budget": {"flops": 1e12}, "policy": "single"}})
    reply = generate(client, preset="thrifty", policy="knapsack")
    assert (reply["budget"]["limit"], reply["policy"]) == (1e12, "knapsack")


def test_the_baseline_is_the_largest_model_on_the_same_tokens(client):
    reply = generate(client, models=["small"])
    assert reply["baseline"]["model"] == "large"
    assert reply["baseline"]["cost"]["usd"] == pytest.approx(9 * reply["cost"]["models"]["usd"])


def test_a_prompt_is_reserved_up_to_the_workers_context_though_the_pool_file_gives_less(serve, worker):
    worker.counts_as, worker.contexts = None, dict.fromkeys(MODELS, 32768)
    worker.script = Say(usage={"prompt_tokens": 2000})  # a token a byte
    client, fields = serve({"small": {"context": 1024}}), {"prompt": LONG, "models": ["small"]}
    assert generate(client, **fields, max_tokens=16, budget=AMPLE)["budget"]["spent"] > 4e12
    assert generate(client, **fields, max_tokens=16, budget={"flops": 3e12})["error"]["minimum"] > 4e12
