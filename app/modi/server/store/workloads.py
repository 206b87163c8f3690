"""What is known of each workload, and what all replicas' autopilots share: the judge, and who trains."""

import time
from collections.abc import Iterable
from typing import Any, NamedTuple

from pydantic import BaseModel
from sqlalchemy import Connection, select

from modi.server.store.database import upsert
from modi.server.store.schema import autopilot, workloads

WorkloadId = tuple[str, str]  # a key's name, and the workload's

OTHER = "(other)"  # a key's small workloads, pooled


class Audit(BaseModel):
    """What a workload's samples show."""

    num_samples: int = 0  # that training would use
    num_new: int = 0  # of those, since it last trained
    latest: str = ""  # the latest one's id
    waiting: list[str] = []  # the ids of recent ones that the judge has yet to see
    requests_a_day: float | None = None  # over the last full week, once it has lived that long
    # Of the latest served answers:
    num_audited: int = 0
    num_worse: int = 0
    num_better: int = 0
    allowed_loss: float | None = None
    evidence: float = 0.0  # that the promise is broken: the logarithm of an e-value


class Fit(BaseModel):
    """What a workload's latest training found. Costs are shares of the baseline's."""

    num_samples: int
    cost: float = 1.0
    loss: float = 0.0
    best_cost: float = 1.0  # that more samples may show to keep the promise
    unsettled: float = 0.0  # the share of samples with an answer that got no verdict
    problem: str | None = None


class Workload(NamedTuple):
    key: str
    name: str
    created_at: float | None = None  # None until it is stored
    # Record ids: only later samples count as evidence, and only later ones are new to training.
    evidence_after: str = ""
    trained_to: str = ""
    num_fallbacks: int = 0
    audit: Audit = Audit()
    fit: Fit | None = None
    breach: Audit | None = None  # that sent it back to the baseline, until it has a router again

    @property
    def id(self) -> WorkloadId:
        return self.key, self.name


def read_all(connection: Connection) -> dict[WorkloadId, Workload]:
    found = (
        Workload(
            key=row.key,
            name=row.workload,
            created_at=row.created_at,
            evidence_after=row.evidence_after,
            trained_to=row.trained_to,
            num_fallbacks=row.num_fallbacks,
            audit=Audit.model_validate_json(row.audit or "{}"),
            fit=Fit.model_validate_json(row.fit) if row.fit else None,
            breach=Audit.model_validate_json(row.breach) if row.breach else None,
        )
        for row in connection.execute(select(workloads).order_by(workloads.c.key, workloads.c.workload))
    )
    return {each.id: each for each in found}


def add(connection: Connection, ids: Iterable[WorkloadId]) -> None:
    rows = [{"key": key, "workload": name, "created_at": time.time()} for key, name in sorted(ids)]
    upsert(connection, workloads, rows)


def change(connection: Connection, workload: Workload, values: dict[str, Any]) -> bool:
    """Change it, unless it has been trained, or has fallen back, since it was read."""
    as_json = {name: each.model_dump_json() for name, each in values.items() if isinstance(each, BaseModel)}
    query = workloads.update().filter_by(key=workload.key, workload=workload.name)
    query = query.filter_by(evidence_after=workload.evidence_after, trained_to=workload.trained_to)
    return connection.execute(query.values(values | as_json)).rowcount > 0


def remove(connection: Connection, workload: Workload) -> None:
    connection.execute(workloads.delete().filter_by(key=workload.key, workload=workload.name))


def remembered_judge(connection: Connection) -> str | None:
    judge: str | None = connection.scalar(select(autopilot.c.judge))
    return judge


def remember_judge(connection: Connection, judge: str | None) -> None:
    connection.execute(autopilot.update().values(judge=judge))


def lease_training(connection: Connection, trainer: str, seconds: float) -> bool:
    """Take or renew the right to train, or with 0 seconds give it up. A killed trainer's lease runs out."""
    now = time.time()
    is_free = (autopilot.c.trainer == trainer) | (autopilot.c.trains_until <= now)
    taking = autopilot.update().where(is_free).values(trainer=trainer, trains_until=now + seconds)
    return connection.execute(taking).rowcount > 0
