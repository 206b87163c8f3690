"""Scores for captured answers: by a scorer, and by the application's feedback where it gave some."""

import json
from collections.abc import Callable, Sequence
from dataclasses import dataclass

from modi.data.client import run_all
from modi.data.records import Record, RecordedAnswer
from modi.data.scorers import Sample, Scorer
from modi.errors import InputError
from modi.server.store.captures import Captured

MAX_SCORED_AT_ONCE = 8


@dataclass(slots=True)
class Example:
    record: Record
    served: RecordedAnswer
    feedback: float | None

    @classmethod
    def of(cls, captured: Captured) -> "Example":
        # Python's parser, unlike pydantic's, takes the half surrogate pairs that a model can write.
        record, served = json.loads(captured.record), json.loads(captured.served)
        return cls(Record.model_validate(record), RecordedAnswer.model_validate(served), captured.score)


async def score(examples: Sequence[Example], scorer: Scorer, on_scored: Callable[[Record], None]) -> None:
    """Scores that an earlier run stored by the same scorer are kept; those by another are dropped."""
    queue = iter(examples)

    async def work() -> None:
        for record in (example.record for example in queue):
            if record.metric != scorer.metric:
                record.metric = scorer.metric
                for answer in record.candidates:
                    answer.score = None
            try:
                reference = scorer.reference_in(record)
            except InputError:
                continue
            if answers := [answer for answer in record.candidates if answer.score is None]:
                scores = await scorer.score(
                    [Sample(record.conversation, a.content, reference) for a in answers]
                )
                for answer, found in zip(answers, scores, strict=True):
                    answer.score = found
                on_scored(record)

    await run_all(work() for _ in range(MAX_SCORED_AT_ONCE))


async def apply_feedback(example: Example, agreement: Scorer, by_agreement: bool) -> None:
    """Answers that agree with the served one take its score.

    Where labels are agreement, a served answer that was right also shows those that differ from it wrong.
    """
    record, feedback = example.record, example.feedback
    if feedback is None:
        return
    samples = [
        Sample(record.conversation, each.content, example.served.content) for each in record.candidates
    ]
    for answer, is_same in zip(record.candidates, await agreement.score(samples), strict=True):
        if is_same:
            answer.score = feedback
        elif by_agreement and answer.score is not None:
            answer.score = min(answer.score, 1 - feedback)
