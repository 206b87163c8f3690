"""Several models side by side, and the difference between each two."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from itertools import combinations, permutations

import numpy as np

from modi.errors import InputError
from modi.prompteval.arrays import Floats, Ints
from modi.prompteval.cells import Mishaps
from modi.prompteval.draws import FOR_MEANS, TIE, Samples
from modi.prompteval.estimates import FittedMatrix, fit_request, mean_over_prompts, summarize
from modi.prompteval.features import Borrowed
from modi.prompteval.matrix import Embed, Matrix
from modi.prompteval.replies import Comparison, Difference, Lead, PromptLead
from modi.prompteval.requests import EstimateRequest, Id

MAX_MODELS_IN_ALL_PAIRS = 6  # Each pair takes a fit. More models are each compared with the first.
MIN_SHARED = 0.5  # Of either model's cells. With fewer, pairing would discard more than it gains.
NUM_UNPAIRED_DRAWS = 4000


def compare(requests: Mapping[str, EstimateRequest], embed: Embed | None = None) -> Comparison:
    """Estimate several models, their differences, and the chance that one's median prompt beats another's."""
    replies, fits = {}, {}
    for name, request in requests.items():
        try:
            fits[name] = fit_request(request, embed)
            replies[name] = summarize(fits[name])
        except InputError as error:
            raise InputError(f"{name}: {error.message}" if len(requests) > 1 else error.message) from None
    medians = {
        name: fit.draws.accuracies.map(lambda each: np.median(each, -1), FOR_MEANS)
        for name, fit in fits.items()
        if fit.draws.level
    }
    chances: dict[str, dict[str, float]] = {name: {} for name in medians}
    for name, other in permutations(medians, 2):
        own, theirs = medians[name], medians[other]
        least, most = _chance_above(own.least[0], theirs.most[0]), _chance_above(own.most[0], theirs.least[0])
        chances[name][other] = min(max(0.5, least), most)
    pairs = list(combinations(fits, 2))[: None if len(fits) <= MAX_MODELS_IN_ALL_PAIRS else len(fits) - 1]
    differences = [
        _difference(a, b, fits[a], fits[b]) for a, b in pairs if _settings(fits[a]) == _settings(fits[b])
    ]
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


def _settings(fit: FittedMatrix) -> tuple[str, str, float]:
    return fit.request.method, fit.request.target, fit.request.level


def _difference(model: str, other: str, a: FittedMatrix, b: FittedMatrix) -> Difference:
    if paired := paired_difference(model, other, a.request, a.matrix, b.matrix):
        return paired
    rng = np.random.default_rng(a.request.seed)

    def resampled(fit: FittedMatrix) -> Samples:
        means = mean_over_prompts(fit.draws.accuracies)
        return means.select(rng.integers(len(means.values), size=NUM_UNPAIRED_DRAWS).tolist(), -2)

    [mean] = (resampled(a) - resampled(b)).leads(a.draws.level)
    return Difference(model=model, other=other, paired=False, num_cells=0, mean=mean, prompts=[])


def paired_difference(
    model: str, other: str, request: EstimateRequest, a: Matrix, b: Matrix
) -> Difference | None:
    """The difference on shared cells. None unless the two share prompts, questions and most cells."""
    # The prior expects strays on the low side, so the model whose prompts differ more goes first.
    spreads = [np.std(each.cells.prompt_totals / np.maximum(each.cells.per_prompt, 1)) for each in (a, b)]
    sign = 1 if spreads[0] >= spreads[1] else -1
    if (matrix := _paired(*(a, b)[::sign])) is None:
        return None
    fit = FittedMatrix.of(request, matrix, with_poor=False)

    def leads(scores: Samples) -> list[Lead]:
        differences = scores.map(lambda each: 2 * each - 1)
        if sign < 0:
            differences = Samples(-differences.values, -differences.most, -differences.least)
        return differences.leads(fit.draws.level)

    [mean] = leads(mean_over_prompts(fit.draws.accuracies))
    by_prompt = zip(matrix.prompt_ids, leads(fit.own.accuracies), strict=True)
    prompts = [PromptLead(id=name, **lead.model_dump()) for name, lead in by_prompt]
    return Difference(
        model=model, other=other, paired=True, num_cells=len(matrix.cells), mean=mean, prompts=prompts
    )


def _paired(a: Matrix, b: Matrix) -> Matrix | None:
    """The cells that both tried, each scored `(1 + a - b) / 2`. What they find easy or hard alike cancels."""
    prompts = (
        _matching(b.prompt_ids, a.prompt_ids) if len(a.prompt_ids) + len(b.prompt_ids) > 2 else np.arange(1)
    )
    questions, size = _matching(b.question_ids, a.question_ids), a.cells.num_questions
    if prompts is None or questions is None:
        return None
    first, second = a.mishaps, b.mishaps
    shared, in_a, in_b = np.intersect1d(
        first.tried.flat,
        prompts[second.tried.prompts] * size + questions[second.tried.questions],
        return_indices=True,
    )
    scores, least, most = (
        (1 + own[in_a] - other[in_b]) / 2
        for own, other in (
            (first.tried.scores, second.tried.scores),
            (first.least, second.most),
            (first.most, second.least),
        )
    )
    is_scored = ~np.isnan(scores)
    if len(shared) < MIN_SHARED * max(len(first.tried), len(second.tried)) or not is_scored.any():
        return None
    tried, cells = (
        replace(a.cells, prompts=shared[kept] // size, questions=shared[kept] % size, scores=scores[kept])
        for kept in (slice(None), is_scored)
    )
    mishaps = Mishaps({}, tried, least, most)
    return replace(a, cells=cells, mishaps=mishaps, prompt_texts=None, embeddings=None, borrowed=Borrowed())


def _matching(ids: Sequence[Id], others: Sequence[Id]) -> Ints | None:
    """Where each id stands among the others, if they are the same ones."""
    places = {str(name): at for at, name in enumerate(others)}
    return np.array([places[str(name)] for name in ids]) if places.keys() == set(map(str, ids)) else None
