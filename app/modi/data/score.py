"""Finds a scorer by name, and labels records with it without scoring any twice."""

import asyncio
import re
from collections import defaultdict
from collections.abc import AsyncIterator, Collection, Iterable, Iterator, Mapping, Sequence
from contextlib import asynccontextmanager
from dataclasses import dataclass
from functools import partial
from statistics import fmean

from modi.answers.final import final_answer
from modi.config import PoolConfig
from modi.core.conversation import Conversation
from modi.data import scorers
from modi.data.client import AskSettings, BatchClient, open_clients, run_all
from modi.data.pairwise import PairwiseScorer, compared_with, pairwise_baseline
from modi.data.records import Record, RecordedAnswer
from modi.data.scorers import Judge, Label, TextScorer, agreement_baseline
from modi.data.store import RecordStore
from modi.errors import InputError, ModiError, prefixed
from modi.pool import baseline_name
from modi.providers.base import ProviderError
from modi.runtime.checkpoints import loading
from modi.runtime.progress import Reporter

BART_CHECKPOINT = "facebook/bart-large-cnn"
MATCHERS = {each.metric: each for each in (scorers.FinalAnswerMatch, scorers.TokenF1, scorers.JsonFieldF1)}
# A record's `metric` may name one of these, since they run no code from elsewhere.
BUILT_IN = (*MATCHERS, "bartscore", "judge")
MIN_RECORDS_TO_REFUSE = 5


def load_scorer(
    name: str, judge: Judge | None = None, answer_pattern: re.Pattern[str] | None = None
) -> TextScorer:
    """The scorer of that name. Blocks while a model loads."""
    if model := agreement_baseline(name):
        return scorers.Agreement(model, answer_pattern)
    kind, colon, checkpoint = name.partition(":")
    kind = kind.lower().replace("_", "-")
    if kind == "pairwise":
        raise InputError(
            "scorer pairwise compares the answers in records; use it with `modi score` or `modi tune`"
        )
    if kind == "bartscore":
        checkpoint = checkpoint or BART_CHECKPOINT
        with loading(checkpoint):
            from modi.data.bartscore import BartScore

        return BartScore(checkpoint, kind if checkpoint == BART_CHECKPOINT else f"{kind}:{checkpoint}")
    if colon:
        return scorers.FunctionScorer(name)
    if kind in MATCHERS:
        return MATCHERS[kind](answer_pattern)
    if kind == "agreement":
        raise InputError("scorer agreement needs a model to agree with; write agreement:MODEL")
    if kind != "judge":
        names = f"{', '.join(BUILT_IN)}, agreement, pairwise or FILE.py:FUNCTION"
        raise InputError(f"no scorer is named {name!r}; use {names}")
    if not judge:
        raise InputError("scorer judge needs a model to ask; name one from the pool with --judge")
    return scorers.JudgeScorer(judge)


def named_scorer(
    scorer: str | None,
    judge: str | None,
    records: Iterable[Record],
    pool: PoolConfig,
    for_judge: str = "judge",
) -> str | None:
    """The scorer that `--scorer` names, or else the records' own. `--judge` alone may mean `for_judge`."""
    own = next((r.metric for r in records if r.metric in BUILT_IN or compared_with(r.metric)), None)
    scorer = scorer or (own if not judge or own == "judge" or pairwise_baseline(own) else for_judge)
    if scorer and scorer.lower() in ("agreement", "pairwise"):
        scorer = f"{scorer.lower()}:{baseline_name(pool)}"
    if not (scorer and judge) or pairwise_baseline(scorer):
        return scorer
    if scorer.lower() != "judge":
        raise InputError(f"--judge is for the scorers judge and pairwise, not {scorer}")
    return "judge"


@dataclass
class Scoring:
    """A scorer's name, and how to ask its judge."""

    pool: PoolConfig
    name: str
    judge: str | None  # scorer `pairwise` otherwise asks its baseline
    max_tokens: int = 1024
    concurrency: int = 16
    client: BatchClient | None = None  # the judge's, once it has started

    @asynccontextmanager
    async def open(self) -> AsyncIterator[TextScorer]:
        baseline, pattern = pairwise_baseline(self.name), self.pool.answer_pattern
        if not (judge := self.judge or baseline):
            yield load_scorer(self.name, None, pattern)
            return
        settings = AskSettings(self.max_tokens, self.concurrency, options={"temperature": 0})
        async with open_clients(self.pool, [judge], settings) as (client,):
            self.client, ask = client, partial(ask_judge, client)
            yield PairwiseScorer(baseline, ask, pattern) if baseline else load_scorer(self.name, ask)

    async def run(self, store: RecordStore, copies: list[Record], reporter: Reporter) -> None:
        """Fill in the missing scores of a store, after putting `copies` into it."""
        records = (store.records | {each.id: each for each in copies}).values()
        async with self.open() as scorer:
            ready = _scorable(records, scorer, reporter)
            if baseline := agreement_baseline(scorer.metric):
                _refuse_prose(records, baseline, self.pool.answer_pattern)
            store.replace(copies)
            advance = reporter.task(scorer.metric, sum(len(scorer.unscored(each)) for each in ready))
            queue = iter(ready)

            async def work() -> None:
                for record in queue:
                    with prefixed(f"record {record.id!r}: "):
                        store.update(await scorer.scored(record))
                    advance(len(scorer.unscored(record)))
                    await asyncio.sleep(0)  # a scorer that never waits would otherwise hold Ctrl-C off

            await run_all(work() for _ in range(self.concurrency))


async def ask_judge(judge: BatchClient, prompt: Conversation) -> str:
    """The judge's reply; empty if the call failed, so the next run asks again. Raises if it stays down."""
    if judge.gave_up:
        raise ModiError(f"the judge {judge.member.name} keeps failing: {judge.last_error}")
    try:
        return (await judge.ask(prompt)).text
    except ProviderError:
        return ""


def without_scores(records: Iterable[Record], earlier: Mapping[str, Record]) -> list[Record]:
    """Copies for another file. Each has only the scores that `earlier`, that file, has for its text."""
    copies = []
    for record in records:
        old = earlier.get(record.id)
        if old is None or (old.conversation, old.reference) != (record.conversation, record.reference):
            old = record.model_copy(update={"candidates": [], "metric": None})
        known = {(each.model, each.content): Label(each.score, each.settled_by) for each in old.candidates}
        answers = [
            each.model_copy(update=known.get((each.model, each.content), Label(None))._asdict())
            for each in record.candidates
        ]
        copies.append(record.model_copy(update={"candidates": answers, "metric": old.metric}))
    return copies


def refuse_other_metrics(records: Iterable[Record], metric: str) -> None:
    for record in records:
        if any(each.score is not None for each in record.candidates) and record.metric != metric:
            raise InputError(
                f"record {record.id!r} already has scores by {record.metric or 'an unnamed metric'}, which "
                f"cannot be mixed with {metric}; write the new scores to a new file with `modi score --out`"
            )


def _scorable(records: Collection[Record], scorer: TextScorer, reporter: Reporter) -> list[Record]:
    """The records with answers to score, but for those that the scorer cannot take."""
    refuse_other_metrics(records, scorer.metric)
    ready, problems = [], []
    for record in filter(scorer.unscored, records):
        try:
            scorer.reference_in(record)
            ready.append(record)
        except InputError as error:
            problems.append(f"record {record.id!r}: {error.message}")
    if problems and not ready and not any(record.metric == scorer.metric for record in records):
        raise InputError(problems[0])
    if problems:
        reporter.note(f"warning: {len(problems)} records are left out, such as {problems[0]}")
    return ready


def _refuse_prose(records: Collection[Record], baseline: str, pattern: re.Pattern[str] | None) -> None:
    whole = [answer for answer in answers_by_model(records)[baseline] if answer.is_whole]
    num_prose = _num_prose(whole, pattern)
    if len(whole) >= MIN_RECORDS_TO_REFUSE and num_prose > len(whole) / 2:
        raise InputError(
            f"{num_prose} of {len(whole)} answers of {baseline} are prose, with no final answer to "
            "agree with. Prose needs a judge: use --scorer pairwise, or name one with --judge"
        )


def _num_prose(answers: Sequence[RecordedAnswer], pattern: re.Pattern[str] | None) -> int:
    return sum(final_answer(answer.content, pattern) is None for answer in answers)


def answers_by_model(records: Iterable[Record]) -> dict[str, list[RecordedAnswer]]:
    by_model = defaultdict(list)
    for record in records:
        for answer in record.candidates:
            by_model[answer.model].append(answer)
    return by_model


def mean_score(answers: Sequence[RecordedAnswer]) -> float | None:
    scores = [answer.score for answer in answers if answer.score is not None]
    return fmean(scores) if scores else None


def score_warnings(records: Collection[Record], pattern: re.Pattern[str] | None) -> Iterator[str]:
    if zeros := [model for model, answers in answers_by_model(records).items() if mean_score(answers) == 0]:
        yield (
            f"the mean score of {', '.join(zeros)} is 0. Read a few answers beside their references: "
            "the scorer may not suit them, or they may be cut short."
        )
    relative = [each for record in records if pairwise_baseline(record.metric) for each in record.candidates]
    if num_unsettled := sum(answer.score is not None and not answer.settled_by for answer in relative):
        yield f"the judge gave no verdict on {num_unsettled:,} answers, which count as worse until it does."
    by_final = [each for each in records if each.metric == "final-answer" or agreement_baseline(each.metric)]
    lacking = []
    for model, answers in answers_by_model(by_final).items():
        if (num_prose := _num_prose(answers, pattern)) > len(answers) / 2:
            lacking.append(f"{model} ({num_prose} of {len(answers)})")
    if lacking:
        yield (
            f"most answers have no final answer for {', '.join(lacking)}. Ask for one in the prompts "
            '("End with: The answer is ..."), set answer_pattern in the pool file, or use scorer judge.'
        )
