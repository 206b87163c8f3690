"""Training, step by step: the predictor, the answer scorer, the cascade tables, and what they would save."""

from collections.abc import Iterable
from dataclasses import replace
from pathlib import Path
from statistics import NormalDist
from typing import NamedTuple

import numpy as np

from modi import __version__
from modi.config import PoolConfig
from modi.core.cost import Unit
from modi.data.pairwise import compared_with
from modi.data.records import Record
from modi.data.scorers import agreement_baseline
from modi.errors import ConfigError, InputError
from modi.pool import cost_model, size_of
from modi.request import DEFAULT_TARGET, Target
from modi.routing.encoders import HASHED
from modi.routing.folder import (
    Manifest,
    TableEntry,
    TrainedRouter,
    Validation,
    check_destination,
    write_router,
)
from modi.routing.policies import POLICIES
from modi.routing.predictor import Forecasts
from modi.routing.recipe import Recipe
from modi.routing.training.answer_scorer import NUM_FOLDS, OutOfFold
from modi.routing.training.dataset import Dataset, build_dataset
from modi.routing.training.predictor import Costs, choose_predictor, clearly_below, squared_errors
from modi.routing.training.tables import Replay, fullest_states
from modi.runtime.progress import Reporter

MIN_DISTINCT_PROMPTS = 5
# A fine-tuned encoder is too sure of its own prompts, so all that follows it learns from others.
UNTUNED_SHARE = 0.25
# It takes seconds, loads no neural encoder and holds no record out.
QUICK_RECIPE = Recipe(HASHED, freeze_encoder=True, validation_share=0, fits_baselines=False)


def fit_router(
    records: Iterable[Record],
    config: PoolConfig,
    out: Path | None = None,
    recipe: Recipe = QUICK_RECIPE,
    reporter: Reporter | None = None,
) -> TrainedRouter:
    """Train a router for the pool, and write it to `out` if that is given."""
    if out:
        check_destination(out)
    reporter, names = reporter or Reporter(), [model.name for model in config.models]
    try:
        costs = costs_by_unit(config)
    except ConfigError as error:
        costs = {}
        reporter.note(f"warning: the router will not learn to save, since a cost is unknown: {error.message}")
    dataset = build_dataset(records, names, config.answer_pattern, recipe.seed)
    reporter.note(
        f"Read {len(dataset.prompts):,} records with scored answers of {len(dataset.models)} models."
    )
    if unscored := ", ".join(name for name in names if name not in dataset.models):
        reporter.note(f"warning: no record has a scored answer of {unscored}; priors will be used")
    if strangers := ", ".join(dataset.strangers):
        reporter.note(f"warning: answers of {strangers} are left out, since the pool file does not name them")
    router = train_router(dataset, config, costs, recipe, reporter)
    if out:
        write_router(out, router)
    return router


def costs_by_unit(config: PoolConfig) -> Costs:
    """Money first, if every model has a price; then FLOPs, if every model has a size or some lack a price."""
    costs, by_unit = {}, Costs()
    for index, model in enumerate(config.models):
        with config.blame(f"models[{index}].params", "Give `params` here, or a `model` that can be loaded."):
            costs[model.name] = cost_model(model)
    if all(model.usd_per_million for model in config.models):
        by_unit["usd"] = costs
    if not by_unit or all(each.params for each in costs.values()):
        by_unit["flops"] = {name: replace(each, params=size_of(each)) for name, each in costs.items()}
    return by_unit


def train_router(
    dataset: Dataset, config: PoolConfig, costs: Costs, recipe: Recipe, reporter: Reporter
) -> TrainedRouter:
    """`costs` has every model's, for each unit in which to learn how to spend."""
    num_records, places = len(dataset.prompts), _places(dataset.fingerprints, recipe.seed)
    fitted, tuned = places >= recipe.validation_share, None
    if not len(trained_on := np.unique(dataset.fingerprints[fitted])):
        raise InputError("--validation-share leaves no prompt to train on; lower it")
    if not (recipe.freeze_encoder or recipe.encoder == HASHED):
        from modi.routing.training.fine_tune import fine_tune

        untuned = places <= np.quantile(places[fitted], UNTUNED_SHARE)
        tuned = fine_tune(dataset, np.flatnonzero(~untuned), np.flatnonzero(~fitted), recipe, reporter)
        dataset, places, fitted = dataset.only(untuned), places[untuned], fitted[untuned]
    entry, predictor, forecasts = choose_predictor(dataset, fitted, tuned, recipe, reporter, costs)

    advance, read = reporter.task("Fitting", 1 + len(costs)), dataset.answers.rows
    folds = np.full(len(read), -1)
    folds[fitted[read]] = np.unique(places[read][fitted[read]], return_inverse=True)[1] % NUM_FOLDS
    known = OutOfFold(dataset, forecasts, folds, recipe.seed)
    advance(1)

    models, metric, tables = dataset.models, dataset.scale.metric, {}
    baseline = config.baseline_model or compared_with(metric)
    states = fullest_states(known, models.index(baseline) if baseline in models else None)
    is_agreement, presets = bool(agreement_baseline(metric)), config.all_presets.values()
    fits_baselines = recipe.fits_baselines or any(POLICIES[p.policy].needs_curve for p in presets if p.policy)
    for unit, by_model in costs.items():
        if states:
            replay = Replay(states, {models[each]: by_model[models[each]] for each in states.columns}, unit)
            tables[unit] = replay.fit_table(is_agreement, fits_baselines)
        advance(1)
    manifest = Manifest(
        modi_version=__version__,
        models=models,
        model_ids={each.name: each.model_id for each in config.models if each.name in models},
        encoder=entry,
        signals=known.scorer.calibration.signals,
        scale=dataset.scale,
        num_records=num_records,
        validation=_validate(dataset, forecasts, known),
        tables={unit: TableEntry.of(table) for unit, table in tables.items()},
    )
    return TrainedRouter(manifest, predictor, known.scorer, tables, trained_on)


def _places(fingerprints: np.ndarray, seed: int) -> np.ndarray:
    """A random place from 0 to 1 for each record. Repeats of a prompt share one, so no split parts them."""
    distinct, index = np.unique(fingerprints, return_inverse=True)
    if (size := len(distinct)) < MIN_DISTINCT_PROMPTS:
        raise InputError(
            f"the records hold {size} different prompts, and training needs {MIN_DISTINCT_PROMPTS}"
        )
    return np.random.default_rng(seed).permutation(size)[index] / size


def _validate(dataset: Dataset, forecasts: Forecasts, known: OutOfFold) -> Validation:
    truth, forecast = dataset.quality, forecasts.quality
    length_z = (dataset.log_length - forecasts.log_length) / forecasts.sigma
    constant, labelled = np.nanmean(truth, 0), ~np.isnan(truth)
    errors, constant_errors = (squared_errors(guess, truth) for guess in (forecast, constant))
    rows, everyone = np.arange(len(known.truth)), np.ones(truth.shape[1], dtype=bool)

    def quality_of_top(ranking: np.ndarray) -> float:
        return float(known.truth[rows, np.where(np.isnan(known.truth), -1, ranking).argmax(1)].mean())

    scores = known.scores(rows, np.arange(len(everyone)), everyone, ~everyone)
    return Validation(
        num_records=len(rows),
        quality_error=np.sqrt(errors.mean()),
        constant_error=np.sqrt(constant_errors.mean()),
        beats_constant=clearly_below(errors, constant_errors),
        length_coverage=(length_z[labelled] <= NormalDist().inv_cdf(0.9)).mean(),
        constant_quality=quality_of_top(constant),
        routed_quality=quality_of_top(known.forecast),
        selected_quality=quality_of_top(scores * known.answers.usable),
        oracle_quality=quality_of_top(known.truth),
    )


class Saving(NamedTuple):
    """What a router is expected to cost and to lose on new prompts, against its baseline."""

    baseline: str
    unit: Unit
    cost: float  # as a share of the baseline's
    loss: float  # in quality, from 0 to 1; below zero for a gain
    error: float  # the loss's standard error
    is_agreement: bool  # quality is the share of answers that agree with the baseline's


def expected_saving(
    router: TrainedRouter, config: PoolConfig, target: Target | None = None, policy: str = "auto"
) -> Saving | None:
    """The saving at `target`, or else the default one. None if no curve includes the baseline."""
    budget, table = config.default_budget, next(iter(router.tables.values()), None)
    if budget:
        table = router.tables.get("usd" if budget.usd else "flops", table)
    if not table or policy not in table.curves:
        return None
    if (baseline := config.baseline_model or table.models[0]) not in table.index:
        return None
    target, model = target or config.default_target or DEFAULT_TARGET, table.index[baseline]
    if target.cost:
        blend = table.within_cost(table.curve(policy, config.max_stages), target.cost, 1.0, baseline)
    else:
        policy, blend = table.for_loss(policy, config.max_stages, target.quality_loss or 0.0, baseline)
    curve, cost, quality = table.curve(policy, config.max_stages), table.cost[model], table.quality[model]
    share = float(blend.of(curve.cost, cost) / cost) if cost else 1.0
    loss, error = float(quality - blend.of(curve.quality, quality)), blend.of(curve.error[:, model], 0.0)
    return Saving(baseline, table.unit, share, loss, error, table.labels_are_agreement)
