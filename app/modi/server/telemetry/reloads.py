"""The metrics of reloading."""

from collections.abc import Iterator

from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, Metric
from prometheus_client.registry import Collector

from modi.live_pool import LivePool


class ReloadMetrics(Collector):
    def __init__(self, live: LivePool) -> None:
        self._live = live

    def collect(self) -> Iterator[Metric]:
        reloads = CounterMetricFamily(
            "modi_reloads", "Reloads of the pool file or the router.", labels=["outcome"]
        )
        for outcome, count in self._live.outcomes.items():
            reloads.add_metric([outcome], count)
        yield reloads
        yield GaugeMetricFamily(
            "modi_reload_ok", "0 while the files on disk are refused.", self._live.is_current
        )
