"""What the recorded answers say, as arrays with a row for each prompt and a column for each model."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import compress
from re import Pattern

import numpy as np

from modi.answers.final import final_answer
from modi.core.conversation import typical_tokens
from modi.records.record import Record, RecordedAnswer
from modi.router.answer_scorer import NO_SIDE, sides_of
from modi.router.calibration import SIGNALS
from modi.router.features import NUM_ANSWER_STATS, Reading, overlap, read_answer


@dataclass(frozen=True, slots=True)
class Readings:
    """What the answers of a sample of the prompts say."""

    rows: np.ndarray  # in the dataset
    side: np.ndarray
    stats: np.ndarray
    overlap: np.ndarray  # prompts x models x models
    words: list[list[np.ndarray | None]]
    signals: np.ndarray  # of confidence, on a third axis
    tokens: np.ndarray  # on a third axis: the prompt's, the answer's, and the prompt's by a nominal count

    def only(self, kept: np.ndarray) -> "Readings":
        """`kept` has a flag for each row of the dataset."""
        read = kept[self.rows]
        rows, words = (kept.cumsum() - 1)[self.rows[read]], list(compress(self.words, read))
        return Readings(
            rows,
            self.side[read],
            self.stats[read],
            self.overlap[read],
            words,
            self.signals[read],
            self.tokens[read],
        )


def completion_tokens(answer: RecordedAnswer) -> int:
    if answer.completion_tokens is None:
        return typical_tokens(answer.content)
    return answer.completion_tokens


def _final(answer: RecordedAnswer, pattern: Pattern[str] | None) -> str | None:
    return answer.content if answer.tool_calls else final_answer(answer.text, pattern)


def read_answers(
    sample: Sequence[tuple[int, Record]], models: Sequence[str], pattern: Pattern[str] | None
) -> Readings:
    shape = len(sample), len(models)
    side, stats = np.full(shape, NO_SIDE), np.zeros((*shape, NUM_ANSWER_STATS), dtype=np.float32)
    overlaps, words = np.zeros((*shape, len(models)), dtype=np.float32), []
    signals, counts = np.full((*shape, len(SIGNALS)), np.nan), np.zeros((*shape, 3))
    for index, (_, record) in enumerate(sample):
        prompt, nominal = record.conversation.text, record.conversation.typical_tokens
        scored = {answer.model: answer for answer in record.candidates if answer.score is not None}
        answers = {column: scored[model] for column, model in enumerate(models) if model in scored}
        finals = {column: _final(answer, pattern) for column, answer in answers.items()}
        side[index] = sides_of([finals.get(column) for column in range(len(models))])
        readings: dict[int, Reading] = {}
        for column, answer in answers.items():
            reading = read_answer(prompt, answer.model, answer.content, finals[column])
            stats[index, column] = reading.stats
            signals[index, column] = [getattr(answer, name, None) for name in SIGNALS]
            counts[index, column] = answer.prompt_tokens or nominal, completion_tokens(answer), nominal
            for other, earlier in readings.items():
                overlaps[index, column, other] = overlaps[index, other, column] = overlap(reading, earlier)
            readings[column] = reading
        words.append([readings[c].words if c in readings else None for c in range(len(models))])
    return Readings(np.array([row for row, _ in sample]), side, stats, overlaps, words, signals, counts)
