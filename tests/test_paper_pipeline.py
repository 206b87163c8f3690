"""MODI through `POST /generate`: a fine-tuned DeBERTa, the knapsack, concurrent workers and GEN-FUSER.

The DeBERTa is tiny, the workers are scripted, and Flan-T5-small stands in for GEN-FUSER.
"""

import threading
from contextlib import ExitStack

import pytest
from safetensors.torch import load_file

from tests.support import world
from tests.support.fuser import fuser_serving, metric
from tests.support.loop import eventually, in_background
from tests.support.service import service
from tests.support.tiny_deberta import build_deberta
from tests.support.worker import Worker

SAID = {"small": "It is 1066.", "medium": "The answer is 1066.", "large": "1066"}
# Models of one size, so that a budget for two leaves the choice to the predictor.
SIZE = {"params": 1e10}
MAX_TOKENS = 24
BUDGET = {"flops": 2.6 * 2 * SIZE["params"] * (20 + MAX_TOKENS)}


@pytest.fixture(scope="module")
def folders(tmp_path_factory):
    """The encoder before training, and the router."""
    folder = tmp_path_factory.mktemp("paper")
    encoder = build_deberta(folder / "deberta", words=world.WORDS)
    recipe = {"freeze_encoder": False, "epochs": 6, "learning_rate": 2e-3}
    world.train(world.make_records(450), encoder, folder / "router", **recipe)
    return encoder, folder / "router"


@pytest.fixture(scope="module")
def fuser_url():
    with in_background(fuser_serving()) as url:
        yield url


@pytest.fixture(scope="module")
def client(folders, fuser_url):
    # Each worker has a thread of its own, and answers only while another is being asked too.
    both_asked = threading.Barrier(2, timeout=60)

    def answer(call):
        both_asked.wait()
        return SAID[call.model]

    with ExitStack() as stack:
        workers = {name: stack.enter_context(Worker(answer).running()) for name in SAID}
        models = [{"name": name, "url": worker.url, **SIZE} for name, worker in workers.items()]
        pool = {"models": models, "router": folders[1], "fuser": {"url": fuser_url}}
        yield stack.enter_context(service(pool))


def test_training_changed_the_encoders_weights(folders):
    before, after = (load_file(each / "model.safetensors") for each in (folders[0], folders[1] / "encoder"))
    name = "encoder.layer.0.attention.self.query_proj.weight"
    assert (before[name].float() - after[name].float()).abs().max() > 0.005


@pytest.mark.parametrize(
    ("subject", "best_two"), [("sums", {"small", "large"}), ("history", {"medium", "large"})]
)
def test_the_knapsack_asks_the_two_best_for_the_prompt_at_once_and_t5_fuses_them(
    client, fuser_url, subject, best_two
):
    num_fused = metric(fuser_url, 'modi_fuser_requests_total{status="200"}')
    request = {"prompt": world.PROMPTS[subject].format(7), "max_tokens": MAX_TOKENS, "budget": BUDGET}
    reply = client.post("/generate", json=request | {"preset": "paper"}).json()

    assert (reply["predictor"], reply["policy"], reply["fuser"]) == ("router", "knapsack", "gen-fuser")
    calls = {each["model"]: (each["stage"], each["status"], each["text"]) for each in reply["candidates"]}
    assert calls == {name: (1, "ok", SAID[name]) for name in best_two}
    assert (bool(reply["text"].strip()), reply["model"], reply["warnings"]) == (True, None, [])
    eventually(lambda: metric(fuser_url, 'modi_fuser_requests_total{status="200"}') == num_fused + 1)
    parts = [reply["cost"][step]["flops"] for step in ("predictor", "models", "fuser")]
    assert min(parts) > 0 and sum(parts) == pytest.approx(reply["budget"]["spent"])
    assert reply["budget"]["spent"] <= BUDGET["flops"]


def test_a_budget_with_no_room_for_the_predictor_falls_back_on_priors(folders, worker):
    question = {"prompt": "name the year", "max_tokens": 16}
    models = [{"name": name, "url": worker.url, "params": 1e6} for name in SAID]
    with service({"models": models, "router": folders[1]}) as client:
        route = client.post("/route", json=question | {"budget": BUDGET}).json()
        answer = 2 * 1e6 * (route["models"][0]["prompt_tokens"] + 16)
        budget = {"flops": answer + route["cost"]["predictor"]["flops"] / 2}
        reply = client.post("/generate", json=question | {"budget": budget}).json()
    assert (reply["predictor"], reply["cost"]["predictor"]["flops"]) == ("priors", 0)
    assert "too little budget for the router" in reply["warnings"][0]
