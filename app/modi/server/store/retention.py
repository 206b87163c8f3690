"""Deletes what is past its time."""

from datetime import UTC, datetime

from sqlalchemy import ColumnElement, Connection, Table, delete, select

from modi.budget.periods import DAY_S
from modi.config import PoolConfig
from modi.record_ids import first_id_at
from modi.server.store.schema import captures, quota_shares, requests, usage_tables

# SQLite has one writer, and quotas must not wait long for it.
BATCH_SIZE = 1000


def delete_some(connection: Connection, config: PoolConfig, now: float) -> bool:
    """Whether there may be more to delete."""
    oldest = max(0.0, now - config.storage.keep_days * DAY_S)
    is_expired = captures.c.expires_at < now
    is_expired |= captures.c.key.in_([key.name for key in config.api_keys if not key.capture])
    if config.capture:
        is_expired |= captures.c.record_id < first_id_at(now - config.capture.keep_days * DAY_S)
    num_captures = _delete(connection, captures, is_expired)
    num_requests = _delete(connection, requests, requests.c.record_id < first_id_at(oldest))
    connection.execute(delete(quota_shares).where(quota_shares.c.ends_at < int(now) - 3600))
    for table in usage_tables:
        if "user" in table.c:
            connection.execute(
                delete(table).where(table.c.day < str(datetime.fromtimestamp(oldest, UTC).date()))
            )
    connection.commit()
    if num_captures:
        _erase(connection)
    return BATCH_SIZE in (num_captures, num_requests)


def _delete(connection: Connection, table: Table, where: ColumnElement[bool]) -> int:
    batch = select(table.c.record_id).where(where).limit(BATCH_SIZE)
    return connection.execute(delete(table).where(table.c.record_id.in_(batch))).rowcount


def _erase(connection: Connection) -> None:
    """Deleted rows linger in SQLite's write-ahead log, and in PostgreSQL's table."""
    statement = (
        "PRAGMA wal_checkpoint(TRUNCATE)" if connection.dialect.name == "sqlite" else "VACUUM captures"
    )
    connection.execution_options(isolation_level="AUTOCOMMIT").exec_driver_sql(statement)
