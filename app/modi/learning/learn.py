"""From captured requests to a promoted router."""

import tempfile
import time
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from pydantic import BaseModel

from modi.config import PoolConfig
from modi.data.client import AskSettings, open_clients
from modi.data.records import Record, record_line
from modi.data.score import ask_judge, load_scorer
from modi.data.scorers import Scorer
from modi.learning import labels
from modi.learning.decision import decide
from modi.learning.split import MIN_TRIAL_RECORDS, split
from modi.learning.trial import run_trial
from modi.pool import baseline_name
from modi.routing.folder import TrainedRouter, read_router
from modi.routing.recipe import Recipe
from modi.routing.training import fit_router
from modi.runtime.progress import Reporter
from modi.server.store import captures, routers
from modi.server.store.database import Database

MAX_CAPTURES = 50_000


class Figures(BaseModel):
    quality: float
    cost: float  # as a share of the baseline's


class Report(BaseModel):
    promote: bool
    reason: str
    baseline: str = ""
    metric: str = ""
    num_trained_on: int = 0
    num_tried_on: int = 0
    figures: dict[str, Figures] = {}  # of `baseline`, `current` and `new`
    number: int | None = None  # if it was promoted


@dataclass(frozen=True, slots=True)
class Learner:
    config: PoolConfig
    database: Database
    reporter: Reporter

    async def learn(self, recipe: Recipe, judge: str | None = None, dry_run: bool = False) -> Report:
        config, baseline = self.config, baseline_name(self.config)
        records = await self.labelled_records(judge)
        with tempfile.TemporaryDirectory(prefix="modi-learn-") as scratch:
            promotion = self.database.call(routers.in_service)
            current = self._current_router(promotion, Path(scratch, "current"))
            known = set(current.trained_on.tolist()) if current else set()
            earlier, cases = split(records, [model.name for model in config.models], known)
            if len(cases.records) < MIN_TRIAL_RECORDS or baseline not in cases.models:
                return Report(promote=False, reason=_too_few(len(records), len(cases.records)))
            new = fit_router(earlier, config, None, Path(scratch, "new"), recipe, self.reporter).router
            trial = await run_trial(cases, config, baseline, [current, new], self.reporter)
            decision, whole = (
                decide(trial.new, trial.current, trial.baseline, config.usual_target),
                trial.baseline,
            )
            report = Report(
                **decision._asdict(),
                baseline=baseline,
                metric=records[0].metric or "",
                num_trained_on=len(earlier),
                num_tried_on=len(cases.records),
                figures={
                    name: Figures(quality=each.quality.mean(), cost=each.cost.sum() / (whole.cost.sum() or 1))
                    for name, each in (("baseline", whole), ("current", trial.current), ("new", trial.new))
                },
            )
            if report.promote and not dry_run:
                folder = Path(scratch, "new")
                report.number = self.database.call(
                    routers.promote, folder, report.model_dump_json(), promotion
                )
            return report

    async def labelled_records(self, judge: str | None = None) -> list[Record]:
        """The earliest first. A judge's scores are stored, since they cost money."""
        config, database = self.config, self.database
        opted_out = [key.name for key in config.api_keys if not key.capture]
        examples = list(
            map(labels.Example.of, database.call(captures.latest, MAX_CAPTURES, time.time(), opted_out))
        )
        agreement = load_scorer(f"agreement:{baseline_name(config)}", None, config.answer_pattern)
        advance = self.reporter.task("Scoring", len(examples))

        def on_scored(record: Record) -> None:
            if judge:
                database.call(captures.set_record, record.id, record_line(record).decode())
            advance(1)

        async with _scorer(config, judge, agreement) as scorer:
            await labels.score(examples, scorer, on_scored)
        for example in examples:
            await labels.apply_feedback(example, agreement, by_agreement=not judge)
        return [each.record for each in examples if any(a.score is not None for a in each.record.candidates)]

    def _current_router(self, promotion: routers.Promotion | None, scratch: Path) -> TrainedRouter | None:
        if promotion:
            self.database.call(routers.unpack, promotion.number, scratch)
            return read_router(scratch)
        folder = self.config.router
        return read_router(folder) if folder and folder.exists() else None


@asynccontextmanager
async def _scorer(config: PoolConfig, judge: str | None, agreement: Scorer) -> AsyncIterator[Scorer]:
    if judge is None:
        yield agreement
        return
    async with open_clients(config, [judge], AskSettings(options={"temperature": 0})) as (client,):
        yield load_scorer("judge", partial(ask_judge, client))


def _too_few(num_records: int, num_unseen: int) -> str:
    return (
        f"{num_records:,} requests are captured, and {num_unseen} of the latest quarter have a new prompt "
        f"and every model's answer; {MIN_TRIAL_RECORDS} must. Wait, or raise capture's `share` or `quotas`"
    )
