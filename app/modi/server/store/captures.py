"""Sampled requests: the only place where a prompt or an answer is stored."""

from collections.abc import Iterator
from typing import Any, NamedTuple

from sqlalchemy import ColumnElement, Connection, Select, and_, func, select, true, update

from modi.server.store.database import insert_into
from modi.server.store.schema import captures, requests, workloads
from modi.server.store.workloads import OTHER, Workload

MAX_SAMPLES = 5000  # of one workload, that are audited and trained on


class Capture(NamedTuple):
    record_id: str
    workload: str
    record: str  # a line of a records file
    served: str  # as JSON
    is_labelled: bool
    feedback: float | None


class Outcome(NamedTuple):
    """How a sample's served answer did."""

    record_id: str
    agrees: bool | None
    is_better: bool
    min_agreement: float | None
    was_routed: bool
    is_labelled: bool


_CAPTURES = select(*(captures.c[name] for name in Capture._fields[:-1]), requests.c.score).outerjoin(
    requests, requests.c.record_id == captures.c.record_id
)
_OUTCOMES = select(*(captures.c[name] for name in Outcome._fields))


def add(connection: Connection, row: dict[str, Any]) -> None:
    connection.execute(insert_into(connection.dialect.name, captures).on_conflict_do_nothing(), row)


def change(connection: Connection, record_id: str, values: dict[str, Any]) -> None:
    connection.execute(update(captures).where(captures.c.record_id == record_id).values(values))


def find(connection: Connection, record_id: str) -> Capture | None:
    row = connection.execute(_CAPTURES.where(captures.c.record_id == record_id)).first()
    return Capture._make(row) if row else None


def of_workload(connection: Connection, workload: Workload, now: float) -> Iterator[Capture]:
    """The latest first."""
    query = _latest(_CAPTURES.where(captures.c.expires_at > now), _evidence_of(workload), MAX_SAMPLES)
    return (Capture._make(row) for row in connection.execute(query.execution_options(yield_per=100)))


def outcomes(connection: Connection, workload: Workload) -> list[Outcome]:
    """The latest first."""
    return [
        Outcome._make(row)
        for row in connection.execute(_latest(_OUTCOMES, _evidence_of(workload), MAX_SAMPLES))
    ]


def outcomes_between(
    connection: Connection, ids: tuple[str, str], key: str | None, workload: str | None, count: int
) -> list[Outcome]:
    where = and_(
        captures.c.record_id.between(*ids),
        true() if key is None else captures.c.key == key,
        _in_workload(workload) if workload else true(),
    )
    return [Outcome._make(row) for row in connection.execute(_latest(_OUTCOMES, where, count))]


def feedback_between(
    connection: Connection, ids: tuple[str, str], key: str | None, workload: str | None, count: int
) -> tuple[int, float | None]:
    """The number and the mean of the latest scores, whether or not their requests were sampled."""
    query = select(requests.c.score).where(requests.c.score.is_not(None), requests.c.record_id.between(*ids))
    query = query.filter_by(**{name: each for name, each in (("key", key), ("workload", workload)) if each})
    scores = query.order_by(requests.c.record_id.desc()).limit(count).subquery()
    number, mean = connection.execute(select(func.count(), func.avg(scores.c.score))).one()
    return number, mean


def keys(connection: Connection) -> list[str]:
    return list(connection.scalars(select(captures.c.key).distinct()))


def _latest(query: Select[Any], where: ColumnElement[bool], count: int) -> Select[Any]:
    return query.where(where).order_by(captures.c.record_id.desc()).limit(count)


def _evidence_of(workload: Workload) -> ColumnElement[bool]:
    is_recent = captures.c.record_id > workload.evidence_after
    return (captures.c.key == workload.key) & _in_workload(workload.name) & is_recent


def _in_workload(name: str) -> ColumnElement[bool]:
    """A sample keeps its request's own workload, so it moves with it when that leaves the pooled one."""
    if name != OTHER:
        return captures.c.workload == name
    is_own = (workloads.c.key == captures.c.key) & (workloads.c.workload == captures.c.workload)
    return ~select(workloads.c.key).where(is_own).exists()
