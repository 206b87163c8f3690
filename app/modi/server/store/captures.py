"""Sampled requests, and how their served answers did."""

import json
from typing import Any, NamedTuple

from sqlalchemy import ColumnElement, Connection, select

from modi.data.records import Record, RecordedAnswer
from modi.server.store.database import upsert
from modi.server.store.schema import captures, requests, workloads
from modi.server.store.workloads import OTHER, Workload

MAX_SAMPLES = 5000  # of one workload, that are audited and trained on
MAX_CHARS = 200_000_000  # keeps a training process within about a gigabyte, however long the prompts


class Sample(NamedTuple):
    """A request with every model's answer, and the one that its client got."""

    record: Record  # beside its own fields, it has the request's `models`, `model_ids` and `one_model`
    served: RecordedAnswer
    workload: str = ""
    is_labelled: bool = False
    feedback: float | None = None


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
_SAMPLE_COLUMNS = (*captures.c["record", "served", "workload", "is_labelled"], requests.c.score)


def add(connection: Connection, row: dict[str, Any]) -> None:
    upsert(connection, captures, [row])


def change(connection: Connection, record_id: str, values: dict[str, Any]) -> None:
    connection.execute(captures.update().filter_by(record_id=record_id).values(values))


def read(connection: Connection, *where: ColumnElement[bool]) -> list[Sample]:
    """The latest first."""
    query = select(*_SAMPLE_COLUMNS).select_from(_WITH_FEEDBACK).where(*where)
    query = query.order_by(_LATEST_FIRST).limit(MAX_SAMPLES)
    samples, num_chars = [], 0
    for line, served, *rest in connection.execute(query.execution_options(yield_per=100)):
        if (num_chars := num_chars + len(line)) > MAX_CHARS:
            break
        # Python's parser, unlike pydantic's, takes the half surrogate pairs that a model can write.
        fields, answer = json.loads(line), RecordedAnswer(**json.loads(served))
        # The messages were checked as a request, whose rules are wider than a file's.
        fields["candidates"] = [RecordedAnswer(**each) for each in fields["candidates"]]
        samples.append(Sample(Record.model_construct(**fields), answer, *rest))
    return samples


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
