"""Labels the answers in records, and never scores one twice."""

import asyncio
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence

from modi.config import PoolConfig
from modi.core.conversation import Conversation
from modi.errors import InputError, ModiError
from modi.pool import cost_model, size_of
from modi.providers.base import ProviderError
from modi.records.batch_client import BatchClient, run_all
from modi.records.record import Record, RecordedAnswer
from modi.records.scorers import Sample, Scorer, agreement_baseline, is_built_in
from modi.records.store import RecordStore


def own_scorer(records: Iterable[Record]) -> str | None:
    """The scorer that the records already have scores by, if its name is enough to load it."""
    return next((r.metric for r in records if is_built_in(r.metric) or agreement_baseline(r.metric)), None)


def baseline_name(config: PoolConfig) -> str:
    return config.baseline_model or max(config.models, key=lambda model: size_of(cost_model(model))).name


def unscored(record: Record) -> list[RecordedAnswer]:
    return [answer for answer in record.candidates if answer.score is None]


def without_scores(records: Iterable[Record], earlier: Mapping[str, Record]) -> list[Record]:
    """Copies for another file. Each has only the scores that `earlier`, that file, has for its text."""
    copies = []
    for record in records:
        old = earlier.get(record.id)
        if old is None or (old.conversation, old.reference) != (record.conversation, record.reference):
            old = record.model_copy(update={"candidates": [], "metric": None})
        known = {(answer.model, answer.content): answer.score for answer in old.candidates}
        answers = [
            each.model_copy(update={"score": known.get((each.model, each.content))})
            for each in record.candidates
        ]
        copies.append(record.model_copy(update={"candidates": answers, "metric": old.metric}))
    return copies


def refuse_other_metrics(records: Iterable[Record], metric: str) -> None:
    for record in records:
        if len(unscored(record)) < len(record.candidates) and record.metric != metric:
            raise InputError(
                f"record {record.id!r} already has scores by {record.metric or 'an unnamed metric'}, which "
                f"cannot be mixed with {metric}; write the new scores to a new file with `modi score --out`"
            )


def scorable(records: Collection[Record], scorer: Scorer) -> tuple[list[Record], list[str]]:
    """The records with answers to score, and for each that the scorer cannot take, the reason."""
    refuse_other_metrics(records, scorer.metric)
    ready, problems = [], []
    for record in records:
        if unscored(record):
            try:
                scorer.reference_in(record)
                ready.append(record)
            except InputError as error:
                problems.append(f"record {record.id!r}: {error.message}")
    if problems and not ready and not any(record.metric == scorer.metric for record in records):
        raise InputError(problems[0])
    scorer.check_records(records)
    return ready, problems


async def score_records(
    records: Sequence[Record],
    scorer: Scorer,
    store: RecordStore,
    concurrency: int,
    on_done: Callable[[int], None],
) -> None:
    queue = iter(records)

    async def work() -> None:
        for record in queue:
            answers = unscored(record)
            try:
                reference = scorer.reference_in(record)
                scores = await scorer.score(
                    [Sample(record.conversation, a.content, reference) for a in answers]
                )
            except InputError as error:
                raise InputError(f"record {record.id!r}: {error.message}") from error
            scored = [each.model_copy(update={"score": s}) for each, s in zip(answers, scores, strict=True)]
            store.update(record.model_copy(update={"candidates": scored, "metric": scorer.metric}))
            on_done(len(answers))
            await asyncio.sleep(0)  # a scorer that never waits would otherwise hold Ctrl-C off

    await run_all([work() for _ in range(concurrency)])


async def ask_judge(judge: BatchClient, prompt: Conversation) -> str:
    """A failed call gives no verdict, and the next run asks again. A judge that stays down ends the run."""
    if judge.gave_up:
        raise ModiError(f"the judge {judge.member.name} keeps failing: {judge.last_error}")
    try:
        return (await judge.ask(prompt)).text
    except ProviderError:
        return ""
