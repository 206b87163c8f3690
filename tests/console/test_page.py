import pytest
from playwright.sync_api import expect

from modi.routing.folder import Validation
from tests.console.common import PHONE, poll_now, region, rows_of, scrolls_sideways
from tests.support.service import free_port


def test_the_page_needs_no_key_and_forbids_other_origins(serve):
    service = serve(api_keys=[{"name": "me", "key": "a-key-that-must-stay-secret"}])
    page, module = service.get("/"), service.get("/console/js/main.js")
    assert page.headers["content-security-policy"].startswith("default-src 'none'; script-src 'self';")
    assert module.headers["content-type"].startswith("text/javascript")
    assert (
        service.get("/console/js/main.js", headers={"if-none-match": module.headers["etag"]}).status_code
        == 304
    )


@pytest.mark.parametrize("path", ["%2e%2e/config.py", "js", "nothing.js", "%00"])
def test_only_the_consoles_own_files_are_served(client, path):
    assert client.get(f"/console/{path}").json()["error"]["code"] == "not_found"


def test_the_keyboard_reaches_the_views_and_the_theme_is_remembered(visit):
    page = visit(color_scheme="light")
    for key in ("Tab", "Tab", "Enter"):
        page.keyboard.press(key)
    expect(page.get_by_role("link", name="Evaluate")).to_have_attribute("aria-current", "page")
    for key in ("Tab", "Tab", "Tab", "Space", "Tab"):
        page.keyboard.press(key)
    expect(page.get_by_role("button", name="Choose files")).to_be_focused()
    page.reload()
    expect(page.locator("html")).to_have_css("color-scheme", "dark")


def test_the_pool_shows_size_price_health_and_use_and_recovers_from_an_outage(visit, serve):
    service = serve()
    service.post("/generate", json={"prompt": "Hello", "policy": "single"}).raise_for_status()
    page = visit("pool", service, **PHONE)
    small, _, large = rows_of(page, "Models")
    assert small[:5] == ["small remote", "healthy", "1B", "$0.05 out $0.01 in", "0 calls, 0 chosen, 0 failed"]
    assert large[4] == "1 call, 1 chosen, 0 failed"
    expect(region(page, "Router")).to_contain_text("No router is set")
    assert not scrolls_sideways(page)

    page.clock.install()
    page.context.set_offline(True)
    poll_now(page)
    expect(page.get_by_role("alert")).to_contain_text("The service cannot be reached")
    assert [row[1] for row in rows_of(page, "Models")] == ["unknown"] * 3
    page.context.set_offline(False)
    page.clock.fast_forward(6000)
    expect(page.get_by_role("alert")).to_be_hidden()

    page.route("**/pool", lambda route: None)  # a hung service takes the request, and never answers
    poll_now(page)
    page.clock.fast_forward(9000)
    expect(page.get_by_role("alert")).to_contain_text("has not answered")
    expect(page.locator(".figures")).to_contain_text("Healthy modelsUnknown")


def test_the_pool_says_why_a_model_fails_and_counts_in_money(visit, serve):
    service = serve({"small": {"url": f"http://127.0.0.1:{free_port()}/v1"}, "large": {"params": None}})
    for name in ("small", "large"):
        service.post("/generate", json={"prompt": "Hello", "models": [name]})
    small, _, large = rows_of(visit("pool", service), "Models")
    assert "cannot connect" in small[0] and small[1] == "failing"
    assert (large[2], large[5][:4]) == ("–", "$0.0")


def test_the_pool_shows_the_routers_validation_figures(visit, client):
    figures = Validation(
        num_records=200,
        quality_error=0.31,
        constant_error=0.42,
        beats_constant=True,
        length_coverage=0.9,
        constant_quality=0.5,
        routed_quality=0.6,
        selected_quality=0.7,
        oracle_quality=0.8,
    )
    router = {
        "encoder": "tiny",
        "metric": "token-f1",
        "num_records": 1000,
        "validation": figures.model_dump(),
    }
    page = visit("evaluate")
    page.route("**/pool", lambda route: route.fulfill(json=client.get("/pool").json() | {"router": router}))
    page.get_by_role("link", name="Pool").click()
    qualities = rows_of(page, "Quality of each way to choose")
    assert [row[1] for row in qualities] == ["0.500", "0.600", "0.700", "0.800"]
    assert [row[1] for row in rows_of(page, "Accuracy of the predictions")] == ["0.310", "0.420", "90.0%"]
    expect(region(page, "Router")).to_contain_text(
        "tiny (frozen), trained on 1,000 records scored by token-f1"
    )
