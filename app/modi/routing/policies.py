"""The policies by name, and the simple ones that `auto` is compared with."""

import random

from modi.routing.auto import plan_auto
from modi.routing.knapsack import plan_knapsack
from modi.routing.options import ModelOption
from modi.routing.plan import SINGLE, Plan, Policy, PolicyInput, allot_with_fusion, plan_alone, plan_single

MAX_CHAIN = 3


def plan_all(given: PolicyInput) -> Plan:
    return Plan(allot_with_fusion(given.options, given))


def plan_random(given: PolicyInput) -> Plan:
    """Goes through the models in a random order, and takes each one that still fits."""
    chosen: list[ModelOption] = []
    price = 0.0
    for option in random.Random(given.seed).sample(given.options, len(given.options)):
        if price + option.fitting_price + given.fusion_price(len(chosen) + 1) <= given.budget:
            chosen.append(option)
            price += option.fitting_price
    return Plan(allot_with_fusion(chosen, given)) or plan_single(given)


def plan_frugalgpt(given: PolicyInput) -> Plan:
    """A fixed chain of models, which stops when an answer's score passes that model's threshold.

    Its settings are three models' indices, or -1, and then the thresholds of the first two.
    """
    point, table = given.point, given.table
    if point is None or table is None:
        return plan_single(given)
    chain = [table.models[int(index)] for index in point.settings[:MAX_CHAIN] if index >= 0]
    thresholds = dict(zip(chain, point.settings[MAX_CHAIN:], strict=False))
    if any(each.whole and (each.score or 0) > thresholds.get(each.model, -1) for each in given.answers):
        return Plan()
    asked = [chain.index(each.model) for each in given.answers if each.model in chain]
    options = {each.model: each for each in given.options if each.fitting_price <= given.budget}
    following = next((options[name] for name in chain[max(asked, default=-1) + 1 :] if name in options), None)
    return Plan({following: following.tokens_within(given.budget)}) if following else plan_single(given)


def plan_hybrid_llm(given: PolicyInput) -> Plan:
    """A small model where the predicted gap in quality is under a threshold, and else a large one.

    Its settings are the small model's index, the large one's, and the threshold.
    """
    point, table, forecasts = given.point, given.table, given.prediction.forecasts
    if point is None or table is None:
        return plan_single(given)
    small, large = (table.models[int(index)] for index in point.settings[:2])
    if small not in forecasts or large not in forecasts:
        return plan_single(given)
    gap = forecasts[large].quality - forecasts[small].quality
    return plan_alone(given, small if gap < point.settings[2] else large)


POLICIES = {
    "auto": Policy(plan_auto, staged=True, takes_target=True),
    "knapsack": Policy(plan_knapsack),
    "single": SINGLE,
    "all": Policy(plan_all, asks_everyone=True),
    "random": Policy(plan_random),
    "frugalgpt": Policy(plan_frugalgpt, staged=True, takes_target=True, needs_curve=True, scores_alone=True),
    "hybrid-llm": Policy(plan_hybrid_llm, takes_target=True, needs_curve=True),
}
