"""A connection to SQLite or PostgreSQL, whose failures all become one error."""

import hashlib
import logging
import math
import sqlite3
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import closing, contextmanager
from functools import cache
from pathlib import Path
from typing import Any, TypeVar, TypeVarTuple

import anyio.to_thread
from alembic import command
from alembic.config import Config
from alembic.util import CommandError
from sqlalchemy import URL, Connection, Engine, Executable, Table, case, create_engine, event, make_url
from sqlalchemy.dialects import postgresql, sqlite
from sqlalchemy.exc import ArgumentError, DataError, DBAPIError, IntegrityError, SQLAlchemyError

from modi.config import PoolConfig
from modi.errors import ConfigError, DatabaseUnavailableError, InputError, ModiError

Args = TypeVarTuple("Args")
Result = TypeVar("Result")
Rows = Sequence[dict[str, Any]]

# Each kind of work has threads of its own, so that no request or write waits behind a report.
THREADS_BY_LANE = {"general": 4, "quotas": 1, "reports": 4}
_POSTGRESQL_DEFAULTS = {
    "application_name": "modi",
    "connect_timeout": "3",
    "keepalives_idle": "5",
    "keepalives_interval": "2",
    "tcp_user_timeout": "10000",
}

logger = logging.getLogger(__name__)


class RejectedError(ModiError):
    """The database is up, and will never take these values."""


class Database:
    def __init__(self, location: str) -> None:
        self.is_file = "://" not in location
        self.is_up = True  # as far as the last use showed
        self._engine = _sqlite(Path(location)) if self.is_file else _postgresql(location)
        self._is_current, self._migrating = False, threading.Lock()
        self._lanes = {lane: anyio.CapacityLimiter(count) for lane, count in THREADS_BY_LANE.items()}

    @classmethod
    def of(cls, config: PoolConfig) -> "Database":
        if config.database is None:
            raise ConfigError("The pool file names no database; add `database: modi.db` to it.")
        return cls(config.database.get_secret_value())

    @property
    def fingerprint(self) -> str:
        """An id of the database that does not depend on the user, the password or the options."""
        url = self._engine.url
        place = url.host or url.query.get("host"), url.port, url.database
        return hashlib.sha256(repr(place).encode()).hexdigest()[:16]

    def call(
        self, job: Callable[[Connection, *Args], Result], *args: *Args, may_retry: bool = True
    ) -> Result:
        """Run and commit a job. It must bear repeating, since a lost connection gets a second try."""
        try:
            with self._engine.connect() as connection:
                with self._migrating:
                    if not self._is_current:
                        _migrate(connection)
                        self._is_current = True
                result = job(connection, *args)
                connection.commit()
        except (DataError, IntegrityError, OverflowError) as error:
            raise RejectedError(f"The database rejected a value ({type(error).__name__}).") from error
        except SQLAlchemyError as error:
            if may_retry and isinstance(error, DBAPIError) and error.connection_invalidated:
                return self.call(job, *args, may_retry=False)
            # Later lines quote the statement and its values.
            cause = str(getattr(error, "orig", None) or error).partition("\n")[0]
            if self.is_up:
                logger.error("the database is unavailable: %s", cause)
            self.is_up = False
            raise DatabaseUnavailableError(cause) from error
        if not self.is_up:
            logger.info("the database is back")
        self.is_up = True
        return result

    async def run(
        self, job: Callable[[Connection, *Args], Result], *args: *Args, lane: str = "general"
    ) -> Result:
        """`call`, on a thread."""
        return await anyio.to_thread.run_sync(
            lambda: self.call(job, *args), abandon_on_cancel=True, limiter=self._lanes[lane]
        )

    def close(self) -> None:
        self._engine.dispose()


@contextmanager
def for_a_command(config: PoolConfig) -> Iterator[Database]:
    """The database, for the command line: a missing file is an error, and a failure shows its cause."""
    location = config.database.get_secret_value() if config.database else None
    if location and "://" not in location and not Path(location).exists():
        raise ConfigError(f"database: {location} does not exist; `modi serve` creates it")
    logger.addHandler(logging.NullHandler())
    try:
        with closing(Database.of(config)) as database:
            yield database
    except DatabaseUnavailableError as error:
        raise ConfigError(f"database: {error.cause}") from error


def upsert(
    connection: Connection, table: Table, rows: Rows, summed: tuple[str, ...] = (), newest_by: str = ""
) -> None:
    """Insert rows. To one that exists, `summed` are added, and the row higher in `newest_by` gives the rest.

    Several rows should be in one order on every replica, so that two cannot deadlock.
    """
    if rows:
        connection.execute(_upsert(connection.dialect.name, table, summed, newest_by), rows)


@cache
def _upsert(dialect: str, table: Table, summed: tuple[str, ...], newest_by: str) -> Executable:
    insert = sqlite.insert(table) if dialect == "sqlite" else postgresql.insert(table)
    old, new = table.c, insert.excluded
    replaced = [each.name for each in old if newest_by and not each.primary_key]
    changes = {name: case((new[newest_by] > old[newest_by], new[name]), else_=old[name]) for name in replaced}
    if all_changes := changes | {name: old[name] + new[name] for name in summed}:
        return insert.on_conflict_do_update(index_elements=list(table.primary_key), set_=all_changes)
    return insert.on_conflict_do_nothing()


def within(connection: Connection, max_s: float, job: Callable[[Connection], Result]) -> Result:
    """Run a long read, and have the database stop it after `max_s`."""
    deadline, driver = time.monotonic() + max_s, connection.connection.dbapi_connection
    if isinstance(driver, sqlite3.Connection):
        driver.set_progress_handler(lambda: time.monotonic() > deadline, 1_000_000)
    else:
        connection.exec_driver_sql(f"SET LOCAL statement_timeout = {math.ceil(1000 * max_s)}")
    try:
        return job(connection)
    except DBAPIError:
        if time.monotonic() < deadline:
            raise
        raise InputError(
            f"The report takes over {max_s:g} seconds; narrow it, or run `modi usage`."
        ) from None
    finally:
        if isinstance(driver, sqlite3.Connection):
            driver.set_progress_handler(None, 0)


def _migrate(connection: Connection) -> None:
    """Bring an empty or earlier database to this format, in one transaction. Replicas take turns."""
    lock = f"SELECT pg_advisory_xact_lock({int.from_bytes(b'modi')})"
    connection.exec_driver_sql("BEGIN IMMEDIATE" if connection.dialect.name == "sqlite" else lock)
    config = Config(attributes={"connection": connection})
    config.set_main_option("script_location", "modi.server.store:migrations")
    try:
        command.upgrade(config, "head")
    except CommandError as error:
        raise ConfigError(
            f"database: a later release of modi, or another program, wrote it ({error}); "
            "upgrade modi, or name another database"
        ) from error
    connection.commit()


def _sqlite(path: Path) -> Engine:
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        if not path.exists():
            path.touch(mode=0o600)  # it may come to hold prompts
    except OSError as error:
        raise ConfigError(f"database: cannot create {path}: {error.strerror}") from error
    engine = create_engine(URL.create("sqlite", database=str(path)), hide_parameters=True)
    settings = "PRAGMA journal_mode = WAL; PRAGMA synchronous = NORMAL; PRAGMA secure_delete = ON"
    event.listen(engine, "connect", lambda connection, _: connection.executescript(settings))
    return engine


def _postgresql(location: str) -> Engine:
    try:
        url = make_url(location).set(drivername="postgresql+psycopg")
    except (ArgumentError, ValueError):
        raise ConfigError("database: write it as postgresql://USER:PASSWORD@HOST:PORT/NAME") from None
    # A bare @ ends a password early, and errors would quote the rest of it as the host.
    if "@" in f"{url.host}{url.database or dict(url.query)}":
        raise ConfigError("database: in the password, write @ as %40")
    url = url.set(query={**_POSTGRESQL_DEFAULTS, **url.query})
    return create_engine(url, hide_parameters=True, pool_size=sum(THREADS_BY_LANE.values()))
