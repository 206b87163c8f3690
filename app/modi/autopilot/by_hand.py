"""`modi learn`: autopilot's own steps, taken once for every workload."""

import time
from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

from sqlalchemy import Connection

from modi.autopilot import guard, learn
from modi.autopilot.calls import Calls, OwnCall
from modi.autopilot.label import label_stored
from modi.autopilot.pilot import MAX_SAMPLES_AT_ONCE, judge_of, named_baseline
from modi.data.client import run_all
from modi.data.records import Record
from modi.engine.caller import new_request_id
from modi.ensemble import Ensemble
from modi.errors import ModiError
from modi.routing.recipe import Recipe
from modi.runtime.progress import Reporter
from modi.server.store import captures, workloads
from modi.server.store.database import Database
from modi.server.store.workloads import OTHER, Workload


class LearningResult(NamedTuple):
    workload: Workload
    trained: learn.Trained | None  # None with too few samples
    number: int | None = None  # of the router, if it was promoted


@dataclass(frozen=True, slots=True)
class Learner:
    ensemble: Ensemble
    database: Database
    on_bill: Callable[[OwnCall], None]
    reporter: Reporter

    async def learn(self, recipe: Recipe, dry_run: bool) -> list[LearningResult]:
        async with learn.training_lease(self.database) as may_train:
            if not may_train:
                raise ModiError("Another process is training on this database; try again in a minute.")
            has_judge, results, at = await self._label(await self._workloads()), [], time.time()
            for workload in await self._workloads():
                await self.database.run(guard.review, workload, has_judge)
            found = await self._workloads()
            advance = self.reporter.task("Training", len(found))
            for workload in found:
                trained = number = None
                if workload.audit.num_samples >= learn.MIN_SAMPLES:
                    trained = await learn.train(
                        named_baseline(self.ensemble.pool), workload, has_judge, recipe
                    )
                if trained and not dry_run:
                    number = await self.database.run(learn.promote, workload, trained, at, by_autopilot=False)
                results.append(LearningResult(workload, trained, number))
                advance(1)
            return results

    async def records(self) -> list[Record]:
        """Every sample, also those from before a fall back; the earliest first."""
        found = [each._replace(evidence_after="") for each in await self._workloads()]
        await self._label(found)
        config, records = named_baseline(self.ensemble.pool), []
        for workload in found:
            records += await self.database.run(learn.labelled_records, config, workload, has_judge=False)
        return sorted(records, key=lambda record: record.id)

    async def _workloads(self) -> list[Workload]:
        def read(connection: Connection) -> list[Workload]:
            workloads.add(connection, [(key, OTHER) for key in captures.keys(connection)])
            return list(workloads.read_all(connection).values())

        opted_out = {key.name for key in self.ensemble.pool.config.api_keys if not key.capture}
        return [each for each in await self.database.run(read) if each.key not in opted_out]

    async def _label(self, found: list[Workload]) -> bool:
        """Returns whether there is a judge. Its verdicts are stored as they come, since they cost money."""
        judge, waiting = judge_of(self.ensemble.pool, await self.database.run(workloads.remembered_judge)), []
        for workload in found:
            outcomes = await self.database.run(captures.outcomes, workload)
            waiting += [(workload, each.record_id) for each in outcomes if not each.is_labelled]
        advance, queue = self.reporter.task("Labelling", len(waiting)), iter(waiting)

        async def work() -> None:
            for workload, record_id in queue:
                calls = Calls(self.ensemble, self.on_bill, *workload.id, new_request_id())
                await label_stored(self.database, record_id, calls, judge)
                advance(1)

        try:
            await run_all(work() for _ in range(MAX_SAMPLES_AT_ONCE))
        except ModiError as error:
            raise ModiError(
                f"Labelling stopped: {error.message} Run this again to go on from there."
            ) from error
        return bool(judge)
