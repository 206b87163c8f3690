"""The panels of a service with a database. What replicas read from it is the same on each, hence `max`."""

from deploy.grafana.panels import COUNT, SHARE, bars, lines, up_or_down
from deploy.grafana.queries import JOB, KEY

QUOTA_USE = " / ".join(f"max by (key, unit, per) (modi_quota_{name}{{{KEY}}})" for name in ("used", "limit"))
QUOTA_LABELS = ("key", "unit", "per")

QUOTAS_AND_QUALITY = [
    bars("Quota use", "Of each quota's current period.", SHARE, QUOTA_USE, *QUOTA_LABELS, full_at=1),
    lines(
        "Quota use over time",
        "It falls to zero when a period ends. At 100% the key gets 429s.",
        SHARE,
        {"{{key}}: {{unit}} per {{per}}": QUOTA_USE},
    ),
    lines(
        "Live quality",
        "How often the answer served agrees with the baseline model's, on the latest captured requests, "
        "with a 95% interval. For all keys.",
        SHARE,
        {
            "{{bound}}": f"max by (bound) (modi_live_agreement{{{JOB}}})",
            "target": f"max(modi_live_agreement_target{{{JOB}}})",
        },
    ),
]
STORAGE = [
    up_or_down(
        "Database and pool file",
        "Whether each replica reaches the database, and accepts the pool file and router that are on disk.",
        {
            "database, from {{instance}}": f"modi_database_up{{{JOB}}}",
            "pool file, on {{instance}}": f"modi_reload_ok{{{JOB}}}",
        },
    ),
    lines(
        "Records waiting",
        "They grow while the database is down. They wait on disk, in storage.spool_dir.",
        COUNT,
        {
            "buffered": f"sum(modi_records_buffered{{{JOB}}})",
            "dropped": f"sum(modi_records_dropped_total{{{JOB}}})",
        },
    ),
]
