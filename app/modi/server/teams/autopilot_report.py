"""What autopilot shows: `/autopilot`, `/quality` and its metrics."""

import time
from collections import defaultdict
from collections.abc import Iterator
from typing import Any, get_args

from sqlalchemy import Connection, func, select

from modi.autopilot import guard
from modi.autopilot.learn import MIN_SAMPLES
from modi.autopilot.pilot import Autopilot
from modi.autopilot.sample import is_learning
from modi.core.periods import DAY_S
from modi.reply import Spend
from modi.server.store import captures, routers, schema, views, workloads
from modi.server.store.records import in_period
from modi.server.store.workloads import Audit, Workload
from modi.server.telemetry.metrics import Reading

QUALITY_DAYS = 7


def status(pilot: Autopilot, key: str | None, usage: views.UsageReport) -> views.AutopilotStatus:
    """`usage` is by key and workload."""
    sums = {(row["key"], row["workload"]): row for row in usage.rows}
    shown = [
        _workload_status(pilot, workload, sums.get(workload.id) or dict.fromkeys(usage.total, 0))
        for workload in pilot.workloads.values()
        if key in (None, workload.key)
    ]
    return views.AutopilotStatus(
        mode=pilot.mode,
        busy=pilot.is_busy,
        judge=pilot.judge,
        skipped=sum(pilot.skipped.values()),
        since=usage.since,
        until=usage.until,
        workloads=shown,
    )


def _workload_status(pilot: Autopilot, workload: Workload, sums: dict[str, Any]) -> views.WorkloadStatus:
    def spend(prefix: str) -> Spend:
        return Spend(flops=sums[f"{prefix}flops"], usd=sums[f"{prefix}usd"])

    state, learned, fit = _state(pilot, workload), pilot.learned_router_of(workload), workload.fit
    loss, spent = guard.loss_of(workload.audit), sums[pilot.unit] + sums[f"sampling_{pilot.unit}"]
    baseline_bill, would_save = spent + sums[f"saved_{pilot.unit}"], None
    if fit and state == "shadow":
        would_save = Spend(**{u: sums[u] * (1 - fit.cost) - sums[f"sampling_{u}"] for u in ("flops", "usd")})
    return views.WorkloadStatus(
        key=workload.key,
        workload=workload.name,
        state=state,
        reason=_reason(pilot, workload, state),
        router=learned[0].number if learned else None,
        samples=workload.audit.num_samples,
        loss=loss.get("estimate"),
        loss_low=loss.get("low"),
        loss_high=loss.get("high"),
        allowed_loss=workload.audit.allowed_loss,
        fallbacks=workload.num_fallbacks,
        requests=sums["requests"],
        used=spend(""),
        sampling=spend("sampling_"),
        saved=spend("saved_"),
        cost=spent / baseline_bill if baseline_bill > 0 else None,
        expected_cost=fit.cost if fit else None,
        would_save=would_save,
    )


def _state(pilot: Autopilot, workload: Workload) -> views.State:
    if workload.id in pilot.loaded and pilot.mode == "shadow":
        return "shadow"
    if pilot.router_for(*workload.id):
        return "routing"
    return "fallen_back" if workload.breach else "learning" if is_learning(workload) else "baseline"


def _reason(pilot: Autopilot, workload: Workload, state: views.State) -> str:
    audit, fit = workload.audit, workload.fit
    if workload.key in pilot.pool.config.opted_out_keys:
        return "Its key has `capture: false`, so it is not sampled, and has no router of its own."
    if pilot.is_too_small(workload):
        return (
            "It has too few requests to learn from within `keep_days` at this `spend`, so it is not sampled."
        )
    if audit.waiting:
        return f"{len(audit.waiting)} samples wait for the judge, which failed or ran out of quota."
    if fit and fit.problem:
        return f"Training failed: {fit.problem}."
    if state == "fallen_back":
        until = f"until new samples show a safe saving; it has {audit.num_samples:,}"
        return f"Its answers fell below the promise, so the baseline answers {until}."
    if fit is None and audit.num_samples < MIN_SAMPLES:
        return f"It has {audit.num_samples} of the {MIN_SAMPLES} samples that training needs."
    if fit is None:
        is_on = pilot.pool.config.autopilot
        return "It is about to be trained." if is_on else "Run `modi learn` to train on its samples."
    if state == "shadow":
        return f"In shadow mode the baseline answers; a router would cost {fit.cost:.0%} of that."
    if fit.unsettled > (audit.allowed_loss or 0):
        cure = "name another `judge`" if pilot.judge else "give `modi learn` a --judge"
        return f"{fit.unsettled:.0%} of its samples lack a verdict, which counts as a loss; {cure}."
    if is_learning(workload):
        hope = f"; more may bring its cost to {fit.best_cost:.0%}" if fit.best_cost < fit.cost - 0.01 else ""
        choice = "a still cheaper choice" if state == "routing" else "a cheaper choice"
        return f"{fit.num_samples:,} samples are too few to show that {choice} is safe{hope}."
    return "Any cheaper choice of models would lose more quality than is allowed."


def quality(connection: Connection, asked: views.WorkloadFilter) -> views.Quality:
    """By default since the key's routers last changed, so that the figure is that of those in service."""

    def is_visible(key: str, name: str) -> bool:
        return asked.key in (None, key) and asked.workload in (None, name)

    changes = [
        each.rolled_back_at or each.promoted_at
        for each in routers.history(connection)
        if each.key == each.workload == schema.EVERY or is_visible(each.key, each.workload)
    ]
    start = 0 if asked.since or asked.until else max([time.time() - QUALITY_DAYS * DAY_S, *changes])
    is_sample = in_period(schema.captures, asked, start)
    is_scored = in_period(schema.requests, asked, start) & schema.requests.c.score.is_not(None)
    if asked.key is not None:
        is_sample &= schema.captures.c.key == asked.key
        is_scored &= schema.requests.c.key == asked.key
    if asked.workload:
        is_sample &= captures.is_in(asked.workload)
        is_scored &= schema.requests.c.workload == asked.workload
    outcomes = captures.outcomes(connection, is_sample, guard.MAX_AUDITED)
    scored = select(schema.requests.c.score).where(is_scored).order_by(schema.requests.c.record_id.desc())
    scores = scored.limit(guard.MAX_AUDITED).subquery()
    num_scores, mean_score = connection.execute(select(func.count(), func.avg(scores.c.score))).one()
    audits = [each.audit for each in workloads.read_all(connection).values() if is_visible(*each.id)]
    audit = guard.tally(outcomes)
    agreement = _agreement(audit)
    return views.Quality(
        samples=audit.num_audited,
        unjudged=len(outcomes) - audit.num_audited,
        agreement=agreement.get("estimate"),
        low=agreement.get("low"),
        high=agreement.get("high"),
        target=_target(audit),
        below_target=any(map(guard.is_below_target, audits)),
        feedback=views.FeedbackSummary(samples=num_scores, mean=mean_score),
    )


def _agreement(audit: Audit) -> dict[str, float]:
    opposite = {"estimate": "estimate", "low": "high", "high": "low"}
    return {opposite[bound]: min(1.0, 1 - loss) for bound, loss in guard.loss_of(audit).items()}


def _target(audit: Audit) -> float | None:
    return None if audit.allowed_loss is None else 1 - audit.allowed_loss


def readings(pilot: Autopilot) -> Iterator[Reading]:
    """Workloads are bounded in number, so these labels are."""
    by_key = defaultdict(list)
    for workload in list(pilot.workloads.values()):
        audit, state = workload.audit, _state(pilot, workload)
        labels = {"key": workload.key, "workload": workload.name}
        by_key[workload.key].append(audit)
        for each in get_args(views.State):
            yield "workload_state", "1 for the state that it is in.", state == each, labels | {"state": each}
        for bound, loss in guard.loss_of(audit).items():
            yield "workload_loss", "Quality lost against the baseline.", loss, labels | {"bound": bound}
        yield "workload_allowed_loss", "The loss that its requests allow.", audit.allowed_loss, labels
        yield "workload_samples", "Samples that training would use.", audit.num_samples, labels
    for key, audits in by_key.items():
        audit, labels = _pooled(audits), {"key": key}
        for bound, share in _agreement(audit).items():
            meaning = "Served answers no worse than the baseline's."
            yield "live_agreement", meaning, share, labels | {"bound": bound}
        yield "live_agreement_target", "The agreement that was asked for.", _target(audit), labels
        yield "live_agreement_samples", "The samples that it rests on.", audit.num_audited, labels
    latest = max((promotion.number for promotion, _ in list(pilot.loaded.values())), default=0)
    yield "learned_router", "The number of the latest one loaded; 0 for none.", latest, {}
    for reason, count in pilot.skipped.items():
        yield "samples_skipped_total", "Samples drawn and not taken.", count, {"reason": reason}


def _pooled(audits: list[Audit]) -> Audit:
    promised = [(each.allowed_loss, each.num_audited) for each in audits if each.allowed_loss is not None]
    num_promised = sum(count for _, count in promised)
    return Audit(
        num_audited=sum(each.num_audited for each in audits),
        num_worse=sum(each.num_worse for each in audits),
        num_better=sum(each.num_better for each in audits),
        allowed_loss=sum(loss * count for loss, count in promised) / num_promised if num_promised else None,
    )
