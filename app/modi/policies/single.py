"""Policy `single`: the best model whose expected answer fits; failing that, the one likeliest to finish."""

from dataclasses import replace
from itertools import groupby

from modi.policies.allot import allot
from modi.policies.base import Plan, Policy, PolicyInput
from modi.policies.option import ModelOption

MIN_CHANCE_OF_FIT = 0.1


def plan_single(given: PolicyInput) -> Plan:
    if given.answers:
        return Plan()
    budget = given.budget
    by_quality = sorted(given.options, key=_quality, reverse=True)
    for _, equals in groupby(by_quality, key=_quality):
        if (best := min(equals, key=lambda option: option.fitting_price)).fitting_price <= budget:
            return Plan(allot([best], budget))

    def worth(option: ModelOption) -> float:
        return option.forecast.quality * option.forecast.length.chance_within(option.tokens_within(budget))

    affordable = [option for option in given.options if option.min_price <= budget]
    return Plan(allot(sorted(affordable, key=worth)[-1:], budget))


def plan_alone(given: PolicyInput, model: str) -> Plan:
    """That model wherever the budget gives it a chance, and another only if it cannot give a whole answer."""
    if given.answers:
        return _after_cut(given)
    option = next((each for each in given.options if each.model == model), None)
    if option and option.fitting_price <= given.budget:
        return Plan(allot([option], given.budget), is_last=True)
    # Its answer may be shorter than expected, so it is asked, with enough kept back for a cheaper model's.
    kept = min((each.price_at(0.95) for each in given.options if each is not option), default=0.0)
    caps = allot([option], given.budget - kept) if option else {}
    for each, cap in caps.items():
        if not given.prediction.from_router or each.forecast.length.chance_within(cap) >= MIN_CHANCE_OF_FIT:
            return Plan(caps)
    return replace(plan_single(given), is_last=True)


def _after_cut(given: PolicyInput) -> Plan:
    """If the budget cut the only answer, the best model that it lets write more."""
    cut, *others = given.answers
    allowed = next((each.max_tokens for each in given.all_options if each.model == cut.model), 0)
    if others or cut.whole or cut.num_tokens >= allowed:
        return Plan()
    longer = [each for each in given.options if each.tokens_within(given.budget) > cut.num_tokens]
    return replace(plan_single(replace(given, options=longer, answers=())), is_last=True)


def _quality(option: ModelOption) -> float:
    return option.forecast.quality


SINGLE = Policy(plan_single)
