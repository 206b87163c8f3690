"""Finds a scorer by name, labels records with it without scoring any twice, and sums the scores up."""

import asyncio
import re
from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from statistics import fmean
from typing import NamedTuple

from modi.answers.final import final_answer
from modi.config import PoolConfig
from modi.core.conversation import Conversation
from modi.data.client import BatchClient, run_all
from modi.data.pairwise import PREFIX, pairwise_baseline
from modi.data.records import Record
from modi.data.scorers import (
    Agreement,
    FinalAnswerMatch,
    FunctionScorer,
    JsonFieldF1,
    Judge,
    JudgeScorer,
    RecordScorer,
    TextScorer,
    TokenF1,
    agreement_baseline,
)
from modi.data.store import RecordStore
from modi.errors import InputError, ModiError
from modi.pool import baseline_name
from modi.providers.base import ProviderError
from modi.runtime.checkpoints import loading

BART_CHECKPOINT = "facebook/bart-large-cnn"
BUILT_IN = ("final-answer", "token-f1", "json-f1", "bartscore", "judge")


def is_built_in(metric: str | None) -> bool:
    """Whether a record's `metric` can go to `load_scorer`. Such a name runs no code from elsewhere."""
    return metric in BUILT_IN


def load_scorer(
    name: str, judge: Judge | None = None, answer_pattern: re.Pattern[str] | None = None
) -> TextScorer:
    """The scorer of that name. Blocks while a model loads."""
    if model := agreement_baseline(name):
        return Agreement(model, answer_pattern)
    if name.lower().partition(":")[0] == "pairwise":
        raise InputError(
            "scorer pairwise compares the answers in records; use it with `modi score` or `modi tune`"
        )
    kind, colon, checkpoint = name.partition(":")
    if kind.lower() == "bartscore":
        checkpoint = checkpoint or BART_CHECKPOINT
        with loading(checkpoint):
            from modi.data.bartscore import BartScore

        return BartScore(
            checkpoint, "bartscore" if checkpoint == BART_CHECKPOINT else f"bartscore:{checkpoint}"
        )
    if colon:
        return FunctionScorer(name)
    match name.lower().replace("_", "-"):
        case "final-answer":
            return FinalAnswerMatch(answer_pattern)
        case "agreement":
            raise InputError("scorer agreement needs a model to agree with; write agreement:MODEL")
        case "token-f1":
            return TokenF1()
        case "json-f1":
            return JsonFieldF1()
        case "judge" if judge:
            return JudgeScorer(judge)
        case "judge":
            raise InputError("scorer judge needs a model to ask; name one from the pool with --judge")
    raise InputError(
        f"no scorer is named {name!r}; use {', '.join(BUILT_IN)}, agreement, pairwise or FILE.py:FUNCTION"
    )


def named_scorer(scorer: str | None, judge: str | None, pool: PoolConfig) -> str | None:
    """The scorer that `--scorer` and `--judge` ask for, if any."""
    if scorer and scorer.lower() in ("agreement", "pairwise"):
        scorer = f"{scorer.lower()}:{baseline_name(pool)}"
    if not judge or (scorer or "").startswith(PREFIX):
        return scorer
    if (scorer or "judge").lower() != "judge":
        raise InputError(f"--judge is for the scorers judge and pairwise, not {scorer}")
    return "judge"


def own_scorer(records: Iterable[Record]) -> str | None:
    """The scorer that the records already have scores by, if its name is enough to load it."""
    return next((r.metric for r in records if is_built_in(r.metric) or compared_with(r.metric)), None)


def compared_with(metric: str | None) -> str | None:
    """The model whose answers are this metric's standard, if there is one."""
    return agreement_baseline(metric) or pairwise_baseline(metric)


def without_scores(records: Iterable[Record], earlier: Mapping[str, Record]) -> list[Record]:
    """Copies for another file. Each has only the scores that `earlier`, that file, has for its text."""
    copies = []
    for record in records:
        old = earlier.get(record.id)
        if old is None or (old.conversation, old.reference) != (record.conversation, record.reference):
            old = record.model_copy(update={"candidates": [], "metric": None})
        known = {(answer.model, answer.content): answer for answer in old.candidates}
        answers = []
        for each in record.candidates:
            same = known.get((each.model, each.content))
            label = {name: same and getattr(same, name) for name in ("score", "settled_by")}
            answers.append(each.model_copy(update=label))
        copies.append(record.model_copy(update={"candidates": answers, "metric": old.metric}))
    return copies


def refuse_other_metrics(records: Iterable[Record], metric: str) -> None:
    for record in records:
        if any(each.score is not None for each in record.candidates) and record.metric != metric:
            raise InputError(
                f"record {record.id!r} already has scores by {record.metric or 'an unnamed metric'}, which "
                f"cannot be mixed with {metric}; write the new scores to a new file with `modi score --out`"
            )


def scorable(records: Collection[Record], scorer: RecordScorer) -> tuple[list[Record], list[str]]:
    """The records with answers to score, and for each that the scorer cannot take, the reason."""
    refuse_other_metrics(records, scorer.metric)
    ready, problems = [], []
    for record in records:
        if scorer.unscored(record):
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
    scorer: RecordScorer,
    store: RecordStore,
    concurrency: int,
    on_done: Callable[[int], None],
) -> None:
    queue = iter(records)

    async def work() -> None:
        for record in queue:
            try:
                store.update(await scorer.scored(record))
            except InputError as error:
                raise InputError(f"record {record.id!r}: {error.message}") from error
            on_done(len(scorer.unscored(record)))
            await asyncio.sleep(0)  # a scorer that never waits would otherwise hold Ctrl-C off

    await run_all([work() for _ in range(concurrency)])


async def ask_judge(judge: BatchClient, prompt: Conversation) -> str:
    """The judge's reply; empty if the call failed, so the next run asks again. Raises if it stays down."""
    if judge.gave_up:
        raise ModiError(f"the judge {judge.member.name} keeps failing: {judge.last_error}")
    try:
        return (await judge.ask(prompt)).text
    except ProviderError:
        return ""


class ScoreSummary(NamedTuple):
    num_scored: int
    num_unscored: int
    mean: float | None


def scores_by_model(records: Collection[Record]) -> dict[str, ScoreSummary]:
    by_model = defaultdict(list)
    for record in records:
        for answer in record.candidates:
            by_model[answer.model].append(answer.score)
    summary = {}
    for model, entries in by_model.items():
        scores = [entry for entry in entries if entry is not None]
        summary[model] = ScoreSummary(
            len(scores), len(entries) - len(scores), fmean(scores) if scores else None
        )
    return summary


def score_warnings(records: Collection[Record], pattern: re.Pattern[str] | None) -> list[str]:
    warnings = []
    if zeros := [model for model, scores in scores_by_model(records).items() if scores.mean == 0]:
        warnings.append(
            f"the mean score of {', '.join(zeros)} is 0. Read a few answers beside their references: "
            "the scorer may not suit them, or they may be cut short."
        )
    relative = [
        answer for record in records if pairwise_baseline(record.metric) for answer in record.candidates
    ]
    if num_unsettled := sum(answer.score is not None and not answer.settled_by for answer in relative):
        warnings.append(
            f"the judge gave no verdict on {num_unsettled:,} answers, which count as worse until it does."
        )
    has_final = defaultdict(list)
    for record in records:
        if record.metric == "final-answer" or agreement_baseline(record.metric):
            for answer in record.candidates:
                has_final[answer.model].append(final_answer(answer.content, pattern) is not None)
    if lacking := [
        f"{model} ({found.count(False)} of {len(found)})"
        for model, found in has_final.items()
        if fmean(found) < 0.5
    ]:
        warnings.append(
            f"most answers have no final answer for {', '.join(lacking)}. Ask for one in the prompts "
            '("End with: The answer is ..."), set answer_pattern in the pool file, or use scorer judge.'
        )
    return warnings
