import asyncio
from concurrent.futures import ThreadPoolExecutor

import pytest

from modi.providers import replica
from tests.support.bills import generate
from tests.support.loop import eventually
from tests.support.worker import Say

IMPATIENT = {"large": {"first_token_timeout_s": 0.1, "idle_timeout_s": 0.1}}


@pytest.fixture
def quick_probes(monkeypatch):
    monkeypatch.setattr(replica, "DOUBT_INTERVAL_S", 0.02)
    monkeypatch.setattr(replica, "PROBE_INTERVAL_S", 0.02)
    monkeypatch.setattr(replica, "FIRST_RETRY_S", 0.02)


def large(client):
    return client.get("/pool").json()["models"][2]


def num_calls_to_large(worker):
    return sum(call.model == "large" for call in worker.calls)


@pytest.mark.slow
@pytest.mark.parametrize(
    "stall", [Say(wait=60), Say("The", end="stall")], ids=["before", "after its first token"]
)
def test_a_worker_that_stalls_is_left_out_and_earns_its_traffic_back(serve, worker, stall, steady_loop):
    worker.script = {"large": stall}
    client = serve(IMPATIENT)
    assert [generate(client, policy="single")["model"] for _ in range(3)] == ["medium"] * 3
    assert large(client)["health"] == "failing"
    steady_loop.call(asyncio.sleep, 1.1)
    worker.script = {"large": stall, "medium": Say(wait=0.5)}
    with ThreadPoolExecutor(6) as threads:
        list(threads.map(lambda _: generate(client, policy="single"), range(6)))
    assert 3 < num_calls_to_large(worker) <= 5
    worker.script = Say()
    eventually(lambda: generate(client, policy="single")["model"] == "large")
    assert large(client)["health"] == "healthy"


@pytest.mark.parametrize(
    ("say", "fields"),
    [(Say(status=500), {}), (Say(status=400), {}), (Say(status=429), {}), (Say(wait=60), {"timeout_s": 0.1})],
    ids=["a prompt that breaks it", "a bad request", "a rate limit", "a short deadline"],
)
def test_a_client_cannot_make_a_worker_count_as_failing(client, worker, say, fields):
    worker.script = say
    for number in range(4):
        prompt = "Poison" if say.status == 500 else f"Question {number}"
        assert "error" in generate(client, prompt=prompt, models=["large"], **fields)
    assert large(client)["health"] == "healthy"


@pytest.mark.slow
def test_deadlines_of_some_seconds_do_not_make_a_slow_worker_count_as_failing(client, worker):
    def ask(number):
        return generate(client, prompt=f"Question {number}", models=["large"], timeout_s=5.5)

    worker.script = Say(wait=60)
    with ThreadPoolExecutor(4) as threads:
        assert all("error" in reply for reply in threads.map(ask, range(4)))
    assert large(client)["health"] == "healthy"


def test_one_keys_failures_do_not_keep_a_model_from_another_key(serve, worker):
    worker.script = lambda call: Say(status=500 if "Poison" in call.prompt else 200)
    client = serve(api_keys=[{"name": name, "key": name} for name in "ab"])
    client.headers["authorization"] = "Bearer a"
    for number in range(4):
        generate(client, prompt=f"Poison {number}", models=["large"])
    client.headers["authorization"] = "Bearer b"
    assert generate(client, policy="single")["model"] == "large"


@pytest.mark.parametrize("status", [404, 503])
def test_a_failed_count_refuses_no_prompt_that_fits_and_moves_no_fraction(serve, worker, status):
    worker.contexts = {"large": 2048}
    client, body = serve(), {"prompt": "word " * 800, "models": ["large"], "budget": {"fraction": 5}}
    limit = generate(client, **body)["budget"]["limit"]
    worker.count_status = status
    assert generate(client, **body)["text"] == "The answer is 4."
    worker.count_status, num_counts = 200, worker.num_counts
    assert (generate(client, **body)["budget"]["limit"], worker.num_counts) == (limit, num_counts + 1)


def test_counting_that_was_missing_at_the_start_is_found_later(quick_probes, serve, worker):
    worker.count_status = 404
    client = serve()
    worker.count_status = 200
    eventually(
        lambda: client.post("/route", json={"prompt": "1" * 400}).json()["models"][2]["prompt_tokens"] == 110
    )


def test_probing_goes_on_after_an_odd_list_of_models(quick_probes, serve, worker):
    worker.listing = {"data": [{"id": "large", "meta": "loading"}]}
    client = serve()
    worker.listing, worker.contexts = None, {"large": 999, "small": 99}
    eventually(lambda: large(client)["context"] == 999)
