"""The regression gate: whether any prompt scores more than an allowed amount below the baseline.

A build should not turn on a prior or a seed, so the verdict rests on neither where it can: it is read from
the differences on the questions that a prompt and the baseline share.
"""

from collections.abc import Iterable
from statistics import NormalDist
from typing import get_args

import numpy as np

from modi.errors import InputError
from modi.prompteval.arrays import Floats
from modi.prompteval.cells import quoted
from modi.prompteval.draws import TIE, Fit
from modi.prompteval.matrix import Matrix, is_uneven
from modi.prompteval.replies import Figure, Gate, PromptVerdict, SubtaskLead
from modi.prompteval.requests import Id, Verdict

EARLY_SHARE = 0.1  # Of the chance of a wrong verdict, this much is kept for a run's early looks.
MIN_SHARED = 0.5  # Of the cells of whichever has fewer. With less, pairing discards more than it gains.
UNEVEN_SUBTASKS = 1e-3  # The chance that a random sample of pairs is taken to favour some subtasks.
MAX_LISTED_QUESTIONS = 10_000  # In each direction, over all the prompts.


class Pairs:
    """A prompt's score less the baseline's, on each question (of one subtask) that both were tried on."""

    def __init__(self, matrix: Matrix, prompt: int, baseline: int, subtask: int | None = None) -> None:
        self.matrix, tried = matrix, matrix.tried
        own, base = (np.arange(*tried.prompts.searchsorted([each, each + 1])) for each in (prompt, baseline))
        self.min_pairs = max(1, MIN_SHARED * min(len(own), len(base)))
        if subtask is not None:
            own = own[tried.subtasks[tried.questions[own]] == subtask]
        self.questions, in_own, in_base = np.intersect1d(
            tried.questions[own], tried.questions[base], assume_unique=True, return_indices=True
        )
        own, base = own[in_own], base[in_base]
        self.differences = tried.scores[own] - tried.scores[base]  # NaN where either failed.
        # What each difference might have been without mishaps.
        self.least, self.most = tried.least[own] - tried.most[base], tried.most[own] - tried.least[base]
        size = tried.num_questions if subtask is None else int(tried.subtask_sizes[subtask])
        # The number of questions that these are a sample of. Further questions have no end.
        self.population = None if matrix.request.target == "new_questions" else size

    def are_enough(self) -> bool:
        """Whether the pairs are most of what is known, and stand for all the subtasks."""
        if len(self.questions) < self.min_pairs:
            return False
        subtasks = self.matrix.tried.subtasks
        is_pair = np.bincount(self.questions, minlength=len(subtasks))
        return not (self.matrix.subtask_ids and is_uneven(is_pair, subtasks, UNEVEN_SUBTASKS))

    def lead(self, low_tail: float, high_tail: float) -> Figure:
        scored = self.differences[~np.isnan(self.differences)]
        low = -upper_bound(-self.least, self.population, low_tail)
        high = upper_bound(self.most, self.population, high_tail)
        return Figure.within(float(scored.mean()) if len(scored) else 0, low, high)

    def changed(self, sign: int) -> list[Id]:
        """The questions whose difference has that sign, the largest first."""
        order = np.argsort(-sign * self.differences, kind="stable")
        places = self.questions[order[sign * self.differences[order] > TIE]]
        return [self.matrix.question_ids[at] for at in places.tolist()]


def gate(fit: Fit) -> Gate | None:
    allowed, baseline = fit.matrix.request.max_regression, fit.matrix.baseline
    if allowed is None or baseline is None:
        return None
    others = [prompt for prompt in range(fit.matrix.cells.num_prompts) if prompt != baseline]
    verdicts = [_judged(fit, prompt, baseline, allowed) for prompt in others]
    return Gate(verdict=worst(each.verdict for each in verdicts), max_regression=allowed, prompts=verdicts)


def _judged(fit: Fit, prompt: int, baseline: int, allowed: float) -> PromptVerdict:
    matrix, num_judged = fit.matrix, fit.matrix.cells.num_prompts - 1
    pairs, tail = Pairs(matrix, prompt, baseline), (1 - EARLY_SHARE) * (1 - matrix.request.level) / 2
    high_tail = tail / num_judged  # Any one prompt can fail the gate, so they share that risk.
    if is_paired := pairs.are_enough():
        lead = pairs.lead(tail, high_tail)
        parts = {name: Pairs(matrix, prompt, baseline, at) for at, name in enumerate(matrix.subtask_ids)}
        by_subtask = {name: part.lead(tail, tail) for name, part in parts.items() if len(part.questions)}
    elif fit.level:
        whole = fit.own.select([prompt]) - fit.own.select([baseline])
        [lead] = whole.figures(1 - 2 * tail)
        lead.high = whole.figures(1 - 2 * high_tail)[0].high
        leads = fit.own_by_subtask.select(prompt, -2) - fit.own_by_subtask.select(baseline, -2)
        by_subtask = dict(zip(matrix.subtask_ids, leads.figures(fit.level), strict=False))
    else:
        raise InputError(
            f"max_regression: prompt {quoted(matrix.prompt_ids[prompt])} shares too few questions with "
            "the baseline to be paired, so it needs the method bayes"
        )
    worse, better = pairs.changed(-1), pairs.changed(1)
    return PromptVerdict(
        id=matrix.prompt_ids[prompt],
        verdict=verdict_of(lead, allowed),
        lead=lead,
        num_pairs=len(pairs.questions),
        paired=is_paired,
        subtasks=[SubtaskLead(id=name, **dict(figure)) for name, figure in by_subtask.items()],
        num_worse=len(worse),
        num_better=len(better),
        worse=worse[: MAX_LISTED_QUESTIONS // num_judged],
        better=better[: MAX_LISTED_QUESTIONS // num_judged],
    )


def worst(verdicts: Iterable[Verdict]) -> Verdict:
    return max(verdicts, key=get_args(Verdict).index)


def verdict_of(lead: Figure, max_regression: float) -> Verdict:
    assert lead.low is not None and lead.high is not None
    if lead.high < -max_regression - TIE:
        return "fail"
    return "pass" if lead.low >= -max_regression - TIE else "inconclusive"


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
