"""Several models side by side, and the difference between each two."""

from collections.abc import Mapping
from copy import copy
from itertools import combinations, permutations

import numpy as np

from modi.errors import prefixed
from modi.prompteval.arrays import Floats
from modi.prompteval.cells import TriedCells, positions_of
from modi.prompteval.draws import FOR_MEANS, TIE, Fit, Samples, mean_over_prompts
from modi.prompteval.estimates import summarize
from modi.prompteval.matrix import Embed, Matrix
from modi.prompteval.replies import Comparison, Difference, Lead, PromptLead
from modi.prompteval.requests import EstimateRequest

MAX_MODELS_IN_ALL_PAIRS = 6  # Each pair takes a fit. More models are each compared with the first.
MIN_SHARED = 0.5  # Of either model's cells. With fewer, pairing would discard more than it gains.
NUM_UNPAIRED_DRAWS = 4000


def compare(requests: Mapping[str, EstimateRequest], embed: Embed | None = None) -> Comparison:
    """Estimate several models, their differences, and the chance that one's median prompt beats another's."""
    replies, fits, medians = {}, {}, {}
    for name, request in requests.items():
        with prefixed(f"{name}: " if len(requests) > 1 else ""):
            fits[name] = fit = Fit.checked(Matrix(request, embed))
            replies[name] = summarize(fit)
        if fit.level:
            medians[name] = fit.accuracies.map(lambda each: np.median(each, -1), FOR_MEANS)
    chances: dict[str, dict[str, float]] = {name: {} for name in medians}
    for (name, own), (other, theirs) in permutations(medians.items(), 2):
        least, most = _chance_above(own.least[0], theirs.most[0]), _chance_above(own.most[0], theirs.least[0])
        chances[name][other] = min(max(0.5, least), most)
    pairs = list(combinations(fits, 2))
    if len(fits) > MAX_MODELS_IN_ALL_PAIRS:
        pairs = pairs[: len(fits) - 1]  # Those with the first model.
    kinds = {name: (each.method, each.target, each.level) for name, each in requests.items()}
    differences = [_difference(a, b, fits[a], fits[b]) for a, b in pairs if kinds[a] == kinds[b]]
    warnings = [
        f"{each.model} and {each.other} were not evaluated on the same prompts and questions, so their "
        "difference is not paired, and may come from what each was asked."
        for each in differences
        if not each.paired
    ]
    if len(differences) < len(pairs):
        warnings.append("Models with different methods, targets or levels have no difference.")
    return Comparison(models=replies, p_median_beats=chances, differences=differences, warnings=warnings)


def _chance_above(draws: Floats, others: Floats) -> float:
    """The chance that a draw is above an independent one of the others. A tie counts half."""
    return float(np.mean([np.sort(others).searchsorted(draws + tie) for tie in (-TIE, TIE)])) / len(others)


def _difference(model: str, other: str, a: Fit, b: Fit) -> Difference:
    if paired := paired_difference(model, other, a.matrix, b.matrix):
        return paired
    rng = np.random.default_rng(a.matrix.request.seed)
    means = mean_over_prompts(a.accuracies), mean_over_prompts(b.accuracies)
    own, theirs = (m.select(rng.integers(len(m.values), size=NUM_UNPAIRED_DRAWS).tolist(), -2) for m in means)
    [mean] = (own - theirs).leads(a.level)
    return Difference(model=model, other=other, paired=False, num_cells=0, mean=mean, prompts=[])


def paired_difference(model: str, other: str, a: Matrix, b: Matrix) -> Difference | None:
    """The difference on shared cells. None unless the two share prompts, questions and most cells."""
    # The prior expects strays on the low side, so the model whose prompts differ more goes first.
    spreads = [np.std(c.row_totals(c.scores).sum(1) / c.per_prompt.clip(1)) for c in (a.cells, b.cells)]
    first, second = (a, b) if spreads[0] >= spreads[1] else (b, a)
    if (shared := _shared_cells(first, second)) is None:
        return None
    matrix = copy(first)
    matrix.request, matrix.tried = a.request, shared
    # Texts and earlier scores say how well a prompt or a question does, not on which model.
    matrix.prompt_texts = matrix.embeddings = None
    matrix.earlier_prompts = matrix.earlier_questions = np.empty(0)
    fit = Fit(matrix, with_poor=False)

    def leads(scores: Samples) -> list[Lead]:
        gaps = scores.map(lambda each: 2 * each - 1)
        return (gaps if first is a else Samples(-gaps.values, -gaps.most, -gaps.least)).leads(fit.level)

    [mean], num_cells = leads(mean_over_prompts(fit.accuracies)), len(matrix.cells)
    prompts = [PromptLead(id=matrix.prompt_ids[at], **dict(lead)) for at, lead in enumerate(leads(fit.own))]
    return Difference(model=model, other=other, paired=True, num_cells=num_cells, mean=mean, prompts=prompts)


def _shared_cells(a: Matrix, b: Matrix) -> TriedCells | None:
    """The cells that both tried, each scored `(1 + a - b) / 2`. What they find easy or hard alike cancels."""
    own, other = a.tried, b.tried
    # Lone prompts are paired whatever they are called.
    prompt_ids = a.prompt_ids if own.num_prompts == other.num_prompts == 1 else b.prompt_ids
    for ids, other_ids in ((a.prompt_ids, prompt_ids), (a.question_ids, b.question_ids)):
        if set(map(str, ids)) != set(map(str, other_ids)):
            return None
    prompts = positions_of(prompt_ids, a.prompt_ids, "prompt")[other.prompts]
    questions = positions_of(b.question_ids, a.question_ids, "question")[other.questions]
    flat, in_a, in_b = np.intersect1d(own.flat, prompts * own.num_questions + questions, return_indices=True)
    shared = TriedCells(
        own.num_prompts,
        own.subtasks,
        flat,
        scores=(1 + own.scores[in_a] - other.scores[in_b]) / 2,
        least=(1 + own.least[in_a] - other.most[in_b]) / 2,
        most=(1 + own.most[in_a] - other.least[in_b]) / 2,
    )
    return shared if shared.scored and len(shared) >= MIN_SHARED * max(len(own), len(other)) else None
