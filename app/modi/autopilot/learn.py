"""Trains a workload's router on its samples, in another process, and puts it in service if it saves."""

import asyncio
import os
import re
import secrets
import shutil
import tempfile
import time
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, closing, suppress
from pathlib import Path
from statistics import fmean
from typing import NamedTuple

import anyio
from anyio import to_process
from sqlalchemy import Connection

from modi.answers.final import final_answer
from modi.config import PoolConfig
from modi.data.pairwise import AS_GOOD, PREFIX
from modi.data.records import Record
from modi.errors import DatabaseUnavailableError, ModiError
from modi.pool import Pool
from modi.request import Target
from modi.routing.folder import TrainedRouter, read_router
from modi.routing.recipe import Recipe
from modi.routing.table import ONE_MODEL
from modi.runtime.background import repeat, running
from modi.server.store import captures, routers, schema, workloads
from modi.server.store.captures import Sample
from modi.server.store.database import Database
from modi.server.store.workloads import Fit, Workload

MIN_SAMPLES = 100
RETRAINING_GROWTH = 0.4
LEASE_S = 20.0
MAX_TRAINING_S = 3600


class Trained(NamedTuple):
    fit: Fit
    archive: bytes | None = None  # of a router that is worth serving


def is_due(workload: Workload) -> bool:
    audit, known = workload.audit, workload.fit.num_samples if workload.fit else 0
    return audit.num_samples >= MIN_SAMPLES and audit.num_new >= RETRAINING_GROWTH * max(known, MIN_SAMPLES)


@asynccontextmanager
async def training_lease(database: Database) -> AsyncIterator[bool]:
    """Yields whether this process may train. Of all that share the database, one at a time may."""
    trainer = secrets.token_hex(8)

    async def renew() -> None:
        await asyncio.sleep(LEASE_S / 4)
        await database.run(workloads.lease_training, trainer, LEASE_S)

    if not await database.run(workloads.lease_training, trainer, LEASE_S):
        yield False
        return
    try:
        async with running(repeat(renew, 0)):
            yield True
    finally:
        with suppress(DatabaseUnavailableError), anyio.move_on_after(1):
            await database.run(workloads.lease_training, trainer, 0)


async def train(
    config: PoolConfig, workload: Workload, has_judge: bool, recipe: Recipe | None = None
) -> Trained:
    """`config` must name its baseline. The other process reads the samples itself, and writes nothing."""
    try:
        with anyio.fail_after(MAX_TRAINING_S):
            return await to_process.run_sync(_train, config, workload, has_judge, recipe, cancellable=True)
    except DatabaseUnavailableError:
        raise
    except Exception as error:  # it is shown, and tried again when there are more samples
        cause = error.message if isinstance(error, ModiError) else f"it ended with {type(error).__name__}"
        return Trained(Fit(num_samples=workload.audit.num_samples, problem=cause))


def promote(
    connection: Connection, workload: Workload, trained: Trained, at: float, by_autopilot: bool = False
) -> int | None:
    """The router's number. A later fit knows more, so it replaces an earlier one that saved more."""
    fit, archive = trained
    audit = workload.audit.model_copy(update={"num_new": 0})
    if fit.problem and workload.fit:  # the router in service, if any, stays
        fit = workload.fit.model_copy(update={"problem": fit.problem})
    breach = None if archive else workload.breach
    changes = {"fit": fit, "audit": audit, "trained_to": audit.latest, "breach": breach}
    if not workloads.change(connection, workload, changes) or fit.problem:
        return None
    if archive is None:
        routers.withdraw(connection, workload.id)
        return None
    figures = {"new": routers.Figures(quality=1 - fit.loss, cost=fit.cost)}
    report = routers.Report(figures=figures, by_autopilot=by_autopilot)
    return routers.promote(connection, workload.id, archive, report, at)


def named_baseline(pool: Pool) -> PoolConfig:
    return pool.config.model_copy(update={"baseline_model": pool.baseline.name})


def labelled_records(
    connection: Connection, config: PoolConfig, workload: Workload, has_judge: bool = False
) -> list[Record]:
    """The earliest first, without the answers of models that have since been replaced."""
    ids, baseline = {model.name: model.model_id for model in config.models}, config.baseline_model or ""
    is_current = schema.captures.c.expires_at > time.time()
    records = []
    for sample in reversed(captures.read(connection, captures.is_evidence_of(workload), is_current)):
        record = with_feedback(sample, config.answer_pattern)
        ids_then = getattr(record, "model_ids", None) or ids
        record.candidates = [a for a in record.candidates if ids_then.get(a.model) == ids.get(a.model)]
        is_comparable = record.metric == PREFIX + baseline and record.answer_of(baseline)
        if is_comparable and (sample.is_labelled or not has_judge):
            records.append(record)
    return records


def with_feedback(sample: Sample, pattern: re.Pattern[str] | None) -> Record:
    """Answers that agree with the served one take its feedback; those that contradict it, the rest."""
    answers, served, feedback = sample.record.candidates, sample.served.content, sample.feedback
    if feedback is None:
        return sample.record
    final = final_answer(served, pattern)
    same = [
        a for a in answers if a.content == served or (final and final == final_answer(a.content, pattern))
    ]
    is_like_baseline = any((a.score, a.settled_by) == (AS_GOOD, "agreement") for a in same)
    for answer in answers:
        if answer in same or (is_like_baseline and answer.score == AS_GOOD):
            answer.score = feedback
        elif answer.settled_by == "agreement" and final:
            answer.score = min(answer.score or 0.0, 1 - feedback)
        elif is_like_baseline:
            answer.score = min(answer.score or 0.0, AS_GOOD)
    return sample.record


def _train(config: PoolConfig, workload: Workload, has_judge: bool, recipe: Recipe | None) -> Trained:
    os.nice(max(0, 10 - os.nice(0)))  # requests come first, also while the imports run
    from modi.routing.training.train import QUICK_RECIPE, expected_saving, fit_router

    allowed = workload.audit.allowed_loss
    target = None if allowed is None else Target(quality_loss=min(max(allowed, 0), 1))
    with closing(Database.of(config)) as database:
        records = database.call(labelled_records, config, workload, has_judge)
        if len(records) < MIN_SAMPLES:
            cause = f"{len(records)} samples are of the pool as it is now, and {MIN_SAMPLES} must be"
            return Trained(Fit(num_samples=len(records), problem=cause))
        shared = database.call(_shared_router, config, workload)
    with tempfile.TemporaryDirectory(prefix="modi-learn-") as scratch:
        folder, loss = Path(scratch, "router"), target.quality_loss if target else None
        router = fit_router(records, config, folder, recipe or QUICK_RECIPE)
        whole, streamed = (expected_saving(router, config, target, each) for each in ("auto", ONE_MODEL))
        if not (whole and streamed):
            return Trained(
                Fit(num_samples=len(records), problem="too few samples have a second model's answer")
            )
        share = fmean(bool(getattr(record, "one_model", False)) for record in records)
        fit = Fit(
            num_samples=len(records),
            cost=share * streamed.cost + (1 - share) * whole.cost,
            loss=share * streamed.loss + (1 - share) * whole.loss,
            best_cost=_best_cost(router, config, loss or 0.0, share),
            unsettled=fmean(not all(each.settled_by for each in record.candidates) for record in records),
        )
        of_shared = expected_saving(shared, config, target) if shared else None
        if fit.cost >= min(1.0, of_shared.cost if of_shared else 1.0):
            return Trained(fit)
        return Trained(fit, Path(shutil.make_archive(f"{scratch}/archive", "zip", folder)).read_bytes())


def _shared_router(connection: Connection, config: PoolConfig, workload: Workload) -> TrainedRouter | None:
    """The router for all traffic that would serve this workload if it had none of its own."""
    if workload.num_fallbacks:
        return None
    if promotion := routers.in_service(connection).get(routers.SHARED):
        return routers.read(connection, promotion.number)
    return read_router(config.router) if config.router else None


def _best_cost(router: TrainedRouter, config: PoolConfig, allowed: float, streamed_share: float) -> float:
    """The cheapest point whose loss is within one standard error of what is allowed."""
    table = next(iter(router.tables.values()))
    model, best = table.index[config.baseline_model or ""], 0.0
    for policy, share in ((ONE_MODEL, streamed_share), ("auto", 1 - streamed_share)):
        curve = table.curve(policy, config.max_stages)
        may_hold = table.quality[model] - curve.quality - curve.error[:, model] <= allowed
        best += share * (curve.cost[may_hold] / (table.cost[model] or 1)).min(initial=1.0)
    return best
