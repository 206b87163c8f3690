"""Measures every policy on recorded answers."""

from collections.abc import AsyncIterator, Sequence
from contextlib import asynccontextmanager, nullcontext
from pathlib import Path
from typing import NamedTuple

import numpy as np

from modi.bench.cases import Cases, choose_cases
from modi.bench.neighbours import neighbours_scores, picks_within
from modi.bench.replay import open_replayer
from modi.bench.report import Basis, BenchReport, make_report
from modi.bench.settings import Setting, live_settings, settings_for
from modi.config import PoolConfig
from modi.data.records import read_records
from modi.data.score import Scoring, named_scorer
from modi.data.scorers import TextScorer
from modi.errors import InputError, prefixed
from modi.routing.folder import read_router
from modi.routing.training.dataset import scale_of
from modi.runtime.progress import Reporter


class LiveFusion(NamedTuple):
    scorer: str | None = None  # default: the records' own metric
    judge: str | None = None


async def run_bench(
    path: Path,
    config: PoolConfig,
    fractions: Sequence[float],
    costs: Sequence[float],
    max_records: int,
    reporter: Reporter,
    live: LiveFusion | None = None,
) -> BenchReport:
    if not all(1e-6 <= fraction <= 1e6 for fraction in fractions):
        raise InputError("--fraction must be above zero, such as 0.2")
    if not all(1e-6 <= cost <= 1e6 for cost in costs):
        raise InputError("--cost must be above zero, such as 0.5")
    trained = read_router(config.router) if config.router else None
    trained_on = set(trained.trained_on.tolist()) if trained else set()
    cases = choose_cases(read_records(path), [model.name for model in config.models], trained_on, max_records)
    notes = cases.notes if trained else [*cases.notes, "No router is set, so the pool's priors choose."]
    if not live and (config.fuser or config.synthesizer):
        notes.append("Answers are picked, not rewritten, and fractions leave fusing out; see --live-fusion.")

    scale = scale_of(cases.scores, {record.metric for record in cases.records if record.metric})
    if trained and scale.metric and trained.manifest.scale.metric == scale.metric:
        scale = trained.manifest.scale
    scoring = _open_scorer(live, cases, scale.metric, config) if live else nullcontext()
    async with scoring as scorer, open_replayer(config, trained, cases, scorer) as replayer:
        pool = replayer.picking.pool
        if unsized := [name for name in cases.models if not pool.members[name].cost.params]:
            notes.append(f"No fraction budget is tried, since `params` is unknown for {', '.join(unsized)}.")
            fractions = []
        curves = [policy for table in trained.tables.values() for policy in table.curves] if trained else []
        settings = settings_for(fractions, costs, curves)
        settings += live_settings(config, bool(fractions)) if live else []
        outcomes = await replayer.replay(cases.records, settings, reporter)
    basis = Basis(replayer.unit, pool.baseline.name, scale)
    if trained and (encoder := trained.predictor.encoder):
        quality = basis.quality(neighbours_scores(read_records(path), cases, encoder, reporter))
        alone = np.column_stack([outcomes[Setting(policy="model", model=name)] for name in cases.models])
        for cost in sorted(set(costs)):
            picks = picks_within(cost, quality, alone[basis.unit], cases.models.index(basis.baseline))
            outcomes[Setting(policy="nearest-neighbour", cost=cost)] = alone[np.arange(len(alone)), picks]
    return make_report(outcomes, [record.source for record in cases.records], basis, notes)


@asynccontextmanager
async def _open_scorer(
    live: LiveFusion, cases: Cases, metric: str | None, pool: PoolConfig
) -> AsyncIterator[TextScorer]:
    """The scorer of fusers' text, which must be the one that scored the records."""
    if not (name := named_scorer(live.scorer, live.judge, cases.records, pool)):
        raise InputError("--live-fusion must score new text as the records were scored; name that --scorer")
    async with Scoring(pool, name, live.judge).open() as scorer:
        if metric and scorer.metric != metric:
            raise InputError(
                f"the records were scored by {metric}, which cannot be compared with {scorer.metric}"
            )
        for record in cases.records:
            with prefixed(f"record {record.id}: "):
                scorer.reference_in(record)
        yield scorer
