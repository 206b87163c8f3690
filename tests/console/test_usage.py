import pytest
from playwright.sync_api import expect

from tests.console.common import MARKUP, PHONE, dollars, region, rows_of, scrolls_sideways
from tests.support.loop import eventually

KEYS = [
    {"name": "ops", "key": "the-key-of-ops", "admin": True},
    {"name": "search", "key": "the-key-of-search", "quotas": [{"requests": 4, "per": "month"}]},
    {"name": MARKUP, "key": "the-key-of-markup"},
]


def send(service, key, **fields):
    request = {"prompt": "Hello", "policy": "single", **fields}
    return service.post("/generate", json=request, headers={"authorization": f"Bearer {key['key']}"}).json()


def visit_as(visit, service, key, **look):
    page = visit("usage", service, **look)
    page.get_by_label("Key", exact=True).fill(key["key"])
    page.keyboard.press("Enter")
    return page


@pytest.fixture
def service(serve, tmp_path):
    return serve(database=str(tmp_path / "modi.db"), api_keys=KEYS)


def test_an_admin_sees_each_teams_spending_saving_and_quota_and_opens_a_bill(visit, service):
    named = send(service, KEYS[2], models=["small"])
    routed = [send(service, KEYS[1], models=["small", "medium"]) for _ in range(3)]
    admin = {"authorization": f"Bearer {KEYS[0]['key']}"}
    eventually(lambda: service.get("/usage", headers=admin).json()["total"]["requests"] == 4)
    page = visit_as(visit, service, KEYS[0])
    search, markup = rows_of(page, "By team")
    assert (search[:2], markup[:2], markup[3]) == (["search", "3"], [MARKUP, "1"], "$0")
    assert sum(reply["used"]["usd"] for reply in routed) == dollars(search[2])
    assert sum(reply["baseline"]["saved"]["usd"] for reply in routed) == dollars(search[3])
    assert rows_of(page, "Quotas")[0][:2] == ["search 75% of 4 requests per month", "1 request"]
    expect(page.locator(".plot .spent")).not_to_have_count(0)

    page.get_by_role("combobox", name="Team").select_option(MARKUP)
    requests = region(page, "Requests").locator("summary")
    expect(requests).to_have_count(1)
    requests.press("Enter")
    assert named["used"]["usd"] == dollars(rows_of(page, "Bill by stage")[-1][2])
    expect(region(page, "Calls")).to_contain_text(named["record_id"])


def test_a_team_sees_only_its_own_and_it_fits_a_phone(visit, service):
    for key in KEYS:
        send(service, key)
    own = {"authorization": f"Bearer {KEYS[1]['key']}"}
    eventually(lambda: service.get("/usage", headers=own).json()["rows"])
    page = visit_as(visit, service, KEYS[1], **PHONE)
    assert [row[0] for row in rows_of(page, "By team")] == ["search Requests: 1"]
    region(page, "Requests").locator("summary").click()
    expect(region(page, "Bill")).to_be_visible()
    assert not scrolls_sideways(page)


def test_with_no_database_the_view_says_how_to_get_one(visit):
    expect(visit("usage").get_by_text("database: modi.db")).to_be_visible()
