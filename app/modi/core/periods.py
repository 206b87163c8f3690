"""A quota's units, and its calendar periods."""

from datetime import UTC, datetime, timedelta
from typing import Literal

Period = Literal["minute", "hour", "day", "week", "month"]
QuotaUnit = Literal["usd", "flops", "tokens", "requests"]

DAY_S = 86400
_SECONDS = {"minute": 60, "hour": 3600, "day": DAY_S, "week": 7 * DAY_S}
_A_MONDAY = 4 * DAY_S


def end_of(period: Period, now: float) -> int:
    """When the period that holds `now` ends, as a Unix time. Weeks begin on Monday."""
    if period == "month":
        first = datetime.fromtimestamp(now, UTC).replace(day=1, hour=0, minute=0, second=0, microsecond=0)
        return int((first + timedelta(days=31)).replace(day=1).timestamp())
    length = _SECONDS[period]
    return int((now - _A_MONDAY) // length + 1) * length + _A_MONDAY
