"""Turns budgets into a hard limit, and refuses a request that nothing can answer within it."""

import decimal
from collections.abc import Sequence

from modi.core.cost import FREE, Cost, Unit, total
from modi.core.ledger import HEADROOM, Limit
from modi.engine.resolve import ResolvedRequest
from modi.errors import BudgetTooSmallError
from modi.providers import tokens
from modi.request import Budget
from modi.routing.options import ModelOption

_ROUND_UP = decimal.Context(prec=3, rounding=decimal.ROUND_CEILING)


def named_limit(request: ResolvedRequest) -> Limit | None:
    """The request's budget and its key's maximum together; None if there is neither."""
    limit = None
    for budget in filter(None, (request.budget, request.max_budget)):
        unit, amount = _absolute(budget, request)
        limit = limit.tightened(unit, amount) if limit else Limit(unit, amount)
    return limit


def default_limit(request: ResolvedRequest, options: Sequence[ModelOption], ceiling: Limit | None) -> Limit:
    """In the unit of `ceiling`, the key's maximum; with none, in money if every model has a price."""
    cost = ample_cost(request, options)
    if ceiling:
        return ceiling.tightened(ceiling.unit, getattr(cost, ceiling.unit) or ceiling.amount)
    if cost.usd and all(request.pool.members[option.model].config.usd_per_million for option in options):
        return Limit("usd", cost.usd)
    if cost.usd and not all(option.cost.params for option in options):
        # Some models have no price and some no size, so both units are capped, and each call fills both.
        return Limit("flops", 2 * cost.flops or 1.0, 2 * cost.usd)
    return Limit("flops", cost.flops or 1.0)


def ample_cost(request: ResolvedRequest, options: Sequence[ModelOption]) -> Cost:
    """A whole answer from every model and a second from the dearest, so that any can be a fallback."""
    costs = [option.max_cost for option in options]
    fusion = request.fuser.worst_case(request.conversation, len(costs)) if len(costs) > 1 else FREE
    flops, usd = total([*costs, Cost(*map(max, zip(*costs, strict=True))), fusion])
    return Cost(flops * HEADROOM, usd * HEADROOM)


def slack(request: ResolvedRequest, options: Sequence[ModelOption], limit: Limit) -> float:
    """What the limit leaves after the cheapest way to answer. Refuses the request if that is nothing."""
    costs = cheapest_way(request, options, limit)
    left = limit.spendable - sum(map(limit.weigh, costs))
    if left < 0:
        raise _too_small(total(costs), limit, request)
    return left


def cheapest_way(request: ResolvedRequest, options: Sequence[ModelOption], limit: Limit) -> list[Cost]:
    """What each of its calls reserves."""
    if not request.policy.asks_everyone:
        return [min([each.min_cost for each in options], key=limit.weigh)]
    members = request.pool.members
    asked = [each for each in options if members[each.model].provider.admits(request.key_name)] or options
    costs = [each.min_cost for each in asked]
    if len(costs) > 1 and not request.fuser.may_pick:
        costs.append(request.fuser.worst_case(request.conversation, len(costs)))
    return costs


def full_flops(request: ResolvedRequest) -> float:
    """Fraction 1. It rests on the text and the pool file, so that health and retraining cannot move it."""
    pool, prompt = request.pool, tokens.surely_read(request.conversation)
    writer = pool.writing_fuser if len(pool.members) > 1 else None
    flops = writer.worst_case(prompt, len(pool.members)).flops if writer else 0.0
    for member in pool.members.values():
        # A model that cannot count reserves on the upper bound, and fraction 1 must still pay for it.
        prompt_tokens = prompt.typical_tokens if member.provider.counts_tokens else tokens.upper_bound(prompt)
        flops += member.cost.of(prompt_tokens, pool.config.nominal_answer_tokens).flops
    return flops or 1.0


def rounded_up(amount: float) -> float:
    return float(_ROUND_UP.create_decimal(amount * HEADROOM))


def is_over_key_maximum(cost: Cost, request: ResolvedRequest) -> bool:
    if request.max_budget is None:
        return False
    unit, amount = _absolute(request.max_budget, request)
    return bool(getattr(cost, unit) * HEADROOM > amount)


def _too_small(least: Cost, limit: Limit, request: ResolvedRequest) -> BudgetTooSmallError:
    unit, amount = limit.unit, limit.amount
    if getattr(least, _other(unit)) / limit.other_amount > getattr(least, unit) / amount:
        unit, amount = _other(unit), limit.other_amount
    minimum = rounded_up(getattr(least, unit))
    details: dict[str, float] = {}
    advice = f"raise the budget to at least {minimum:g} {unit}"
    if unit == "flops":
        details["minimum_fraction"] = rounded_up(minimum / full_flops(request))
        advice += f" (fraction {details['minimum_fraction']:g})"
    if is_over_key_maximum(least, request):
        advice = f"it needs {minimum:g} {unit}, which is over this API key's max_budget"
    needed = (
        "a shortest answer from every model"
        if request.policy.asks_everyone
        else "any model's shortest answer"
    )
    message = f"budget: {amount:g} {unit} does not pay for {needed}; {advice}."
    return BudgetTooSmallError(message, unit=unit, minimum=minimum, **details)


def _absolute(budget: Budget, request: ResolvedRequest) -> tuple[Unit, float]:
    if budget.fraction:
        return "flops", budget.fraction * full_flops(request)
    return ("flops", budget.flops) if budget.flops else ("usd", budget.usd or 0.0)


def _other(unit: Unit) -> Unit:
    return "usd" if unit == "flops" else "flops"
