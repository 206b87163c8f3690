"""Each process's share of each quota.

No lock is taken. A process commits what it wants to hold, and only then reads the others' shares. Of two
that want the same amount, the later reader sees both, and gives way.
"""

import math
from collections.abc import Collection, Sequence
from functools import cache
from typing import Any

from sqlalchemy import Connection, Executable, bindparam, case, func, select

from modi.budget.quotas import Standing, Window
from modi.server.store.database import insert_into
from modi.server.store.schema import quota_shares

# A process with a request waiting writes many times in this time.
WAITING_LAPSES_S = 1.0

_share, _now = quota_shares.c, bindparam("now", type_=quota_shares.c.expires_at.type)
_window = (_share.key, _share.unit, _share.per, _share.ends_at)
# Nothing has to run for a hold to expire: from then on it is read as its forfeit.
_STANDINGS = (
    select(
        *_window,
        func.sum(_share.used + case((_share.expires_at <= _now, _share.forfeit), else_=0.0)),
        func.sum(case((_share.expires_at > _now, _share.held), else_=0.0)),
        func.min(case((_share.written_at + WAITING_LAPSES_S > _now, _share.waiting_since))),
    )
    .where(_share.key.in_(bindparam("keys", expanding=True)))
    .where(_share.ends_at > bindparam("second"), _share.process != bindparam("process"))
    .group_by(*_window)
)


def standings(
    connection: Connection, keys: Collection[str], now: float, without_process: str = ""
) -> dict[Window, Standing]:
    """What the processes have used and hold of those keys' quotas, in the current periods."""
    given = {"keys": list(keys), "now": now, "second": int(now), "process": without_process}
    return {
        Window(*window): Standing(used, held, waiting_since or math.inf)
        for *window, used, held, waiting_since in connection.execute(_STANDINGS, given)
    }


def exchange(
    connection: Connection, process: str, shares: Sequence[dict[str, Any]], keys: Collection[str], now: float
) -> dict[Window, Standing]:
    """Write one process's shares, and then read the sums of the others'."""
    write(connection, shares)
    return standings(connection, keys, now, process) if keys else {}


def write(connection: Connection, shares: Sequence[dict[str, Any]]) -> None:
    if shares:
        connection.execute(_upsert(connection.dialect.name), shares)
        connection.commit()


@cache
def _upsert(dialect: str) -> Executable:
    insert = insert_into(dialect, quota_shares)
    return insert.on_conflict_do_update(
        index_elements=list(quota_shares.primary_key),
        set_={each.name: insert.excluded[each.name] for each in _share if not each.primary_key},
        # A write that was given up for lost may still arrive.
        where=_share.serial < insert.excluded.serial,
    )
