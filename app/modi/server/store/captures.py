"""Captured requests: the only place where a prompt or an answer is stored."""

from collections.abc import Collection, Sequence
from typing import Any, NamedTuple

from sqlalchemy import Connection, func, select, update

from modi.server.store.database import insert_into
from modi.server.store.schema import captures, requests


class Captured(NamedTuple):
    record: str  # a line of a records file
    served: str  # as JSON
    score: float | None  # from /feedback


class Verdict(NamedTuple):
    agrees: bool | None
    min_agreement: float | None


def add(connection: Connection, row: dict[str, Any]) -> None:
    connection.execute(insert_into(connection.dialect.name, captures).on_conflict_do_nothing(), row)


def latest(connection: Connection, count: int, now: float, without_keys: Collection[str]) -> list[Captured]:
    """The earliest of them first."""
    query = (
        select(captures.c.record, captures.c.served, requests.c.score)
        .outerjoin(requests, requests.c.record_id == captures.c.record_id)
        .where(captures.c.expires_at > now, captures.c.key.not_in(without_keys))
        .order_by(captures.c.record_id.desc())
    )
    return [Captured(*row) for row in reversed(connection.execute(query.limit(count)).all())]


def set_record(connection: Connection, record_id: str, record: str) -> None:
    connection.execute(update(captures).where(captures.c.record_id == record_id).values(record=record))


def verdicts(connection: Connection, after_id: str, count: int, key: str | None) -> Sequence[Verdict]:
    query = select(captures.c.agrees, captures.c.min_agreement).where(captures.c.record_id > after_id)
    query = query if key is None else query.where(captures.c.key == key)
    return [
        Verdict(*row) for row in connection.execute(query.order_by(captures.c.record_id.desc()).limit(count))
    ]


def feedback(connection: Connection, after_id: str, count: int, key: str | None) -> tuple[int, float | None]:
    """The number and the mean of the latest scores, whether or not their requests were captured."""
    query = select(requests.c.score).where(requests.c.score.is_not(None), requests.c.record_id > after_id)
    query = query if key is None else query.where(requests.c.key == key)
    scores = query.order_by(requests.c.record_id.desc()).limit(count).subquery()
    number, mean = connection.execute(select(func.count(), func.avg(scores.c.score))).one()
    return number, mean
