"""Earlier requests train a router, and later ones that no router has met judge it."""

from collections.abc import Collection, Sequence

from modi.bench.cases import Cases, scored_models
from modi.data.records import Record
from modi.routing.folder import fingerprint

TRIAL_SHARE = 0.25
MAX_TRIAL_RECORDS = 2000
MIN_TRIAL_RECORDS = 50
# A model that has answered fewer of the later requests than this is left out of the trial.
MIN_ANSWERED_SHARE = 0.5


def split(
    records: Sequence[Record], pool_models: Sequence[str], known: Collection[int]
) -> tuple[list[Record], Cases]:
    """`records` are in order of time; `known` has the fingerprints that the current router was trained on."""
    num_earlier = len(records) - min(round(TRIAL_SHARE * len(records)), MAX_TRIAL_RECORDS)
    earlier, later = list(records[:num_earlier]), records[num_earlier:]
    seen = {*known, *map(_fingerprint, earlier)}
    answered = [scored_models(record) for record in later]
    models = [m for m in pool_models if sum(m in each for each in answered) > MIN_ANSWERED_SHARE * len(later)]
    unseen = []
    for record, names in zip(later, answered, strict=True):
        # A repeated prompt counts once, or a few popular ones would decide.
        if names >= set(models) and (prompt := _fingerprint(record)) not in seen:
            seen.add(prompt)
            unseen.append(record)
    return earlier, Cases(unseen, models, [])


def _fingerprint(record: Record) -> int:
    return fingerprint(record.conversation.text)
