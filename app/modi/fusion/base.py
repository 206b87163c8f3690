"""The one interface to a fuser."""

from abc import ABC, abstractmethod
from collections.abc import Awaitable, Callable, Mapping, Sequence
from dataclasses import dataclass

from modi.budget.cost import FREE, Cost
from modi.budget.ledger import Ledger
from modi.core.answer import Answer
from modi.core.conversation import Conversation


@dataclass(frozen=True, slots=True)
class FusionJob:
    """The answers to one request, with what a fuser may use to make one of them."""

    conversation: Conversation
    answers: Sequence[Answer]  # two or more, best first; cut ones only if none is whole
    ledger: Ledger
    ask: Callable[[str, Conversation], Awaitable[Answer]]  # a pool model, billed as fusion
    request_id: str = ""
    max_tokens: int | None = None  # the request's limit on any answer
    may_write: bool = True  # False when the time is up, so that nothing more may be reserved
    note_scores: Callable[[Mapping[str, float]], None] = lambda scores: None  # a ranker's, by model

    def require_time(self) -> None:
        if not self.may_write:
            raise FusionError("there was no time left for it")


@dataclass(frozen=True, slots=True)
class Fused:
    """The final answer, and how it was made."""

    text: str
    fuser: str | None  # the one that did the work, if there was any
    reason: str  # one sentence, for people
    whole: bool = True
    source: Answer | None = None  # where the text is one of the answers, unchanged

    @classmethod
    def picked(cls, answer: Answer, fuser: str | None, reason: str) -> "Fused":
        return cls(answer.text, fuser, reason, answer.whole, answer)


class FusionError(Exception):
    """A failed fusion. The engine returns the best answer instead, with the message as a warning."""


class Fuser(ABC):
    """A way to turn several answers into one."""

    writes_text: bool = False  # runs a model, so it needs time and budget kept back
    may_pick: bool = False  # it is left to modi, so any one answer may be returned as it is

    def worst_case(self, conversation: Conversation, num_answers: int) -> Cost:
        """What to keep back, before the answers exist, for fusing that many (two or more)."""
        return FREE

    @abstractmethod
    async def fuse(self, job: FusionJob) -> Fused:
        """Reserve in the job's ledger before any work; raise FusionError on failure."""
