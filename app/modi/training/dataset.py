"""Records as arrays: a row for each prompt, a column for each model, NaN where there is no label."""

import math
import random
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from itertools import compress
from re import Pattern

import numpy as np

from modi.errors import InputError
from modi.records.record import Record
from modi.router.manifest import Scale
from modi.training.readings import Readings, completion_tokens, read_answers

MIN_RECORDS = 10
# The answer scorer learns from a sample of about this many answers, so that their texts need not be kept.
MAX_READ_ANSWERS = 100_000


@dataclass(frozen=True, slots=True)
class Dataset:
    models: list[str]
    prompts: list[str]
    quality: np.ndarray
    log_length: np.ndarray
    readings: Readings
    scale: Scale
    strangers: list[str]  # models of the records that the pool lacks

    def only(self, kept: np.ndarray) -> "Dataset":
        return replace(
            self,
            prompts=list(compress(self.prompts, kept)),
            quality=self.quality[kept],
            log_length=self.log_length[kept],
            readings=self.readings.only(kept),
        )


def scale_of(scores: np.ndarray, metrics: set[str]) -> Scale:
    """Scores within [0, 1] stay as they are; others are stretched to it, leaving out the extremes."""
    if len(metrics) > 1 and not 0 <= np.nanmin(scores) <= np.nanmax(scores) <= 1:
        raise InputError(
            f"the records mix the metrics {', '.join(sorted(metrics))}, which are not all from 0 to 1; "
            "score them all with one"
        )
    metric = ", ".join(sorted(metrics)) or None
    if 0 <= np.nanmin(scores) <= np.nanmax(scores) <= 1:
        return Scale(metric=metric)
    low, high = np.nanquantile(scores, [0.005, 0.995])
    if low == high:
        low, high = np.nanmin(scores), np.nanmax(scores)
    return Scale(metric=metric, low=low, high=high if high > low else low + 1)


def build_dataset(
    records: Iterable[Record], pool_models: Sequence[str], pattern: Pattern[str] | None = None, seed: int = 0
) -> Dataset:
    column_of = {name: column for column, name in enumerate(pool_models)}
    max_sampled = MAX_READ_ANSWERS // max(len(pool_models), 10)
    prompts: list[str] = []
    labels: list[np.ndarray] = []
    sample: list[tuple[int, Record]] = []
    metrics: set[str] = set()
    recorded: set[str] = set()
    chance = random.Random(seed)
    for record in records:
        recorded.update(answer.model for answer in record.candidates)
        answers = [each for each in record.candidates if each.model in column_of and each.score is not None]
        if not answers:
            continue
        row = np.full((2, len(pool_models)), np.nan)
        for answer in answers:
            row[:, column_of[answer.model]] = answer.score, math.log(max(completion_tokens(answer), 1))
        entry = len(prompts), record
        if len(sample) < max_sampled:
            sample.append(entry)
        elif (slot := chance.randrange(len(prompts) + 1)) < max_sampled:
            sample[slot] = entry
        prompts.append(record.conversation.text)
        labels.append(row)
        metrics.update([record.metric] if record.metric else [])
    if len(prompts) < MIN_RECORDS:
        raise too_few_records(len(prompts), MIN_RECORDS, recorded, pool_models)

    scores, log_length = np.stack(labels, axis=1)
    has_labels = ~np.isnan(scores).all(0)
    models = [name for name, labelled in zip(pool_models, has_labels, strict=True) if labelled]
    scale = scale_of(scores, metrics)
    return Dataset(
        models,
        prompts,
        scale.quality(scores[:, has_labels]),
        log_length[:, has_labels],
        read_answers(sample, models, pattern),
        scale,
        sorted(recorded - set(pool_models)),
    )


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
