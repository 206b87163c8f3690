"""What `modi tune` decides: whom to ask, and how to score. It refuses what it must before any call."""

import re
from collections import defaultdict
from collections.abc import Collection, Sequence
from statistics import fmean
from typing import NamedTuple

from modi.answers.final import final_answer
from modi.answers.normalize import normalize
from modi.config import PoolConfig
from modi.core.workload import workload_of
from modi.data.client import chosen_models
from modi.data.collect import PendingWork, merged, work_left
from modi.data.estimate import CostEstimate, Lengths, comparisons_estimate, verdicts_estimate
from modi.data.pairwise import PREFIX
from modi.data.records import Record
from modi.data.score import compared_with, load_scorer, named_scorer, own_scorer, refuse_other_metrics
from modi.data.scorers import FinalAnswerMatch, json_in
from modi.data.store import RecordStore
from modi.errors import InputError
from modi.pool import baseline_name

MIN_PROMPTS = 10
MAX_FAILED_SHARE = 0.05
MAX_REPORTED_WORKLOADS = 12
_MOST = 0.8


class Tuning:
    def __init__(
        self,
        pool: PoolConfig,
        prompts: Sequence[Record],
        store: RecordStore,
        scorer: str | None,
        judge: str | None,
    ) -> None:
        self._pool, self.records = pool, merged(prompts, store.records)
        everything = (store.records | {record.id: record for record in self.records}).values()
        if len(everything) < MIN_PROMPTS:
            raise InputError(f"training needs {MIN_PROMPTS} prompts or more, and a few hundred to save much")
        if len(pool.models) < 2:
            raise InputError("the pool has one model, so there is nothing cheaper to choose; add another")
        own = own_scorer(everything)
        given = named_scorer(scorer or (own if not judge or own == "judge" else "pairwise"), judge, pool)
        if not given and any(answer.score is not None for each in everything for answer in each.candidates):
            raise InputError(
                "the records already have scores, by a scorer that they do not name; "
                "give it as --scorer, or use them as they are with `modi train`"
            )
        self.baseline = pool.baseline_model or compared_with(given) or baseline_name(pool)
        self.reason: str | None  # why the scorer was chosen, unless it was given
        self.scorer, self.reason = (
            (given, None) if given else choose_scorer(self.records, self.baseline, pool.answer_pattern)
        )
        if compared_with(self.scorer) not in (None, self.baseline):
            raise InputError(f"scorer {self.scorer} does not suit the pool file's baseline_model")
        self.judge = judge or (self.baseline if self.scorer.startswith(PREFIX) else None)
        chosen_models(pool, [self.baseline, self.judge or self.baseline])
        metric = self.scorer
        if not self.judge:
            loaded = load_scorer(self.scorer, None, pool.answer_pattern)
            loaded.check_reference(next((each.reference for each in everything if each.reference), None))
            metric = loaded.metric
        refuse_other_metrics(everything, metric)

    def work_left(self, self_check: bool) -> list[PendingWork]:
        """Each model's work. The baseline gets no self-check, since doubting it would save nothing."""
        checked = [each.name for each in self._pool.models if self_check and each.name != self.baseline]
        return work_left(self.records, self._pool.models, checked)

    def judging_estimate(self, answer: Lengths) -> dict[str, CostEstimate]:
        if not self.judge:
            return {}
        [judge], models = chosen_models(self._pool, [self.judge]), [each.name for each in self._pool.models]
        if self.scorer.startswith(PREFIX):
            found = comparisons_estimate(judge, self.records, models, self.baseline, answer)
            return {f"{self.judge}, as judge, if no answers agree": found}
        return {f"{self.judge}, as judge": verdicts_estimate(judge, self.records, models, answer)}

    def reconsider(self, answered: Collection[Record]) -> None:
        """Choose the scorer again, unless it was given, now that the baseline's answers are known."""
        if self.reason:
            self.scorer, self.reason = choose_scorer(answered, self.baseline, self._pool.answer_pattern)


def choose_scorer(
    records: Collection[Record], baseline: str, pattern: re.Pattern[str] | None
) -> tuple[str, str]:
    """The best scorer that the references allow, and why."""
    references = [record.reference for record in records if record.reference]
    pairwise = f"so each answer is compared with that of {baseline}"
    if len(references) < _MOST * len(records):
        lack = f"only {len(references):,} of {len(records):,} prompts have" if references else "no prompt has"
        return PREFIX + baseline, f"{lack} a reference, {pairwise}"
    if fmean(each[0] in "{[" and _is_fields(each) for each in references) >= _MOST:
        return "json-f1", "the references are JSON"
    if fmean(final_answer(each, pattern) is not None for each in references) < _MOST:
        return PREFIX + baseline, f"the references are prose, {pairwise}"
    if _answers_in_sentences(records, baseline, pattern):
        return "token-f1", f"the references are short, and {baseline} answers in sentences"
    return "final-answer", "the references are short"


def _is_fields(reference: str) -> bool:
    """Whether a reference is JSON with fields. A list of plain values is one answer, whose order counts."""
    value = json_in(reference)
    return isinstance(value, dict) or (isinstance(value, list) and any(isinstance(v, dict) for v in value))


def _answers_in_sentences(
    records: Collection[Record], baseline: str, pattern: re.Pattern[str] | None
) -> bool:
    """Whether the baseline mostly names the reference without giving it as its final answer."""
    matcher, num_matched, num_mentioned = FinalAnswerMatch(pattern), 0, 0
    for record in records:
        if record.reference and (answer := record.answer_of(baseline)):
            if matcher.match(answer.content, record.reference):
                num_matched += 1
            elif len(wanted := normalize(record.reference).casefold()) > 1 or wanted.isdigit():
                num_mentioned += bool(re.search(rf"\b{re.escape(wanted)}\b", answer.content.casefold()))
    return num_mentioned > num_matched


class WorkloadScores(NamedTuple):
    name: str
    num_records: int
    num_judged: int  # records of which a judge saw an answer
    gains: dict[str, float]  # each model's mean score, less the baseline's on the same prompts


def scores_by_workload(records: Collection[Record], baseline: str) -> list[WorkloadScores]:
    """Each workload's scores, the largest first, and last the small ones together."""
    groups = defaultdict(list)
    for record in records:
        groups[str(getattr(record, "workload", None) or workload_of(record.conversation))].append(record)
    largest = sorted(groups.values(), key=len, reverse=True)
    rest = [record for group in largest[MAX_REPORTED_WORKLOADS:] for record in group]
    named = [(_description(group[0]), group) for group in largest[:MAX_REPORTED_WORKLOADS]]
    return [_scores(name, group, baseline) for name, group in [*named, ("(other)", rest)] if group]


def _scores(name: str, records: Sequence[Record], baseline: str) -> WorkloadScores:
    gains = defaultdict(list)
    for record in records:
        if (own := record.answer_of(baseline)) and own.score is not None:
            for answer in record.candidates:
                if answer is not own and answer.score is not None:
                    gains[answer.model].append(answer.score - own.score)
    num_judged = sum(any(answer.settled_by == "judge" for answer in record.candidates) for record in records)
    return WorkloadScores(
        name, len(records), num_judged, {model: fmean(each) for model, each in gains.items()}
    )


def _description(record: Record) -> str:
    conversation = record.conversation
    tools, schema = ", ".join(tool.name for tool in conversation.tools), conversation.output_format
    text = getattr(record, "workload", None) or conversation.instructions or tools or (schema and schema.name)
    return " ".join(str(text or "(no system prompt)").split())[:40]
