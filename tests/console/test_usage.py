import csv
import io
import re
from datetime import UTC, datetime
from decimal import Decimal

import pytest
from playwright.sync_api import expect

from modi.autopilot import pilot
from tests.autopilot.traffic import AMPLE_SPEND, SETTINGS, Traffic, workload
from tests.console.common import MARKUP, PHONE, dollars, press, region, rows_of, scrolls_sideways
from tests.support.databases import keep_clear_of_midnight, key
from tests.support.service import pool_of, service

OPS, SEARCH, OTHER = KEYS = [
    {"name": "ops", "key": "the-key-of-ops", "admin": True},
    {"name": "search", "key": "the-key-of-search", "quotas": [{"requests": 4, "per": "month"}]},
    {"name": MARKUP, "key": "the-key-of-markup"},
]


def send(served, caller, **fields):
    return served.post(
        "/generate", json={"prompt": "Hello", **fields}, headers={"x-api-key": caller["key"]}
    ).json()


@pytest.fixture(scope="module")
def busy(running_worker, tmp_path_factory):
    """A service whose keys have made requests, with search's replies. No test adds to them."""
    keep_clear_of_midnight(300)  # at the month's end, search's quota renews
    settings = {"database": str(tmp_path_factory.mktemp("usage") / "modi.db"), "cache": {"ttl_s": 3600}}
    running_worker.script = "The answer is 4."
    with service(pool_of(running_worker.url, api_keys=KEYS, **settings)) as served:
        replies = [send(served, SEARCH, prompt="word " * 2000, user="=ada")]
        replies += [send(served, SEARCH, target={"cost": 0.07}, temperature=0) for _ in range(3)]
        assert send(served, SEARCH)["error"]["code"] == "quota_exceeded"
        for number in range(21):
            send(served, OTHER, models=["small"], user=f"user-{number}")
        yield served, replies


def sign_in(page, caller):
    page.get_by_label("Key", exact=True).fill(caller["key"])
    page.keyboard.press("Enter")
    return page


def listed(page):
    return region(page, "Requests").locator("summary")


def test_an_admin_sees_what_each_team_spent_and_saved_and_downloads_it(visit, busy):
    served, replies = busy
    page = sign_in(visit("usage", served), OPS)
    search, other = rows_of(page, "By team")
    spent, saved = (
        sum(each["used"]["usd"] for each in replies),
        [each["baseline"]["saved"]["usd"] for each in replies],
    )
    assert (search[:2], other[:2], other[3]) == (["search", "4"], [MARKUP, "21"], "$0")
    assert [spent, sum(saved), sum(saved[2:])] == [dollars(cell) for cell in search[2:]]
    expect(page.locator(".figures")).to_contain_text("2 answered from the cache")
    assert page.locator("main script, main img").count() == 0

    page.get_by_role("combobox", name="Team", exact=True).select_option("search")
    expect(page.locator(".figures")).to_contain_text("Requests4")
    page.get_by_label("A row for each").select_option("team and user")
    with page.expect_download() as download:
        press(page, "Download CSV")
    rows = list(csv.DictReader(io.StringIO(download.value.path().read_text("utf-8-sig"))))
    since, until = (page.get_by_label(name, exact=True).input_value() for name in ("From, in UTC", "To"))
    assert download.value.suggested_filename == f"modi-usage-{since}-to-{until}.csv"
    assert [(row["user"], row["since"], row["until"]) for row in rows] == [
        ("", since, until),
        ("'=ada", since, until),
    ]
    assert sum(Decimal(row["usd"]) for row in rows) == Decimal(f"{spent:.8f}")


def test_the_dearest_request_is_found_by_keyboard_and_the_filters_outlive_a_reload(visit, busy):
    served, [dearest, *_] = busy
    page = sign_in(visit("usage", served), OPS)
    page.get_by_role("button", name="More requests").press("Enter")
    expect(listed(page)).to_have_count(25)
    expect(listed(page).nth(20)).to_be_focused()
    order = page.get_by_role("combobox", name="Order")
    order.press("ArrowDown")
    expect(listed(page).first).to_contain_text(re.compile(r"went on large reading 2,\d+ tokens"))
    expect(order).to_be_focused()
    page.get_by_role("searchbox", name="Search", exact=True).fill("ADA")
    page.get_by_label("From, in UTC").fill("2020-01-01")
    page.reload()
    expect(listed(page)).to_have_count(1)
    assert f"search=ADA&sort=cost&since=2020-01-01&until={datetime.now(UTC):%Y}" in page.url
    listed(page).press("Enter")
    assert dearest["used"]["usd"] == dollars(rows_of(page, "Bill by stage")[-1][2])

    page.get_by_label("To", exact=True).fill("2020-01-31")
    expect(page.get_by_text("No request matches.")).to_be_visible()
    expect(page.get_by_text("Try a prompt in Ask")).to_be_visible()
    expect(page.locator(".figures")).to_contain_text("Spent$0")


def test_on_a_phone_a_refused_key_learns_until_when_and_sees_nothing_of_the_last_key(visit, busy):
    page = sign_in(visit("usage?team=ops&search=secret", busy[0], **PHONE), OPS)
    expect(page.get_by_role("combobox", name="Team", exact=True)).to_have_value("ops")
    press(page, "API key")
    sign_in(page, SEARCH)
    notice = page.get_by_role("list", name="Warnings")
    expect(notice).to_contain_text(re.compile(r"4 requests per month is used up\. It renews on \w+ \d+, 2"))
    expect(region(page, "Keys and quotas").get_by_text("0 requests left · renews")).to_be_visible()
    expect(region(page, "Keys and quotas")).to_contain_text("1 refused")
    assert rows_of(page, "By team")[0][0].startswith("search Requests: 4")
    assert page.url.endswith("#usage") and "alert(1)" not in page.locator("body").text_content()
    listed(page).first.click()
    expect(region(page, "Bill")).to_contain_text("the response cache answered")
    assert not scrolls_sideways(page)


def test_a_model_with_no_price_leaves_the_dollars_as_they_were(visit, serve, sqlite):
    served = serve({"small": {"usd_per_million": None}}, database=sqlite)
    paid = send(served, OPS)["used"]["usd"]
    send(served, OPS, models=["small"])
    page = visit("usage", served)
    large, small = rows_of(page, "By model")
    assert paid == dollars(large[2]) and small[2].endswith("GFLOPs")
    expect(page.locator(".figures")).to_contain_text("on models with no price")


def test_with_no_database_the_view_says_how_to_get_one(visit):
    expect(visit("usage").get_by_text("to the pool file and restart")).to_be_visible()


def test_autopilot_and_quality_follow_the_team_and_the_workload(visit, serve, sqlite, worker, monkeypatch):
    monkeypatch.setattr(pilot, "MIN_OWN_REQUESTS", 1)
    keys = [key("ops", admin=True), key("search"), key("ads")]
    served, traffic = (
        serve(database=sqlite, api_keys=keys, autopilot=AMPLE_SPEND, **SETTINGS),
        Traffic(worker),
    )
    traffic.send(served, 5, "bells")
    traffic.send(served, 2, "locks", name="ads")
    of_bells, of_locks = workload(served)["samples"], workload(served, "locks", "ads")["samples"]
    page = sign_in(visit("usage", served), keys[0])
    bells, locks, *_ = rows_of(page, "Workloads")
    assert bells[0] == f"search · bells learning {workload(served)['reason']}"
    assert locks[3].startswith("−$0.0")  # the samples, before anything is saved
    expect(page.locator(".figures")).to_contain_text(f"on {of_bells + of_locks} samples")
    page.get_by_role("combobox", name="Workload").select_option("locks")
    expect(page.locator(".figures")).to_contain_text(f"on {of_locks} sample")
    assert [row[0] for row in rows_of(page, "By team")] == ["Autopilot", "ads"]
    expect(listed(page)).to_have_count(2)
    page.get_by_role("combobox", name="Team", exact=True).select_option("ops")
    expect(page.locator(".figures")).to_contain_text("No samples in this period")


def test_samples_that_nobody_judged_are_not_hidden(visit, serve, sqlite, worker):
    served = serve(database=sqlite, capture={"share": 1})
    quality = served.get("/quality").json() | {
        "samples": 1,
        "unjudged": 60,
        "agreement": 1,
        "low": 0.2,
        "high": 1,
    }
    page = visit("evaluate", served)
    page.route("**/quality?*", lambda route: route.fulfill(json=quality))
    page.get_by_role("link", name="Usage").click()
    expect(page.locator(".figures")).to_contain_text("100.0% mostly unchecked")
    expect(page.locator(".figures")).to_contain_text("60 more sampled, and not judged")
