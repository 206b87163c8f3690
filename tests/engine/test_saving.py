"""A saving is against the bill that the baseline would really have had."""

import pytest

from tests.support.bills import generate
from tests.support.worker import Say, count_tokens

PRICES = {"large": {"usd_per_million": {"input": 2.5, "output": 10, "cached_input": 0.25}}}
SYSTEM = {"role": "system", "content": "Be kind and exact. " * 400}
CHEAP = {"target": {"cost": 0.001}}


def ask(client, question, system=SYSTEM, **fields):
    return generate(client, prompt=None, messages=[system, {"role": "user", "content": question}], **fields)


def large_bill(reply, cached_tokens):
    [call] = reply["candidates"]
    return (2.5 * call["prompt_tokens"] - 2.25 * cached_tokens + 10 * call["completion_tokens"]) / 1e6


def test_the_baseline_would_have_had_a_shared_system_prompt_cached(serve):
    client = serve(PRICES)
    first, second = ask(client, "Is it open?", **CHEAP), ask(client, "Where is it?", **CHEAP)
    other = ask(client, "Where is it?", {"role": "system", "content": "Translate this. " * 400}, **CHEAP)
    assert (first["model"], second["model"]) == ("small", "small")
    assert first["baseline"]["cost"]["usd"] == pytest.approx(large_bill(first, 0))
    assert second["baseline"]["cost"]["usd"] == pytest.approx(
        large_bill(second, count_tokens([SYSTEM])), rel=0.05
    )
    assert other["baseline"]["cost"]["usd"] == pytest.approx(large_bill(other, 0))


def test_a_cache_that_the_baseline_lost_to_routing_counts_against_the_saving(serve):
    client = serve(PRICES)
    ask(client, "Is it open?", **CHEAP)
    assert ask(client, "Where is it?")["baseline"]["saved"]["usd"] < -0.004


def test_a_baseline_that_answers_everything_saves_nothing_and_shows_what_it_caches(serve, worker):
    client, worker.script = serve(PRICES), Say(usage={"prompt_tokens_details": {"cached_tokens": 500}})
    assert {ask(client, f"Question {number}")["baseline"]["saved"]["usd"] for number in range(50)} == {0}
    worker.script = Say()
    cheap = ask(client, "And now?", **CHEAP)
    assert cheap["baseline"]["cost"]["usd"] == pytest.approx(large_bill(cheap, 500), rel=0.02)
