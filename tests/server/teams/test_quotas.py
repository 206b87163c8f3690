import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from datetime import UTC, datetime

import pytest

from modi.quotas.keeper import exchange
from modi.server.store.database import Database
from tests.server.teams.common import billed, quota_of
from tests.support.databases import ask, bearer, key
from tests.support.loop import eventually
from tests.support.metrics import counted
from tests.support.service import AMPLE, MODELS
from tests.support.worker import Say


def until_refused(client, **fields):
    replies = []
    while (reply := ask(client, **fields)).status_code == 200:
        replies.append(reply.json())
    assert reply.json()["error"]["code"] == "quota_exceeded"
    return replies


@pytest.mark.parametrize(
    ("unit", "amount", "fields"),
    [
        ("usd", 1e-3, {}),
        ("usd", 1e-3, {"budget": AMPLE, "policy": "all", "fuser": "synthesize"}),
        ("flops", 4e13, {"budget": {"usd": 1}}),
        ("tokens", 4000, {}),
        ("tokens", 4000, {"budget": AMPLE, "policy": "all", "fuser": "synthesize"}),
    ],
)
def test_a_quota_binds_whatever_the_unit_of_the_budget(serve, worker, sqlite, unit, amount, fields):
    worker.script = lambda seen: f"{seen.model} says " + "word " * 240
    client = serve(database=sqlite, api_keys=[key("search", quotas=[{unit: amount, "per": "month"}])])
    until_refused(client, **fields)
    until_refused(client)
    assert 0.9 * amount < billed(worker, unit) <= amount
    assert quota_of(client)["used"] == pytest.approx(billed(worker, unit))
    assert quota_of(client)["held"] == 0


@pytest.mark.slow
def test_two_replicas_share_a_quota_with_no_cut_answer_or_early_refusal(serve, worker, database):
    worker.script = Say("word " * 20, wait=0.01)
    settings = {"database": database, "api_keys": [key("search", quotas=[{"usd": 1e-3, "per": "month"}])]}
    replicas = [serve(**settings), serve(**settings)]
    with ThreadPoolExecutor(12) as clients:
        runs = clients.map(lambda client: until_refused(client, models=["large"]), replicas * 6)
        replies = [reply for run in runs for reply in run]
    assert 0.98 * 1e-3 < billed(worker, "usd") <= 1e-3
    assert sum(reply["finish_reason"] != "stop" for reply in replies) <= 1
    eventually(lambda: quota_of(replicas[0])["used"] == pytest.approx(billed(worker, "usd")))


def test_past_a_quota_the_reply_says_when_to_come_back(serve, worker, sqlite):
    quotas = [{"usd": 500, "per": "month"}, {"requests": 3, "per": "week"}]
    client = serve(database=sqlite, api_keys=[key("search", quotas=quotas), key("other")])
    with ThreadPoolExecutor(8) as clients:
        replies = sorted(clients.map(lambda _: ask(client), range(8)), key=lambda reply: reply.status_code)
    assert [reply.status_code for reply in replies] == [200] * 3 + [429] * 5
    error = replies[-1].json()["error"]
    resets_at = datetime.fromisoformat(error["resets_at"])
    assert (error["unit"], resets_at.weekday(), resets_at.hour) == ("requests", 0, 0)
    wait_s = (resets_at - datetime.now(UTC)).total_seconds()
    assert int(replies[-1].headers["retry-after"]) == pytest.approx(wait_s, abs=30)
    assert ask(client, "other").status_code == 200
    assert counted(client, "modi_refusals_total", key="search", code="quota_exceeded") == 5


def test_a_preview_uses_no_quota_and_leaves_no_record_but_knows_a_spent_one(serve, sqlite):
    client = serve(database=sqlite, api_keys=[key("search", quotas=[{"requests": 1, "per": "month"}])])

    def preview():
        return client.post("/route", json={"prompt": "Hi"}, headers=bearer("search")).status_code

    assert [preview(), preview(), ask(client).status_code, preview()] == [200, 200, 200, 429]
    assert len(client.get("/requests", headers=bearer("search")).json()["requests"]) == 1


def test_a_roomy_quota_changes_no_request(serve, sqlite):
    quotas = [{"usd": 500, "per": "month"}, {"flops": 1e25, "per": "day"}, {"tokens": 10**9, "per": "hour"}]
    client = serve(database=sqlite, api_keys=[key("search", quotas=quotas), key("other")])
    for fields in ({}, {"budget": {"fraction": 0.3}}, {"budget": {"usd": 1e-4}, "policy": "knapsack"}):
        one, other = (ask(client, name, **fields).json() for name in ("search", "other"))
        assert (one["budget"], one["warnings"]) == (other["budget"], other["warnings"])
        assert [c["max_tokens"] for c in one["candidates"]] == [c["max_tokens"] for c in other["candidates"]]


def test_what_is_left_is_the_cap_and_a_cut_answer_says_why(serve, worker, sqlite):
    worker.script = "word " * 2000
    client = serve(database=sqlite, api_keys=[key("search", quotas=[{"usd": 1e-4, "per": "month"}])])
    reply = ask(client, budget={"usd": 1}, models=["large"]).json()
    assert reply["budget"]["limit"] == pytest.approx(1e-4)
    assert {"quota_low", "cut_by_quota"} <= {notice["code"] for notice in reply["notices"]}


def test_a_long_prompt_is_counted_before_a_token_quota_refuses_it(serve, sqlite):
    client = serve(database=sqlite, api_keys=[key("search", quotas=[{"tokens": 3000, "per": "month"}])])
    assert ask(client, prompt="word " * 1000).status_code == 200


def test_a_hang_up_gives_its_hold_back(serve, worker, sqlite):
    worker.script = Say("word " * 500, pace=0.02)
    client = serve(database=sqlite, api_keys=[key("search", quotas=[{"usd": 1, "per": "month"}])])
    body = {"prompt": "Go on", "stream": True, "models": ["large"]}
    with client.stream("POST", "/generate", json=body, headers=bearer("search")):
        eventually(lambda: worker.calls)  # a hang-up before that costs nothing
        assert quota_of(client)["held"] > 1e-3
    eventually(lambda: quota_of(client)["held"] == 0)
    assert 0 < quota_of(client)["used"] < 3e-4


def test_a_quota_outlasts_a_restart_and_a_new_secret(serve, sqlite):
    quotas = [{"requests": 2, "per": "month"}]
    assert ask(first := serve(database=sqlite, api_keys=[key("search", quotas=quotas)])).is_success
    assert quota_of(first)["left"] == 1
    second = serve(database=sqlite, api_keys=[{**key("search", quotas=quotas), "key": "secret-new"}])
    assert [ask(second, "new").status_code for _ in range(2)] == [200, 429]


@pytest.mark.parametrize("unit", ["usd", "tokens"])
@pytest.mark.parametrize("fields", [{}, {"budget": {"usd": 5}}, {"policy": "all", "max_tokens": 50}])
def test_a_crash_would_cost_what_the_calls_can_cost(serve, worker, sqlite, unit, fields):
    worker.script = Say(wait=30)
    quota = {unit: {"usd": 5, "tokens": 10**6}[unit], "per": "month"}
    client = serve(database=sqlite, api_keys=[key("search", quotas=[quota])])

    def can_cost(call):
        params, most = MODELS[call.model]["params"], call.body["max_tokens"]
        return (
            params * (call.prompt_tokens / 1e17 + most / 2e16) if unit == "usd" else call.prompt_tokens + most
        )

    def charged_once_holds_expire():
        [standing] = database.call(exchange, [], ["search"], time.time() + 31).values()
        return standing.used

    body = {"prompt": "Go on", "stream": True, **fields}
    with (
        closing(Database(sqlite)) as database,
        client.stream("POST", "/generate", json=body, headers=bearer("search")),
    ):
        # Until a worker has counted it, a prompt is reserved at an upper bound.
        slack = 100 * (9e9 / 1e17 if unit == "usd" else 1)
        eventually(
            lambda: (
                worker.calls
                and 0
                <= charged_once_holds_expire() - sum(map(can_cost, worker.calls))
                <= slack * len(worker.calls)
            )
        )
