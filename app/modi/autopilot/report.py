"""What autopilot shows: `/autopilot`, `/quality` and its metrics."""

import time
from collections import defaultdict
from collections.abc import Iterator, Sequence
from datetime import UTC, date, datetime
from typing import Any, get_args

from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, Metric
from sqlalchemy import Connection

from modi.autopilot import guard
from modi.autopilot.learn import MIN_SAMPLES
from modi.autopilot.pilot import Autopilot
from modi.autopilot.sample import is_learning
from modi.autopilot.status import AutopilotStatus, State, WorkloadStatus
from modi.budget.quotas import DAY_S
from modi.record_ids import first_id_at
from modi.reply import Spend
from modi.server.store import captures, routers, workloads
from modi.server.store.views import FeedbackSummary, Quality, UsageReport
from modi.server.store.workloads import Audit, Workload

QUALITY_DAYS = 7


def status(pilot: Autopilot, key: str | None, usage: UsageReport) -> AutopilotStatus:
    """`usage` is by key and workload."""
    settings, shown = pilot.config.autopilot, []
    sums: dict[Any, Any] = {(row["key"], row["workload"]): row for row in usage.rows}
    for workload in pilot.workloads.values():
        own = sums.get(workload.id) or dict.fromkeys(usage.total, 0)
        if key not in (None, workload.key):
            continue
        used, sampling, saved = (
            Spend(flops=own[f"{kind}flops"], usd=own[f"{kind}usd"]) for kind in ("", "sampling_", "saved_")
        )
        spent = getattr(used, pilot.unit) + getattr(sampling, pilot.unit)
        baseline_bill = spent + getattr(saved, pilot.unit)
        state, learned, fit = _state(pilot, workload), pilot.learned_router_of(workload), workload.fit
        loss, low, high = guard.loss_of(workload.audit) or (None, None, None)
        would_save = None
        if fit and state == "shadow":
            would_save = Spend(
                **{u: own[u] * (1 - fit.cost) - own[f"sampling_{u}"] for u in ("flops", "usd")}
            )
        shown.append(
            WorkloadStatus(
                key=workload.key,
                workload=workload.name,
                state=state,
                reason=_reason(pilot, workload, state),
                router=learned[0].number if learned else None,
                samples=workload.audit.num_samples,
                loss=loss,
                loss_low=low,
                loss_high=high,
                allowed_loss=workload.audit.allowed_loss,
                fallbacks=workload.num_fallbacks,
                requests=int(own["requests"]),
                used=used,
                sampling=sampling,
                saved=saved,
                cost=spent / baseline_bill if baseline_bill > 0 else None,
                expected_cost=fit.cost if fit else None,
                would_save=would_save,
            )
        )
    return AutopilotStatus(
        mode=("shadow" if settings.shadow else "on")
        if settings
        else "capture"
        if pilot.config.capture
        else "off",
        busy=pilot.is_busy,
        judge=pilot.judge,
        skipped=pilot.skipped.total(),
        since=usage.since,
        until=usage.until,
        workloads=shown,
    )


def _state(pilot: Autopilot, workload: Workload) -> State:
    if workload.id in pilot.loaded and pilot.config.autopilot and pilot.config.autopilot.shadow:
        return "shadow"
    if pilot.router_of(workload):
        return "routing"
    return "fallen_back" if workload.breach else "learning" if is_learning(workload) else "baseline"


def _reason(pilot: Autopilot, workload: Workload, state: State) -> str:
    audit, fit = workload.audit, workload.fit
    if pilot.is_too_small(workload):
        return (
            "It has too few requests to learn from within `keep_days` at this `spend`, so it is not sampled."
        )
    if audit.waiting:
        return f"{len(audit.waiting)} samples wait for the judge, which failed or ran out of quota."
    if fit and fit.problem:
        return f"Training failed: {fit.problem}."
    if state == "fallen_back":
        return (
            "Its answers fell below the promise, so the baseline answers until new samples show a safe "
            f"saving; it has {audit.num_samples:,}."
        )
    if fit is None:
        if audit.num_samples < MIN_SAMPLES:
            return f"It has {audit.num_samples} of the {MIN_SAMPLES} samples that training needs."
        return (
            "It is about to be trained."
            if pilot.config.autopilot
            else "Run `modi learn` to train on its samples."
        )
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


def quality(
    connection: Connection, key: str | None, name: str | None, since: date | None, until: date | None
) -> Quality:
    """By default since the key's routers last changed, so that the figure is that of those in service."""
    changes = [
        each.rolled_back_at or each.promoted_at
        for each in routers.history(connection)
        if (each.key, each.workload) == routers.SHARED
        or (key in (None, each.key) and name in (None, each.workload))
    ]
    end = _start_of(until) + DAY_S if until else time.time() + DAY_S
    start = _start_of(since) if since else 0 if until else max([time.time() - QUALITY_DAYS * DAY_S, *changes])
    among = (first_id_at(start), first_id_at(end)), key, name, guard.MAX_AUDITED
    outcomes = captures.outcomes_between(connection, *among)
    audit, (num_scores, mean_score) = guard.tally(outcomes), captures.feedback_between(connection, *among)
    visible = (
        w for w in workloads.read_all(connection).values() if key in (None, w.key) and name in (None, w.name)
    )
    agreement = _agreement(audit)
    return Quality(
        samples=audit.num_audited,
        unjudged=len(outcomes) - audit.num_audited,
        agreement=agreement.get("estimate"),
        low=agreement.get("low"),
        high=agreement.get("high"),
        target=None if audit.allowed_loss is None else 1 - audit.allowed_loss,
        below_target=any(guard.is_below_target(each.audit) for each in visible),
        feedback=FeedbackSummary(samples=num_scores, mean=mean_score),
    )


def _start_of(day: date) -> float:
    return datetime(day.year, day.month, day.day, tzinfo=UTC).timestamp()


def _agreement(audit: Audit) -> dict[str, float]:
    losses = guard.loss_of(audit) or ()
    return {
        bound: min(1.0, 1 - loss) for bound, loss in zip(("estimate", "high", "low"), losses, strict=False)
    }


def metrics(pilot: Autopilot) -> Iterator[Metric]:
    """Workloads are bounded in number, so these labels are."""
    families: dict[str, GaugeMetricFamily] = {}

    def gauge(name: str, meaning: str, value: float | None, **labels: str) -> None:
        if value is not None:
            family = families.setdefault(name, GaugeMetricFamily(f"modi_{name}", meaning))
            family.add_sample(family.name, labels, value)

    by_key = defaultdict(list)
    for workload in list(pilot.workloads.values()):
        audit, state, own = (
            workload.audit,
            _state(pilot, workload),
            {"key": workload.key, "workload": workload.name},
        )
        by_key[workload.key].append(audit)
        for each in get_args(State):
            gauge("workload_state", "1 for the state that it is in.", state == each, **own, state=each)
        for bound, loss in zip(("estimate", "low", "high"), guard.loss_of(audit) or (), strict=False):
            gauge("workload_loss", "Quality lost against the baseline.", loss, **own, bound=bound)
        gauge("workload_allowed_loss", "The loss that its requests allow.", audit.allowed_loss, **own)
        gauge("workload_samples", "Samples that training would use.", audit.num_samples, **own)
    for key, audits in by_key.items():
        audit = _pooled(audits)
        for bound, share in _agreement(audit).items():
            gauge(
                "live_agreement", "Served answers no worse than the baseline's.", share, key=key, bound=bound
            )
        target = None if audit.allowed_loss is None else 1 - audit.allowed_loss
        gauge("live_agreement_target", "The agreement that was asked for.", target, key=key)
        gauge("live_agreement_samples", "The samples that it rests on.", audit.num_audited, key=key)
    latest = max((promotion.number for promotion, _ in list(pilot.loaded.values())), default=0)
    gauge("learned_router", "The number of the latest one loaded; 0 for none.", latest)
    skipped = CounterMetricFamily("modi_samples_skipped", "Samples drawn and not taken.", labels=["reason"])
    for reason, count in pilot.skipped.items():
        skipped.add_metric([reason], count)
    yield from (*families.values(), skipped)


def _pooled(audits: Sequence[Audit]) -> Audit:
    promised = [(each.allowed_loss, each.num_audited) for each in audits if each.allowed_loss is not None]
    num_promised = sum(count for _, count in promised)
    return Audit(
        num_audited=sum(each.num_audited for each in audits),
        num_worse=sum(each.num_worse for each in audits),
        num_better=sum(each.num_better for each in audits),
        allowed_loss=sum(loss * count for loss, count in promised) / num_promised if num_promised else None,
    )
