"""Step 1: apply the preset, the key and the pool's defaults to a request."""

import math
import time
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from modi.config import ENSEMBLE_NAME, KeyConfig, Quota
from modi.core import chat_format
from modi.core.conversation import Conversation, Image
from modi.core.record_ids import new_record_id
from modi.core.workload import workload_of
from modi.engine.caller import Caller
from modi.errors import InputError, NotAllowedError
from modi.fusion.fusers import AutoFuser, Fuser, Select, Vote
from modi.fusion.ranker import Ranked
from modi.pool import Pool, PoolModel
from modi.request import Budget, GenerateRequest, Options, Target
from modi.routing.plan import Policy
from modi.routing.policies import POLICIES
from modi.routing.router import Router

# With this share of `max_wait_s` gone and nothing accepted, the best model is streamed.
HOLDING_SHARE = 0.6
_OPTION_NAMES = tuple(Options.model_fields)
_SAMPLING = ("temperature", "top_p", "stop", "seed")
_REMOTE_ONLY = ("frequency_penalty", "presence_penalty", "logit_bias", "logprobs")


@dataclass(frozen=True, slots=True)
class ResolvedRequest:
    """A request with every default filled in. It does not change while the request runs."""

    id: str
    record_id: str
    asked_for: str  # `modi`, a preset or a pool model
    user: str | None
    pool: Pool  # as it was when the request came
    key: KeyConfig | None
    conversation: Conversation
    options: Options  # as the client gave them, with its preset
    workload: str
    model_options: Mapping[str, Any]  # for every call, by OpenAI's names: temperature, stop, logprobs...
    members: Sequence[PoolModel]
    budget: Budget | None  # None: room for whole answers
    policy_name: str
    policy: Policy
    router: Router | None
    fuser: Fuser
    max_stages: int
    one_model: bool  # it is picked before any call, so that its text can be streamed at once
    target: Target | None
    min_gain: float
    max_tokens: int | None
    started: float
    timeout_s: float
    stream: bool
    holding_ends: float  # when a stream stops waiting for a cheap answer that will do
    first_token_due: float  # when it sends whatever there is
    straight_through: bool  # one model was named, so its fields and its answer pass as they are
    cache_control: str
    returns_logprobs: bool = True  # if its options ask for them; otherwise only their summary is kept
    is_preview: bool = False  # for /route: it asks no model, so it uses no quota

    @property
    def deadline(self) -> float:
        return self.started + self.timeout_s

    @property
    def key_name(self) -> str | None:
        return self.key.name if self.key else None

    @property
    def quotas(self) -> Sequence[Quota]:
        return self.key.quotas if self.key else ()

    @property
    def max_budget(self) -> Budget | None:
        return self.key.max_budget if self.key else None

    @property
    def may_go_on(self) -> bool:
        """Whether a second stage is possible."""
        return self.policy.staged and self.max_stages > 1 and len(self.members) > 1


def resolve(
    request: GenerateRequest, caller: Caller, pool: Pool, conversation: Conversation | None = None
) -> ResolvedRequest:
    """`conversation` takes the place of the request's own, for a front door that has parsed one."""
    asked_for = _asked_for(request, caller)
    conversation = conversation or chat_format.with_fields(request.conversation, caller.model_options)
    request, config, key = _with_preset(request, pool), pool.config, caller.key
    options = {name: value for name in _SAMPLING if (value := getattr(request, name)) is not None}
    options |= {name: value for name, value in caller.model_options.items() if name not in chat_format.FIELDS}
    abilities = abilities_for(conversation) + ["logprobs"] * ("logprobs" in options)
    members = _members(request.models, pool, abilities, options, caller.straight_through)
    policy_name = request.policy or "auto"
    policy = POLICIES[policy_name]
    workload = request.workload or workload_of(conversation)
    router = pool.predictor
    if pool.workload_routers:
        router = pool.workload_routers(key.name if key else None, workload)
    target = _target(request, policy, router, pool)
    fuser = _fuser(request, members, abilities, pool, target)
    cannot_wait = bool(request.stream and (request.max_wait_s or not conversation.is_structured))
    one_model = cannot_wait and policy_name == "auto" and bool(target) and not request.max_stages
    # A caller who names an ensemble has chosen to wait for it.
    holding_s = HOLDING_SHARE * config.max_wait_s if policy.staged and fuser.may_pick else math.inf
    if request.max_wait_s:
        holding_s = request.max_wait_s * (HOLDING_SHARE if policy.staged else 1)
    started = time.monotonic()
    return ResolvedRequest(
        id=caller.request_id,
        record_id=new_record_id(),
        asked_for=asked_for,
        user=request.user or options.get("user") or options.get("safety_identifier"),
        pool=pool,
        key=key,
        conversation=conversation,
        options=request,
        workload=workload,
        model_options=options,
        members=members,
        budget=_budget(request, caller, pool, members),
        policy_name=policy_name,
        policy=policy,
        router=router,
        fuser=fuser,
        max_stages=request.max_stages or config.max_stages,
        one_model=one_model,
        target=target,
        min_gain=config.min_gain if request.min_gain is None else request.min_gain,
        max_tokens=request.max_tokens,
        started=started,
        timeout_s=request.timeout_s or config.timeout_s,
        stream=bool(request.stream),
        holding_ends=started + holding_s if request.stream else math.inf,
        first_token_due=started + (request.max_wait_s or math.inf) if request.stream else math.inf,
        straight_through=caller.straight_through,
        cache_control=caller.cache_control,
    )


def abilities_for(conversation: Conversation) -> list[str]:
    """The keys that a model must have in the pool file to be asked this."""
    needs: dict[str, object] = {"tools": conversation.tools, "response_format": conversation.output_format}
    needs["images"] = any(any(turn.parts_of(Image)) for turn in conversation.turns)
    return [name for name, is_needed in needs.items() if is_needed]


def _asked_for(request: GenerateRequest, caller: Caller) -> str:
    """Refuses what the key does not allow. Naming models counts as asking for each of them."""
    key, models = caller.key, request.models or []
    for name in filter(None, [request.preset or (None if models else ENSEMBLE_NAME), *models]):
        if key and not key.allows(name):
            allowed = ", ".join(key.models or ())
            raise NotAllowedError(
                f"This API key may not ask for {name[:80]!r}; use one of {allowed}.", param="model"
            )
    return request.preset or (models[0] if len(models) == 1 else ENSEMBLE_NAME)


def _with_preset(request: GenerateRequest, pool: Pool) -> GenerateRequest:
    if request.preset is None:
        return request
    presets = pool.config.all_presets
    if request.preset not in presets:
        raise InputError(f"preset: unknown preset {request.preset[:80]!r}; use one of {', '.join(presets)}")
    preset = presets[request.preset]
    unset = [name for name in _OPTION_NAMES if getattr(request, name) is None]
    if request.target or request.min_gain is not None:
        unset = [name for name in unset if name not in ("target", "min_gain")]
    return request.model_copy(update={name: getattr(preset, name) for name in unset})


def _members(
    names: Sequence[str] | None,
    pool: Pool,
    abilities: Sequence[str],
    options: Mapping[str, Any],
    is_named: bool,
) -> list[PoolModel]:
    """The models that the request allows, and that can do what it asks."""
    for name in names or ():
        if name not in pool.members:
            raise InputError(f"models: unknown model {name[:80]!r}; the pool has {', '.join(pool.members)}")
    members = [member for name, member in pool.members.items() if names is None or name in names]
    for ability in abilities:
        if not (members := [member for member in members if member.config.may_be_sent(ability, is_named)]):
            raise InputError(
                f"{ability}: no model of this request supports it; "
                f"mark one with `{ability}: true` in the pool file, or leave the field out",
                param=ability,
            )
    for name in _REMOTE_ONLY:
        if name in options and not (members := [member for member in members if member.config.url]):
            raise InputError(
                f"{name}: models that run in this process do not support it; leave it out", param=name
            )
    return members


def _budget(request: Options, caller: Caller, pool: Pool, members: Sequence[PoolModel]) -> Budget | None:
    budget = request.budget or (caller.key.default_budget if caller.key else None)
    if budget is None and not caller.straight_through:
        budget = pool.config.default_budget
    if budget and budget.usd and (unpriced := [m.name for m in members if not m.config.usd_per_million]):
        raise InputError(
            f"budget.usd: {', '.join(unpriced)} has no price; add usd_per_million to the pool file, "
            "leave it out with `models`, or budget in flops or a fraction"
        )
    return budget


def _target(request: Options, policy: Policy, router: Router | None, pool: Pool) -> Target | None:
    tables = router.tables.values() if router else ()
    if policy.needs_curve and not any(request.policy in each.curves for each in tables):
        message = f"policy: {request.policy} takes its settings from training; run `modi train`"
        raise InputError(message, param="policy")
    if request.target and not policy.takes_target:
        able = ", ".join(name for name, each in POLICIES.items() if each.takes_target)
        raise InputError(f"target: policy {request.policy} takes none; use one of {able}", param="target")
    if request.target or request.budget or request.min_gain is not None or not policy.takes_target:
        return request.target
    return pool.config.usual_target


def _fuser(
    request: Options,
    members: Sequence[PoolModel],
    abilities: Sequence[str],
    pool: Pool,
    target: Target | None,
) -> Fuser:
    """An answer made for one of the `abilities` is never rewritten."""
    name = request.fuser or "auto"
    if request.ranker and not pool.ranker:
        raise InputError("ranker: this needs a `ranker` entry in the pool file; add one")

    def ranked(fuser: Fuser, by_default: bool = False) -> Fuser:
        if pool.ranker and (by_default if request.ranker is None else request.ranker):
            return Ranked(pool.ranker, fuser, pool.config.nominal_answer_tokens)
        return fuser

    if name in ("vote", "select"):
        return ranked(Vote()) if name == "vote" else ranked(Select(), by_default=True)
    if name == "auto" and abilities:
        return AutoFuser(None, ranked(Select()))
    if name == "auto":
        has_synthesizer = any(member.name == pool.config.synthesizer for member in members)
        synthesize = pool.synthesizer_among(members) if has_synthesizer else None
        # A target's quality was measured on the models' own answers, so GEN-FUSER may not rewrite them.
        gen_fuser = None if target else pool.gen_fuser
        return AutoFuser(synthesize or gen_fuser, ranked(Select(), by_default=True))
    writer = pool.gen_fuser if name == "gen-fuser" else pool.synthesizer_among(members)
    if writer is None:
        raise InputError(
            "fuser: gen-fuser needs a `fuser` entry in the pool file; add one, or use fuser auto"
        )
    if abilities:
        raise InputError(f"fuser: {name} would rewrite an answer made for {abilities[0]}; use vote or select")
    return ranked(writer)
