"""All that a request says about its score matrix, checked and turned into arrays."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

import numpy as np

from modi.errors import InputError
from modi.prompteval.arrays import Floats, Ints
from modi.prompteval.cells import Cells, Observed, check_length, has_unnamed, observe, positions_of
from modi.prompteval.features import Borrowed, Factors, borrow, observe_earlier, training_examples
from modi.prompteval.requests import MAX_FEATURE_VALUES, MAX_SUBTASK_ROWS, MAX_SUBTASKS, Evaluation, Id

# From texts to a row for each. For fine-tuned embeddings, it is also given the examples.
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
    if len(ids) > (limit := min(MAX_SUBTASKS, MAX_SUBTASK_ROWS // cells.num_prompts)):
        warnings.append(f"The {len(ids):,} subtasks were taken as one; this many prompts can have {limit}.")
        return []
    return ids if len(ids) > 1 else []


def _features(rows: list[list[float]] | None, field: str, num_rows: int) -> Floats | None:
    if rows is None:
        return None
    check_length(rows, field, num_rows, f"one row for each {field.removesuffix('_features')}")
    for i, row in enumerate(rows):
        check_length(row, f"{field}[{i}]", len(rows[0]), "as many as the first row")
    if num_rows * len(rows[0]) > MAX_FEATURE_VALUES:
        raise InputError(f"{field}: the limit is {MAX_FEATURE_VALUES:,} numbers in all")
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
    if not (examples := training_examples(own, earlier)):
        raise InputError("text_features: fine-tuned needs `earlier` scores of prompts whose texts are known")
    return np.asarray(embed(own.prompt_texts, examples), dtype=float)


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
