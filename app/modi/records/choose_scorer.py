"""Picks the best scorer that a file of prompts allows, from its references and the baseline's answers."""

import re
from collections.abc import Sequence
from statistics import fmean
from typing import NamedTuple

from modi.answers.final import final_answer
from modi.answers.normalize import normalize
from modi.errors import InputError
from modi.records.record import Record
from modi.records.scorers.agreement import Agreement
from modi.records.scorers.matching import FinalAnswerMatch, json_in

_MOST = 0.8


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
