"""Training time, and a router's own time in a request: python -m benchmarks.router_speed RECORDS

The records are laid out as `router_trials` says. Times are of the CPU, and medians over prompts held out.
"""

import argparse
import asyncio
import statistics
import time
from collections import defaultdict
from dataclasses import replace
from pathlib import Path

from benchmarks.router_trials import read_set
from modi.config import PoolConfig
from modi.core.conversation import Conversation
from modi.core.ledger import Limit
from modi.data.records import Record
from modi.routing.options import ModelOption, prior_forecast
from modi.routing.plan import PolicyInput
from modi.routing.policies import POLICIES
from modi.routing.recipe import SENTENCE_ENCODER
from modi.routing.router import Router
from modi.routing.table import OperatingPoint
from modi.routing.training import predictor
from modi.routing.training.train import QUICK_RECIPE, costs_by_unit, fit_router
from modi.signals import read_answer

NUM_TESTED = 200
PROMPTS = {"20 tokens": "Name a river. " * 5, "2,000 tokens": "A shop sells apples by the crate. " * 250}


def print_encoders() -> None:
    print(f"| Encoder, ms | {' | '.join(PROMPTS)} |\n|---|--:|--:|")
    for name in ("hashed", SENTENCE_ENCODER):
        encoder, times = predictor.frozen(name)[1], defaultdict(list)
        for label, prompt in list(PROMPTS.items()) * 40:
            started = time.process_time()
            encoder.encode([encoder.tokenize(prompt)])
            times[label].append(1e3 * (time.process_time() - started))
        print(f"| `{name}` | {' | '.join(f'{statistics.median(each):.2f}' for each in times.values())} |")


async def steps_of(router: Router, config: PoolConfig, record: Record):
    """Takes a request's steps, and yields each one's name when it is done."""
    unit, table = next(iter(router.tables.items()))
    conversation: Conversation = record.conversation
    answers = [read_answer(record.answer_of(name).answer(conversation)) for name in table.models[-2:]]
    costs, limit, size = costs_by_unit(config)[unit], Limit(unit, 1e30), conversation.typical_tokens
    yield None
    routed = router.read(conversation)
    prediction = await routed.predict()
    yield "Forecast"
    options = [
        ModelOption(name, costs[name], each, size, size, 16, 4096, limit=limit)
        for name, each in prediction.forecasts.items()
    ]
    for name, policy in POLICIES.items():
        curve = table.curve(name, 4) if policy.takes_target else None
        point = curve and OperatingPoint(settings=tuple(curve.settings[len(curve.cost) // 2].tolist()))
        budget = (
            limit.amount if curve else sum(each.fitting_price for each in options) / (1 + (name != "all"))
        )
        yield None
        policy.next_step(PolicyInput(prediction, options, budget, (), 4, options, point=point, table=table))
        yield f"Plan, `{name}`"
    await routed.score(answers[:1])
    yield "Score an answer"


async def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("records", type=Path)
    records, config = read_set(parser.parse_args().records)
    started = time.process_time()
    trained = fit_router(records[NUM_TESTED:], config, recipe=replace(QUICK_RECIPE, fits_baselines=True))
    took = f"{time.process_time() - started:.0f} s"
    print(f"{len(records) - NUM_TESTED:,} records of {len(config.models)} models train in {took}.\n")

    router = Router(trained, config, {each.name: prior_forecast(0.5, 256) for each in config.models})
    times = defaultdict(list)
    for record in records[:NUM_TESTED]:
        async for step in steps_of(router, config, record):
            if step:
                times[step].append(1e3 * (time.process_time() - started))
            started = time.process_time()
    print("| Step | ms |\n|---|--:|")
    print(*(f"| {step} | {statistics.median(each):.2f} |" for step, each in times.items()), "", sep="\n")
    print_encoders()


if __name__ == "__main__":
    asyncio.run(main())
