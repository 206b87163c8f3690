"""Brings a database to this release's format. Replicas that start together take turns."""

from alembic import command
from alembic.config import Config
from alembic.util import CommandError
from sqlalchemy import Connection

from modi.errors import ConfigError

_LOCK = int.from_bytes(b"modi")


def upgrade(connection: Connection) -> None:
    if connection.dialect.name == "sqlite":
        connection.exec_driver_sql("BEGIN IMMEDIATE")
    else:
        connection.exec_driver_sql(f"SELECT pg_advisory_xact_lock({_LOCK})")
    config = Config(attributes={"connection": connection})
    config.set_main_option("script_location", "modi.server.store:migrations")
    try:
        command.upgrade(config, "head")
    except CommandError as error:
        raise ConfigError(
            f"database: a later release of modi, or another program, wrote it ({error}); "
            "upgrade modi, or name another database"
        ) from error
