"""Trains a router on some of a set's records, and replays the others under every point of its curve.

A data folder holds pairs of files: `NAME.jsonl.gz`, records with a scored answer of every model, and
`NAME.models.json`, the pool file's `models`, where `"baseline": true` may mark one; otherwise it is the best.
The replay is training's own, in arrays, and the test records take no part in any fit.
"""

import hashlib
import json
from collections.abc import Iterator, Sequence
from functools import partial
from pathlib import Path
from typing import NamedTuple

import numpy as np

from modi.config import PoolConfig
from modi.core.cost import Unit
from modi.data.records import read_records
from modi.routing.training import answer_scorer, predictor, tables
from modi.routing.training.cascades import States
from modi.routing.training.dataset import Dataset, build_dataset
from modi.routing.training.train import QUICK_RECIPE, costs_by_unit
from modi.runtime.progress import Reporter

MAX_RECORDS = 2000
NUM_STAGES = 4


class RecordSet(NamedTuple):
    name: str
    dataset: Dataset
    costs: predictor.Costs
    baseline: int

    @property
    def unit(self) -> Unit:
        return next(iter(self.costs))


def read_set(path: Path, most: int = MAX_RECORDS) -> tuple[list, PoolConfig]:
    models = json.loads(path.with_name(path.name.replace(".jsonl.gz", ".models.json")).read_text())
    marked = [each["name"] for each in models if each.pop("baseline", False)]
    models = [{**each, "url": "http://127.0.0.1:1/v1", "tools": True} for each in models]
    records = sorted(read_records(path), key=lambda each: hashlib.sha256(each.id.encode()).digest())[:most]
    totals = {each["name"]: sum(r.answer_of(each["name"]).score for r in records) for each in models}
    baseline = marked[0] if marked else max(totals, key=totals.get)
    return records, PoolConfig.model_validate({"models": models, "baseline_model": baseline})


def set_paths(folders: Sequence[Path]) -> list[Path]:
    """A file stands for itself."""
    return [path for each in folders for path in sorted(each.glob("*.jsonl.gz")) or [each]]


def read_sets(folders: Sequence[Path], most: int = MAX_RECORDS) -> Iterator[RecordSet]:
    for path in set_paths(folders):
        records, config = read_set(path, most)
        dataset = build_dataset(records, [each.name for each in config.models])
        name, baseline = path.name.removesuffix(".jsonl.gz"), dataset.models.index(config.baseline_model)
        yield RecordSet(name, dataset, costs_by_unit(config), baseline)


class Trial:
    def __init__(self, records: RecordSet, taught: np.ndarray, recipe=QUICK_RECIPE) -> None:
        """`taught` has the rows to train on."""
        dataset, folds = records.dataset, np.full(len(records.dataset.prompts), -1)
        folds[taught] = np.arange(len(taught)) % answer_scorer.NUM_FOLDS
        self.choice = predictor.choose_predictor(dataset, folds >= 0, None, recipe, Reporter(), records.costs)
        known = answer_scorer.OutOfFold(dataset, self.choice.forecasts, folds, recipe.seed)
        ranks = -dataset.quality[taught].mean(0)
        ranks[records.baseline] = -np.inf
        self.unit, self.models = records.unit, [dataset.models[column] for column in ranks.argsort()]
        self.taught = States(known, taught, ranks.argsort())
        self.tested = States(known, np.flatnonzero(folds < 0), ranks.argsort(), self.taught.means)
        self.costs = {model: records.costs[self.unit][model] for model in self.models}
        self.replay = tables.Replay(self.taught, self.costs, self.unit)
        self.tested_replay = tables.Replay(self.tested, self.costs, self.unit)

    def tested_curve(self, cascades, cost_weights) -> tuple[np.ndarray, np.ndarray]:
        """The loss against the baseline, and the share of its cost. With no cascades, one model is picked."""
        play = self.tested_replay.play_one_model
        if cascades:
            play = partial(self.tested_replay.play_cascades, cascades, NUM_STAGES)
        played = [play(weight, np.arange(len(self.tested.rows))) for weight in cost_weights]
        losses = [self.tested.truth[:, 0].mean() - each.quality.mean() for each in played]
        return np.array(losses), np.array([each.cost.mean() for each in played])
