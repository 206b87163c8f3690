"""Step 4: ask the policy what to do next, and who stands in when a call fails or is late."""

import time
from collections import Counter
from collections.abc import Sequence
from dataclasses import replace

from modi.answers import self_check
from modi.answers.answer import Answer
from modi.backends import tokens
from modi.engine.conversations import is_worth_changing
from modi.engine.state import RequestState
from modi.engine.token_limit import within_tokens
from modi.policies.base import Plan, Policy, PolicyInput
from modi.policies.option import ModelOption
from modi.policies.single import SINGLE
from modi.policies.stand_in import cap_leaving_room

MAX_TRIES = 2
# A call begun with less time than this would spend its reservation for nothing.
MIN_TIME_SHARE = 0.02
NO_TIME = "there was no time left to ask it"


def plan_next(state: RequestState) -> Plan:
    plan = _plan_next(state)
    if not (state.live_call or state.baseline_obstacle) and (obstacle := _baseline_obstacle(state)):
        free = _unhindered_plan(state)
        if (free.caps.keys(), free.is_last) != (plan.caps.keys(), plan.is_last):
            state.baseline_obstacle = obstacle
    return plan


def _baseline_obstacle(state: RequestState) -> str | None:
    """What would stop a call to the baseline now."""
    request = state.request
    option = state.options.get(request.pool.baseline.name)
    if option is None or any(call.model == option.model for call in state.calls):
        return None
    if not _is_admitted(state, option):
        return "its worker asked for a pause" if request.pool.baseline.backend.is_paused else "it is failing"
    fits_tokens = within_tokens(state, {option: option.expected_tokens}).get(option) == option.expected_tokens
    if option.fitting_price > state.ledger.remaining or not fits_tokens:
        return f"the {'quota' if state.ledger.limit.is_rationed else 'budget'} does not pay for its answer"
    is_late = state.must_send or state.stages_left < state.stages_allowed or not has_time(state)
    return NO_TIME if is_late else None


def _unhindered_plan(state: RequestState) -> Plan:
    """What the policy would do with every worker up, and no lack of budget or time."""
    asked, options = {call.model for call in state.calls}, list(state.options.values())
    unasked = [each for each in options if each.model not in asked]
    if state.stages_allowed < 1:
        return Plan()
    budget = state.ledger.remaining + sum(each.price(each.max_tokens) for each in options)
    given = _policy_input(state, unasked, list(state.answers.values()), budget)
    return state.request.policy.plan(replace(given, stages_left=state.stages_allowed))


def _plan_next(state: RequestState) -> Plan:
    """Plan with healthy models. With no answer and nothing healthy that fits, try the others."""
    request = state.request
    if state.live_call or state.must_send or state.stages_left < 1 or not has_time(state):
        return Plan()
    # A plan for everyone cannot be met once a call has failed, so the best one that fits stands in.
    policy = SINGLE if state.calls and request.policy.asks_everyone else request.policy
    plan = plan_stage(state, policy, available(state), list(state.answers.values()))
    if not state.calls:
        plan = _staying(state, plan) or plan
    elif not plan and _has_only_misfits(state):
        plan = plan_stand_in(state)
    if plan and request.may_go_on and time.monotonic() >= request.holding_ends:
        return plan_stand_in(state)
    if plan or state.answers:
        return plan
    tries = Counter(call.model for call in state.calls)
    retryable = {call.model for call in state.calls if call.retryable and tries[call.model] < MAX_TRIES}
    again = [each for each in state.options.values() if each.model in retryable and _is_admitted(state, each)]
    unasked = [each for each in state.options.values() if each.model not in tries]
    return plan_stage(state, SINGLE, again) or plan_stage(state, policy, unasked)


def _staying(state: RequestState, plan: Plan) -> Plan | None:
    """With the model of the conversation's last turn, unless the planned one is worth the lost cache."""
    turn = state.previous_turn
    if not (turn and turn.model in state.options and state.request.policy.staged and len(plan.caps) == 1):
        return None
    held, [planned] = state.options[turn.model], plan.caps
    # A cache is no reason to keep a conversation from the baseline.
    if planned.model in (held.model, state.request.pool.baseline.name):
        return None
    if not _is_admitted(state, held) or held.fitting_price > state.ledger.remaining:
        return None
    return None if is_worth_changing(held, planned, turn.prompt_tokens) else plan_stage(state, SINGLE, [held])


def _has_only_misfits(state: RequestState) -> bool:
    has_misfit = any(each.status == "invalid" for each in state.candidates)
    return has_misfit and not any(answer.whole for answer in state.answers.values())


def plan_stand_in(state: RequestState, better_than: float = -1.0) -> Plan:
    """The best model left, for when the calls in flight are stalled or late."""
    options = [option for option in available(state) if option.forecast.quality > better_than]
    return plan_stage(state, SINGLE, options) if has_time(state) else Plan()


def has_time(state: RequestState) -> bool:
    return state.time_left > MIN_TIME_SHARE * state.request.timeout_s


def available(state: RequestState) -> list[ModelOption]:
    """Healthy models not asked yet. Once in a request, another replica of a model that failed counts too."""
    request, asked = state.request, {call.model for call in state.calls}
    options = [
        each for each in state.options.values() if each.model not in asked and _is_admitted(state, each)
    ]
    if len(asked) == len(state.calls):
        for call in state.calls:
            backend = request.pool.members[call.model].backend
            if (call.retryable or call.stalled) and backend.admits(
                request.key_name, [call.transcript.address]
            ):
                options.append(state.options[call.model])
    return options


def plan_stage(
    state: RequestState,
    policy: Policy,
    options: Sequence[ModelOption],
    answers: Sequence[Answer] = (),
    budget: float | None = None,
) -> Plan:
    budget = state.ledger.remaining if budget is None else budget
    if not options:
        return Plan()
    given = _policy_input(state, options, answers, budget)
    plan = (SINGLE if len(options) == 1 and not answers else policy).plan(given)
    if len(plan.caps) != 1 or answers or state.answers:
        return plan
    [(option, cap)] = plan.caps.items()
    others = [each for each in options if each is not option]
    return replace(
        plan, caps={option: cap_leaving_room(option, cap, others, budget, state.prediction.from_router)}
    )


def _policy_input(
    state: RequestState, options: Sequence[ModelOption], answers: Sequence[Answer], budget: float
) -> PolicyInput:
    request = state.request
    return PolicyInput(
        prediction=state.prediction,
        options=options,
        budget=budget,
        answers=answers,
        stages_left=state.stages_left,
        all_options=list(state.options.values()),
        fusion_price=lambda num_answers: _fusion_price(state, num_answers, options, budget),
        self_check_price=lambda answer: _self_check_price(state, answer),
        self_checkers=[each.model for each in options if state.playbook and _can_check(state, each.model)],
        min_gain=request.min_gain,
        aim=state.aim,
        playbook=state.playbook,
        seed=request.model_options.get("seed"),
    )


def self_check_option(state: RequestState, answer: Answer) -> ModelOption:
    option, added = state.options[answer.model], self_check.follow_up(answer.text)
    return replace(
        option,
        prompt_tokens=option.prompt_tokens + answer.num_tokens + self_check.QUESTION_TOKENS,
        max_prompt_tokens=option.max_prompt_tokens + tokens.upper_bound(added, {}),
        min_tokens=self_check.MAX_TOKENS,
        max_tokens=self_check.MAX_TOKENS,
    )


def _can_check(state: RequestState, model: str) -> bool:
    return not state.request.structured and state.request.pool.members[model].gives_logprobs


def _self_check_price(state: RequestState, answer: Answer) -> float | None:
    is_checked = any(call.model == answer.model and call.purpose == "self_check" for call in state.calls)
    if is_checked or not answer.whole or not _can_check(state, answer.model):
        return None
    option = self_check_option(state, answer)
    return option.expected_price if option.min_price <= state.ledger.remaining else None


def _fusion_price(
    state: RequestState, num_answers: int, options: Sequence[ModelOption], budget: float
) -> float:
    policy, fuser = state.request.policy, state.request.fuser
    if num_answers < 2 or not fuser.writes_text or (fuser.may_pick and not policy.saves_for_fusion):
        return 0.0
    price = state.ledger.limit.weigh(fuser.worst_case(state.request.messages, num_answers))
    shortest = sum(option.min_price for option in options) if policy.asks_everyone else 0.0
    # A fuser that can pick an answer for free does not get to starve the models.
    return 0.0 if fuser.may_pick and price > (budget - shortest) * 0.75 else price


def _is_admitted(state: RequestState, option: ModelOption) -> bool:
    return state.request.pool.members[option.model].backend.admits(state.request.key_name)
