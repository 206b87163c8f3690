"""Prometheus metrics. Label values come from the pool file or a fixed list, never from a client.

Requests are counted in plain dictionaries on the event loop, at a third of the cost of the client library's
locked series. The library only formats them.
"""

import secrets
import time
from bisect import bisect_left
from collections import defaultdict, deque
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass
from itertools import accumulate, chain, product
from typing import NamedTuple, get_args

from prometheus_client import CollectorRegistry, ProcessCollector
from prometheus_client.core import HistogramMetricFamily, Metric
from prometheus_client.registry import Collector
from prometheus_client.utils import floatToGoString

from modi import __version__
from modi.config import ANONYMOUS, CAPTURE
from modi.core.answer import Status
from modi.engine.report import saving_of
from modi.engine.state import RequestState
from modi.live_pool import LivePool
from modi.pool import Pool
from modi.providers.remote import RemoteProvider
from modi.reply import Bill, Reply, Spend
from modi.server.context import Exchange
from modi.server.store.request_record import FUSED, GEN_FUSER, ROUTER, overheads_of

# A name after `modi_` (a counter's ends in `_total`), its meaning, its value if known, and its labels.
Reading = tuple[str, str, float | None, Mapping[str, str]]

ROUTES = {
    *("/generate", "/route", "/v1/chat/completions", "/v1/responses", "/v1/messages", "/v1/embeddings"),
    *("/v1/messages/count_tokens", "/v1/models", "/eval/estimate", "/eval/compare", "/eval/plan"),
    *("/eval/read", "/pool", "/usage", "/quality", "/autopilot", "/quotas", "/keys", "/requests"),
    "/feedback",
}
OUTCOMES = ("answered", "no_answer", "refused", "rate_limited", "cancelled", "error")
REFUSALS = (
    *("budget_too_small", "prompt_too_long", "invalid_request", "overloaded", "body_too_large"),
    *("quota_exceeded", "quota_busy", "too_many_concurrent", "database_unavailable"),
)
FAILURES = ("failed", "timeout", "empty")
NUM_RECENT_REQUESTS = 1000

# Each one's meaning, and its labels.
_COUNTERS = {
    "http_requests": ("HTTP requests; 499 is a client that hung up.", "route", "status"),
    "requests": ("Generation requests that passed every check.", "key", "outcome"),
    "refusals": ("Requests refused with nothing spent.", "key", "code"),
    "flops": ("FLOPs billed.", "model", "stage", "key"),
    "usd": ("Money billed.", "model", "stage", "key"),
    "estimated_flops": ("FLOPs of calls with no final count.", "key"),
    "estimated_usd": ("Money of calls with no final count.", "key"),
    "baseline_flops": ("FLOPs if the baseline model had answered.", "key"),
    "baseline_usd": ("Money if the baseline model had answered.", "key"),
    "sampling_flops": ("FLOPs of samples of the key's requests.", "key"),
    "sampling_usd": ("Money of samples of the key's requests.", "key"),
    "cache_hits": ("Requests that the response cache answered.", "key"),
    "cache_saved_flops": ("FLOPs that the response cache saved.", "key"),
    "cache_saved_usd": ("Money that the response cache saved.", "key"),
    "tokens": ("Tokens of calls to models.", "model", "kind", "key"),
    "calls": ("Calls to models, by how they ended.", "model", "status", "key"),
    "answers": ("Final answers, by whose text was returned.", "model", "finish_reason", "key"),
    "methods": ("Final answers, by how they were chosen.", "predictor", "fuser", "key"),
    "overshoots": ("Requests on which a worker spent past the limit.", "key"),
}
_SECONDS = (0.005, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 5, 10, 20, 40, 80, 160, float("inf"))
_SHARES = (0.05, 0.1, 0.2, 0.3, 0.4, 0.5, 0.6, 0.7, 0.8, 0.9, 1, float("inf"))
# Each one's meaning, its label, and the upper bounds of its buckets.
_HISTOGRAMS = {
    "budget_use_ratio": ("Used, as a share of the limit.", "key", _SHARES),
    "http_request_seconds": ("Time to the end of the reply.", "route", _SECONDS),
    "stage_seconds": ("Time in the predictor, models and fuser.", "stage", _SECONDS),
    "call_seconds": ("Time of one call to a model.", "model", _SECONDS),
    "first_token_seconds": ("Time to a stream's first text.", "route", _SECONDS),
    "call_first_token_seconds": ("Time to a call's first token.", "model", _SECONDS),
}


class RecentCall(NamedTuple):
    model: str
    used: Spend
    seconds: float
    status: Status


@dataclass(slots=True)
class RecentRequest:
    """What `/pool` needs of a finished request. It holds no text."""

    calls: list[RecentCall]
    answered_by: str | None
    used: Spend
    saved: Spend


class Metrics(Collector):
    def __init__(self, live: LivePool) -> None:
        self.in_flight: Mapping[str, int] = {}  # by key
        self.sources: list[Callable[[], Iterable[Reading]]] = [self._readings]  # asked at each scrape
        # By key, and under None those of all keys.
        self.recent = defaultdict[str | None, deque[RecentRequest]](lambda: deque(maxlen=NUM_RECENT_REQUESTS))
        self._counts = defaultdict[tuple[object, ...], float](float)  # by name and labels
        # By name and label: the count in each bucket, and last the sum.
        self._buckets = defaultdict[tuple[str, str], list[float]](lambda: [0] * (len(_SECONDS) + 1))
        # With this label no counter ever resets, so a total over any period is an exact difference.
        self._live, self._process = live, secrets.token_hex(4)
        self._start_at_zero(live.ensemble.pool)
        live.followers.append(self._start_at_zero)
        self.registry = CollectorRegistry()
        ProcessCollector(registry=self.registry)
        self.registry.register(self)

    def record(self, record: Exchange) -> None:
        """Count one finished request, and name its route."""
        record.route = route = record.path if record.path in ROUTES else "other"
        self._counts["http_requests", route, record.status] += 1
        self._observe("http_request_seconds", route, record.seconds)
        if record.bill and record.state:
            self._counts["requests", record.key_name, record.outcome] += 1
            self._record_bill(record.state, record.bill, record.key_name, route)
        elif record.error_code and record.status != 500:
            self._counts["refusals", record.key_name, record.error_code] += 1

    def record_sampling(self, bill: Bill, sampled_key: str) -> None:
        self._record_spending(bill, CAPTURE)
        flops, usd = bill.used.flops, bill.used.usd
        self._counts["sampling_flops", sampled_key] += flops
        self._counts["sampling_usd", sampled_key] += usd
        if recent := self.recent[sampled_key]:  # only their sums are shown, so the latest may bear it
            latest = recent[-1]
            latest.used = Spend(flops=latest.used.flops + flops, usd=latest.used.usd + usd)
            latest.saved = Spend(flops=latest.saved.flops - flops, usd=latest.saved.usd - usd)

    def _record_bill(self, state: RequestState, bill: Bill, key: str, route: str) -> None:
        counts, saved, reply = self._counts, saving_of(state, bill), bill if isinstance(bill, Reply) else None
        self._record_spending(bill, key)
        self._observe("budget_use_ratio", key, bill.budget.used / bill.budget.limit)
        counts["overshoots", key] += bill.budget.overshoot > 0
        # Dashboards take the bills from this, so it moves by the saving and no more.
        counts["baseline_flops", key] += max(0.0, bill.used.flops + saved.flops)
        counts["baseline_usd", key] += max(0.0, bill.used.usd + saved.usd)
        if reply:
            counts["answers", reply.model or FUSED, reply.finish_reason, key] += 1
            counts["methods", reply.predictor, reply.fuser or "none", key] += 1
        if reply and reply.cached:
            counts["cache_hits", key] += 1
            counts["cache_saved_flops", key] += saved.flops
            counts["cache_saved_usd", key] += saved.usd
        for call in state.calls:
            if first_output_at := call.transcript.first_output_at:
                self._observe("call_first_token_seconds", call.model, first_output_at - call.started)
        if state.request.stream and (state.live_since or reply):
            sent_at = state.live_since or time.monotonic()  # an answer that was held back goes out at the end
            self._observe("first_token_seconds", route, sent_at - state.request.started)
        calls = [RecentCall(each.model, each.used, each.seconds, each.status) for each in bill.candidates]
        recent = RecentRequest(calls, reply.model if reply and calls else None, bill.used, saved)
        self.recent[None].append(recent)
        self.recent[key].append(recent)

    def _record_spending(self, bill: Bill, key: str) -> None:
        counts, spending = self._counts, list(overheads_of(bill))
        for call in bill.candidates:
            spending.append((call.model, "fuser" if call.purpose == "fusion" else "models", call.used))
            counts["calls", call.model, call.status, key] += 1
            counts["tokens", call.model, "prompt", key] += call.prompt_tokens
            counts["tokens", call.model, "completion", key] += call.completion_tokens
            self._observe("call_seconds", call.model, call.seconds)
            if call.estimated:
                counts["estimated_flops", key] += call.used.flops
                counts["estimated_usd", key] += call.used.usd
        for model, stage, spend in spending:
            counts["flops", model, stage, key] += spend.flops
            counts["usd", model, stage, key] += spend.usd
        for stage, seconds in bill.seconds.items():
            if seconds:
                self._observe("stage_seconds", stage, seconds)

    def _observe(self, name: str, label: str, value: float) -> None:
        buckets = self._buckets[name, label]
        buckets[bisect_left(_HISTOGRAMS[name][2], value)] += 1
        buckets[-1] += value

    def _start_at_zero(self, pool: Pool) -> None:
        """A series that first appears above zero hides that step from `rate`, and so from the alerts."""
        keys, models = [key.name for key in pool.config.api_keys] or [ANONYMOUS], list(pool.members)
        for series in chain(
            product([name for name, (_, *labels) in _COUNTERS.items() if labels == ["key"]], keys),
            product(["flops", "usd"], [ROUTER], ["predictor"], keys),
            product(["flops", "usd"], models, ["models", "fuser"], keys),
            product(["flops", "usd"], [GEN_FUSER], ["fuser"], keys),
            product(["http_requests"], ROUTES, [200, 500, 502, 503]),
            product(["requests"], keys, OUTCOMES),
            product(["refusals"], keys, REFUSALS),
            product(["tokens"], models, ["prompt", "completion"], keys),
            product(["calls"], models, get_args(Status), keys),
            product(["answers"], [*models, FUSED], ["stop", "length"], keys),
        ):
            self._counts[series] += 0
        for name, label in chain(
            product(["budget_use_ratio"], keys),
            product(["stage_seconds"], ["predictor", "models", "fuser"]),
            product(["call_seconds", "call_first_token_seconds"], models),
        ):
            self._buckets[name, label][0] += 0

    def collect(self) -> Iterator[Metric]:
        """It runs on a thread, so it reads copies."""
        families: dict[str, Metric] = {}
        for name, meaning, value, labels in chain.from_iterable(source() for source in self.sources):
            if value is not None:
                if name not in families:
                    kind = "counter" if name.endswith("_total") else "gauge"
                    families[name] = Metric(f"modi_{name.removesuffix('_total')}", meaning, kind)
                families[name].add_sample(f"modi_{name}", dict(labels), value)
        yield from families.values()
        for name, (meaning, label_name, bounds) in _HISTOGRAMS.items():
            family = HistogramMetricFamily(f"modi_{name}", meaning, labels=[label_name])
            for (of, label), (*counts, total) in self._buckets.copy().items():
                if of == name:
                    buckets = zip(map(floatToGoString, bounds), accumulate(counts), strict=False)
                    family.add_metric([label], list(buckets), total)
            yield family

    def _readings(self) -> Iterator[Reading]:
        for (name, *values), count in self._counts.copy().items():
            meaning, *label_names = _COUNTERS[str(name)]
            labels = dict(zip(label_names, map(str, values), strict=True), process=self._process)
            yield f"{name}_total", meaning, count, labels
        live, pool = self._live, self._live.ensemble.pool
        can_work = "1 if the worker can be given work."
        for name, member in pool.members.items():
            if not isinstance(member.provider, RemoteProvider):
                labels = {"model": name, "address": "in-process"}
                yield "worker_healthy", can_work, member.provider.ready, labels
                continue
            for replica in member.provider.replicas:
                labels = {"model": name, "address": replica.url}
                yield "worker_healthy", can_work, replica.breaker.healthy, labels
                yield "worker_calls_in_flight", "Open calls to the worker.", replica.num_in_flight, labels
        labels = {"version": __version__, "baseline_model": pool.baseline.name}
        yield "info", "Always 1.", 1, labels | {"predictor": "router" if pool.predictor else "priors"}
        for outcome, count in live.outcomes.items():
            yield "reloads_total", "Reloads of the pool file or the router.", count, {"outcome": outcome}
        yield "reload_ok", "0 while the files on disk are refused.", live.is_current, {}
        yield "requests_in_flight", "Requests in progress.", sum(self.in_flight.values()), {}
        yield "max_requests", "The most requests in progress at once.", pool.config.server.max_requests, {}
        yield "has_gen_fuser", "1 if the pool has a fuser.", bool(pool.gen_fuser), {}


@dataclass(frozen=True)
class MetricsOfKey(Collector):
    """A registry without the series of other keys; with `key=None`, without those of any."""

    registry: CollectorRegistry
    key: str | None

    def collect(self) -> Iterator[Metric]:
        for family in self.registry.collect():
            family.samples = [each for each in family.samples if each.labels.get("key", self.key) == self.key]
            yield family
