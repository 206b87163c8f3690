"""Planning on large pools, start-up time and memory: python -m benchmarks.overhead"""

import random
import statistics
import subprocess
import sys
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path

import httpx2
import psutil

from benchmarks.load import processes
from modi.core.cost import CostModel
from modi.core.ledger import Limit
from modi.routing.options import Forecast, Length, ModelOption, Prediction, prior_quality
from modi.routing.plan import Policy, PolicyInput
from modi.routing.policies import POLICIES

NUM_POOLS = 200


def milliseconds(work: Callable[[], object]) -> float:
    started = time.perf_counter()
    work()
    return 1e3 * (time.perf_counter() - started)


def plan(policy: Policy, costs: list[CostModel], prediction: Prediction, limit: Limit) -> None:
    options = [
        ModelOption(name, cost, forecast, 100, 100, 16, 8192, limit=limit)
        for cost, (name, forecast) in zip(costs, prediction.forecasts.items(), strict=True)
    ]
    policy.plan(PolicyInput(prediction, options, limit.amount, stages_left=4))


def planning_ms(policy: Policy, num_models: int) -> list[float]:
    """Pricing and planning on random pools whose quality follows size, which is the knapsack's hard case."""
    rng, times = random.Random(0), []
    for _ in range(NUM_POOLS):
        costs = [CostModel(10 ** rng.uniform(9, 10.9), 32, 4096) for _ in range(num_models)]
        forecasts = {
            str(index): Forecast(
                prior_quality(cost.params) + rng.uniform(-0.1, 0.1), Length(rng.uniform(100, 400))
            )
            for index, cost in enumerate(costs)
        }
        limit = Limit("flops", rng.uniform(0.1, 1) * sum(cost.of(100, 256).flops for cost in costs))
        times.append(
            milliseconds(partial(plan, policy, costs, Prediction(forecasts, from_router=True), limit))
        )
    return times


def service_mb() -> float:
    with (
        processes.worker() as worker,
        processes.modi({"models": processes.three_models(f"{worker.url}/v1")}) as service,
        httpx2.Client(base_url=service.url, trust_env=False) as client,
    ):
        for _ in range(500):
            client.post("/generate", json={"prompt": "Why?", "policy": "knapsack"}).raise_for_status()
        return psutil.Process(service.process.pid).memory_info().rss / 1e6


def main() -> None:
    print("| Policy | 11 models, ms (median / 95th) | 100 models, ms (median / 95th) |\n|---|--:|--:|")
    # `router_speed` times the policies that follow a trained table.
    for name, policy in ((name, each) for name, each in POLICIES.items() if not each.takes_target):
        runs = [planning_ms(policy, num_models) for num_models in (11, 100)]
        cells = [f"{statistics.median(run):.2f} / {statistics.quantiles(run, n=20)[-1]:.2f}" for run in runs]
        print(f"| `{name}` | {' | '.join(cells)} |")
    command = [Path(sys.executable).with_name("modi"), "--help"]
    help_ms = statistics.median(milliseconds(partial(subprocess.check_output, command)) for _ in range(9))
    print(f"\n`modi --help`: {help_ms / 1e3:.2f} s")
    print(f"A service of remote models, after 500 requests: {service_mb():.0f} MB")


if __name__ == "__main__":
    main()
