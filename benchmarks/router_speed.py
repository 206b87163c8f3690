"""Training time and memory, and what a router adds to a request: python -m benchmarks.router_speed

`--records 100000` tries a large set. The records are made up, with 11 answers of about 150 words each.
"""

import argparse
import asyncio
import random
import resource
import statistics
import time
from collections.abc import Iterator

from modi.budget.cost import CostModel
from modi.budget.limits import Limit
from modi.core.answer import Answer, Usage
from modi.core.conversation import Conversation
from modi.data.records import Record, RecordedAnswer
from modi.routing.auto import plan_auto
from modi.routing.options import ModelOption, prior_forecast, prior_quality
from modi.routing.plan import PolicyInput
from modi.routing.recipe import Recipe
from modi.routing.router import Router
from modi.routing.targets import Aim
from modi.routing.training.dataset import build_dataset
from modi.routing.training.train import train_router
from modi.runtime import threads
from modi.runtime.progress import Reporter

SIZES = {f"model-{index}": size * 1e9 for index, size in enumerate((2, 4, 7, 7, 8, 8, 9, 27, 34, 70, 72))}
WORDS = "river stone light number market garden history engine poem winter cloud paper music city".split()  # noqa: SIM905


def text_of(num_words: int, chance: random.Random) -> str:
    return " ".join(chance.choices(WORDS, k=num_words))


def made_up_records(count: int, num_prompt_words: int, chance: random.Random) -> Iterator[Record]:
    for index in range(count):
        answers, prompt = [], text_of(num_prompt_words, chance)
        ease = 1.3 if prompt.count("river") > prompt.count("stone") else 0.7  # for the encoder to find
        for name, size in SIZES.items():
            is_right, num_words = chance.random() < ease * prior_quality(size), chance.randint(100, 200)
            text = f"{text_of(num_words, chance)}. The answer is {0 if is_right else chance.randint(1, 9)}."
            answers.append(RecordedAnswer(model=name, text=text, score=is_right, completion_tokens=num_words))
        yield Record(id=str(index), prompt=prompt, candidates=answers)


async def request_ms(router: Router, num_words: int, chance: random.Random) -> tuple[float, float, float]:
    """The time to predict, to plan the first stage, and to score three answers."""
    limit = Limit("flops", chance.uniform(0.1, 1) * sum(SIZES.values()) * 2 * (num_words + 150))
    messages = Conversation.of_prompt(text_of(num_words, chance))
    answers = [
        Answer(name, text_of(150, chance), Usage(0, 150), quality=0.5, final="1") for name in list(SIZES)[:3]
    ]
    started = time.perf_counter()
    prediction = await router.predict(messages).run()
    predicted = time.perf_counter()
    options = [
        ModelOption(name, CostModel(SIZES[name]), each, num_words, num_words, 16, 4096, limit=limit)
        for name, each in prediction.forecasts.items()
    ]
    playbook = router.tables["flops"]
    plan_auto(
        PolicyInput(prediction, options, limit.amount, (), 4, aim=Aim(settings=(0.1,)), playbook=playbook)
    )
    planned = time.perf_counter()
    await router.score(messages, prediction, answers).run()
    return 1e3 * (predicted - started), 1e3 * (planned - predicted), 1e3 * (time.perf_counter() - planned)


async def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--records", type=int, default=3000)
    parser.add_argument("--prompt-words", type=int, default=100)
    options, chance, started = parser.parse_args(), random.Random(0), time.perf_counter()
    dataset = build_dataset(made_up_records(options.records, options.prompt_words, chance), list(SIZES))
    costs = {name: CostModel(size) for name, size in SIZES.items()}
    trained = await threads.load(
        train_router, dataset, Recipe(freeze_encoder=True), Reporter(), {"flops": costs}
    )
    peak_mb = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1e3
    print(f"{options.records:,} records: {time.perf_counter() - started:.0f} s to train, {peak_mb:.0f} MB\n")

    router = Router(trained, dict.fromkeys(SIZES, prior_forecast(0.5, 256)), None)
    print("| Prompt, words | Predict, ms | Plan, ms | Score three answers, ms |\n|--:|--:|--:|--:|")
    for num_words in (20, 120, 5000):
        runs = [await request_ms(router, num_words, chance) for _ in range(50)]
        medians = [f"{statistics.median(step):.2f}" for step in zip(*runs, strict=True)]
        print(f"| {num_words} | {' | '.join(medians)} |")
    await router.close()


if __name__ == "__main__":
    asyncio.run(main())
