import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from dataclasses import asdict
from pathlib import Path

import pytest

from modi.autopilot import pilot
from modi.config import PoolConfig
from modi.server.store import captures, retention
from modi.server.store.database import Database
from modi.server.teams import teams
from tests.autopilot.traffic import status
from tests.server.teams.common import quota_of
from tests.support.databases import ask, bearer, key
from tests.support.loop import eventually
from tests.support.metrics import counted
from tests.support.service import pool_of
from tests.support.worker import Say

OPS = key("ops", admin=True)


def quality(client, name="ops"):
    return client.get("/quality", headers=bearer(name)).json()


def spent_by_key(client):
    return {row["key"]: row["usd"] for row in client.get("/usage", headers=bearer("ops")).json()["rows"]}


def test_the_others_are_asked_after_the_reply_and_not_at_the_callers_cost(serve, worker, database):
    worker.script = {"small": Say("The answer is 5.", wait=0.3, logprob=-0.5)}
    keys = [key("search", quotas=[{"usd": 1, "per": "month"}]), OPS]
    client = serve(database=database, api_keys=keys, capture={"share": 1})
    reply = ask(client, temperature=0.3, policy="single").json()
    assert [call["model"] for call in reply["candidates"]] == ["large"]
    eventually(lambda: quality(client)["samples"] == 1)
    asked = sorted((call.model, call.body["temperature"]) for call in worker.calls)
    assert asked == [("large", 0.3), ("medium", 0.3), ("small", 0.3)]
    spent = spent_by_key(client)
    assert spent["search"] == quota_of(client)["used"] == reply["used"]["usd"]
    assert 0 < spent["(capture)"] == pytest.approx(counted(client, "modi_usd_total", key="(capture)"))
    with closing(Database(database)) as opened:
        [captured] = opened.call(captures.read)
    assert (captured.record.id, captured.record.answer_of("small").mean_logprob) == (reply["record_id"], -0.5)


def test_a_sample_leaves_the_replys_answer_as_it_was(serve, sqlite, monkeypatch):
    served, take_sample = [], pilot.take_sample

    def watch(state, reply, *rest):
        served.append((reply.answer, asdict(reply.answer)))
        return take_sample(state, reply, *rest)

    monkeypatch.setattr(pilot, "take_sample", watch)
    client = serve(database=sqlite, capture={"share": 1})
    ask(client, policy="single")
    eventually(lambda: quality(client)["samples"] == 1)
    [(answer, before)] = served
    assert asdict(answer) == before


def test_captures_own_quota_ends_capture_and_no_request(serve, worker, sqlite):
    capture = {"share": 1, "quotas": [{"tokens": 300, "per": "month"}]}
    client = serve(database=sqlite, api_keys=[key("search"), OPS], capture=capture)
    for _ in range(15):
        assert ask(client, policy="single").is_success
        eventually(lambda: not any(call.open for call in worker.calls))
    eventually(lambda: not status(client)["busy"] and quota_of(client, "ops")["held"] == 0)
    others = [call for call in worker.calls if call.model != "large"]
    assert 100 < sum(call.prompt_tokens + call.completion_tokens for call in others) <= 300


def test_a_key_opts_out_and_a_model_that_was_left_out_is_not_asked(serve, worker, sqlite):
    client = serve(
        database=sqlite, api_keys=[key("legal", capture=False), key("search"), OPS], capture={"share": 1}
    )
    (
        ask(client, "legal", prompt="privileged", policy="single"),
        ask(client, prompt="privileged", models=["large"]),
    )
    ask(client, models=["medium", "large"], policy="single")
    eventually(lambda: quality(client)["samples"] == 1)
    assert sorted(call.model for call in worker.calls) == ["large"] * 3 + ["medium"]
    assert quality(client, "legal")["samples"] == 0
    assert not any(b"privileged" in path.read_bytes() for path in Path(sqlite).parent.iterdir())


def test_keep_days_erases_the_text_from_the_files(serve, worker, sqlite):
    client = serve(database=sqlite, capture={"share": 1, "keep_days": 30})

    def is_stored():
        return any(b"confidential" in path.read_bytes() for path in Path(sqlite).parent.iterdir())

    def delete_after(num_days, **settings):
        config = PoolConfig.model_validate(pool_of(worker.url, database=sqlite, **settings))
        with closing(Database(sqlite)) as opened:
            opened.call(retention.delete_some, config, time.time() + num_days * 86400)

    opted_out = [key("anonymous", capture=False)]
    for num_days, settings in ((31, {}), (2, {"capture": {"keep_days": 1}}), (0, {"api_keys": opted_out})):
        ask(client, prompt="confidential " * 2000)
        eventually(lambda: quality(client)["samples"] == 1)
        delete_after(29)
        assert is_stored()
        # While the service reads, the log is not emptied, and the next round tries again.
        eventually(lambda n=num_days, given=settings: delete_after(n, **given) or not is_stored())


def test_the_service_deletes_captures_by_itself(serve, database, monkeypatch):
    monkeypatch.setattr(teams, "RETENTION_INTERVAL_S", 0.05)
    client = serve(database=database, capture={"share": 1, "keep_days": 1.5 / 86400})
    eventually(lambda: quality(client)["samples"] or not ask(client))
    eventually(lambda: quality(client)["samples"] == 0)


def test_agreement_below_the_target_is_shown(serve, worker, sqlite):
    worker.script = lambda seen: (
        f"The answer is {5 if seen.model == 'small' and 'hard' in seen.prompt else 4}."
    )
    capture = {"share": 1, "min_agreement": 0.95}
    client = serve({"small": {"quality": 0.9}}, database=sqlite, capture=capture, baseline_model="large")
    for prompt in ["easy"] * 6 + ["hard"] * 2:
        reply = ask(client, prompt=prompt, policy="single").json()
        assert reply["model"] == "small"
    client.post("/feedback", json={"record_id": reply["record_id"], "score": 0.25})
    eventually(lambda: counted(client, "modi_live_agreement_samples") == 8)
    shown = quality(client)
    assert (shown["agreement"], shown["below_target"], shown["feedback"]["mean"]) == (0.75, True, 0.25)
    assert counted(client, "modi_live_agreement", bound="high") == shown["high"] < shown["target"]


def test_one_teams_target_does_not_silence_anothers_alert(serve, worker, sqlite):
    client = serve(database=sqlite, api_keys=[key("search"), key("ads"), OPS], capture={"share": 1})
    failures = []

    def say(seen):
        if seen.model != "large":
            return "The answer is 5."
        return failures.pop() if failures else Say()

    worker.script = say
    for _ in range(3):  # the baseline fails each request, and answers its sample
        failures.append(Say(status=400))
        ask(client)
        eventually(lambda: not status(client)["busy"])
    for _ in range(50):
        ask(client, "ads", target={"quality_loss": 0.25})
    eventually(lambda: quality(client)["samples"] == 53)
    assert [quality(client, name)["below_target"] for name in ("search", "ads", "ops")] == [True, False, True]


def test_every_drawn_request_is_captured_or_counted(serve, worker, sqlite, monkeypatch):
    worker.script = {"small": Say(wait=0.5)}
    client = serve(database=sqlite, capture={"share": 1})
    with ThreadPoolExecutor(4) as clients:
        assert all(reply.is_success for reply in clients.map(lambda _: ask(client), range(60)))
    eventually(lambda: quality(client)["samples"] == 60)
    assert quality(client)["target"] == pytest.approx(0.995)
    monkeypatch.setattr(pilot, "MAX_WAITING_SAMPLES", 0)
    ask(client)
    assert counted(client, "modi_samples_skipped_total", reason="backlog") == 1
    assert client.get("/autopilot").json()["skipped"] == 1


def test_prose_with_no_judge_is_counted_as_unjudged_in_its_workload_and_period(serve, traffic, sqlite):
    client = serve({"small": {"quality": 0.9}}, database=sqlite, capture={"share": 1}, baseline_model="large")
    traffic.send(client, 3, policy="single")
    asked = ({}, {"workload": "(other)"}, {"workload": "locks"}, {"until": "2020-01-01"})
    assert [client.get("/quality", params=each).json()["unjudged"] for each in asked] == [3, 3, 0, 0]
