"""The metrics of a service with a database. Those that all replicas share are read from it now and then."""

from collections.abc import Iterator, Sequence

from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, Metric
from prometheus_client.registry import Collector

from modi.server.store.views import Quality, QuotaStatus
from modi.server.teams.books import DatabaseBooks
from modi.server.teams.learned_router import LearnedRouter

_QUOTA_FIELDS = {
    "limit": "The quota.",
    "used": "Used of the quota in this period, by all replicas.",
    "held": "Held of the quota by requests in progress, on all replicas.",
}


class DatabaseGauges(Collector):
    def __init__(self, books: DatabaseBooks, router: LearnedRouter) -> None:
        self._books, self._router = books, router
        self.quality: Quality | None = None
        self.quotas: Sequence[QuotaStatus] = ()

    def collect(self) -> Iterator[Metric]:
        recorder, is_up = self._books.recorder, self._books.is_up
        yield GaugeMetricFamily("modi_database_up", "1 if the database answers.", is_up)
        yield GaugeMetricFamily("modi_records_buffered", "Records not written yet.", recorder.num_buffered)
        yield CounterMetricFamily(
            "modi_records_dropped", "Records that could not be kept.", recorder.num_dropped
        )
        for field, meaning in _QUOTA_FIELDS.items():
            family = GaugeMetricFamily(f"modi_quota_{field}", meaning, labels=["key", "unit", "per"])
            for quota in self.quotas:
                family.add_metric([quota.key, quota.unit, quota.per], getattr(quota, field))
            yield family
        yield GaugeMetricFamily(
            "modi_learned_router", "The number of the one loaded; 0 for none.", self._router.number
        )
        if self.quality:
            yield from _agreement(self.quality)


def _agreement(quality: Quality) -> Iterator[Metric]:
    name = "modi_live_agreement"
    yield GaugeMetricFamily(f"{name}_samples", "The captured requests that it rests on.", quality.samples)
    if quality.target is not None:
        yield GaugeMetricFamily(f"{name}_target", "The agreement that was asked for.", quality.target)
    family = GaugeMetricFamily(name, "Served answers that agree with the baseline's.", labels=["bound"])
    for bound, value in (("estimate", quality.agreement), ("low", quality.low), ("high", quality.high)):
        if value is not None:
            family.add_metric([bound], value)
    yield family
