"""/health, /ready, /metrics and /pool."""

from collections.abc import Collection, Iterable
from statistics import fmean
from typing import Any, get_args

import anyio.to_thread
from fastapi import APIRouter, Request, Response
from fastapi.responses import PlainTextResponse
from prometheus_client import CONTENT_TYPE_PLAIN_0_0_4, generate_latest
from pydantic import BaseModel

from modi import __version__
from modi.config import ENSEMBLE_NAME, KeyConfig, ModelPrices
from modi.errors import NotReadyError
from modi.pool import PoolModel
from modi.providers.base import Health
from modi.providers.remote import RemoteProvider
from modi.reply import Spend
from modi.request import Budget, FuserName, PolicyName, Target
from modi.routing.policies import POLICIES
from modi.server.context import record_of
from modi.server.routes.usage import visible_key
from modi.server.telemetry.metrics import FAILURES, MetricsOfKey, RecentRequest

router = APIRouter(tags=["status"])
_scrapes = anyio.CapacityLimiter(1)
_NO_KEY: dict[str, Any] = {"security": []}


class RecentUse(BaseModel):
    calls: int
    failures: int
    final_answers: int
    flops: float
    usd: float
    mean_seconds: float | None


class ModelStatus(BaseModel):
    name: str
    params: float
    context: int | None
    usd_per_million: ModelPrices | None
    prior_quality: float
    in_process: bool
    health: Health
    problem: str | None
    """Why it, or one of its replicas, is failing."""
    replicas: int
    healthy_replicas: int
    recent: RecentUse


class PoolStatus(BaseModel):
    version: str
    key: str | None
    """The name of the caller's key."""
    admin: bool
    """The caller sees every key's requests."""
    allowed: list[str]
    """What the caller may ask for: `modi`, presets and models."""
    models: list[ModelStatus]
    embedding_models: list[ModelStatus]
    recent_requests: int
    recent_used: Spend
    recent_saved: Spend
    """As in `/usage`: net of samples and the judge, which `recent_used` includes."""
    baseline_model: str
    autopilot: bool
    """It is on, and not in shadow mode, so a workload may have a router though the pool has none."""
    default_budget: Budget
    """Fraction 1 where none is set, as a starting point for a client that wants to name one."""
    has_default_budget: bool
    max_budget: Budget | None
    """That of the caller's key."""
    default_target: Target | None
    """For requests that name no budget, target or `min_gain`."""
    presets: list[str]
    preset_options: dict[str, dict[str, Any]]
    """The request fields that each preset sets."""
    policies: list[str]
    target_policies: list[str]
    """Those that take a target."""
    fusers: list[str]
    gen_fuser: bool
    router: dict[str, Any] | None


@router.get("/health", openapi_extra=_NO_KEY)
async def health() -> dict[str, str]:
    """The process is alive."""
    return {"status": "ok", "version": __version__}


@router.get("/ready", openapi_extra=_NO_KEY)
async def ready(request: Request) -> dict[str, str]:
    """At least one model can answer; otherwise 503."""
    if not record_of(request).ensemble.pool.ready:
        raise NotReadyError("No model can answer yet; `modi check` says why.")
    return {"status": "ready"}


@router.get("/metrics", response_class=PlainTextResponse, openapi_extra=_NO_KEY)
async def metrics(request: Request) -> Response:
    """Prometheus metrics. A key gets its own series and those of no key; an admin key gets all."""
    state, exchange = request.app.state, record_of(request)
    has_key = exchange.headers.get(b"authorization") or exchange.headers.get(b"x-api-key")
    key, shown = state.gateway.identify(exchange) if has_key else None, state.metrics.registry
    if state.live.needs_key and not (key and key.admin):
        shown = MetricsOfKey(shown, key and key.name)
    # With many keys the page is long, and anyone may ask for it.
    page = await anyio.to_thread.run_sync(generate_latest, shown, limiter=_scrapes)
    return Response(page, media_type=CONTENT_TYPE_PLAIN_0_0_4)


@router.get("/pool")
async def pool_status(request: Request) -> PoolStatus:
    """The models, the router's validation figures, and the key's last 1,000 requests to this process.

    An admin key gets the last 1,000 of all keys.
    """
    pool, key = record_of(request).ensemble.pool, record_of(request).key
    recent: Collection[RecentRequest] = request.app.state.metrics.recent[visible_key(request)]
    default_budget = (key.default_budget if key else None) or pool.config.default_budget
    presets = {name: pool.config.all_presets[name] for name in pool.usable_presets}
    embedders = pool.embeddings.members if pool.embeddings else {}
    return PoolStatus(
        version=__version__,
        key=key.name if key else None,
        admin=key is None or key.admin,
        allowed=[name for name in (ENSEMBLE_NAME, *presets, *pool.members) if not key or key.allows(name)],
        models=[_model_status(member, recent, key) for member in pool.members.values()],
        embedding_models=[_model_status(member, recent, key) for member in embedders.values()],
        recent_requests=len(recent),
        recent_used=_total([request.used for request in recent]),
        recent_saved=_total([request.saved for request in recent]),
        baseline_model=pool.baseline.name,
        autopilot=bool(pool.config.autopilot and not pool.config.autopilot.shadow),
        default_budget=default_budget or Budget(fraction=1),
        has_default_budget=default_budget is not None,
        max_budget=key.max_budget if key else None,
        default_target=pool.config.usual_target,
        presets=list(presets),
        preset_options={name: each.model_dump(exclude_none=True) for name, each in presets.items()},
        policies=list(get_args(PolicyName)),
        target_policies=[name for name, policy in POLICIES.items() if policy.takes_target],
        fusers=list(get_args(FuserName)),
        gen_fuser=pool.gen_fuser is not None,
        router=dict(pool.predictor.describe()) if pool.predictor else None,
    )


def _model_status(member: PoolModel, recent: Iterable[RecentRequest], key: KeyConfig | None) -> ModelStatus:
    provider = member.provider
    if isinstance(provider, RemoteProvider):
        healthy = [each.breaker.healthy for each in provider.replicas]
        problem = next((each.breaker.problem for each in provider.replicas if not each.breaker.healthy), None)
    else:
        healthy = [provider.ready]
        problem = "it did not load; the service's log says why" if provider.health == "failing" else None
    if problem and key and not key.admin:
        problem = problem.partition(": ")[0]  # the worker's own words may quote another key's prompt
    calls = [call for request in recent for call in request.calls if call.model == member.name]
    used = _total([call.used for call in calls])
    return ModelStatus(
        name=member.name,
        params=member.cost.params,
        context=member.context,
        usd_per_million=member.config.usd_per_million,
        prior_quality=member.prior_quality,
        in_process=not member.config.url,
        health=provider.health,
        problem=problem,
        replicas=len(healthy),
        healthy_replicas=sum(healthy),
        recent=RecentUse(
            calls=len(calls),
            failures=sum(call.status in FAILURES for call in calls),
            final_answers=sum(request.answered_by == member.name for request in recent),
            flops=used.flops,
            usd=used.usd,
            mean_seconds=fmean(call.seconds for call in calls) if calls else None,
        ),
    )


def _total(spends: Collection[Spend]) -> Spend:
    return Spend(flops=sum(each.flops for each in spends), usd=sum(each.usd for each in spends))
