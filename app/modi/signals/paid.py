"""A signal that costs one more call, to the model that gave the answer. A cascade buys it with a `Check`."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any, Literal

from modi.core.conversation import Conversation, Turn


@dataclass(frozen=True, slots=True, eq=False)
class PaidSignal:
    name: Literal["self_check"]  # of its signal, and of its call's purpose
    question: str
    question_tokens: int  # with a template's marks around two more turns
    max_tokens: int
    options: Mapping[str, Any]
    read: Callable[[Mapping[str, float]], float | None]  # from the likeliest first tokens' log-probabilities

    def follow_up(self, answer: str) -> tuple[Turn, Turn]:
        return Turn.of_text("assistant", answer), Turn.of_text("user", self.question)

    def prompt(self, conversation: Conversation, answer: str) -> Conversation:
        """It continues the conversation, so that a worker's prefix cache still holds the prompt."""
        return Conversation((*conversation.turns, *self.follow_up(answer)))
