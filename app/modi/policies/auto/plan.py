"""Policy `auto`: the best expected final answer for its price.

Before every stage it weighs the cascades that could follow, and takes the first step of the best one.
"""

import math

from modi.answers.ranking import rank_clusters
from modi.policies.allot import allot
from modi.policies.auto.learned import Learned, Proposal
from modi.policies.auto.one_step import best_calls
from modi.policies.base import Plan, Policy, PolicyInput
from modi.policies.option import Caps
from modi.policies.single import plan_alone, plan_single
from modi.signals.self_check import SELF_CHECK

# An answer longer than this quantile of its forecast is rarely worth the calls that it would crowd out.
PATIENCE = 0.995
LEADER_PATIENCE = 0.9998
MAX_SIDE_BY_SIDE = 12


def plan_auto(given: PolicyInput) -> Plan:
    if given.aim and given.aim.alone:
        return plan_alone(given, given.aim.alone)
    whole = [answer for answer in given.answers if answer.whole]
    leading = rank_clusters(whole)[0] if whole else None
    # With no router to read them, answers help each other only by a vote, and priors know no lengths.
    if not given.prediction.from_router and not (leading and leading.answers[0].final is not None):
        return plan_single(given)

    # A lone answer needs no fusion, so it has the whole budget to itself.
    shared = given.budget - given.fusion_price(max(2, len(given.answers) + 1))
    budgets = shared if given.answers else given.budget, shared
    best = _best_proposal(given, leading.chance if leading else 0.0, budgets)
    if leading and best.worth <= 0:
        return Plan()
    if best.self_checks:
        return Plan(checks=[(SELF_CHECK, answer) for answer in best.self_checks])
    is_last = bool(given.aim) and not (leading or best.later)
    return Plan(_caps(best, budgets[len(best.now + best.later) > 1]), is_last=is_last) or plan_single(given)


def _best_proposal(given: PolicyInput, held: float, budgets: tuple[float, float]) -> Proposal:
    options, playbook = given.options, given.playbook
    learned, best = Learned(playbook, given) if playbook else None, Proposal()
    rate = _rate(given, learned)
    if learned:
        best = learned.propose(held, rate, budgets)
        if given.aim and learned.is_as_replayed:
            return best
        covered = learned.next_models
        options = [option for option in options if option.model not in covered]
    trials = [best_calls(options, held, budgets[0], rate, 1)]
    if given.stages_left == 1:
        trials.append(best_calls(options, held, budgets[1], rate, MAX_SIDE_BY_SIDE))
    return max([best, *(Proposal(*each) for each in trials if each[1])], key=lambda each: each.worth)


def _rate(given: PolicyInput, learned: Learned | None) -> float:
    """The quality that a unit of budget must buy."""
    if given.aim and learned:
        gain, price = given.aim.settings[0] * given.aim.dearness, learned.best_price()
    else:
        gain, price = given.min_gain, max(each.fitting_price for each in given.all_options or given.options)
    return gain / price if price else 0.0


def _caps(proposal: Proposal, budget: float) -> Caps:
    """Keeps budget back for the later calls, but not what the answers asked for now are likely to need."""
    now, later = list(proposal.now), proposal.later
    if later:
        leader = max(now + later, key=lambda option: option.forecast.quality)
        needed = math.fsum(each.price_at(LEADER_PATIENCE if each is leader else PATIENCE) for each in now)
        budget = min(budget, max(budget - math.fsum(each.price_at(PATIENCE) for each in later), needed))
    caps: Caps = {}
    while now and not (caps := allot(now, budget)):
        now.pop()
    return caps


AUTO = Policy(plan_auto, staged=True, saves_for_fusion=False, takes_target=True)
