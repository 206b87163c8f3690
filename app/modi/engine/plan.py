"""Step 4: tell the policy what can be asked now, and get its next step."""

import math
import time
from collections import Counter
from collections.abc import Sequence
from functools import partial

from modi.core.answer import Answer
from modi.core.conversation import Conversation
from modi.engine.state import RequestState
from modi.providers import tokens
from modi.routing.options import Caps, ModelOption
from modi.routing.plan import SINGLE, Plan, Policy, PolicyInput
from modi.signals.paid import PaidSignal

MAX_TRIES = 2
NO_TIME = "there was no time left to ask it"


def plan_next(state: RequestState) -> Plan:
    """An empty plan means stop. Notes it where only an obstacle keeps the policy from the baseline."""
    if state.request.straight_through:
        return Plan() if state.answers else _plan_next(state)
    if not state.may_go_on and any(answer.whole for answer in state.answers.values()):
        return Plan()
    plan = _plan_next(state)
    if not (state.live_call or state.baseline_obstacle) and (obstacle := _baseline_obstacle(state)):
        free = _unhindered_plan(state)
        if (free.caps.keys(), free.is_last) != (plan.caps.keys(), plan.is_last):
            state.baseline_obstacle = obstacle
    return plan


def _plan_next(state: RequestState) -> Plan:
    """Plan with healthy models. With no answer and nothing healthy that fits, try the others."""
    request = state.request
    if state.live_call or state.must_send or state.stages_left < 1 or not state.has_time:
        return Plan()
    # A plan for everyone cannot be met once a call has failed, so the best one that fits is the fallback.
    policy = SINGLE if state.calls and request.policy.asks_everyone else request.policy
    plan = plan_stage(state, policy, available(state), list(state.answers.values()))
    if not plan and _has_only_misfits(state):
        plan = plan_fallback(state)
    if plan and request.may_go_on and time.monotonic() >= request.holding_ends:
        return plan_fallback(state)
    if plan or state.answers:
        return plan
    tries = Counter(call.model for call in state.calls)
    retryable = {call.model for call in state.calls if call.retryable and tries[call.model] < MAX_TRIES}
    again = [each for name, each in state.options.items() if name in retryable and state.admits(name)]
    unasked = [each for name, each in state.options.items() if name not in tries]
    return plan_stage(state, SINGLE, again) or plan_stage(state, policy, unasked)


def _has_only_misfits(state: RequestState) -> bool:
    statuses = {answer.status for answer in state.answers.values()}
    return "invalid" in statuses and "ok" not in statuses


def plan_fallback(state: RequestState, better_than: float = -1.0) -> Plan:
    """The best model left, for when the calls so far are late or of no use."""
    options = [option for option in available(state) if option.forecast.quality > better_than]
    return plan_stage(state, SINGLE, options) if state.has_time else Plan()


def available(state: RequestState) -> list[ModelOption]:
    """Healthy models not asked yet. Once in a request, another replica of a model that failed counts too."""
    request, asked = state.request, {call.model for call in state.calls}
    options = [each for name, each in state.options.items() if name not in asked and state.admits(name)]
    if len(asked) == len(state.calls):
        options += [
            state.options[call.model]
            for call in state.calls
            if (call.retryable or call.stalled)
            and request.pool.members[call.model].provider.admits(request.key_name, [call.transcript.address])
        ]
    return options


def plan_stage(
    state: RequestState,
    policy: Policy,
    options: Sequence[ModelOption],
    answers: Sequence[Answer] = (),
    budget: float | None = None,
) -> Plan:
    budget = state.ledger.remaining if budget is None else budget
    return policy.next_step(_policy_input(state, options, answers, budget))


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
        fusion_price=partial(_fusion_price, state, options, budget),
        check_price=partial(_check_price, state),
        can_check=partial(_can_check, state),
        min_gain=request.min_gain,
        point=state.point,
        table=state.table,
        seed=request.model_options.get("seed"),
        baseline=request.pool.baseline.name,
        cached_model=None if state.calls else state.cache.model,
        cached_share=min(state.cache.num_tokens / (request.conversation.typical_tokens or 1), 1),
    )


def check_option(state: RequestState, check: PaidSignal, answer: Answer) -> ModelOption:
    """The call that buys that signal."""
    own, cap = state.options[answer.model], check.max_tokens
    likely = own.prompt_tokens + answer.num_tokens + check.question_tokens
    most = own.max_prompt_tokens + tokens.upper_bound(Conversation(check.follow_up(answer.text)))
    return ModelOption(own.model, own.cost, own.forecast, likely, most, cap, cap, own.margin, own.limit)


def _can_check(state: RequestState, model: str) -> bool:
    request = state.request
    is_plain = not request.conversation.is_structured and "logprobs" not in request.model_options
    return is_plain and request.pool.members[model].gives_logprobs


def _check_price(state: RequestState, check: PaidSignal, answer: Answer) -> float | None:
    is_checked = any(call.model == answer.model and call.purpose == check.name for call in state.calls)
    if is_checked or not answer.whole or not _can_check(state, answer.model):
        return None
    option = check_option(state, check, answer)
    return option.expected_price if option.min_price <= state.ledger.remaining else None


def _fusion_price(
    state: RequestState, options: Sequence[ModelOption], budget: float, num_answers: int
) -> float:
    policy, fuser = state.request.policy, state.request.fuser
    if num_answers < 2 or not fuser.writes_text or (fuser.may_pick and policy.staged):
        return 0.0
    price = state.ledger.limit.weigh(fuser.worst_case(state.request.conversation, num_answers))
    shortest = sum(option.min_price for option in options) if policy.asks_everyone else 0.0
    # A fuser that can pick an answer for free does not get to starve the models.
    return 0.0 if fuser.may_pick and price > (budget - shortest) * 0.75 else price


def within_token_quota(state: RequestState, caps: Caps) -> Caps:
    """Calls share the tokens that the request holds of a quota. The last are dropped if too few are left."""
    if state.ledger.limit.max_tokens == math.inf:
        return caps
    left = state.ledger.limit.max_tokens - sum(call.num_tokens for call in state.calls)
    options = list(caps)
    while options and sum(each.num_tokens_for(each.min_tokens) for each in options) > left:
        options.pop()
    spare, fitted = int(left - sum(each.num_tokens_for(each.min_tokens) for each in options)), {}
    for index, option in enumerate(sorted(options, key=lambda each: caps[each] - each.min_tokens)):
        more = min(caps[option] - option.min_tokens, spare // (len(options) - index))
        fitted[option], spare = option.min_tokens + more, spare - more
    return {option: fitted[option] for option in options}


def _baseline_obstacle(state: RequestState) -> str | None:
    """What would stop a call to the baseline now."""
    baseline = state.request.pool.baseline
    option = state.options.get(baseline.name)
    if option is None or any(call.model == option.model for call in state.calls):
        return None
    if not state.admits(option.model):
        return "its worker asked for a pause" if baseline.provider.is_paused else "it is failing"
    wanted = {option: option.expected_tokens}
    if option.fitting_price > state.ledger.remaining or within_token_quota(state, wanted) != wanted:
        return f"the {'quota' if state.ledger.limit.is_rationed else 'budget'} does not pay for its answer"
    is_late = state.must_send or state.stages_left < state.stages_allowed or not state.has_time
    return NO_TIME if is_late else None


def _unhindered_plan(state: RequestState) -> Plan:
    """What the policy would do with every worker up, and no lack of budget or time."""
    if state.stages_allowed < 1:
        return Plan()
    asked, options = {call.model for call in state.calls}, list(state.options.values())
    unasked = [each for each in options if each.model not in asked]
    budget = state.ledger.remaining + sum(each.max_price for each in options)
    given = _policy_input(state, unasked, list(state.answers.values()), budget)
    given.stages_left = state.stages_allowed
    return state.request.policy.choose(given)
