"""All that a request says about its score matrix, checked and turned into arrays."""

import math
from collections.abc import Callable, Sequence
from dataclasses import replace

import numpy as np

from modi.errors import InputError, prefixed
from modi.prompteval.arrays import Floats, Ints
from modi.prompteval.cells import Cells, Observed, check_length, positions_of, quoted
from modi.prompteval.features import earlier_effects, factor_columns, training_examples
from modi.prompteval.requests import ORIGINAL, UNNAMED, EstimateRequest, Id

MAX_FEATURE_VALUES = 6_000_000
MAX_SUBTASKS = 128
MAX_ROWS = 12_000  # Prompts x subtasks.
MIN_PROMPTS_FOR_NEW = 3
NUM_STRETCHES = 8
FALSE_ALARMS = 1e-4  # The chance that a test takes a random sample for something else.

# From texts to a row for each. For fine-tuned embeddings, it is also given the examples.
Embed = Callable[..., Floats]


class Matrix(Observed):
    """The scores, what else is known of their prompts and questions, and what is asked about them."""

    def __init__(self, request: EstimateRequest, embed: Embed | None = None) -> None:
        super().__init__(request)
        self.request, num_prompts, num_questions = request, len(self.prompt_ids), len(self.question_ids)
        self.subtask_ids = self._subtask_ids(request.subtasks)
        if request.subtasks and self.subtask_ids:
            subtasks = positions_of(request.subtasks, self.subtask_ids, "subtask")
            self.tried = replace(self.tried, subtasks=subtasks)
        earlier = _earlier(request)
        must_match = request.text_features != "fine-tuned"
        self.earlier_prompts, self.earlier_questions = earlier_effects(self, earlier, must_match)
        self.prompt_features = _features(request.prompt_features, "prompt", num_prompts)
        self.question_features = _features(request.question_features, "question", num_questions)
        check_length(request.prompt_factors, "prompt_factors", num_prompts, "one object for each prompt")
        self.factors = factor_columns(request.prompt_factors or [{}])
        if request.target == "new_prompts" and request.method != "bayes":
            raise InputError("target: new_prompts needs the method bayes")
        if request.target == "new_prompts" and num_prompts < MIN_PROMPTS_FOR_NEW:
            raise InputError(f"target: new_prompts needs at least {MIN_PROMPTS_FOR_NEW} prompts")
        self.baseline = _baseline_position(request, list(map(str, self.prompt_ids)))
        self.embeddings = None if request.text_features == "formatting" else self._embeddings(earlier, embed)

    def _subtask_ids(self, subtasks: list[Id] | None) -> list[Id]:
        """Empty unless there are several."""
        check_length(subtasks, "subtasks", len(self.question_ids), "one for each question")
        ids = list({str(name): name for name in subtasks or ()}.values())
        limit = min(MAX_SUBTASKS, MAX_ROWS // len(self.prompt_ids))
        if len(ids) > limit:
            warning = f"The {len(ids):,} subtasks were taken as one; this many prompts can have {limit}."
            self.warnings.append(warning)
        return ids if 1 < len(ids) <= limit else []

    def _embeddings(self, earlier: list[Observed], embed: Embed | None) -> Floats:
        if self.prompt_texts is None:
            raise InputError("text_features: embeddings need prompt_texts")
        if embed is None:
            raise InputError("text_features: embeddings need an `embed` function; or give prompt_features")
        if self.request.text_features == "embeddings":
            return np.asarray(embed(self.prompt_texts), dtype=float)
        if examples := training_examples(self, earlier):
            return np.asarray(embed(self.prompt_texts, examples), dtype=float)
        raise InputError("text_features: fine-tuned needs `earlier` scores of prompts whose texts are known")

    def check_sample(self) -> None:
        """Add warnings if the evaluated cells do not look like a random sample, which every estimate assumes.

        Benchmarks are often sorted by subject or difficulty, so the evidence is where the questions stand in
        theirs. Prompts that saw different stretches of the questions get those as hidden subtasks.
        """
        cells = self.cells
        prompts = "prompts", cells.per_prompt, self.prompt_ids
        for kind, counts, ids in (prompts, ("subtasks", cells.per_subtask, self.subtask_ids)):
            if len(unseen := np.flatnonzero(counts == 0)):
                self.warnings.append(
                    f"No cell is evaluated for {len(unseen):,} of the {kind}, such as {ids[unseen[0]]!r}; "
                    f"their estimates rest on the other {kind} alone."
                )
        if not cells.num_left or has_unnamed(self.question_ids):
            return
        # Each question's position within its subtask.
        starts = cells.subtask_sizes.cumsum() - cells.subtask_sizes
        places = np.argsort(np.argsort(cells.subtasks, kind="stable")) - starts[cells.subtasks]
        stretches = places * NUM_STRETCHES // cells.subtask_sizes[cells.subtasks]
        is_seen = cells.per_question > 0
        if _are_the_first(cells, places) or is_uneven(np.where(is_seen, 0, 1), stretches):
            mean, share = cells.scores.mean(), is_seen.mean()
            self.warnings.append(
                f"The {is_seen.sum():,} evaluated questions do not look like a random sample of the "
                f"{cells.num_questions:,}: they bunch together, as after a limit on a run. The intervals "
                "hold only if the questions are in random order; if not, the mean may lie anywhere from "
                f"{mean * share:.3f} to {mean * share + 1 - share:.3f}. Evaluate the cells that a plan picks."
            )
        elif not self.subtask_ids and is_uneven(cells.prompts, stretches[cells.questions]):
            self.warnings.append(
                "The prompts were evaluated on different stretches of the questions, not on random samples. "
                "If the questions have subtasks, name them; or evaluate the cells that a plan picks."
            )
            if self.request.method == "bayes" and cells.num_prompts * NUM_STRETCHES <= MAX_ROWS:
                self.tried = replace(self.tried, subtasks=np.unique(stretches, return_inverse=True)[1])


def _earlier(request: EstimateRequest) -> list[Observed]:
    observed = []
    for number, result in enumerate(request.earlier):
        with prefixed(f"earlier[{number}]: "):
            observed.append(Observed(result))
            if not observed[-1].cells:
                raise InputError("it has no score")
    return observed


def _features(rows: list[list[float]] | None, kind: str, num_rows: int) -> Floats | None:
    if rows is None:
        return None
    check_length(rows, f"{kind}_features", num_rows, f"one row for each {kind}")
    for i, row in enumerate(rows):
        check_length(row, f"{kind}_features[{i}]", len(rows[0]), "as many as the first row")
    if num_rows * len(rows[0]) > MAX_FEATURE_VALUES:
        raise InputError(f"{kind}_features: the limit is {MAX_FEATURE_VALUES:,} numbers in all")
    return np.array(rows, dtype=float)


def _baseline_position(request: EstimateRequest, names: list[str]) -> int | None:
    baseline = ORIGINAL if request.baseline is None else str(request.baseline)
    if request.baseline is not None and baseline not in names:
        first = quoted(names[0])
        raise InputError(f"baseline: no prompt has the id {quoted(baseline)}; the first is {first}")
    if request.max_regression is not None and baseline not in names:
        raise InputError(f"max_regression: name a baseline, or call a prompt {ORIGINAL}")
    if request.max_regression is not None and len(names) == 1:
        raise InputError("max_regression: the baseline is the only prompt, so there is none to judge")
    return names.index(baseline) if baseline in names else None


def has_unnamed(ids: Sequence[Id]) -> bool:
    return any(isinstance(name, str) and name.startswith(UNNAMED) for name in ids)


def _are_the_first(cells: Cells, places: Ints) -> bool:
    """Whether the evaluated questions are the first of each subtask, and too many for that to be chance."""
    is_seen = cells.per_question > 0
    counts = np.bincount(cells.subtasks[is_seen], minlength=cells.num_subtasks)
    is_first = bool((is_seen == (places < counts[cells.subtasks])).all())
    return is_first and math.prod(map(math.comb, cells.subtask_sizes, counts)) > 1 / FALSE_ALARMS


def is_uneven(groups: Ints, stretches: Ints, false_alarms: float = FALSE_ALARMS) -> bool:
    """Pearson's test of whether the groups fall alike on the stretches."""
    from scipy.special import chdtrc  # scipy.stats has the whole test, but is slow to load.

    counts: Floats = np.zeros((groups.max() + 1, stretches.max() + 1))
    np.add.at(counts, (groups, stretches), 1)
    counts = counts[counts.any(1)][:, counts.any(0)]
    expected = np.outer(counts.sum(1), counts.sum(0)) / counts.sum()
    freedom = (counts.shape[0] - 1) * (counts.shape[1] - 1)
    statistic = (np.square(counts - expected) / expected).sum()
    return freedom > 0 and bool(chdtrc(freedom, statistic) < false_alarms)
