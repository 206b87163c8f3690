"""Labels a sample by scorer `pairwise`, and corrects its scores by the application's feedback."""

import asyncio
import json
import re
from dataclasses import dataclass
from functools import partial
from typing import Any

from modi.answers.final import final_answer
from modi.autopilot.calls import Calls
from modi.config import JUDGE
from modi.core.conversation import Conversation
from modi.core.workload import workload_of
from modi.data.pairwise import AS_GOOD, BETTER, PREFIX, WORSE, PairwiseScorer
from modi.data.records import Record, RecordedAnswer, record_line
from modi.data.scorers import JUDGE_MAX_TOKENS
from modi.errors import ModiError
from modi.server.store import captures
from modi.server.store.captures import Capture
from modi.server.store.database import Database


@dataclass(slots=True)
class Sample:
    """A request with every model's answer, and the one that its client got.

    Beside its own fields, the record has the request's `models`, `model_ids` and `one_model`.
    """

    record: Record
    served: RecordedAnswer

    @classmethod
    def of(cls, capture: Capture) -> "Sample":
        # Python's parser, unlike pydantic's, takes the half surrogate pairs that a model can write.
        record, served = json.loads(capture.record), json.loads(capture.served)
        # The messages were checked as a request, whose rules are wider than a file's.
        record["candidates"] = list(map(RecordedAnswer.model_validate, record["candidates"]))
        return cls(Record.model_construct(**record), RecordedAnswer.model_validate(served))

    def with_feedback(self, feedback: float | None, pattern: re.Pattern[str] | None) -> Record:
        """Answers that agree with the served one take its score; those that contradict it, the rest."""
        if feedback is None:
            return self.record
        answers, served = self.record.candidates, self.served.content
        final = final_answer(served, pattern)
        same = [
            a for a in answers if a.content == served or (final and final == final_answer(a.content, pattern))
        ]
        is_like_baseline = any((a.score, a.settled_by) == (AS_GOOD, "agreement") for a in same)
        for answer in answers:
            if answer in same or (is_like_baseline and answer.score == AS_GOOD):
                answer.score = feedback
            elif answer.settled_by == "agreement" and final:
                answer.score = min(answer.score or 0.0, 1 - feedback)
            elif is_like_baseline:
                answer.score = min(answer.score or 0.0, AS_GOOD)
        return self.record


async def label(sample: Sample, calls: Calls, judge: str | None) -> tuple[dict[str, Any], ModiError | None]:
    """The sample's columns, and why the judge could not be asked. It then waits for another try."""
    record, pool, obstacle = sample.record, calls.ensemble.pool, None
    baseline, allowed = pool.baseline.name, getattr(record, "models", None)
    if judge and allowed and judge not in allowed:
        judge = baseline  # a prompt never goes to a model that its request left out

    async def ask(model: str, prompt: Conversation) -> str:
        nonlocal obstacle
        state = None
        try:
            if not obstacle:
                state = await calls.ask(JUDGE, model, prompt, {"temperature": 0}, JUDGE_MAX_TOKENS)
        except ModiError as error:
            obstacle = error
        answer = state.answers.get(model) if state else None
        return answer.text if answer and answer.whole else ""

    if record.answer_of(baseline) is None:  # it was sampled under another baseline
        return {"is_labelled": True}, None
    scorer = PairwiseScorer(baseline, partial(ask, judge) if judge else None, pool.config.answer_pattern)
    record = await scorer.scored(record)
    same = next((each for each in record.candidates if each.content == sample.served.content), None)
    score, settled_by = (same.score, same.settled_by) if same else await scorer.label(record, sample.served)
    is_labelled = bool(judge) and obstacle is None
    columns = {
        "record": (await asyncio.to_thread(record_line, record)).decode(),
        "agrees": score != WORSE if settled_by or is_labelled else None,
        "is_better": score == BETTER,
        "is_labelled": is_labelled,
    }
    return columns, obstacle


async def label_stored(database: Database, record_id: str, calls: Calls, judge: str | None) -> None:
    """Raises ModiError if the judge cannot be asked now."""
    if (capture := await database.run(captures.find, record_id)) and not capture.is_labelled:
        sample = await asyncio.to_thread(Sample.of, capture)
        _keep_ratings(sample.record, calls.ensemble.pool.baseline.name)
        columns, obstacle = await label(sample, calls, judge)
        columns["workload"] = capture.workload or workload_of(sample.record.conversation)
        await database.run(captures.change, record_id, columns)
        if obstacle:
            raise obstacle


def _keep_ratings(record: Record, baseline: str) -> None:
    """A first-format database may hold a judge's rating of each answer. They were paid for, so they stand."""
    own = record.answer_of(baseline)
    if record.metric == "judge" and own and own.score is not None:
        record.metric = PREFIX + baseline
        for index, answer in enumerate(record.candidates):
            if (rating := answer.score) is not None:
                score = AS_GOOD + (rating > own.score) - (rating < own.score)
                verdict = {"score": score, "settled_by": "judge", "rating": rating}
                record.candidates[index] = answer.model_copy(update=verdict)
