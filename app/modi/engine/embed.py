"""An embeddings request: one call to the model that it names, under the same cap, quotas and records."""

import asyncio
import math
import time
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from modi.core.answer import NO_USAGE, Usage
from modi.core.conversation import Conversation, typical_tokens
from modi.core.cost import FREE
from modi.core.ledger import Limit
from modi.engine import limits, report
from modi.engine.quote import Quote
from modi.engine.resolve import ResolvedRequest
from modi.engine.state import RequestState
from modi.errors import InputError, ModiError, NoAnswerError, RateLimitedError, WorkerRefusedError
from modi.pool import Pool
from modi.providers.base import Call, ProviderError
from modi.providers.protocols.base import count_in
from modi.providers.remote import RemoteProvider
from modi.providers.transcript import Transcript
from modi.reply import Baseline, Candidate, Reply, Spend
from modi.routing.options import ModelOption
from modi.runtime.threads import off_loop_if_large

Input = str | Sequence[int]  # a text, or its tokens
SPECIAL_TOKENS = 4  # that a tokenizer may add to each text


async def quote_inputs(
    request: ResolvedRequest, inputs: Sequence[Input], chat_pool: Pool, held: Limit | None
) -> Quote:
    return await off_loop_if_large(sum(map(len, inputs)), _quote, request, inputs, chat_pool, held)


def _quote(request: ResolvedRequest, inputs: Sequence[Input], chat_pool: Pool, held: Limit | None) -> Quote:
    """A token has at least one byte. A `fraction` is of `chat_pool` reading the same texts."""
    [member] = request.members
    texts = [each for each in inputs if isinstance(each, str)]
    text, num_given = "\n".join(texts), sum(len(each) for each in inputs if not isinstance(each, str))
    bound = num_given + len(text.encode()) + SPECIAL_TOKENS * len(inputs)
    forecast = request.pool.priors.forecasts[member.name]
    option = ModelOption(member.name, member.cost, forecast, num_given + typical_tokens(text), bound, 0, 0)

    caps = [*filter(None, (request.budget, request.max_budget))]
    if not member.cost.params and any([*(not c.usd for c in caps), *(q.flops for q in request.quotas)]):
        raise InputError(f"model: {member.name} has no `params`, so FLOPs cannot cap it", param="model")
    if not member.config.usd_per_million and any([*(c.usd for c in caps), *(q.usd for q in request.quotas)]):
        raise InputError(f"model: {member.name} has no price, so money cannot cap it", param="model")
    as_chat = replace(request, pool=chat_pool, conversation=Conversation.of_prompt(text))
    limit = held or limits.named_limit(as_chat)
    if request.budget is None and held is None:
        limit = limits.default_limit(request, [option], limit)
    assert limit
    option.limit = limit
    return Quote(limit, [option], [option], {}, limits.slack(as_chat, [option], limit))


async def call_embedder(
    state: RequestState, body: dict[str, Any], num_inputs: int
) -> tuple[dict[str, Any], Reply]:
    """The worker's reply, and the bill. However it ends, the call is settled and among the candidates."""
    request, [option], [member] = state.request, state.quote.options, state.request.members
    reservation, transcript = state.ledger.reserve("models", option.worst_case(0)), Transcript()
    assert reservation
    assert isinstance(member.provider, RemoteProvider)
    sent = Call(request.conversation, 0, request_id=request.id, key_name=request.key_name)
    started, found, failure = time.monotonic(), dict[str, Any](), None
    try:
        with state.timing("models"):
            async with asyncio.timeout(request.timeout_s):
                found = await member.provider.post("/embeddings", body, sent, transcript)
        if not isinstance(found.get("data"), list) or len(found["data"]) != num_inputs:
            raise ProviderError("the worker's reply does not have one embedding for each input")
    except (ProviderError, TimeoutError) as error:
        failure = error if isinstance(error, ProviderError) else ProviderError("it did not finish in time")
    finally:
        count = count_in(found.get("usage"), "prompt_tokens") or count_in(found.get("usage"), "total_tokens")
        usage = Usage(count or option.prompt_tokens) if transcript.sent else NO_USAGE
        used = member.cost.of_usage(usage)
        reservation.settle(used if count else reservation.cost if transcript.sent else FREE, used)
        candidate = Candidate(
            model=member.name,
            stage=1,
            status="failed" if failure else "ok" if found else "cancelled",
            text="",
            predicted_quality=0,
            **usage._asdict(),
            max_tokens=0,
            cost=Spend.of(reservation.cost),
            used=Spend.of(used),
            estimated=transcript.sent and not count,
            seconds=time.monotonic() - started,
            error=failure and str(failure),
        )
        state.candidates.append(candidate)
    if failure:
        raise _error_for(failure, state)
    return found, Reply(
        **dict(report.bill(state)),
        text="",
        finish_reason="stop",
        model=member.name,
        fuser=None,
        reason="The request named it.",
        predictor="priors",
        baseline=Baseline(model=member.name, cost=candidate.used),
    )


def _error_for(failure: ProviderError, state: RequestState) -> ModiError:
    message = f"{state.request.asked_for} gave no embeddings: {failure}"
    details = report.bill(state).model_dump(mode="json")
    if failure.is_rate_limit:
        return RateLimitedError(message, retry_after_s=math.ceil(failure.retry_after_s or 1), **details)
    if failure.is_bad_request:
        return WorkerRefusedError(message, param=failure.param, **details)
    return NoAnswerError(message, **details)
