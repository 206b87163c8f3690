import pytest
from playwright.sync_api import expect

from tests.console.common import poll_now, press, region
from tests.support.loop import eventually
from tests.support.worker import Say

KEY = "a-key-that-must-stay-secret"


@pytest.fixture
def page(visit, serve):
    return visit(service=serve(api_keys=[{"name": "me", "key": KEY}]))


def enter(page, key):
    page.get_by_label("Key", exact=True).fill(key)
    page.keyboard.press("Enter")


def sign_in(page):
    """Waits for the pool too, since its hints move the Run button."""
    enter(page, KEY)
    page.locator("[name=policy] option:nth-child(2)").wait_for(state="attached")


def test_a_dismissed_dialog_stays_shut_while_typing_and_opens_for_run(page):
    press(page, "Cancel")
    prompt = page.get_by_label("Prompt", exact=True)
    with page.expect_response("**/route"):
        prompt.press_sequentially("What is ")
    with page.expect_response("**/pool"):
        poll_now(page)
    page.keyboard.type("2 + 2?")
    expect(prompt).to_have_value("What is 2 + 2?")
    expect(page.get_by_role("button", name="Enter a key")).to_be_visible()
    press(page, "Run")
    enter(page, KEY)
    expect(region(page, "Answer")).to_contain_text("The answer is 4.")


def test_a_mistyped_key_leaves_the_working_one(page):
    sign_in(page)
    expect(page.get_by_role("dialog")).to_be_hidden()
    press(page, "API key")
    enter(page, KEY[:-1])
    expect(page.get_by_role("dialog")).to_contain_text("The earlier key is kept")
    press(page, "Cancel")
    press(page, "A fact")
    press(page, "Run")
    expect(region(page, "Answer")).to_contain_text("The answer is 4.")


def test_nothing_of_one_key_stays_for_the_next_which_is_offered_only_its_own_model(visit, serve, worker):
    limited = {"name": "other", "key": "the-key-for-one-model", "models": ["small"], "max_concurrent": 1}
    service = serve(api_keys=[{"name": "me", "key": KEY}, limited])
    worker.script = {"large": "A private answer.", "small": Say(end="stall")}
    page = visit(service=service)
    sign_in(page)
    press(page, "A fact")
    press(page, "Run")
    expect(region(page, "Bill")).to_be_visible()
    body, headers = {"prompt": "Hi", "models": ["small"], "stream": True}, {"x-api-key": limited["key"]}
    with service.stream("POST", "/generate", json=body, headers=headers):  # it fills the key's one slot
        press(page, "API key")
        enter(page, limited["key"])
        expect(page.get_by_role("list", name="Stages")).to_contain_text("small")
    expect(page.get_by_label("Model").locator("option:enabled")).to_have_text(["small"])
    assert "private" not in page.locator("body").text_content()
    worker.script = "From the small one."
    eventually(lambda: service.registry.get_sample_value("modi_requests_in_flight") == 0)
    press(page, "Run")
    expect(region(page, "Answer")).to_contain_text("From the small one.")
