"""What the engine asks of a router and of an answer scorer. Both return values; the engine bills them."""

from collections.abc import Awaitable, Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Generic, Protocol, TypeVar

from modi.budget.cost import Cost, Unit
from modi.core.answer import Answer
from modi.core.conversation import Conversation
from modi.policies.forecast import Forecast, Prediction
from modi.policies.playbook import Playbook

Result = TypeVar("Result")


@dataclass(frozen=True, slots=True)
class Work(Generic[Result]):
    """Priced and not begun. The engine runs it only if the budget pays."""

    cost: Cost
    run: Callable[[], Awaitable[Result]]


@dataclass(frozen=True, slots=True)
class Scores:
    of_answers: Mapping[str, float] = field(default_factory=dict)  # by model, from 0 to 1
    revised: Mapping[str, Forecast] = field(default_factory=dict)  # for models that have not answered


class Scorer(Protocol):
    reads_confidence: bool  # if so, workers are asked for log-probabilities

    def score(
        self, conversation: Conversation, prediction: Prediction, answers: Sequence[Answer]
    ) -> Work[Scores] | None:
        """For all the answers so far, after each step; None if it has nothing to go by."""


class Predictor(Scorer, Protocol):
    changed: list[str]  # pool entries whose `model` is not the one that it was trained on
    warnings: list[str]  # for every reply, such as pool models that the router does not know
    playbooks: Mapping[Unit, Playbook]  # none in a router of format 1

    def predict(self, conversation: Conversation) -> Work[Prediction]:
        """A forecast for every pool model."""

    def describe(self) -> Mapping[str, Any]:
        """The encoder and its validation figures, as JSON."""

    async def close(self) -> None: ...
