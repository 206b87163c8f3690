"""How often the regression gate gives each verdict, and after how many cells, as in `eval run`.

A baseline and changed prompts answer 1,000 questions. Each change makes some right answers wrong and some
wrong ones right.
"""

import argparse

import numpy as np

from benchmarks.prompteval_matrices import Rng, planned, revealed
from modi.cli.common import print_rows
from modi.prompteval import EstimateRequest, estimate
from modi.prompteval.arrays import Floats
from modi.prompteval.stopping import cells_to_verdict

NUM_QUESTIONS, NUM_RIGHT = 1000, 700

# Questions lost and won by each changed prompt, how many such prompts, max_regression, and the most cells.
CASES = {
    "5 points worse": (60, 10, 1, 0, 400),
    "5 points worse, more flips": (75, 25, 1, 0, 400),
    "5 points worse, no limit on cells": (75, 25, 1, 0.02, 2000),
    "20 points worse": (225, 25, 1, 0.02, 400),
    "equal": (35, 35, 1, 0, 400),
    "equal, more flips": (100, 100, 1, 0, 400),
    "equal, four prompts": (35, 35, 4, 0, 1000),
    "equal, with room": (35, 35, 1, 0.05, 400),
    "just past the limit": (41, 10, 1, 0.03, 400),
}


def scores_of(num_lost: int, num_won: int, num_changed: int, rng: Rng) -> Floats:
    scores = np.tile(np.arange(NUM_QUESTIONS) < NUM_RIGHT, (1 + num_changed, 1)).astype(float)
    for row in scores[1:]:
        row[rng.choice(NUM_RIGHT, num_lost, replace=False)] = 0
        row[NUM_RIGHT + rng.choice(NUM_QUESTIONS - NUM_RIGHT, num_won, replace=False)] = 1
    return scores[:, rng.permutation(NUM_QUESTIONS)]


def gated_run(scores: Floats, max_regression: float, max_cells: int, seed: int) -> tuple[str, int]:
    """The verdict and the cells spent. Pairs give one verdict by any method, and `mean` is quickest."""
    options = {"baseline": 0, "max_regression": max_regression, "method": "mean", "seed": seed}
    cells, num_spent = planned(revealed(scores, []), cells=max_cells, **options), 0
    while True:
        request = EstimateRequest(**revealed(scores, cells[:num_spent]), **options)
        if not (size := cells_to_verdict(request, max_cells)):
            return estimate(request).gate.verdict, num_spent
        num_spent += size


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--repeats", type=int, default=400, help="simulations of each case")
    repeats, rows, names = parser.parse_args().repeats, [], ("fail", "inconclusive", "pass")
    for name, (*change, max_regression, max_cells) in CASES.items():
        runs = (
            gated_run(scores_of(*change, np.random.default_rng(seed)), max_regression, max_cells, seed)
            for seed in range(repeats)
        )
        verdicts, cells = zip(*runs, strict=True)
        shares = (f"{verdicts.count(each) / repeats:.1%}" for each in names)
        rows.append((name, *change[:2], max_regression, max_cells, *shares, round(np.mean(cells))))
    print_rows(("change", "lost", "won", "allowed", "most cells", *names, "mean cells"), rows)


if __name__ == "__main__":
    main()
