"""Quotas, records, daily totals, captures and learned routers."""

from alembic import op
from sqlalchemy import BigInteger, Boolean, Column, Double, Integer, LargeBinary, Text, text

revision = "0001"
down_revision = None

_COUNTS = ("requests", "calls", "prompt_tokens", "completion_tokens")
_AMOUNTS = ("flops", "usd", "saved_flops", "saved_usd")


def upgrade() -> None:
    op.create_table(
        "quota_shares",
        Column("key", Text, primary_key=True),
        Column("ends_at", BigInteger, primary_key=True),
        *(Column(name, Text, primary_key=True) for name in ("unit", "per", "process")),
        Column("serial", BigInteger, nullable=False),
        *(
            Column(name, Double, nullable=False)
            for name in ("used", "held", "forfeit", "written_at", "expires_at")
        ),
        Column("waiting_since", Double),
    )
    op.create_table(
        "requests",
        Column("record_id", Text, primary_key=True),
        *(
            Column(name, Text, nullable=False)
            for name in ("id", "key", "route", "asked_for", "outcome", "bill")
        ),
        *(Column(name, Text) for name in ("user", "target", "model")),
        *(Column(name, Double, nullable=False) for name in ("time", "seconds", *_AMOUNTS)),
        *(
            Column(name, BigInteger, nullable=False)
            for name in ("status", "prompt_tokens", "completion_tokens")
        ),
        Column("score", Double),
    )
    op.create_index("requests_of_key", "requests", ["key", "record_id"])
    for name, columns, where in (
        ("requests_of_user", ["user", "record_id"], text('"user" IS NOT NULL')),
        ("requests_with_score", ["record_id"], text("score IS NOT NULL")),
    ):
        op.create_index(name, "requests", columns, sqlite_where=where, postgresql_where=where)
    for by in (["model"], ["user"], ["user", "model"]):
        op.create_table(
            f"usage_by_{'_and_'.join(by)}",
            *(Column(name, Text, primary_key=True) for name in ("day", "key", *by)),
            *(Column(name, BigInteger, nullable=False) for name in _COUNTS),
            *(Column(name, Double, nullable=False) for name in _AMOUNTS),
            sqlite_with_rowid=False,
        )
    op.create_table(
        "captures",
        Column("record_id", Text, primary_key=True),
        Column("key", Text, nullable=False),
        Column("expires_at", Double, nullable=False, index=True),
        Column("agrees", Boolean),
        Column("min_agreement", Double),
        Column("served", Text, nullable=False),
        Column("record", Text, nullable=False),
    )
    op.create_table(
        "routers",
        Column("number", Integer, primary_key=True),
        Column("promoted_at", Double, nullable=False),
        Column("rolled_back_at", Double),
        Column("report", Text, nullable=False),
        Column("archive", LargeBinary),
    )
