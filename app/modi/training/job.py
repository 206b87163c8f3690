"""All that `modi train` does, for any command that trains."""

from collections.abc import Iterable
from dataclasses import replace
from pathlib import Path

from modi.budget.cost import CostModel, Unit
from modi.config import PoolConfig
from modi.errors import ConfigError
from modi.pool import cost_model, size_of
from modi.records.record import Record
from modi.router.destination import check_destination
from modi.router.folder import TrainedRouter, write_router
from modi.runtime.progress import Reporter
from modi.training.dataset import build_dataset
from modi.training.recipe import Recipe
from modi.training.train import train_router


def train_folder(
    records: Iterable[Record], config: PoolConfig, out: Path, recipe: Recipe, reporter: Reporter
) -> TrainedRouter:
    """Train a router and write it to `out`. What is left out is told to the reporter."""
    check_destination(out)
    names, costs = [model.name for model in config.models], {}
    try:
        costs = costs_by_unit(config)
    except ConfigError as error:
        reporter.note(f"warning: the router will not learn to save, since a cost is unknown: {error.message}")
    dataset = build_dataset(records, names, config.answer_pattern, recipe.seed)
    reporter.note(
        f"Read {len(dataset.prompts):,} records with scored answers of {len(dataset.models)} models."
    )
    if unscored := [name for name in names if name not in dataset.models]:
        reporter.note(
            f"warning: no record has a scored answer of {', '.join(unscored)}; priors will stand in"
        )
    if strangers := ", ".join(dataset.strangers):
        reporter.note(f"warning: answers of {strangers} are left out, since the pool file does not name them")
    router = train_router(dataset, recipe, reporter, costs)
    router.manifest.model_ids = {m.name: m.model_id for m in config.models if m.name in dataset.models}
    write_router(out, router)
    return router


def costs_by_unit(config: PoolConfig) -> dict[Unit, dict[str, CostModel]]:
    """Money first, if every model has a price; then FLOPs, if every model has a size or some lack a price."""
    costs = {}
    for index, model in enumerate(config.models):
        with config.blame(f"models[{index}].params", "Give `params` here, or a `model` that can be loaded."):
            costs[model.name] = cost_model(model)
    by_unit: dict[Unit, dict[str, CostModel]] = {}
    if all(model.usd_per_million for model in config.models):
        by_unit["usd"] = costs
    if not by_unit or all(each.params for each in costs.values()):
        by_unit["flops"] = {name: replace(each, params=size_of(each)) for name, each in costs.items()}
    return by_unit
