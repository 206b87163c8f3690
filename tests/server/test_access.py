import logging

import pytest

from modi.server.run import JsonFormatter
from tests.support.metrics import scrape
from tests.support.service import AMPLE
from tests.support.worker import Say

KEYS = [
    {"name": "search", "key": "key-one", "default_budget": {"flops": 3e12}},
    {"name": "interns", "key": "key-two", "max_budget": {"usd": 2e-5}},
]
GUARDED = [
    "POST /generate",
    "POST /route",
    "POST /v1/chat/completions",
    "GET /v1/models",
    "POST /eval/estimate",
    "POST /eval/plan",
    "GET /pool",
]


@pytest.fixture
def client(serve):
    return serve(api_keys=KEYS)


def generate(client, key, **fields):
    return client.post(
        "/generate", json={"prompt": "Why?", **fields}, headers={"authorization": f"Bearer {key}"}
    )


def test_every_route_that_does_work_needs_a_key(client):
    for route in GUARDED:
        for headers in ({}, {"authorization": "Bearer key-on"}, {"authorization": "Basic key-one"}):
            assert client.request(*route.split(), headers=headers).status_code == 401
    assert {client.get(path).status_code for path in ("/health", "/ready", "/metrics", "/docs")} == {200}


def test_a_keys_default_budget_yields_to_the_requests(client):
    assert generate(client, "key-one").json()["budget"]["limit"] == 3e12
    assert generate(client, "key-one", budget=AMPLE).json()["budget"]["limit"] == 1e16


@pytest.mark.parametrize("budget", [{"flops": 3e11}, {"flops": 1e16}, {"usd": 1}, {"fraction": 1}])
def test_a_keys_maximum_and_the_requests_budget_both_hold(client, worker, budget):
    worker.script = "word " * 2000
    reply = generate(client, "key-two", budget=budget, policy="knapsack").json()
    cost = reply["cost"]["models"]
    flops_limit = budget.get("flops", 1e16)
    assert cost["usd"] <= 2e-5
    assert cost["flops"] <= flops_limit
    assert cost["usd"] > 1.8e-5 or cost["flops"] > 0.9 * flops_limit


def test_a_refusal_says_when_the_key_is_what_binds(client):
    error = generate(client, "key-two", prompt="word " * 4000, budget=AMPLE).json()["error"]
    assert (error["code"], error["unit"]) == ("budget_too_small", "usd")
    assert "max_budget" in error["message"]


def test_keys_and_prompts_stay_out_of_logs_and_metrics(client, worker, caplog):
    caplog.set_level(logging.INFO, "modi")
    worker.script = {"large": Say(status=500), "medium": "a private answer"}
    request_id = generate(client, "key-one", prompt="a private prompt", budget=AMPLE).json()["id"]
    generate(client, "a-private-guess")
    generate(client, "key-one", models=["a private name"])
    published = scrape(client) + "".join(map(JsonFormatter().format, caplog.records))
    assert f'"request_id":"{request_id}"' in published
    assert 'key="search"' in published
    assert "private" not in published
    assert "key-one" not in published


def test_made_up_names_add_no_series(client):
    def series_after(names):
        for name in names:
            headers = {"authorization": "Bearer key-one"}
            chat = {"model": name, "messages": [{"role": "user", "content": "Hi"}]}
            client.post("/v1/chat/completions", json=chat, headers=headers)
        client.get(f"/{name}", headers=headers)
        return len(scrape(client).splitlines())

    assert series_after(["first"]) == series_after([f"model-{n}" for n in range(1000)])
