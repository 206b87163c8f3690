"""How much of each quota is left."""

import time
from datetime import UTC, datetime

from sqlalchemy import Connection

from modi.budget.periods import end_of
from modi.budget.quotas import Standing, Window
from modi.config import PoolConfig
from modi.server.store.quota_shares import standings
from modi.server.store.views import QuotaStatus


def quota_statuses(connection: Connection, config: PoolConfig, key: str | None = None) -> list[QuotaStatus]:
    quotas = {name: each for name, each in config.quotas_by_key.items() if each and key in (None, name)}
    now, statuses = time.time(), []
    found = standings(connection, quotas, now)
    for name, quota in ((name, quota) for name, each in quotas.items() for quota in each):
        window = Window(name, quota.unit, quota.per, end_of(quota.per, now))
        used, held, _ = found.get(window, Standing())
        statuses.append(
            QuotaStatus(
                key=name,
                unit=quota.unit,
                per=quota.per,
                limit=quota.amount,
                used=used,
                held=held,
                left=max(0.0, quota.amount - used),
                resets_at=datetime.fromtimestamp(window.ends_at, UTC),
            )
        )
    return statuses
