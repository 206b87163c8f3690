"""Whether each key is being refused, why, and until when: its expiry, its quotas and its recent refusals."""

import time
from datetime import UTC, datetime

from sqlalchemy import Connection, desc, func, select

from modi.core.periods import QuotaUnit, end_of
from modi.core.record_ids import first_id_at
from modi.pool import Pool
from modi.quotas.keeper import Standing, Window, exchange
from modi.server.store.schema import refusals, requests
from modi.server.store.views import Filter, KeyStatus, QuotaStatus, Refusals

SHORT_PROMPT_TOKENS = 10
# While a quota has holds, a `quota_busy` this recent shows that they leave too little.
BUSY_FOR_S = 60


def key_statuses(connection: Connection, pool: Pool, asked: Filter) -> list[KeyStatus]:
    """Each key's status, with those that are refused now first."""
    row, (since, until) = refusals.c, asked.period()
    query = select(row.key, row.code, func.sum(row["count"]), func.max(row.latest).label("last"))
    query = query.where(row.day.between(str(since), str(until))).group_by(row.key, row.code)
    counted: dict[str, list[Refusals]] = {name: [] for name in pool.config.quotas_by_key}
    for name, code, count, latest in connection.execute(query.order_by(desc("last"))):
        counted.setdefault(name, []).append(Refusals(code=code, count=count, latest=latest))
    quotas, statuses = quota_statuses(connection, pool, asked.key), []
    for name in (name for name in counted if asked.key in (None, name)):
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
    now, statuses = time.time(), []
    quotas = {name: each for name, each in pool.config.quotas_by_key.items() if each and key in (None, name)}
    standings = exchange(connection, [], list(quotas), now)
    for name, quota in ((name, quota) for name, each in quotas.items() for quota in each):
        window = Window.of(name, quota, now)
        used, held, _ = standings.get(window, Standing())
        left = max(0.0, quota.amount - used)
        free, least = max(0.0, left - held), _least_request(pool, quota.unit)
        amounts = {"limit": quota.amount, "used": used, "held": held, "left": left, "free": free}
        resets_at = datetime.fromtimestamp(window.ends_at, UTC)
        status = QuotaStatus(**window._asdict(), **amounts, state="available", resets_at=resets_at)
        if left <= 0 or left < max(least, _unmet_need(connection, window)):
            status.state = "used_up"
        elif held and (free <= least or _latest(connection, name, "quota_busy", "")[0] > now - BUSY_FOR_S):
            status.state = "held"
        statuses.append(status)
    return statuses


def _least_request(pool: Pool, unit: QuotaUnit) -> float:
    """What the shortest answer to a short prompt needs, from the cheapest model."""
    tokens = SHORT_PROMPT_TOKENS, pool.config.min_answer_tokens
    if unit in ("requests", "tokens"):
        return 1 if unit == "requests" else sum(tokens)
    return float(min(getattr(member.cost.of(*tokens), unit) for member in pool.members.values()))


def _unmet_need(connection: Connection, window: Window) -> float:
    """What the last request that this window refused would have needed; 0 if the key was served since."""
    latest, needed = _latest(connection, window.key, "quota_exceeded", f"{window.unit} per {window.per}")
    if end_of(window.per, latest) != window.ends_at:
        return 0.0
    later = select(requests.c.key).filter_by(key=window.key).where(requests.c.record_id > first_id_at(latest))
    return 0.0 if connection.scalar(later.limit(1)) else needed


def _latest(connection: Connection, key: str, code: str, quota: str) -> tuple[float, float]:
    """The time of the latest such refusal, and what it needed."""
    query = select(*refusals.c["latest", "needed"]).filter_by(key=key, code=code, quota=quota)
    latest, needed = connection.execute(query.order_by(desc("day")).limit(1)).first() or (0.0, 0.0)
    return latest, needed
