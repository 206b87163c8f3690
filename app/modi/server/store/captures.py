"""Sampled requests, and how their served answers did."""

import time
from collections.abc import Iterator
from typing import Any, NamedTuple

from sqlalchemy import ColumnElement, Connection, select

from modi.server.store.database import upsert
from modi.server.store.schema import captures, requests, workloads
from modi.server.store.workloads import OTHER, Workload

MAX_SAMPLES = 5000  # of one workload, that are audited and trained on


class Capture(NamedTuple):
    record_id: str
    workload: str
    record: str
    served: str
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

    @property
    def loss(self) -> int:
        """1 if it was worse than the baseline's, -1 if better, and otherwise 0."""
        return (not self.agrees) - self.is_better


_LATEST_FIRST = captures.c.record_id.desc()
_WITH_FEEDBACK = captures.outerjoin(requests, requests.c.record_id == captures.c.record_id)
_CAPTURES = select(*captures.c[Capture._fields[:-1]], requests.c.score).select_from(_WITH_FEEDBACK)


def add(connection: Connection, row: dict[str, Any]) -> None:
    upsert(connection, captures, [row])


def change(connection: Connection, record_id: str, values: dict[str, Any]) -> None:
    connection.execute(captures.update().filter_by(record_id=record_id).values(values))


def find(connection: Connection, record_id: str) -> Capture | None:
    row = connection.execute(_CAPTURES.where(captures.c.record_id == record_id)).first()
    return Capture._make(row) if row else None


def of_workload(connection: Connection, workload: Workload) -> Iterator[Capture]:
    """The latest first."""
    query = _CAPTURES.where(is_evidence_of(workload), captures.c.expires_at > time.time())
    query = query.order_by(_LATEST_FIRST).limit(MAX_SAMPLES).execution_options(yield_per=100)
    return map(Capture._make, connection.execute(query))


def outcomes(connection: Connection, where: ColumnElement[bool], count: int = MAX_SAMPLES) -> list[Outcome]:
    """The latest first."""
    query = select(*captures.c[Outcome._fields]).where(where).order_by(_LATEST_FIRST).limit(count)
    return list(map(Outcome._make, connection.execute(query)))


def is_evidence_of(workload: Workload) -> ColumnElement[bool]:
    is_recent = captures.c.record_id > workload.evidence_after
    return (captures.c.key == workload.key) & is_in(workload.name) & is_recent


def is_in(workload: str) -> ColumnElement[bool]:
    """A sample keeps its request's own workload, so it moves with it when that leaves the pooled one."""
    if workload != OTHER:
        return captures.c.workload == workload
    is_own = (workloads.c.key == captures.c.key) & (workloads.c.workload == captures.c.workload)
    return ~select(workloads.c.key).where(is_own).exists()
