"""The tables as they are today. A change to them needs a file in `migrations/versions`."""

from typing import Any

import sqlalchemy as sql
from sqlalchemy import BigInteger, Boolean, Column, Double, Index, Integer, Table, Text

EVERY = "*"  # the key and the workload of a router that serves all traffic
# What the daily totals hold, in the order of a report's columns. `sampling` was spent on samples of the key's
# requests: `saved` is net of it, and it is billed to the key `(capture)`. `cache` is the response cache's
# part of `requests` and of `saved`.
SUMS = (
    *("requests", "calls", "prompt_tokens", "completion_tokens", "flops", "usd", "saved_flops", "saved_usd"),
    *("sampling_flops", "sampling_usd", "cache_hits", "cache_saved_flops", "cache_saved_usd"),
)
AMOUNTS = tuple(name for name in SUMS if name.endswith(("flops", "usd")))  # the others are counts

metadata = sql.MetaData()


def _columns(kind: Any, *names: str, nullable: bool = False, **options: Any) -> list[Column[Any]]:
    return [Column(name, kind, nullable=nullable, **options) for name in names]


# Each process writes only its own rows, and writes totals, so that a repeated write changes nothing.
quota_shares = Table(
    "quota_shares",
    metadata,
    Column("key", Text, primary_key=True),
    Column("ends_at", BigInteger, primary_key=True),
    *_columns(Text, "unit", "per", "process", primary_key=True),
    Column("serial", BigInteger, nullable=False),
    *_columns(Double, "used", "held", "forfeit", "written_at", "expires_at"),
    Column("waiting_since", Double),
)

# A record's id begins with its time, so the ids are in order of time.
requests = Table(
    "requests",
    metadata,
    Column("record_id", Text, primary_key=True),
    *_columns(Text, "id", "key", "route", "asked_for", "outcome", "bill"),
    *_columns(Text, "user", "target", "model", "workload", nullable=True),
    *_columns(Double, "time", "seconds", "flops", "usd", "saved_flops", "saved_usd"),
    *_columns(BigInteger, "status", "prompt_tokens", "completion_tokens"),
    Column("score", Double),
    *_columns(Boolean, "cached", server_default=sql.false()),
    Index("requests_of_key", "key", "record_id"),
)
_has_user, _has_score = requests.c.user.is_not(None), requests.c.score.is_not(None)
Index(
    "requests_of_user", *requests.c["user", "record_id"], sqlite_where=_has_user, postgresql_where=_has_user
)
Index("requests_with_score", requests.c.record_id, sqlite_where=_has_score, postgresql_where=_has_score)

# Daily totals, written with the records. A report reads the first that has its columns.
usage_tables = [
    Table(
        f"usage_by_{'_and_'.join(by)}",
        metadata,
        *_columns(Text, "day", "key", *by, primary_key=True),
        *_columns(BigInteger, *(name for name in SUMS if name not in AMOUNTS), server_default="0"),
        *_columns(Double, *AMOUNTS, server_default="0"),
        sqlite_with_rowid=False,
    )
    for by in (["model"], ["user"], ["user", "model"], ["workload", "model"])
]

# Requests that were turned away before they had a bill, as daily counts.
refusals = Table(
    "refusals",
    metadata,
    *_columns(Text, "key", "code", "quota", "day", primary_key=True),
    Column("count", BigInteger, nullable=False),
    *_columns(Double, "latest", "needed"),
)

AUDITED = ("agrees", "is_better", "min_agreement", "was_routed", "is_labelled")
# Sampled requests, with every model's answer: the only place where a prompt or an answer is stored.
captures = Table(
    "captures",
    metadata,
    Column("record_id", Text, primary_key=True),
    *_columns(Text, "key", "served", "record"),  # `record` is a line of a records file, and `served` JSON
    Column("expires_at", Double, nullable=False, index=True),
    Column("agrees", Boolean),  # the served answer is no worse than the baseline's; null if that is not known
    Column("min_agreement", Double),  # 1 less the loss that the request allowed
    *_columns(Text, "workload", server_default=""),
    *_columns(Boolean, "is_better", "was_routed", "is_labelled", server_default=sql.false()),
    Index("captures_of_workload", "key", "workload", "record_id", *AUDITED),  # so an audit touches no text
)

workloads = Table(
    "workloads",
    metadata,
    *_columns(Text, "key", "workload", primary_key=True),
    Column("created_at", Double, nullable=False),
    *_columns(Text, "evidence_after", "trained_to", server_default=""),
    *_columns(Integer, "num_fallbacks", server_default="0"),
    *_columns(Text, "audit", "fit", "breach", nullable=True),  # JSON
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
    Column("archive", sql.LargeBinary),
    *_columns(Text, "key", "workload", server_default=EVERY),
)
