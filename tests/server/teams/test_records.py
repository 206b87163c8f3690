import csv
import io
import json
import logging
import re
import threading
from collections import Counter
from datetime import UTC, datetime, timedelta
from pathlib import Path

import httpx2
import pytest
from typer.testing import CliRunner

from modi.cli.main import app
from modi.server.run import JsonFormatter
from modi.server.store import records
from modi.server.store.views import UsageReport
from modi.server.teams import reports
from tests.support.databases import ask, bearer, key
from tests.support.loop import eventually
from tests.support.metrics import counted
from tests.support.service import AMPLE, pool_of, service
from tests.support.worker import Say

KEYS = [key("search"), key("ads"), key("ops", admin=True)]


def chat(client, name="search", **fields):
    body = {"model": "modi", "messages": [{"role": "user", "content": "Hi"}], **fields}
    return client.post("/v1/chat/completions", content=json.dumps(body), headers=bearer(name) | JSON)


JSON = {"content-type": "application/json"}


def get(client, path, name="ops", **params):
    return client.get(path, params=params, headers=bearer(name))


def test_usage_metrics_and_bills_agree(serve, worker, database):
    client = serve(database=database, api_keys=KEYS)
    worker.script = {"small": "Blue, I think.", "medium": "Probably it is green, or so."}
    bills = [
        ask(client, user="ada").json(),
        ask(client, "ads", policy="all", fuser="synthesize", budget=AMPLE).json(),
    ]
    bills += [ask(client, models=["small", "medium"]).json(), chat(client, model="small").json()["modi"]]
    worker.script = Say(end="error")
    bills.append(ask(client).json()["error"])
    client.post("/route", json={"prompt": "Hi"}, headers=bearer("search"))

    by_model = get(client, "/usage", by="model").json()
    total, calls = by_model["total"], [call for bill in bills for call in bill["candidates"]]
    assert total["requests"] == len(bills) == counted(client, "modi_requests_total")
    assert total["calls"] == len(calls)
    for kind in ("prompt", "completion"):
        assert total[f"{kind}_tokens"] == sum(call[f"{kind}_tokens"] for call in calls)
        assert total[f"{kind}_tokens"] == counted(client, "modi_tokens_total", kind=kind)
    for unit in ("usd", "flops"):
        exactly = pytest.approx(total[unit], rel=1e-12, abs=0)
        assert sum(bill["used"][unit] for bill in bills) == exactly
        assert counted(client, f"modi_{unit}_total") == exactly
        saved = counted(client, f"modi_baseline_{unit}_total") - total[unit]
        assert total[f"saved_{unit}"] == pytest.approx(saved)
    calls_by_model = {row["model"]: row["calls"] for row in by_model["rows"] if row["calls"]}
    assert calls_by_model == Counter(call["model"] for call in calls)
    for by in ("day,key", "user", "user,model", ""):
        assert get(client, "/usage", by=by).json()["total"] == pytest.approx(total)


def test_a_broken_request_to_the_baseline_alone_is_no_saving_and_no_extra_cost(serve, worker, sqlite):
    client = serve(database=sqlite, api_keys=KEYS)
    worker.script = Say(end="error")
    for fields in ({"models": ["large"]}, {"models": ["small"]}, {"policy": "single", "max_stages": 1}):
        error = ask(client, **fields).json()["error"]
    others = sum(call["used"]["usd"] for call in error["candidates"] if call["model"] != "large")
    total = get(client, "/usage").json()["total"]
    assert total["usd"] > others and total["saved_usd"] == pytest.approx(-others)


def test_an_answer_from_the_cache_is_recorded_as_free_and_as_its_own_kind_of_saving(serve, worker, sqlite):
    client = serve(database=sqlite, api_keys=KEYS, cache={})
    first, again = (ask(client, temperature=0).json() for _ in range(2))
    total, cost = get(client, "/usage").json()["total"], first["used"]["usd"]
    assert (total["requests"], total["cache_hits"], total["usd"]) == (2, 1, cost)
    assert total["saved_usd"] == total["cache_saved_usd"] == again["baseline"]["saved"]["usd"] == cost
    assert counted(client, "modi_cache_saved_usd_total") == cost
    assert get(client, f"/requests/{again['record_id']}").json()["cached"]


def test_a_key_reads_and_scores_only_its_own(serve, database):
    client = serve(database=database, api_keys=KEYS)
    reply = chat(client, user="ada", model="small")
    record_id = reply.headers["x-record-id"]
    ask(client, "ads")

    def score(name):
        return client.post("/feedback", json={"record_id": record_id, "score": 0.5}, headers=bearer(name))

    assert (get(client, f"/requests/{record_id}", "ads").status_code, score("ads").status_code) == (404, 404)
    assert get(client, f"/requests/{record_id}").json()["score"] is None
    assert score("search").status_code == 200
    stored = get(client, f"/requests/{record_id}", "search").json()
    wanted = {"key": "search", "user": "ada", "asked_for": "small", "outcome": "answered", "score": 0.5}
    assert wanted.items() <= stored.items()
    targeted = ask(client, "ops", target={"cost": 0.5}, user="bo").json()["record_id"]
    assert {"target": {"cost": 0.5}, "user": "bo"}.items() <= get(
        client, f"/requests/{targeted}"
    ).json().items()
    assert stored["bill"]["budget"] == reply.json()["modi"]["budget"]
    for path, rows in (("/usage", "rows"), ("/requests", "requests")):
        assert [row["key"] for row in get(client, path, "ads").json()[rows]] == ["ads"]
        assert get(client, path, "ads", user="ada").json()[rows] == []
        assert [row["key"] for row in get(client, path, user="ada").json()[rows]] == ["search"]
        assert get(client, path, "ads", key="search").status_code == 403


def test_requests_are_listed_in_pages_and_a_repeated_id_is_no_trouble(serve, sqlite):
    client = serve(database=sqlite)
    headers = {"x-request-id": "same"}
    ids = [
        client.post("/generate", json={"prompt": "Hi"}, headers=headers).json()["record_id"] for _ in "abc"
    ]
    first = get(client, "/requests", limit=2).json()
    second = get(client, "/requests", limit=2, before=first["next"]).json()
    assert [each["record_id"] for each in first["requests"] + second["requests"]] == sorted(ids, reverse=True)
    assert second["next"] is None
    assert [len(get(client, "/requests", search=w).json()["requests"]) for w in ("same", "sam", ids[0])] == [
        3,
        0,
        1,
    ]
    assert get(client, "/requests/same").json()["record_id"] == max(ids)


def test_the_dearest_requests_of_a_period_are_found_by_search_and_say_why(serve, worker, database):
    client, today = serve(database=database, api_keys=KEYS), datetime.now(UTC).date()
    worker.script = lambda call: "word " * (400 if call.prompt == "An essay" else 1)
    ask(client, prompt="An essay", user="Ada_1")
    ask(client, prompt="word " * 3000, user="bo")
    ask(client, "ads", policy="all", fuser="vote", user="adam1")
    of_one_price = {user: ask(client, user=user).json()["record_id"] for user in ("cy", "di")}

    def listed(name="ops", **params):
        pages = [get(client, "/requests", name, limit=2, **params).json()]
        while pages[-1]["next"]:
            pages.append(get(client, "/requests", name, limit=2, before=pages[-1]["next"], **params).json())
        return {each["user"]: each["cost_reason"] for page in pages for each in page["requests"]}

    reasons = listed(sort="usd", since=today - timedelta(1), until=today + timedelta(1))
    assert list(reasons) == ["bo", "Ada_1", "adam1", *sorted(of_one_price, key=of_one_price.get)[::-1]]
    assert re.fullmatch(r"100% went on large reading 3,\d+ tokens\.", reasons["bo"])
    assert re.fullmatch(r"\d+% went on large writing [45]\d\d tokens\.", reasons["Ada_1"])
    assert "36% on further answers from" in reasons["adam1"].replace("went ", "")
    assert list(listed(search="ADA")) == ["adam1", "Ada_1"]
    assert list(listed(search="ada_ large")) == list(listed("search", search="ada")) == ["Ada_1"]
    assert (
        listed(until=today - timedelta(1)) == listed(since=today + timedelta(2)) == listed(search="%\0") == {}
    )


def test_a_download_has_its_period_and_exact_amounts():
    row = {"day": "2027-01-02", "usd": 2.8330559999999996, "saved_usd": -4.11e-7, "flops": 1.5e18}
    row |= {"sampling_usd": -1e-20}
    days = {"since": "2027-01-01", "until": "2027-01-31"}
    report = UsageReport(
        by=["day"], rows=[row], total=dict.fromkeys(list(row)[1:], 0), truncated=False, **days
    )
    assert report.as_csv().decode("utf-8-sig").splitlines() == [
        "day,usd,saved_usd,flops,sampling_usd,since,until",
        "2027-01-02,2.833056,-0.000000411,1500000000000000000,0,2027-01-01,2027-01-31",
    ]


def test_a_record_is_found_at_once_through_another_replica(serve, sqlite, monkeypatch):
    monkeypatch.setattr(reports, "NUM_RETRIES", 200)  # on a busy machine, the other writes late
    one, other = serve(database=sqlite), serve(database=sqlite)
    assert other.post("/feedback", json={"record_id": ask(one).json()["record_id"], "score": 1}).is_success


def test_a_long_report_is_cut_to_its_dearest_rows(serve, sqlite, monkeypatch):
    monkeypatch.setattr("modi.server.routes.usage.MAX_ROWS", 2)
    client = serve(database=sqlite)
    for user, length in (("a", 200), ("b", 1), ("c", 100)):
        ask(client, prompt="Hi " * length, models=["large"], user=user).raise_for_status()
    report = client.get("/usage?by=day,user,model").json()
    assert ([row["user"] for row in report["rows"]], report["truncated"]) == (["a", "c"], True)


def test_no_text_is_stored_and_a_stop_writes_the_last_records(worker, sqlite, caplog):
    caplog.set_level(logging.INFO, "modi")
    echo = json.dumps({"error": {"message": "cannot read: private prompt"}})
    worker.script = {"large": Say(raw=[echo]), "medium": "The answer is private.", "small": "private"}
    with service(pool_of(worker.url, database=sqlite)) as client:
        reply = ask(client, prompt="private prompt", policy="all", fuser="vote", budget=AMPLE).json()
    stored = b"".join(path.read_bytes() for path in Path(sqlite).parent.rglob("*") if path.is_file())
    assert reply["record_id"].encode() in stored
    assert b"private" not in stored
    [line] = [json.loads(JsonFormatter().format(each)) for each in caplog.records if each.msg == "request"]
    assert (line["record_id"], line["usd"]) == (reply["record_id"], reply["used"]["usd"])
    assert line["completion_tokens"] == sum(call["completion_tokens"] for call in reply["candidates"])


def test_untidy_users_are_stored_and_stay_text_in_a_spreadsheet(serve, database):
    client = serve(database=database)
    for user in ("007", "42", "=1+1", " @SUM(A1)", "a;=2", "nul\0", "é" * 1000, 'Ada, "A"\nL'):
        assert chat(client, user=user).is_success
    rows = csv.DictReader(
        io.StringIO(get(client, "/usage", by="user", format="csv").content.decode("utf-8-sig"))
    )
    assert {row["user"] for row in rows} == {
        "'007",
        "42",
        "'=1+1",
        "' @SUM(A1)",
        "a;'=2",
        "nul?",
        "é" * 256,
        'Ada, "A"\nL',
    }


@pytest.mark.parametrize(
    ("path", "named"),
    [
        ("/usage?by=team", "by"),
        ("/usage?group=key", "group"),
        ("/usage?since=tuesday", "since"),
        ("/usage?since=2030-01-02&until=2030-01-01", "since"),
        ("/usage?by=user,workload", "by"),
        ("/requests?limit=0", "limit"),
        ("/requests?sort=price", "sort"),
        ("/requests?since=2030-01-02&until=2030-01-01", "since"),
        ("/requests?key=%00", "key"),
    ],
)
def test_a_bad_query_names_its_field(serve, sqlite, path, named):
    reply = serve(database=sqlite).get(path)
    assert (reply.status_code, reply.json()["error"]["message"][: len(named)]) == (422, named)


def test_the_command_shows_the_same_usage(serve, worker, sqlite, tmp_path):
    client = serve(database=sqlite, api_keys=KEYS)
    chat(client, user="ada\x1b[2J"), ask(client, "ads")
    served = get(client, "/usage", by="key,user")
    (tmp_path / "pool.yaml").write_text(json.dumps(pool_of(worker.url, database="modi.db")))

    def run(*flags):
        arguments = ["usage", "-c", str(tmp_path / "pool.yaml"), "--by", "Key, user", *flags]
        return CliRunner().invoke(app, arguments, catch_exceptions=False).stdout_bytes

    assert json.loads(run("--format", "json")) == served.json()
    assert run("--format", "csv") == get(client, "/usage", by="key,user", format="csv").content
    assert run().splitlines()[-1].split()[:2] == [b"total", b"2"]
    assert b"\x1b" not in run()


def test_without_a_database_only_the_bill_of_a_hang_up_is_kept(serve, worker):
    worker.script = Say("word " * 500, pace=0.02)
    client = serve(api_keys=KEYS)
    body = {"prompt": "Go on", "stream": True}
    with client.stream("POST", "/generate", json=body, headers=bearer("search")) as stream:
        path = f"/requests/{stream.headers['x-record-id']}"
    assert eventually(lambda: get(client, path, "search").json().get("outcome")) == "cancelled"
    assert get(client, path, "ads").status_code == 404
    assert get(client, "/usage").json()["error"]["code"] == "no_database"


def test_one_keys_slow_reports_hold_up_no_other_key(serve, sqlite, monkeypatch):
    started, release, usage_report = [], threading.Event(), records.usage_report

    def slow_for_ads(connection, asked, max_rows):
        if asked.key == "ads":
            started.append(asked)
            release.wait(120)
        return usage_report(connection, asked, max_rows)

    monkeypatch.setattr(records, "usage_report", slow_for_ads)
    client = serve(database=sqlite, api_keys=[key("search"), key("ads")])

    def hang_up(seconds):
        with pytest.raises(httpx2.TimeoutException):
            client.get("/usage", headers=bearer("ads"), timeout=seconds)

    try:
        waits = (0.05 * 2**n for n in range(10))  # a hang-up may come before the report starts
        assert any(hang_up(seconds) or started for seconds in waits)
        for _ in range(5):
            hang_up(0.05)
        ask(client)
        assert client.get("/usage", headers=bearer("search")).json()["total"]["requests"] == 1
        assert len(started) == 1
    finally:
        release.set()
