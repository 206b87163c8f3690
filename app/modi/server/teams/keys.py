"""Whether each key is being refused, why, and until when: its expiry, its quotas and its recent refusals."""

import asyncio
import time
from collections.abc import Sequence
from datetime import UTC, date, datetime
from typing import Any, Literal

from sqlalchemy import Connection, case, desc, func, select

from modi.budget.quotas import QuotaUnit, Standing, Window, end_of
from modi.config import Quota
from modi.errors import ModiError
from modi.pool import Pool
from modi.record_ids import first_id_at
from modi.server.context import RequestRecord
from modi.server.store import quota_shares
from modi.server.store.database import Database, insert_into
from modi.server.store.schema import refusals, requests
from modi.server.store.views import KeyStatus, QuotaStatus, Refusals

SHORT_PROMPT_TOKENS = 10
# While a quota has holds, a `quota_busy` this recent shows that they leave too little.
BUSY_FOR_S = 60


class RefusalCounter:
    """Counts refused requests in memory, so that a flood of them costs the database one row a flush."""

    def __init__(self, database: Database) -> None:
        self._database, self._turn = database, asyncio.Lock()
        self._rows: dict[tuple[str, ...], dict[str, Any]] = {}

    def add(self, record: RequestRecord) -> None:
        details, now = record.error_details, time.time()
        quota = f"{details['unit']} per {details['per']}" if "per" in details else ""
        group = time.strftime("%Y-%m-%d", time.gmtime(now)), record.key_name, str(record.error_code), quota
        row = self._rows.setdefault(group, dict(zip(("day", "key", "code", "quota"), group, strict=True)))
        row.update(count=row.get("count", 0) + 1, latest=now, needed=details.get("needed", 0.0))

    async def flush(self) -> None:
        await asyncio.shield(self._flush())

    async def _flush(self) -> None:
        async with self._turn:
            rows, self._rows = self._rows, {}
            try:
                if rows:
                    await self._database.run(_add_refusals, [rows[group] for group in sorted(rows)])
            except ModiError:  # the database is down, so they wait for the next flush
                for group, row in rows.items():
                    self._rows.setdefault(group, row | {"count": 0})["count"] += row["count"]


def _add_refusals(connection: Connection, rows: Sequence[dict[str, Any]]) -> None:
    insert = insert_into(connection.dialect.name, refusals)
    old, new = refusals.c, insert.excluded
    changes = {
        name: case((new.latest > old.latest, new[name]), else_=old[name]) for name in ("latest", "needed")
    }
    upsert = insert.on_conflict_do_update(
        index_elements=list(refusals.primary_key), set_=changes | {"count": old["count"] + new["count"]}
    )
    connection.execute(upsert, rows)


def key_statuses(
    connection: Connection, pool: Pool, key: str | None, since: date, until: date
) -> list[KeyStatus]:
    """Each key's status, with those that are refused now first."""
    row = refusals.c
    query = select(row.key, row.code, func.sum(row["count"]), func.max(row.latest).label("last"))
    query = query.where(row.day.between(str(since), str(until))).group_by(row.key, row.code)
    counted: dict[str, list[Refusals]] = {name: [] for name in pool.config.quotas_by_key}
    for name, code, count, latest in connection.execute(query.order_by(desc("last"))):
        counted.setdefault(name, []).append(Refusals(code=code, count=count, latest=latest))
    quotas, statuses = quota_statuses(connection, pool, key), []
    for name in (name for name in counted if key in (None, name)):
        entries = [entry for entry in pool.config.api_keys if entry.name == name]
        expiries = [entry.expires for entry in entries]
        status = KeyStatus(
            name=name,
            refused=None,
            refused_until=None,
            expires=max(filter(None, expiries), default=None) if all(expiries) else None,
            max_concurrent=entries[-1].max_concurrent if entries else None,
            quotas=[quota for quota in quotas if quota.key == name],
            refusals=counted[name],
        )
        if status.expires and status.expires.timestamp() <= time.time():
            status.refused = "key_expired"
        elif renewals := [quota.resets_at for quota in status.quotas if quota.state == "used_up"]:
            status.refused, status.refused_until = "quota_exceeded", max(renewals)
        elif any(quota.state == "held" for quota in status.quotas):
            status.refused = "quota_busy"
        statuses.append(status)
    return sorted(statuses, key=lambda status: (not status.refused, not status.refusals, status.name))


def quota_statuses(connection: Connection, pool: Pool, key: str | None = None) -> list[QuotaStatus]:
    """What is used, held and left of each quota, over all replicas."""
    quotas = {name: each for name, each in pool.config.quotas_by_key.items() if each and key in (None, name)}
    now, statuses = time.time(), []
    standings = quota_shares.standings(connection, quotas, now)
    for name, quota in ((name, quota) for name, each in quotas.items() for quota in each):
        window = Window(name, quota.unit, quota.per, end_of(quota.per, now))
        used, held, _ = standings.get(window, Standing())
        left = max(0.0, quota.amount - used)
        free, least = max(0.0, left - held), _least_request(pool, quota.unit)
        state: Literal["available", "held", "used_up"] = "available"
        if left <= 0 or left < max(least, _unmet_need(connection, name, quota, now)):
            state = "used_up"
        elif held and (free <= least or _latest(connection, name, "quota_busy", "")[0] > now - BUSY_FOR_S):
            state = "held"
        amounts = {"limit": quota.amount, "used": used, "held": held, "left": left, "free": free}
        resets_at = datetime.fromtimestamp(window.ends_at, UTC)
        statuses.append(
            QuotaStatus(key=name, unit=quota.unit, per=quota.per, state=state, resets_at=resets_at, **amounts)
        )
    return statuses


def _least_request(pool: Pool, unit: QuotaUnit) -> float:
    """What the shortest answer to a short prompt needs, from the cheapest model."""
    tokens = SHORT_PROMPT_TOKENS, pool.config.min_answer_tokens
    if unit in ("requests", "tokens"):
        return 1 if unit == "requests" else sum(tokens)
    return float(min(getattr(member.cost.of(*tokens), unit) for member in pool.members.values()))


def _unmet_need(connection: Connection, key: str, quota: Quota, now: float) -> float:
    """What the last request that this quota refused would have needed; 0 if the key was served since."""
    latest, needed = _latest(connection, key, "quota_exceeded", f"{quota.unit} per {quota.per}")
    if end_of(quota.per, latest) != end_of(quota.per, now):
        return 0.0
    later = select(requests.c.key).where(requests.c.key == key, requests.c.record_id > first_id_at(latest))
    return 0.0 if connection.scalar(later.limit(1)) else needed


def _latest(connection: Connection, key: str, code: str, quota: str) -> tuple[float, float]:
    """The time of the latest such refusal, and what it needed."""
    row = refusals.c
    query = select(row.latest, row.needed).where(row.key == key, row.code == code, row.quota == quota)
    latest, needed = connection.execute(query.order_by(desc(row.day)).limit(1)).first() or (0.0, 0.0)
    return latest, needed
