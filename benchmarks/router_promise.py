"""How often `quality_loss` keeps its promise: python -m benchmarks.router_promise DATA_FOLDER...

Routers are trained on random samples of each set, and their loss is measured on the rest of it. That
measure has an error of its own, which adds to the share over the bound. `router_trials` has the layout.
"""

import argparse
from collections import defaultdict
from itertools import product
from pathlib import Path
from typing import NamedTuple
from unittest.mock import patch

import numpy as np

from benchmarks.router_trials import NUM_STAGES, RecordSet, Trial, read_sets
from modi.routing.table import ONE_MODEL, CascadeTable, Curve, Margins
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
        """The loss and the cost."""
        blend = self.table.within_loss(self.curve, allowed, self.table.models[0])
        return blend.of(self.losses, 0.0), blend.of(self.costs, 1.0)


def resample(records: RecordSet, size: int, seed: int) -> dict[str, Result]:
    rows = np.random.default_rng([size, seed]).permutation(len(records.dataset.prompts))
    return measure(Trial(records, rows[:size]))


def measure(trial: Trial) -> dict[str, Result]:
    with patch.object(tables, "STAGE_LIMITS", (NUM_STAGES,)):
        table = trial.replay.fit_table(is_agreement=False, fits_baselines=False)
    results = {}
    for name, policy, cascades in (("cascade", "auto", table.cascades), ("one model", ONE_MODEL, None)):
        curve = table.curve(policy, NUM_STAGES)
        results[name] = Result(table, curve, *trial.tested_curve(cascades, curve.settings[:, 0]))
    return results


def served(results: dict[str, Result], allowed: float, is_streamed: bool) -> tuple[float, float]:
    table = results["cascade"].table
    one_model = is_streamed or table.needs_no_cascade(NUM_STAGES, allowed, table.models[0])
    return results["one model" if one_model else "cascade"].at(allowed)


def report(by_size: dict[int, list[dict[str, Result]]]) -> None:
    print("| Records | Routers | Request | Target, points | Mean loss | Within the bound | Mean cost |")
    print("|--:|--:|---|--:|--:|--:|--:|")
    for (size, routers), is_streamed, allowed in product(sorted(by_size.items()), (False, True), LOSSES):
        losses, costs = np.transpose([served(each, allowed, is_streamed) for each in routers])
        within = (losses <= allowed + Margins().allowance).mean()
        cells = f"{100 * allowed:g} | {100 * losses.mean():.2f} | {within:.0%} | {costs.mean():.0%}"
        print(f"| {size:,} | {len(routers)} | {'streamed' if is_streamed else 'whole'} | {cells} |")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, nargs="+")
    parser.add_argument("--resamples", type=int, default=5, help="of each set, at each size")
    parser.add_argument("--first-seed", type=int, default=10)
    options, results = parser.parse_args(), defaultdict(list)
    for records in read_sets(options.data):
        for size in (size for size in SIZES if size + MIN_TESTED <= len(records.dataset.prompts)):
            for seed in range(options.first_seed, options.first_seed + options.resamples):
                results[size].append(resample(records, size, seed))
    report(results)


if __name__ == "__main__":
    main()
