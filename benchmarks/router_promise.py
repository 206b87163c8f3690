"""How often `quality_loss` keeps its promise: python -m benchmarks.router_promise DATA_FOLDER...

Routers are trained on random samples of each set, and their loss is measured on the rest of it. That
measure has an error of its own, which adds to the share over the bound. `router_trials` has the layout.
"""

import argparse
from collections import defaultdict
from pathlib import Path
from typing import NamedTuple
from unittest.mock import patch

import numpy as np

from benchmarks.router_trials import NUM_STAGES, RecordSet, Trial, read_sets
from modi.routing.table import ONE_MODEL, CascadeTable, Curve
from modi.routing.training import tables

SIZES = (100, 300, 1000)
MIN_TESTED = 400
LOSSES = (0.005, 0.02)


class Result(NamedTuple):
    """A curve as training measured it, and its points' losses and costs on the other records."""

    table: CascadeTable
    curve: Curve
    losses: np.ndarray
    costs: np.ndarray

    def at(self, allowed: float) -> tuple[float, float]:
        blend = self.table.within_loss(self.curve, allowed, self.table.models[0])
        return blend.of(self.losses, 0.0), blend.of(self.costs, 1.0)


def resample(records: RecordSet, size: int, seed: int) -> dict[str, Result]:
    trial = Trial(
        records, np.random.default_rng([size, seed]).permutation(len(records.dataset.prompts))[:size]
    )
    with patch.object(tables, "STAGE_LIMITS", (NUM_STAGES,)):
        table = tables.fit_table(trial.taught, trial.prices, trial.unit, trial.models, False, False)
    results = {}
    for name, policy, cascades in (("cascade", "auto", table.cascades), ("one model", ONE_MODEL, None)):
        curve = table.curve(policy, NUM_STAGES)
        results[name] = Result(table, curve, *trial.tested_curve(cascades, curve.settings[:, 0]))
    return results


def report(results: dict[tuple[str, int], list[Result]]) -> None:
    print("| Plan | Records | Target, points | Routers | Mean loss | Within the bound | Mean cost |")
    print("|---|--:|--:|--:|--:|--:|--:|")
    for (name, size), own in sorted(results.items()):
        for allowed in LOSSES:
            losses, costs = np.transpose([each.at(allowed) for each in own])
            within = (losses <= allowed + own[0].table.margins.allowance).mean()
            cells = f"{100 * losses.mean():.2f} | {within:.0%} | {costs.mean():.0%}"
            print(f"| {name} | {size:,} | {100 * allowed:g} | {len(own)} | {cells} |")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, nargs="+")
    parser.add_argument("--resamples", type=int, default=6, help="of each set, at each size")
    parser.add_argument("--first-seed", type=int, default=0)
    options, results = parser.parse_args(), defaultdict(list)
    for records in read_sets(options.data):
        for size in (size for size in SIZES if size + MIN_TESTED <= len(records.dataset.prompts)):
            for seed in range(options.first_seed, options.first_seed + options.resamples):
                for name, result in resample(records, size, seed).items():
                    results[name, size].append(result)
    report(results)


if __name__ == "__main__":
    main()
