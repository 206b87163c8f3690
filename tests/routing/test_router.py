import asyncio
import json
import shutil
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import pytest

from modi.core.answer import Answer, Usage
from modi.core.conversation import Conversation
from modi.ensemble import Ensemble
from modi.errors import ConfigError
from modi.pool import open_pool
from modi.request import GenerateRequest
from modi.routing.options import prior_forecast
from modi.routing.router import RoutedPrompt, load_router
from tests.support.service import AMPLE, MODELS
from tests.support.world import BAD_POEM, GOOD_POEM, NOWHERE, PROMPTS, SKILL, TOKENS, config_of

PRIORS = {name: prior_forecast(0.5, 256) for name in MODELS}
KEPT = Path(__file__).parent / "routers"


def load(folder, priors=PRIORS):
    return load_router(folder, config_of(NOWHERE), priors)


async def predict(predictor, subject):
    return await predictor.read(Conversation.of_prompt(PROMPTS[subject].format(77))).predict()


async def score(predictor, subject, answers):
    routed = predictor.read(Conversation.of_prompt(PROMPTS[subject].format(77)))
    await routed.predict()
    return await routed.score(answers)


def best_of(prediction):
    return max(prediction.forecasts, key=lambda name: prediction.forecasts[name].quality)


async def test_concurrent_prompts_each_get_their_subjects_best_model_and_length(router):
    predictor = load(router)
    subjects = list(PROMPTS) * 3
    predictions = await asyncio.gather(*(predict(predictor, subject) for subject in subjects))
    for subject, prediction in zip(subjects, predictions, strict=True):
        assert best_of(prediction) == max(SKILL[subject], key=SKILL[subject].get)
        assert prediction.forecasts["small"].length.median == pytest.approx(TOKENS[subject], rel=0.25)


async def test_a_prompt_far_longer_than_any_in_training_gets_a_tame_forecast(router):
    essay = Conversation.of_prompt("Why (really)?\n- **42** = $x$:\n" * 5000)
    prediction = await load(router).read(essay).predict()
    assert all(10 < each.length.median < 600 for each in prediction.forecasts.values())


def test_the_encoder_is_billed_and_skipped_when_it_cannot_be_paid(serve, router):
    client = serve(router=router, router_usd_per_million={"input": 2000})
    body = {"prompt": PROMPTS["sums"].format(77)}
    paid = client.post("/route", json={**body, "budget": AMPLE}).json()["cost"]["predictor"]
    assert paid["flops"] > 2 * 17_000 * 6 and paid["usd"] > 0
    reply = client.post("/generate", json={**body, "budget": {"usd": 1.9 * paid["usd"]}}).json()
    assert (reply["predictor"], reply["notices"][0]["code"]) == ("priors", "router_skipped")


async def test_a_request_that_is_cancelled_just_as_the_encoder_ends_stops(router, worker, monkeypatch):
    async def predict_and_cancel(self, predict=RoutedPrompt.predict):
        prediction = await predict(self)
        request.cancel()
        return prediction

    monkeypatch.setattr(RoutedPrompt, "predict", predict_and_cancel)
    async with open_pool(config_of(worker.url, router=router)) as pool:
        request = asyncio.create_task(Ensemble(pool).generate(GenerateRequest(prompt="Hi")))
        with pytest.raises(asyncio.CancelledError):
            await request


async def test_answers_are_scored_by_their_words_and_by_who_agrees(router):
    predictor = load(router)
    poems = [
        Answer("small", GOOD_POEM, Usage(0, 200), quality=0.3),
        Answer("medium", BAD_POEM, Usage(0, 200), quality=0.7),
    ]
    scores = (await score(predictor, "poems", poems)).of_answers
    assert scores["small"] > 0.8 > 0.2 > scores["medium"]

    finals = {"small": "1500", "medium": "1500", "large": "1700"}
    years = [
        Answer(name, f"The answer is {final}.", Usage(0, 60), quality=0.5, final=final)
        for name, final in finals.items()
    ]
    assert (await score(predictor, "history", years)).of_answers["small"] > 0.8


async def test_a_cut_answer_raises_the_lengths_expected_of_the_others(router):
    predictor = load(router)
    prediction, cut = (
        await predict(predictor, "sums"),
        Answer("small", "Well,", Usage(0, 300), quality=0.9, status="truncated"),
    )
    scores = await score(predictor, "sums", [cut])
    assert not scores.of_answers
    assert scores.revised["large"].length.median > prediction.forecasts["large"].length.median


async def test_a_model_that_the_router_lacks_keeps_its_prior(router):
    priors = {"newcomer": prior_forecast(0.42, 99), "large": PRIORS["large"]}
    predictor = load(router, priors)
    prediction, poem = (
        await predict(predictor, "poems"),
        Answer("newcomer", GOOD_POEM, Usage(0, 200), quality=0.42),
    )
    scores = await score(predictor, "poems", [poem])
    assert prediction.forecasts["newcomer"] == priors["newcomer"]
    assert "newcomer" in predictor.warnings[0] and scores.of_answers["newcomer"] > 0.5


def test_the_service_stops_at_a_good_answer_and_goes_on_after_a_bad_one(serve, worker, router):
    client, body = (
        serve(router=router),
        {"prompt": PROMPTS["poems"].format(5), "budget": AMPLE, "min_gain": 0.05},
    )
    worker.script = lambda seen: GOOD_POEM
    assert len(client.post("/generate", json=body).json()["candidates"]) == 1
    worker.script = lambda seen: GOOD_POEM if seen.model == "large" else BAD_POEM
    reply = client.post("/generate", json=body).json()
    assert (reply["text"], reply["predictor"]) == (GOOD_POEM, "router")
    assert reply["candidates"][-1]["stage"] > 1
    one_stage = client.post("/generate", json={**body, "max_stages": 1}).json()
    assert {call["stage"] for call in one_stage["candidates"]} == {1}


def zeroed(data):
    return data[: len(data) // 2].ljust(len(data), b"\0")


def test_a_folder_of_format_1_whose_copy_broke_off_is_refused(tmp_path):
    weights = shutil.copytree(KEPT / "format-1-frozen", tmp_path / "router") / "weights.safetensors"
    weights.write_bytes(zeroed(weights.read_bytes()))
    with pytest.raises(ConfigError, match="damaged"):
        load(weights.parent)


def test_a_router_whose_encoder_told_nothing_loads_no_torch(quiz_router):
    script = "import sys, pathlib, modi.routing.router as r; r.read_router(pathlib.Path(sys.argv[1]))"
    subprocess.run(
        [sys.executable, "-c", f"{script}; assert 'torch' not in sys.modules", quiz_router], check=True
    )


@pytest.mark.parametrize(
    ("name", "damage", "message"),
    [
        ("manifest.json", lambda data: json.dumps({"format": 99}).encode(), "format 99.*upgrade modi"),
        ("manifest.json", lambda data: data[:50], "manifest.json is damaged"),
        ("manifest.json", lambda data: data.replace(b'"small",', b"", 1), "does not fit"),
        ("weights.safetensors", lambda data: data[:5000], "weights.safetensors is damaged"),
        ("weights.safetensors", lambda data: data[:-1] + b"?", "not the file that training wrote"),
        ("encoder/model.safetensors", zeroed, "model.safetensors is damaged"),
    ],
)
def test_a_folder_that_cannot_be_read_says_why(router, tmp_path, name, damage, message):
    copy = shutil.copytree(router, tmp_path / "router")
    (copy / name).write_bytes(damage((copy / name).read_bytes()))
    with pytest.raises(ConfigError, match=message):
        load(copy)


async def readings_of(folder):
    """Numbers that depend on every stored part and on the way in which texts are read."""
    predictor = load(folder)
    prediction = await predict(predictor, "history")
    answers = [
        Answer(
            "small",
            "- King 77 ruled (I think) in **1066**.\nThe answer is 1066.",
            Usage(0, 50),
            quality=0.1,
            final="1066",
        ),
        Answer("medium", "I worked it out.\nThe answer is 12.", Usage(0, 70), quality=0.3, final="12"),
    ]
    answers[0] = replace(
        answers[0],
        signals={"mean_logprob": -0.2, "min_logprob": -1.5, "final_logprob": -0.4, "self_check": 0.7},
    )
    scores = await score(predictor, "history", answers)
    forecasts = [*prediction.forecasts.values(), scores.revised["large"]]
    return [scores.of_answers[answer.model] for answer in answers] + [
        value for each in forecasts for value in (each.quality, each.length.median / 100, each.length.sigma)
    ]


@pytest.mark.parametrize("name", ["format-1-frozen", "format-1-fine-tuned", "format-2"])
async def test_a_router_of_an_earlier_release_gives_the_same_numbers(name, monkeypatch):
    """Never rewrite these folders: they stand for the routers that users have trained."""
    # Only float32 gives the same numbers on every processor.
    monkeypatch.setattr("modi.routing.transformer.has_fast_bfloat16", lambda device: False)
    expected = json.loads((KEPT / "expected.json").read_text())[name]
    assert await readings_of(KEPT / name) == pytest.approx(expected, abs=0.003)


def test_a_router_of_format_2_plans_as_it_always_has(serve):
    client, expected = serve(router=KEPT / "format-2"), json.loads((KEPT / "expected.json").read_text())
    for subject, first in expected["format-2-plans"].items():
        route = client.post("/route", json={"prompt": PROMPTS[subject].format(7)}).json()
        assert [call["model"] for call in route["stages"][0]["calls"]] == [first]
