import pytest

from tests.support.service import AMPLE, free_port
from tests.support.worker import Say


def models_of(client):
    return {model["name"]: model for model in client.get("/pool").json()["models"]}


def test_of_two_calls_to_a_model_only_the_one_that_answered_is_chosen(serve, worker):
    client = serve({"large": {"url": [worker.url, worker.url.replace("127.0.0.1", "localhost")]}})
    worker.script = lambda call: Say(end="error" if len(worker.calls) == 1 else "finish")
    client.post("/generate", json={"prompt": "Hello", "models": ["large"]}).raise_for_status()
    recent = models_of(client)["large"]["recent"]
    assert (recent["calls"], recent["failures"], recent["final_answers"]) == (2, 1, 1)


def test_a_failing_model_says_why(serve):
    client = serve({"small": {"url": f"http://127.0.0.1:{free_port()}/v1"}})
    client.post("/generate", json={"prompt": "Hello", "models": ["small"]})
    models = models_of(client)
    assert (models["small"]["health"], models["large"]["problem"]) == ("failing", None)
    assert "cannot connect" in models["small"]["problem"]


def test_named_models_neither_save_nor_lose_even_when_unanswered(client, worker):
    def ask(**fields):
        return client.post("/generate", json={"prompt": "Hello", "budget": AMPLE, **fields}).json()

    routed, named = ask(models=["small", "medium"], policy="single"), ask(models=["small"])
    worker.script = Say(" ")
    blank = ask(models=["medium"])["error"]
    pool = client.get("/pool").json()
    assert pool["recent_used"]["usd"] == pytest.approx(sum(b["used"]["usd"] for b in (routed, named, blank)))
    assert pool["recent_saved"]["usd"] == pytest.approx(routed["baseline"]["saved"]["usd"])


def test_a_key_sees_its_own_maximum_and_what_each_preset_sets(serve):
    key = {"name": "me", "key": "a-key-of-some-length", "max_budget": {"usd": 0.5}}
    client = serve(api_keys=[key], presets={"cheap": {"budget": {"fraction": 0.1}}})
    pool = client.get("/pool", headers={"authorization": f"Bearer {key['key']}"}).json()
    assert pool["max_budget"]["usd"] == 0.5
    assert pool["preset_options"]["cheap"] == {"budget": {"fraction": 0.1}}
