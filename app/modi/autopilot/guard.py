"""Audits each workload's served answers, and sends it back to the baseline when its promise breaks."""

import logging
import math
import time
from collections.abc import Sequence
from datetime import UTC, datetime, timedelta
from statistics import fmean

import numpy as np
from sqlalchemy import Connection

from modi.core.record_ids import first_id_at
from modi.server.store import captures, records, routers, workloads
from modi.server.store.captures import Outcome
from modi.server.store.views import UsageFilter
from modi.server.store.workloads import Audit, Workload

MAX_AUDITED = 1000  # in the loss that is shown
NUM_RETRIED = 100  # of the latest samples, those that the judge missed are put to it again
NUM_RECENT = 100  # if none of so many latest samples was routed, the router has left service
MAX_SWITCH_S = 5.0  # other replicas may route on for this long after a fall back
WEEK_DAYS = 7
Z_95 = 1.96
# A large bet finds a large loss soonest, and a small one a slight loss under a noisy judge.
BETS = np.array([[0.1], [0.3], [0.8]])
BREACH_EVIDENCE = math.log(20_000)

logger = logging.getLogger(__name__)


def review(connection: Connection, workload: Workload, has_judge: bool) -> None:
    """Audit a workload anew from its stored samples, so that any replica can, at any time."""
    outcomes = captures.outcomes(connection, captures.is_evidence_of(workload))
    usable = [each.record_id for each in outcomes if each.is_labelled or not has_judge]
    routed = [each for each in outcomes if each.was_routed and each.agrees is not None]
    is_routing = routed and any(each.was_routed for each in outcomes[:NUM_RECENT])
    audit = tally((routed if is_routing else outcomes)[:MAX_AUDITED])
    audit.num_samples, audit.latest = len(usable), max(usable, default="")
    audit.num_new = sum(each > workload.trained_to for each in usable)
    audit.waiting = [each.record_id for each in outcomes[:NUM_RETRIED] if has_judge and not each.is_labelled]
    audit.requests_a_day = _requests_a_day(connection, workload)
    promised = [(e.loss, 1 - e.min_agreement) for e in reversed(routed) if e.min_agreement is not None]
    audit.evidence = evidence_of_breach(*np.reshape(promised, (-1, 2)).T)
    if audit.evidence >= BREACH_EVIDENCE:
        _fall_back(connection, workload, audit)
    elif audit != workload.audit:
        workloads.change(connection, workload, {"audit": audit})


def _requests_a_day(connection: Connection, workload: Workload) -> float | None:
    today = datetime.now(UTC).date()
    since, until = today - timedelta(WEEK_DAYS), today - timedelta(1)
    if datetime.fromtimestamp(workload.created_at or 0, UTC).date() >= since:
        return None
    week = UsageFilter(by=[], since=since, until=until, key=workload.key, workload=workload.name)
    return records.usage_report(connection, week).total["requests"] / WEEK_DAYS


def unspent(connection: Connection, workload: Workload, spend: float, unit: str) -> float:
    """What `spend` allowed for the workload's samples in the last week, less what they cost."""
    since = datetime.now(UTC).date() - timedelta(WEEK_DAYS - 1)
    week = UsageFilter(by=[], since=since, key=workload.key, workload=workload.name)
    sums = records.usage_report(connection, week).total
    sampling = sums[f"sampling_{unit}"]
    return spend * (sums[unit] + sampling + sums[f"saved_{unit}"]) - sampling


def evidence_of_breach(losses: np.ndarray, allowed: np.ndarray) -> float:
    """The logarithm of a CUSUM e-detector, for losses from -1 to 1 in order of time.

    Each bet multiplies a stake by 1 + bet * (loss - allowed), and starts anew when the stake falls below 1.
    While the promise holds no stake is expected to grow, however often it is looked at.
    """
    growth = np.log1p(BETS * (losses - allowed) / (1 + allowed))
    return float(growth[:, ::-1].cumsum(1).max(initial=0.0))


def _fall_back(connection: Connection, workload: Workload, audit: Audit) -> None:
    """The earlier samples describe traffic or models that have since changed, so learning starts anew."""
    changes = {
        "evidence_after": first_id_at(time.time() + MAX_SWITCH_S),
        "num_fallbacks": workload.num_fallbacks + 1,
        "audit": Audit(),
        "fit": None,
        "breach": audit,
    }
    if workloads.change(connection, workload, changes):
        routers.withdraw(connection, workload.id)
        extra = {"fields": {"key": workload.key, "workload": workload.name}}
        logger.warning("a workload lost too much quality, and is back on the baseline", extra=extra)


def tally(outcomes: Sequence[Outcome]) -> Audit:
    known = [each for each in outcomes if each.agrees is not None]
    # A request with no target for its quality promises nothing, so whatever it lost was allowed.
    allowed = [each.loss if each.min_agreement is None else 1 - each.min_agreement for each in known]
    return Audit(
        num_audited=len(known),
        num_worse=sum(not each.agrees for each in known),
        num_better=sum(each.is_better for each in known),
        allowed_loss=round(fmean(allowed), 12) if any(e.min_agreement is not None for e in known) else None,
    )


def loss_of(audit: Audit) -> dict[str, float]:
    """The share of worse answers less that of better ones, with its 95% interval (Newcombe's), if known."""
    if not (count := audit.num_audited):
        return {}
    worse, better = audit.num_worse / count, audit.num_better / count
    least_worse, most_worse = _wilson_interval(worse, count)
    least_better, most_better = _wilson_interval(better, count) if better else (0.0, 0.0)
    return {
        "estimate": worse - better,
        "low": worse - better - math.hypot(worse - least_worse, most_better - better),
        "high": worse - better + math.hypot(most_worse - worse, better - least_better),
    }


def is_below_target(audit: Audit) -> bool:
    return audit.allowed_loss is not None and loss_of(audit).get("low", -math.inf) > audit.allowed_loss


def _wilson_interval(share: float, count: int) -> tuple[float, float]:
    weight = Z_95**2 / count
    middle = (share + weight / 2) / (1 + weight)
    half_width = math.sqrt(weight * share * (1 - share) + weight**2 / 4) / (1 + weight)
    return (middle - half_width if share else 0.0), (middle + half_width if share < 1 else 1.0)
