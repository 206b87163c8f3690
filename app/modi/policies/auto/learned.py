"""Puts a request to the cascades that training learned."""

from dataclasses import dataclass, field

import numpy as np

from modi.core.answer import Answer
from modi.policies.auto.cascades import NO_STEP, state_features
from modi.policies.auto.fit import chances_of_fit
from modi.policies.base import PolicyInput
from modi.policies.option import ModelOption
from modi.policies.playbook import Playbook
from modi.signals.self_check import SELF_CHECK


@dataclass(frozen=True, slots=True)
class Proposal:
    worth: float = -np.inf  # the expected gain, less the expected price
    now: list[ModelOption] = field(default_factory=list)
    later: list[ModelOption] = field(default_factory=list)  # if the answers leave doubt
    self_checks: list[Answer] = field(default_factory=list)


class Learned:
    def __init__(self, playbook: Playbook, given: PolicyInput) -> None:
        self._playbook, self._given = playbook, given
        index, size = playbook.index, len(playbook.models)
        self._options = {index[each.model]: each for each in given.options if each.model in index}
        self._answers = {
            index[each.model]: each for each in given.answers if each.whole and each.model in index
        }
        checked = [step + size for step, each in self._answers.items() if SELF_CHECK.name in each.signals]
        self._among = playbook.cascades.following(frozenset([*self._answers, *checked]))
        self._steps = playbook.cascades.steps[self._among]
        self._prices = self._step_prices()

    @property
    def is_as_replayed(self) -> bool:
        """Nothing is out of reach, so what the cascades do not try here was not worth it in training."""
        has_everyone = len(self._options) + len(self._answers) == len(self._playbook.models)
        return has_everyone and not np.isnan(self._prices[self._steps[self._steps != NO_STEP]]).any()

    @property
    def next_models(self) -> set[str]:
        """Those that some cascade would ask next."""
        return {self._options[step].model for step in self._steps[:, 0].tolist() if step in self._options}

    def best_price(self) -> float:
        """What the best model would charge for this prompt, as forecast before any answer."""
        playbook, given = self._playbook, self._given
        known = [each for each in given.all_options or given.options if each.model in playbook.index]
        best = [each for each in known if each.model == playbook.models[0] and playbook.cost[0]]
        # Where it cannot be asked, the others' prices tell, by their usual shares of its own.
        price = sum(
            self._price(each, given.prediction.forecasts[each.model].length.mean) for each in best or known
        )
        share = sum(playbook.cost[playbook.index[each.model]] for each in best or known)
        return price / share if share else 0.0

    def propose(self, held: float, rate: float, budgets: tuple[float, float]) -> Proposal:
        """`rate` is the quality that a unit of budget must buy; `budgets` are for one call and for more."""
        cascades, size = self._playbook.cascades, len(self._playbook.models)
        if not self._among or (self._answers and not held):
            return Proposal()
        prices = self._prices
        places = np.where(np.arange(cascades.steps.shape[1]), budgets[1], budgets[0])
        fits = chances_of_fit(self._steps, self._options, np.nan_to_num(prices), places)
        [worth], [steps], [num_now] = cascades.choose(
            self._among, self._features(held), rate * prices[None], self._given.stages_left, fits
        )
        if worth == -np.inf:
            return Proposal()
        if steps[0] >= size:
            return Proposal(worth, self_checks=[self._answers[steps[0] - size]])
        calls = [self._options[step] for step in steps.tolist() if NO_STEP < step < size]
        return Proposal(worth, calls[:num_now], calls[num_now:])

    def _features(self, held: float) -> np.ndarray:
        playbook, forecasts = self._playbook, self._given.prediction.forecasts
        qualities = np.array(
            [forecasts[name].quality if name in forecasts else np.nan for name in playbook.models]
        )
        hope = self._options[min(self._options)].forecast.quality if self._answers and self._options else 0.0
        return state_features(
            np.array([held]), np.array([hope]), np.nan_to_num(qualities - playbook.quality)[None]
        )

    def _step_prices(self) -> np.ndarray:
        size, given = len(self._playbook.models), self._given
        prices, wanted = np.full(2 * size, np.nan), set(self._steps.ravel().tolist())
        for step, option in self._options.items():
            if option.min_price <= given.budget:
                prices[step] = self._price(option, option.forecast.length.mean)
                if step + size in wanted and option.model in given.checkable:
                    prices[step + size] = option.limit.weigh(option.self_check_cost(option.expected_tokens))
        for step, answer in self._answers.items():
            # With no score, nothing would read the self-check either.
            if step + size in wanted and answer.score is not None:
                prices[step + size] = given.check_price(SELF_CHECK, answer)
        return prices

    def _price(self, option: ModelOption, mean_length: float) -> float:
        scale = self._playbook.length_scale[self._playbook.index[option.model]]
        return option.limit.weigh(
            option.cost.of(option.prompt_tokens, min(scale * mean_length, option.max_tokens))
        )
