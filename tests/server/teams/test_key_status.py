from tests.server.teams.common import quota_of
from tests.support.databases import ask, bearer, key
from tests.support.loop import eventually
from tests.support.worker import Say


def statuses(client, name="ops", **params):
    return {
        each["name"]: each for each in client.get("/keys", params=params, headers=bearer(name)).json()["keys"]
    }


def counts(status):
    return {each["code"]: each["count"] for each in status["refusals"]}


def test_any_replica_says_why_each_key_is_refused_and_until_when(serve, database):
    keys = [key("search", quotas=[{"usd": 1e-4, "per": "month"}]), key("ops", admin=True)]
    keys += [key("old", expires="2020-01-01"), key("narrow", models=["small"])]
    client, other = serve(database=database, api_keys=keys), serve(database=database, api_keys=keys)
    for name in ("old", "old", "narrow", "unknown"):
        ask(client, name)
    error = ask(client, prompt="word " * 3000, models=["large"]).json()["error"]
    statuses(client)
    found = statuses(other)
    assert {name: (each["refused"], counts(each)) for name, each in found.items()} == {
        "old": ("key_expired", {"key_expired": 2}),
        "search": ("quota_exceeded", {"quota_exceeded": 1}),
        "narrow": (None, {"model_not_allowed": 1}),
        "anonymous": (None, {"unauthorized": 1}),
        "ops": (None, {}),
    }
    assert found["search"]["refused_until"] == error["resets_at"]
    assert list(statuses(other, "narrow")) == ["narrow"]
    assert counts(statuses(other, since="2020-01-01", until="2020-01-31")["old"]) == {}
    assert ask(client).is_success  # a shorter prompt still fits
    assert statuses(client)["search"]["refused"] is None


def test_money_that_buys_no_request_is_used_up(serve, sqlite):
    client = serve(database=sqlite, api_keys=[key("search", quotas=[{"usd": 1e-9, "per": "month"}])])
    assert (quota_of(client)["left"], quota_of(client)["state"]) == (1e-9, "used_up")


def test_what_is_held_is_not_free(serve, worker, sqlite):
    worker.script = Say(wait=30)
    client = serve(database=sqlite, api_keys=[key("search", quotas=[{"usd": 0.82, "per": "month"}])])
    body = {"prompt": "Go on", "stream": True, "budget": {"usd": 1}}
    with client.stream("POST", "/generate", json=body, headers=bearer("search")):
        [quota] = (status := statuses(client, "search")["search"])["quotas"]
        assert (quota["left"], quota["free"], status["refused"]) == (0.82, 0, "quota_busy")
    eventually(lambda: quota_of(client)["state"] == "available")
