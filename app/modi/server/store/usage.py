"""Daily totals, which make a report's time independent of the number of requests."""

import math
import operator
from collections.abc import Sequence
from datetime import UTC, datetime
from functools import cache

from sqlalchemy import Connection, Executable, Table, func, select

from modi.errors import InputError
from modi.server.store.database import insert_into
from modi.server.store.rows import Line, UsageQuery, stored_user
from modi.server.store.schema import AMOUNTS, COUNTS, usage_tables
from modi.server.store.views import Usage

_SUMS = (*COUNTS, *AMOUNTS)


def add(connection: Connection, lines: Sequence[Line]) -> None:
    for table in usage_tables:
        names = [column.name for column in table.primary_key]
        group_of, sums_of = operator.attrgetter(*names), operator.attrgetter(*_SUMS)
        groups: dict[tuple[str, ...], list[tuple[float, ...]]] = {}
        for line in lines:
            groups.setdefault(group_of(line), []).append(sums_of(line))
        # In one order, so that two replicas cannot deadlock.
        rows = [
            dict(zip((*names, *_SUMS), (*group, *map(sum, zip(*sums, strict=True))), strict=True))
            for group, sums in sorted(groups.items())
        ]
        connection.execute(_increase(connection.dialect.name, table), rows)


@cache
def _increase(dialect: str, table: Table) -> Executable:
    insert = insert_into(dialect, table)
    sums = {name: table.c[name] + insert.excluded[name] for name in _SUMS}
    return insert.on_conflict_do_update(index_elements=list(table.primary_key), set_=sums)


def report(connection: Connection, asked: UsageQuery) -> Usage:
    until = asked.until or datetime.now(UTC).date()
    since = asked.since or until.replace(day=1)
    if since > until:
        raise InputError(f"since: {since} is after until, {until}", param="since")
    equal = {"key": asked.key, "user": asked.user and stored_user(asked.user)}
    equal = {name: value for name, value in equal.items() if value is not None}
    table = next(each for each in usage_tables if all(name in each.c for name in (*asked.by, *equal)))
    groups = [table.c[name] for name in asked.by]
    query = select(*groups, *(func.coalesce(func.sum(table.c[name]), 0).label(name) for name in _SUMS))
    query = query.where(table.c.day.between(str(since), str(until))).filter_by(**equal).group_by(*groups)
    found = connection.execute(query).all()
    # PostgreSQL sums integers as decimals.
    kinds = dict.fromkeys(COUNTS, int) | dict.fromkeys(AMOUNTS, float)
    columns = list(zip(*found, strict=True))[len(groups) :] or [()] * len(kinds)
    total = {
        name: kind(math.fsum(column)) for (name, kind), column in zip(kinds.items(), columns, strict=True)
    }
    listed = sorted(found, key=operator.attrgetter("usd", "flops"), reverse=True)[: asked.max_rows]
    rows = [
        {
            name: kinds[name](value) if name in kinds else value or None
            for name, value in row._asdict().items()
        }
        for row in sorted(listed, key=tuple)
    ]
    return Usage.model_construct(
        since=since, until=until, by=list(asked.by), rows=rows, total=total, truncated=len(rows) < len(found)
    )
