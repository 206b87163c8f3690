"""The tables. A change here needs a migration in `migrations/versions`."""

from sqlalchemy import BigInteger, Boolean, Column, Double, Index, Integer, LargeBinary, MetaData, Table, Text

metadata = MetaData()

COUNTS = ("requests", "calls", "prompt_tokens", "completion_tokens")
AMOUNTS = ("flops", "usd", "saved_flops", "saved_usd")

# Each process writes only its own rows, and writes totals, so that a repeated write changes nothing.
quota_shares = Table(
    "quota_shares",
    metadata,
    Column("key", Text, primary_key=True),
    Column("ends_at", BigInteger, primary_key=True),
    Column("unit", Text, primary_key=True),
    Column("per", Text, primary_key=True),
    Column("process", Text, primary_key=True),
    Column("serial", BigInteger, nullable=False),
    *(
        Column(name, Double, nullable=False)
        for name in ("used", "held", "forfeit", "written_at", "expires_at")
    ),
    Column("waiting_since", Double),
)

# A record's id begins with its time, so the ids are in order of time.
requests = Table(
    "requests",
    metadata,
    Column("record_id", Text, primary_key=True),
    *(Column(name, Text, nullable=False) for name in ("id", "key", "route", "asked_for", "outcome", "bill")),
    *(Column(name, Text) for name in ("user", "target", "model")),
    *(Column(name, Double, nullable=False) for name in ("time", "seconds", *AMOUNTS)),
    *(Column(name, BigInteger, nullable=False) for name in ("status", "prompt_tokens", "completion_tokens")),
    Column("score", Double),
    Index("requests_of_key", "key", "record_id"),
)
_has_user, _has_score = requests.c.user.is_not(None), requests.c.score.is_not(None)
Index(
    "requests_of_user",
    requests.c.user,
    requests.c.record_id,
    sqlite_where=_has_user,
    postgresql_where=_has_user,
)
Index("requests_with_score", requests.c.record_id, sqlite_where=_has_score, postgresql_where=_has_score)


def _totals(*by: str) -> Table:
    return Table(
        f"usage_by_{'_and_'.join(by)}",
        metadata,
        *(Column(name, Text, primary_key=True) for name in ("day", "key", *by)),
        *(Column(name, BigInteger, nullable=False) for name in COUNTS),
        *(Column(name, Double, nullable=False) for name in AMOUNTS),
        sqlite_with_rowid=False,
    )


# Daily totals, written with the records. A report reads the first that has its columns.
usage_tables = (_totals("model"), _totals("user"), _totals("user", "model"))

captures = Table(
    "captures",
    metadata,
    Column("record_id", Text, primary_key=True),
    Column("key", Text, nullable=False),
    Column("expires_at", Double, nullable=False, index=True),
    Column("agrees", Boolean),
    Column("min_agreement", Double),
    Column("served", Text, nullable=False),
    Column("record", Text, nullable=False),
)

routers = Table(
    "routers",
    metadata,
    Column("number", Integer, primary_key=True),
    Column("promoted_at", Double, nullable=False),
    Column("rolled_back_at", Double),
    Column("report", Text, nullable=False),
    Column("archive", LargeBinary),
)
