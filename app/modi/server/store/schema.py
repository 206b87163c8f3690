"""The tables. A change here needs a migration in `migrations/versions`."""

from sqlalchemy import (
    BigInteger,
    Boolean,
    Column,
    Double,
    Index,
    Integer,
    LargeBinary,
    MetaData,
    Table,
    Text,
    false,
)

from modi.server.store.views import Line

metadata = MetaData()

# What the daily totals hold, in the order of a report's columns.
SUMS = Line._fields[Line._fields.index("requests") :]
COUNTS = tuple(name for name in SUMS if Line.__annotations__[name] is int)
AMOUNTS = tuple(name for name in SUMS if name not in COUNTS)
EVERY = "*"  # the key and the workload of a router that serves all traffic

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
    *(Column(name, Text) for name in ("user", "target", "model", "workload")),
    *(
        Column(name, Double, nullable=False)
        for name in ("time", "seconds", "flops", "usd", "saved_flops", "saved_usd")
    ),
    *(Column(name, BigInteger, nullable=False) for name in ("status", "prompt_tokens", "completion_tokens")),
    Column("score", Double),
    Column("cached", Boolean, nullable=False, server_default=false()),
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
usage_tables = (_totals("model"), _totals("user"), _totals("user", "model"), _totals("workload", "model"))

# Requests that were turned away before they had a bill, as daily counts.
refusals = Table(
    "refusals",
    metadata,
    *(Column(name, Text, primary_key=True) for name in ("key", "code", "quota", "day")),
    Column("count", BigInteger, nullable=False),
    *(Column(name, Double, nullable=False) for name in ("latest", "needed")),
)

# Sampled requests, with every model's answer.
captures = Table(
    "captures",
    metadata,
    Column("record_id", Text, primary_key=True),
    Column("key", Text, nullable=False),
    Column("expires_at", Double, nullable=False, index=True),
    Column("agrees", Boolean),  # the served answer is no worse than the baseline's; null if that is not known
    Column("min_agreement", Double),  # 1 less the loss that the request allowed
    Column("served", Text, nullable=False),
    Column("record", Text, nullable=False),
    Column("workload", Text, nullable=False, server_default=""),
    *(
        Column(name, Boolean, nullable=False, server_default=false())
        for name in ("is_better", "was_routed", "is_labelled")
    ),
    # It holds all that an audit reads, so that an audit touches no text.
    Index(
        "captures_of_workload",
        *("key", "workload", "record_id"),
        *("agrees", "is_better", "min_agreement", "was_routed", "is_labelled"),
    ),
)

workloads = Table(
    "workloads",
    metadata,
    Column("key", Text, primary_key=True),
    Column("workload", Text, primary_key=True),
    Column("created_at", Double, nullable=False),
    # Record ids: only later samples count as evidence, and only later ones are new to training.
    *(Column(name, Text, nullable=False, server_default="") for name in ("evidence_after", "trained_to")),
    Column("num_fallbacks", Integer, nullable=False, server_default="0"),
    *(Column(name, Text) for name in ("audit", "fit", "breach")),  # JSON
)

# It has one row.
autopilot = Table(
    "autopilot",
    metadata,
    Column("id", Integer, primary_key=True),
    Column("judge", Text),  # as `modi learn --judge` last named it
    Column("trainer", Text),  # the process that may train, until `trains_until`
    Column("trains_until", Double, nullable=False),
)

routers = Table(
    "routers",
    metadata,
    Column("number", Integer, primary_key=True),
    Column("promoted_at", Double, nullable=False),
    Column("rolled_back_at", Double),
    Column("report", Text, nullable=False),
    Column("archive", LargeBinary),
    *(Column(name, Text, nullable=False, server_default=EVERY) for name in ("key", "workload")),
)
