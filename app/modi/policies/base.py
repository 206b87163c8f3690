"""What the engine and a policy tell each other. Every amount is in the budget's unit."""

from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, field

from modi.core.answer import Answer
from modi.policies.aim import Aim
from modi.policies.forecast import Prediction
from modi.policies.option import Caps, ModelOption
from modi.policies.playbook import Playbook
from modi.signals.check import Check


@dataclass(frozen=True, slots=True)
class PolicyInput:
    """All that a policy knows when it plans a stage."""

    prediction: Prediction
    options: Sequence[ModelOption]  # those that may be asked now
    budget: float  # what is left, fusion included
    answers: Sequence[Answer] = ()
    stages_left: int = 1  # this one included; the request's limit and its deadline both lower it
    all_options: Sequence[ModelOption] = ()  # with those that have answered or are failing
    fusion_price: Callable[[int], float] = lambda num_answers: 0.0  # to keep back for fusing that many
    check_price: Callable[[Check, Answer], float | None] = lambda check, answer: None  # None: cannot be had
    checkable: Collection[str] = ()  # models whose answers, once given, could be checked
    min_gain: float = 0.0
    aim: Aim | None = None  # from the request's target, which takes the place of `min_gain`
    playbook: Playbook | None = None
    seed: int | None = None


@dataclass(frozen=True, slots=True)
class Plan:
    """One step, which must fit the budget. An empty plan means stop."""

    caps: Caps = field(default_factory=dict)
    checks: Sequence[tuple[Check, Answer]] = ()  # to put to their own models; that takes no stage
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
    saves_for_fusion: bool = True  # it keeps budget back even for a fuser that could pick for free
    takes_target: bool = False
    needs_curve: bool = False  # it does nothing without settings from training
    scores_alone: bool = False  # only the latest answer is scored, on its text alone
