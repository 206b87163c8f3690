"""Step 7: the bill, and the reply or the error that carries it."""

from typing import Any

from modi.budget.cost import Cost
from modi.engine.call import ModelCall
from modi.engine.notices import notices_of
from modi.engine.state import RequestState
from modi.fusion.base import Fused
from modi.policies.option import Caps
from modi.reply import Baseline, Bill, BudgetReport, Candidate, CostReport, PlannedCall, Reply, Spend, Stage

_FINISH_REASONS = {"filtered": "content_filter", "refused": "stop"}


def accounts(state: RequestState, source: Candidate | None = None) -> dict[str, Any]:
    """The fields that a bill and a route share."""
    ledger, limit, used = state.ledger, state.ledger.limit, state.ledger.used()
    notices = notices_of(state, source)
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


def bill(state: RequestState) -> Bill:
    return Bill(**accounts(state), candidates=_candidates(state), seconds=state.seconds)


def reply(state: RequestState, fused: Fused) -> Reply:
    call = _call_of(state, fused.source.model) if fused.source else None
    if obstacle := state.why_not_baseline(call.model if call else None):
        baseline = state.request.pool.baseline.name
        state.warn("baseline_unavailable", f"{baseline} did not answer, so no saving is claimed: {obstacle}.")
    source = call.candidate if call else None
    tool_calls = source.tool_calls if source else None
    is_cut = call.was_cut if call else not fused.whole
    finish_reason = "length" if is_cut else "tool_calls" if tool_calls else "stop"
    return Reply(
        **accounts(state, source),
        candidates=_candidates(state),
        seconds=state.seconds,
        text=source.text if source else fused.text,
        finish_reason=_FINISH_REASONS.get(source.status, finish_reason) if source else finish_reason,
        model=source.model if source else None,
        fuser=fused.fuser,
        reason=fused.reason,
        predictor="router" if state.prediction.from_router else "priors",
        baseline=_baseline(state, source, fused.whole and not obstacle),
        tool_calls=tool_calls,
        refusal=source.text if source and source.status == "refused" else None,
        reasoning=call.reasoning if call else None,
        logprobs=call.transcript.raw_logprobs if call else None,
    )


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
    for model, answer in state.answers.items():
        candidate = _candidate_of(state, model)
        candidate.score, candidate.final_answer, candidate.self_check = (
            answer.score,
            answer.final,
            answer.self_check,
        )
        candidate.mean_logprob = answer.confidence.mean_logprob if answer.confidence else None
    return state.candidates


def _call_of(state: RequestState, model: str) -> ModelCall:
    return next(call for call in state.calls if call.model == model and call.answer)


def _candidate_of(state: RequestState, model: str) -> Candidate:
    candidate = _call_of(state, model).candidate
    assert candidate
    return candidate


def _baseline(state: RequestState, source: Candidate | None, may_save: bool) -> Baseline:
    """On the baseline's own tokens if it answered, else on those of the answer that was given."""
    member, answers = state.request.pool.baseline, state.answers
    if member.name in answers and answers[member.name].whole:
        like = _candidate_of(state, member.name)
    else:
        like = source or _candidate_of(state, max(answers.values(), key=lambda answer: answer.rank).model)
    cost = member.cost.of(like.prompt_tokens, like.completion_tokens, like.cached_tokens)
    saved = Cost(*(alone - used for alone, used in zip(cost, state.ledger.used(), strict=True)))
    # Where the caller chose the model, modi saved nothing; nor does a cut or forced answer save anything.
    if len(state.request.members) == 1:
        saved = Cost()
    elif not may_save:
        saved = Cost(*(min(amount, 0.0) for amount in saved))
    return Baseline(model=member.name, cost=Spend.of(cost), saved=Spend.of(saved))
