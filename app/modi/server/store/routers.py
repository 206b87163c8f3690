"""Learned routers. Of each workload's, the latest that was not rolled back is in service."""

import io
import time
import zipfile
from pathlib import Path
from typing import NamedTuple

from pydantic import BaseModel
from sqlalchemy import ColumnElement, Connection, func, insert, select, update

from modi.server.store.schema import EVERY, routers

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


def in_service(connection: Connection) -> dict[tuple[str, str], Promotion]:
    """By key and workload."""
    latest = select(func.max(routers.c.number)).where(routers.c.rolled_back_at.is_(None))
    found = history(connection, routers.c.number.in_(latest.group_by(routers.c.key, routers.c.workload)))
    return {(each.key, each.workload): each for each in found}


def history(connection: Connection, *where: ColumnElement[bool]) -> list[Promotion]:
    """The latest first."""
    query = select(*(routers.c[name] for name in Promotion._fields)).where(*where)
    return [
        Promotion._make([*row[:-1], Report.model_validate_json(row.report)])
        for row in connection.execute(query.order_by(routers.c.number.desc()))
    ]


def promote(
    connection: Connection, workload: tuple[str, str], archive: bytes, report: Report, at: float
) -> int:
    number = int(connection.scalar(select(func.max(routers.c.number))) or 0) + 1
    row = {"number": number, "promoted_at": at, "report": report.model_dump_json(), "archive": archive}
    connection.execute(insert(routers).values(**row, key=workload[0], workload=workload[1]))
    old = [each.number for each in history(connection, _of(workload))[NUM_KEPT:]]
    connection.execute(routers.delete().where(routers.c.number.in_(old)))
    return number


def roll_back(connection: Connection) -> list[int]:
    """Take the routers of the latest promotion out of service, and return their numbers."""
    serving = in_service(connection).values()
    latest = max((each.promoted_at for each in serving), default=None)
    numbers = sorted(each.number for each in serving if each.promoted_at == latest)
    connection.execute(
        update(routers).where(routers.c.number.in_(numbers)).values(rolled_back_at=time.time())
    )
    return numbers


def withdraw(connection: Connection, workload: tuple[str, str]) -> None:
    """Take all of a workload's routers out of service for good."""
    change = update(routers).where(_of(workload), routers.c.rolled_back_at.is_(None))
    connection.execute(change.values(rolled_back_at=time.time(), archive=None))


def unpack(connection: Connection, number: int, folder: Path) -> None:
    archive = connection.scalar(select(routers.c.archive).where(routers.c.number == number))
    with zipfile.ZipFile(io.BytesIO(archive or b"")) as files:
        files.extractall(folder)


def _of(workload: tuple[str, str]) -> ColumnElement[bool]:
    return (routers.c.key == workload[0]) & (routers.c.workload == workload[1])
