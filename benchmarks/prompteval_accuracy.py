"""Each estimator's error, and how often 90% intervals hold the truth, when most of a matrix is hidden."""

import argparse
from pathlib import Path

import numpy as np

from benchmarks.prompteval_matrices import SHAPES, balanced_sample, coverage, error, real_matrices
from modi.cli.common import print_rows
from modi.prompteval import EstimateRequest, estimate
from modi.prompteval.arrays import Floats

POOR_GAP = 0.2  # A poor prompt scores at least this far below the median one.
ERRORS = ("mean", "rasch", "bayes")
COVERED = ("quantiles", "prompts", "5% quantile", "spread", "poor prompts")


def measure(matrices: list[Floats], num_cells: int) -> list[str]:
    errors, covered, poor, widths = [], [], [], []
    for seed, scores in enumerate(matrices):
        known, truth = balanced_sample(scores, num_cells, seed), scores.mean(1)
        *_, result = results = [estimate(EstimateRequest(**known, method=method)) for method in ERRORS]
        intervals = [result.quantiles[0], result.spread_interval, *result.prompts]
        lows, highs = np.array([(each.low, each.high) for each in intervals]).T
        truths = np.array([np.quantile(truth, 0.05), truth.std(), *truth])
        held = (lows - 1e-9 <= truths) & (truths <= highs + 1e-9)
        errors.append([error(each, scores) for each in results])
        covered.append([*coverage(result, scores), *held[:2]])
        poor += list(held[2:][truth < np.median(truth) - POOR_GAP])
        widths.append((highs - lows)[2:].mean())
    return [
        *(f"{value:.4f}" for value in np.mean(errors, axis=0)),
        *(f"{share:.0%}" for share in np.mean(covered, axis=0)),
        f"{np.mean(poor):.0%} of {len(poor)}" if poor else "",
        f"{np.mean(widths):.2f}",
    ]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("source", help=f"a folder of real matrices, or a shape: {', '.join(SHAPES)}")
    parser.add_argument("--cells", type=int, nargs="+", default=[200, 400, 800, 1600])
    parser.add_argument("--repeats", type=int, help="samples of each real matrix (2), or simulated ones (50)")
    args = parser.parse_args()
    if shape := SHAPES.get(args.source):
        matrices = [shape(np.random.default_rng(seed)) for seed in range(args.repeats or 50)]
    else:
        matrices = [scores for scores, _ in real_matrices(Path(args.source))] * (args.repeats or 2)
    rows = [(size, *measure(matrices, size)) for size in args.cells]
    print_rows(("cells", *ERRORS, *COVERED, "a prompt's width"), rows)


if __name__ == "__main__":
    main()
