"""Each process's share of each quota.

No lock is taken. A process commits what it wants to hold, and only then reads the others' shares. Of two
that want the same amount, the later reader sees both, and gives way.
"""

import math
from collections.abc import Sequence
from typing import NamedTuple, Self

from sqlalchemy import Connection, bindparam, case, func, select

from modi.budget.quotas import Period, QuotaUnit, end_of
from modi.config import Quota
from modi.server.store.database import Rows, upsert
from modi.server.store.schema import quota_shares

# A process with a request waiting writes many times in this time.
WAITING_LAPSES_S = 1.0


class Window(NamedTuple):
    """One period of one quota."""

    key: str
    unit: QuotaUnit
    per: Period
    ends_at: int

    @classmethod
    def of(cls, key: str, quota: Quota, now: float) -> Self:
        return cls(key, quota.unit, quota.per, end_of(quota.per, now))


class Standing(NamedTuple):
    """What some processes have used and hold of a window."""

    used: float = 0.0
    held: float = 0.0
    waiting_since: float = math.inf  # of their request that has waited longest


_share, _now = quota_shares.c, bindparam("now", type_=quota_shares.c.expires_at.type)
# Nothing has to run for a hold to expire: from then on it is read as its forfeit.
_STANDINGS = (
    select(
        *_share[Window._fields],
        func.sum(_share.used + case((_share.expires_at <= _now, _share.forfeit), else_=0.0)),
        func.sum(case((_share.expires_at > _now, _share.held), else_=0.0)),
        func.min(case((_share.written_at + WAITING_LAPSES_S > _now, _share.waiting_since))),
    )
    .where(_share.key.in_(bindparam("keys", expanding=True)))
    .where(_share.ends_at > bindparam("second"), _share.process != bindparam("process"))
    .group_by(*_share[Window._fields])
)


def exchange(
    connection: Connection, shares: Rows, keys: Sequence[str] = (), now: float = 0.0, process: str = ""
) -> dict[Window, Standing]:
    """Write one process's shares. Then read what the others have of those keys' current windows."""
    # A write that was given up for lost may still arrive, so the serial decides.
    upsert(connection, quota_shares, shares, newest_by="serial")
    connection.commit()
    given = {"keys": keys, "now": now, "second": int(now), "process": process}
    return {
        Window(*window): Standing(used, held, waiting_since or math.inf)
        for *window, used, held, waiting_since in (connection.execute(_STANDINGS, given) if keys else ())
    }
