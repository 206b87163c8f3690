"""The record of each request, and the daily totals that reports read. `key=None` reaches every key's."""

import time
from calendar import timegm
from collections import defaultdict
from operator import itemgetter
from typing import Any

from sqlalchemy import ColumnElement, Connection, Row, Table, desc, func, or_, select, true, tuple_

from modi.config import CAPTURE
from modi.core.periods import DAY_S
from modi.core.record_ids import first_id_at
from modi.errors import InputError
from modi.server.store import views
from modi.server.store.database import Rows, upsert
from modi.server.store.schema import AMOUNTS, SUMS, requests, usage_tables
from modi.server.store.views import stored_user

MAX_REQUEST_ID_AGE_S = 3600
_SEARCHED = ("key", "user", "workload", "model", "asked_for", "outcome", "route")


def add(connection: Connection, rows: Rows) -> None:
    """Store records with their `totals`. One that is there already is skipped, so a write can be repeated."""
    new = {row["record_id"]: row for row in rows}
    for known in connection.scalars(select(requests.c.record_id).where(requests.c.record_id.in_(new))):
        del new[known]
    if not new:
        return
    connection.execute(requests.insert(), list(new.values()))
    for table in usage_tables:
        names = table.primary_key.columns.keys()
        group_of = itemgetter(*names)
        totals: dict[tuple[str, ...], dict[str, Any]] = defaultdict(lambda: dict.fromkeys(SUMS, 0))
        for row in new.values():
            for group, sums in row["totals"]:
                total = totals[group_of(group)]
                for name, amount in sums.items():
                    total[name] += amount
        changes = [dict(zip(names, group, strict=True)) | totals[group] for group in sorted(totals)]
        upsert(connection, table, changes, summed=SUMS)


def find(connection: Connection, record_id: str, key: str | None) -> views.StoredRequest | None:
    return _latest(connection, requests.c.record_id == record_id, _of(key))


def find_recent(connection: Connection, request_id: str, key: str | None) -> views.StoredRequest | None:
    """The latest with that `x-request-id`. It has no index, so only recent ones are searched."""
    is_recent = requests.c.record_id > first_id_at(time.time() - MAX_REQUEST_ID_AGE_S)
    return _latest(connection, is_recent, requests.c.id == request_id, _of(key))


def _latest(connection: Connection, *where: ColumnElement[bool]) -> views.StoredRequest | None:
    row = connection.execute(select(requests).where(*where).order_by(desc("record_id")).limit(1)).first()
    return views.StoredRequest.model_validate(row._asdict()) if row else None


def set_score(connection: Connection, record_id: str, key: str | None, score: float) -> bool:
    change = requests.update().where(requests.c.record_id == record_id, _of(key)).values(score=score)
    return connection.execute(change).rowcount > 0


def _of(key: str | None) -> ColumnElement[bool]:
    return true() if key is None else requests.c.key == key


def in_period(table: Table, asked: views.Filter, start: float = 0) -> ColumnElement[bool]:
    """Whether a row's record id is of the days that were asked for; by default, from `start` until now."""
    start = timegm(asked.since.timetuple()) if asked.since else start
    end = timegm(asked.until.timetuple()) + DAY_S if asked.until else time.time() + DAY_S
    return table.c.record_id.between(first_id_at(start), first_id_at(end))


def _names_in(asked: views.RecordFilter) -> dict[str, str]:
    """The names that were given to filter by, as they are stored."""
    given = asked.model_dump(include={"key", "user", "workload"}, exclude_none=True)
    return {column: stored_user(name) for column, name in given.items()}


def page(connection: Connection, asked: views.RequestFilter) -> views.RequestPage:
    """One page of clients' requests. Autopilot's own calls are listed only under their key."""
    column = requests.c
    query = select(requests).filter_by(**_names_in(asked))
    query = query.where(in_period(requests, asked), column.outcome != "planned")
    if asked.key is None:
        query = query.where(column.key != CAPTURE)
    if asked.since and asked.until:
        asked.period()  # refuses them in the wrong order
    for word in stored_user(asked.search).split():
        # An id must match whole, since a short word is often part of a random one.
        in_names = (column[name].icontains(word, autoescape=True) for name in _SEARCHED)
        query = query.where(or_(column.record_id == word, column.id == word, *in_names))
    order = [column.record_id] if asked.sort == "latest" else [column[asked.sort], column.record_id]
    if asked.before and asked.sort == "latest":
        query = query.where(column.record_id < asked.before)
    elif asked.before:
        amount = connection.scalar(select(order[0]).where(column.record_id == asked.before, _of(asked.key)))
        query = query.where(tuple_(*order) < (amount, asked.before))
    rows = connection.execute(query.order_by(*map(desc, order)).limit(asked.limit + 1)).all()
    found = [views.RequestSummary.model_validate(row._asdict()) for row in rows[: asked.limit]]
    return views.RequestPage(requests=found, next=found[-1].record_id if len(rows) > asked.limit else None)


def usage_report(
    connection: Connection, asked: views.UsageFilter, max_rows: int | None = None
) -> views.UsageReport:
    """Sums of the daily totals. The database groups, sorts and cuts them, so memory stays bounded."""
    (since, until), names = asked.period(), _names_in(asked)
    table = next((each for each in usage_tables if {*asked.by, *names} <= set(each.c.keys())), None)
    if table is None:
        raise InputError("by: no totals are kept by both user and workload; leave one out", param="by")
    groups = [table.c[name] for name in asked.by]
    sums = select(*(func.coalesce(func.sum(table.c[name]), 0).label(name) for name in SUMS))
    sums = sums.select_from(table).filter_by(**names).where(table.c.day.between(str(since), str(until)))
    query = sums.with_only_columns(*groups, *sums.selected_columns).group_by(*groups)
    if max_rows:
        query = query.order_by(desc("usd"), desc("flops")).limit(max_rows + 1)
    found = connection.execute(query).all()
    rows = [_plain(row) for row in sorted(found[:max_rows], key=tuple)]
    total = _plain(connection.execute(sums).one())
    return views.UsageReport.model_construct(
        since=since, until=until, by=asked.by, rows=rows, total=total, truncated=len(found) > len(rows)
    )


def _plain(row: Row[Any]) -> dict[str, Any]:
    """A row as JSON values: PostgreSQL sums integers as decimals, and a missing name is stored empty."""
    return {
        name: float(value) if name in AMOUNTS else int(value) if name in SUMS else value or None
        for name, value in row._asdict().items()
    }
