"""How long a prompt is for each model, and how long an answer that leaves room for."""

import asyncio
import contextlib
import math
from collections.abc import Mapping, Sequence

from modi.backends import tokens
from modi.backends.base import BackendError
from modi.budget.cost import total
from modi.budget.limits import Limit
from modi.engine.resolved import ResolvedRequest
from modi.messages import Message
from modi.policies.option import ModelOption
from modi.pool import PoolModel
from modi.runtime.bulk import off_loop_if_large

MAX_COUNTING_S = 2.0
# The upper bound serves in place of a count when it could waste no more than these shares.
NEGLIGIBLE_BUDGET_SHARE = 0.02
NEGLIGIBLE_CONTEXT_SHARE = 0.1
# Where a prompt cannot be counted, the answer leaves this many times its typical count free in the context.
CONTEXT_ALLOWANCE = 1.5
# A prompt whose typical count is this many contexts cannot fit, and would only keep a tokenizer busy.
HOPELESS_CONTEXTS = 4


async def options_for(
    request: ResolvedRequest,
    members: Sequence[PoolModel],
    messages: Sequence[Message],
    counts: Mapping[str, int],
) -> list[ModelOption]:
    size = tokens.size_of(messages, request.model_options)
    return await off_loop_if_large(size, _options_for, request, members, messages, counts)


def _options_for(
    request: ResolvedRequest,
    members: Sequence[PoolModel],
    messages: Sequence[Message],
    counts: Mapping[str, int],
) -> list[ModelOption]:
    """A model with no count reserves on an upper bound, and is expected to bill a typical count."""
    config = request.pool.config
    kinds = {member.name: member.backend.dialect.bound for member in members}
    bounds = {kind: tokens.bound_by(kind, messages, request.model_options) for kind in set(kinds.values())}
    typical = tokens.nominal(messages, request.model_options) + tokens.TOKENS_PER_MESSAGE
    min_tokens = min(config.min_answer_tokens, request.max_tokens or config.min_answer_tokens)
    options = []
    for member in members:
        counted, bound, dialect = counts.get(member.name), bounds[kinds[member.name]], member.backend.dialect
        context, margin = member.context, member.config.token_margin
        max_tokens = _wanted_tokens(request, member)
        if context:
            usable = context - margin - dialect.spare_context
            room = usable - (counted or bound)
            if not counted and room < min(max_tokens, context / 2):
                room = max(room, _likely_room(usable, typical, min_tokens))
            max_tokens = min(max_tokens, room)
        is_run_twice = dialect.num_passes(request.model_options) > 1
        options.append(
            ModelOption(
                model=member.name,
                cost=member.cost.in_two_passes() if is_run_twice else member.cost,
                forecast=request.pool.priors.forecasts[member.name],
                prompt_tokens=counted or typical,
                max_prompt_tokens=counted or min(bound, context or bound),
                min_tokens=min(min_tokens, member.max_output_tokens or min_tokens),
                max_tokens=max_tokens,
                margin=margin + tokens.predicted(request.model_options) + uncapped_thinking(member),
            )
        )
    return options


def uncapped_thinking(member: PoolModel) -> int:
    """Where a provider's cap leaves thinking out, only the context ends it."""
    return (member.context or tokens.LONGEST_THINKING) if member.backend.thinks_past_cap else 0


def _wanted_tokens(request: ResolvedRequest, member: PoolModel) -> int:
    most = member.max_output_tokens
    longest = (
        (most or member.backend.dialect.default_max_tokens or member.context)
        if request.fills_context
        else None
    )
    wanted = request.max_tokens or longest or request.pool.config.max_answer_tokens
    return min(wanted, most or wanted)


def _likely_room(context: int, typical: int, min_tokens: int) -> int:
    """A prompt that probably fits is sent: if it does not, the worker refuses it for free."""
    cautious = context - round(CONTEXT_ALLOWANCE * typical) - tokens.TEMPLATE_TOKENS
    return cautious if cautious >= min_tokens else (context - typical) // 2


async def count_prompt(
    request: ResolvedRequest,
    bounded: Sequence[ModelOption],
    messages: Sequence[Message],
    limit: Limit | None,
    exact: bool = False,
) -> dict[str, int]:
    """The prompt's length for the models where knowing it could change the plan."""
    is_ample = not exact and (limit is None or _is_ample(bounded, limit))
    unsure = {
        request.pool.members[each.model]: each
        for each in bounded
        if not (is_ample and _has_room(request, each))
    }
    countable = [
        member
        for member, option in unsure.items()
        if member.backend.counts_tokens
        and option.prompt_tokens < HOPELESS_CONTEXTS * (member.context or math.inf)
    ]
    # A failing worker may hang; it is worth the wait only when it is the last hope.
    countable = [member for member in countable if member.backend.admits(request.key_name)] or [
        member for member in countable if member.backend.health == "failing"
    ]
    counts: dict[str, int] = {}

    async def count(member: PoolModel) -> None:
        # A chat template that refuses the messages will refuse the call too, and say why then.
        with contextlib.suppress(BackendError):
            if num_tokens := await member.backend.count_tokens(messages, request.model_options):
                counts[member.name] = num_tokens

    if countable:
        with contextlib.suppress(TimeoutError):
            async with asyncio.timeout(min(MAX_COUNTING_S, request.timeout_s / 4)):
                await (count(countable[0]) if len(countable) == 1 else asyncio.gather(*map(count, countable)))
    return counts


def _is_ample(options: Sequence[ModelOption], limit: Limit) -> bool:
    if (
        limit.weigh(total([each.worst_case(each.min_tokens) for each in options]))
        <= NEGLIGIBLE_BUDGET_SHARE * limit.amount
    ):
        return True
    return (
        limit.weigh(total([each.worst_case(max(each.max_tokens, each.min_tokens)) for each in options]))
        < limit.amount
    )


def _has_room(request: ResolvedRequest, bounded: ModelOption) -> bool:
    member = request.pool.members[bounded.model]
    if (context := member.context) is None or bounded.max_prompt_tokens <= NEGLIGIBLE_CONTEXT_SHARE * context:
        return True
    return bounded.max_prompt_tokens + _wanted_tokens(request, member) + bounded.margin <= context
