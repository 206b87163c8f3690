"""The search for the best prompt beside the paper's sequential halving, on complete real matrices.

Regret is the best prompt's score less that of the prompt that was picked.
"""

import argparse
import math
from pathlib import Path
from typing import Any

import numpy as np

from benchmarks.prompteval_matrices import coverage, planned, real_matrices, revealed
from modi.cli.common import print_rows
from modi.prompteval import Estimate, EstimateRequest, estimate
from modi.prompteval.arrays import Floats
from modi.prompteval.planning import search_round_size


def halving(scores: Floats, max_cells: int, seed: int) -> int:
    """Equal rounds, each balanced over the prompts that are left; a Rasch fit then drops the worse half."""
    left, cells = list(range(len(scores))), []
    num_rounds = math.ceil(math.log2(len(scores)))
    for _ in range(num_rounds):
        known = revealed(scores, [cell for cell in cells if cell[0] in left]) | {"prompts": left}
        cells += planned(known, cells=max_cells // num_rounds, seed=seed)
        fitted = estimate(EstimateRequest(**revealed(scores, cells), method="rasch")).prompts
        left = sorted(left, key=lambda prompt: -fitted[prompt].estimate)[: math.ceil(len(left) / 2)]
    return left[0]


def search(scores: Floats, max_cells: int, seed: int, texts: list[str] | None) -> Estimate:
    cells: list[tuple[Any, Any]] = []
    while size := search_round_size(len(cells), max_cells):
        cells += planned(revealed(scores, cells), cells=size, goal="best", seed=seed, prompt_texts=texts)
    return estimate(EstimateRequest(**revealed(scores, cells), prompt_texts=texts))


def leader(result: Estimate) -> int:
    return int(np.argmax([prompt.estimate for prompt in result.prompts]))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--cells", type=int, nargs="+", default=[800])
    parser.add_argument("--repeats", type=int, default=1)
    parser.add_argument("--texts", action="store_true", help="give our search the templates' texts")
    args = parser.parse_args()
    rows = []
    for size in args.cells:
        trials = []
        for seed, (scores, texts) in enumerate(list(real_matrices(args.folder)) * args.repeats):
            regrets = scores.mean(1).max() - scores.mean(1)
            ours = search(scores, size, seed, texts if args.texts else None)
            picks = halving(scores, size, seed), leader(ours)
            trials.append([regrets.mean(), *regrets[list(picks)], *coverage(ours, scores)])
        means, errors = np.mean(trials, axis=0), np.std(trials, axis=0) / math.sqrt(len(trials))
        figures = [f"{mean:.4f} +-{error:.4f}" for mean, error in zip(means[:3], errors[:3], strict=True)]
        rows.append((size, *figures, *(f"{share:.0%}" for share in means[3:])))
    names = ("a random prompt", "halving", "modi", "quantiles covered", "prompts covered")
    print_rows(("cells", *names), rows)


if __name__ == "__main__":
    main()
