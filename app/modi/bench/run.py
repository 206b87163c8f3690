"""Measures every policy on recorded answers."""

from collections.abc import AsyncIterator, Sequence
from contextlib import asynccontextmanager
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from modi.bench.cases import Cases, choose_cases
from modi.bench.neighbours import nearest_neighbour_outcomes, neighbours_scores
from modi.bench.replay import open_replayer
from modi.bench.report import Basis, BenchReport, make_report
from modi.bench.settings import settings_for
from modi.config import PoolConfig
from modi.data.client import AskSettings, open_clients
from modi.data.records import read_records
from modi.data.score import ask_judge, is_built_in, load_scorer
from modi.data.scorers import TextScorer
from modi.errors import InputError
from modi.routing.folder import read_router
from modi.routing.training.dataset import scale_of
from modi.runtime.progress import Reporter


@dataclass(frozen=True, slots=True)
class LiveFusion:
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
    async with (
        _open_scorer(live, cases, scale.metric, config) as scorer,
        open_replayer(config, trained, cases, scorer) as replayer,
    ):
        pool = replayer.picking.pool
        if unsized := [name for name in cases.models if not pool.members[name].cost.params]:
            notes.append(f"No fraction budget is tried, since `params` is unknown for {', '.join(unsized)}.")
        curves = [policy for table in trained.tables.values() for policy in table.curves] if trained else []
        settings = settings_for([] if unsized else fractions, costs, config, curves, live is not None)
        outcomes = await replayer.replay(
            cases.records, settings, reporter.task("Replaying", len(cases.records))
        )
    basis = Basis(replayer.unit, pool.baseline.name, scale)
    if trained and trained.predictor.encoder:
        forecasts = neighbours_scores(read_records(path), cases, trained.predictor.encoder, reporter)
        outcomes |= nearest_neighbour_outcomes(forecasts, cases.models, outcomes, costs, basis)
    return make_report(outcomes, [record.source for record in cases.records], basis, notes)


@asynccontextmanager
async def _open_scorer(
    live: LiveFusion | None, cases: Cases, metric: str | None, config: PoolConfig
) -> AsyncIterator[TextScorer | None]:
    if live is None:
        yield None
    elif live.judge:
        async with open_clients(config, [live.judge], AskSettings(options={"temperature": 0})) as (client,):
            yield _checked(load_scorer("judge", partial(ask_judge, client)), cases, metric)
    elif name := live.scorer or (metric if is_built_in(metric) else None):
        yield _checked(load_scorer(name, None, config.answer_pattern), cases, metric)
    else:
        raise InputError("--live-fusion must score new text as the records were scored; name that --scorer")


def _checked(scorer: TextScorer, cases: Cases, metric: str | None) -> TextScorer:
    if metric and scorer.metric != metric:
        raise InputError(
            f"the records were scored by {metric}, which cannot be compared with {scorer.metric}"
        )
    for record in cases.records:
        try:
            scorer.check_reference(record.reference)
        except InputError as error:
            raise InputError(f"record {record.id}: {error.message}") from error
    return scorer
