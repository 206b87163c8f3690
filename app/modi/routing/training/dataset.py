"""Records as arrays: a row for each prompt, a column for each model, NaN where there is no label."""

import math
import random
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from itertools import combinations, compress
from re import Pattern
from typing import NamedTuple

import numpy as np

from modi.core.conversation import typical_tokens
from modi.data.pairwise import pairwise_baseline
from modi.data.records import Record
from modi.errors import InputError
from modi.routing.answer_scorer import NUM_ANSWER_STATS, TextReader, clusters_of, overlap, signal_scale
from modi.routing.folder import Scale, fingerprint
from modi.signals import logprobs, read_answer, syntax
from modi.signals.self_check import SELF_CHECK

MIN_RECORDS = 10
# All but the predictor learn from a sample of about this many answers, so that memory stays bounded.
MAX_READ_ANSWERS = 50_000
# In the order in which the calibration reads them. The one that costs a call is the last.
SIGNALS = (syntax.NAME, *logprobs.NAMES, SELF_CHECK.name)


class Answers(NamedTuple):
    """The recorded answers to a sample of the prompts, as arrays of prompts x models."""

    rows: np.ndarray  # each prompt's, in the dataset
    usable: np.ndarray  # it has a label, and serving would not set it aside as empty, refused or invalid
    wins: np.ndarray  # what a relative score has above 1: it counts in a curve, and teaches nothing
    cluster: np.ndarray
    stats: np.ndarray
    overlap: np.ndarray
    words: np.ndarray  # of arrays
    signals: np.ndarray  # `SIGNALS` on a third axis, by `signal_scale`; NaN where one is missing
    tokens: np.ndarray  # on a third axis: the prompt's, the answer's, the cached, and a typical count


@dataclass(frozen=True, slots=True)
class Dataset:
    models: list[str]
    prompts: list[str]
    fingerprints: np.ndarray
    quality: np.ndarray
    log_length: np.ndarray
    answers: Answers
    scale: Scale
    strangers: list[str]  # models of the records that the pool lacks

    def only(self, kept: np.ndarray) -> "Dataset":
        """`kept` has a flag for each row."""
        answers = Answers(*(each[kept[self.answers.rows]] for each in self.answers))
        return replace(
            self,
            prompts=list(compress(self.prompts, kept)),
            fingerprints=self.fingerprints[kept],
            quality=self.quality[kept],
            log_length=self.log_length[kept],
            answers=answers._replace(rows=(kept.cumsum() - 1)[answers.rows]),
        )


def build_dataset(
    records: Iterable[Record], pool_models: Sequence[str], pattern: Pattern[str] | None = None, seed: int = 0
) -> Dataset:
    column_of = {name: column for column, name in enumerate(pool_models)}
    max_sampled, chance = MAX_READ_ANSWERS // max(len(pool_models), 10), random.Random(seed)
    prompts, fingerprints, labels = list[str](), list[int](), list[np.ndarray]()
    sample: list[tuple[int, Record]] = []
    metrics, recorded = set[str](), set[str]()
    for record in records:
        recorded.update(answer.model for answer in record.candidates)
        answers = [each for each in record.candidates if each.model in column_of and each.score is not None]
        if not answers:
            continue
        row, conversation = np.full((2, len(pool_models)), np.nan), record.conversation
        for answer in answers:
            num_tokens = answer.completion_tokens or typical_tokens(answer.content)
            score = min(answer.score or 0, 1) if pairwise_baseline(record.metric) else answer.score
            row[:, column_of[answer.model]] = score, math.log(max(num_tokens, 1))
        if len(sample) < max_sampled:
            sample.append((len(prompts), record))
        elif (slot := chance.randrange(len(prompts) + 1)) < max_sampled:
            sample[slot] = len(prompts), record
        prompts.append(conversation.full_text)
        fingerprints.append(fingerprint(conversation.text))
        labels.append(row)
        metrics.update([record.metric] if record.metric else [])
    if len(prompts) < MIN_RECORDS:
        raise too_few_records(len(prompts), MIN_RECORDS, recorded, pool_models)

    scores, log_length = np.stack(labels, axis=1)
    has_labels = ~np.isnan(scores).all(0)
    models, scale = list(compress(pool_models, has_labels)), scale_of(scores, metrics)
    quality, log_length = scale.quality(scores[:, has_labels]), log_length[:, has_labels]
    hashes, read = np.array(fingerprints, dtype=np.uint64), _read_answers(sample, models, pattern)
    strangers = sorted(recorded - set(pool_models))
    return Dataset(models, prompts, hashes, quality, log_length, read, scale, strangers)


def _read_answers(
    sample: Sequence[tuple[int, Record]], models: Sequence[str], pattern: Pattern[str] | None
) -> Answers:
    shape = len(sample), len(models)
    read = Answers(
        rows=np.array([row for row, _ in sample]),
        usable=np.zeros(shape, dtype=bool),
        wins=np.zeros(shape),
        cluster=np.zeros(shape, dtype=int),
        stats=np.zeros((*shape, NUM_ANSWER_STATS), dtype=np.float32),
        overlap=np.zeros((*shape, len(models)), dtype=np.float32),
        words=np.empty(shape, dtype=object),
        signals=np.full((*shape, len(SIGNALS)), np.nan),
        tokens=np.zeros((*shape, 4)),
    )
    for row, (_, record) in enumerate(sample):
        conversation, texts, finals = record.conversation, {}, {}
        reader = TextReader(conversation.full_text)
        for column, recorded in enumerate(map(record.answer_of, models)):
            if recorded is None or recorded.score is None:
                continue
            answer = recorded.answer(conversation)
            if answer.status == "truncated":  # serving allows longer answers, so it counts as it stands
                answer.status = "ok"
            answer = read_answer(answer, pattern)
            read.tokens[row, column] = *answer.usage[:3], conversation.typical_tokens
            read.wins[row, column] = max(recorded.score - 1, 0) if pairwise_baseline(record.metric) else 0
            if not answer.whole:
                continue
            texts[column], finals[column] = reader(answer.model, answer.content, answer.final), answer.final
            read.stats[row, column], read.words[row, column] = texts[column].stats, texts[column].words
            read.usable[row, column], given = True, {**answer.signals, **syntax.read(answer)}
            read.signals[row, column] = [signal_scale(n, given[n]) if n in given else None for n in SIGNALS]
        for one, other in combinations(texts, 2):
            read.overlap[row, one, other] = read.overlap[row, other, one] = overlap(texts[one], texts[other])
        read.cluster[row] = clusters_of([finals.get(column) for column in range(len(models))])
    if not read.usable.any():
        raise InputError(
            "every scored answer is empty, refused or does not fit its schema; collect them anew"
        )
    return read


def scale_of(scores: np.ndarray, metrics: set[str]) -> Scale:
    """Pairwise scores and those in [0, 1] stay as they are; others are stretched to it, but for extremes."""
    metric = ", ".join(sorted(metrics)) or None
    if 0 <= np.nanmin(scores) <= np.nanmax(scores) <= 1 or (len(metrics) == 1 and pairwise_baseline(metric)):
        return Scale(metric=metric)
    if len(metrics) > 1:
        raise InputError(
            f"the records mix the metrics {metric}, which are not all from 0 to 1; score them all with one"
        )
    low, high = np.nanquantile(scores, [0.005, 0.995])
    if low == high:
        low, high = np.nanmin(scores), np.nanmax(scores)
    return Scale(metric=metric, low=low, high=high if high > low else low + 1)


def too_few_records(found: int, needed: int, recorded: set[str], pool_models: Sequence[str]) -> InputError:
    if recorded and recorded.isdisjoint(pool_models):
        return InputError(
            f"the records have answers of {', '.join(sorted(recorded)[:20])}, but the pool file names "
            f"{', '.join(pool_models[:20])}; pass the pool file that they were collected with"
        )
    return InputError(
        f"{found} records have a scored answer of a pool model, and at least {needed} must; "
        "`modi collect` gathers answers and `modi score` scores them"
    )
