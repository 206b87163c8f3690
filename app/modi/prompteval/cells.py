"""One model's scores on a prompts x questions matrix, checked and turned into arrays."""

from collections import Counter
from collections.abc import Sequence, Sized
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from modi.errors import InputError
from modi.prompteval.arrays import Floats, Ints
from modi.prompteval.requests import MAX_OBSERVATIONS, Id, ObservedScores

MAX_MATRIX_CELLS = 10_000_000
MAX_TEXT_CHARACTERS = 5_000_000


@dataclass
class Cells:
    """Cells of the matrix and their scores. Each appears once, in row-major order."""

    num_prompts: int
    subtasks: Ints  # Each question's, numbered from 0.
    flat: Ints  # Each cell's place in the flattened matrix.
    scores: Floats

    def __post_init__(self) -> None:
        self.subtask_sizes = np.bincount(self.subtasks)
        self.num_questions, self.num_subtasks = len(self.subtasks), len(self.subtask_sizes)
        self.prompts, self.questions = np.divmod(self.flat, self.num_questions)
        self.per_prompt = np.bincount(self.prompts, minlength=self.num_prompts)
        self.per_question = np.bincount(self.questions, minlength=self.num_questions)
        self.per_subtask = np.bincount(self.subtasks[self.questions], minlength=self.num_subtasks)
        self.num_left = self.num_prompts * self.num_questions - len(self)
        self.is_binary = bool(np.isin(self.scores, (0, 1)).all())

    def __len__(self) -> int:
        return len(self.scores)

    @cached_property
    def rows(self) -> Ints:
        """Each cell's row. A row is one prompt on one subtask."""
        return np.asarray(self.prompts * self.num_subtasks + self.subtasks[self.questions])

    def row_totals(self, amounts: Floats | None = None) -> Floats:
        """The sum of an amount for each cell, as [prompt, subtask]. By default, the number of cells."""
        totals = np.bincount(self.rows, amounts, self.num_prompts * self.num_subtasks)
        return totals.astype(float).reshape(self.num_prompts, -1)

    def over_subtasks(self, accuracies: Floats) -> Floats:
        """From accuracies whose last axis is the subtask to those on all questions."""
        return np.asarray((accuracies @ (self.subtask_sizes / self.num_questions)).clip(0, 1))


@dataclass
class TriedCells(Cells):
    """Every cell that was tried. One that failed has NaN for its score.

    A mishap is an answer that was cut off, could not be parsed or never came.
    """

    least: Floats  # What each cell might have scored without a mishap.
    most: Floats

    @property
    def has_mishaps(self) -> bool:
        return bool((self.least < self.most).any())

    @cached_property
    def scored(self) -> Cells:
        is_scored = ~np.isnan(self.scores)
        return Cells(self.num_prompts, self.subtasks, self.flat[is_scored], self.scores[is_scored])


class Observed:
    """The scores in a request, with the ids that they go by."""

    def __init__(self, request: ObservedScores) -> None:
        self.prompt_ids, self.question_ids = _ids(request)
        self.prompt_texts, self.warnings = request.prompt_texts, list[str]()
        num_prompts, num_questions = len(self.prompt_ids), len(self.question_ids)
        flat, scores, statuses = self._observations(request)
        check_length(self.prompt_texts, "prompt_texts", num_prompts, "one for each prompt")
        if sum(map(len, self.prompt_texts or ())) > MAX_TEXT_CHARACTERS:
            raise InputError(f"prompt_texts: the limit is {MAX_TEXT_CHARACTERS:,} characters in all")
        is_scored, has_status = ~np.isnan(scores), statuses != ""
        if (clash := np.flatnonzero((statuses == "failed") & is_scored)).size:
            raise InputError(f"observations[{clash[0]}]: a failed cell has no score; make it null")
        # A failure is made good by a score for the same cell.
        is_failed = has_status & ~np.isin(flat, flat[is_scored])
        masks = {kind: (statuses == kind) & is_scored for kind in ("cut", "unparsed")} | {"failed": is_failed}
        self.mishaps_per_prompt = {
            kind: np.bincount(flat[mask] // num_questions, minlength=num_prompts)
            for kind, mask in masks.items()
        }
        # A failed cell might have scored anything; a cut or unparsed one, no less than it did.
        least, most = np.nan_to_num(scores), np.where(has_status, 1.0, scores)
        kept = is_scored | is_failed
        distinct, cell, repeats = np.unique(flat[kept], return_inverse=True, return_counts=True)
        means = (np.bincount(cell, each[kept], len(distinct)) / repeats for each in (scores, least, most))
        self.tried = TriedCells(num_prompts, np.zeros(num_questions, np.intp), distinct, *means)
        if len(self.cells) < is_scored.sum():
            prompt, question = divmod(Counter(flat[is_scored].tolist()).most_common(1)[0][0], num_questions)
            self.warnings.append(
                f"Repeated cells were averaged ({is_scored.sum():,} scores for {len(self.cells):,} cells), "
                f"such as prompt {self.prompt_ids[prompt]!r}, question {self.question_ids[question]!r}."
            )

    @property
    def cells(self) -> Cells:
        """Those that have a score."""
        return self.tried.scored

    def _observations(self, request: ObservedScores) -> tuple[Ints, Floats, np.ndarray]:
        """Each one's place in the flattened matrix, its score or NaN, and its status or ''."""
        if request.scores is None:
            given = request.observations or []
            prompts = positions_of([seen["prompt"] for seen in given], self.prompt_ids, "prompt")
            questions = positions_of([seen["question"] for seen in given], self.question_ids, "question")
            scores = np.array([seen["score"] for seen in given], float)
            statuses = np.array([seen.get("status") or "" for seen in given], str)
            return prompts * len(self.question_ids) + questions, scores, statuses
        rows, size = request.scores, len(self.question_ids)
        check_length(rows, "scores", len(self.prompt_ids), "one row for each prompt")
        for i, row in enumerate(rows):
            check_length(row, f"scores[{i}]", size, "one for each question, null if not evaluated")
        scores = np.array(rows, float).ravel()
        flat = np.flatnonzero(~np.isnan(scores))
        if len(flat) > MAX_OBSERVATIONS:
            raise InputError(f"scores: {len(flat):,} are evaluated; the limit is {MAX_OBSERVATIONS:,}")
        return flat, scores[flat], np.full(len(flat), "")


def _ids(request: ObservedScores) -> tuple[Sequence[Id], Sequence[Id]]:
    prompts, questions, scores = request.prompts, request.questions, request.scores
    if scores is not None:
        if request.observations is not None:
            raise InputError("give scores or observations, not both")
        prompts, questions = prompts or len(scores), questions or len(scores[0])
    if prompts is None or questions is None:
        raise InputError("give scores, or else prompts and questions (each a count or a list of ids)")
    prompt_ids, question_ids = _distinct(prompts, "prompts"), _distinct(questions, "questions")
    if len(prompt_ids) * len(question_ids) > MAX_MATRIX_CELLS:
        size = f"{len(prompt_ids):,} x {len(question_ids):,}"
        raise InputError(f"prompts x questions is {size}; the limit is {MAX_MATRIX_CELLS:,} cells")
    return prompt_ids, question_ids


def _distinct(ids: int | list[Id], field: str) -> Sequence[Id]:
    if isinstance(ids, int):
        return range(ids)
    name, count = Counter(map(str, ids)).most_common(1)[0]
    if count > 1:
        raise InputError(f"{field}: the id {quoted(name)} appears {count} times")
    return ids


def positions_of(used: Sequence[Id], ids: Sequence[Id], field: str) -> Ints:
    """Where each of `used` stands among the ids."""
    known = {str(name): position for position, name in enumerate(ids)}
    positions = np.array([known.get(str(name), -1) for name in used], dtype=np.intp)
    if (positions < 0).any():
        at = int(positions.argmin())
        expected = f"0 to {len(ids) - 1}" if isinstance(ids, range) else f"those in {field}s"
        raise InputError(f"observations[{at}].{field}: unknown id {quoted(used[at])}; the ids are {expected}")
    return positions


def check_length(items: Sized | None, place: str, expected: int, rule: str) -> None:
    if items is not None and len(items) != expected:
        raise InputError(f"{place}: has {len(items):,} items, but needs {expected:,}: {rule}")


def quoted(name: Id) -> str:
    """An id for a message. It may be a whole template."""
    return repr(str(name)[:80])
