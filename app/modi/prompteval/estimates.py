"""The distribution of accuracy over prompts, from a sample of cells."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from modi import __version__
from modi.errors import InputError
from modi.prompteval.arrays import Floats
from modi.prompteval.draws import (
    FOR_MEANS,
    FOR_QUANTILES,
    NUM_EXACT_DRAWS,
    Draws,
    Samples,
    chance_of_best,
    draw,
)
from modi.prompteval.features import Factors
from modi.prompteval.gate import gate
from modi.prompteval.matrix import Embed, Matrix, check_sample, to_matrix
from modi.prompteval.replies import (
    Band,
    Bounds,
    ChoiceEffect,
    Estimate,
    FactorEffect,
    Figure,
    Interval,
    PromptEstimate,
    Quantile,
    SubtaskEstimate,
    Summary,
)
from modi.prompteval.requests import ORIGINAL, EstimateRequest, Status

MIN_PROMPTS_FOR_NEW = 3
MIN_SPARE_PROMPTS = 2  # Beyond one for each effect; they show how far prompts differ for other reasons.
ALIKE_POWER = 2  # The spread's low end also holds with the draws weighted by the spread to minus this power.
MIN_SPREAD = 0.005
MIN_SHIFT = 0.01  # Of the mean or the spread, by mishaps. A smaller one changes no conclusion.

_MISHAP_ADVICE: dict[Status, tuple[str, str]] = {
    "cut": ("cut off", "allow more tokens, or look at the finish reasons"),
    "unparsed": ("without a final answer", "read some, and ask for a form that can be parsed"),
    "failed": ("failed or got no verdict", "evaluate the failed ones again"),
}


@dataclass(frozen=True)
class FittedMatrix:
    """A matrix, and the draws that were made for it."""

    request: EstimateRequest
    matrix: Matrix
    own: Draws  # Of the matrix's prompts.
    draws: Draws  # Of the prompts that the target is about.

    @classmethod
    def of(cls, request: EstimateRequest, matrix: Matrix, with_poor: bool = True) -> "FittedMatrix":
        if request.target != "new_prompts":
            own = draw(request, matrix, request.target, with_poor)
            return cls(request, matrix, own, own)
        own = draw(request, matrix, "these_questions", with_poor)
        return cls(request, matrix, own, draw(request, matrix, "new_prompts"))


def estimate(request: EstimateRequest, embed: Embed | None = None) -> Estimate:
    """Estimate the distribution over prompts. `embed` turns texts into vectors, for `text_features`."""
    return summarize(fit_request(request, embed))


def fit_request(request: EstimateRequest, embed: Embed | None = None) -> FittedMatrix:
    matrix = to_matrix(request, embed)
    if not matrix.cells:
        if num_failed := len(matrix.mishaps.tried):
            raise InputError(f"every call failed ({num_failed:,}), so there is no score to estimate from")
        raise InputError("no cell is evaluated: an estimate needs at least one score")
    check_options(request, matrix)
    return FittedMatrix.of(request, check_sample(matrix, has_intervals=request.method == "bayes"))


def check_options(request: EstimateRequest, matrix: Matrix) -> None:
    """Refuse what no scores could make sense of."""
    if request.target == "new_prompts" and request.method != "bayes":
        raise InputError("target: new_prompts needs the method bayes")
    if request.target == "new_prompts" and matrix.cells.num_prompts < MIN_PROMPTS_FOR_NEW:
        raise InputError(f"target: new_prompts needs at least {MIN_PROMPTS_FOR_NEW} prompts")
    baseline = baseline_row(request, matrix)
    if request.max_regression is not None and baseline is None:
        raise InputError(f"max_regression: name a baseline, or call a prompt {ORIGINAL}")
    if request.max_regression is not None and matrix.cells.num_prompts == 1:
        raise InputError("max_regression: the baseline is the only prompt, so there is none to judge")


def baseline_row(request: EstimateRequest, matrix: Matrix) -> int | None:
    names = list(map(str, matrix.prompt_ids))
    if request.baseline is None:
        return names.index(ORIGINAL) if ORIGINAL in names else None
    if str(request.baseline) not in names:
        raise InputError(
            f"baseline: no prompt has the id {str(request.baseline)[:80]!r}; the first is {names[0][:80]!r}"
        )
    return names.index(str(request.baseline))


def summarize(fit: FittedMatrix) -> Estimate:
    request, matrix, draws = fit.request, fit.matrix, fit.draws
    baseline = baseline_row(request, matrix)
    # Sorting each prompt's estimate would understate the spread, so each draw is sorted first.
    ranked = draws.accuracies.map(np.sort, FOR_QUANTILES)
    distribution = np.median(ranked.values, axis=0)
    band = ranked.figures(draws.level, distribution)
    overall = _summary(fit, draws.accuracies)
    bounds, warnings = _bounds(matrix, fit.own)
    warnings += matrix.warnings
    factors = _effects(matrix.factors, fit, baseline or 0) if matrix.factors else []
    if factors is None:
        warnings.append("The factors' effects cannot be told apart with these prompts; use more templates.")
    macro_average = draws.by_subtask.map(lambda each: each.mean(-1))
    return Estimate(
        method=request.method,
        target=request.target,
        level=request.level,
        num_questions=matrix.cells.num_questions,
        distribution=distribution.tolist(),
        band=Band(low=[at.low for at in band], high=[at.high for at in band]) if draws.level else None,
        quantiles=overall["quantiles"],
        mean=overall["mean"].value,
        mean_interval=_interval(overall["mean"]),
        spread=overall["spread"].value,
        spread_interval=_interval(overall["spread"]),
        prompts=_prompts(fit, baseline),
        baseline=None if baseline is None else matrix.prompt_ids[baseline],
        subtasks=_subtasks(fit),
        macro_average=Summary(**_summary(fit, macro_average)) if matrix.subtask_ids else None,
        factors=factors or [],
        bounds=bounds,
        gate=None if baseline is None else gate(request, matrix, baseline, fit.own),
        version=__version__,
        seed=request.seed,
        settings=request.settings,
        warnings=warnings,
    )


def mean_over_prompts(accuracies: Samples) -> Samples:
    return accuracies.map(lambda each: each.mean(-1, keepdims=True), FOR_MEANS)


def quantile_figures(fit: FittedMatrix, accuracies: Samples) -> list[Quantile]:
    shares, ranked = fit.request.quantiles, accuracies.map(np.sort, FOR_QUANTILES)
    values = np.quantile(np.median(ranked.values, axis=0), shares)
    samples = ranked.map(lambda each: np.moveaxis(np.quantile(each, shares, axis=-1), 0, -1))
    figures = samples.figures(fit.draws.level, values)
    return [Quantile(q=q, **figure.model_dump()) for q, figure in zip(shares, figures, strict=True)]


def _summary(fit: FittedMatrix, accuracies: Samples) -> dict[str, Any]:
    return {
        "mean": mean_over_prompts(accuracies).figures(fit.draws.level)[0],
        "spread": _spread(accuracies, fit.draws.level),
        "quantiles": quantile_figures(fit, accuracies),
    }


def _spread(accuracies: Samples, level: float | None) -> Figure:
    spreads = _spreads(accuracies)
    # Templates are often nearer copies than the model expects.
    weights = np.maximum(spreads.values, MIN_SPREAD) ** -ALIKE_POWER
    alike = weights.cumsum().searchsorted((np.arange(len(weights)) + 0.5) * weights.mean())
    spreads = Samples(spreads.values, spreads.least[:1, alike], spreads.most)
    return spreads.figures(level, np.median(spreads.values, axis=0))[0]


def _spreads(accuracies: Samples) -> Samples:
    """Draws of the spread. Its ends put each prompt as near to a common score, or as far, as it may be."""

    def spread(each: Floats) -> Floats:
        return np.asarray(each.std(-1, keepdims=True))

    values, least, most = accuracies.values, accuracies.least[:FOR_QUANTILES], accuracies.most[:FOR_QUANTILES]
    if accuracies.most is accuracies.least:
        return Samples(spread(values), spread(least), spread(most))
    centre = (least + most).mean(-1, keepdims=True) / 2
    farthest = np.sqrt(np.square(np.maximum(most - centre, centre - least)).mean(-1, keepdims=True))
    least, most, centre = least[:1], most[:1], centre[:1]
    for _ in range(30):
        centre = centre.clip(least, most).mean(-1, keepdims=True)
    return Samples(spread(values), spread(centre.clip(least, most)), farthest * (values.shape[-1] > 1))


def _interval(figure: Figure) -> Interval | None:
    return None if figure.low is None else Interval(low=figure.low, high=figure.high)


def _prompts(fit: FittedMatrix, baseline: int | None) -> list[PromptEstimate]:
    matrix, accuracies, level = fit.matrix, fit.own.accuracies, fit.own.level
    p_best = chance_of_best(accuracies.either_end(fit.request.seed)) if level else None
    leads = None
    if baseline is not None:
        leads = (accuracies - accuracies.select([baseline])).leads(level)
    return [
        PromptEstimate(
            id=name,
            estimate=figure.value,
            low=figure.low,
            high=figure.high,
            observed=matrix.cells.per_prompt[at],
            p_best=None if p_best is None else p_best[at],
            over_baseline=leads[at] if leads and at != baseline else None,
            **{kind: counts[at] for kind, counts in matrix.mishaps.counts.items()},
        )
        for at, (name, figure) in enumerate(zip(matrix.prompt_ids, accuracies.figures(level), strict=True))
    ]


def _subtasks(fit: FittedMatrix) -> list[SubtaskEstimate]:
    cells = fit.matrix.cells
    observed = np.bincount(cells.subtasks[cells.questions], minlength=cells.num_subtasks)
    return [
        SubtaskEstimate(
            id=name,
            num_questions=cells.subtask_sizes[at],
            observed=observed[at],
            **_summary(fit, fit.draws.by_subtask.select(at)),
        )
        for at, name in enumerate(fit.matrix.subtask_ids)
    ]


def _bounds(matrix: Matrix, draws: Draws) -> tuple[Bounds | None, list[str]]:
    """What holds whatever the mishaps hid, and a warning if that could change a conclusion."""
    counts, accuracies = matrix.mishaps.counts, draws.accuracies
    found = [(int(each.sum()), *_MISHAP_ADVICE[kind]) for kind, each in counts.items() if each.any()]
    if not found:
        return None, []
    [mean], spreads = mean_over_prompts(accuracies).figures(draws.level or 1), _spreads(accuracies)
    spread, least_spread = float(np.median(spreads.values)), float(np.median(spreads.least[0]))
    bounds = Bounds(mean=Interval(low=mean.low, high=mean.high), least_spread=least_spread)
    reach = (accuracies.most[0] - accuracies.least[0]).mean(0)
    if max(reach.mean(), spread - least_spread) < MIN_SHIFT:
        return bounds, []
    what = ", ".join(f"{count:,} {words}" for count, words, _ in found)
    text = (
        f"Of {len(matrix.mishaps.tried):,} answers, some could change the result: {what}; most of all for "
        f"prompt {str(matrix.prompt_ids[int(reach.argmax())])[:80]!r}. Depending on them, the mean lies "
        f"anywhere from {mean.low:.3f} to {mean.high:.3f}"
    )
    if spread - least_spread >= MIN_SHIFT:
        text += f", and the spread may be {least_spread:.3f}, not {spread:.3f}"
    return bounds, [f"{text}. To settle it, {'; '.join(advice for *_, advice in found)}."]


def _effects(factors: Factors, fit: FittedMatrix, baseline: int) -> list[FactorEffect] | None:
    """An additive fit to each draw, against the baseline's choices. None if the prompts are too few."""
    is_other = factors.indicators[baseline] == 0
    columns = [column for column, keep in zip(factors.columns, is_other, strict=True) if keep]
    design = np.column_stack([factors.indicators[:, is_other], np.ones(len(factors.indicators))])
    num_spare = len(design) - design.shape[1]
    if num_spare < MIN_SPARE_PROMPTS or np.linalg.matrix_rank(design) < design.shape[1]:
        return None
    level, solver = fit.own.level, np.linalg.pinv(design).T
    accuracies = fit.own.accuracies.repeated(NUM_EXACT_DRAWS if level else 1)
    fits = accuracies.map(lambda each: each @ solver.clip(0, None), FOR_QUANTILES)
    fits -= accuracies.map(lambda each: each @ -solver.clip(None, 0), FOR_QUANTILES)
    # What the factors leave unexplained would fall otherwise in another set of templates.
    rng = np.random.default_rng(fit.request.seed)
    residuals = accuracies.values - fits.values @ design.T
    scales = np.sqrt(np.square(residuals).sum(1) / rng.chisquare(num_spare, len(residuals)))
    noise = scales[:, None] * (rng.standard_normal(residuals.shape) @ solver)
    samples = fits.map(lambda each: each + noise)
    figures = samples.figures(level, fits.values.mean(0))
    effects = []
    for name, column in factors.choices.items():
        own = [at for at, (factor, _) in enumerate(columns) if factor == name]
        choices = [
            ChoiceEffect(choice=columns[at][1], num_prompts=int(design[:, at].sum()), effect=figures[at])
            for at in own
        ]
        matters = _any_differ(samples.select(own), level) if level else None
        effects.append(FactorEffect(factor=name, baseline=column[baseline], matters=matters, choices=choices))
    return sorted(effects, key=lambda factor: -np.ptp([0, *(c.effect.value for c in factor.choices)]))


def _any_differ(effects: Samples, level: float) -> bool:
    """Whether two choices differ whatever the mishaps hid, by intervals that hold for all pairs at once."""
    values, least, most = (
        np.pad(each, ((0, 0), (1, 0))) for each in (effects.values, effects.least[0], effects.most[0])
    )
    covariance = np.cov(values.T)
    variances = covariance.diagonal()
    scales = np.sqrt(np.maximum(variances[:, None] + variances - 2 * covariance, 0)) + 1e-9

    def largest_gap(above: Floats, below: Floats) -> float:
        return float(((above[:, None] - below) / scales).max())

    by_chance = np.quantile([largest_gap(row, row) for row in values - values.mean(0)], level)
    return bool(largest_gap(least.mean(0), most.mean(0)) > by_chance + 1e-3)
