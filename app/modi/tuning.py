"""The steps of `modi tune`: collect, score and train. It refuses what it must before any call."""

import os
import re
from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Sequence
from pathlib import Path
from statistics import fmean
from typing import NamedTuple

from modi.answers.final import final_answer
from modi.answers.normalize import normalize
from modi.core.workload import workload_of
from modi.data.client import chosen_models
from modi.data.collect import Collector
from modi.data.estimate import CostEstimate, judging_estimate
from modi.data.pairwise import PREFIX, compared_with, pairwise_baseline
from modi.data.records import Record
from modi.data.score import Scoring, load_scorer, named_scorer, refuse_other_metrics
from modi.data.scorers import JUDGE_MAX_TOKENS, FinalAnswerMatch, json_in
from modi.errors import InputError
from modi.pool import baseline_name
from modi.routing.folder import TrainedRouter
from modi.routing.recipe import Recipe
from modi.routing.training.dataset import MIN_RECORDS
from modi.routing.training.train import fit_router
from modi.runtime.progress import Reporter

MAX_REPORTED_WORKLOADS = 12
_MOST = 0.8


class Tuning(Collector):
    """A collector that goes on to score the answers, and to train on them."""

    max_failed_share = 0.05

    def prepare(self, scorer: str | None, judge: str | None, self_check: bool) -> None:
        """Choose the baseline and the scorer, and plan the calls."""
        pool, pattern = self.pool, self.pool.answer_pattern
        everything = (self.store.records | {record.id: record for record in self.records}).values()
        if len(everything) < MIN_RECORDS:
            raise InputError(f"training needs {MIN_RECORDS} prompts or more, and a few hundred to save much")
        if len(pool.models) < 2:
            raise InputError("the pool has one model, so there is nothing cheaper to choose; add another")
        given = named_scorer(scorer, judge, everything, pool, for_judge="pairwise")
        if not given and any(answer.score is not None for each in everything for answer in each.candidates):
            raise InputError(
                "the records already have scores, by a scorer that they do not name; "
                "give it as --scorer, or use them as they are with `modi train`"
            )
        self.baseline = pool.baseline_model or compared_with(given) or baseline_name(pool)
        # Why the scorer was chosen, unless it was given.
        name, self.reason = (given, "") if given else choose_scorer(self.records, self.baseline, pattern)
        if compared_with(name) not in (None, self.baseline):
            raise InputError(f"scorer {name} does not suit the pool file's baseline_model")
        judge, metric = judge or pairwise_baseline(name), name
        chosen_models(pool, [self.baseline, judge or self.baseline])
        if not judge:
            loaded = load_scorer(name, None, pattern)
            loaded.check_reference(next((each.reference for each in everything if each.reference), None))
            metric = loaded.metric
        refuse_other_metrics(everything, metric)
        self.scoring = Scoring(pool, name, judge, JUDGE_MAX_TOKENS, self.settings.concurrency)
        # The service must compare with the model that the labels compare with.
        self.new_baseline = None if pool.baseline_model else compared_with(name)
        self.pool = pool.model_copy(update={"baseline_model": pool.baseline_model or self.new_baseline})
        # The baseline gets no self-check, since doubting it would save nothing.
        self.plan(pool.models, {each.name for each in pool.models if self_check} - {self.baseline})

    def estimates(self, warn: Callable[[str], None]) -> dict[str, CostEstimate]:
        found, baseline = super().estimates(warn), pairwise_baseline(self.scoring.name)
        if judge := self.scoring.judge:
            label = f"{judge}, as judge, if no answers agree" if baseline else f"{judge}, as judge"
            found[label] = judging_estimate(self.pool, judge, self.records, baseline, self.lengths)
        return found

    def reconsider(self) -> None:
        """Choose the scorer again, unless it was given, now that the baseline's answers are known."""
        if self.reason:
            answered = [self.store.records[record.id] for record in self.records]
            self.scoring.name, self.reason = choose_scorer(answered, self.baseline, self.pool.answer_pattern)

    def train(self, encoder: str | None, out: Path, reporter: Reporter) -> TrainedRouter:
        recipe = Recipe(encoder, freeze_encoder=True)
        return fit_router(self.store.records.values(), self.pool, out, recipe, reporter)

    def pool_file_changes(self, path: Path | None, out: Path) -> dict[str, str]:
        """The settings that the pool file at `path` must gain to serve the router in `out`."""
        changes = {"baseline_model": self.new_baseline} if self.new_baseline else {}
        if self.pool.router is None or self.pool.router.resolve() != out.resolve():
            # A pool file's paths start at its own folder.
            changes["router"] = os.path.relpath(out, path.parent) if path else str(out.resolve())
        return changes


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


def _answers_in_sentences(records: Iterable[Record], baseline: str, pattern: re.Pattern[str] | None) -> bool:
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
    means = {model: fmean(each) for model, each in gains.items()}
    return WorkloadScores(name, len(records), num_judged, means)


def _description(record: Record) -> str:
    conversation = record.conversation
    tools, schema = ", ".join(tool.name for tool in conversation.tools), conversation.output_format
    text = getattr(record, "workload", None) or conversation.instructions or tools or (schema and schema.name)
    return " ".join(str(text or "(no system prompt)").split())[:40]
