"""Deletes what is past its time."""

from datetime import UTC, datetime

from sqlalchemy import ColumnElement, Connection, Table, bindparam, select

from modi.config import PoolConfig
from modi.core.periods import DAY_S
from modi.core.record_ids import first_id_at
from modi.server.store.schema import captures, quota_shares, requests, usage_tables

# SQLite has one writer, and quotas must not wait long for it. A capture can be a thousand times a record.
BATCH_SIZE, CAPTURES_BATCH_SIZE = 1000, 50
SQLITE_BUSY_TIMEOUT_MS = 5000  # Python's default


def delete_some(connection: Connection, config: PoolConfig, now: float) -> bool:
    """Delete one batch of each kind. Returns whether there may be more."""
    oldest = max(0.0, now - config.storage.keep_days * DAY_S)
    oldest_day = str(datetime.fromtimestamp(oldest, UTC).date())
    is_expired = captures.c.expires_at < now
    is_expired |= captures.c.key.in_(config.opted_out_keys)
    if config.sampling:
        is_expired |= captures.c.record_id < first_id_at(now - config.sampling.keep_days * DAY_S)
    num_captures = _delete(connection, captures, is_expired, CAPTURES_BATCH_SIZE)
    others = {
        requests: requests.c.record_id < first_id_at(oldest),
        quota_shares: quota_shares.c.ends_at < int(now) - 3600,
        **{table: table.c.day < oldest_day for table in usage_tables if "user" in table.c},
    }
    counts = [_delete(connection, table, where, BATCH_SIZE) for table, where in others.items()]
    if connection.dialect.name == "sqlite":
        _truncate_log(connection)
    elif num_captures:
        connection.execution_options(isolation_level="AUTOCOMMIT").exec_driver_sql("VACUUM captures")
    return num_captures == CAPTURES_BATCH_SIZE or BATCH_SIZE in counts


def _delete(connection: Connection, table: Table, where: ColumnElement[bool], most: int) -> int:
    """Delete at most `most` rows. They are found first, so that the search holds no write lock."""
    key = table.primary_key
    found = [row._asdict() for row in connection.execute(select(*key).where(where).limit(most))]
    if found:
        connection.execute(table.delete().where(*(each == bindparam(each.name) for each in key)), found)
    connection.commit()
    return len(found)


def _truncate_log(connection: Connection) -> None:
    """Empty SQLite's write-ahead log, in which deleted rows linger.

    Waiting for a reader, such as a backup, would block every writer. So this gives up at once, and the next
    round tries again.
    """
    connection = connection.execution_options(isolation_level="AUTOCOMMIT")
    connection.exec_driver_sql("PRAGMA busy_timeout = 0")
    try:
        for mode in ("PASSIVE", "TRUNCATE"):  # the first does the copying, and blocks nobody
            connection.exec_driver_sql(f"PRAGMA wal_checkpoint({mode})").close()
    finally:
        connection.exec_driver_sql(f"PRAGMA busy_timeout = {SQLITE_BUSY_TIMEOUT_MS}")
