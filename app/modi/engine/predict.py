"""Step 3: forecast each model's answer and pick the operating point. After each stage, score the answers."""

import asyncio
import contextlib
from collections.abc import Mapping
from dataclasses import replace

from modi.engine.prompt_cache import draw_for
from modi.engine.state import RequestState
from modi.request import Target
from modi.routing.options import Forecast
from modi.routing.router import Router, Scores
from modi.routing.table import OperatingPoint
from modi.routing.targets import Targeting
from modi.runtime.threads import off_loop_if_large
from modi.signals import read_answer


async def predict(state: RequestState) -> None:
    request = state.request
    if len(request.members) == 1:
        return
    if request.router:
        await _forecast(state, request.router)
    elif not request.pool.workload_routers:
        state.warn("no_router", "No router is set, so the pool's priors chose the models.")
    if request.target:
        _meet_target(state, request.target)
    elif state.table and request.policy.needs_curve:
        dearest = state.table.curve(request.policy_name, request.max_stages).settings[-1]
        state.point = OperatingPoint(settings=tuple(dearest))


def _meet_target(state: RequestState, target: Target) -> None:
    request, pool, limit = state.request, state.request.pool, state.ledger.limit
    traffic = request.key_name, request.policy_name, limit.unit
    tracker = pool.spend_trackers.of((*traffic, f"{target.cost:.2g}")) if target.cost else None
    state.targeting = Targeting(
        target,
        request.policy_name,
        request.max_stages,
        request.one_model,
        tracker,
        request.conversation,
        state.prediction,
        state.table,
        state.options,
        {name: member.cost for name, member in pool.members.items()},
        limit,
        pool.baseline.name,
        bool(pool.config.baseline_model),
    )
    blend, point = state.targeting.mix()
    if blend.dear_share == 1:
        state.point = point(blend.dear)
    else:
        draw = tracker.draw() if tracker else state.cache.draw or draw_for(request.conversation)
        state.point = point(blend.pick(draw))
    if target.cost and target.cost < (least := state.targeting.least_cost):
        message = f"The cheapest plan costs about {least:.2g} of the baseline, which is over the target."
        state.warn("target_unreachable", message)
    if target.quality_loss and request.options.target and not (request.router or pool.workload_routers):
        state.warn("target_needs_router", "With no router no loss is measured, so the baseline answers.")


async def _forecast(state: RequestState, router: Router) -> None:
    ledger = state.ledger
    with state.timing("predictor"):
        routed, obstacle = router.read(state.request.conversation), "budget"
        # The models must be left at least half of the money and half of the time.
        cost = routed.prediction_cost
        if ledger.limit.weigh(cost) <= state.quote.slack / 2 and ledger.reserve("predictor", cost):
            obstacle = "time"
            if router.is_neural:
                # Not `wait_for`, which in Python 3.11 swallows a hang-up that comes as the work ends.
                with contextlib.suppress(TimeoutError):
                    async with asyncio.timeout(state.time_left / 2):
                        state.prediction = await routed.predict()
            else:
                state.prediction = await routed.predict()
    if not state.prediction.from_router:
        message = f"There was too little {obstacle} for the router, so the pool's priors chose the models."
        return state.warn("router_skipped", message)
    for message in router.warnings:
        state.warn("router_incomplete", message)
    state.routed = routed
    state.table = router.tables.get(ledger.limit.unit) or next(iter(router.tables.values()), None)
    return _revise(state, state.prediction.forecasts)


async def score_answers(state: RequestState) -> None:
    """Only where there is a choice to make: between answers, or whether to go on."""
    request, answers = state.request, list(state.answers.values())
    if state.live_call or not (len(answers) > 1 or (answers and state.may_go_on)):
        return
    for answer in answers[state.num_answers_read :]:
        await off_loop_if_large(len(answer.text), read_answer, answer, request.pool.config.answer_pattern)
    state.num_answers_read = len(answers)
    scored, scores = answers, Scores()
    if request.policy.scores_alone:
        scored = [replace(answer, signals={}) for answer in answers if answer.whole][-1:]
    if state.routed and scored and state.ledger.reserve("predictor", state.routed.scoring_cost):
        with state.timing("predictor"):
            scores = await state.routed.score(scored)
    if request.policy.scores_alone and scores.of_answers:
        scores = Scores(dict.fromkeys(state.answers, 0.0) | dict(scores.of_answers))
    _revise(state, scores.revised)
    # An old score cannot be compared with a new answer's forecast, so all are set or none.
    for answer in answers:
        answer.score = scores.of_answers.get(answer.model)


def record_spend(state: RequestState) -> None:
    """Tells a cost target what the request used. Only hard prompts get later calls, so the first counts."""
    first = next((call.answer for call in state.calls if call.answer), None)
    if state.targeting and first:
        state.targeting.record_spend(state.ledger, first, state.request.max_tokens)


def _revise(state: RequestState, forecasts: Mapping[str, Forecast]) -> None:
    for model, option in state.options.items():
        option.forecast = forecasts.get(model, option.forecast)
