"""Policy `auto`: the best expected final answer for its price.

Before every step it weighs the cascades that could follow, and takes the first step of the best one. Where
training learned none, it weighs one call at a time by a rule of thumb.
"""

import math
from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from modi.answers.ranking import log_odds, rank_clusters
from modi.core.answer import Answer
from modi.routing.cascades import NO_STEP, Ask, Check, Continuations, Step, state_features
from modi.routing.options import Caps, ModelOption, allot
from modi.routing.plan import Plan, PolicyInput, plan_alone, plan_single
from modi.routing.table import CascadeTable

# An answer longer than this quantile of its forecast is rarely worth the calls that it would crowd out.
LENGTH_QUANTILE = 0.995
BEST_MODELS_LENGTH_QUANTILE = 0.9998
# Answers that run long tend to be the bad ones, so a cut costs a little less than its chance says.
FIT_POWER = 0.85
# An answer with room for this many standard deviations of its log length is taken to fit.
AMPLE_DEVIATIONS = 3
MAX_SIDE_BY_SIDE = 12
# By the rule of thumb, two answers have the p-norm of their odds: 0.70 and 0.70 give 0.73.
ODDS_NORM = 5.0
MIN_GAIN = 1e-5


class Proposal(NamedTuple):
    worth: float = -math.inf  # the expected gain, less the expected price
    now: Sequence[Step] = ()
    later: Sequence[Step] = ()  # if the answers leave doubt


def plan_auto(given: PolicyInput) -> Plan:
    point = given.point
    whole = [answer for answer in given.answers if answer.whole]
    leading = rank_clusters(whole)[0] if whole else None
    # With no router to read them, answers help each other only by a vote, and priors know no lengths.
    if not given.prediction.from_router and not (leading and leading.answers[0].final is not None):
        return plan_single(given)

    # A lone answer needs no fusion, so it has the whole budget to itself.
    shared = given.budget - given.fusion_price(max(2, len(given.answers) + 1))
    budgets, current = (shared if given.answers else given.budget, shared), leading.chance if leading else 0.0
    state = CascadeState(given.table, given) if given.table else None
    best = _best_proposal(given, state, current, budgets)
    is_blind = bool(point and point.fallback) and _lacks_logprobs(given, whole)
    if leading and best.worth <= 0 and not is_blind:
        return Plan()
    if state and point and point.fallback and (is_blind or not (best.now and state.can_take(best.now))):
        # The measured loss says nothing of other ways, so only the baseline keeps the promise.
        if any(each.model == point.fallback for each in given.options):
            return plan_alone(replace(given, answers=()), point.fallback)
        return plan_auto(replace(given, point=point._replace(fallback=None)))
    if best.now and isinstance(step := best.now[0], Check):
        return Plan(checks=[(step.signal, each) for each in whole if each.model == step.model])
    options = {each.model: each for each in given.options}
    now, later = (
        [options[step.model] for step in steps if isinstance(step, Ask) and step.model in options]
        for steps in (best.now, best.later)
    )
    caps = _caps(now, later, budgets[len(now + later) > 1])
    return Plan(caps, is_last=bool(point) and not (leading or best.later)) or plan_single(given)


def _lacks_logprobs(given: PolicyInput, answers: Sequence[Answer]) -> bool:
    """Whether a worker has stopped giving the log-probabilities by which training judged its text."""
    judged = given.prediction.judged_by_logprobs
    return any(
        each.model in judged and not (each.logprobs or each.signals or each.tool_calls) for each in answers
    )


def _best_proposal(
    given: PolicyInput, state: "CascadeState | None", current: float, budgets: tuple[float, float]
) -> Proposal:
    point, options, best = given.point, given.options, Proposal()
    if point and state:
        gain, price = point.settings[0] * point.cost_scale, state.reference_price
    else:
        gain, price = given.min_gain, max(each.fitting_price for each in given.all_options or options)
    cost_weight = gain / price if price else 0.0  # the quality that a unit of budget must buy
    if state:
        best = state.propose(current, cost_weight, budgets)
        if point and (point.fallback or state.is_as_trained):
            return best
        options = [option for option in options if option.model not in state.next_models]
    trials = [best, _by_rule_of_thumb(options, current, budgets[0], cost_weight, 1)]
    if given.stages_left == 1:
        trials.append(_by_rule_of_thumb(options, current, budgets[1], cost_weight, MAX_SIDE_BY_SIDE))
    return max(trials, key=lambda each: each.worth)


def _caps(now: list[ModelOption], later: list[ModelOption], budget: float) -> Caps:
    """Keeps budget back for the later calls, but not what the answers asked for now are likely to need."""
    if later:
        best = max(now + later, key=lambda option: option.forecast.quality)
        needed = sum(
            each.price_at(BEST_MODELS_LENGTH_QUANTILE if each is best else LENGTH_QUANTILE) for each in now
        )
        budget = min(budget, max(budget - sum(each.price_at(LENGTH_QUANTILE) for each in later), needed))
    caps: Caps = {}
    while now and not (caps := allot(now, budget)):
        now = now[:-1]
    return caps


class CascadeState:
    """A request as the trained cascades see it: the steps that are done, and the prices of the next."""

    def __init__(self, table: CascadeTable, given: PolicyInput) -> None:
        self._table, self._given = table, given
        self._options = {each.model: each for each in given.options if each.model in table.index}
        # Under a target it goes on past an unusable answer, as in training. Otherwise it begins anew.
        self._answers = {
            each.model: each
            for each in given.answers
            if each.model in table.index and (each.whole or given.point)
        }
        self._next = table.cascades.after(table.steps_behind(self._answers.values()), given.stages_left)
        self.reference_price = self._reference_price()
        self._prices = {n: self._price(table.steps[n]) for n in self._next.used_steps} if self._next else {}

    @property
    def is_as_trained(self) -> bool:
        """Nothing is out of reach, so what the cascades do not try here was not worth it in training."""
        has_everyone = len(self._options) + len(self._answers) == len(self._table.models)
        is_answered = not self._answers or any(each.whole for each in self._answers.values())
        return has_everyone and is_answered and None not in self._prices.values()

    @property
    def next_models(self) -> set[str]:
        """Those that some cascade would ask next."""
        firsts = [self._table.steps[number] for number in self._next.steps[:, 0]] if self._next else []
        return {step.model for step in firsts if isinstance(step, Ask)}

    def can_take(self, steps: Sequence[Step]) -> bool:
        unknown = self._given.prediction.unknown
        return all(step.model not in unknown and self._price(step) is not None for step in steps)

    def propose(self, current: float, cost_weight: float, budgets: tuple[float, float]) -> Proposal:
        """The continuation that is worth most. `budgets` are for one call, and for several."""
        table, point, prices = self._table, self._given.point, np.full(len(self._table.steps), np.nan)
        if self._next is None:
            return Proposal()
        for number, price in self._prices.items():
            if price is None and point and point.fallback:
                # It must choose as it did in training, even a step that then cannot be taken.
                price = self.reference_price * table.cost[number % len(table.models)]
            prices[number] = price
        fits = self._chances_of_fit(self._next, prices, budgets)
        [worths] = self._next.worth(self._features(current), cost_weight * prices[None], fits)
        if worths[best := worths.argmax()] == -math.inf:
            return Proposal()
        steps = [table.steps[number] for number in self._next.steps[best].tolist() if number != NO_STEP]
        return Proposal(
            float(worths[best]), steps[: self._next.num_now[best]], steps[self._next.num_now[best] :]
        )

    def _features(self, current: float) -> np.ndarray:
        table, prediction = self._table, self._given.prediction
        forecasts = [
            0.0
            if name in prediction.unknown or name not in prediction.forecasts
            else prediction.forecasts[name].quality - mean
            for name, mean in zip(table.models, table.quality.tolist(), strict=True)
        ]
        first = next((self._options[name] for name in table.models if name in self._options), None)
        expected = first.forecast.quality if first and current else 0.0
        return state_features(np.array([current]), np.array([expected]), np.array([forecasts]))

    def _reference_price(self) -> float:
        """What the table's first model would charge for this prompt, as forecast before any answer."""
        table, given = self._table, self._given
        options, first = given.all_options or given.options, table.models[0] if table.cost[0] else None
        # Where it cannot be asked, the others' prices tell, by their usual shares of its own.
        price = share = 0.0
        for each in [each for each in options if each.model == first] or options:
            if each.model in table.index:
                price += self._call_price(each, given.prediction.forecasts[each.model].length.mean)
                share += table.cost.item(table.index[each.model])
        return price / share if share else 0.0

    def _price(self, step: Step) -> float | None:
        """None if it cannot be taken."""
        given = self._given
        if isinstance(step, Check) and (answer := self._answers.get(step.model)):
            # With no score, nothing would read the check either.
            return None if answer.score is None else given.check_price(step.signal, answer)
        option = self._options.get(step.model)
        if option is None or option.min_price > given.budget:
            return None
        if isinstance(step, Ask):
            return self._call_price(option, option.forecast.length.mean)
        if not given.can_check(step.model):
            return None
        return option.likely_price(
            step.signal.max_tokens, option.expected_tokens + step.signal.question_tokens
        )

    def _call_price(self, option: ModelOption, mean_length: float) -> float:
        return option.likely_price(min(self._table.mean_length(option.model, mean_length), option.max_tokens))

    def _chances_of_fit(
        self, ways: Continuations, prices: np.ndarray, budgets: tuple[float, float]
    ) -> np.ndarray | float:
        """The chance that the budget lets each answer finish: continuations x places."""
        steps = self._table.steps
        asks = {n: self._options.get(steps[n].model) for n in ways.used_steps if isinstance(steps[n], Ask)}
        asked = {number: option for number, option in asks.items() if option}
        rooms = {n: each.forecast.length.deviations(each.max_tokens) for n, each in asked.items()}
        is_ample = sum([each.max_price for each in asked.values()]) < budgets[1]
        if is_ample and min(rooms.values(), default=math.inf) > AMPLE_DEVIATIONS:
            return 1.0
        # For each step: the price of its prompt, that of its median answer, their spread, and its own room.
        by_step = np.zeros((len(steps), 4))
        by_step[:, 0], by_step[:, 3] = np.nan_to_num(prices), math.inf
        for number, option in asked.items():
            length, prompt = option.forecast.length, option.price(0)
            answer = option.price(length.median) - prompt
            by_step[number] = prompt, answer, answer * length.sigma, rooms[number]
        prompts, answers, spread = np.moveaxis(by_step[ways.steps, :3].cumsum(1), -1, 0) + 1e-300
        places = np.arange(ways.steps.shape[1])
        # Answers to one prompt run long or short together, so their total is log-normal too.
        with np.errstate(all="ignore"):
            shared = np.log((np.where(places, budgets[1], budgets[0]) - prompts) / answers) * answers / spread
        deviations = np.minimum(np.fmax(shared, -9), by_step[ways.steps, 3]).clip(-9, 9)
        # The normal distribution, to within 0.001.
        chances: np.ndarray = (1 + np.exp(-1.5976 * deviations - 0.0706 * deviations**3)) ** -FIT_POWER
        # Answers asked for side by side fit together or not at all.
        return np.take_along_axis(chances, np.maximum(places, ways.num_now[:, None] - 1), 1)


def _by_rule_of_thumb(
    options: Sequence[ModelOption], current: float, budget: float, cost_weight: float, max_calls: int
) -> Proposal:
    """Calls to make side by side, chosen greedily on their forecasts."""
    chosen: list[ModelOption] = []
    total = 0.0

    def worth(option: ModelOption) -> float:
        fit = math.pow(option.forecast.length.chance_within(option.tokens_within(budget)), FIT_POWER)
        gain = _together(current, option.forecast.quality) - current
        return fit * gain - cost_weight * min(option.expected_price, budget)

    while len(chosen) < max_calls:
        worths = {each: worth(each) for each in options if each not in chosen and each.min_price <= budget}
        best = max(worths, key=worths.__getitem__, default=None)
        if best is None or (current and worths[best] <= MIN_GAIN):
            break
        chosen.append(best)
        total, current = total + worths[best], _together(current, best.forecast.quality)
        budget -= best.price_at(0.95)
    return Proposal(total, [Ask(each.model) for each in chosen]) if chosen else Proposal()


def _together(current: float, quality: float) -> float:
    """The expected quality of the final answer, when one of that `quality` joins the `current` one."""
    if not current:
        return quality
    odds = log_odds(current), log_odds(quality)
    joint = max(odds) + math.log1p(math.exp(-ODDS_NORM * abs(odds[0] - odds[1]))) / ODDS_NORM
    return current + (1 / (1 + math.exp(-joint)) - 1 / (1 + math.exp(-odds[0])))
