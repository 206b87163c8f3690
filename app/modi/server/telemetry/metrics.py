"""Prometheus metrics. Label values come from the pool file or a fixed list, never from a client."""

import secrets
import time
from collections import defaultdict, deque
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import cache
from itertools import product
from typing import NamedTuple, Self, get_args

from prometheus_client import CollectorRegistry, Counter, Histogram, ProcessCollector, disable_created_metrics
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, Metric
from prometheus_client.registry import Collector

from modi import __version__
from modi.config import ANONYMOUS, CAPTURE
from modi.core.answer import Status
from modi.engine.report import saving_of
from modi.engine.state import RequestState
from modi.live_pool import LivePool
from modi.pool import Pool
from modi.providers.remote import RemoteProvider
from modi.reply import Bill, Candidate, Reply, Spend
from modi.server.context import RequestRecord

ROUTES = (
    "/generate",
    "/route",
    "/v1/chat/completions",
    "/v1/responses",
    "/v1/messages",
    "/v1/messages/count_tokens",
    "/v1/embeddings",
    "/v1/models",
    "/eval/estimate",
    "/eval/compare",
    "/eval/plan",
    "/eval/read",
    "/pool",
    "/usage",
    "/quality",
    "/autopilot",
    "/quotas",
    "/keys",
    "/requests",
    "/feedback",
)
NUM_RECENT_REQUESTS = 1000
OUTCOMES = ("answered", "no_answer", "refused", "rate_limited", "cancelled", "error")
REFUSALS = (
    *("budget_too_small", "prompt_too_long", "invalid_request", "overloaded", "body_too_large"),
    *("quota_exceeded", "quota_busy", "too_many_concurrent", "database_unavailable"),
)
# The `model` label of work that no pool model does.
ROUTER, GEN_FUSER, FUSED = "(router)", "(gen-fuser)", "(fused)"
_SECONDS = (0.005, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 5, 10, 20, 40, 80, 160)
_SHARES = (0.05, 0.1, 0.2, 0.3, 0.4, 0.5, 0.6, 0.7, 0.8, 0.9, 1)

disable_created_metrics()  # type: ignore[no-untyped-call]


class RecentCall(NamedTuple):
    model: str
    used: Spend
    seconds: float
    failed: bool
    won: bool


@dataclass(slots=True)
class RecentRequest:
    """What `/pool` needs of a finished request. It holds no text."""

    calls: list[RecentCall]
    used: Spend
    saved: Spend

    @classmethod
    def of(cls, bill: Bill, saved: Spend) -> Self:
        winner = _source_of(bill) if isinstance(bill, Reply) else None
        calls = [
            RecentCall(c.model, c.used, c.seconds, c.status in ("failed", "timeout", "empty"), c is winner)
            for c in bill.candidates
        ]
        return cls(calls, bill.used, saved)


def _source_of(reply: Reply) -> Candidate | None:
    """A model may also have been asked for a self-check, or in a call that failed."""
    for each in reversed(reply.candidates):
        if (each.model, each.purpose, each.text) == (reply.model, "answer", reply.text):
            return each
    return None


class Metrics(Collector):
    def __init__(self, live: LivePool) -> None:
        self._live = live
        self.registry = CollectorRegistry()
        self.num_in_flight = 0
        # By key, and under None those of all keys.
        self.recent: dict[str | None, deque[RecentRequest]] = defaultdict(
            lambda: deque(maxlen=NUM_RECENT_REQUESTS)
        )
        # With this label no counter ever resets, so a total over any period is an exact difference.
        process = secrets.token_hex(4)

        # Both cache their series, since `labels` costs several times as much as counting.
        def counter(name: str, meaning: str, *labels: str) -> Callable[..., Counter]:
            metric = Counter(f"modi_{name}", meaning, [*labels, "process"], registry=self.registry)
            return cache(lambda *values: metric.labels(*values, process))

        def histogram(
            name: str, meaning: str, label: str, buckets: tuple[float, ...] = _SECONDS
        ) -> Callable[[str], Histogram]:
            metric = Histogram(f"modi_{name}", meaning, [label], registry=self.registry, buckets=buckets)
            return cache(metric.labels)

        self._http = counter(
            "http_requests", "HTTP requests; 499 is a client that hung up.", "route", "status"
        )
        self._requests = counter("requests", "Generation requests that passed every check.", "key", "outcome")
        self._refusals = counter("refusals", "Requests refused with nothing spent.", "key", "code")
        self._flops = counter("flops", "FLOPs billed.", "model", "stage", "key")
        self._usd = counter("usd", "Money billed.", "model", "stage", "key")
        self._estimated_flops = counter("estimated_flops", "FLOPs of calls with no final count.", "key")
        self._estimated_usd = counter("estimated_usd", "Money of calls with no final count.", "key")
        self._baseline_flops = counter("baseline_flops", "FLOPs if the baseline model had answered.", "key")
        self._baseline_usd = counter("baseline_usd", "Money if the baseline model had answered.", "key")
        self._sampling_flops = counter("sampling_flops", "FLOPs of samples of the key's requests.", "key")
        self._sampling_usd = counter("sampling_usd", "Money of samples of the key's requests.", "key")
        self._cache_hits = counter("cache_hits", "Requests that the response cache answered.", "key")
        self._cache_saved_flops = counter("cache_saved_flops", "FLOPs that the response cache saved.", "key")
        self._cache_saved_usd = counter("cache_saved_usd", "Money that the response cache saved.", "key")
        self._tokens = counter("tokens", "Tokens of calls to models.", "model", "kind", "key")
        self._calls = counter("calls", "Calls to models, by how they ended.", "model", "status", "key")
        self._answers = counter(
            "answers", "Final answers, by whose text was returned.", "model", "finish_reason", "key"
        )
        self._methods = counter(
            "methods", "Final answers, by how they were chosen.", "predictor", "fuser", "key"
        )
        self._overshoots = counter("overshoots", "Requests on which a worker spent past the limit.", "key")
        self._budget_use = histogram("budget_use_ratio", "Used, as a share of the limit.", "key", _SHARES)
        self._http_seconds = histogram("http_request_seconds", "Time to the end of the reply.", "route")
        self._stage_seconds = histogram("stage_seconds", "Time in the predictor, models and fuser.", "stage")
        self._call_seconds = histogram("call_seconds", "Time of one call to a model.", "model")
        self._first_token = histogram("first_token_seconds", "Time to a stream's first text.", "route")
        self._call_first_token = histogram(
            "call_first_token_seconds", "Time to a call's first token.", "model"
        )
        self._start_at_zero(live.ensemble.pool)
        live.followers.append(self._start_at_zero)
        ProcessCollector(registry=self.registry)
        self.registry.register(self)

    def collect(self) -> Iterator[Metric]:
        """The metrics that are read off the running pool at each scrape."""
        live, pool, gauge = self._live, self._live.ensemble.pool, GaugeMetricFamily
        labels = ["model", "address"]
        healthy = gauge("modi_worker_healthy", "1 if the worker can be given work.", labels=labels)
        busy = gauge("modi_worker_calls_in_flight", "Open calls to the worker.", labels=labels)
        for name, member in pool.members.items():
            if isinstance(member.provider, RemoteProvider):
                for replica in member.provider.replicas:
                    healthy.add_metric([name, replica.url], replica.breaker.healthy)
                    busy.add_metric([name, replica.url], replica.num_in_flight)
            else:
                healthy.add_metric([name, "in-process"], member.provider.ready)
        info = gauge("modi_info", "Always 1.", labels=["version", "baseline_model", "predictor"])
        info.add_metric([__version__, pool.baseline.name, "router" if pool.predictor else "priors"], 1)
        reloads = CounterMetricFamily(
            "modi_reloads", "Reloads of the pool file or the router.", labels=["outcome"]
        )
        for outcome, count in live.outcomes.items():
            reloads.add_metric([outcome], count)
        yield from (healthy, busy, info, reloads)
        yield gauge("modi_reload_ok", "0 while the files on disk are refused.", live.is_current)
        yield gauge("modi_requests_in_flight", "Requests in progress.", self.num_in_flight)
        yield gauge(
            "modi_max_requests", "The most requests in progress at once.", pool.config.server.max_requests
        )
        yield gauge("modi_has_gen_fuser", "1 if the pool has a fuser.", bool(pool.gen_fuser))

    def _start_at_zero(self, pool: Pool) -> None:
        """A series that first appears above zero hides that step from `rate`, and so from the alerts."""
        keys, models = [key.name for key in pool.config.api_keys] or [ANONYMOUS], list(pool.members)
        spending = [
            ([ROUTER], ["predictor"], keys),
            (models, ["models", "fuser"], keys),
            ([GEN_FUSER], ["fuser"], keys),
        ]
        plan: list[tuple[Callable[..., object], Sequence[Sequence[object]]]] = [
            *product((self._flops, self._usd), spending),
            *product(
                (self._baseline_flops, self._baseline_usd, self._overshoots, self._budget_use), [[keys]]
            ),
            *product((self._estimated_flops, self._estimated_usd), [[keys]]),
            *product((self._sampling_flops, self._sampling_usd), [[keys]]),
            *product((self._cache_hits, self._cache_saved_flops, self._cache_saved_usd), [[keys]]),
            (self._http, [ROUTES, (200, 500, 502, 503)]),
            (self._requests, [keys, OUTCOMES]),
            (self._refusals, [keys, REFUSALS]),
            (self._tokens, [models, ("prompt", "completion"), keys]),
            (self._calls, [models, get_args(Status), keys]),
            (self._answers, [[*models, FUSED], ("stop", "length"), keys]),
            (self._stage_seconds, [("predictor", "models", "fuser")]),
            *product((self._call_seconds, self._call_first_token), [[models]]),
        ]
        for series, choices in plan:
            for values in product(*choices):
                series(*values)

    def record(self, path: str, status: int, record: RequestRecord, seconds: float) -> str:
        """Count one finished request, and return the name of its route."""
        route, key, bill = path if path in ROUTES else "other", record.key_name, record.bill
        self._http(route, status).inc()
        self._http_seconds(route).observe(seconds)
        if bill is None:
            if record.error_code and status != 500:
                self._refusals(key, record.error_code).inc()
            return route
        self.record_spending(bill, key)
        self._record_outcome(bill, record)
        if record.state:
            self._record_first_tokens(record.state, route, isinstance(bill, Reply))
        return route

    def record_sampling(self, bill: Bill, sampled_key: str) -> None:
        self.record_spending(bill, CAPTURE)
        self._sampling_flops(sampled_key).inc(bill.used.flops)
        self._sampling_usd(sampled_key).inc(bill.used.usd)
        if recent := self.recent[sampled_key]:  # only their sums are shown, so the latest may bear it
            latest, (flops, usd) = recent[-1], (bill.used.flops, bill.used.usd)
            latest.used = Spend(flops=latest.used.flops + flops, usd=latest.used.usd + usd)
            latest.saved = Spend(flops=latest.saved.flops - flops, usd=latest.saved.usd - usd)

    def record_spending(self, bill: Bill, key: str) -> None:
        if bill.cost.predictor.flops:
            self._add(bill.cost.predictor, ROUTER, "predictor", key)
        for each in bill.candidates:
            self._add(each.used, each.model, "fuser" if each.purpose == "fusion" else "models", key)
            self._calls(each.model, each.status, key).inc()
            self._tokens(each.model, "prompt", key).inc(each.prompt_tokens)
            self._tokens(each.model, "completion", key).inc(each.completion_tokens)
            self._call_seconds(each.model).observe(each.seconds)
            if each.estimated:
                self._estimated_flops(key).inc(each.used.flops)
                self._estimated_usd(key).inc(each.used.usd)
        if bill.cost.fuser.flops and not any(each.purpose == "fusion" for each in bill.candidates):
            self._add(bill.cost.fuser, GEN_FUSER, "fuser", key)
        for stage, seconds in bill.seconds.items():
            if seconds:
                self._stage_seconds(stage).observe(seconds)

    def _record_outcome(self, bill: Bill, record: RequestRecord) -> None:
        key = record.key_name
        self._budget_use(key).observe(bill.budget.used / bill.budget.limit)
        if bill.budget.overshoot:
            self._overshoots(key).inc()
        if isinstance(bill, Reply):
            self._answers(bill.model or FUSED, bill.finish_reason, key).inc()
            self._methods(bill.predictor, bill.fuser or "none", key).inc()
        assert record.state
        saved = saving_of(record.state, bill)
        # Dashboards take the bills from this, so it moves by the saving and no more.
        self._baseline_flops(key).inc(max(0.0, bill.used.flops + saved.flops))
        self._baseline_usd(key).inc(max(0.0, bill.used.usd + saved.usd))
        if isinstance(bill, Reply) and bill.cached:
            self._cache_hits(key).inc()
            self._cache_saved_flops(key).inc(saved.flops)
            self._cache_saved_usd(key).inc(saved.usd)
        self._requests(key, record.outcome).inc()
        self.recent[None].append(recent := RecentRequest.of(bill, saved))
        self.recent[key].append(recent)

    def _record_first_tokens(self, state: RequestState, route: str, was_answered: bool) -> None:
        for call in state.calls:
            if call.transcript.first_output_at:
                self._call_first_token(call.model).observe(call.transcript.first_output_at - call.started)
        if state.request.stream and (state.live_since or was_answered):
            # An answer that was held back is sent whole, as the request ends.
            self._first_token(route).observe((state.live_since or time.monotonic()) - state.request.started)

    def _add(self, spend: Spend, model: str, stage: str, key: str) -> None:
        self._flops(model, stage, key).inc(spend.flops)
        self._usd(model, stage, key).inc(spend.usd)


class MetricsOfKey(Collector):
    """A registry without the series of other keys; with `key=None`, without those of any."""

    def __init__(self, registry: CollectorRegistry, key: str | None) -> None:
        self._registry, self._key = registry, key

    def collect(self) -> Iterator[Metric]:
        for family in self._registry.collect():
            family.samples = [
                each for each in family.samples if each.labels.get("key", self._key) == self._key
            ]
            yield family
