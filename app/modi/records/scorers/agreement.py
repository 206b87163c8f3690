"""Labels answers by the baseline model's, for prompts that have no reference."""

import re
from collections.abc import Collection, Sequence

from modi.answers.equivalence import equivalent
from modi.answers.final import final_answer, stated_answer
from modi.errors import InputError
from modi.records.record import Record
from modi.records.scorers.base import Sample, Scorer

_PREFIX = "agreement:"
_MIN_RECORDS_TO_REFUSE = 5


def agreement_baseline(metric: str | None) -> str | None:
    """The model that a record's scores agree with, if they are by scorer `agreement`."""
    return metric.removeprefix(_PREFIX) if metric and metric.startswith(_PREFIX) else None


class Agreement(Scorer):
    """1 where an answer's final answer is the baseline's.

    Where the baseline wrote prose, only the same text scores 1, so a router leaves such prompts to it.
    """

    needs_reference = False

    def __init__(self, baseline: str, pattern: re.Pattern[str] | None = None) -> None:
        self.metric, self._baseline, self._pattern = _PREFIX + baseline, baseline, pattern

    def reference_in(self, record: Record) -> str:
        if (answer := record.answer_of(self._baseline)) is None:
            raise InputError(f"the baseline model {self._baseline} has not answered it")
        if not answer.is_whole and final_answer(answer.content, self._pattern) is None:
            raise InputError(f"the answer of {self._baseline} was cut short; collect with more --max-tokens")
        return answer.content

    def check_records(self, records: Collection[Record]) -> None:
        answers = [answer for record in records if (answer := record.answer_of(self._baseline))]
        whole = [answer for answer in answers if answer.is_whole]
        num_prose = sum(final_answer(answer.content, self._pattern) is None for answer in whole)
        if len(whole) >= _MIN_RECORDS_TO_REFUSE and num_prose > len(whole) / 2:
            raise InputError(
                f"{num_prose} of {len(whole)} answers of {self._baseline} are prose, with no final answer to "
                "agree with. Prose needs a judge: name a pool model with --judge"
            )

    async def score(self, samples: Sequence[Sample]) -> list[float | None]:
        return [float(self._agree(sample.text, sample.reference or "")) for sample in samples]

    def _agree(self, *texts: str) -> bool:
        if texts[0].split() == texts[1].split():
            return True
        if not all(final_answer(text, self._pattern) for text in texts):
            return False
        one, other = (stated_answer(text, self._pattern) for text in texts)
        return bool(one and other and equivalent(one, other))
