"""Workloads with their samples and routers, refusals, and totals of sampling and of the response cache.

It only adds, and each new column has a default, so replicas of the earlier release run on during an upgrade.
"""

from alembic import op
from sqlalchemy import BigInteger, Boolean, Column, Double, Integer, Text, false

revision = "0002"
down_revision = "0001"

_COUNTS = ("requests", "calls", "prompt_tokens", "completion_tokens")
_AMOUNTS = ("flops", "usd", "saved_flops", "saved_usd")
_NEW_AMOUNTS = ("sampling_flops", "sampling_usd", "cache_saved_flops", "cache_saved_usd")


def upgrade() -> None:
    op.add_column("requests", Column("workload", Text))
    op.add_column("requests", Column("cached", Boolean, nullable=False, server_default=false()))
    op.create_table(
        "usage_by_workload_and_model",
        *(Column(name, Text, primary_key=True) for name in ("day", "key", "workload", "model")),
        *(Column(name, BigInteger, nullable=False) for name in _COUNTS),
        *(Column(name, Double, nullable=False) for name in _AMOUNTS),
        sqlite_with_rowid=False,
    )
    for by in ("model", "user", "user_and_model", "workload_and_model"):
        for name in _NEW_AMOUNTS:
            op.add_column(f"usage_by_{by}", Column(name, Double, nullable=False, server_default="0"))
        op.add_column(f"usage_by_{by}", Column("cache_hits", BigInteger, nullable=False, server_default="0"))
    op.create_table(
        "refusals",
        *(Column(name, Text, primary_key=True) for name in ("key", "code", "quota", "day")),
        Column("count", BigInteger, nullable=False),
        *(Column(name, Double, nullable=False) for name in ("latest", "needed")),
    )

    op.add_column("captures", Column("workload", Text, nullable=False, server_default=""))
    for name in ("is_better", "was_routed", "is_labelled"):
        op.add_column("captures", Column(name, Boolean, nullable=False, server_default=false()))
    audited = ["agrees", "is_better", "min_agreement", "was_routed", "is_labelled"]
    op.create_index("captures_of_workload", "captures", ["key", "workload", "record_id", *audited])

    for name in ("key", "workload"):
        op.add_column("routers", Column(name, Text, nullable=False, server_default="*"))
    op.create_table(
        "workloads",
        *(Column(name, Text, primary_key=True) for name in ("key", "workload")),
        Column("created_at", Double, nullable=False),
        *(Column(name, Text, nullable=False, server_default="") for name in ("evidence_after", "trained_to")),
        Column("num_fallbacks", Integer, nullable=False, server_default="0"),
        *(Column(name, Text) for name in ("audit", "fit", "breach")),
    )
    autopilot = op.create_table(
        "autopilot",
        Column("id", Integer, primary_key=True),
        *(Column(name, Text) for name in ("judge", "trainer")),
        Column("trains_until", Double, nullable=False),
    )
    op.bulk_insert(autopilot, [{"id": 1, "trains_until": 0}])
