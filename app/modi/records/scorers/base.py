"""The one interface to a scorer."""

from abc import ABC, abstractmethod
from collections.abc import Awaitable, Callable, Collection, Sequence
from dataclasses import dataclass

from modi.core.conversation import Conversation
from modi.errors import InputError
from modi.records.record import Record

Judge = Callable[[Conversation], Awaitable[str]]


@dataclass(frozen=True, slots=True)
class Sample:
    conversation: Conversation
    text: str
    reference: str | None = None


class Scorer(ABC):
    metric: str  # what records that it has scored say in `metric`
    needs_reference: bool = True
    bounded: bool = True  # every score lies in [0, 1]

    @abstractmethod
    async def score(self, samples: Sequence[Sample]) -> list[float | None]:
        """A score for each sample, higher for better; None where the scorer has no verdict."""

    def check_records(self, records: Collection[Record]) -> None:  # noqa: B027
        """Raise InputError if this scorer does not suit the records as a whole."""

    def reference_in(self, record: Record) -> str | None:
        """What the record's answers are compared with. Raises InputError if it has nothing usable."""
        self.check_reference(record.reference)
        return record.reference

    def check_reference(self, reference: str | None) -> str:
        """Return the reference, or raise InputError if this scorer cannot work with it."""
        if self.needs_reference and not (reference or "").strip():
            raise InputError(
                f"scorer {self.metric} needs a reference; add one, or use scorer agreement or judge"
            )
        return reference or ""
