"""How often 90% intervals hold the 5% quantile, the spread and the poor prompts, on few cells."""

import argparse
from pathlib import Path

import numpy as np

from benchmarks.prompteval_matrices import balanced_sample, real_matrices, three_broken
from modi.cli.progress import print_rows
from modi.prompteval import EstimateRequest, estimate
from modi.prompteval.arrays import Floats

POOR_GAP = 0.2  # A poor prompt scores at least this far below the median one.


def measure(matrices: list[Floats], num_cells: int) -> list[str]:
    rows, poor = [], []
    for seed, scores in enumerate(matrices):
        result, truth = estimate(EstimateRequest(**balanced_sample(scores, num_cells, seed))), scores.mean(1)
        intervals = [result.quantiles[0], result.spread_interval, *result.prompts]
        lows, highs = np.array([(each.low, each.high) for each in intervals]).T
        truths = np.array([np.quantile(truth, 0.05), truth.std(), *truth])
        held = (lows - 1e-9 <= truths) & (truths <= highs + 1e-9)
        rows.append([held[0], held[1], held[2:].mean(), (highs - lows)[2:].mean()])
        poor += list(held[2:][truth < np.median(truth) - POOR_GAP])
    *covered, width = np.mean(rows, axis=0)
    return [*(f"{share:.0%}" for share in covered), f"{np.mean(poor):.0%} of {len(poor)}", f"{width:.2f}"]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, nargs="?", help="real matrices; without it, simulated ones")
    parser.add_argument("--repeats", type=int, help="samples of each real matrix (2), or simulated ones (50)")
    args = parser.parse_args()
    if args.folder:
        matrices = [scores for scores, _ in real_matrices(args.folder)] * (args.repeats or 2)
    else:
        matrices = [three_broken(np.random.default_rng(seed)) for seed in range(args.repeats or 50)]
    header = ("cells", "5% quantile", "spread", "all prompts", "poor prompts", "a prompt's width")
    print_rows(header, [(size, *measure(matrices, size)) for size in (200, 400)])


if __name__ == "__main__":
    main()
