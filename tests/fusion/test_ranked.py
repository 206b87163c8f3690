from contextlib import ExitStack

import pytest
from tokenizers import Tokenizer

from modi.config import PoolConfig
from modi.fusion.gen_fuser_model import FuserModel
from modi.fusion.ranking_networks import RankingNetwork
from tests.support.fuser import SMALL_T5
from tests.support.rankers import CROSS_ENCODER, build_pair_rm
from tests.support.service import AMPLE, pool_of, service
from tests.support.worker import Worker

SAID = {
    "small": "The sky looks blue because air scatters blue light more than red light.",
    "medium": "Bread needs flour, water and a good deal of patience.",
    "large": "Many people enjoy a walk when the weather is fine.",
}
ASK_ALL = {"prompt": "Why is the sky blue?", "policy": "all"}


@pytest.fixture(scope="module")
def client():
    ranker = {"model": CROSS_ENCODER, "usd_per_million": {"input": 0.01}}
    with Worker(SAID).running() as worker, service(pool_of(worker.url, ranker=ranker)) as client:
        yield client


def generate(client, **fields):
    return client.post("/generate", json=ASK_ALL | fields).json()


@pytest.mark.parametrize("fields", [{}, {"fuser": "select"}, {"fuser": "vote", "ranker": True}])
def test_the_ranker_picks_among_prose_and_is_billed_as_the_router_is(client, fields):
    reply = generate(client, **fields)
    assert (reply["model"], reply["fuser"]) == ("small", "select")
    scores = {each["model"]: each["score"] for each in reply["candidates"]}
    assert scores["small"] > 0.99
    assert sum(scores.values()) == pytest.approx(1)
    num_tokens = reply["cost"]["predictor"]["usd"] / 0.01e-6
    pairs = [
        Tokenizer.from_pretrained(CROSS_ENCODER).encode(ASK_ALL["prompt"], text) for text in SAID.values()
    ]
    assert num_tokens == pytest.approx(sum(map(len, pairs)))
    assert reply["cost"]["predictor"]["flops"] == pytest.approx(2 * 10.8e6 * num_tokens, rel=0.01)


@pytest.mark.parametrize("fields", [{"ranker": False}, {"fuser": "vote"}, {"policy": "single"}])
def test_a_ranker_that_is_not_wanted_costs_nothing(client, fields):
    reply = generate(client, **fields)
    assert (reply["model"], reply["cost"]["predictor"]["flops"]) == ("large", 0)


def test_a_short_budget_narrows_the_window_and_is_never_passed(client):
    fields = {"prompt": "1,2;" * 40 + " Why is the sky blue?", "fuser": "select", "max_tokens": 20}
    cost = generate(client, **fields, budget=AMPLE)["cost"]
    whole = cost["models"]["usd"] + cost["predictor"]["usd"]
    seen = set()
    for share in (0.4, 0.8, 0.9, 1.5):
        reply = generate(client, **fields | {"fuser": "auto"}, budget={"usd": whole * share})
        if "error" not in reply:
            assert reply["budget"]["spent"] <= whole * share
            seen.add("narrowed" if "that the budget paid for" in reply["reason"] else "other")
    assert seen == {"narrowed", "other"}


def test_a_ranker_that_fails_loses_no_answer(client, monkeypatch):
    monkeypatch.setattr(RankingNetwork, "scores", lambda *arguments: 1 / 0)
    reply = generate(client)
    assert reply["model"] == "large"
    assert "the ranker failed" in reply["warnings"][-1]


def test_preset_llm_blender_asks_everyone_ranks_in_pairs_and_fuses_the_top_three(tmp_path, monkeypatch):
    fused, fuse = [], FuserModel.fuse
    monkeypatch.setattr(FuserModel, "fuse", lambda self, body, *rest: fused.append(body) or fuse(self, body))
    with ExitStack() as stack:
        worker = stack.enter_context(Worker(SAID | {"huge": "Light is scattered."}).running())
        pool = pool_of(worker.url, fuser={"model": SMALL_T5}, ranker={"model": str(build_pair_rm(tmp_path))})
        pool["models"].append({**pool["models"][-1], "name": "huge"})
        client = stack.enter_context(service(pool))
        assert "llm-blender" in [each["id"] for each in client.get("/v1/models").json()["data"]]
        request = {"prompt": "Why is the sky blue?", "preset": "llm-blender", "max_tokens": 20}
        reply = client.post("/generate", json=request).json()
    best_first = sorted(reply["candidates"], key=lambda each: -each["score"])
    assert (len(best_first), reply["policy"], reply["fuser"]) == (4, "all", "gen-fuser")
    assert fused[0].candidates == [each["text"] for each in best_first[:3]]
    assert min(part["flops"] for part in reply["cost"].values()) > 0


def test_a_pool_with_no_ranker_says_what_to_add_and_may_still_name_a_model_llm_blender(serve, worker):
    client = serve()
    assert "add one" in generate(client, ranker=True)["error"]["message"]
    assert "llm-blender" not in client.get("/pool").json()["presets"]
    config = PoolConfig.model_validate(pool_of(worker.url, {"small": {"name": "llm-blender"}}))
    assert "llm-blender" not in config.all_presets
    with pytest.raises(ValueError, match="needs a `ranker` entry"):
        PoolConfig.model_validate(pool_of(worker.url, presets={"picky": {"ranker": True}}))
