"""Fine-tuning and inference at DeBERTa-v3-large's shape: python -m benchmarks.encoder_gpu

The weights are random and nothing is downloaded. `--tiny --records 300` tries the script on a CPU.
"""

import argparse
import asyncio
import random
import statistics
import tempfile
import time
from collections.abc import Callable
from itertools import pairwise
from pathlib import Path

import torch

from modi.config import PoolConfig
from modi.core.conversation import Conversation
from modi.data.records import Record, RecordedAnswer
from modi.routing.folder import write_router
from modi.routing.options import prior_forecast
from modi.routing.recipe import Recipe
from modi.routing.router import Router, load_router
from modi.routing.training.dataset import build_dataset
from modi.routing.training.train import train_router
from modi.runtime.progress import Reporter
from tests.support.tiny_deberta import LARGE, TINY, build_deberta

MODELS = [f"model-{number}" for number in range(11)]
WORDS = [f"w{number}" for number in range(2000)]


class Stopwatch(Reporter):
    """Times the steps of each task, leaving out the first few, which warm up."""

    def __init__(self) -> None:
        self.ticks: dict[str, list[float]] = {}

    def task(self, label: str, total: int) -> Callable[[int], None]:
        ticks = self.ticks[label] = []
        return lambda amount: ticks.append(time.perf_counter())

    def note(self, message: str) -> None:
        print(message, flush=True)

    def seconds_a_step(self, label: str) -> float:
        ticks = self.ticks[label][3:]
        return statistics.median(later - earlier for earlier, later in pairwise(ticks))


def prompt_of(num_tokens: int, subject: int, chance: random.Random) -> str:
    return " ".join(chance.choices(WORDS[subject * 20 : subject * 20 + 20], k=num_tokens - 2))


def record_of(index: int, mean_tokens: int, chance: random.Random) -> Record:
    """Each model is good at one subject, which the prompt's words give away."""
    subject = index % len(MODELS)
    answers = [
        RecordedAnswer(
            model=name,
            text="Words.",
            score=float(chance.random() < (0.9 if number == subject else 0.3)),
            completion_tokens=chance.randint(100, 300),
        )
        for number, name in enumerate(MODELS)
    ]
    num_tokens = mean_tokens + chance.randint(-96, 96)
    return Record(id=str(index), prompt=prompt_of(num_tokens, subject, chance), candidates=answers)


async def inference_row(router: Router, num_tokens: int, num_at_once: int) -> str:
    chance, seconds = random.Random(num_at_once), []
    for _ in range(12):
        prompts = [Conversation.of_prompt(prompt_of(num_tokens, 0, chance)) for _ in range(num_at_once)]
        started = time.perf_counter()
        await asyncio.gather(*(router.read(each).predict() for each in prompts))
        seconds.append(time.perf_counter() - started)
    median = statistics.median(seconds[2:])
    work = f"Predict, {num_tokens} tokens, {num_at_once} at once"
    return f"| {work} | {1e3 * median:.0f} ms | {num_at_once / median:.0f} |"


async def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--tiny", action="store_true")
    parser.add_argument("--records", type=int, default=3000)
    parser.add_argument("--prompt-tokens", type=int, default=128, help="The mean, at least 100")
    args, chance, stopwatch = parser.parse_args(), random.Random(0), Stopwatch()
    records = (record_of(index, args.prompt_tokens, chance) for index in range(args.records))
    dataset = build_dataset(records, MODELS)
    with tempfile.TemporaryDirectory() as scratch:
        encoder = build_deberta(Path(scratch, "encoder"), TINY if args.tiny else LARGE, WORDS)
        recipe = Recipe(str(encoder), epochs=2)
        config = PoolConfig(models=[{"name": name, "url": "http://127.0.0.1:1/v1"} for name in MODELS])
        write_router(Path(scratch, "router"), train_router(dataset, config, {}, recipe, stopwatch))
        router = load_router(Path(scratch, "router"), config, dict.fromkeys(MODELS, prior_forecast(0.5, 256)))

    step_s, figures = stopwatch.seconds_a_step("Fine-tuning"), router.trained.manifest.validation
    if torch.cuda.is_available():
        print(
            f"{torch.cuda.get_device_name()}, peak memory {torch.cuda.max_memory_allocated() / 2**30:.1f} GiB"
        )
    print(
        f"Held out: a constant choice {figures.constant_quality:.2f}, routed {figures.routed_quality:.2f}\n"
    )
    print("| Work | Time | Prompts a second |\n|---|--:|--:|")
    size = recipe.batch_size
    work = f"Fine-tune, {size} prompts of about {args.prompt_tokens} tokens"
    print(f"| {work} | {1e3 * step_s:.0f} ms | {size / step_s:.0f} |")
    for num_tokens, num_at_once in ((128, 1), (512, 1), (128, 32), (512, 32)):
        print(await inference_row(router, num_tokens, num_at_once), flush=True)
    await router.close()


if __name__ == "__main__":
    asyncio.run(main())
