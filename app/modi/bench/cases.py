"""Chooses the records that `modi bench` replays."""

import random
from collections import Counter
from collections.abc import Collection, Iterable, Sequence
from typing import NamedTuple

import numpy as np

from modi.data.records import Record
from modi.errors import InputError
from modi.providers.recorded import Recording
from modi.routing.folder import fingerprint
from modi.routing.training.dataset import too_few_records


class Cases(NamedTuple):
    records: list[Record]  # each with a scored answer of every one of `models`
    models: list[str]
    notes: list[str]

    @property
    def scores(self) -> np.ndarray:
        return scores_of(self.records, self.models)


def scores_of(records: Sequence[Record], models: Sequence[str]) -> np.ndarray:
    """The scores, with a row for each record and a column for each model."""
    by_model = [{answer.model: answer.score for answer in record.candidates} for record in records]
    return np.array([[each[model] for model in models] for each in by_model], dtype=float)


def choose_cases(
    records: Iterable[Record], pool_models: Sequence[str], trained_on: Collection[int], max_records: int
) -> Cases:
    """A random sample of the fullest records, of prompts that the router has not met if there are any."""
    chance, wanted = random.Random(0), set(pool_models)
    recorded, scored, sample = set[str](), set[str](), list[Record]()
    # Records are of a kind by whether their prompt is new, and by how many models have a score.
    counts, best_kind = Counter[tuple[bool, int]](), (False, 0)
    for record in records:
        recorded.update(answer.model for answer in record.candidates)
        names, prompt = scored_models(record) & wanted, record.conversation.text
        if not names or not prompt.strip():
            continue
        scored |= names
        kind = fingerprint(prompt) not in trained_on, len(names)
        counts[kind] += 1
        if kind > best_kind:
            best_kind, sample = kind, []
        if kind == best_kind and len(sample) < max_records:
            sample.append(record)
        elif kind == best_kind and (slot := chance.randrange(counts[kind])) < max_records:
            sample[slot] = record
    if not sample:
        raise too_few_records(0, 1, recorded, pool_models)
    is_new, num_models = best_kind
    if num_models < len(scored):
        raise InputError(
            f"no record to replay has scored answers of all {len(scored)} models, and policies can be "
            "compared only on such records; `modi collect` fills the gaps"
        )

    notes = []
    if not is_new:
        notes.append("The router was trained on all of these prompts, so the figures flatter it.")
    elif num_known := sum(count for (new, _), count in counts.items() if not new):
        notes.append(f"{num_known:,} records are left out because the router was trained on them.")
    if num_sparse := sum(n for (new, size), n in counts.items() if new == is_new and size < num_models):
        notes.append(f"{num_sparse:,} records are left out because some model has no scored answer in them.")
    if (num_best := counts[best_kind]) > len(sample):
        notes.append(f"These are a random {len(sample):,} of {num_best:,} records; see --max-records.")
    if absent := [name for name in pool_models if name not in scored]:
        notes.append(f"No policy may ask {', '.join(absent)}, of which no scored answer is recorded.")
    return Cases(sample, [name for name in pool_models if name in scored], notes)


def scored_models(record: Record) -> set[str]:
    return {answer.model for answer in record.candidates if answer.score is not None}


def recording_of(record: Record) -> Recording:
    conversation = record.conversation
    return Recording(conversation, {each.model: each.answer(conversation) for each in record.candidates})
