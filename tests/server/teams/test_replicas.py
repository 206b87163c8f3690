"""Real processes on PostgreSQL."""

import asyncio
import math
import signal
import threading
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor

import aiohttp
import pytest

from modi.server.teams.recorder import files_in
from tests.server.teams.common import billed, quota_of
from tests.support.databases import ask, bearer, key
from tests.support.loop import eventually
from tests.support.metrics import counted
from tests.support.processes import replicas
from tests.support.service import pool_of
from tests.support.worker import Say

pytestmark = pytest.mark.slow
# About 1,000 answers, and only two of the caps that these requests get by default.
QUOTA_USD = 0.01
NUM_CLIENTS = 200


async def spend_the_quota(urls):
    """Each client goes on until it is told that the quota is used up, and moves on from a dead replica."""
    replies, errors = [], Counter()

    async def client(session, turn):
        while True:
            try:
                async with session.post(f"{urls[turn % 3]}/generate", json={"prompt": "Why?"}) as response:
                    body = await response.json()
            except aiohttp.ClientError:
                turn += 1
                continue
            if response.ok:
                replies.append(body)
                continue
            errors[body["error"]["code"]] += 1
            if body["error"]["code"] == "quota_exceeded":
                return
            await asyncio.sleep(int(response.headers["retry-after"]))

    connector = aiohttp.TCPConnector(limit=0)
    async with aiohttp.ClientSession(headers=bearer("search"), connector=connector) as session:
        async with asyncio.timeout(300):
            await asyncio.gather(*(client(session, turn) for turn in range(NUM_CLIENTS)))
    return replies, errors


@pytest.fixture
def three(worker, cluster, tmp_path, stack, hold_expiry_s):
    worker.script = Say("word " * 16, wait=0.02)
    keys = [key("search", quotas=[{"usd": QUOTA_USD, "per": "month"}])]
    settings = {
        "database": cluster.new_database(),
        "api_keys": keys,
        "storage": {"hold_expiry_s": hold_expiry_s, "spool_dir": "spool"},
    }
    return stack.enter_context(replicas(pool_of(worker.url, **settings), tmp_path, 3))


def urls_of(processes):
    return [str(each.client.base_url).rstrip("/") for each in processes]


@pytest.mark.parametrize("hold_expiry_s", [3])
def test_a_quota_holds_through_a_kill_and_a_restart_of_the_database(three, worker, cluster):
    victim, survivor = three[0], three[1].client
    with ThreadPoolExecutor(1) as background:
        run = background.submit(asyncio.run, spend_the_quota(urls_of(three)))
        eventually(lambda: billed(worker, "usd") > 0.25 * QUOTA_USD, 120)
        victim.kill()
        eventually(lambda: billed(worker, "usd") > 0.5 * QUOTA_USD, 120)
        cluster.stop()
        time.sleep(0.5)
        cluster.start()
        replies, errors = run.result()
    # Each of the dead replica's clients may have had a hold, which is charged twice the dearest request.
    forfeit = math.ceil(NUM_CLIENTS / 3) * 2 * max(reply["used"]["usd"] for reply in replies)
    assert 0.99 * QUOTA_USD - forfeit <= billed(worker, "usd") <= QUOTA_USD
    # On a machine that is very busy, a request may wait too long for the dead replica's holds.
    assert errors.keys() - {"quota_busy"} == {"quota_exceeded", "database_unavailable"}
    eventually(lambda: quota_of(survivor)["held"] == 0 and quota_of(survivor)["used"] >= 0.99 * QUOTA_USD)


@pytest.mark.parametrize("hold_expiry_s", [600])  # so that no stall makes a replica seem dead
def test_without_kills_usage_metrics_and_bills_agree(three, worker):
    replies, errors = asyncio.run(spend_the_quota(urls_of(three)))
    # After a stall of the machine, waiting requests are told to retry, with nothing spent.
    assert errors.keys() - {"quota_busy", "database_unavailable"} == {"quota_exceeded"}
    assert 0.99 * QUOTA_USD <= billed(worker, "usd") <= QUOTA_USD
    assert sum(reply["finish_reason"] != "stop" for reply in replies) <= 3
    assert sum(reply["model"] == "large" for reply in replies) > 0.85 * len(replies)
    exactly = pytest.approx(billed(worker, "usd"), rel=1e-12, abs=0)
    assert sum(reply["used"]["usd"] for reply in replies) == exactly
    eventually(lambda: sum(counted(each.client, "modi_usd_total") for each in three) == exactly)

    def is_all_recorded(client):
        total = client.get("/usage", headers=bearer("search")).json().get("total", {})
        return (total.get("usd"), total.get("requests")) == (exactly, len(replies))

    eventually(lambda: all(is_all_recorded(each.client) for each in three))
    eventually(lambda: quota_of(three[0].client)["used"] == exactly)


def test_with_the_database_down_only_keys_with_a_quota_are_refused(serve, cluster, tmp_path):
    keys = [key("search", quotas=[{"usd": 1, "per": "month"}]), key("ads")]
    location = cluster.new_database()
    cluster.stop()
    try:
        client = serve(database=location, api_keys=keys, storage={"spool_dir": tmp_path})
        assert [ask(client).json()["error"]["code"] for _ in range(2)] == ["database_unavailable"] * 2
        assert [ask(client, "ads").status_code for _ in range(5)] == [200] * 5
        assert client.get("/usage", headers=bearer("ads")).status_code == 503
        gauges = ("modi_database_up", "modi_records_buffered", "modi_records_dropped_total")
        eventually(lambda: [counted(client, name) for name in gauges] == [0, 5, 0])
    finally:
        cluster.start()
    eventually(lambda: ask(client).is_success)
    assert client.get("/usage", headers=bearer("ads")).json()["total"]["requests"] == 5


@pytest.mark.parametrize("how", [signal.SIGTERM, signal.SIGKILL])
def test_records_outlive_an_outage_and_a_restart(worker, cluster, tmp_path, serve, how, monkeypatch):
    monkeypatch.setenv("XDG_DATA_HOME", str(tmp_path))
    keys = [key("search", quotas=[{"usd": 1, "per": "month"}]), key("ads")]
    settings = {"database": cluster.new_database(), "api_keys": keys, "storage": {"hold_expiry_s": 1}}
    with replicas(pool_of(worker.url, **settings), tmp_path) as [process], ThreadPoolExecutor(1) as clients:
        may_answer = threading.Event()
        worker.script = Say(until=may_answer)
        slow = clients.submit(ask, process.client, prompt="Slow")
        eventually(lambda: worker.calls, 60)
        cluster.stop()
        may_answer.set()
        try:
            used = slow.result().json()["used"]["usd"]
            assert {ask(process.client, "ads").status_code for _ in range(21)} == {200}
            if how == signal.SIGKILL:
                eventually(
                    lambda: sum(sum(files_in(each).values()) for each in tmp_path.glob("modi/spool/*")) >= 22
                )
            process.send_signal(how)
            process.wait(60)
            client = serve(**settings)
        finally:
            cluster.start()

    def num_requests(name):
        return client.get("/usage", headers=bearer(name)).json().get("total", {}).get("requests")

    eventually(lambda: [num_requests("search"), num_requests("ads")] == [1, 21])
    if how == signal.SIGTERM:
        eventually(lambda: quota_of(client)["used"] == used)


def test_sighup_reloads_and_past_the_drain_clients_get_json_and_a_record(worker, tmp_path, serve, sqlite):
    worker.script = Say("word " * 4000, pace=0.02)
    with replicas(pool_of(worker.url, database=sqlite, server={"drain_s": 1}), tmp_path) as [process]:
        client = process.client
        process.send_signal(signal.SIGHUP)
        eventually(lambda: counted(client, "modi_reloads_total", outcome="ok") == 1)
        with ThreadPoolExecutor(2) as clients:
            whole, streamed = (clients.submit(ask, client, models=["small"], stream=s) for s in (False, True))
            eventually(lambda: len(worker.calls) == 2)
            process.terminate()
        assert (whole.result().status_code, whole.result().json()["error"]["code"]) == (503, "shutting_down")
        assert streamed.result().text.strip().rpartition("\n\n")[2].startswith("event: error")
        assert process.wait(60) == 0
    assert serve(database=sqlite).get("/usage").json()["total"]["calls"] == 2
