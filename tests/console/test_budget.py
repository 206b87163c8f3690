import pytest
from playwright.sync_api import expect

from tests.console.common import ask, press, previewing, region
from tests.support.worker import Say


def set_budget(page, amount, unit):
    page.get_by_label("Amount").fill(amount)
    page.get_by_label("Unit").select_option(unit)


def test_too_small_a_budget_gives_the_least_in_the_fields_unit(visit):
    page = visit()
    ask(page, "all")
    # Each unit differs from the one before, so that a preview of the amount alone is not the awaited one.
    for unit, words in {"flops": " TFLOPs", "usd": "$", "fraction": "% of pool"}.items():
        with previewing(page, lambda request, unit=unit: unit in request.get("budget", {})):
            set_budget(page, "0.000000001", unit)
        expect(page.get_by_label("Amount")).to_have_value("0.000000001")
        expect(page.get_by_role("alert")).to_contain_text(words)
        message = page.get_by_role("alert").inner_text()
        press(page, "Use the smallest budget")
        expect(page.get_by_role("list", name="Stages")).to_contain_text("large")
        expect(page.get_by_label("Unit")).to_have_value(unit)
        assert page.get_by_label("Amount").input_value() in message  # and so it has no exponent


def test_a_presets_budget_holds_until_the_user_gives_another(visit, serve):
    page = visit(service=serve(presets={"thrifty": {"budget": {"fraction": 0.1}, "policy": "single"}}))
    press(page, "A fact")
    page.get_by_role("slider", name="Budget").press("ArrowLeft")
    page.get_by_label("Preset").select_option("thrifty")
    expect(page.get_by_role("list", name="Stages")).to_contain_text("small")
    expect(page.get_by_text("The preset sets 10% of pool.")).to_be_visible()
    set_budget(page, "200", "fraction")
    expect(page.get_by_role("list", name="Stages")).to_contain_text("large")
    expect(page.get_by_text("It replaces the preset's 10% of pool.")).to_be_visible()
    press(page, "Use the default")
    expect(page.get_by_role("list", name="Stages")).to_contain_text("small")


def test_a_keys_maximum_is_explained_and_no_budget_is_offered_past_it(visit, serve):
    key = {"name": "me", "key": "a-key-of-some-length", "max_budget": {"usd": 1e-9}}
    page = visit(service=serve(api_keys=[key]))
    page.get_by_label("Key", exact=True).fill(key["key"])
    page.keyboard.press("Enter")
    expect(page.get_by_text("Your API key allows at most $0.000000001 a request")).to_be_visible()
    press(page, "A fact")
    expect(page.get_by_role("alert")).to_contain_text("more than your API key allows")
    assert page.get_by_role("button", name="Use the smallest budget").count() == 0


@pytest.mark.parametrize(
    ("prompt", "amount", "words"), [("  ", "", "Type a prompt"), ("Hello", "0", "above zero")]
)
def test_what_the_service_would_refuse_is_not_sent(visit, worker, prompt, amount, words):
    page = visit()
    page.get_by_label("Prompt", exact=True).fill(prompt)
    page.get_by_label("Amount").fill(amount)
    press(page, "Run")
    expect(region(page, "The plan")).to_contain_text(words)
    assert page.locator("#run").is_hidden()


def test_a_warning_names_a_budget_in_the_fields_unit(visit, worker):
    worker.script = Say("word " * 900)
    page = visit()
    ask(page, "single")
    set_budget(page, "0.5", "flops")
    press(page, "Run")
    warnings = region(page, "Answer").get_by_role("list", name="Warnings")
    expect(warnings).to_contain_text("TFLOPs has room")
    expect(warnings).not_to_contain_text("fraction")


def test_a_target_is_sent_beside_the_cap_and_explained(visit):
    page = visit()
    expect(page.get_by_text("no router to judge other models by, so large answers")).to_be_visible()
    press(page, "A fact")
    expect(page.get_by_role("list", name="Stages")).to_contain_text("large")
    set_budget(page, "0.01", "usd")
    expect(page.get_by_text("with a budget alone")).to_be_visible()
    page.get_by_role("combobox", name="Target").select_option("cost")
    page.get_by_label("Target's value").fill("7")
    expect(page.get_by_text("On average, at most 7% of what large alone would cost.")).to_be_visible()
    with page.expect_request("**/generate") as sent:
        press(page, "Run")
    request = sent.value.post_data_json
    assert (request["target"], request["budget"]) == ({"cost": 0.07}, {"usd": 0.01})
    expect(region(page, "Answer")).to_contain_text("saved 89%")


def test_a_number_is_not_carried_into_another_unit(visit):
    page = visit()
    kind, value = page.get_by_role("combobox", name="Target"), page.get_by_label("Target's value")
    kind.select_option("cost")
    value.fill("40")
    kind.select_option("quality_loss")
    expect(value).to_have_value("1")
    expect(page.get_by_text("large answers and nothing is saved")).to_be_visible()
    set_budget(page, "50", "fraction")
    page.get_by_label("Unit").select_option("usd")
    expect(page.get_by_label("Amount")).to_have_value("0.0000931")


def test_a_cost_target_shows_both_sides_of_its_mix_and_warns_if_it_cannot_be_met(visit):
    page = visit()
    press(page, "A fact")
    page.get_by_role("combobox", name="Target").select_option("cost")
    page.get_by_label("Target's value").fill("70")
    expect(page.get_by_role("list", name="Stages").get_by_text("% ask")).to_have_count(2)
    expect(page.locator(".plot .dot.first")).to_have_count(0)
    page.get_by_label("Target's value").fill("1")
    expect(page.get_by_role("list", name="Warnings")).to_contain_text("11%")
