"""The distribution of accuracy over prompts, from a sample of cells."""

import numpy as np

from modi import __version__
from modi.prompteval import replies
from modi.prompteval.arrays import Floats
from modi.prompteval.cells import quoted
from modi.prompteval.draws import FOR_QUANTILES, Fit, Samples, chance_of_best, mean_over_prompts, resampled
from modi.prompteval.gate import gate
from modi.prompteval.matrix import Embed, Matrix
from modi.prompteval.replies import Estimate, Interval, Quantile
from modi.prompteval.requests import EstimateRequest

MIN_SPARE_PROMPTS = 2  # Beyond one for each effect; they show how far prompts differ for other reasons.
ALIKE_POWER = 2  # The spread's low end also holds with the draws weighted by the spread to minus this power.
MIN_SPREAD = 0.005
# Quantiles also hold with the draws weighted by the gap between their quartiles, clipped, to at most a power.
QUARTILE_GAPS, TWO_GROUPS_POWER = (0.16, 0.4), 3
FULL_POWER_CELLS, FULL_POWER_PROMPTS = 4, 100  # The cells are of each prompt.
MIN_SHIFT = 0.01  # Of the mean or the spread, by mishaps. A smaller one changes no conclusion.

_MISHAP_ADVICE = {
    "cut": ("cut off", "allow more tokens, or look at the finish reasons"),
    "unparsed": ("without a final answer", "read some, and ask for a form that can be parsed"),
    "failed": ("failed or got no verdict", "evaluate the failed ones again"),
}


def estimate(request: EstimateRequest, embed: Embed | None = None) -> Estimate:
    """Estimate the distribution over prompts. `embed` turns texts into vectors, for `text_features`."""
    return summarize(Fit.checked(Matrix(request, embed)))


def summarize(fit: Fit) -> Estimate:
    matrix, cells = fit.matrix, fit.matrix.cells
    # Sorting each prompt's estimate would understate the spread, so each draw is sorted first.
    ranked = fit.accuracies.map(np.sort, FOR_QUANTILES)
    distribution = np.median(ranked.values, axis=0)
    band = ranked.with_prior(_two_groups_weights(fit, fit.accuracies)).figures(fit.level, distribution)
    overall = _summary(fit, fit.accuracies)
    subtasks = [
        replies.SubtaskEstimate(
            id=name,
            num_questions=cells.subtask_sizes[at],
            observed=cells.per_subtask[at],
            **dict(_summary(fit, fit.by_subtask.select(at))),
        )
        for at, name in enumerate(matrix.subtask_ids)
    ]
    bounds, warnings = _bounds(fit)
    warnings += matrix.warnings
    factors = _factor_effects(fit) if matrix.factors else []
    if matrix.factors and not factors:
        warnings.append("The factors' effects cannot be told apart with these prompts; use more templates.")
    return Estimate(
        **matrix.request.model_dump(include={"method", "target", "level", "seed", "settings"}),
        num_questions=cells.num_questions,
        distribution=distribution.tolist(),
        band=replies.Band(low=[at.low for at in band], high=[at.high for at in band]) if fit.level else None,
        quantiles=overall.quantiles,
        mean=overall.mean.value,
        mean_interval=Interval(low=overall.mean.low, high=overall.mean.high) if fit.level else None,
        spread=overall.spread.value,
        spread_interval=Interval(low=overall.spread.low, high=overall.spread.high) if fit.level else None,
        prompts=_prompts(fit),
        baseline=None if matrix.baseline is None else matrix.prompt_ids[matrix.baseline],
        subtasks=subtasks,
        macro_average=_summary(fit, fit.by_subtask.map(lambda each: each.mean(-1))) if subtasks else None,
        factors=factors,
        bounds=bounds,
        gate=gate(fit),
        version=__version__,
        warnings=warnings,
    )


def quantile_figures(fit: Fit, accuracies: Samples) -> list[Quantile]:
    shares, ranked = fit.matrix.request.quantiles, accuracies.map(np.sort, FOR_QUANTILES)
    values = np.quantile(np.median(ranked.values, axis=0), shares)
    samples = ranked.map(lambda each: np.moveaxis(np.quantile(each, shares, axis=-1), 0, -1))
    figures = samples.with_prior(_two_groups_weights(fit, accuracies)).figures(fit.level, values)
    return [Quantile(q=q, **dict(figure)) for q, figure in zip(shares, figures, strict=True)]


def _two_groups_weights(fit: Fit, accuracies: Samples) -> Floats:
    """A weight for each draw, which makes a prior under which two groups of prompts are likelier.

    A few cells each hardly tell two groups from one, and the more prompts there are, the more the quantiles
    lean on the prior. With fewer cells still, nothing would check this one, so it fades.
    """
    cells = fit.matrix.cells
    by_prompts = min(1, np.log1p(cells.num_prompts) / np.log1p(FULL_POWER_PROMPTS))
    by_cells = min(1, cells.per_prompt.mean() / FULL_POWER_CELLS) ** 2
    # Two groups set the quartiles apart. A few broken prompts raise the spread too, but not this.
    lower, upper = np.quantile(accuracies.values, (0.25, 0.75), axis=-1)
    return np.asarray((upper - lower).clip(*QUARTILE_GAPS) ** (TWO_GROUPS_POWER * by_prompts * by_cells))


def _summary(fit: Fit, accuracies: Samples) -> replies.Summary:
    [mean], spreads = mean_over_prompts(accuracies).figures(fit.level), _spreads(accuracies)
    # Templates are often nearer copies than the model expects.
    alike = resampled(np.maximum(spreads.values, MIN_SPREAD) ** -ALIKE_POWER)
    spreads = Samples(spreads.values, spreads.least[:1, alike], spreads.most)
    [spread] = spreads.figures(fit.level, np.median(spreads.values, axis=0))
    return replies.Summary(mean=mean, spread=spread, quantiles=quantile_figures(fit, accuracies))


def _spreads(accuracies: Samples) -> Samples:
    """Draws of the spread. Its ends put each prompt as near to a common score, or as far, as it may be."""
    if accuracies.most is accuracies.least:
        return accuracies.map(_spread, FOR_QUANTILES)
    values, least, most = accuracies.values, accuracies.least[:FOR_QUANTILES], accuracies.most[:FOR_QUANTILES]
    centre = (least + most).mean(-1, keepdims=True) / 2
    farthest = np.sqrt(np.square(np.maximum(most - centre, centre - least)).mean(-1, keepdims=True))
    least, most, centre = least[:1], most[:1], centre[:1]
    for _ in range(30):
        centre = centre.clip(least, most).mean(-1, keepdims=True)
    return Samples(_spread(values), _spread(centre.clip(least, most)), farthest * (values.shape[-1] > 1))


def _spread(accuracies: Floats) -> Floats:
    return np.asarray(accuracies.std(-1, keepdims=True))


def _prompts(fit: Fit) -> list[replies.PromptEstimate]:
    matrix, own = fit.matrix, fit.own
    draws = own.values
    if matrix.tried.has_mishaps:  # The chances of being the best must add to 1, so each draw takes one end.
        many = own.repeated()
        is_most = np.random.default_rng(matrix.request.seed).random(many.values.shape) < 0.5
        draws = np.where(is_most, many.most[0], many.least[0])
    p_best = chance_of_best(draws)
    leads = [] if matrix.baseline is None else (own - own.select([matrix.baseline])).leads(fit.level)
    return [
        replies.PromptEstimate(
            id=matrix.prompt_ids[at],
            estimate=figure.value,
            low=figure.low,
            high=figure.high,
            observed=matrix.cells.per_prompt[at],
            p_best=p_best[at] if fit.level else None,
            over_baseline=leads[at] if leads and at != matrix.baseline else None,
            **{kind: counts[at] for kind, counts in matrix.mishaps_per_prompt.items()},
        )
        for at, figure in enumerate(own.figures(fit.level))
    ]


def _bounds(fit: Fit) -> tuple[replies.Bounds | None, list[str]]:
    """What holds whatever the mishaps hid, and a warning if that could change a conclusion."""
    matrix, counts = fit.matrix, fit.matrix.mishaps_per_prompt
    found = [(int(each.sum()), *_MISHAP_ADVICE[kind]) for kind, each in counts.items() if each.any()]
    if not found:
        return None, []
    [mean], spreads = mean_over_prompts(fit.own).figures(fit.level or 1), _spreads(fit.own)
    spread, least_spread = float(np.median(spreads.values)), float(np.median(spreads.least[0]))
    bounds = replies.Bounds(mean=Interval(low=mean.low, high=mean.high), least_spread=least_spread)
    reach = (fit.own.most[0] - fit.own.least[0]).mean(0)
    if max(reach.mean(), spread - least_spread) < MIN_SHIFT:
        return bounds, []
    what = ", ".join(f"{count:,} {words}" for count, words, _ in found)
    text = (
        f"Of {len(matrix.tried):,} answers, some could change the result: {what}; most of all for "
        f"prompt {quoted(matrix.prompt_ids[int(reach.argmax())])}. Depending on them, the mean lies "
        f"anywhere from {mean.low:.3f} to {mean.high:.3f}"
    )
    if spread - least_spread >= MIN_SHIFT:
        text += f", and the spread may be {least_spread:.3f}, not {spread:.3f}"
    return bounds, [f"{text}. To settle it, {'; '.join(advice for *_, advice in found)}."]


def _factor_effects(fit: Fit) -> list[replies.FactorEffect]:
    """An additive fit to each draw, against the baseline's choices. Empty if the prompts are too few."""
    factors, baseline = fit.matrix.factors, fit.matrix.baseline or 0
    columns = [column for column, is_made in factors.items() if not is_made[baseline]]
    design = np.column_stack([*(factors[column] for column in columns), np.ones(len(fit.matrix.prompt_ids))])
    num_spare = len(design) - design.shape[1]
    if num_spare < MIN_SPARE_PROMPTS or np.linalg.matrix_rank(design) < design.shape[1]:
        return []
    solver, accuracies = np.linalg.pinv(design).T, fit.own.repeated() if fit.level else fit.own
    fits = accuracies.map(lambda each: each @ solver.clip(0, None), FOR_QUANTILES)
    fits -= accuracies.map(lambda each: each @ -solver.clip(None, 0), FOR_QUANTILES)
    # What the factors leave unexplained would fall otherwise in another set of templates.
    rng = np.random.default_rng(fit.matrix.request.seed)
    residuals = accuracies.values - fits.values @ design.T
    scales = np.sqrt(np.square(residuals).sum(1) / rng.chisquare(num_spare, len(residuals)))
    noise = scales[:, None] * (rng.standard_normal(residuals.shape) @ solver)
    samples = fits.map(lambda each: each + noise)
    figures = samples.figures(fit.level, fits.values.mean(0))
    choices = [
        replies.ChoiceEffect(choice=column[1], num_prompts=sum(factors[column]), effect=figures[at])
        for at, column in enumerate(columns)
    ]
    effects = []
    for name, usual in (column for column, is_made in factors.items() if is_made[baseline]):
        own = [at for at, (factor, _) in enumerate(columns) if factor == name]
        matters = _any_differ(samples.select(own), fit.level) if fit.level else None
        others = [choices[at] for at in own]
        effects.append(replies.FactorEffect(factor=name, baseline=usual, matters=matters, choices=others))
    return sorted(effects, key=lambda factor: -np.ptp([0, *(c.effect.value for c in factor.choices)]))


def _any_differ(effects: Samples, level: float) -> bool:
    """Whether two choices differ whatever the mishaps hid, by intervals that hold for all pairs at once."""
    ends = effects.values, effects.least[0], effects.most[0]
    values, least, most = (np.pad(each, ((0, 0), (1, 0))) for each in ends)  # The baseline's choice adds 0.
    covariance = np.cov(values.T)
    variances = covariance.diagonal()
    scales = np.sqrt(np.maximum(variances[:, None] + variances - 2 * covariance, 0)) + 1e-9

    def largest_gap(above: Floats, below: Floats) -> float:
        return float(((above[:, None] - below) / scales).max())

    by_chance = np.quantile([largest_gap(row, row) for row in values - values.mean(0)], level)
    return bool(largest_gap(least.mean(0), most.mean(0)) > by_chance + 1e-3)
