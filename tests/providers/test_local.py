import asyncio
import math
import os
import subprocess
import sys

import pytest
import torch
from tokenizers import Tokenizer

from modi.config import ModelConfig
from modi.core.conversation import Conversation
from modi.errors import ConfigError
from modi.providers.base import Call, ProviderError
from modi.providers.local.generation import Generation, StopFilter
from modi.providers.local.int8 import Int8Linear
from modi.providers.local.provider import LocalProvider
from modi.providers.transcript import Transcript

SMOL = "HuggingFaceTB/SmolLM2-135M-Instruct"
FRANCE = "What is the capital of France?"
ESSAY = "Write a long essay about the sea."


@pytest.fixture(scope="module")
def provider():
    provider = LocalProvider(ModelConfig(name=SMOL), load_in_background=False)
    asyncio.run(provider.start())
    return provider


async def ask(provider, prompt, max_tokens=8, transcript=None, **options):
    transcript = transcript or Transcript()
    await provider.complete(Call(Conversation.of_prompt(prompt), max_tokens, options), transcript)
    return transcript


async def text(*arguments, **options):
    return "".join((await ask(*arguments, **options)).pieces)


async def begun(provider, prompt):
    """A long call that has written its first piece."""
    writing = asyncio.Event()
    transcript = Transcript()
    transcript.stream_to(lambda piece: writing.set(), print, print, thinks_first=False)
    call = asyncio.create_task(ask(provider, prompt, 500, transcript))
    await writing.wait()
    return call, transcript


async def test_an_answer_streams_up_to_its_cap_and_reports_its_usage(provider):
    transcript = await ask(provider, FRANCE, 6)
    assert transcript.pieces == ["The", " capital", " of", " France", " is", " Paris"]
    assert transcript.usage[:2] == (await provider.count_tokens(Conversation.of_prompt(FRANCE), {}), 6)
    assert (transcript.finish_reason, transcript.usage_is_final, transcript.sent) == ("length", True, True)


async def test_an_answer_ends_by_itself_or_at_a_stop_text(provider):
    whole, stopped = (
        await ask(provider, "What is the capital of Japan?", 40),
        await ask(provider, FRANCE, stop="f Fr"),
    )
    assert ("".join(whole.pieces), whole.finish_reason) == ("The capital of Japan is Tokyo.", "stop")
    assert ("".join(stopped.pieces), stopped.finish_reason) == ("The capital o", "stop")


def test_the_start_of_a_stop_text_is_held_back_until_it_turns_out_not_to_be_one():
    stream = StopFilter(["END"])
    assert [stream.feed(piece) for piece in ("a E", "N", "T E", "ND b")] == ["a ", "", "ENT ", ""]


async def test_sampling_follows_its_seed_and_top_p(provider):
    seeded = [await text(provider, ESSAY, 5, temperature=1.5, seed=seed) for seed in (-1, -1, 2)]
    assert seeded[0] == seeded[1] != seeded[2]
    assert await text(provider, FRANCE, 3, temperature=2, top_p=1e-6) == "The capital of"


async def test_each_token_of_the_text_has_a_log_probability_if_asked(provider):
    assert (await ask(provider, FRANCE, 1)).logprobs == []
    transcript = await ask(provider, "What is the capital of Japan?", 40, logprobs=True, top_logprobs=5)
    ends, logprobs = zip(*transcript.logprobs, strict=True)
    assert ends == (3, 11, 14, 20, 23, 29, 30)  # The capital of Japan is Tokyo.
    assert -2 < min(logprobs) <= max(logprobs) <= 0
    likeliest = transcript.first_token_logprobs
    assert (len(likeliest), max(likeliest.values()), likeliest["The"]) == (5, logprobs[0], logprobs[0])
    assert transcript.min_tokens_seen == transcript.usage.completion_tokens


def test_log_probabilities_are_the_models_own_and_wait_for_text_that_is_held_back():
    tokenizer = Tokenizer.from_pretrained(SMOL)
    options = {"logprobs": True, "temperature": 0.01, "repetition_penalty": 1.2, "stop": " of Spain"}
    generation, taken = Generation([tokenizer.token_to_id("The")], 9, options, {2}, tokenizer), []
    for token, chance in zip(tokenizer.encode("The of France").ids, (0.7, 0.8, 0.9), strict=True):
        chances = torch.zeros(tokenizer.get_vocab_size())
        chances[token], chances[9] = chance, 1 - chance
        generation.advance(chances.log() + 3)
        text, logprobs = generation.take_text()
        taken.append((text, [round(math.exp(each), 3) for each in logprobs]))
    assert taken == [("The", [0.7]), ("", []), (" of France", [0.8, 0.9])]


async def test_calls_join_and_leave_a_running_batch_and_keep_their_own_answers(provider, monkeypatch):
    async def at_once(work, *arguments):
        """On a thread, reading a prompt would take any number of the batch's steps."""
        return work(*arguments)

    monkeypatch.setattr(asyncio, "to_thread", at_once)
    call, long = await begun(provider, ESSAY)
    padded = "Here is some filler. " * 30 + "What is the capital of Italy?"
    answers = await asyncio.gather(text(provider, FRANCE, 6), text(provider, padded, 6))
    assert answers == ["The capital of France is Paris", "The capital of Italy is Rome"]
    assert 3 < long.usage.completion_tokens < 12

    call.cancel()
    await asyncio.wait([call])
    written = long.usage
    assert await text(provider, FRANCE, 2) == "The capital"
    assert (long.usage, long.usage_is_final) == (written, False)


async def test_a_prompt_that_fills_the_context_is_refused_for_nothing(provider):
    with pytest.raises(ProviderError, match="context is 8192") as refusal:
        await ask(provider, "word " * 9000, transcript=(transcript := Transcript()))
    assert not (refusal.value.retryable or transcript.sent)


async def test_a_background_model_is_loading_until_it_can_answer():
    provider = LocalProvider(ModelConfig(name=SMOL, background=True), load_in_background=True)
    await provider.start()
    assert provider.health == "loading"
    while provider.health == "loading":  # noqa: ASYNC110
        await asyncio.sleep(0.02)
    call, _ = await begun(provider, ESSAY)
    await provider.close()
    with pytest.raises(ProviderError, match="shut down"):
        await call


async def test_a_model_that_cannot_load_stops_start_up_unless_it_is_in_the_background(tmp_path):
    config = ModelConfig(name=str(tmp_path), background=True)
    with pytest.raises(ConfigError, match="cannot load"):
        await LocalProvider(config, load_in_background=False).start()
    provider = LocalProvider(config, load_in_background=True)
    await provider.start()
    while provider.health == "loading":  # noqa: ASYNC110
        await asyncio.sleep(0.02)
    with pytest.raises(ProviderError, match="cannot load"):
        await ask(provider, FRANCE)


def test_a_download_that_hangs_does_not_hold_up_the_exit(tmp_path):
    code = """
import asyncio, os, socket
hub = socket.create_server(("127.0.0.1", 0))
os.environ["HF_ENDPOINT"] = f"http://127.0.0.1:{hub.getsockname()[1]}"
from modi.providers.local.provider import LocalProvider
from modi.config import ModelConfig
async def main():
    provider = LocalProvider(ModelConfig(name="some/model", background=True), load_in_background=True)
    await provider.start()
    connection = await asyncio.to_thread(hub.accept)
    await provider.close()
    return connection
held = asyncio.run(main())
"""
    environment = {"HF_HOME": str(tmp_path), "HF_HUB_ETAG_TIMEOUT": "600"}
    environment["PYTHONPATH"] = os.environ.get("PYTHONPATH", "")
    subprocess.run([sys.executable, "-c", code], env=environment, timeout=300, check=True)


@pytest.mark.parametrize("num_tokens", [1, 7, 40])
def test_eight_bit_weights_give_nearly_the_same_product(num_tokens):
    torch.manual_seed(0)
    layer, states = torch.nn.Linear(128, 601).bfloat16(), torch.randn(1, num_tokens, 128).bfloat16()
    torch.testing.assert_close(Int8Linear(layer)(states), layer(states), atol=0.03, rtol=0.02)
