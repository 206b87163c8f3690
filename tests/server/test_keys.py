import hashlib
import re
from datetime import UTC, date, datetime, timedelta

import pytest
from pydantic import ValidationError

from modi.config import PoolConfig
from tests.support.databases import ask, bearer, key
from tests.support.service import pool_of


def test_a_key_may_come_as_x_api_key_and_be_listed_as_its_digest(serve):
    hashed = "sha256:" + hashlib.sha256(b"secret-search").hexdigest()
    client = serve(api_keys=[{"name": "search", "key": hashed}])
    for headers in (bearer("search"), {"x-api-key": "secret-search"}):
        assert client.get("/pool", headers=headers).is_success
    for headers in ({"x-api-key": hashed}, {"x-api-key": ""}, {"authorization": "Bearer"}):
        assert client.get("/pool", headers=headers).status_code == 401


def test_a_key_expires(serve):
    later = datetime.now(UTC) + timedelta(hours=1)
    client = serve(api_keys=[key("old", expires=date(2020, 1, 1)), key("search", expires=later.isoformat())])
    assert (ask(client, "old").json()["error"]["code"], ask(client).status_code) == ("key_expired", 200)


def test_a_key_asks_only_for_its_models(serve, worker):
    keys = [key("search", models=["modi", "small"]), key("narrow", models=["small", "cheap"])]
    client = serve(api_keys=keys, presets={"cheap": {"models": ["medium"]}})

    def chat(name, model):
        body = {"model": model, "messages": [{"role": "user", "content": "Hi"}]}
        return client.post("/v1/chat/completions", json=body, headers=bearer(name))

    refused = [chat("search", "large"), chat("search", "cheap"), ask(client, models=["small", "large"])]
    refused += [ask(client, "narrow"), ask(client, "narrow", preset="cheap", models=["large"])]
    assert ({reply.status_code for reply in refused}, worker.calls) == ({403}, [])
    allowed = [chat("search", "modi"), chat("narrow", "cheap"), ask(client, "narrow", models=["small"])]
    assert {reply.status_code for reply in allowed} == {200}


@pytest.mark.parametrize(
    ("settings", "words"),
    [
        ({"api_keys": [key("a", quotas=[{"usd": 1, "per": "day"}])], "database": None}, "need a database"),
        ({"api_keys": [key("a", quotas=[{"usd": 1, "tokens": 1, "per": "day"}])]}, "exactly one"),
        ({"api_keys": [key("a", quotas=[{"usd": 1, "per": "day"}] * 2)]}, "same unit and period"),
        ({"api_keys": [key("a", quotas=[{"usd": 1, "per": "day"}]), {"name": "a", "key": "b"}]}, "the same"),
        ({"api_keys": [key("a", models=["huge"])]}, "'huge' is not known"),
        ({"api_keys": [key("a", expires=2027)]}, "a date such as"),
        ({"database": "mysql://me@host/modi"}, "a file such as"),
        ({"capture": {}, "database": None}, "need a database"),
    ],
)
def test_a_mistake_in_keys_or_storage_is_named(settings, words):
    with pytest.raises(ValidationError, match=words):
        PoolConfig.model_validate(pool_of("http://127.0.0.1:1/v1", **{"database": "modi.db", **settings}))


def test_a_quota_in_money_needs_prices():
    keys = [key("a", quotas=[{"usd": 1, "per": "day"}])]
    pool = pool_of(
        "http://127.0.0.1:1/v1", {"small": {"usd_per_million": None}}, database="m.db", api_keys=keys
    )
    with pytest.raises(ValidationError, match="'small' has no price"):
        PoolConfig.model_validate(pool)


def test_a_key_sees_only_its_own_spending(serve):
    client = serve(api_keys=[key("search"), key("ads"), key("ops", admin=True)])
    ask(client, "ads").raise_for_status()

    def seen_by(headers):
        page = client.get("/metrics", headers=headers).text
        assert "modi_worker_healthy{" in page
        return set(re.findall(r'key="(\w+)"', page))

    assert (seen_by({}), seen_by(bearer("search"))) == (set(), {"search"})
    assert seen_by(bearer("ops")) == {"search", "ads", "ops"}
    assert client.get("/metrics", headers=bearer("stranger")).status_code == 401
    for name, count in (("search", 0), ("ads", 1), ("ops", 1)):
        pool = client.get("/pool", headers=bearer(name)).json()
        assert pool["recent_requests"] == sum(each["recent"]["calls"] for each in pool["models"]) == count
        assert bool(pool["recent_used"]["usd"]) == bool(count)
