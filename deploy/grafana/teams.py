"""The panels of a service with a database. What replicas read from it is the same on each, hence `max`."""

from deploy.grafana.panels import COUNT, SHARE, bars, lines, up_or_down
from deploy.grafana.queries import JOB, KEY

QUOTA_USE = " / ".join(f"max by (key, unit, per) (modi_quota_{name}{{{KEY}}})" for name in ("used", "limit"))
FALLEN_BACK = f'modi_workload_state{{{KEY}, state="fallen_back"}}'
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
        "How often a key's sampled answers are as good as the baseline model's, with a 95% interval.",
        SHARE,
        {
            "{{key}} {{bound}}": f"max by (key, bound) (modi_live_agreement{{{KEY}}})",
            "{{key}} target": f"max by (key) (modi_live_agreement_target{{{KEY}}})",
        },
    ),
]
WORKLOADS = [
    lines(
        "Quality lost, by workload",
        "Sampled answers worse than the baseline's, less those better, with a 95% interval.",
        SHARE,
        {
            "{{key}} {{workload}} {{bound}}": f"max by (key, workload, bound) (modi_workload_loss{{{KEY}}})",
            "{{key}} {{workload}} allowed": f"max by (key, workload) (modi_workload_allowed_loss{{{KEY}}})",
        },
    ),
    up_or_down(
        "Workloads that keep their promise",
        "Down: it lost too much, and has fallen back to the baseline. GET /autopilot says more.",
        {"{{key}} {{workload}}": f"1 - max by (key, workload) ({FALLEN_BACK})"},
    ),
    lines(
        "Samples, by workload",
        "Those that training would use. They start from zero after a fall back.",
        COUNT,
        {"{{key}} {{workload}}": f"max by (key, workload) (modi_workload_samples{{{KEY}}})"},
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
