"""One model's evaluated cells of a prompts x questions matrix."""

from collections import Counter
from collections.abc import Sequence, Sized
from dataclasses import dataclass, replace
from functools import cached_property
from typing import get_args

import numpy as np

from modi.errors import InputError
from modi.prompteval.arrays import Floats, Ints
from modi.prompteval.requests import (
    MAX_MATRIX_CELLS,
    MAX_OBSERVATIONS,
    MAX_TEXT_CHARACTERS,
    UNNAMED,
    Id,
    ObservedScores,
    Status,
)


@dataclass(frozen=True)
class Cells:
    """The evaluated cells. Each appears once, in row-major order, with a score in [0, 1]."""

    num_prompts: int
    num_questions: int
    prompts: Ints
    questions: Ints
    scores: Floats
    subtask_of: Ints | None = None  # For each question, numbered from 0.

    @classmethod
    def averaging(
        cls, num_prompts: int, num_questions: int, prompts: Ints, questions: Ints, scores: Floats
    ) -> "Cells":
        """Sort observations, and average those that repeat a cell."""
        flat, cell, repeats = np.unique(
            prompts * num_questions + questions, return_inverse=True, return_counts=True
        )
        means = np.bincount(cell, scores, len(flat)) / repeats
        return cls(num_prompts, num_questions, flat // num_questions, flat % num_questions, means)

    def __len__(self) -> int:
        return len(self.scores)

    @cached_property
    def flat(self) -> Ints:
        """Each cell's place in the flattened matrix."""
        return self.prompts * self.num_questions + self.questions

    @cached_property
    def per_prompt(self) -> Ints:
        return np.bincount(self.prompts, minlength=self.num_prompts)

    @cached_property
    def per_question(self) -> Ints:
        return np.bincount(self.questions, minlength=self.num_questions)

    @cached_property
    def prompt_totals(self) -> Floats:
        return np.bincount(self.prompts, self.scores, self.num_prompts).astype(float)

    @cached_property
    def subtasks(self) -> Ints:
        return np.zeros(self.num_questions, np.intp) if self.subtask_of is None else self.subtask_of

    @cached_property
    def subtask_sizes(self) -> Ints:
        return np.bincount(self.subtasks)

    @property
    def num_subtasks(self) -> int:
        return len(self.subtask_sizes)

    @cached_property
    def by_subtask(self) -> "Cells":
        """The same cells with a row for each prompt on each subtask, in place of one for each prompt."""
        rows = self.prompts * self.num_subtasks + self.subtasks[self.questions]
        return replace(self, num_prompts=self.num_prompts * self.num_subtasks, prompts=rows)

    @cached_property
    def is_binary(self) -> bool:
        return bool(np.isin(self.scores, (0, 1)).all())

    @property
    def is_complete(self) -> bool:
        return len(self) == self.num_prompts * self.num_questions


@dataclass(frozen=True)
class Mishaps:
    """The answers that were cut off, could not be parsed or never came, and what they might have scored."""

    counts: dict[Status, Ints]  # For each prompt.
    tried: Cells  # Every cell that was tried, with NaN for one that failed.
    least: Floats  # For each of those, the least that it might have scored.
    most: Floats

    @classmethod
    def none(cls, cells: Cells) -> "Mishaps":
        counts = dict.fromkeys(get_args(Status), np.zeros(cells.num_prompts, np.intp))
        return cls(counts, cells, cells.scores, cells.scores)

    @classmethod
    def of(
        cls, cells: Cells, statuses: Sequence[Status | None], prompts: Ints, questions: Ints, scores: Floats
    ) -> "Mishaps":
        """From statuses. A failed cell might have scored anything; a cut or unparsed one, no less."""
        if not any(statuses):
            return cls.none(cells)
        kinds, is_scored = np.array(statuses), ~np.isnan(scores)
        if (clash := np.flatnonzero((kinds == "failed") & is_scored)).size:
            raise InputError(f"observations[{clash[0]}]: a failed cell has no score; make it null")
        has_status = kinds.astype(bool)
        # A failure is made good by a score for the same cell.
        is_failed = has_status & ~np.isin(prompts * cells.num_questions + questions, cells.flat)
        masks: dict[Status, Ints] = {kind: (kinds == kind) & is_scored for kind in ("cut", "unparsed")}
        masks["failed"] = is_failed
        counts = {kind: np.bincount(prompts[at], minlength=cells.num_prompts) for kind, at in masks.items()}
        kept = is_scored | is_failed
        tried, least, most = (
            Cells.averaging(
                cells.num_prompts, cells.num_questions, prompts[kept], questions[kept], each[kept]
            )
            for each in (scores, np.nan_to_num(scores), np.where(has_status, 1.0, scores))
        )
        return cls(counts, tried, least.scores, most.scores)

    def __bool__(self) -> bool:
        return bool((self.least < self.most).any())


@dataclass(frozen=True)
class Observed:
    """The scores in a request, with the ids that they go by."""

    prompt_ids: Sequence[Id]
    question_ids: Sequence[Id]
    prompt_texts: list[str] | None
    cells: Cells
    mishaps: Mishaps
    warnings: list[str]


def observe(request: ObservedScores) -> Observed:
    prompt_ids, question_ids = _ids(request)
    num_prompts, num_questions = len(prompt_ids), len(question_ids)
    if request.scores is not None:
        table = np.array(request.scores, dtype=float)
        prompts, questions = np.nonzero(~np.isnan(table))
        scores, statuses = table[prompts, questions], []
    else:
        observations = request.observations or []
        scores = np.array([seen["score"] for seen in observations], dtype=float)
        prompts = positions_of([seen["prompt"] for seen in observations], prompt_ids, "prompt")
        questions = positions_of([seen["question"] for seen in observations], question_ids, "question")
        statuses = [seen.get("status") for seen in observations]
    tried = prompts, questions, scores
    prompts, questions, scores = (values[~np.isnan(scores)] for values in tried)
    if len(scores) > MAX_OBSERVATIONS:
        raise InputError(f"scores: {len(scores):,} are evaluated; the limit is {MAX_OBSERVATIONS:,}")
    cells = Cells.averaging(num_prompts, num_questions, prompts, questions, scores)

    warnings = []
    if len(cells) < len(scores):
        repeats = Counter(zip(prompts.tolist(), questions.tolist(), strict=True))
        [((prompt, question), _)] = repeats.most_common(1)
        warnings.append(
            f"Repeated cells were averaged ({len(scores):,} scores for {len(cells):,} cells), "
            f"such as prompt {prompt_ids[prompt]!r}, question {question_ids[question]!r}."
        )
    if (texts := request.prompt_texts) is not None:
        check_length(texts, "prompt_texts", num_prompts, "one for each prompt")
        if sum(map(len, texts)) > MAX_TEXT_CHARACTERS:
            raise InputError(f"prompt_texts: the limit is {MAX_TEXT_CHARACTERS:,} characters in all")
    return Observed(prompt_ids, question_ids, texts, cells, Mishaps.of(cells, statuses, *tried), warnings)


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
        raise InputError(
            f"prompts x questions is {len(prompt_ids):,} x {len(question_ids):,}; "
            f"the limit is {MAX_MATRIX_CELLS:,} cells"
        )
    if scores is not None:
        check_length(scores, "scores", len(prompt_ids), "one row for each prompt")
        for i, row in enumerate(scores):
            check_length(
                row, f"scores[{i}]", len(question_ids), "one for each question, null if not evaluated"
            )
    return prompt_ids, question_ids


def _distinct(ids: int | list[Id], field: str) -> Sequence[Id]:
    if isinstance(ids, int):
        return range(ids)
    name, count = Counter(map(str, ids)).most_common(1)[0]
    if count > 1:
        raise InputError(f"{field}: the id {name[:80]!r} appears {count} times")
    return ids


def positions_of(used: list[Id], ids: Sequence[Id], field: str) -> Ints:
    known = {str(name): position for position, name in enumerate(ids)}
    positions = np.array([known.get(str(name), -1) for name in used], dtype=np.intp)
    if (positions < 0).any():
        at = int(positions.argmin())
        expected = f"0 to {len(ids) - 1}" if isinstance(ids, range) else f"those in {field}s"
        raise InputError(
            f"observations[{at}].{field}: unknown id {str(used[at])[:80]!r}; the ids are {expected}"
        )
    return positions


def check_length(items: Sized, place: str, expected: int, rule: str) -> None:
    if len(items) != expected:
        raise InputError(f"{place}: has {len(items):,} items, but needs {expected:,}: {rule}")


def has_unnamed(ids: Sequence[Id]) -> bool:
    return not isinstance(ids, range) and any(str(name).startswith(UNNAMED) for name in ids)
