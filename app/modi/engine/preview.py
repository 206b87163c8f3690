"""What a request would do, for /route."""

from dataclasses import replace

from modi.core.answer import Answer, Usage
from modi.core.cost import FREE
from modi.engine import report
from modi.engine.plan import available, plan_next, plan_stage
from modi.engine.state import RequestState
from modi.reply import ModelForecast, Opening, Route, Spend, Stage


def preview(state: RequestState) -> Route:
    request, mix, stages = state.request, _mix(state), _stages(state)
    models = []
    for option in state.quote.options:
        provider = request.pool.members[option.model].provider
        why_not = "its worker asked for a pause" if provider.is_paused else "its worker is failing"
        models.append(
            ModelForecast(
                model=option.model,
                predicted_quality=state.prediction.forecasts[option.model].quality,
                prompt_tokens=option.prompt_tokens,
                expected_tokens=option.expected_tokens,
                expected_cost=Spend.of(option.cost.of(option.prompt_tokens, option.expected_tokens)),
                skipped=state.quote.skipped.get(option.model)
                or (None if provider.admits(request.key_name) else why_not),
            )
        )
    num_calls = sum(len(stage.calls) for stage in stages)
    return Route(
        **report.accounts(state),
        predictor="router" if state.prediction.from_router else "priors",
        models=models,
        stages=stages,
        mix=mix,
        fusion_cost=Spend.of(
            request.fuser.worst_case(request.conversation, num_calls) if num_calls > 1 else FREE
        ),
    )


def _mix(state: RequestState) -> list[Opening]:
    """Empty unless the target draws between two first stages."""
    if state.targeting is None:
        return []
    (dear, cheap, share), point = state.targeting.mix()
    openings = [
        Opening(share=own, models=[each.model for each in plan_next(replace(state, point=point(end))).caps])
        for end, own in ((dear, share), (cheap, 1 - share))
        if own > 0
    ]
    return openings if openings[0].models != openings[-1].models else []


def _stages(state: RequestState) -> list[Stage]:
    """The first stage, then those that would follow if every answer disagreed with the others."""
    options, budget, plan = available(state), state.ledger.remaining, plan_next(state)
    stages: list[Stage] = []
    answers: list[Answer] = []
    for code, message in plan.warnings.items():
        state.warn(code, message)
    while plan.caps:
        stages.append(report.stage(plan.caps, state.stage, conditional=bool(stages)))
        for option, cap in plan.caps.items():
            num_tokens = min(option.expected_tokens, cap)
            model, quality = option.model, option.forecast.quality
            answers.append(Answer(model, "", Usage(0, num_tokens), final=model, quality=quality))
            budget -= option.price(num_tokens)
        options = [option for option in options if option not in plan.caps]
        state.stage += 1
        if state.stages_left < 1:
            break
        plan = plan_stage(state, state.request.policy, options, answers, budget)
    return stages
