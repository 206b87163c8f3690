"""`fit_router` on its defaults, and what its router does in service."""

import json
import random

import pytest

from modi.core.answer import Answer
from modi.data.pairwise import AS_GOOD, BETTER, WORSE
from modi.data.records import Record
from modi.routing.training.train import expected_saving, fit_router
from modi.signals import syntax
from tests.support.bills import codes
from tests.support.service import events_of
from tests.support.worker import Say
from tests.support.world import NOWHERE, config_of

TOPICS = {"easy": "Tell me your opening hours, ticket {}.", "hard": "Settle a warranty dispute, case {}."}
ABLE = {name: {"tools": True} for name in ("small", "medium", "large")}
SCORES = {"loss": WORSE, "tie": AS_GOOD, "win": BETTER}
SAID = "We will look into it, and write to you."


def fit(bodies, verdicts, out=None, **settings):
    """`verdicts` gives those on the two cheap models' answers to a body, which all look alike."""
    records = []
    for index, body in enumerate(bodies):
        scores = dict(zip(ABLE, map(SCORES.get, [*verdicts(body), "tie"]), strict=True))
        answers = [{"model": model, "text": SAID, "score": score} for model, score in scores.items()]
        records.append(Record(id=str(index), metric="pairwise:large", candidates=answers, **body))
    return fit_router(records, config_of(NOWHERE, baseline_model="large", **settings), out)


def by_difficulty(body):
    return ["loss" if "warranty" in json.dumps(body) else "tie"] * 2


def tool(topic):
    return [{"type": "function", "function": {"name": "look", "description": TOPICS[topic].format(1)}}]


@pytest.fixture(scope="module")
def support(tmp_path_factory):
    """The cheap models are as good as the baseline on one topic, and useless on the other."""
    bodies = [{"prompt": each.format(number)} for number in range(150) for each in TOPICS.values()]
    fit(bodies, by_difficulty, folder := tmp_path_factory.mktemp("router"))
    return folder


def models_of(reply):
    return [call["model"] for call in reply["candidates"]]


def test_a_win_makes_up_for_a_loss_and_a_loss_is_a_whole_one():
    bodies, chance = [{"prompt": f"Question {number}"} for number in range(300)], random.Random(0)
    config = config_of(NOWHERE, baseline_model="large")
    better = expected_saving(
        fit(bodies, lambda body: [chance.choice(["win", "win", "tie", "loss"]), "loss"]), config
    )
    assert better.cost < 0.15 and better.loss == pytest.approx(-0.25, abs=0.1)
    worse = expected_saving(
        fit(bodies, lambda body: [chance.choice(["loss", *["tie"] * 19]), "loss"]), config
    )
    assert worse.cost > 0.85 and worse.loss <= 0.005


def test_the_other_papers_policies_are_fitted_only_for_a_preset_that_names_one():
    bodies = [{"prompt": f"Question {number}"} for number in range(20)]
    for presets in ({}, {"chain": {"policy": "frugalgpt"}}):
        curves = fit(bodies, by_difficulty, presets=presets).tables["usd"].curves
        assert ("frugalgpt" in curves) == bool(presets)


def test_long_prompts_are_priced_at_their_own_prices():
    bodies, prices = (
        [{"prompt": f"{n} " + "word " * 900 * (n % 2)} for n in range(20)],
        {"input": 1, "output": 1},
    )
    costs = [
        fit(bodies, by_difficulty, changes={"small": {"usd_per_million": prices | more}})
        .tables["usd"]
        .cost.max()
        for more in ({}, {"long_prompt": {"above": 500, "input": 2, "output": 2}})
    ]
    assert 1.9 < costs[1] / costs[0] < 2


def test_the_router_reads_the_tools(serve, tmp_path):
    bodies = [{"prompt": f"Go, {number}", "tools": tool(topic)} for number in range(150) for topic in TOPICS]
    fit(bodies, by_difficulty, tmp_path)
    client, chat = (
        serve(ABLE, router=tmp_path),
        {"model": "modi", "messages": [{"role": "user", "content": "Go, 7"}]},
    )
    replies = [client.post("/v1/chat/completions", json=chat | {"tools": tool(topic)}) for topic in TOPICS]
    assert [reply.json()["modi"]["model"] for reply in replies] == ["small", "large"]


@pytest.mark.parametrize("fields", [{}, {"max_wait_s": 10}])
def test_streamed_prose_comes_live_from_one_model_picked_up_front(serve, worker, support, fields):
    client, worker.script = serve(router=support), Say(SAID, pace=0.001)
    for topic, model in (("easy", "small"), ("hard", "large")):
        body = {"prompt": TOPICS[topic].format(999), "stream": True, **fields}
        events = events_of(client.post("/generate", json=body))
        assert models_of(events[-1][1]) == [model]
        assert len([data for _, data in events if "text" in data and "model" not in data]) > 2


@pytest.mark.parametrize(("cached_input", "expected"), [(0.001, "large"), (0.09, "small")])
def test_a_conversation_leaves_the_baseline_only_if_that_pays_after_its_cache(
    serve, support, cached_input, expected
):
    prices = {"usd_per_million": {"input": 0.09, "output": 0.45, "cached_input": cached_input}}
    client = serve({"large": prices}, router=support, default_target={"cost": 0.01})
    turns = [{"role": "user", "content": TOPICS["easy"].format(1) * 400}]
    client.post("/generate", json={"messages": turns, "models": ["large"]})
    turns += [{"role": "assistant", "content": "Nine."}, {"role": "user", "content": "And today?"}]
    assert models_of(client.post("/generate", json={"messages": turns}).json()) == [expected]


def test_a_conversation_keeps_its_side_of_a_blend(serve, tmp_path):
    bodies = [{"prompt": f"Question {number}"} for number in range(200)]
    losses = iter(random.Random(0).sample(["loss"] * 20 + ["tie"] * 180, 200))
    fit(bodies, lambda body: [next(losses), "loss"], tmp_path)
    client, sides = serve(router=tmp_path, default_target={"quality_loss": 0.05}), set()
    for number in range(8):
        turns, models = [{"role": "user", "content": f"Question {number}, at some length. " * 5}], set()
        for _ in range(4):
            models.add(models_of(client.post("/generate", json={"messages": turns}).json())[0])
            turns += [{"role": "assistant", "content": "Yes."}, {"role": "user", "content": "And?"}]
        sides.add(tuple(models))
    assert sides == {("small",), ("large",)}
    mix = client.post("/route", json={"prompt": "Question 5"}).json()["mix"]
    assert [each["models"] for each in mix] == [["large"], ["small"]]
    assert sum(each["share"] for each in mix) == pytest.approx(1)


def test_a_target_that_cannot_be_met_says_so(serve, support):
    def notices(client, **target):
        return codes(client.post("/route", json={"prompt": "Hi", "target": target}).json())

    routed, plain = serve(router=support), serve()
    assert "target_unreachable" in notices(routed, cost=0.01) and not notices(routed, cost=0.5)
    assert "target_unreachable" in notices(plain, cost=0.01)
    assert "target_needs_router" in notices(plain, quality_loss=0.02)


@pytest.mark.parametrize(
    ("text", "parses"),
    [
        ("Here:\n```python\n    raise SystemExit(1)\n```", 1),
        ("def f(x:\n    return x", 0),
        ('```json\n{"a": 1,}\n```', 0),
        ("```py\n" + "(" * 5000, 0),
        ("No code here (really.", None),
    ],
)
def test_code_is_parsed_and_never_run(text, parses):
    assert syntax.read(Answer("small", text)).get(syntax.NAME) == parses


@pytest.mark.parametrize(("cached_tokens", "saves"), [(0, True), (3950, False)])
def test_a_model_is_cheaper_only_if_it_beats_the_baselines_cached_price(cached_tokens, saves):
    flat, caching = {"input": 1, "output": 1}, {"input": 3, "output": 15, "cached_input": 0.3}
    caching["long_prompt"] = {"above": 200_000, "input": 6, "output": 22}
    prices = {"small": flat, "medium": flat, "large": caching}
    config = config_of(NOWHERE, changes={m: {"usd_per_million": usd} for m, usd in prices.items()})
    answer = {"text": SAID, "score": AS_GOOD, "prompt_tokens": 4000, "completion_tokens": 10}
    answers = [{"model": m, "cached_tokens": cached_tokens * (m == "large"), **answer} for m in prices]
    records = [
        Record(id=str(number), prompt=f"Ticket {number}", metric="pairwise:large", candidates=answers)
        for number in range(300)
    ]
    assert (expected_saving(fit_router(records, config), config).cost < 1) == saves
