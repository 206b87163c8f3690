"""Replays later requests through the engine, with a new router and with the current one."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from modi.bench.cases import Cases
from modi.bench.replay import column, open_replayer
from modi.bench.settings import DEFAULT, Setting
from modi.budget.cost import Unit
from modi.config import PoolConfig
from modi.learning.decision import Results
from modi.routing.folder import TrainedRouter
from modi.runtime.progress import Reporter


@dataclass(frozen=True, slots=True)
class Trial:
    unit: Unit
    baseline: Results
    current: Results
    new: Results


async def run_trial(
    cases: Cases,
    config: PoolConfig,
    baseline: str,
    routers: Sequence[TrainedRouter | None],
    reporter: Reporter,
) -> Trial:
    """`routers` are the current one and the new one. Requests name no budget or target."""
    advance, results = reporter.task("Comparing", len(routers) * len(cases.records)), []
    for router in routers:
        async with open_replayer(config, router, cases) as replayer:
            outcomes, unit = await replayer.replay(cases.records, [DEFAULT], advance), replayer.unit
        results.append(_results(outcomes[DEFAULT], unit))
    return Trial(unit, _results(outcomes[Setting(policy="model", model=baseline)], unit), *results)


def _results(outcomes: np.ndarray, unit: Unit) -> Results:
    """No answer, or a cut one, scores 0."""
    return Results(np.nan_to_num(column(outcomes, "score")), column(outcomes, unit))
