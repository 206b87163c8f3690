import json
import os
import subprocess
import sys
import threading
from itertools import combinations

import pytest
from playwright.sync_api import expect

from tests.console.common import (
    ELEVEN,
    LAPTOP,
    MARKUP,
    PHONE,
    ask,
    eleven_models,
    hold_bills_until_stored,
    is_in_view,
    poll_now,
    press,
    region,
    rows_of,
    scrolls_sideways,
)
from tests.support.loop import eventually
from tests.support.worker import Say, Worker

KEY = "a-key-that-must-stay-secret"
AWKWARD_PROMPT = (
    "It's $HOME `echo no` $(echo no) !! \\n \\ "
    + '"quoted" """\nJSON\n\t\x7f\x1b[1m é 😀 \u2028\u202e: false'
)


def test_the_slider_changes_the_plan_and_asks_no_model(visit, worker):
    page = visit()
    ask(page, "single")
    stages = page.get_by_role("list", name="Stages")
    expect(stages).to_contain_text("large")
    slider = page.get_by_role("slider", name="Budget")
    page.get_by_label("Unit").select_option("fraction")
    place = slider.bounding_box()
    for _ in range(15):
        slider.press("ArrowLeft")
    expect(slider).to_have_attribute("aria-valuetext", "10 % of pool")
    expect(stages).to_contain_text("small")
    assert slider.bounding_box() == place
    page.get_by_label("Amount").press("Enter")
    assert page.locator("#run").is_hidden()
    assert worker.calls == []


def test_a_run_from_the_keyboard_shows_candidates_answer_and_bill_as_text(visit, worker):
    small_is_shown = threading.Event()
    worker.script = {
        "small": "The answer is 5.",
        "medium": MARKUP,
        "large": Say(MARKUP, until=small_is_shown),
    }
    page = visit()
    ask(page, "all")
    page.get_by_label("Prompt", exact=True).press("Control+Enter")
    small, large = (page.get_by_role("article", name=name) for name in ("small", "large"))
    expect(small).to_contain_text("The answer is 5.")
    small_is_shown.set()
    expect(large).to_contain_text("chosen")
    assert small.bounding_box()["y"] == large.bounding_box()["y"]
    expect(region(page, "Answer").locator(".answer")).to_have_text(MARKUP)
    expect(region(page, "Answer").locator(".reason")).to_contain_text("large")
    assert page.locator("main script, main img").count() == 0
    router, stage, fuser, total = rows_of(page, "Bill by stage")
    assert (router[:2], stage[0], fuser[:2]) == (
        ["Router", "0 FLOPs"],
        "Stage 1, 3 calls",
        ["Fuser", "0 FLOPs"],
    )
    prices = {"small": 1, "medium": 4, "large": 9}
    usd = sum(prices[c.model] * (c.prompt_tokens + 5 * c.completion_tokens) for c in worker.calls) / 1e8
    assert float(total[2].removeprefix("$")) == pytest.approx(usd, rel=0.005)


def test_an_answer_streams_and_stop_ends_the_call(visit, client, worker):
    worker.script = Say("word", end="stall")
    page = visit()
    hold_bills_until_stored(page, client)
    ask(page, "single")
    press(page, "Run")
    expect(region(page, "Answer")).to_contain_text("word")
    press(page, "Stop")
    expect(page.get_by_role("alert")).to_contain_text("Stopped")
    expect(page.get_by_role("article")).to_contain_text("cancelled")
    expect(region(page, "Bill")).to_contain_text("$0.0")
    eventually(lambda: not worker.calls[0].open)


def test_when_every_call_fails_the_message_and_the_bill_are_shown(visit, serve, worker):
    worker.script = Say("", end="error")
    page = visit(service=serve())
    ask(page, "all")
    press(page, "Run")
    expect(region(page, "Answer").get_by_role("alert")).to_contain_text("No model gave an answer")
    expect(page.get_by_role("article", name="large").first).to_contain_text("failed")
    assert rows_of(page, "Bill by stage")[-1][1] != "0 FLOPs"


def test_the_key_is_asked_for_and_the_copied_code_runs_without_holding_it(visit, serve, worker):
    service = serve(api_keys=[{"name": "me", "key": KEY}], presets={"live": {"stream": True}})
    page = visit(service=service)
    page.get_by_label("Key", exact=True).fill("a wrong key ✓")
    page.keyboard.press("Enter")
    expect(page.get_by_role("dialog")).to_contain_text("This API key is not known")
    page.get_by_label("Key", exact=True).fill(KEY)
    page.keyboard.press("Enter")
    expect(page.get_by_role("dialog")).to_be_hidden()
    page.get_by_label("Preset").select_option("live")
    ask(page, "single", AWKWARD_PROMPT)
    environment = {"PATH": os.environ["PATH"], "MODI_API_KEY": KEY}
    for language, runner in {"curl": ["sh"], "Python": [sys.executable, "-"]}.items():
        press(page, f"Copy as {language}")
        expect(page.get_by_role("dialog")).to_contain_text("Copied")
        code = page.evaluate("navigator.clipboard.readText()")
        page.keyboard.press("Escape")
        assert KEY not in code
        done = subprocess.run(runner, input=code, env=environment, capture_output=True, encoding="utf-8")
        assert "The answer is 4." in done.stdout, done.stderr
        assert [call.prompt for call in worker.calls] == [AWKWARD_PROMPT]
        worker.calls.clear()
    press(page, "API key")
    press(page, "Forget the key")
    expect(page.get_by_role("alert")).to_contain_text("An API key is needed")


def test_with_no_budget_the_services_default_holds_and_the_saving_is_in_money(visit, client):
    page = visit()
    page.get_by_label("Prompt", exact=True).fill("What is 2 + 2?")
    with page.expect_request("**/generate") as sent:
        press(page, "Run")
    assert sent.value.post_data_json == {"prompt": "What is 2 + 2?", "stream": True}
    expect(region(page, "Bill")).to_contain_text("large alone would cost $0.0")


@pytest.mark.parametrize(
    ("preset", "headline", "sentence"),
    [
        ({"target": {"cost": 0.07}}, "saved 89%", "so this saved $"),
        ({"policy": "all", "fuser": "vote"}, "56% dearer", "more."),
        ({"models": ["small"]}, "no saving", "a request that kept it from answering counts as no saving"),
        ({"models": ["small", "medium"], "policy": "single", "max_tokens": 2}, "no saving", "a cut answer"),
    ],
)
def test_only_a_whole_answer_that_modi_chose_is_a_saving(visit, serve, preset, headline, sentence):
    page = visit(service=serve(presets={"mine": preset}))
    page.get_by_label("Preset").select_option("mine")
    press(page, "A fact")
    press(page, "Run")
    expect(region(page, "Answer")).to_contain_text(headline)
    expect(region(page, "Bill")).to_contain_text(sentence)


def test_fusion_has_a_card_while_it_runs_and_afterwards(visit, serve, worker):
    card_is_shown = threading.Event()
    worker.script = lambda call: Say(
        f"{call.model} muses on the sky.", until=None if call.prompt == "Why?" else card_is_shown
    )
    page = visit(service=serve(synthesizer="large"))
    ask(page, "all", "Why?")
    page.get_by_label("Fuser").select_option("synthesize")
    press(page, "Run")
    expect(page.get_by_role("article", name="Fusion")).to_contain_text("merging")
    card_is_shown.set()
    expect(region(page, "Answer")).to_contain_text("Written by large")
    expect(page.get_by_role("article").last).to_contain_text("chosenFusion")
    expect(page.get_by_role("article")).to_have_count(4)


def test_on_a_phone_the_answer_of_eleven_models_is_in_view_above_them(visit, serve, worker):
    page = visit(service=serve(models=eleven_models(worker.url)), **PHONE)
    page.get_by_text("Options").click()
    ask(page, "all")
    press(page, "Run")
    answer = region(page, "Answer").get_by_text("The answer is 4.", exact=True)
    expect(region(page, "Bill")).to_contain_text("11 calls")
    assert is_in_view(answer)
    assert answer.bounding_box()["y"] < page.get_by_role("article").first.bounding_box()["y"]
    assert not scrolls_sideways(page)


def test_the_plan_follows_a_change_of_health(visit, serve):
    with Worker().running() as doomed:
        service = serve({"large": {"url": doomed.url}})
        page = visit(service=service)
        ask(page, "single")
        stages = page.get_by_role("list", name="Stages")
        expect(stages).to_contain_text("large")
    service.post("/generate", json={"prompt": "Hello", "models": ["large"]})
    poll_now(page)
    expect(stages).to_contain_text("medium")


def overlap(a, b):
    return (
        a["left"] < b["right"]
        and b["left"] < a["right"]
        and a["top"] < b["bottom"]
        and b["top"] < a["bottom"]
    )


@pytest.mark.parametrize("num_models", [3, 11])
def test_every_model_is_labelled_and_no_labels_collide(visit, serve, worker, num_models):
    models = eleven_models(worker.url)[:num_models]
    page = visit(service=serve(models=models, default_budget={"fraction": 0.35}))
    press(page, "A fact")
    expect(page.locator(".plot svg")).to_be_visible()
    for look in (LAPTOP, PHONE):
        page.set_viewport_size(look["viewport"])
        eventually(lambda size=look["viewport"]: page.evaluate("innerWidth") == size["width"])
        eventually(lambda: page.locator(".plot svg").bounding_box() == page.locator(".plot").bounding_box())
        texts, dots = (
            page.locator(shapes).evaluate_all("all => all.map(each => each.getBoundingClientRect().toJSON())")
            for shapes in (".plot text", ".plot .dot")
        )
        labels = page.locator(".plot .label").all_text_contents()
        if look is PHONE and labels[0] == "1":
            labels = [page.locator(".numbering li").nth(int(number) - 1).inner_text() for number in labels]
        assert labels == list(ELEVEN)[:num_models]
        assert not any(overlap(a, b) for a, b in combinations(texts, 2))
        assert not any(overlap(text, dot) for text in texts for dot in dots)
        assert not scrolls_sideways(page)


def test_each_answer_shows_its_confidence_and_a_self_check_is_on_the_bill(visit, client):
    reply = client.post("/generate", json={"prompt": "Hello", "policy": "all"}).json()
    for candidate in reply["candidates"]:
        candidate.update(score=0.86 if candidate["model"] == reply["model"] else 0.2, mean_logprob=-0.1)
    reply["candidates"].append(
        reply["candidates"][0] | {"purpose": "self_check", "score": None, "text": "Yes"}
    )
    page = visit()
    page.route("**/generate", lambda route: route.fulfill(body=f"event: bill\ndata: {json.dumps(reply)}\n\n"))
    press(page, "A fact")
    press(page, "Run")
    expect(region(page, "Answer")).to_contain_text("confidence 86%")
    expect(page.get_by_role("article").first).to_contain_text("confidence 20%")
    expect(page.get_by_role("article").first).to_contain_text("token probability 90%")
    assert rows_of(page, "Bill by stage")[2][0] == "Self-check, 1 call"
