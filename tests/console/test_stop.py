import pytest
from playwright.sync_api import expect

from tests.console.common import ask, dollars, hold_bills_until_stored, press, region, rows_of
from tests.support.loop import eventually
from tests.support.worker import Say


@pytest.mark.parametrize("has_database", [True, False])
def test_after_stop_the_services_own_bill_is_shown(visit, serve, worker, tmp_path, has_database):
    service = serve(database=str(tmp_path / "modi.db") if has_database else None)
    worker.script = Say("word", end="stall")  # a growing answer would move the button under the click
    page = visit(service=service)
    hold_bills_until_stored(page, service)
    ask(page, "single")
    press(page, "Run")
    expect(region(page, "Answer")).to_contain_text("word")
    press(page, "Stop this request")
    shown = rows_of(page, "Bill by stage")[-1][2]
    assert service.get("/pool").json()["recent_used"]["usd"] == dollars(shown)


def test_if_the_connection_breaks_and_the_service_is_gone_the_bill_has_a_bound(visit, client):
    page = visit()
    stream = client.post("/generate", json={"prompt": "Hello", "policy": "single", "stream": True})
    opening = stream.text.partition("event: candidate")[0]
    page.route("**/generate", lambda route: route.fulfill(body=opening))
    page.route("**/requests/*", lambda route: route.abort())
    press(page, "A fact")
    press(page, "Run")
    expect(page.get_by_role("alert")).to_contain_text("The connection ended")
    expect(region(page, "Bill")).to_contain_text("more for 1 call under way")


@pytest.mark.parametrize("reached_the_service", [True, False])
def test_a_stop_before_any_reply_gives_the_bill_if_there_is_one(visit, client, worker, reached_the_service):
    worker.script = Say(end="stall")
    page = visit()
    page.route("**/generate", lambda route: None)  # its reply never comes
    ask(page, "single")
    with page.expect_request("**/generate") as sent:
        press(page, "Run")
    if reached_the_service:
        hold_bills_until_stored(page, client)
        headers = {"x-request-id": sent.value.headers["x-request-id"]}
        with client.stream("POST", "/generate", json=sent.value.post_data_json, headers=headers):
            eventually(lambda: worker.calls)
    press(page, "Stop this request")
    expect(region(page, "Bill")).to_contain_text("Stage 1" if reached_the_service else "has no bill")


def test_a_bill_that_is_settled_late_is_not_called_nothing_and_can_be_fetched(visit, client, worker):
    page = visit()
    worker.script = Say(end="stall")
    page.route("**/generate", lambda route: None)  # its reply never comes
    ask(page, "single")
    with page.expect_request("**/generate") as sent:
        press(page, "Run")
    headers = {"x-request-id": sent.value.headers["x-request-id"]}
    # As behind a proxy that is slow to pass on the hang-up.
    with client.stream("POST", "/generate", json=sent.value.post_data_json, headers=headers):
        eventually(lambda: worker.calls)
        press(page, "Stop this request")
        expect(region(page, "Bill")).to_contain_text("it is not known whether a model was asked")
    eventually(lambda: client.get(f"/requests/{headers['x-request-id']}").is_success)
    press(page, "Look again")
    expect(region(page, "Bill")).to_contain_text("Stage 1")
