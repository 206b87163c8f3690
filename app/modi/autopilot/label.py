"""Labels a sample by scorer `pairwise`."""

import asyncio
from functools import partial
from typing import Any

from modi.autopilot.calls import Calls
from modi.config import JUDGE
from modi.core.conversation import Conversation
from modi.core.workload import workload_of
from modi.data.pairwise import AS_GOOD, BETTER, PREFIX, WORSE, PairwiseScorer
from modi.data.records import Record, record_line
from modi.data.scorers import JUDGE_MAX_TOKENS
from modi.errors import ModiError
from modi.server.store import captures, schema
from modi.server.store.captures import Sample
from modi.server.store.database import Database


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
    found = await database.run(captures.read, schema.captures.c.record_id == record_id)
    if found and not (sample := found[0]).is_labelled:
        _keep_ratings(sample.record, calls.ensemble.pool.baseline.name)
        columns, obstacle = await label(sample, calls, judge)
        columns["workload"] = sample.workload or workload_of(sample.record.conversation)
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
