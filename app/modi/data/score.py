"""Chooses and loads a scorer, labels records with it without scoring any twice, and sums the scores up."""

import asyncio
import re
from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from statistics import fmean
from typing import NamedTuple

from modi.answers.final import final_answer
from modi.answers.normalize import normalize
from modi.core.conversation import Conversation
from modi.data.client import BatchClient, run_all
from modi.data.records import Record, RecordedAnswer
from modi.data.scorers import (
    Agreement,
    FinalAnswerMatch,
    FunctionScorer,
    JsonFieldF1,
    Judge,
    JudgeScorer,
    Sample,
    Scorer,
    TokenF1,
    agreement_baseline,
    json_in,
)
from modi.data.store import RecordStore
from modi.errors import InputError, ModiError
from modi.providers.base import ProviderError
from modi.runtime.checkpoints import loading

BART_CHECKPOINT = "facebook/bart-large-cnn"
BUILT_IN = ("final-answer", "token-f1", "json-f1", "bartscore", "judge")
_MOST = 0.8


def is_built_in(metric: str | None) -> bool:
    """Whether a record's `metric` can go to `load_scorer`. Such a name runs no code from elsewhere."""
    return metric in BUILT_IN


def load_scorer(
    name: str, judge: Judge | None = None, answer_pattern: re.Pattern[str] | None = None
) -> Scorer:
    """Blocks while a model loads."""
    if model := agreement_baseline(name):
        return Agreement(model, answer_pattern)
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
    raise InputError(f"no scorer is named {name!r}; use {', '.join(BUILT_IN)}, agreement or FILE.py:FUNCTION")


class ScorerChoice(NamedTuple):
    name: str
    reason: str


def choose_scorer(records: Sequence[Record], baseline: str, pattern: re.Pattern[str] | None) -> ScorerChoice:
    """Raises InputError where only a judge will do."""
    references = [record.reference for record in records if record.reference]
    if len(references) < _MOST * len(records):
        agreement = Agreement(baseline, pattern)
        agreement.check_records(records)
        lack = f"only {len(references):,} of {len(records):,} prompts have" if references else "no prompt has"
        return ScorerChoice(
            agreement.metric, f"{lack} a reference, so the answers of {baseline} count as right"
        )
    if fmean(each[0] in "{[" and _is_fields(each) for each in references) >= _MOST:
        return ScorerChoice("json-f1", "the references are JSON")
    if fmean(final_answer(each, pattern) is not None for each in references) < _MOST:
        raise InputError(
            "the references are prose, and shared words say little about an answer's quality. "
            "Prose needs a judge: name a pool model with --judge"
        )
    if _answers_in_sentences(records, baseline, pattern):
        return ScorerChoice("token-f1", f"the references are short, and {baseline} answers in sentences")
    return ScorerChoice("final-answer", "the references are short")


def _is_fields(reference: str) -> bool:
    """A list of plain values is one answer, whose order may count."""
    value = json_in(reference)
    return isinstance(value, dict) or (isinstance(value, list) and any(isinstance(v, dict) for v in value))


def _answers_in_sentences(records: Sequence[Record], baseline: str, pattern: re.Pattern[str] | None) -> bool:
    """Whether the baseline mostly names the reference without giving it as its final answer."""
    matcher, num_matched, num_mentioned = FinalAnswerMatch(pattern), 0, 0
    for record in records:
        if record.reference and (answer := record.answer_of(baseline)):
            if matcher.match(answer.content, record.reference):
                num_matched += 1
            elif len(wanted := normalize(record.reference).casefold()) > 1 or wanted.isdigit():
                num_mentioned += bool(re.search(rf"\b{re.escape(wanted)}\b", answer.content.casefold()))
    return num_mentioned > num_matched


def own_scorer(records: Iterable[Record]) -> str | None:
    """The scorer that the records already have scores by, if its name is enough to load it."""
    return next((r.metric for r in records if is_built_in(r.metric) or agreement_baseline(r.metric)), None)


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


class ModelScores(NamedTuple):
    num_scored: int
    num_unscored: int
    mean: float | None


def scores_by_model(records: Collection[Record]) -> dict[str, ModelScores]:
    by_model = defaultdict(list)
    for record in records:
        for answer in record.candidates:
            by_model[answer.model].append(answer.score)
    summary = {}
    for model, entries in by_model.items():
        scores = [entry for entry in entries if entry is not None]
        summary[model] = ModelScores(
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
