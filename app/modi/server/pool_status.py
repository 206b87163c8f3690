"""What /pool says."""

from collections import defaultdict
from collections.abc import Collection, Iterable, Sequence
from statistics import fmean
from typing import Any, get_args

from pydantic import BaseModel

from modi import __version__
from modi.backends.base import Health
from modi.backends.remote import RemoteBackend
from modi.config import KeyConfig, ModelPrices
from modi.policies.registry import POLICIES
from modi.pool import Pool, PoolModel
from modi.reply import Spend
from modi.request import Budget, FuserName, PolicyName, Target
from modi.server.telemetry.recent import RecentCall, RecentRequest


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
    models: list[ModelStatus]
    recent_requests: int
    recent_used: Spend
    recent_saved: Spend
    """The sum of the replies' `baseline.saved`, less what requests with no answer used."""
    baseline_model: str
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


def status_of(pool: Pool, key: KeyConfig | None, recent: Collection[RecentRequest]) -> PoolStatus:
    calls: dict[str, list[RecentCall]] = defaultdict(list)
    for request in recent:
        for call in request.calls:
            calls[call.model].append(call)
    default_budget = (key.default_budget if key else None) or pool.config.default_budget
    presets = {name: pool.config.all_presets[name] for name in pool.usable_presets}
    return PoolStatus(
        version=__version__,
        models=[_model_status(member, calls[name]) for name, member in pool.members.items()],
        recent_requests=len(recent),
        recent_used=_total(request.used for request in recent),
        recent_saved=_total(request.saved for request in recent),
        baseline_model=pool.baseline.name,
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


def _model_status(member: PoolModel, calls: Sequence[RecentCall]) -> ModelStatus:
    backend = member.backend
    if isinstance(backend, RemoteBackend):
        healthy = [each.breaker.healthy for each in backend.replicas]
        problem = next((each.breaker.problem for each in backend.replicas if not each.breaker.healthy), None)
    else:
        healthy = [backend.ready]
        problem = "it did not load; the service's log says why" if backend.health == "failing" else None
    used = _total(call.used for call in calls)
    return ModelStatus(
        name=member.name,
        params=member.cost.params,
        context=member.context,
        usd_per_million=member.config.usd_per_million,
        prior_quality=member.prior_quality,
        in_process=not member.config.url,
        health=backend.health,
        problem=problem,
        replicas=len(healthy),
        healthy_replicas=sum(healthy),
        recent=RecentUse(
            calls=len(calls),
            failures=sum(call.failed for call in calls),
            final_answers=sum(call.won for call in calls),
            flops=used.flops,
            usd=used.usd,
            mean_seconds=fmean(call.seconds for call in calls) if calls else None,
        ),
    )


def _total(spends: Iterable[Spend]) -> Spend:
    flops = usd = 0.0
    for spend in spends:
        flops, usd = flops + spend.flops, usd + spend.usd
    return Spend(flops=flops, usd=usd)
