"""`modi learn`: autopilot's own steps, taken once for every workload."""

import time

from sqlalchemy import Connection, select

from modi.autopilot import guard, learn
from modi.autopilot.calls import Calls
from modi.autopilot.label import label_stored
from modi.autopilot.pilot import MAX_SAMPLES_AT_ONCE, judge_of
from modi.config import PoolConfig
from modi.data.client import run_all
from modi.data.records import Record
from modi.engine.caller import new_request_id
from modi.ensemble import Ensemble
from modi.errors import ModiError
from modi.pool import open_pool
from modi.quotas.keeper import QuotaKeeper
from modi.routing.recipe import Recipe
from modi.runtime.background import repeat, running
from modi.runtime.progress import Reporter
from modi.server.store import captures, records, schema, workloads
from modi.server.store.database import Database
from modi.server.store.workloads import OTHER, Workload

# The training is None with too few samples, and the router's number None unless it was promoted.
Result = tuple[Workload, learn.Trained | None, int | None]


async def learn_all(
    config: PoolConfig, database: Database, reporter: Reporter, recipe: Recipe, dry_run: bool
) -> list[Result]:
    async with learn.training_lease(database) as may_train:
        if not may_train:
            raise ModiError("Another process is training on this database; try again in a minute.")
        found, results = database.call(_workloads, config), []
        config, has_judge = await _label(config, database, reporter, found)
        advance, at = reporter.task("Training", len(found)), time.time()
        for workload in found:
            await database.run(guard.review, workload, has_judge)
        for workload in database.call(_workloads, config):
            trained = number = None
            if workload.audit.num_samples >= learn.MIN_SAMPLES:
                trained = await learn.train(config, workload, has_judge, recipe)
            if trained and not dry_run:
                number = await database.run(learn.promote, workload, trained, at)
            results.append((workload, trained, number))
            advance(1)
        return results


async def all_samples(config: PoolConfig, database: Database, reporter: Reporter) -> list[Record]:
    """Every sample, labelled, also those from before a fall back; the earliest first."""
    found = [each._replace(evidence_after="") for each in database.call(_workloads, config)]
    config, _ = await _label(config, database, reporter, found)
    samples = (each for workload in found for each in database.call(learn.labelled_records, config, workload))
    return sorted(samples, key=lambda record: record.id)


def _workloads(connection: Connection, config: PoolConfig) -> list[Workload]:
    sampled_keys = connection.scalars(select(schema.captures.c.key).distinct())
    workloads.add(connection, [(key, OTHER) for key in sampled_keys])
    return [each for each in workloads.read_all(connection).values() if each.key not in config.opted_out_keys]


async def _label(
    config: PoolConfig, database: Database, reporter: Reporter, found: list[Workload]
) -> tuple[PoolConfig, bool]:
    """Label what waits. Returns the pool file with its baseline named, and whether there is a judge.

    The judge's calls are held to the quotas and recorded, as the service's are. They cost money, so each
    verdict is stored as it comes.
    """
    remembered, waiting = database.call(workloads.remembered_judge), []
    for workload in found:
        outcomes = await database.run(captures.outcomes, captures.is_evidence_of(workload))
        waiting += [(workload, each.record_id) for each in outcomes if not each.is_labelled]
    keeper = QuotaKeeper(database, config.storage.hold_expiry_s)
    models_only = config.model_copy(update={"fuser": None, "ranker": None})
    async with open_pool(models_only, unloaded=_never_judges(config, remembered)) as pool:
        ensemble, judge = Ensemble(pool, keeper), judge_of(pool, remembered)
        advance, queue = reporter.task("Labelling", len(waiting)), iter(waiting)

        async def work() -> None:
            for workload, record_id in queue:
                calls = Calls(
                    ensemble,
                    lambda row, *_: database.call(records.add, [row]),
                    *workload.id,
                    new_request_id(),
                )
                await label_stored(database, record_id, calls, judge)
                advance(1)

        try:
            async with running(repeat(keeper.run, 0)):
                await run_all(work() for _ in range(MAX_SAMPLES_AT_ONCE))
        except ModiError as error:
            raise ModiError(
                f"Labelling stopped: {error.message} Run this again to go on from there."
            ) from error
        finally:
            await keeper.flush()
        return learn.named_baseline(pool), bool(judge)


def _never_judges(config: PoolConfig, remembered: str | None) -> list[str]:
    """The models that need not be started for labelling."""
    judges = {remembered}
    if config.autopilot:
        judges.add(config.autopilot.judge or config.baseline_model)
        if not any(judges):  # the baseline judges, and is known only once the pool has loaded
            return []
    return [each.name for each in config.models if each.name not in judges]
