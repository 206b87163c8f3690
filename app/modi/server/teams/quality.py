"""How often served answers have lately agreed with the baseline's."""

import math
import time
from statistics import fmean

from sqlalchemy import Connection

from modi.budget.quotas import DAY_S
from modi.record_ids import first_id_at
from modi.server.store import captures, routers
from modi.server.store.views import FeedbackSummary, Quality

MAX_SAMPLES = 1000
MAX_AGE_S = 7 * DAY_S
Z_95 = 1.96


def live_quality(connection: Connection, key: str | None = None) -> Quality:
    """Since the last promotion or rollback, so that the figure is that of the router in service."""
    changes = [each.rolled_back_at or each.promoted_at for each in routers.history(connection)]
    after_id = first_id_at(max([time.time() - MAX_AGE_S, *changes]))
    verdicts = captures.verdicts(connection, after_id, MAX_SAMPLES, key)
    judged = [each for each in verdicts if each.agrees is not None]
    agreement = fmean(bool(each.agrees) for each in judged) if judged else None
    low, high = (None, None) if agreement is None else wilson_interval(agreement, len(judged))
    # A request with no target for its quality promises nothing, so it may well disagree.
    has_target = any(each.min_agreement is not None for each in judged)
    promised = [each.agrees if each.min_agreement is None else each.min_agreement for each in judged]
    target = fmean(float(each or 0) for each in promised) if has_target else None
    num_scores, mean_score = captures.feedback(connection, after_id, MAX_SAMPLES, key)
    return Quality(
        samples=len(judged),
        unjudged=len(verdicts) - len(judged),
        agreement=agreement,
        low=low,
        high=high,
        target=target,
        below_target=high is not None and target is not None and high < target,
        feedback=FeedbackSummary(samples=num_scores, mean=mean_score),
    )


def wilson_interval(share: float, count: int) -> tuple[float, float]:
    weight = Z_95**2 / count
    middle = (share + weight / 2) / (1 + weight)
    half_width = math.sqrt(weight * share * (1 - share) + weight**2 / 4) / (1 + weight)
    return (middle - half_width if share else 0.0), (middle + half_width if share < 1 else 1.0)
