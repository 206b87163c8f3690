"""How one way of sending requests did on one record."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from modi.data.records import Record
from modi.reply import Candidate


class Outcome(NamedTuple):
    score: float  # in the records' metric; NaN for no answer, or a cut one
    flops: float
    usd: float
    num_stages: int = 1
    written: bool = False  # by a fuser
    seconds: float = np.nan


def column(outcomes: np.ndarray, field: str) -> np.ndarray:
    """Of an array with a row for each record."""
    return outcomes[:, Outcome._fields.index(field)]


def seconds_of(calls: Sequence[Candidate], record: Record) -> float:
    """Each stage lasts as long as its slowest call did when it was recorded. Self-checks have no times."""
    stages: dict[int, float] = {}
    for call in (each for each in calls if each.purpose == "answer"):
        answer = record.answer_of(call.model)
        if answer is None or answer.seconds is None:
            return np.nan
        written = min(1.0, call.completion_tokens / (answer.completion_tokens or call.completion_tokens or 1))
        stages[call.stage] = max(stages.get(call.stage, 0.0), answer.seconds * written)
    return sum(stages.values())
