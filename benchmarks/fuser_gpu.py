"""GEN-FUSER, an in-process model and BARTScore on a GPU, at full size: python -m benchmarks.fuser_gpu

Weights are random and nothing is downloaded, so every answer runs to its cap: these are worst-case times,
and say nothing of quality. `--tiny` runs the same code on small shapes, for a machine with no GPU.
"""

import argparse
import asyncio
import gc
import math
import tempfile
import time
from collections.abc import Awaitable, Callable
from typing import Any

import torch
import transformers
from tokenizers import Tokenizer, models, pre_tokenizers

from modi.config import ModelConfig
from modi.core.conversation import Conversation
from modi.data.score import load_scorer
from modi.data.scorers import AnswerToScore
from modi.fusion.gen_fuser_api import FLAN_T5_XL, FuseRequest
from modi.fusion.gen_fuser_model import FuserModel
from modi.providers.base import Call
from modi.providers.local.provider import LocalProvider
from modi.providers.transcript import Transcript
from modi.runtime.checkpoints import best_device

SPECIAL = {"pad_token": "<pad>", "eos_token": "</s>", "unk_token": "<unk>"}
TOKEN_IDS = {"pad_token_id": 0, "eos_token_id": 1, "bos_token_id": 0, "decoder_start_token_id": 0}
SMOLLM2_1_7B = {
    "model_type": "llama",
    "hidden_size": 2048,
    "intermediate_size": 8192,
    "num_hidden_layers": 24,
}
BART_LARGE = {"model_type": "bart", "forced_eos_token_id": None}
TINY = {
    "t5": {"d_model": 64, "d_ff": 64, "num_heads": 2, "num_layers": 1},
    "llama": {"hidden_size": 64, "intermediate_size": 64, "num_hidden_layers": 1},
    "bart": {
        "d_model": 64,
        "encoder_layers": 1,
        "decoder_layers": 1,
        "encoder_ffn_dim": 64,
        "decoder_ffn_dim": 64,
    },
}


def words(count: int, start: int = 0) -> str:
    return " ".join(f"w{3 + (start + index) % 400}" for index in range(count))


def build(folder: str, shape: dict[str, Any], vocab_size: int, tiny: bool) -> None:
    vocab_size, shape = (512, shape | TINY[shape["model_type"]]) if tiny else (vocab_size, shape)
    config = transformers.AutoConfig.for_model(**shape, **TOKEN_IDS, vocab_size=vocab_size)
    kind = (
        transformers.AutoModelForSeq2SeqLM if config.is_encoder_decoder else transformers.AutoModelForCausalLM
    )
    torch.manual_seed(0)
    with best_device():
        kind.from_config(config, dtype=torch.bfloat16).save_pretrained(folder)
    vocab = [*SPECIAL.values(), *(f"w{index}" for index in range(len(SPECIAL), vocab_size))]
    tokenizer = Tokenizer(models.WordLevel({word: index for index, word in enumerate(vocab)}, "<unk>"))
    tokenizer.pre_tokenizer = pre_tokenizers.Whitespace()
    template = words(20) + "{% for message in messages %} {{ message.content }} </s>{% endfor %}"
    transformers.PreTrainedTokenizerFast(
        tokenizer_object=tokenizer, chat_template=template, **SPECIAL
    ).save_pretrained(folder)


async def report(task: str, loads: tuple[int, ...], run: Callable[[int], Awaitable[int]]) -> None:
    """Time `run`, which returns a count of tokens, on each number of concurrent requests."""
    await run(0)
    for num_requests in loads:
        if torch.cuda.is_available():
            torch.cuda.reset_peak_memory_stats()
        started = time.perf_counter()
        num_tokens = sum(await asyncio.gather(*map(run, range(num_requests))))
        seconds = time.perf_counter() - started
        memory = f"{torch.cuda.max_memory_allocated() / 2**30:.1f}" if torch.cuda.is_available() else "-"
        rates = f"{num_requests / seconds:12.2f}{num_tokens / seconds:10.0f}"
        print(f"{task:34}{num_requests:9}{seconds:9.2f}{rates}{memory:>9}", flush=True)


async def fuser(folder: str) -> None:
    model = FuserModel(folder)

    async def run(index: int) -> int:
        reply = await model.fuse(FuseRequest(input=words(40 + index), candidates=[words(128, index)] * 3))
        assert reply.usage.num_beams == 4 and 0 < reply.usage.output_tokens <= 128, reply
        return reply.usage.output_tokens

    await report(
        "GEN-FUSER, 3 x 128 tokens, 4 beams", (1, 8, 24) if torch.cuda.is_available() else (1, 3), run
    )
    await model.close()


async def chat(folder: str) -> None:
    provider = LocalProvider(ModelConfig(name=folder), load_in_background=True)
    await provider.start()

    async def answer(index: int, max_tokens: int = 128) -> Transcript:
        options = (
            {"temperature": 0.8, "top_p": 0.9, "seed": index, "repetition_penalty": 1.1} if index % 2 else {}
        )
        await provider.complete(
            Call(Conversation.of_prompt(words(30 + index)), max_tokens, options), transcript := Transcript()
        )
        return transcript

    async def run(index: int) -> int:
        transcript = await answer(index)
        assert transcript.usage and transcript.usage_is_final and transcript.pieces, transcript
        return transcript.usage.completion_tokens

    assert (await answer(1, 8)).pieces == (await answer(1, 8)).pieces, "a seed must fix the answer"
    await report("In-process 1.7B, 128 tokens", (1, 8, 64) if torch.cuda.is_available() else (1, 3), run)
    await provider.close()


async def bartscore(folder: str) -> None:
    scorer = load_scorer(f"bartscore:{folder}")

    async def run(index: int) -> int:
        (score,) = await scorer.score(
            [AnswerToScore(Conversation.of_prompt(""), words(128, index), words(64 + index % 8, index))]
        )
        assert score is not None and -math.inf < score < 0, score
        return 64 + index % 8

    await report("BARTScore, 128 and 64 tokens", (1, 64 if torch.cuda.is_available() else 8), run)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--tiny", action="store_true")
    tiny = parser.parse_args().tiny
    if not (tiny or torch.cuda.is_available()):
        raise SystemExit("There is no GPU here; --tiny runs without one.")
    transformers.utils.logging.disable_progress_bar()
    device = torch.cuda.get_device_name() if torch.cuda.is_available() else "CPU"
    print(f"{device}, torch {torch.__version__}, transformers {transformers.__version__}")
    print(f"{'':34}{'requests':>9}{'seconds':>9}{'requests/s':>12}{'tokens/s':>10}{'peak GiB':>9}")
    for measure, shape, vocab_size in (
        (fuser, FLAN_T5_XL, 32128),
        (chat, SMOLLM2_1_7B, 49152),
        (bartscore, BART_LARGE, 50264),
    ):
        with tempfile.TemporaryDirectory() as folder:
            build(folder, shape, vocab_size, tiny)
            asyncio.run(measure(folder))
        gc.collect()


if __name__ == "__main__":
    main()
