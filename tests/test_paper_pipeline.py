"""MODI as published, over sockets on small real models: DeBERTa, the knapsack, two workers, T5."""

from contextlib import ExitStack

import pytest

from tests.support import world
from tests.support.fuser import fuser_serving
from tests.support.loop import in_background
from tests.support.service import MODELS, service
from tests.support.tiny_deberta import build_deberta

SMOL = "HuggingFaceTB/SmolLM2-135M-Instruct"
QUESTION = {"prompt": "What is the capital of France?", "max_tokens": 16, "temperature": 0}


@pytest.fixture(scope="module")
def client(tmp_path_factory):
    folder = tmp_path_factory.mktemp("paper")
    world.train(
        world.make_records(90), build_deberta(folder / "deberta", words=world.WORDS), folder / "router"
    )
    with ExitStack() as stack:
        # Each worker is a service of its own, which runs the model and speaks OpenAI's protocol.
        workers = [
            stack.enter_context(service({"models": [{"name": "smol", "model": SMOL}]})) for _ in range(2)
        ]
        urls = [f"{worker.base_url}/v1" for worker in workers]
        sizes = (1.06e8, 1.06e8, 7e10)
        models = [
            {"name": name, "model": "smol", "tokenizer": SMOL, "url": url, "params": params}
            for name, url, params in zip(MODELS, [*urls, urls[0]], sizes, strict=True)
        ]
        fuser = {"url": stack.enter_context(in_background(fuser_serving()))}
        yield stack.enter_context(service({"models": models, "router": folder / "router", "fuser": fuser}))


@pytest.mark.slow
def test_the_predictor_scores_the_knapsack_picks_two_and_t5_fuses_their_answers(client):
    reply = client.post("/generate", json={**QUESTION, "preset": "paper", "budget": {"flops": 2e11}}).json()
    assert (reply["predictor"], reply["policy"], reply["fuser"]) == ("router", "knapsack", "gen-fuser")
    assert sorted(each["model"] for each in reply["candidates"]) == ["medium", "small"]
    assert all("Paris" in each["text"] for each in reply["candidates"])
    assert (bool(reply["text"].strip()), reply["model"], reply["warnings"]) == (True, None, [])
    parts = [part["flops"] for part in reply["cost"].values()]
    assert min(parts) > 0
    assert sum(parts) == reply["budget"]["spent"] <= 2e11


def test_a_budget_with_no_room_for_the_predictor_falls_back_on_priors(client):
    route = client.post("/route", json={**QUESTION, "budget": {"flops": 2e11}}).json()
    answer = 2 * 1.06e8 * (route["models"][0]["prompt_tokens"] + 16)
    budget = {"flops": answer + route["cost"]["predictor"]["flops"] / 2}
    reply = client.post("/generate", json={**QUESTION, "budget": budget}).json()
    assert (reply["predictor"], reply["cost"]["predictor"]["flops"]) == ("priors", 0)
    assert "too little budget for the router" in reply["warnings"][0]
