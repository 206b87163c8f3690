"""The regression gate: whether any prompt scores more than an allowed amount below the baseline.

A build should not turn on a prior or a seed, so the verdict rests on neither where it can: it is read from
the differences on the questions that a prompt and the baseline share.
"""

from collections.abc import Iterable
from dataclasses import dataclass
from statistics import NormalDist
from typing import get_args

import numpy as np

from modi.errors import InputError
from modi.prompteval.arrays import Floats, Ints
from modi.prompteval.draws import TIE, Draws, Samples
from modi.prompteval.matrix import Matrix, is_uneven
from modi.prompteval.replies import Figure, Gate, PromptVerdict, SubtaskLead
from modi.prompteval.requests import EstimateRequest, Verdict

EARLY_SHARE = 0.1  # Of the chance of a wrong verdict, this much is kept for a run's early looks.
MIN_SHARED = 0.5  # Of the cells of whichever has fewer. With less, pairing discards more than it gains.
UNEVEN_SUBTASKS = 1e-3  # The chance that a random sample of pairs is taken to favour some subtasks.
MAX_LISTED_QUESTIONS = 10_000  # In each direction, over all the prompts.


@dataclass(frozen=True)
class Pairs:
    """A prompt's score less the baseline's, on each question that both were tried on."""

    questions: Ints
    differences: Floats  # NaN where either failed.
    least: Floats  # What each difference might have been without mishaps.
    most: Floats
    num_questions: int | None  # That they are a sample of. None for further questions without end.

    def lead(self, low_tail: float, high_tail: float) -> Figure:
        scored = self.differences[~np.isnan(self.differences)]
        value = float(scored.mean()) if len(scored) else 0
        low = -upper_bound(-self.least, self.num_questions, low_tail)
        high = upper_bound(self.most, self.num_questions, high_tail)
        return Figure(value=value, low=min(low, value), high=max(high, value))


def gate(request: EstimateRequest, matrix: Matrix, baseline: int, draws: Draws) -> Gate | None:
    if request.max_regression is None:
        return None
    rows = [row for row in range(matrix.cells.num_prompts) if row != baseline]
    tail, max_listed = (1 - EARLY_SHARE) * (1 - request.level) / 2, MAX_LISTED_QUESTIONS // len(rows)
    verdicts = []
    for row in rows:
        pairs = pairs_of(request, matrix, row, baseline)
        # Any one prompt can fail the gate, so they share that risk. To pass it, all must pass.
        if is_paired := is_enough(pairs, matrix, row, baseline):
            lead = pairs.lead(tail, tail / len(rows))
            parts = (pairs_of(request, matrix, row, baseline, at) for at in range(len(matrix.subtask_ids)))
            by_subtask = [part.lead(tail, tail) if len(part.questions) else None for part in parts]
        elif draws.level:
            whole = draws.accuracies.select([row]) - draws.accuracies.select([baseline])
            lead = _fitted_lead(whole, tail, tail / len(rows))
            subtasks = draws.by_subtask.select(row, -2) - draws.by_subtask.select(baseline, -2)
            by_subtask = list(subtasks.figures(draws.level))
        else:
            raise InputError(
                f"max_regression: prompt {str(matrix.prompt_ids[row])[:80]!r} shares too few questions with "
                "the baseline to be paired, so it needs the method bayes"
            )
        worse, better = (_changed(pairs, sign) for sign in (-1, 1))
        verdicts.append(
            PromptVerdict(
                id=matrix.prompt_ids[row],
                verdict=verdict_of(lead, request.max_regression),
                lead=lead,
                num_pairs=len(pairs.questions),
                paired=is_paired,
                subtasks=[
                    SubtaskLead(id=name, **figure.model_dump())
                    for name, figure in zip(matrix.subtask_ids, by_subtask, strict=False)
                    if figure
                ],
                num_worse=len(worse),
                num_better=len(better),
                worse=[matrix.question_ids[at] for at in worse[:max_listed]],
                better=[matrix.question_ids[at] for at in better[:max_listed]],
            )
        )
    verdict = worst(each.verdict for each in verdicts)
    return Gate(verdict=verdict, max_regression=request.max_regression, prompts=verdicts)


def worst(verdicts: Iterable[Verdict]) -> Verdict:
    return max(verdicts, key=get_args(Verdict).index)


def verdict_of(lead: Figure, max_regression: float) -> Verdict:
    assert lead.low is not None and lead.high is not None
    if lead.high < -max_regression - TIE:
        return "fail"
    return "pass" if lead.low >= -max_regression - TIE else "inconclusive"


def pairs_of(
    request: EstimateRequest, matrix: Matrix, row: int, baseline: int, subtask: int | None = None
) -> Pairs:
    mishaps, cells = matrix.mishaps, matrix.cells
    tried = mishaps.tried
    own, base = (np.arange(*tried.prompts.searchsorted([each, each + 1])) for each in (row, baseline))
    if subtask is not None:
        own = own[cells.subtasks[tried.questions[own]] == subtask]
    questions, in_own, in_base = np.intersect1d(
        tried.questions[own], tried.questions[base], assume_unique=True, return_indices=True
    )
    own, base = own[in_own], base[in_base]
    num_questions = cells.num_questions if subtask is None else int(cells.subtask_sizes[subtask])
    return Pairs(
        questions,
        tried.scores[own] - tried.scores[base],
        mishaps.least[own] - mishaps.most[base],
        mishaps.most[own] - mishaps.least[base],
        None if request.target == "new_questions" else num_questions,
    )


def is_enough(pairs: Pairs, matrix: Matrix, row: int, baseline: int) -> bool:
    """Whether the pairs are most of what is known, and stand for all the subtasks."""
    if len(pairs.questions) < max(1, MIN_SHARED * matrix.mishaps.tried.per_prompt[[row, baseline]].min()):
        return False
    if not matrix.subtask_ids:
        return True
    is_pair = np.bincount(pairs.questions, minlength=matrix.cells.num_questions)
    return not is_uneven(is_pair, matrix.cells.subtasks, UNEVEN_SUBTASKS)


def upper_bound(sample: Floats, num_items: int | None, tail: float) -> float:
    """A bound that the mean of `num_items` values from -1 to 1 exceeds with a chance of about `tail`.

    The rest of the items are drawn from a Pólya urn that holds the sample and one more 1. For right-or-wrong
    scores that is the exact sign test, and it does not take a sample without a change for proof of none.
    The quantile comes from the urn's first three moments, by Wilson and Hilferty's formula.
    """
    if len(sample) == num_items:
        return float(sample.mean())
    urn = np.append(sample, 1.0)
    size, ratio = len(urn), len(urn) / (num_items - len(sample)) if num_items else 0
    variance = urn.var() * (1 + ratio) / (size + 1)
    third = ((urn - urn.mean()) ** 3).mean() * (1 + ratio) * (2 + ratio) / ((size + 1) * (size + 2))
    skew, z = (third / (variance + TIE) ** 1.5 / 6).clip(-0.5, 0.5), -NormalDist().inv_cdf(tail)
    step = z - skew
    rest = min(1, urn.mean() + np.sqrt(variance) * (step + skew * step**2 + skew**2 * step**3 / 3))
    return float(rest + (sample.sum() - len(sample) * rest) / num_items if num_items else rest)


def _fitted_lead(samples: Samples, low_tail: float, high_tail: float) -> Figure:
    [low], [high] = (samples.figures(1 - 2 * tail) for tail in (low_tail, high_tail))
    return Figure(value=low.value, low=low.low, high=high.high)


def _changed(pairs: Pairs, sign: int) -> list[int]:
    order = np.argsort(-sign * pairs.differences, kind="stable")
    return list(pairs.questions[order[sign * pairs.differences[order] > TIE]].tolist())
