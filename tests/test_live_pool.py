import asyncio
import json
import shutil
import threading
from concurrent.futures import ThreadPoolExecutor
from hashlib import sha256

import pytest

from modi import live_pool
from modi.errors import ConfigError
from modi.pool import open_pool
from modi.pool_file import listed_keys, load_config
from modi.providers import remote
from modi.providers.remote import RemoteProvider
from tests.support.databases import ask, bearer, key
from tests.support.loop import eventually
from tests.support.metrics import counted, scrape
from tests.support.service import pool_of, service
from tests.support.worker import Say


def save(file, text):
    """In one step, so that no poll sees half of it."""
    file.with_suffix(".new").write_text(text)
    return file.with_suffix(".new").replace(file)


@pytest.fixture
def write(tmp_path, worker, monkeypatch):
    monkeypatch.setattr(live_pool, "POLL_S", 0.02)

    def write(changes=None, **settings):
        pool = pool_of(worker.url, changes, **{"api_keys": [key("search")], **settings})
        return save(tmp_path / "pool.yaml", json.dumps(pool))

    return write


def reloads(client, outcome):
    return counted(client, "modi_reloads_total", outcome=outcome)


def test_a_key_is_added_and_another_withdrawn_while_a_request_runs(write, worker, stack, monkeypatch):
    closed, close = [], RemoteProvider.close
    monkeypatch.setattr(RemoteProvider, "close", lambda self: closed.append(self) or close(self))
    client = stack.enter_context(service(load_config(write())))
    worker.script = {"large": Say("word " * 4000, pace=0.02), "small": "Short."}
    body = {"prompt": "Go on", "stream": True, "models": ["large"]}
    with client.stream("POST", "/generate", json=body, headers=bearer("search")) as stream:
        eventually(lambda: worker.calls)
        write({"large": {"quality": 0.9}}, api_keys=[key("ads")])
        eventually(lambda: ask(client, "ads", models=["small"]).is_success)
        assert ask(client).status_code == 401
        num_sent, lines = worker.calls[0].completion_tokens, stream.iter_lines()
        eventually(lambda: next(lines) is not None and worker.calls[0].completion_tokens > num_sent + 15)
        assert closed == []
    # Only the model that changed is opened again.
    eventually(lambda: len(closed) == 1)
    assert 'key="ads"' in scrape(client)


def test_a_key_that_is_withdrawn_while_the_service_starts_is_refused(write, stack):
    config = load_config(write(api_keys=[key("search"), key("ads")]))
    write(api_keys=[key("ads")])
    client = stack.enter_context(service(config))
    eventually(lambda: ask(client).status_code == 401)
    assert ask(client, "ads").is_success


def test_no_request_is_lost_and_a_quota_keeps_its_count(write, stack, sqlite):
    def write_quota(amount, quality):
        keys = [key("search", quotas=[{"requests": amount, "per": "month"}])]
        return write({"large": {"quality": quality}}, api_keys=keys, database=sqlite)

    client, seen = stack.enter_context(service(load_config(write_quota(10**5, 0.7)))), []

    def keep_asking(_):
        while reloads(client, "ok") < 3:
            seen.append(ask(client).status_code)

    with ThreadPoolExecutor(3) as clients:
        runs = clients.map(keep_asking, range(3))
        eventually(lambda: seen)
        for count in (1, 2, 3):
            write_quota(10**5 + count, 0.7 + count / 100)
            eventually(lambda count=count: reloads(client, "ok") == count)
        list(runs)
    assert set(seen) == {200}
    write_quota(len(seen) + 1, 0.7)
    eventually(lambda: reloads(client, "ok") == 4)
    assert [ask(client).status_code for _ in range(2)] == [200, 429]


@pytest.mark.parametrize(
    ("settings", "words"),
    [
        ({"timeout": 5}, "timeout: unknown key"),
        ({"database": "other.db"}, "needs a restart"),
    ],
)
def test_a_bad_file_is_logged_and_changes_nothing(write, stack, caplog, settings, words):
    client = stack.enter_context(service(load_config(write())))
    write(**settings)
    eventually(lambda: counted(client, "modi_reload_ok") == 0)
    assert words in caplog.text
    assert (ask(client).status_code, ask(client, "stranger").status_code) == (200, 401)
    write()
    eventually(lambda: counted(client, "modi_reload_ok") == 1)


KEYS = """api_keys:
  - {name: search, key: secret-search}
  - {name: ads, key: secret-ads, admin: true}
"""
DAMAGE = ["timeout: 5\n", "presets: [\n", "router: nowhere\n", "models: []\n", "fuser: ${MODI_TEST_UNSET}\n"]


@pytest.fixture
def rewrite(write, worker, stack):
    """Starts a service with KEYS, and gives a function that saves a bad file and returns the client."""
    file, models = write(), f"models: {json.dumps(pool_of(worker.url)['models'])}\n"
    file.write_text(models + KEYS)
    client = stack.enter_context(service(load_config(file)))

    def rewrite(text):
        save(file, models + text)
        eventually(lambda: counted(client, "modi_reload_ok") == 0)
        return client

    return rewrite


def statuses(client, *names):
    return [ask(client, name).status_code for name in names]


@pytest.mark.parametrize("damage", [*DAMAGE, "  - {name: new, key: [\n", "  - {name: new}\n"])
def test_a_key_is_withdrawn_and_none_is_added_whatever_else_is_broken(rewrite, damage):
    keys = KEYS.replace("  - {name: ads", "  - {name: late, key: secret-late}\n#  - {name: ads")
    assert statuses(rewrite(keys + damage), "search", "ads", "late") == [200, 401, 401]


@pytest.mark.parametrize("damage", DAMAGE[:2])
def test_a_bad_file_narrows_a_key_and_never_widens_one(rewrite, damage):
    keys = KEYS.replace("secret-search", "secret-search, admin: true, models: [small], max_concurrent: many")
    client = rewrite(keys.replace("ads, admin: true", "ads, expires: 2020-01-01") + damage)
    assert statuses(client, "search", "ads") == [403, 401]
    assert ask(client, models=["small"]).is_success
    assert 'key="ads"' not in client.get("/metrics", headers=bearer("search")).text


SEARCH, ADS = "{name: search, key: secret-search}", "{name: ads, key: secret-ads}"


def test_a_key_that_is_moved_to_another_section_of_a_broken_file_is_withdrawn(rewrite):
    client = rewrite(f"api_keys:\n  - {SEARCH}\nrevoked:\n  - {ADS}\npresets: [\n")
    assert statuses(client, "search", "ads") == [200, 401]


@pytest.mark.parametrize("ending", ["\n", "\r\n"])
@pytest.mark.parametrize(
    "text",
    [
        "old:\n  - ADS\napi_keys:\n  - SEARCH\npresets: [",
        "api_keys:\n  - SEARCH\n  - {name: new, key: [\nold keys:\n  - ADS",
        "api_keys:\n  - SEARCH\n  revoked:\n  - ADS",
        "api_keys:\n    - SEARCH\n  'revoked': [ADS]",
        "api_keys:\n- SEARCH\nmodels:\n- ADS\npresets: [",
        "api_keys:\n  - SEARCH\napi_keys_old:\n  - ADS\npresets: [",
        "off:\n  api_keys:\n    - ADS\napi_keys:\n  - SEARCH\npresets: [",
        "api_keys:\n  - SEARCH\nrevoked\n  - ADS",
        "api_keys:\n  - SEARCH\n---\n  - ADS",
        "api_keys: [SEARCH]\n  old: [ADS]",
        "api_keys: [SEARCH,\nold: [ADS]",
        '{"models": [], "api_keys": [SEARCH], "old": [ADS]',
        '{"off": {"api_keys": [ADS]},\n  "api_keys": [SEARCH],,}',
        # Damage inside the section, or to its name, takes no other key away.
        "api_keys:\n  - name: new\n  quotas: []\n    budget: {usd: 1\n  - SEARCH\nold: [ADS]",
        "api_keys:\n<<<<<<< HEAD\n=======\n  - SEARCH\n>>>>>>> theirs\nold: [ADS]",
        "\ufeffapi_keys\n  - SEARCH\nold: [ADS]",
        "api_keys:\n  - {name: new, key: new}\nold: [ADS]\napi_keys:\n  - SEARCH",
    ],
)
def test_only_what_stands_under_api_keys_is_listed_in_a_file_that_does_not_parse(text, ending):
    listed = listed_keys(text.replace("SEARCH", SEARCH).replace("ADS", ADS).replace("\n", ending).encode())
    assert sha256(b"secret-search").digest() in listed
    assert sha256(b"secret-ads").digest() not in listed


@pytest.mark.parametrize("keys", ["", "api_keys: []\n"])
def test_with_every_key_withdrawn_nobody_gets_in(rewrite, keys):
    client = rewrite(keys)
    assert statuses(client, "search", "ads") == [401, 401]
    assert client.get("/pool").status_code == 401
    assert "search" not in client.get("/metrics").text


def test_a_key_goes_with_its_secret_file(write, stack, tmp_path, monkeypatch):
    names, secrets = ("search", "ads", "ops"), tmp_path / "secrets"
    monkeypatch.setenv("MODI_SECRETS_DIR", str(secrets))
    secrets.mkdir()
    (secrets / "dangling").symlink_to("nowhere")
    for name in names:
        (secrets / name.upper()).write_text(f"secret-{name}")
    file = write(api_keys=[{"name": name, "key": f"${{{name.upper()}}}"} for name in names])
    client = stack.enter_context(service(load_config(file)))
    (secrets / "ADS").unlink()
    eventually(lambda: statuses(client, *names) == [200, 401, 200])
    file.unlink()
    (secrets / "OPS").write_text("")
    eventually(lambda: statuses(client, *names) == [200, 401, 401])


def test_a_key_is_withdrawn_while_a_reload_hangs_and_stays_so(write, stack, monkeypatch):
    client = stack.enter_context(service(load_config(write(api_keys=[key("search"), key("ads")]))))
    opened, open_pool = [], live_pool.LivePool._open_pool

    async def slowly(self, config):
        opened.append(threading.Event())
        await asyncio.to_thread(opened[-1].wait, 90)
        return await open_pool(self, config)

    monkeypatch.setattr(live_pool.LivePool, "_open_pool", slowly)
    write(api_keys=[key("search"), key("ads")], timeout_s=100)
    eventually(lambda: opened)
    write()
    eventually(lambda: statuses(client, "search", "ads") == [200, 401])
    opened[0].set()
    eventually(lambda: reloads(client, "ok") == 1 and len(opened) == 2)
    assert statuses(client, "search", "ads") == [200, 401]
    opened[1].set()


@pytest.mark.slow
def test_a_router_is_loaded_when_it_appears_and_a_damaged_one_is_not(write, stack, router, tmp_path):
    client = stack.enter_context(service(load_config(write())))
    write(router="router")
    eventually(lambda: reloads(client, "failed") == 1)
    shutil.copytree(router, tmp_path / "router")
    eventually(lambda: ask(client).json()["predictor"] == "router")
    (tmp_path / "router" / "manifest.json").write_text("{")
    eventually(lambda: counted(client, "modi_reload_ok") == 0)
    assert ask(client).json()["predictor"] == "router"


def test_requests_are_answered_while_a_reload_waits_for_a_tokenizer(write, stack, monkeypatch):
    began, answered, waits = threading.Event(), threading.Event(), []
    monkeypatch.setattr(remote, "ChatTokenizer", lambda _: began.set() or waits.append(answered.wait(20)))
    client = stack.enter_context(service(load_config(write())))
    write({"large": {"tokenizer": "org/large"}})
    assert began.wait(60) and ask(client).is_success
    answered.set()
    eventually(lambda: reloads(client, "ok"))
    assert waits == [True]


async def test_a_pool_that_fails_to_open_leaves_nothing_running(write, monkeypatch):
    def refuse(name):
        raise ConfigError("no such tokenizer")

    async def slow_probe(self):
        await asyncio.sleep(0.2)

    monkeypatch.setattr(remote, "ChatTokenizer", refuse)
    monkeypatch.setattr(RemoteProvider, "probe", slow_probe)
    before = asyncio.all_tasks()
    with pytest.raises(ConfigError, match="no such tokenizer"):
        async with open_pool(load_config(write({"large": {"tokenizer": "org/large"}}))):
            pass
    assert asyncio.all_tasks() == before
