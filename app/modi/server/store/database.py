"""A connection to SQLite or PostgreSQL, whose failures all become one error."""

import hashlib
import logging
import math
import sqlite3
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager
from functools import partial
from pathlib import Path
from typing import Concatenate, ParamSpec, TypeVar

import anyio.to_thread
from alembic import command
from alembic.config import Config
from alembic.util import CommandError
from sqlalchemy import URL, Connection, Engine, Table, create_engine, event, make_url
from sqlalchemy.dialects import postgresql, sqlite
from sqlalchemy.exc import ArgumentError, DataError, DBAPIError, IntegrityError, SQLAlchemyError

from modi.config import PoolConfig
from modi.errors import ConfigError, DatabaseUnavailableError, InputError, ModiError

Arguments = ParamSpec("Arguments")
Result = TypeVar("Result")

MAX_THREADS = 4
SQLITE_BUSY_TIMEOUT_MS = 5000
_UPGRADE_LOCK = int.from_bytes(b"modi")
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
        self._is_current, self._upgrading = False, threading.Lock()
        self._threads = anyio.CapacityLimiter(MAX_THREADS)
        self._urgent_thread = anyio.CapacityLimiter(1)
        self._report_threads = anyio.CapacityLimiter(MAX_THREADS)

    @property
    def fingerprint(self) -> str:
        """An id of the database that does not depend on the user, the password or the options."""
        url = self._engine.url
        place = url.host or url.query.get("host"), url.port, url.database
        return hashlib.sha256(repr(place).encode()).hexdigest()[:16]

    @classmethod
    def of(cls, config: PoolConfig) -> "Database":
        if config.database is None:
            raise ConfigError("The pool file names no database; add `database: modi.db` to it.")
        return cls(config.database.get_secret_value())

    def call(
        self,
        job: Callable[Concatenate[Connection, Arguments], Result],
        *arguments: Arguments.args,
        **options: Arguments.kwargs,
    ) -> Result:
        """Run and commit a job. It must bear repeating, since a lost connection gets a second try."""
        is_retry = False
        while True:
            try:
                result = self._once(lambda connection: job(connection, *arguments, **options))
            except (DataError, IntegrityError, OverflowError) as error:
                raise RejectedError(f"The database rejected a value ({type(error).__name__}).") from error
            except SQLAlchemyError as error:
                if is_retry or not (isinstance(error, DBAPIError) and error.connection_invalidated):
                    raise self._failure(error) from error
                is_retry = True
            else:
                if not self.is_up:
                    logger.info("the database is back")
                self.is_up = True
                return result

    async def run(
        self,
        job: Callable[Concatenate[Connection, Arguments], Result],
        *arguments: Arguments.args,
        **options: Arguments.kwargs,
    ) -> Result:
        work = partial(self.call, job, *arguments, **options)
        return await anyio.to_thread.run_sync(work, abandon_on_cancel=True, limiter=self._threads)

    async def run_urgently(self, job: Callable[[Connection], Result]) -> Result:
        """Run a job on a thread of its own, so that requests never wait behind a report."""
        return await anyio.to_thread.run_sync(
            self.call, job, abandon_on_cancel=True, limiter=self._urgent_thread
        )

    async def run_report(self, job: Callable[[Connection], Result], max_s: float) -> Result:
        """Run a long read for at most `max_s`, on threads of its own so that no write waits for it."""
        work = partial(_within, max_s, job)
        return await anyio.to_thread.run_sync(
            self.call, work, abandon_on_cancel=True, limiter=self._report_threads
        )

    def close(self) -> None:
        self._engine.dispose()

    def _once(self, job: Callable[[Connection], Result]) -> Result:
        with self._engine.connect() as connection:
            with self._upgrading:
                if not self._is_current:
                    _upgrade(connection)
                    connection.commit()
                    self._is_current = True
            result = job(connection)
            connection.commit()
            return result

    def _failure(self, error: SQLAlchemyError) -> DatabaseUnavailableError:
        # Later lines quote the statement and its values.
        cause = str(getattr(error, "orig", None) or error).partition("\n")[0]
        if self.is_up:
            logger.error("the database is unavailable: %s", cause)
        self.is_up = False
        return DatabaseUnavailableError(cause)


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


def insert_into(dialect: str, table: Table) -> sqlite.Insert | postgresql.Insert:
    """An INSERT that has ON CONFLICT."""
    return sqlite.insert(table) if dialect == "sqlite" else postgresql.insert(table)


def _within(max_s: float, job: Callable[[Connection], Result], connection: Connection) -> Result:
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


def _upgrade(connection: Connection) -> None:
    """Migrate to this release's format. Replicas that start together take turns."""
    if connection.dialect.name == "sqlite":
        connection.exec_driver_sql("BEGIN IMMEDIATE")
    else:
        connection.exec_driver_sql(f"SELECT pg_advisory_xact_lock({_UPGRADE_LOCK})")
    config = Config(attributes={"connection": connection})
    config.set_main_option("script_location", "modi.server.store:migrations")
    try:
        command.upgrade(config, "head")
    except CommandError as error:
        raise ConfigError(
            f"database: a later release of modi, or another program, wrote it ({error}); "
            "upgrade modi, or name another database"
        ) from error


def _sqlite(path: Path) -> Engine:
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        if not path.exists():
            path.touch(mode=0o600)  # it may come to hold prompts
    except OSError as error:
        raise ConfigError(f"database: cannot create {path}: {error.strerror}") from error
    engine = create_engine(URL.create("sqlite", database=str(path)), hide_parameters=True)

    @event.listens_for(engine, "connect")
    def configure(connection: sqlite3.Connection, _: object) -> None:
        for setting in ("journal_mode = WAL", "synchronous = NORMAL", "secure_delete = ON"):
            connection.execute(f"PRAGMA {setting}")

    return engine


def _postgresql(location: str) -> Engine:
    try:
        url = make_url(location).set(drivername="postgresql+psycopg")
    except (ArgumentError, ValueError):
        raise ConfigError("database: write it as postgresql://USER:PASSWORD@HOST:PORT/NAME") from None
    # A bare @ ends a password early, and errors would quote the rest of it as the host.
    if "@" in f"{url.host}{url.database or dict(url.query)}":
        raise ConfigError("database: in the password, write @ as %40")
    url = url.update_query_dict({k: v for k, v in _POSTGRESQL_DEFAULTS.items() if k not in url.query})
    return create_engine(url, hide_parameters=True, pool_size=2 * MAX_THREADS + 1)
