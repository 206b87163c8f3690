"""All that a request says about its score matrix, checked and turned into arrays."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from modi.errors import InputError
from modi.prompteval import requests
from modi.prompteval.arrays import Floats, Ints
from modi.prompteval.cells import Cells, Observed, check_length, observe, positions_of
from modi.prompteval.features import Factors
from modi.prompteval.ids import has_unnamed
from modi.prompteval.requests import MAX_SUBTASK_ROWS, Evaluation, Id, Scores

# An effect counts by half after this many cells. Prompts differ far less than questions do.
PROMPT_PRIOR_CELLS, QUESTION_PRIOR_CELLS = 20, 1
NUM_ROUNDS = 10
MIN_SHARED_PROMPTS = 0.5


@dataclass(frozen=True)
class Borrowed:
    """What other models' scores say about these prompts and questions: a column of effects for each model."""

    prompts: Floats | None = None
    questions: Floats | None = None
    unrelated: Sequence[int] = ()  # The results that speak of neither.


class Lesson(NamedTuple):
    """How far a template moved one earlier model's score."""

    text: str
    model: int
    effect: float


def observe_earlier(results: Sequence[Scores]) -> list[Observed]:
    observed = []
    for number, result in enumerate(results):
        try:
            observed.append(observe(result))
        except InputError as error:
            raise InputError(f"earlier[{number}]: {error.message}") from None
        if not observed[-1].cells:
            raise InputError(f"earlier[{number}]: it has no score")
    return observed


def borrow(own: Observed, earlier: Sequence[Observed]) -> Borrowed:
    """Questions are matched by id. Prompts are matched by text where both have texts, and else by id."""
    prompts, questions, unrelated = [], [], []
    for number, other in enumerate(earlier):
        names = (own.prompt_ids, other.prompt_ids)
        if own.prompt_texts and other.prompt_texts:
            names = (own.prompt_texts, other.prompt_texts)
        prompt_effects, question_effects = _effects(other.cells)
        by_prompt = _matched(*names, prompt_effects)
        by_question = _matched(own.question_ids, other.question_ids, question_effects)
        shares_prompts = np.isfinite(by_prompt).mean() >= MIN_SHARED_PROMPTS
        shares_questions = np.isfinite(by_question).any()
        prompts += [by_prompt] if shares_prompts else []
        questions += [by_question] if shares_questions else []
        unrelated += [] if shares_prompts or shares_questions else [number]
    return Borrowed(_side_by_side(prompts), _side_by_side(questions), unrelated)


def lessons_of(own: Observed, earlier: Sequence[Observed]) -> tuple[Lesson, ...]:
    """A result without texts has those of the prompts with the same ids."""
    texts_by_id = dict(zip(map(str, own.prompt_ids), own.prompt_texts or (), strict=False))
    return tuple(
        Lesson(text, model, effect)
        for model, other in enumerate(earlier)
        for text, effect in zip(
            other.prompt_texts or [texts_by_id.get(str(name), "") for name in other.prompt_ids],
            _effects(other.cells)[0].tolist(),
            strict=True,
        )
        if text and np.isfinite(effect)
    )


def _effects(cells: Cells) -> tuple[Floats, Floats]:
    """An additive fit, so that a prompt is not blamed for its hard questions. NaN where there is no cell."""
    centred, prompts = cells.scores - cells.scores.mean(), np.zeros(cells.num_prompts)
    for _ in range(NUM_ROUNDS):
        totals = np.bincount(cells.questions, centred - prompts[cells.prompts], cells.num_questions)
        questions = totals / (cells.per_question + QUESTION_PRIOR_CELLS)
        totals = np.bincount(cells.prompts, centred - questions[cells.questions], cells.num_prompts)
        prompts = totals / (cells.per_prompt + PROMPT_PRIOR_CELLS)
    return np.where(cells.per_prompt, prompts, np.nan), np.where(cells.per_question, questions, np.nan)


def _matched(names: Sequence[object], other_names: Sequence[object], effects: Floats) -> Floats:
    by_name = dict(zip(map(str, other_names), effects.tolist(), strict=True))
    return np.array([by_name.get(str(name), np.nan) for name in names])


def _side_by_side(columns: list[Floats]) -> Floats | None:
    return np.nan_to_num(np.column_stack(columns)) if columns else None


# From texts to a row for each. For fine-tuned embeddings, it is also given the lessons.
Embed = Callable[..., Floats]


@dataclass(frozen=True)
class Matrix(Observed):
    """The scores, and what else is known of their prompts and questions."""

    embeddings: Floats | None
    prompt_features: Floats | None
    question_features: Floats | None
    borrowed: Borrowed
    factors: Factors | None
    subtask_ids: Sequence[Id]  # Empty if the request names none.


def to_matrix(request: Evaluation, embed: Embed | None = None) -> Matrix:
    own, earlier = observe(request), observe_earlier(request.earlier)
    cells = own.cells
    if request.prompt_factors is not None:
        check_length(
            request.prompt_factors, "prompt_factors", cells.num_prompts, "one object for each prompt"
        )
    if subtask_ids := _subtask_ids(request.subtasks, cells, own.warnings):
        cells = replace(cells, subtask_of=positions_of(request.subtasks or [], subtask_ids, "subtask"))
    borrowed = borrow(own, earlier)
    if borrowed.unrelated and request.text_features != "fine-tuned":
        raise InputError(
            f"earlier[{borrowed.unrelated[0]}]: it has scores for none of these questions, "
            "and for too few of these prompts; give both the same ids"
        )
    return Matrix(
        **vars(replace(own, cells=cells)),
        embeddings=_embeddings(request, own, earlier, embed),
        prompt_features=_features(request.prompt_features, "prompt_features", cells.num_prompts),
        question_features=_features(request.question_features, "question_features", cells.num_questions),
        borrowed=borrowed,
        factors=Factors.of(request.prompt_factors or []),
        subtask_ids=subtask_ids,
    )


def _subtask_ids(subtasks: list[Id] | None, cells: Cells, warnings: list[str]) -> list[Id]:
    if subtasks is None:
        return []
    check_length(subtasks, "subtasks", cells.num_questions, "one for each question")
    ids = list({str(name): name for name in subtasks}.values())
    if len(ids) > (limit := min(requests.MAX_SUBTASKS, requests.MAX_SUBTASK_ROWS // cells.num_prompts)):
        warnings.append(f"The {len(ids):,} subtasks were taken as one; this many prompts can have {limit}.")
        return []
    return ids if len(ids) > 1 else []


def _features(rows: list[list[float]] | None, field: str, num_rows: int) -> Floats | None:
    if rows is None:
        return None
    check_length(rows, field, num_rows, f"one row for each {field.removesuffix('_features')}")
    for i, row in enumerate(rows):
        check_length(row, f"{field}[{i}]", len(rows[0]), "as many as the first row")
    if num_rows * len(rows[0]) > requests.MAX_FEATURE_VALUES:
        raise InputError(f"{field}: the limit is {requests.MAX_FEATURE_VALUES:,} numbers in all")
    return np.array(rows, dtype=float)


def _embeddings(
    request: Evaluation, own: Observed, earlier: list[Observed], embed: Embed | None
) -> Floats | None:
    if request.text_features == "formatting":
        return None
    if own.prompt_texts is None:
        raise InputError("text_features: embeddings need prompt_texts")
    if embed is None:
        raise InputError(
            "text_features: embeddings need an `embed` function; or pass them as prompt_features"
        )
    if request.text_features == "embeddings":
        return np.asarray(embed(own.prompt_texts), dtype=float)
    if not (lessons := lessons_of(own, earlier)):
        raise InputError("text_features: fine-tuned needs `earlier` scores of prompts whose texts are known")
    return np.asarray(embed(own.prompt_texts, lessons), dtype=float)


NUM_STRETCHES = 8
FALSE_ALARMS = 1e-4  # The chance that a test takes a random sample for something else.


def check_sample(matrix: Matrix, has_intervals: bool) -> Matrix:
    """Adds warnings if the evaluated cells do not look like a random sample, which every estimate assumes.

    Benchmarks are often sorted by subject or difficulty, so the evidence is where the questions stand in
    theirs. Prompts that saw different stretches of the questions get those as hidden subtasks.
    """
    cells, warnings = matrix.cells, [*matrix.warnings, *_unseen(matrix)]
    if cells.is_complete or has_unnamed(matrix.question_ids):
        return replace(matrix, warnings=warnings)
    places, is_seen = _places(cells), cells.per_question > 0
    stretches = places * NUM_STRETCHES // cells.subtask_sizes[cells.subtasks]
    if _are_the_first(cells, places) or is_uneven(np.where(is_seen, 0, 1), stretches):
        mean, share = cells.scores.mean(), is_seen.mean()
        warnings.append(
            f"The {is_seen.sum():,} evaluated questions do not look like a random sample of the "
            f"{cells.num_questions:,}: they bunch together, as after a limit on a run. The intervals hold "
            "only if the questions are in random order; if not, the mean may lie anywhere from "
            f"{mean * share:.3f} to {mean * share + 1 - share:.3f}. Evaluate the cells that a plan picks."
        )
    elif not matrix.subtask_ids and is_uneven(cells.prompts, stretches[cells.questions]):
        warnings.append(
            "The prompts were evaluated on different stretches of the questions, not on random samples. If "
            "the questions have subtasks, name them; or evaluate the cells that a plan picks."
        )
        if has_intervals and cells.num_prompts * NUM_STRETCHES <= MAX_SUBTASK_ROWS:
            cells = replace(cells, subtask_of=np.unique(stretches, return_inverse=True)[1])
    return replace(matrix, cells=cells, warnings=warnings)


def _unseen(matrix: Matrix) -> list[str]:
    cells = matrix.cells
    per_subtask = np.bincount(cells.subtasks[cells.questions], minlength=cells.num_subtasks)
    kinds = (("prompts", cells.per_prompt, matrix.prompt_ids), ("subtasks", per_subtask, matrix.subtask_ids))
    return [
        f"No cell is evaluated for {len(unseen):,} of the {kind}, such as {ids[unseen[0]]!r}; "
        f"their estimates rest on the other {kind} alone."
        for kind, counts, ids in kinds
        if len(unseen := np.flatnonzero(counts == 0))
    ]


def _places(cells: Cells) -> Ints:
    """Each question's position within its subtask."""
    ranks = np.argsort(np.argsort(cells.subtasks, kind="stable"))
    return np.asarray(ranks - (cells.subtask_sizes.cumsum() - cells.subtask_sizes)[cells.subtasks])


def _are_the_first(cells: Cells, places: Ints) -> bool:
    is_seen = cells.per_question > 0
    counts = np.bincount(cells.subtasks[is_seen], minlength=cells.num_subtasks)
    log_num_samples = sum(
        math.lgamma(size + 1) - math.lgamma(count + 1) - math.lgamma(size - count + 1)
        for size, count in zip(cells.subtask_sizes, counts, strict=True)
    )
    return (is_seen == (places < counts[cells.subtasks])).all() and -log_num_samples < math.log(FALSE_ALARMS)


def is_uneven(groups: Ints, stretches: Ints, false_alarms: float = FALSE_ALARMS) -> bool:
    """Pearson's test of whether the groups fall alike on the stretches."""
    from scipy.special import chdtrc

    counts: Floats = np.zeros((groups.max() + 1, stretches.max() + 1))
    np.add.at(counts, (groups, stretches), 1)
    counts = counts[counts.any(1)][:, counts.any(0)]
    expected = np.outer(counts.sum(1), counts.sum(0)) / counts.sum()
    freedom = (counts.shape[0] - 1) * (counts.shape[1] - 1)
    return freedom > 0 and bool(
        chdtrc(freedom, (np.square(counts - expected) / expected).sum()) < false_alarms
    )
