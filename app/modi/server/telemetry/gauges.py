"""The metrics that are read off the running pool at each scrape."""

from collections.abc import Callable, Iterator

from prometheus_client.core import GaugeMetricFamily
from prometheus_client.registry import Collector

from modi import __version__
from modi.backends.remote import RemoteBackend
from modi.pool import Pool


class PoolGauges(Collector):
    def __init__(self, pool: Pool, num_in_flight: Callable[[], int]) -> None:
        self.pool, self._num_in_flight = pool, num_in_flight

    def collect(self) -> Iterator[GaugeMetricFamily]:
        pool = self.pool
        yield from self._workers()
        yield GaugeMetricFamily("modi_requests_in_flight", "Requests in progress.", self._num_in_flight())
        yield GaugeMetricFamily(
            "modi_max_requests", "The most requests in progress at once.", pool.config.server.max_requests
        )
        yield GaugeMetricFamily("modi_has_gen_fuser", "1 if the pool has a fuser.", bool(pool.gen_fuser))
        info = GaugeMetricFamily("modi_info", "Always 1.", labels=["version", "baseline_model", "predictor"])
        info.add_metric([__version__, pool.baseline.name, "router" if pool.predictor else "priors"], 1)
        yield info

    def _workers(self) -> Iterator[GaugeMetricFamily]:
        labels = ["model", "address"]
        healthy = GaugeMetricFamily(
            "modi_worker_healthy", "1 if the worker can be given work.", labels=labels
        )
        busy = GaugeMetricFamily("modi_worker_calls_in_flight", "Open calls to the worker.", labels=labels)
        for name, member in self.pool.members.items():
            if isinstance(member.backend, RemoteBackend):
                for replica in member.backend.replicas:
                    healthy.add_metric([name, replica.url], replica.breaker.healthy)
                    busy.add_metric([name, replica.url], replica.num_in_flight)
            else:
                healthy.add_metric([name, "in-process"], member.backend.ready)
        yield healthy
        yield busy
