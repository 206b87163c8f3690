"""Step 3: forecast each model's quality and length. After each stage, score the answers and revise that."""

import asyncio
import contextlib
from collections.abc import Mapping
from dataclasses import replace

from modi.engine.state import RequestState
from modi.policies.forecast import Forecast
from modi.runtime.bulk import off_loop_if_large
from modi.signals import read_answer

# Scoring answers that came in at the deadline may run over it by this much.
SCORING_GRACE_S = 0.25


async def predict(state: RequestState) -> None:
    request = state.request
    router = request.router
    if len(request.members) == 1 or (router is None and request.pool.workload_routers):
        return None
    if router is None:
        return state.warn("no_router", "No router is set, so the pool's priors chose the models.")
    with state.timing("predictor"):
        work, obstacle = router.predict(request.conversation), "budget"
        # The models must be left at least half of the money and half of the time.
        if state.ledger.limit.weigh(work.cost) <= state.quote.slack / 2 and state.ledger.reserve(
            "predictor", work.cost
        ):
            obstacle = "time"
            with contextlib.suppress(TimeoutError):
                async with asyncio.timeout(state.time_left / 2):
                    state.prediction = await work.run()
    if not state.prediction.from_router:
        return state.warn(
            "router_skipped",
            f"There was too little {obstacle} for the router, so the pool's priors chose the models.",
        )
    for message in router.warnings:
        state.warn("router_incomplete", message)
    return _revise(state, state.prediction.forecasts)


async def score_answers(state: RequestState) -> None:
    """Only where there is a choice to make: between answers, or whether to go on."""
    request = state.request
    if state.live_call or not (len(state.answers) > 1 or (state.answers and request.may_go_on)):
        return
    for call in state.calls:
        if call.answer and state.answers.get(call.model) is call.answer:
            state.answers[call.model] = await off_loop_if_large(
                len(call.answer.text), read_answer, call.answer, request.pool.config.answer_pattern
            )
    scorer, scores = request.scorer, None
    work = (
        scorer.score(request.conversation, state.prediction, list(state.answers.values())) if scorer else None
    )
    if work and state.ledger.reserve("predictor", work.cost):
        with state.timing("predictor"), contextlib.suppress(TimeoutError):
            async with asyncio.timeout(max(state.time_left, 0) + SCORING_GRACE_S):
                scores = await work.run()
    if scores:
        _revise(state, scores.revised)
    # An old score cannot be compared with a new answer's forecast, so all are set or none.
    for model, answer in state.answers.items():
        if (score := scores.of_answers.get(model) if scores else None) != answer.score:
            state.answers[model] = replace(answer, score=score)


def _revise(state: RequestState, forecasts: Mapping[str, Forecast]) -> None:
    for model in state.options.keys() & forecasts.keys():
        state.options[model] = replace(state.options[model], forecast=forecasts[model])
