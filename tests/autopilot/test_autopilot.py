"""From `autopilot: {}` to a lower bill, and back to the baseline, in running services."""

import json
import shutil
import sqlite3
from contextlib import closing
from pathlib import Path

import pytest
from pydantic import ValidationError
from typer.testing import CliRunner

from modi.autopilot import guard, pilot
from modi.autopilot.learn import labelled_records
from modi.cli.main import app
from modi.config import PoolConfig
from modi.core.record_ids import new_record_id
from modi.data.records import read_records
from modi.pool_file import load_config
from modi.server.store import captures, workloads
from modi.server.store.database import Database
from tests.autopilot.traffic import AMPLE_SPEND, SETTINGS, is_judging, share_cheap, status, workload
from tests.support.databases import ask, bearer, key
from tests.support.loop import eventually
from tests.support.metrics import counted
from tests.support.processes import replicas
from tests.support.service import MODELS, pool_of, service
from tests.support.worker import Say

PIXEL = "data:image/gif;base64,R0lGODlhAQABAAAAACwAAAAAAQABAAACAA=="
TESTS = Path(__file__).parents[1]
KEYS = [key("search"), key("ads"), key("ops", admin=True)]


def usage(client, name="ops"):
    return client.get("/usage", headers=bearer(name)).json()["total"]


@pytest.mark.slow
def test_it_learns_saves_and_falls_back_for_one_workload_alone(serve, traffic, database, monkeypatch):
    # Otherwise a quick retraining could withdraw the router before the audit does.
    monkeypatch.setattr("modi.autopilot.learn.RETRAINING_GROWTH", 1)
    client = serve(database=database, api_keys=KEYS, autopilot=AMPLE_SPEND, **SETTINGS)
    replies = traffic.send(client, 90)
    assert share_cheap(replies) == 0 and not replies[-1]["warnings"]
    assert workload(client)["state"] == "learning"
    replies += traffic.send(client, 30) + traffic.send(client, 120, "locks")
    assert (workload(client)["state"], workload(client)["allowed_loss"]) == ("routing", 0.05)
    replies += traffic.send(client, 10)
    assert share_cheap(replies[-10:]) == 1
    assert share_cheap(traffic.send(client, 1, name="ads")) == 0

    traffic.hard.add("bells")
    replies += traffic.send(client, 30)
    assert (workload(client)["state"], workload(client)["fallbacks"]) == ("fallen_back", 1)
    assert counted(client, "modi_workload_state", workload="bells", state="fallen_back") == 1
    replies += traffic.send(client, 5) + traffic.send(client, 5, "locks")
    assert (share_cheap(replies[-10:-5]), share_cheap(replies[-5:])) == (0, 1)

    own, shown = usage(client, "search"), status(client)["workloads"]
    net = sum(reply["baseline"]["saved"]["usd"] for reply in replies) - own["sampling_usd"]
    assert own["saved_usd"] == pytest.approx(net) == sum(each["saved"]["usd"] for each in shown)
    parts = [
        counted(client, f"modi_{name}_total", key="search")
        for name in ("baseline_usd", "usd", "sampling_usd")
    ]
    assert parts[0] - parts[1] - parts[2] == pytest.approx(net)
    assert usage(client)["calls"] == len(traffic.worker.calls)
    assert {each["key"] for each in shown} == {"search"}


@pytest.mark.slow
def test_shadow_mode_changes_no_answer_until_it_is_turned_off(traffic, sqlite):
    def pool(**autopilot):
        return pool_of(traffic.worker.url, database=sqlite, autopilot=AMPLE_SPEND | autopilot, **SETTINGS)

    with service(pool(shadow=True)) as client:
        assert share_cheap(traffic.send(client, 115) + traffic.send(client, 5)) == 0
        shown = workload(client)
        assert shown["state"] == "shadow" and shown["expected_cost"] < 0.3
        assert shown["saved"]["usd"] == pytest.approx(-shown["sampling"]["usd"])
        assert shown["would_save"]["usd"] - shown["saved"]["usd"] > 0.7 * shown["used"]["usd"]
    with service(pool()) as client:
        assert share_cheap(traffic.send(client, 5)) == 1
    with service(pool() | {"autopilot": None}) as client:
        assert share_cheap(traffic.send(client, 5)) == 0


@pytest.mark.slow
def test_a_trainer_that_was_killed_is_replaced_and_one_router_serves_every_replica(traffic, sqlite, tmp_path):
    pool = pool_of(traffic.worker.url, database=sqlite, autopilot=AMPLE_SPEND, **SETTINGS)
    with closing(Database(sqlite)) as database:
        assert database.call(workloads.lease_training, "killed", 3600)
        with replicas(pool, tmp_path) as [first]:
            for number in range(115):
                ask(first.client, prompt=f"bells question {number}", workload="bells")
            eventually(lambda: workload(first.client)["samples"] >= 100)
            assert status(first.client)["busy"] and workload(first.client)["router"] is None
        database.call(workloads.lease_training, "killed", 1)
    with replicas(pool, tmp_path, 2) as both:
        for each in both:
            eventually(lambda client=each.client: not status(client)["busy"], 180)
            assert share_cheap(traffic.send(each.client, 2)) == 1
        assert [workload(each.client)["router"] for each in both] == [1, 1]


@pytest.mark.slow
def test_it_is_busy_until_a_new_router_serves(serve, traffic, sqlite, monkeypatch):
    load, was_busy = pilot.Autopilot._load, []

    def watch(self, serving):
        if serving and not self.loaded:
            was_busy.append(self.is_busy)
        return load(self, serving)

    monkeypatch.setattr(pilot.Autopilot, "_load", watch)
    traffic.send(serve(database=sqlite, autopilot=AMPLE_SPEND, **SETTINGS), 115)
    assert was_busy == [True]


@pytest.mark.slow
def test_a_key_that_opts_out_loses_the_router_that_could_no_longer_be_audited(traffic, sqlite):
    def pool(**settings):
        keys = [key("search", **settings)]
        return pool_of(traffic.worker.url, database=sqlite, api_keys=keys, autopilot=AMPLE_SPEND, **SETTINGS)

    with service(pool()) as client:
        traffic.send(client, 115)
        assert share_cheap(traffic.send(client, 5)) == 1
    with service(pool(capture=False)) as client:
        assert share_cheap(traffic.send(client, 5)) == 0
        assert "capture: false" in workload(client)["reason"]


def store_samples(sqlite, count, agrees, was_routed):
    """Of the anonymous key's pooled workload, at the default promise."""
    row = {"key": "anonymous", "served": "", "record": "", "expires_at": 9e9, "min_agreement": 0.995}
    row |= {"agrees": agrees, "was_routed": was_routed, "is_labelled": True}
    with closing(Database(sqlite)) as database:
        for _ in range(count):
            database.call(captures.add, row | {"record_id": new_record_id()})


def reviewed(sqlite):
    owner = "anonymous", workloads.OTHER
    with closing(Database(sqlite)) as database:
        database.call(workloads.add, [owner])
        database.call(guard.review, database.call(workloads.read_all)[owner], True)
        return database.call(workloads.read_all)[owner]


@pytest.fixture
def every_affordable_sample(monkeypatch):
    monkeypatch.setattr("random.random", lambda: 0.0)


@pytest.mark.usefixtures("every_affordable_sample")
def test_doubt_is_settled_with_what_was_left_unspent_also_after_a_restart(traffic, sqlite):
    def pool(spend):
        return pool_of(traffic.worker.url, database=sqlite, autopilot={"spend": spend})

    with service(pool(spend=1e-9)) as client:
        traffic.send(client, 1)
    with closing(sqlite3.connect(sqlite)) as connection, connection:
        connection.execute("UPDATE usage_by_workload_and_model SET usd = 100000 * usd")
    store_samples(sqlite, 8, agrees=False, was_routed=True)
    with service(pool(spend=0.1)) as client:
        traffic.send(client, 25)  # by themselves, they earn less than one sample
        assert workload(client, "(other)")["samples"] > 8


@pytest.mark.usefixtures("every_affordable_sample")
def test_doubt_spends_no_more_than_was_left(serve, traffic, sqlite):
    store_samples(sqlite, 8, agrees=False, was_routed=True)
    client = serve(database=sqlite, autopilot={})
    traffic.send(client, 12), traffic.send(client, 12)
    assert usage(client)["sampling_usd"] == 0


def test_answers_that_another_replica_routed_just_after_a_fall_back_are_no_new_evidence(sqlite, monkeypatch):
    monkeypatch.setattr(guard, "MAX_SWITCH_S", 3600)
    store_samples(sqlite, 20, agrees=False, was_routed=True)
    assert reviewed(sqlite).num_fallbacks == 1
    store_samples(sqlite, 20, agrees=False, was_routed=True)
    assert (reviewed(sqlite).num_fallbacks, reviewed(sqlite).audit.num_audited) == (1, 0)


def test_a_withdrawn_routers_loss_fades_as_the_baseline_answers(sqlite):
    store_samples(sqlite, 3, agrees=False, was_routed=True)
    assert guard.is_below_target(reviewed(sqlite).audit)
    store_samples(sqlite, 300, agrees=True, was_routed=False)
    assert not guard.is_below_target(reviewed(sqlite).audit)


def test_sampling_stays_within_spend(serve, traffic, sqlite):
    client = serve(database=sqlite, autopilot={"spend": 0.5})
    replies = traffic.send(client, 200)
    assert 0.05 < usage(client)["sampling_usd"] / sum(reply["used"]["usd"] for reply in replies) <= 0.5
    assert client.get("/pool").json()["recent_saved"]["usd"] == pytest.approx(usage(client)["saved_usd"])


def test_a_workload_too_small_to_learn_from_stops_paying_until_it_grows(serve, traffic, sqlite):
    client, yesterday = (
        serve(database=sqlite, autopilot=AMPLE_SPEND | {"keep_days": 1}),
        "date('now', '-1 day')",
    )
    traffic.send(client, 5)

    def after(*changes):
        usage(client)
        with closing(sqlite3.connect(sqlite)) as connection, connection:
            connection.executescript(";".join(changes))

    after("UPDATE workloads SET created_at = 0", f"UPDATE usage_by_workload_and_model SET day = {yesterday}")
    eventually(lambda: "not sampled" in workload(client, "(other)")["reason"])
    num_calls = len(traffic.worker.calls)
    traffic.send(client, 5)
    assert len(traffic.worker.calls) == num_calls + 5
    after("UPDATE usage_by_workload_and_model SET requests = 1000 * requests")
    eventually(lambda: "not sampled" not in workload(client, "(other)")["reason"])
    traffic.send(client, 5)
    assert len(traffic.worker.calls) > num_calls + 10


def test_a_sample_that_the_judge_missed_waits_and_is_judged_later(serve, traffic, worker, sqlite):
    client = serve(database=sqlite, autopilot=AMPLE_SPEND | {"judge": "medium"})
    traffic.send(client, 35)
    worker.script = lambda call: Say(status=429) if is_judging(call) else traffic.say(call)
    before = workload(client)["samples"]
    eventually(lambda: traffic.send(client, 1) and "wait for the judge" in workload(client)["reason"])
    assert workload(client)["samples"] == before
    worker.script = traffic.say
    eventually(lambda: traffic.send(client, 1) and "wait for the judge" not in workload(client)["reason"])
    assert workload(client)["samples"] > before
    assert {call.model for call in worker.calls if is_judging(call)} == {"medium"}


def test_the_judge_is_not_a_model_that_the_request_left_out_and_the_cache_is_never_sampled(
    serve, traffic, sqlite
):
    client = serve(database=sqlite, autopilot=AMPLE_SPEND | {"judge": "medium"}, cache={})
    traffic.send(client, 8, models=["small", "large"])
    assert {call.model for call in traffic.worker.calls if is_judging(call)} == {"large"}
    ask(client, temperature=0)
    eventually(lambda: not status(client)["busy"])
    num_calls = len(traffic.worker.calls)
    assert all(ask(client, temperature=0).json()["cached"] for _ in range(5))
    assert not status(client)["busy"] and len(traffic.worker.calls) == num_calls


def test_small_workloads_are_pooled_and_the_others_are_bounded(serve, traffic, sqlite, monkeypatch):
    monkeypatch.setattr(pilot, "MIN_OWN_REQUESTS", 3)
    monkeypatch.setattr(pilot, "MAX_WORKLOADS_A_KEY", 3)
    client = serve(database=sqlite, capture={"share": 1})
    for topic, count in (("rare", 2), ("a", 3), ("b", 4), ("c", 5)):
        traffic.send(client, count, topic)
    shown = {each["workload"]: each["samples"] for each in status(client)["workloads"]}
    assert shown == {"(other)": 7, "a": 3, "b": 4}


@pytest.mark.parametrize(
    ("settings", "cause"),
    [
        ({"autopilot": {}}, "need a database"),
        ({"autopilot": {"judge": "nobody"}, "database": "x"}, "autopilot.judge"),
        ({"autopilot": {}, "capture": {}, "database": "x"}, "its own samples"),
    ],
)
def test_settings_that_cannot_work_are_refused(settings, cause):
    with pytest.raises(ValidationError, match=cause):
        PoolConfig.model_validate(pool_of("http://127.0.0.1:1/v1", **settings))


@pytest.fixture
def by_hand(tmp_path, worker, stack):
    """A service with `capture`, and `modi learn` on its pool file."""

    def start(**capture):
        pool = pool_of(
            worker.url, database="modi.db", api_keys=KEYS, capture={"share": 1, **capture}, **SETTINGS
        )
        (path := tmp_path / "pool.yaml").write_text(json.dumps(pool))

        def learn(*flags):
            result = CliRunner().invoke(
                app, ["learn", "-c", str(path), "--encoder", "hashed", *map(str, flags)]
            )
            return result.exception.message if result.exception else result.stdout

        return stack.enter_context(service(load_config(path))), learn

    return start


@pytest.mark.slow
def test_learning_by_hand_remembers_its_judge_and_keeps_each_teams_feedback_its_own(by_hand, traffic):
    client, learn = by_hand()
    traffic.hard.add("locks")
    traffic.send(client, 105), traffic.send(client, 105, "locks")
    for reply in traffic.send(client, 105, "locks", "ads", target={"cost": 0.01}):
        client.post("/feedback", json={"record_id": reply["record_id"], "score": 1}, headers=bearer("ads"))
    assert "would be promoted" in learn("--judge", "large", "--dry-run")
    judged = [call for call in traffic.worker.calls if is_judging(call)]
    assert usage(client)["calls"] == len(traffic.worker.calls) and judged
    assert "Promoted router 1, 2" in learn()
    assert sum(map(is_judging, traffic.worker.calls)) == len(judged)
    assert status(client)["judge"] == "large"
    sent = [("bells", "search"), ("locks", "search"), ("locks", "ads")]
    assert [round(share_cheap(traffic.send(client, 9, *each))) for each in sent] == [1, 0, 1]

    first = workload(client)["router"]
    assert "Promoted" in learn() and "replaced" in learn("--history")
    assert workload(client)["router"] > first
    learn("--rollback")
    assert workload(client)["router"] == first
    traffic.hard.add("bells")
    traffic.send(client, 30)
    assert share_cheap(traffic.send(client, 5)) == 0


def test_the_judge_of_learn_is_held_to_the_quota_and_an_export_is_private(by_hand, traffic, tmp_path):
    client, learn = by_hand(quotas=[{"requests": 13, "per": "month"}])
    traffic.send(client, 5)
    assert "Nothing was promoted" in learn()
    client.get("/quotas", headers=bearer("ops"))
    assert "Labelling stopped" in learn("--judge", "large")
    assert 0 < sum(map(is_judging, traffic.worker.calls)) <= 3
    assert "Wrote 5 records" in learn("--judge", "none", "--export", tmp_path / "out.jsonl")
    assert {record.metric for record in read_records(tmp_path / "out.jsonl")} == {"pairwise:large"}
    assert (tmp_path / "out.jsonl").stat().st_mode & 0o777 == 0o600


def test_init_offers_autopilot_and_says_that_it_stores_text(worker, tmp_path):
    worker.contexts = {"small": 4096}
    for flags in ([], ["--autopilot"]):
        command = ["init", worker.url, "--no-calls", "--force", "-o", str(tmp_path / "pool.yaml"), *flags]
        assert "stores a sample of prompts and answers" in CliRunner().invoke(app, command).stdout
        assert f"\n{'' if flags else '# '}autopilot: {{}}" in (tmp_path / "pool.yaml").read_text()


def test_a_request_with_an_image_is_judged_with_it_and_can_be_trained_on(serve, traffic, sqlite):
    client = serve({name: {"images": True} for name in MODELS}, database=sqlite, autopilot=AMPLE_SPEND)
    traffic.worker.script = lambda call: (
        "Tie" if "Compare two" in str(call.body) else f"{call.model} says " * 9
    )
    content = [{"type": "text", "text": "What is it?"}, {"type": "image_url", "image_url": {"url": PIXEL}}]
    for _ in range(3):
        body = {"model": "modi", "messages": [{"role": "user", "content": content}]}
        client.post("/v1/chat/completions", json=body).raise_for_status()
    eventually(lambda: not status(client)["busy"])
    assert all(PIXEL in str(call.body) for call in traffic.worker.calls)
    config = PoolConfig.model_validate(pool_of(traffic.worker.url, baseline_model="large"))
    with closing(Database(sqlite)) as database:
        [record, *_] = database.call(
            labelled_records, config, workloads.Workload("anonymous", "(other)"), True
        )
    assert [each.settled_by for each in record.candidates] == ["agreement", "judge", "judge"]
    assert "[image]" in record.conversation.full_text


@pytest.mark.slow
def test_a_first_format_databases_router_serves_on_and_its_ratings_are_kept(serve, worker, sqlite, tmp_path):
    archive = Path(shutil.make_archive(tmp_path / "router", "zip", TESTS / "routing/routers/format-2"))
    with closing(sqlite3.connect(sqlite)) as connection, connection:
        connection.executescript((TESTS / "server/store/format-1.sql").read_text())
        record = json.loads(connection.execute("SELECT record FROM captures").fetchone()[0]) | {
            "metric": "judge"
        }
        for answer, rating in zip(record["candidates"], (0.8, 1.0, 0.3), strict=True):
            answer["score"] = rating
        connection.execute("UPDATE captures SET record = ?, expires_at = 9e9", [json.dumps(record)])
        connection.execute("UPDATE routers SET archive = ?", [archive.read_bytes()])
        connection.execute("UPDATE requests SET score = NULL")
    (path := tmp_path / "pool.yaml").write_text(json.dumps(pool_of(worker.url, database=sqlite)))
    CliRunner().invoke(app, ["learn", "-c", str(path), "--export", str(tmp_path / "out.jsonl")])
    [exported] = read_records(tmp_path / "out.jsonl")
    assert [(each.score, each.rating) for each in exported.candidates] == [(1, 0.8), (2, 1.0), (0, 0.3)]
    client = serve(database=sqlite, autopilot={})
    assert ask(client).json()["predictor"] == "router"
    assert counted(client, "modi_learned_router") == 1
