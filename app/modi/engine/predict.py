"""Step 3: forecast each model's answer and pick the operating point. After each stage, score the answers."""

import asyncio
import contextlib
from collections.abc import Mapping
from dataclasses import replace

from modi.engine.prompt_cache import draw_for
from modi.engine.state import RequestState
from modi.request import Target
from modi.routing.options import Forecast
from modi.routing.router import Router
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
        work, obstacle = router.predict(state.request.conversation), "budget"
        # The models must be left at least half of the money and half of the time.
        if ledger.limit.weigh(work.cost) <= state.quote.slack / 2 and ledger.reserve("predictor", work.cost):
            obstacle = "time"
            with contextlib.suppress(TimeoutError):
                async with asyncio.timeout(
                    state.time_left / 2 if router.trained.predictor.is_neural else None
                ):
                    state.prediction = await work.run()
    if not state.prediction.from_router:
        message = f"There was too little {obstacle} for the router, so the pool's priors chose the models."
        return state.warn("router_skipped", message)
    for message in router.warnings:
        state.warn("router_incomplete", message)
    state.table = router.tables.get(ledger.limit.unit) or next(iter(router.tables.values()), None)
    return _revise(state, state.prediction.forecasts)


async def score_answers(state: RequestState) -> None:
    """Only where there is a choice to make: between answers, or whether to go on."""
    request = state.request
    may_go_on = request.may_go_on and not (state.point and state.point.alone)
    if state.live_call or not (len(state.answers) > 1 or (state.answers and may_go_on)):
        return
    for call in state.calls:
        if call.answer and state.answers.get(call.model) is call.answer:
            state.answers[call.model] = await off_loop_if_large(
                len(call.answer.text), read_answer, call.answer, request.pool.config.answer_pattern
            )
    scorer, scores = request.scorer, None
    work = scorer.score(state.prediction, list(state.answers.values())) if scorer else None
    if work and state.ledger.reserve("predictor", work.cost):
        with state.timing("predictor"):
            scores = await work.run()
        _revise(state, scores.revised)
    # An old score cannot be compared with a new answer's forecast, so all are set or none.
    for model, answer in state.answers.items():
        if (score := scores.of_answers.get(model) if scores else None) != answer.score:
            state.answers[model] = replace(answer, score=score)


def record_spend(state: RequestState) -> None:
    """Tells a cost target what the request used. Only hard prompts get later calls, so the first counts."""
    first = next((call.candidate for call in state.calls if call.answer and call.candidate), None)
    if state.targeting and state.targeting.tracker and first:
        used, counts = (
            state.ledger.limit.weigh(state.ledger.used()),
            (first.prompt_tokens, first.completion_tokens),
        )
        state.targeting.record_spend(used, first.model, *counts, state.request.max_tokens)


def _revise(state: RequestState, forecasts: Mapping[str, Forecast]) -> None:
    for model in state.options.keys() & forecasts.keys():
        state.options[model] = state.options[model].with_forecast(forecasts[model])
