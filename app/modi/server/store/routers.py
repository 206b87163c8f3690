"""Learned routers. Of each workload's, the latest that was not rolled back is in service."""

import io
import tempfile
import time
import zipfile
from pathlib import Path
from typing import NamedTuple

from pydantic import BaseModel
from sqlalchemy import ColumnElement, Connection, func, select

from modi.routing.folder import TrainedRouter, read_router
from modi.server.store.schema import EVERY, routers
from modi.server.store.workloads import WorkloadId

NUM_KEPT = 10  # for each workload
SHARED = (EVERY, EVERY)


class Figures(BaseModel):
    quality: float  # the baseline's is 1
    cost: float  # as a share of the baseline's


class Report(BaseModel):
    figures: dict[str, Figures]  # the router's own are under `new`
    by_autopilot: bool = False


class Promotion(NamedTuple):
    number: int
    key: str
    workload: str
    promoted_at: float
    rolled_back_at: float | None
    report: Report


def in_service(connection: Connection) -> dict[WorkloadId, Promotion]:
    """By key and workload."""
    latest = select(func.max(routers.c.number)).where(routers.c.rolled_back_at.is_(None))
    found = history(connection, routers.c.number.in_(latest.group_by(routers.c.key, routers.c.workload)))
    return {(each.key, each.workload): each for each in found}


def history(connection: Connection, *where: ColumnElement[bool]) -> list[Promotion]:
    """The latest first."""
    query = select(*routers.c[Promotion._fields]).where(*where)
    return [
        Promotion._make(row)._replace(report=Report.model_validate_json(row.report))
        for row in connection.execute(query.order_by(routers.c.number.desc()))
    ]


def promote(connection: Connection, workload: WorkloadId, archive: bytes, report: Report, at: float) -> int:
    number = int(connection.scalar(select(func.max(routers.c.number))) or 0) + 1
    row = {"number": number, "promoted_at": at, "report": report.model_dump_json(), "archive": archive}
    connection.execute(routers.insert().values(**row, key=workload[0], workload=workload[1]))
    old = [each.number for each in history(connection, _of(workload))[NUM_KEPT:]]
    connection.execute(routers.delete().where(routers.c.number.in_(old)))
    return number


def roll_back(connection: Connection) -> list[int]:
    """Take the routers of the latest promotion out of service, and return their numbers."""
    serving = in_service(connection).values()
    latest = max((each.promoted_at for each in serving), default=None)
    numbers = sorted(each.number for each in serving if each.promoted_at == latest)
    change = routers.update().where(routers.c.number.in_(numbers))
    connection.execute(change.values(rolled_back_at=time.time()))
    return numbers


def withdraw(connection: Connection, workload: WorkloadId) -> None:
    """Take all of a workload's routers out of service for good."""
    change = routers.update().where(_of(workload), routers.c.rolled_back_at.is_(None))
    connection.execute(change.values(rolled_back_at=time.time(), archive=None))


def read(connection: Connection, number: int) -> TrainedRouter:
    archive = connection.scalar(select(routers.c.archive).filter_by(number=number))
    with tempfile.TemporaryDirectory(prefix="modi-router-") as folder:
        zipfile.ZipFile(io.BytesIO(archive or b"")).extractall(folder)
        return read_router(Path(folder))


def _of(workload: WorkloadId) -> ColumnElement[bool]:
    return (routers.c.key == workload[0]) & (routers.c.workload == workload[1])
