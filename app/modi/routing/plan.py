"""What the engine and a policy tell each other, and the one-model plans that every policy falls back on."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from itertools import groupby

from modi.core.answer import Answer
from modi.routing.options import Caps, ModelOption, Prediction, allot, cap_leaving_room
from modi.routing.table import CascadeTable, OperatingPoint
from modi.signals.paid import PaidSignal

MIN_CHANCE_OF_FIT = 0.1
# With the whole prompt cached, another model must gain this much quality, or save this share of the price.
MIN_QUALITY_GAIN = 0.05
MIN_SAVING = 0.25


@dataclass(slots=True)
class PolicyInput:
    """All that a policy knows when it plans a stage. Every amount is in the budget's unit."""

    prediction: Prediction
    options: Sequence[ModelOption]  # those that may be asked now
    budget: float  # what is left, fusion included
    answers: Sequence[Answer] = ()
    stages_left: int = 1  # this one included; the request's limit and its deadline both lower it
    all_options: Sequence[ModelOption] = ()  # with those that have answered or are failing
    fusion_price: Callable[[int], float] = lambda num_answers: 0.0  # to keep back for fusing that many
    check_price: Callable[[PaidSignal, Answer], float | None] = lambda signal, answer: None  # if on offer
    can_check: Callable[[str], bool] = lambda model: False  # once that model has answered
    min_gain: float = 0.0
    point: OperatingPoint | None = None  # from the request's target, which takes the place of `min_gain`
    table: CascadeTable | None = None
    seed: int | None = None
    baseline: str | None = None
    cached_model: str | None = None  # before any call: the one that answered the last turn
    cached_share: float = 0.0  # of the prompt, which that model has read


@dataclass(slots=True)
class Plan:
    """One step, which must fit the budget. An empty plan means stop."""

    caps: Caps = field(default_factory=dict)
    checks: Sequence[tuple[PaidSignal, Answer]] = ()  # to put to their own models; that takes no stage
    is_last: bool = False  # no step will follow, so a lone call may be streamed
    warnings: Mapping[str, str] = field(default_factory=dict)  # by code

    def __bool__(self) -> bool:
        return bool(self.caps or self.checks)


@dataclass(frozen=True, slots=True)
class Policy:
    """A way to plan, and the traits by which the engine treats it."""

    plan: Callable[[PolicyInput], Plan]
    staged: bool = False  # it reads the answers and may plan again
    asks_everyone: bool = False  # the budget must pay for every model
    takes_target: bool = False
    needs_curve: bool = False  # it does nothing without settings from training
    scores_alone: bool = False  # only the latest answer is scored, on its text alone

    def choose(self, given: PolicyInput) -> Plan:
        """Its own plan, unless the choice is made already."""
        if len(given.options) == 1 and not given.answers:
            return plan_single(given)
        return plan_alone(given, given.point.alone) if given.point and given.point.alone else self.plan(given)

    def next_step(self, given: PolicyInput) -> Plan:
        """Its plan, with regard for the prompt cache, and with room for a fallback beside a lone call."""
        if not given.options:
            return Plan()
        plan = self.choose(given)
        if len(plan.caps) != 1 or given.answers:
            return plan
        [(option, cap)] = plan.caps.items()
        if self.staged and (cached := _worth_staying_with(given, option)):
            is_last = plan.is_last or bool(given.point and cached.model == given.baseline)
            return Plan(allot([cached], given.budget), is_last=is_last)
        others = [each for each in given.options if each is not option]
        plan.caps[option] = cap_leaving_room(option, cap, others, given.budget, given.prediction.from_router)
        return plan


def _worth_staying_with(given: PolicyInput, planned: ModelOption) -> ModelOption | None:
    """The model of the conversation's last turn, unless the planned one is worth the lost cache."""
    held = next((each for each in given.options if each.model == given.cached_model), None)
    # A cache is no reason to keep a conversation from the baseline.
    if held is None or planned.model in (held.model, given.baseline) or held.fitting_price > given.budget:
        return None
    share, cached_tokens = given.cached_share, given.cached_share * held.prompt_tokens
    price = held.limit.weigh(held.cost.of(held.prompt_tokens, held.expected_tokens, cached_tokens))
    point, planned_price, margin = given.point, planned.expected_price, MIN_QUALITY_GAIN * share
    if point and held.model == given.baseline:
        planned_price = max(planned_price, point.cost * held.expected_price)  # later steps count too
    elif point and point.fallback:
        margin = 0.0  # the promise leaves no quality to give up for a cache
    is_better = planned.forecast.quality - held.forecast.quality > margin
    return None if is_better or planned_price < price * (1 - MIN_SAVING * share) else held


def allot_with_fusion(options: Sequence[ModelOption], given: PolicyInput) -> Caps:
    return allot(options, given.budget - given.fusion_price(len(options)))


def plan_single(given: PolicyInput) -> Plan:
    """The best model whose expected answer fits; failing that, the one likeliest to finish."""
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
    return Plan(plan_single(given).caps, is_last=True)


def _after_cut(given: PolicyInput) -> Plan:
    """If the budget cut the only answer, the best model that it lets write more."""
    cut, *others = given.answers
    allowed = next((each.max_tokens for each in given.all_options if each.model == cut.model), 0)
    if others or cut.whole or cut.num_tokens >= allowed:
        return Plan()
    longer = [each for each in given.options if each.tokens_within(given.budget) > cut.num_tokens]
    return Plan(plan_single(replace(given, options=longer, answers=())).caps, is_last=True)


def _quality(option: ModelOption) -> float:
    return option.forecast.quality


SINGLE = Policy(plan_single)
