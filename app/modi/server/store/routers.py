"""The routers that `modi learn` has promoted. The latest that was not rolled back is in service."""

import shutil
import tempfile
import time
from pathlib import Path
from typing import NamedTuple

from sqlalchemy import Connection, delete, func, insert, select, update

from modi.errors import InputError
from modi.server.store.schema import routers

NUM_KEPT = 10


class Promotion(NamedTuple):
    number: int
    promoted_at: float
    rolled_back_at: float | None
    report: str


def in_service(connection: Connection) -> Promotion | None:
    return next((each for each in history(connection) if each.rolled_back_at is None), None)


def history(connection: Connection) -> list[Promotion]:
    """The latest first."""
    query = select(*(routers.c[name] for name in Promotion._fields)).order_by(routers.c.number.desc())
    return [Promotion(*row) for row in connection.execute(query)]


def promote(connection: Connection, folder: Path, report: str, over: Promotion | None) -> int:
    """`over` is the router that it was found to beat."""
    if in_service(connection) != over:
        raise InputError("Another router went into service meanwhile; run `modi learn` again.")
    with tempfile.TemporaryDirectory() as scratch:
        archive = Path(shutil.make_archive(f"{scratch}/router", "zip", folder)).read_bytes()
    number = int(connection.scalar(select(func.max(routers.c.number))) or 0) + 1
    connection.execute(
        insert(routers).values(number=number, promoted_at=time.time(), report=report, archive=archive)
    )
    kept = [number, over.number if over else 0]
    connection.execute(
        delete(routers).where(routers.c.number <= number - NUM_KEPT, routers.c.number.not_in(kept))
    )
    return number


def roll_back(connection: Connection, number: int) -> None:
    connection.execute(update(routers).where(routers.c.number == number).values(rolled_back_at=time.time()))


def unpack(connection: Connection, number: int, folder: Path) -> None:
    with tempfile.TemporaryDirectory() as scratch:
        path = Path(scratch, "router.zip")
        path.write_bytes(
            connection.execute(select(routers.c.archive).where(routers.c.number == number)).scalar_one()
        )
        shutil.unpack_archive(path, folder)
