"""Training, step by step: the predictor, the answer scorer, the cascade tables, and what they would save."""

from collections.abc import Iterable
from dataclasses import replace
from pathlib import Path
from statistics import NormalDist
from typing import NamedTuple

import numpy as np

from modi import __version__
from modi.budget.cost import Unit
from modi.config import PoolConfig
from modi.data.records import Record
from modi.data.score import compared_with
from modi.data.scorers import agreement_baseline
from modi.errors import ConfigError, InputError
from modi.pool import cost_model, size_of
from modi.request import DEFAULT_TARGET, Target
from modi.routing.encoders import HASHED, Encoder
from modi.routing.folder import (
    EncoderEntry,
    Manifest,
    TableEntry,
    TrainedRouter,
    Validation,
    check_destination,
    write_router,
)
from modi.routing.policies import POLICIES
from modi.routing.predictor import Forecasts
from modi.routing.recipe import (
    DEFAULT_ENCODER,
    DEFAULT_WINDOW,
    Recipe,
)
from modi.routing.table import CONFIDENCE_ERRORS, ONE_MODEL, CascadeTable
from modi.routing.training.answer_scorer import NUM_FOLDS, OutOfFold, fit_answer_scorer
from modi.routing.training.dataset import Dataset, build_dataset
from modi.routing.training.encoder_choice import HISTORY_SHARE, Costs, choose_predictor
from modi.routing.training.predictor import clearly_below, squared_errors
from modi.routing.training.tables import fit_table, fullest_states, step_prices
from modi.runtime.progress import Reporter

MIN_DISTINCT_PROMPTS = 5
# A fine-tuned encoder is too sure of its own prompts, so all that follows it learns from others.
UNTUNED_SHARE = 0.25
LARGE_ENCODER_PARAMS = 5e7
QUICK_RECIPE = Recipe(HASHED, freeze_encoder=True, validation_share=0, fits_baselines=False)


class Saving(NamedTuple):
    """What a router is expected to cost and to lose on new prompts, against its baseline."""

    baseline: str
    unit: Unit
    cost: float  # as a share of the baseline's
    loss: float  # in quality, from 0 to 1; below zero for a gain
    error: float  # the loss's standard error
    is_agreement: bool  # quality is the share of answers that agree with the baseline's

    @property
    def low(self) -> float:
        return self.loss - CONFIDENCE_ERRORS * self.error

    @property
    def high(self) -> float:
        """The loss is at most this, with 95% confidence."""
        return self.loss + CONFIDENCE_ERRORS * self.error


class FittedRouter(NamedTuple):
    router: TrainedRouter
    saving: Saving | None
    streamed_saving: Saving | None  # where one model is picked up front


def fit_router(
    records: Iterable[Record],
    config: PoolConfig,
    quality_loss: float | None = None,
    out: Path | None = None,
    recipe: Recipe = QUICK_RECIPE,
    reporter: Reporter | None = None,
) -> FittedRouter:
    """Train a router for the pool, and write it to `out` if that is given.

    The savings are at `quality_loss`, or else at the pool's default target. By default this takes seconds,
    loads no neural encoder and holds no record out. What is left out is told to the reporter.
    """
    if out:
        check_destination(out)
    reporter, names, costs = reporter or Reporter(), [model.name for model in config.models], Costs()
    try:
        costs = costs_by_unit(config)
    except ConfigError as error:
        reporter.note(f"warning: the router will not learn to save, since a cost is unknown: {error.message}")
    dataset = build_dataset(records, names, config.answer_pattern, recipe.seed)
    reporter.note(
        f"Read {len(dataset.prompts):,} records with scored answers of {len(dataset.models)} models."
    )
    if unscored := ", ".join(name for name in names if name not in dataset.models):
        reporter.note(f"warning: no record has a scored answer of {unscored}; priors will be used")
    if strangers := ", ".join(dataset.strangers):
        reporter.note(f"warning: answers of {strangers} are left out, since the pool file does not name them")
    if any(each.policy and POLICIES[each.policy].needs_curve for each in config.all_presets.values()):
        recipe = replace(recipe, fits_baselines=True)
    router = train_router(dataset, recipe, reporter, costs, config.baseline_model)
    router.manifest.model_ids = {
        each.name: each.model_id for each in config.models if each.name in dataset.models
    }
    if out:
        write_router(out, router)
    target = None if quality_loss is None else Target(quality_loss=quality_loss)
    return FittedRouter(
        router, *(expected_saving(router, config, target, each) for each in ("auto", ONE_MODEL))
    )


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
    dataset: Dataset, recipe: Recipe, reporter: Reporter, costs: Costs, baseline: str | None = None
) -> TrainedRouter:
    """`costs` has every model's, for each unit in which to learn how to spend."""
    num_records, places = len(dataset.prompts), _places(dataset.fingerprints, recipe.seed)
    if not len(trained_on := np.unique(dataset.fingerprints[places >= recipe.validation_share])):
        raise InputError("--validation-share leaves no prompt to train on; lower it")
    encoding = None
    if not (recipe.freeze_encoder or recipe.encoder == HASHED):
        encoding, kept = _fine_tuned(dataset, places, recipe, reporter), _untuned(places, recipe)
        dataset, places = dataset.only(kept), places[kept]
    fitted = places >= recipe.validation_share
    entry, predictor, forecasts = choose_predictor(dataset, fitted, encoding, recipe, reporter, costs)

    advance, read = reporter.task("Fitting", 1 + len(costs)), dataset.answers.rows
    folds = np.full(len(read), -1)
    folds[fitted[read]] = np.unique(places[read][fitted[read]], return_inverse=True)[1] % NUM_FOLDS
    scorer, known = fit_answer_scorer(dataset, forecasts, folds, recipe.seed)
    advance(1)

    tables: dict[Unit, CascadeTable] = {}
    agreed_with = agreement_baseline(dataset.scale.metric)
    baseline = baseline or compared_with(dataset.scale.metric)
    first = dataset.models.index(baseline) if baseline in dataset.models else None
    states = fullest_states(known, first)
    for unit, by_model in costs.items():
        if states:
            models = [dataset.models[column] for column in states.columns]
            prices = step_prices(states, [by_model[model] for model in models], unit)
            tables[unit] = fit_table(states, prices, unit, models, bool(agreed_with), recipe.fits_baselines)
        advance(1)
    manifest = Manifest(
        modi_version=__version__,
        models=dataset.models,
        encoder=entry,
        signals=scorer.calibration.signals,
        scale=dataset.scale,
        num_records=num_records,
        validation=_validate(dataset, forecasts, known),
        tables={unit: TableEntry.of(table) for unit, table in tables.items()},
    )
    return TrainedRouter(manifest, predictor, scorer, tables, trained_on)


def _places(fingerprints: np.ndarray, seed: int) -> np.ndarray:
    """A random place from 0 to 1 for each record. Repeats of a prompt share one, so no split parts them."""
    distinct, index = np.unique(fingerprints, return_inverse=True)
    if len(distinct) < MIN_DISTINCT_PROMPTS:
        raise InputError(
            f"the records hold {len(distinct)} different prompts, and training needs {MIN_DISTINCT_PROMPTS}"
        )
    return np.random.default_rng(seed).permutation(len(distinct))[index] / len(distinct)


def _untuned(places: np.ndarray, recipe: Recipe) -> np.ndarray:
    """Flags the prompts that fine-tuning does not learn from."""
    return places <= np.quantile(places[places >= recipe.validation_share], UNTUNED_SHARE)  # type: ignore[no-any-return]


def _fine_tuned(
    dataset: Dataset, places: np.ndarray, recipe: Recipe, reporter: Reporter
) -> tuple[EncoderEntry, Encoder]:
    from modi.routing.training.fine_tune import fine_tune

    name, window = recipe.encoder or DEFAULT_ENCODER, recipe.window or DEFAULT_WINDOW
    entry = EncoderEntry(
        name=name, fine_tuned=True, window=window, pooling="cls", history_share=HISTORY_SHARE
    )
    encoder = entry.transformer()
    if encoder.model.device.type == "cpu" and encoder.cost_model.params > LARGE_ENCODER_PARAMS:
        reporter.note("There is no GPU, so fine-tuning can take hours; --freeze-encoder takes minutes.")
    tokens = [np.array(encoder.tokenize(prompt), dtype=np.int32) for prompt in dataset.prompts]
    rows = np.flatnonzero(~_untuned(places, recipe)), np.flatnonzero(places < recipe.validation_share)
    fine_tune(encoder, tokens, (dataset.quality, dataset.log_length), *rows, recipe, reporter)
    return entry, encoder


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


def expected_saving(
    router: TrainedRouter, config: PoolConfig, target: Target | None = None, policy: str = "auto"
) -> Saving | None:
    """At `target`, or else the default one. None if the router has no curve that includes the baseline."""
    budget, tables = config.default_budget, router.tables
    table = (tables.get("usd" if budget.usd else "flops") if budget else None) or next(
        iter(tables.values()), None
    )
    if not (
        table
        and policy in table.curves
        and (baseline := config.baseline_model or table.models[0]) in table.index
    ):
        return None
    target, model = target or config.default_target or DEFAULT_TARGET, table.index[baseline]
    if not target.cost and table.needs_no_cascade(config.max_stages, target.quality_loss or 0.0, baseline):
        policy = ONE_MODEL
    curve, cost, quality = table.curve(policy, config.max_stages), table.cost[model], table.quality[model]
    if target.cost:
        blend = table.within_cost(curve, target.cost, 1.0, baseline)
    else:
        blend = table.within_loss(curve, target.quality_loss or 0.0, baseline)
    return Saving(
        baseline,
        table.unit,
        float(blend.of(curve.cost, cost) / cost) if cost else 1.0,
        float(quality - blend.of(curve.quality, quality)),
        blend.of(curve.error[:, model], 0.0),
        table.labels_are_agreement,
    )
