from contextlib import contextmanager

import pytest
from playwright.sync_api import expect

from tests.support.loop import eventually

# Only a failure waits this long. A loaded machine may need most of it.
PATIENCE_S = 120

MARKUP = "<script>alert(1)</script><img src=x onerror=alert(2)>"
PHONE = {"viewport": {"width": 360, "height": 740}, "is_mobile": True, "has_touch": True}
LAPTOP = {"viewport": {"width": 1280, "height": 800}}
# Billions of parameters and quality. Four share a size, and two of those share a point.
ELEVEN = {
    "qwen2.5-0.5b-instruct": (0.5, 0.31),
    "llama-3.2-1b": (1, 0.35),
    "gemma-2-2b-it": (2, 0.44),
    "phi-3.5-mini-instruct": (3.8, 0.56),
    "mistral-7b-instruct-v0.3": (7, 0.55),
    "olmo-2-7b": (7, 0.55),
    "qwen2.5-7b-instruct": (7, 0.6),
    "llama-3.1-8b": (7, 0.58),
    "gemma-2-9b-it": (8.3, 0.61),
    "qwen2.5-32b": (31, 0.74),
    "llama-3.3-70b": (68, 0.78),
}


def eleven_models(url):
    return [{"name": n, "url": url, "params": size * 1e9, "quality": q} for n, (size, q) in ELEVEN.items()]


def wait_until_loaded(page):
    expect(page.locator("[aria-busy=true]:visible")).to_have_count(0)


@contextmanager
def previewing(page, is_awaited):
    """Afterwards the plan of the awaited request is drawn, so the page no longer moves."""
    with page.expect_response(
        lambda got: got.url.endswith("/route") and is_awaited(got.request.post_data_json)
    ):
        yield
    wait_until_loaded(page)


def ask(page, policy, prompt="What is 2 + 2?"):
    with previewing(page, lambda request: request.get("policy") == policy):
        page.get_by_label("Prompt", exact=True).fill(prompt)
        page.get_by_label("Policy").select_option(policy)


def hold_bills_until_stored(page, service):
    """The page asks for a stopped request's bill for only a few seconds, which a slow service can miss."""

    def pass_on(route):
        eventually(lambda: service.get(route.request.url).is_success, PATIENCE_S)
        route.continue_()

    page.route("**/requests/*", pass_on)


def press(page, name):
    page.get_by_role("button", name=name, exact=True).click()


def region(page, name):
    return page.get_by_role("region", name=name, exact=True)


def rows_of(page, name):
    """The texts of a table's body, once it is there and no newer one is on its way."""
    rows = page.get_by_role("table", name=name, exact=True).locator("tbody tr")
    rows.first.wait_for()
    wait_until_loaded(page)
    return rows.evaluate_all(
        "rows => rows.map(row => [...row.cells].map(cell => cell.innerText.replace(/\\s+/g, ' ').trim()))"
    )


def scrolls_sideways(page):
    return page.evaluate("document.documentElement.scrollWidth") > page.viewport_size["width"]


def is_in_view(locator):
    """Whether its top edge is on the screen."""
    return 0 <= locator.bounding_box()["y"] < locator.page.viewport_size["height"] - 20


def poll_now(page):
    page.evaluate("document.dispatchEvent(new Event('visibilitychange'))")


def dollars(text):
    return pytest.approx(float(text.removeprefix("$")), rel=0.005)
