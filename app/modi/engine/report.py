"""Step 7: the bill with its warnings, and the reply or the error that carries it."""

import math
from collections.abc import Iterator
from dataclasses import replace
from typing import Any

from modi.core.answer import Answer, Usage
from modi.core.conversation import typical_tokens
from modi.core.cost import Cost
from modi.engine import limits
from modi.engine.state import RequestState
from modi.errors import (
    ModiError,
    NoAnswerError,
    OutOfTokensError,
    PromptTooLongError,
    RateLimitedError,
    WorkerRefusedError,
)
from modi.fusion.fusers import Fused
from modi.reply import (
    NOTHING,
    Baseline,
    Bill,
    BudgetReport,
    Candidate,
    CostReport,
    Notice,
    PlannedCall,
    Reply,
    Spend,
    Stage,
)
from modi.routing.options import Caps

LONGER_ANSWER_FACTOR = 4


def reply(state: RequestState, fused: Fused, missed_cache_share: float) -> Reply:
    answer = fused.source
    call = state.call_of(answer) if answer else None
    source = call.candidate if call else None
    if obstacle := why_not_baseline(state, answer.model if answer else None):
        baseline = state.request.pool.baseline.name
        state.warn("baseline_unavailable", f"{baseline} did not answer, so no saving is claimed: {obstacle}.")
    return Reply(
        **accounts(state, source),
        candidates=_candidates(state),
        seconds=state.seconds,
        text=answer.text if answer else fused.text,
        finish_reason=answer.finish_reason if answer else "stop" if fused.whole else "length",
        model=answer.model if answer else None,
        fuser=fused.fuser,
        reason=fused.reason,
        predictor="router" if state.prediction.from_router else "priors",
        baseline=_baseline(state, answer, missed_cache_share, may_save=fused.whole and not obstacle),
        tool_calls=source.tool_calls if source else None,
        refusal=answer.text if answer and answer.status == "refused" else None,
        reasoning=("".join([each.text for each in answer.thinking]) or None) if answer else None,
        logprobs=call.transcript.raw_logprobs if call else None,
        answer=answer or _merged_answer(state, fused),
    )


def _merged_answer(state: RequestState, fused: Fused) -> Answer:
    """Its usage is the length of the conversation, and an estimate of its own."""
    prompt_tokens = max(each.usage.prompt_tokens for each in state.answers.values())
    return Answer(fused.fuser or "", fused.text, Usage(prompt_tokens, typical_tokens(fused.text)))


def repeat(state: RequestState, earlier: Reply) -> Reply:
    """The reply from the response cache. It saves all that the request would have cost without modi."""
    saved = earlier.used if len(state.request.members) == 1 else earlier.baseline.cost
    return earlier.model_copy(
        update=dict(bill(state))
        | {
            "cached": True,
            "reason": "It repeats an earlier request, whose answer was kept.",
            "baseline": earlier.baseline.model_copy(update={"saved": saved}),
        }
    )


def bill(state: RequestState) -> Bill:
    return Bill(**accounts(state), candidates=_candidates(state), seconds=state.seconds)


def accounts(state: RequestState, source: Candidate | None = None) -> dict[str, Any]:
    """The fields of `Accounts`. `source` is the call whose answer is returned."""
    ledger, limit, used = state.ledger, state.ledger.limit, state.ledger.used()
    notices = [Notice(code=code, message=text) for code, text in dict.fromkeys(_warnings(state, source))]
    return {
        "id": state.request.id,
        "record_id": state.request.record_id,
        "policy": state.request.policy_name,
        "budget": BudgetReport(
            unit=limit.unit,
            limit=limit.amount,
            spent=getattr(ledger.spent(), limit.unit),
            used=getattr(used, limit.unit),
            overshoot=ledger.overshoot,
        ),
        "cost": CostReport(
            predictor=Spend.of(ledger.spent("predictor")),
            models=Spend.of(ledger.spent("models")),
            fuser=Spend.of(ledger.spent("fuser")),
        ),
        "used": Spend.of(used),
        "warnings": [notice.message for notice in notices],
        "notices": notices,
    }


def stage(caps: Caps, number: int, conditional: bool = False) -> Stage:
    calls = [
        PlannedCall(
            model=option.model,
            max_tokens=cap,
            expected_cost=Spend.of(option.cost.of(option.prompt_tokens, min(option.expected_tokens, cap))),
            max_cost=Spend.of(option.worst_case(cap)),
        )
        for option, cap in caps.items()
    ]
    return Stage(stage=number, calls=calls, conditional=conditional)


def _candidates(state: RequestState) -> list[Candidate]:
    for answer in state.answers.values():
        if candidate := state.call_of(answer).candidate:
            candidate.show(answer)
    return state.candidates


# The saving


def why_not_baseline(state: RequestState, answered_by: str | None) -> str | None:
    """What, other than the policy's choice, kept the baseline from answering."""
    request, baseline = state.request, state.request.pool.baseline
    own = state.answers.get(baseline.name)
    if answered_by == baseline.name or (own and own.whole):
        return None
    if baseline not in request.members:
        is_named = request.asked_for in request.pool.members
        return None if is_named else "the request leaves it out, or has a field that it does not support"
    for call in state.calls:
        if call.model == baseline.name and call.candidate:
            return call.candidate.error or "it gave no whole answer"
    return state.quote.skipped.get(baseline.name, state.baseline_obstacle)


def saving_of(state: RequestState, bill: Bill) -> Spend:
    """A request's saving, however it ended. With no answer, all but the baseline's calls is extra cost."""
    if isinstance(bill, Reply):
        return bill.baseline.saved
    if len(state.request.members) == 1:
        return NOTHING
    baseline = state.request.pool.baseline.name
    own = [each.used for each in bill.candidates if (each.model, each.purpose) == (baseline, "answer")]
    return Spend(
        flops=min(0.0, sum(each.flops for each in own) - bill.used.flops),
        usd=min(0.0, sum(each.usd for each in own) - bill.used.usd),
    )


def _baseline(state: RequestState, returned: Answer | None, missed_share: float, may_save: bool) -> Baseline:
    """Its own bill if it answered, and else an estimate; both with the prompt cache it would have had."""
    request, answers, member = state.request, state.answers, state.request.pool.baseline
    like = returned or max(answers.values(), key=lambda answer: answer.rank)
    if (own := answers.get(member.name)) and (own.whole or own is like):
        usage = own.usage
    else:
        # Models differ in how much they write, by a ratio that the router has learned.
        own_mean, other_mean = (state.prediction.forecasts[n].length.mean for n in (member.name, like.model))
        num_tokens = round(like.num_tokens * own_mean / other_mean)
        usage = Usage(like.usage.prompt_tokens, min(num_tokens, request.max_tokens or num_tokens))
    cached_tokens = min(usage.cached_tokens + round(missed_share * usage.prompt_tokens), usage.prompt_tokens)
    written_tokens = min(usage.cache_write_tokens, usage.prompt_tokens - cached_tokens)
    cost = member.cost.of_usage(
        usage._replace(cached_tokens=cached_tokens, cache_write_tokens=written_tokens)
    )
    saved = Cost(*(alone - used for alone, used in zip(cost, state.ledger.used(), strict=True)))
    # Where the caller chose the model, modi saved nothing; nor does a cut or forced answer save anything.
    if len(state.request.members) == 1:
        saved = Cost()
    elif not may_save:
        saved = Cost(*(min(amount, 0.0) for amount in saved))
    return Baseline(model=member.name, cost=Spend.of(cost), saved=Spend.of(saved))


# Warnings


def _warnings(state: RequestState, source: Candidate | None) -> Iterator[tuple[str, str]]:
    """What did not go as the caller would expect, each with a stable code."""
    yield from (("model_skipped", f"{name} was skipped: {why}.") for name, why in state.quote.skipped.items())
    yield from ((notice.code, notice.message) for notice in state.notices)
    asked = {call.model for call in state.calls}
    for name in state.options:
        provider = state.request.pool.members[name].provider
        if name not in asked and provider.health == "failing":
            yield "model_failing", f"{name} was left out: its worker is failing."
        if name not in asked and provider.is_paused:
            yield "model_paused", f"{name} was left out: its worker asked for a pause in calls."
    for call in state.calls:
        if (ended := call.candidate) and ended.error and ended is not source:
            yield "call_dropped", f"{call.model} was dropped: {ended.error}."
        if ended and call.transcript.overran:
            yield (
                "worker_overran",
                f"{call.model} wrote past its cap of {ended.max_tokens} tokens, and was cut off.",
            )
        if call.transcript.left_out:
            yield "field_left_out", f"{call.model} was asked without {', '.join(call.transcript.left_out)}."
    if state.ledger.limit.is_rationed:
        yield "quota_low", "Little of this API key's quota is free, so the request got a lower cap."
    if source and source.status == "invalid":
        yield "answer_invalid", f"No answer fits the request; of {source.model}: {source.error}."
    if state.ledger.overshoot:
        yield "overshoot", "A worker used more tokens than it was allowed; raise its token_margin."
    if source and source.status == "timeout":
        yield "cut_by_timeout", "The time ran out before the answer ended; raise timeout_s."
    # A cut matters in the answer that was returned, and in those of better models that lost by it.
    for each in state.candidates:
        is_as_good = each.predicted_quality >= (source.predicted_quality if source else 0.0)
        is_cut = each.status == "truncated" or (each.status == "empty" and _used_its_tokens(each))
        if each.purpose == "answer" and is_as_good and is_cut and (why := _why_cut(state, each)):
            yield why


def _used_its_tokens(candidate: Candidate) -> bool:
    return candidate.completion_tokens >= candidate.max_tokens


def _why_cut(state: RequestState, cut: Candidate) -> tuple[str, str] | None:
    request, config = state.request, state.request.pool.config
    said = f"the answer of {cut.model} at {cut.max_tokens} tokens"
    if cut.max_tokens == state.options[cut.model].max_tokens:
        if request.max_tokens is None and cut.max_tokens == config.max_answer_tokens:
            return "cut_by_default_length", f"max_answer_tokens cut {said}; give a larger max_tokens."
        return None
    if state.ledger.limit.is_rationed:
        return "cut_by_quota", f"What was free of this API key's quota cut {said}."
    # How long the answer would have been is not known, so the advice is a step up for the same models.
    length = max(LONGER_ANSWER_FACTOR * cut.max_tokens, config.nominal_answer_tokens)
    asked = [state.options[name] for name in {call.model for call in state.calls} & state.options.keys()]
    options = [replace(each, max_tokens=min(each.max_tokens, length)) for each in asked]
    cost, unit = limits.ample_cost(request, options), state.ledger.limit.unit
    amount = limits.rounded_up(getattr(cost, unit))
    advice = f"a budget of {amount:g} {unit}"
    if unit == "flops":
        advice += f" (fraction {limits.rounded_up(amount / limits.full_flops(request)):g})"
    advice += f" has room for {min(length, state.options[cut.model].max_tokens)} tokens"
    if limits.is_over_key_maximum(cost, request):
        advice += ", but is over this API key's max_budget"
    return "cut_by_budget", f"The budget cut {said}; {advice}."


def no_answer(state: RequestState) -> ModiError:
    """The error for a request that got no answer: whose fault that was, and the bill."""
    details = bill(state).model_dump(mode="json")
    causes = "; ".join(f"{each.model}: {each.error}" for each in state.candidates if each.error)
    if state.live_call:
        message = (
            f"The answer broke off after part of it was sent ({causes}). Check the worker, and ask again."
        )
        return NoAnswerError(message, **details)
    errors = [call.error for call in state.calls if call.error]
    pauses = [error.retry_after_s or 1 for error in errors if error.is_rate_limit]
    refusals = [error for error in errors if error.is_bad_request]
    num_out_of_tokens = sum(
        each.status == "empty" and (call.transcript.finish_reason == "length" or _used_its_tokens(each))
        for call in state.calls
        if (each := call.candidate)
    )
    if not state.calls or len(pauses) + len(refusals) + num_out_of_tokens < len(state.calls):
        causes = causes or "timeout_s ran out before any model was asked"
        message = f"No model gave an answer ({causes}). Check the workers, or raise timeout_s or the budget."
        return NoAnswerError(message, **details)
    if num_out_of_tokens:
        advice = "Raise the budget or max_tokens, or ask for less thinking."
        return OutOfTokensError(f"No model gave an answer ({causes}). {advice}", **details)
    if pauses:
        wait_s = math.ceil(min(pauses))
        message = f"Every model that could answer is at its rate limit ({causes}). Retry in {wait_s} s."
        return RateLimitedError(message, retry_after_s=wait_s, **details)
    if overflows := [(c.error.overflow, c.option) for c in state.calls if c.error and c.error.overflow]:
        (prompt_tokens, context), option = max(overflows, key=lambda each: each[0].context or 0)
        details |= {"param": refusals[0].param, "prompt_tokens": prompt_tokens or option.prompt_tokens}
        details["code"] = refusals[0].code or PromptTooLongError.code
        details["context"] = context or state.request.pool.members[option.model].context
        return PromptTooLongError(
            f"prompt: it is too long for every model ({causes}). Shorten it.", **details
        )
    # Clients act on a provider's own code, such as `content_filter`.
    details |= {"param": refusals[0].param, "code": refusals[0].code or WorkerRefusedError.code}
    return WorkerRefusedError(f"The request was refused ({causes}).", **details)
