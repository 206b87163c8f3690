"""The record of each request, and the daily totals that reports read. `key=None` reaches every key's."""

import operator
from calendar import timegm
from collections.abc import Sequence
from functools import cache
from typing import Any

from sqlalchemy import (
    ColumnElement,
    Connection,
    Executable,
    Row,
    Table,
    desc,
    func,
    insert,
    or_,
    select,
    true,
    tuple_,
    update,
)

from modi.budget.quotas import DAY_S
from modi.config import CAPTURE
from modi.errors import InputError
from modi.record_ids import first_id_at
from modi.server.store.database import insert_into
from modi.server.store.schema import AMOUNTS, COUNTS, SUMS, requests, usage_tables
from modi.server.store.views import (
    Line,
    RequestEntry,
    RequestPage,
    RequestQuery,
    RequestSummary,
    StoredRequest,
    UsageQuery,
    UsageReport,
    period_of,
    stored_user,
)

_FILTERED = ("key", "user", "workload")
_SEARCHED = ("key", "user", "workload", "model", "asked_for", "outcome", "route")


def add(connection: Connection, entries: Sequence[RequestEntry]) -> None:
    """Store records with their totals. One that is stored already is skipped, so a write can be repeated."""
    new = {entry.row["record_id"]: entry for entry in entries}
    for known in connection.scalars(select(requests.c.record_id).where(requests.c.record_id.in_(new))):
        del new[known]
    if new:
        connection.execute(insert(requests), [entry.row for entry in new.values()])
        _add_to_totals(connection, [line for entry in new.values() for line in entry.lines])


def find(connection: Connection, record_id: str, key: str | None) -> StoredRequest | None:
    row = connection.execute(select(requests).where(requests.c.record_id == record_id, _of(key))).first()
    return StoredRequest.model_validate(row._asdict()) if row else None


def find_by_request_id(
    connection: Connection, request_id: str, key: str | None, after: float
) -> StoredRequest | None:
    """The latest with that `x-request-id`. It has no index, so only those since `after` are searched."""
    latest = select(func.max(requests.c.record_id)).where(
        requests.c.record_id > first_id_at(after), requests.c.id == request_id, _of(key)
    )
    record_id = connection.scalar(latest)
    return find(connection, record_id, key) if record_id else None


def set_score(connection: Connection, record_id: str, key: str | None, score: float) -> bool:
    change = update(requests).where(requests.c.record_id == record_id, _of(key)).values(score=score)
    return connection.execute(change).rowcount > 0


def page(connection: Connection, asked: RequestQuery) -> RequestPage:
    """One page of clients' requests. Autopilot's own calls are listed only under their key."""
    column, is_latest_first = requests.c, asked.sort == "latest"
    query = select(requests).where(*_filters(requests, asked), column.outcome != "planned")
    if asked.key is None:
        query = query.where(column.key != CAPTURE)
    if asked.since and asked.until:
        period_of(asked.since, asked.until)
    if asked.since:
        query = query.where(column.record_id >= first_id_at(timegm(asked.since.timetuple())))
    if asked.until:
        query = query.where(column.record_id < first_id_at(timegm(asked.until.timetuple()) + DAY_S))
    for word in stored_user(asked.search).split():
        # An id must match whole, since a short word is often part of a random one.
        in_names = (column[name].icontains(word, autoescape=True) for name in _SEARCHED)
        query = query.where(or_(column.record_id == word, column.id == word, *in_names))
    order = [column.record_id] if is_latest_first else [column[asked.sort], column.record_id]
    if asked.before and is_latest_first:
        query = query.where(column.record_id < asked.before)
    elif asked.before:
        amount = connection.scalar(select(order[0]).where(column.record_id == asked.before, _of(asked.key)))
        query = query.where(tuple_(*order) < (amount, asked.before))
    rows = connection.execute(query.order_by(*map(desc, order)).limit(asked.limit + 1)).all()
    found = [RequestSummary.model_validate(row._asdict()) for row in rows[: asked.limit]]
    return RequestPage.model_construct(
        requests=found, next=found[-1].record_id if len(rows) > asked.limit else None
    )


def _filters(table: Table, asked: RequestQuery | UsageQuery) -> list[ColumnElement[bool]]:
    given = {name: getattr(asked, name) for name in _FILTERED}
    return [table.c[name] == stored_user(value) for name, value in given.items() if value is not None]


def _of(key: str | None) -> ColumnElement[bool]:
    return true() if key is None else requests.c.key == key


def _add_to_totals(connection: Connection, lines: Sequence[Line]) -> None:
    for table in usage_tables:
        names = [column.name for column in table.primary_key]
        group_of, sums_of = operator.attrgetter(*names), operator.attrgetter(*SUMS)
        groups: dict[tuple[str, ...], list[tuple[float, ...]]] = {}
        for line in lines:
            groups.setdefault(group_of(line), []).append(sums_of(line))
        # In one order, so that two replicas cannot deadlock.
        rows = [
            dict(zip((*names, *SUMS), (*group, *map(sum, zip(*sums, strict=True))), strict=True))
            for group, sums in sorted(groups.items())
        ]
        connection.execute(_increase(connection.dialect.name, table), rows)


@cache
def _increase(dialect: str, table: Table) -> Executable:
    insert = insert_into(dialect, table)
    sums = {name: table.c[name] + insert.excluded[name] for name in SUMS}
    return insert.on_conflict_do_update(index_elements=list(table.primary_key), set_=sums)


def usage_report(connection: Connection, asked: UsageQuery) -> UsageReport:
    """Sums of the daily totals. The database groups, sorts and cuts them, so memory stays bounded."""
    since, until = period_of(asked.since, asked.until)
    named = {*asked.by, *(name for name in _FILTERED if getattr(asked, name) is not None)}
    table = next((each for each in usage_tables if named <= set(each.c.keys())), None)
    if table is None:
        raise InputError("by: no totals are kept by both user and workload; leave one out", param="by")
    groups, most = [table.c[name] for name in asked.by], asked.max_rows
    sums = select(*(func.coalesce(func.sum(table.c[name]), 0).label(name) for name in SUMS))
    sums = sums.where(table.c.day.between(str(since), str(until)), *_filters(table, asked))
    query = sums.with_only_columns(*groups, *sums.selected_columns).group_by(*groups)
    found = connection.execute(
        query.order_by(desc("usd"), desc("flops")).limit(most + 1) if most else query
    ).all()
    return UsageReport.model_construct(
        since=since,
        until=until,
        by=list(asked.by),
        rows=[_plain(row) for row in sorted(found[:most], key=tuple)],
        total=_plain(connection.execute(sums).one()),
        truncated=most is not None and len(found) > most,
    )


def _plain(row: Row[Any]) -> dict[str, Any]:
    """A row as JSON values: PostgreSQL sums integers as decimals, and a missing name is stored empty."""
    return {
        name: int(value) if name in COUNTS else float(value) if name in AMOUNTS else value or None
        for name, value in zip(row._fields, row, strict=True)
    }
