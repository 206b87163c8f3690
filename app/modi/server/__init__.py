"""The HTTP service: its routes, keys and quotas, database and telemetry."""
