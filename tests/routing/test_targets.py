from collections import Counter
from pathlib import Path

import pytest

from modi.bench.settings import DEFAULT, Setting
from modi.routing.folder import read_router
from tests.support.quiz import QUESTION, make_quiz, replayed
from tests.support.service import AMPLE, events_of
from tests.support.worker import Say
from tests.support.world import PROMPTS, train

FORMAT_1 = Path(__file__).parent / "routers" / "format-1-frozen"


def asked(client, prompt="Two and two?", **body):
    reply = client.post("/generate", json={"prompt": prompt, **body}).json()
    return [call["model"] + "?" * (call["purpose"] == "self_check") for call in reply["candidates"]]


async def test_the_default_has_the_baselines_quality_for_far_less(quiz_router):
    [row] = await replayed(read_router(quiz_router), make_quiz(200, seed=1), DEFAULT)
    assert row.baseline_gain.value > -0.02 and row.baseline_share.value < 0.55


@pytest.mark.slow
async def test_a_cost_target_holds_when_traffic_is_twice_as_hard(quiz_router):
    harder = make_quiz(2000, seed=1, hard_share=0.6)
    [row] = await replayed(read_router(quiz_router), harder, Setting(policy="auto", cost=0.35))
    assert row.baseline_share.value == pytest.approx(0.35, rel=0.1)


async def test_the_baseline_policies_keep_to_a_target_and_gain_nothing_from_confidence(quiz_router):
    settings = [Setting(policy=policy, cost=0.5) for policy in ("auto", "frugalgpt", "hybrid-llm")]
    auto, frugal, hybrid = await replayed(read_router(quiz_router), make_quiz(150, seed=1), *settings)
    assert all(row.baseline_share.value == pytest.approx(0.5, abs=0.08) for row in (frugal, hybrid))
    assert auto.quality.value > max(frugal.quality.value, hybrid.quality.value) + 0.05
    assert hybrid.stages == 1


def test_a_sure_answer_is_accepted_and_an_unsure_one_is_not(serve, worker, quiz_router):
    client, prompt = serve(router=quiz_router, default_target={"cost": 0.45}), QUESTION.format(7)
    worker.script = Say("123", logprob=-0.01)
    assert asked(client, prompt) == ["small"]
    worker.script = Say("123", logprob=-1.0)
    assert asked(client, prompt) == ["small", "large"]
    worker.script = {"small": Say(status=500), "medium": Say("1"), "large": Say("123")}
    assert asked(client, prompt)[-1] == "large"


def test_a_worker_that_gives_no_logprobs_is_not_trusted_on_the_default(serve, worker, quiz_router):
    worker.script = Say("123")
    assert asked(serve(router=quiz_router), QUESTION.format(7))[-1] == "large"


@pytest.mark.slow
async def test_a_self_check_is_bought_where_training_showed_that_it_pays(serve, worker, encoder, tmp_path):
    router = train(make_quiz(400, signal="self_check"), encoder, tmp_path / "router")
    [row] = await replayed(router, make_quiz(100, 1, "self_check"), Setting(policy="auto", cost=0.6))
    assert row.baseline_gain.value > -0.04

    worker.script = lambda seen: Say("Yes" if len(seen.body["messages"]) > 1 else "123", logprob=-0.02)
    body = {"prompt": QUESTION.format(7), "target": {"cost": 0.6}}
    client = serve(router=tmp_path / "router")
    assert asked(client, **body) == ["small", "small?"]
    assert client.post("/route", json=body).json()["stages"][1]["calls"][0]["model"] == "large"
    worker.script = lambda seen: Say(status=500) if len(seen.body["messages"]) > 1 else Say("123")
    assert asked(client, **body) == ["small", "small?", "large"]
    assert "small?" not in asked(serve({"small": {"logprobs": False}}, router=tmp_path / "router"), **body)


def test_with_few_records_the_default_keeps_to_the_baseline(serve, encoder, tmp_path):
    train(make_quiz(40, seed=3), encoder, tmp_path / "router")
    assert asked(serve(router=tmp_path / "router", baseline_model="large")) == ["large"]


def test_the_baseline_is_the_model_that_did_best_unless_one_is_named(serve, quiz_router):
    client = serve({"medium": {"params": 1e12}}, router=quiz_router)
    assert client.post("/generate", json={"prompt": "Hi"}).json()["baseline"]["model"] == "large"


def test_with_no_router_the_default_is_the_best_model_alone(serve):
    assert asked(serve()) == ["large"]
    assert asked(serve(baseline_model="medium")) == ["medium"]
    assert asked(serve(baseline_model="medium"), models=["small", "large"]) == ["large"]


def test_a_stream_of_the_baseline_alone_is_live(serve, worker):
    worker.script = Say("One, two, three, four.", pace=0.001)
    with serve(baseline_model="medium").stream(
        "POST", "/generate", json={"prompt": "Hi", "stream": True}
    ) as sent:
        assert len([name for name, data in events_of(sent) if "text" in data and "model" not in data]) > 2


def test_a_budget_or_min_gain_turns_the_default_target_off(serve):
    client = serve(baseline_model="small", presets={"cheap": {"target": {"cost": 1}}})
    assert asked(client) == asked(client, preset="cheap", budget=AMPLE) == ["small"]
    assert asked(client, budget=AMPLE)[0] == asked(client, preset="cheap", min_gain=0.01)[0] == "large"
    assert asked(serve(baseline_model="small", min_gain=0.01))[0] == "large"


def test_with_no_router_a_cost_target_mixes_single_models(client):
    replies = [
        client.post("/generate", json={"prompt": "Hi", "target": {"cost": 0.7}}).json() for _ in range(30)
    ]
    assert Counter(reply["model"] for reply in replies).keys() == {"medium", "large"}
    used, alone = (
        sum(each)
        for each in zip(*((r["used"]["usd"], r["baseline"]["cost"]["usd"]) for r in replies), strict=True)
    )
    assert used / alone == pytest.approx(0.7, rel=0.1)


def test_the_hard_cap_holds_beside_a_target(serve, quiz_router):
    body = {"prompt": QUESTION.format(7), "target": {"cost": 5}, "budget": {"usd": 3e-6}}
    reply = serve(router=quiz_router).post("/generate", json=body).json()
    assert reply["model"] == "small" and reply["budget"]["spent"] <= 3e-6


def test_a_router_of_format_1_picks_one_model_by_its_forecasts(serve):
    client = serve(router=FORMAT_1, baseline_model="large")
    assert asked(client, PROMPTS["sums"].format(5)) == ["small"]
    assert asked(client, PROMPTS["history"].format(5)) == ["large"]
    assert asked(client, PROMPTS["history"].format(5), target={"cost": 0.1}) == ["small"]


@pytest.mark.parametrize(
    ("body", "message"),
    [
        ({"target": {}}, "exactly one of cost and quality_loss"),
        ({"target": {"cost": 0}}, "target.cost"),
        ({"target": {"cost": 0.5}, "min_gain": 0.1}, "give one"),
        ({"target": {"cost": 0.5}, "policy": "knapsack"}, "policy knapsack takes none"),
        ({"policy": "frugalgpt"}, "modi train"),
    ],
)
def test_a_target_that_cannot_be_followed_says_why(client, body, message):
    reply = client.post("/generate", json={"prompt": "Hi", **body})
    assert reply.is_client_error and message in reply.text
