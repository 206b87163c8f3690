"""After the forecast: turn the request's target into an aim. At its end: tell the pacer what it cost."""

from collections.abc import Mapping

from modi.budget.pace import Pacer
from modi.engine.state import RequestState
from modi.policies.aim import Aim, Single, cheapest_within_loss, drawn_from_mix
from modi.policies.curve import ALONE
from modi.policies.playbook import Playbook, dearness
from modi.pool import PoolModel
from modi.request import Target
from modi.router.manifest import fingerprint


def take_aim(state: RequestState) -> None:
    request, target = state.request, state.request.target
    router, baseline = request.router, request.pool.baseline.name
    if router and state.prediction.from_router:
        playbooks = router.playbooks
        state.playbook = playbooks.get(state.ledger.limit.unit) or next(iter(playbooks.values()), None)
    playbook = state.playbook
    if len(request.members) == 1:
        return
    if target and target.cost is None and router and router.changed:
        state.aim = Aim(alone=baseline)  # the measured losses are another model's
    elif target and playbook and baseline in playbook.index:
        state.aim = _on_curve(state, target, playbook)
    elif target:
        state.aim = Aim(alone=_one_model(state, target))
    elif playbook and request.policy.needs_curve:
        state.aim = Aim(settings=tuple(playbook.curve(request.policy_name, request.max_stages).settings[-1]))


def keep_pace(state: RequestState) -> None:
    """The baseline's answer is taken to be as long, for its forecast, as the first one: later ones are
    asked only where a prompt proves hard."""
    target, baseline = state.request.target, state.request.pool.baseline
    first = next((call.candidate for call in state.calls if call.answer and call.candidate), None)
    if state.aim is None or target is None or target.cost is None or first is None:
        return
    num_tokens = first.completion_tokens * _length(state, baseline.name) / _length(state, first.model)
    num_tokens = min(num_tokens, state.request.max_tokens or num_tokens)
    allowance = target.cost * _price(state, baseline, first.prompt_tokens, num_tokens)
    _pacer(state, target.cost).record(state.ledger.limit.weigh(state.ledger.used()), allowance)


def _on_curve(state: RequestState, target: Target, playbook: Playbook) -> Aim:
    request, baseline = state.request, state.request.pool.baseline.name
    curve = playbook.curve(request.policy_name, request.max_stages)
    if target.cost:
        pacer = _pacer(state, target.cost)
        point = playbook.within_cost(curve, target.cost, pacer.correction, baseline).pick(pacer.draw())
    else:
        # Drawn from the prompt, so that asking again, or asking /route first, gives the same plan.
        draw = fingerprint(request.conversation.text) / 2**64
        point = playbook.within_loss(curve, target.quality_loss or 0.0, baseline).pick(draw)
    if point == ALONE:
        return Aim(alone=baseline)
    settings, best = curve.settings[point], request.pool.members.get(playbook.models[0])
    if best is None:
        return Aim(settings=tuple(settings))
    cost = best.cost.of(request.conversation.typical_tokens, _length(state, best.name))
    return Aim(None, tuple(settings), float(dearness(getattr(cost, playbook.unit), playbook.typical_cost)))


def _one_model(state: RequestState, target: Target) -> str:
    """With no curve there are only the forecasts to go by, and priors are no ground for risking quality."""
    pool, prediction = state.request.pool, state.prediction
    if target.cost is None and not prediction.from_router:
        return pool.config.baseline_model or max(
            state.options, key=lambda name: prediction.forecasts[name].quality
        )
    singles, baseline = _singles(state), pool.baseline.name
    if target.cost is None:
        best = pool.config.baseline_model or max(singles, key=lambda name: singles[name].quality)
        loss = (target.quality_loss or 0.0) - prediction.error
        return cheapest_within_loss(singles, best, loss) if best in singles else best
    pacer, prompt_tokens = _pacer(state, target.cost), next(iter(state.options.values())).prompt_tokens
    alone = _price(state, pool.baseline, prompt_tokens, _length(state, baseline))
    return drawn_from_mix(singles, target.cost * pacer.correction * alone, pacer.draw())


def _singles(state: RequestState) -> Mapping[str, Single]:
    members = state.request.pool.members
    return {
        name: Single(
            _price(state, members[name], each.prompt_tokens, _length(state, name)), each.forecast.quality
        )
        for name, each in state.options.items()
    }


def _length(state: RequestState, model: str) -> float:
    mean, playbook = state.prediction.forecasts[model].length.mean, state.playbook
    return (
        mean * playbook.length_scale[playbook.index[model]] if playbook and model in playbook.index else mean
    )


def _price(state: RequestState, member: PoolModel, prompt_tokens: float, num_tokens: float) -> float:
    return state.ledger.limit.weigh(member.cost.of(prompt_tokens, num_tokens))


def _pacer(state: RequestState, cost: float) -> Pacer:
    request, share = state.request, f"{cost:.2g}"
    return request.pool.pacers.of((request.key_name, request.policy_name, state.ledger.limit.unit, share))
