"""Step 2: price each model for the prompt, and fix the limit. Any refusal comes before anything is spent."""

import asyncio
import contextlib
import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from modi.core.conversation import TOKENS_PER_TURN, Conversation
from modi.core.cost import total
from modi.core.ledger import Limit
from modi.engine import limits
from modi.engine.resolve import ResolvedRequest
from modi.errors import InputError, ModiError, NotReadyError, PromptTooLongError
from modi.pool import PoolModel
from modi.providers import tokens
from modi.providers.base import ProviderError
from modi.routing.options import ModelOption
from modi.runtime.threads import off_loop_if_large

_LOADING = "it is still loading"
_UNSIZED = "it has no `params`, so a budget in FLOPs cannot price it"
_UNCAPPED = "its provider may bill thinking beyond any cap (see `thinks_past_cap`)"
MAX_COUNTING_S = 2.0
# The upper bound serves in place of a count when it could waste no more than these shares.
NEGLIGIBLE_BUDGET_SHARE = 0.02
NEGLIGIBLE_CONTEXT_SHARE = 0.1
# Where a prompt cannot be counted, the answer leaves this many times its typical count free in the context.
CONTEXT_ALLOWANCE = 1.5
# A prompt whose typical count is this many contexts cannot fit, and would only keep a tokenizer busy.
HOPELESS_CONTEXTS = 4


@dataclass(frozen=True, slots=True)
class Quote:
    limit: Limit
    options: Sequence[ModelOption]  # one for each model of the request
    askable: Sequence[ModelOption]
    skipped: Mapping[str, str]  # why each of the others cannot be asked, whatever the amount
    slack: float  # what the limit leaves after the cheapest way to answer


async def quote_request(request: ResolvedRequest, held: Limit | None = None, exact: bool = False) -> Quote:
    """`held` takes the place of the request's own limit. With `exact`, every prompt count is fetched."""
    conversation = request.conversation
    limit = held or await off_loop_if_large(conversation.size, limits.named_limit, request)
    options = await options_for(request, request.members, conversation, {})
    exact = exact or _strains_a_quota(request, options[0].max_prompt_tokens)
    if counts := await count_prompt(request, options, conversation, limit, exact):
        options = await options_for(request, request.members, conversation, counts)
    skipped = {option.model: why for option in options if (why := _obstacle(request, option, limit))}
    if not (askable := [option for option in options if option.model not in skipped]):
        raise _nothing_to_ask(request, options, skipped)
    if request.budget is None and held is None:
        limit = limits.default_limit(request, askable, limit)
    assert limit
    for option in options:
        option.limit = limit
    return Quote(limit, options, askable, skipped, limits.slack(request, askable, limit))


def _strains_a_quota(request: ResolvedRequest, max_prompt_tokens: int) -> bool:
    return any(
        each.tokens and max_prompt_tokens > NEGLIGIBLE_BUDGET_SHARE * each.tokens for each in request.quotas
    )


def _obstacle(request: ResolvedRequest, option: ModelOption, limit: Limit | None) -> str | None:
    member = request.pool.members[option.model]
    if member.provider.health == "loading":
        return _LOADING
    if option.max_tokens < option.min_tokens:
        return f"a prompt of {option.prompt_tokens} tokens fills its context of {member.context}"
    if not option.cost.params and any(each and not each.usd for each in (request.budget, request.max_budget)):
        return _UNSIZED
    if not option.cost.params and any(quota.flops for quota in request.quotas):
        return _UNSIZED
    if member.provider.may_think_past_cap:
        is_capped = limit or any(quota.usd or quota.flops or quota.tokens for quota in request.quotas)
        if is_capped and not member.context:
            return f"{_UNCAPPED}, and it has no `context` to bound that"
        if limit and (least := limit.weigh(option.min_cost)) > limit.amount:
            return f"{_UNCAPPED}, so a call must reserve {limits.rounded_up(least):g} {limit.unit}"
    return None


def _nothing_to_ask(
    request: ResolvedRequest, options: Sequence[ModelOption], skipped: Mapping[str, str]
) -> ModiError:
    reasons = "; ".join(f"{model}: {why}" for model, why in skipped.items())
    if _LOADING in skipped.values():
        return NotReadyError(f"No model can answer yet ({reasons}). Try again shortly.")
    if _UNSIZED in skipped.values():
        return InputError(f"budget: no model can be asked ({reasons}). Give it in usd.", param="budget")
    if any(why.startswith(_UNCAPPED) for why in skipped.values()):
        return InputError(f"budget: no model can be held within it ({reasons}).", param="budget")
    members = request.pool.members
    largest = max(options, key=lambda option: members[option.model].context or 0)
    return PromptTooLongError(
        f"prompt: it is too long for every model ({reasons}). Shorten it.",
        prompt_tokens=largest.prompt_tokens,
        context=members[largest.model].context,
    )


async def count_tokens(request: ResolvedRequest) -> int:
    """The prompt's length for the baseline or the named model: its own count, or else an estimate."""
    baseline, conversation = request.pool.baseline, request.conversation
    member = baseline if baseline in request.members else request.members[0]
    options = await options_for(request, [member], conversation, {})
    counts = await count_prompt(request, options, conversation, None, exact=True)
    return counts.get(options[0].model, options[0].prompt_tokens)


async def options_for(
    request: ResolvedRequest,
    members: Sequence[PoolModel],
    conversation: Conversation,
    counts: Mapping[str, int],
) -> list[ModelOption]:
    return await off_loop_if_large(conversation.size, _options_for, request, members, conversation, counts)


def _options_for(
    request: ResolvedRequest,
    members: Sequence[PoolModel],
    conversation: Conversation,
    counts: Mapping[str, int],
) -> list[ModelOption]:
    """A model with no count reserves on an upper bound, and is expected to bill a typical count."""
    config = request.pool.config
    dialects = [member.provider.dialect for member in members]
    kinds = {dialect.bound for dialect in dialects}
    bounds = {kind: tokens.upper_bound(conversation, request.model_options, kind) for kind in kinds}
    min_tokens = min(config.min_answer_tokens, request.max_tokens or config.min_answer_tokens)
    options = []
    for member, dialect in zip(members, dialects, strict=True):
        counted = counts.get(member.name)
        typical, bound = tokens.beyond_the_text(conversation, member.config, dialect)
        typical = typical + conversation.typical_tokens + TOKENS_PER_TURN
        bound = bound + bounds[dialect.bound]
        context, margin = member.context, member.config.token_margin
        max_tokens = _wanted_tokens(request, member)
        if context:
            usable = context - margin - dialect.spare_context
            room = usable - (counted or bound)
            if not counted and room < min(max_tokens, context / 2):
                room = max(room, _likely_room(usable, typical, min_tokens))
            max_tokens = min(max_tokens, room)
        # A worker reads and bills up to its own context. The pool file's is trusted only for a self-hosted
        # worker that reports none.
        most_read = member.provider.context or (context if context and not dialect.hosted else bound)
        is_run_twice = dialect.num_passes(conversation) > 1
        options.append(
            ModelOption(
                model=member.name,
                cost=member.cost.in_two_passes() if is_run_twice else member.cost,
                forecast=request.pool.priors.forecasts[member.name],
                prompt_tokens=counted or typical,
                max_prompt_tokens=counted or min(bound, most_read),
                min_tokens=min(min_tokens, member.max_output_tokens or min_tokens),
                max_tokens=max_tokens,
                margin=margin + tokens.predicted(request.model_options) + uncapped_thinking(member),
            )
        )
    return options


def uncapped_thinking(member: PoolModel) -> int:
    """Where a provider's cap leaves thinking out, only the context ends it."""
    return (member.context or tokens.LONGEST_THINKING) if member.provider.may_think_past_cap else 0


def _wanted_tokens(request: ResolvedRequest, member: PoolModel) -> int:
    wanted, most = request.max_tokens, member.max_output_tokens
    if not wanted and (request.budget or request.straight_through):
        wanted = most or member.provider.dialect.default_max_tokens or member.context
    wanted = wanted or request.pool.config.max_answer_tokens
    return min(wanted, most or wanted)


def _likely_room(context: int, typical: int, min_tokens: int) -> int:
    """A prompt that probably fits is sent: if it does not, the worker refuses it for free."""
    cautious = context - round(CONTEXT_ALLOWANCE * typical) - tokens.TEMPLATE_TOKENS
    return cautious if cautious >= min_tokens else (context - typical) // 2


async def count_prompt(
    request: ResolvedRequest,
    bounded: Sequence[ModelOption],
    conversation: Conversation,
    limit: Limit | None,
    exact: bool = False,
) -> dict[str, int]:
    """The prompt's length for the models where knowing it could change the plan."""
    is_ample = not exact and (limit is None or _is_ample(bounded, limit))
    countable = []
    for option in bounded:
        member = request.pool.members[option.model]
        if is_ample and _has_room(request, member, option):
            continue
        if member.provider.counts_tokens and option.prompt_tokens < HOPELESS_CONTEXTS * (
            member.context or math.inf
        ):
            countable.append(member)
    if not countable:
        return {}
    # A failing worker may hang; it is worth the wait only when it is the last hope.
    countable = [member for member in countable if member.provider.admits(request.key_name)] or [
        member for member in countable if member.provider.health == "failing"
    ]
    counts: dict[str, int] = {}

    async def count(member: PoolModel) -> None:
        # A chat template that refuses the messages will refuse the call too, and say why then.
        with contextlib.suppress(ProviderError):
            if num_tokens := await member.provider.count_tokens(conversation, request.model_options):
                counts[member.name] = num_tokens

    with contextlib.suppress(TimeoutError):
        async with asyncio.timeout(min(MAX_COUNTING_S, request.timeout_s / 4)):
            await asyncio.gather(*map(count, countable))
    return counts


def _is_ample(options: Sequence[ModelOption], limit: Limit) -> bool:
    least, most = total([each.min_cost for each in options]), total([each.max_cost for each in options])
    return limit.weigh(least) <= NEGLIGIBLE_BUDGET_SHARE * limit.amount or limit.weigh(most) < limit.amount


def _has_room(request: ResolvedRequest, member: PoolModel, bounded: ModelOption) -> bool:
    if (context := member.context) is None or bounded.max_prompt_tokens <= NEGLIGIBLE_CONTEXT_SHARE * context:
        return True
    return bounded.max_prompt_tokens + _wanted_tokens(request, member) + bounded.margin <= context
