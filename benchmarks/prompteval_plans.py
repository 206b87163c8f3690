"""What sharing questions between prompts does to the errors, and how near a forecast of cells comes."""

import argparse
from pathlib import Path

import numpy as np

from benchmarks.prompteval_matrices import error, real_matrices, revealed
from modi.cli.common import print_rows
from modi.prompteval import EstimateRequest, PlanRequest, estimate, plan
from modi.prompteval.arrays import Floats
from modi.prompteval.planning import MAX_FEW_PROMPTS
from modi.prompteval.stopping import MIN_GROWTH, widest

NUM_QUESTIONS = 300
STUDIES = ((2, 100), (5, 40), (10, 30), (25, 16))  # Prompts, and the cells of each.


def forecast_of(num_prompts: int, num_cells: int, width: float) -> tuple[float, bool]:
    """For the width that these cells gave: the forecast over the cells of a run, and whether in its range."""
    forecast = plan(PlanRequest(prompts=num_prompts, questions=NUM_QUESTIONS, width=width, cells=1)).forecast
    spent = num_cells * MIN_GROWTH
    return forecast.cells / spent, forecast.cells_low <= spent <= forecast.cells_high


def measure(matrices: list[Floats], num_prompts: int, size: int, is_shared: bool) -> list[str]:
    errors, forecasts, step = [], [], 0 if is_shared else size
    cells = [(i, (i * step + j) % NUM_QUESTIONS) for i in range(num_prompts) for j in range(size)]
    for seed, whole in enumerate(matrices, 100):
        rng = np.random.default_rng(seed)
        scores = whole[rng.permutation(len(whole))[:num_prompts]][:, rng.permutation(NUM_QUESTIONS)]
        result, truth = estimate(EstimateRequest(**revealed(scores, cells), baseline=0)), scores.mean(1)
        leads = [prompt.over_baseline.value for prompt in result.prompts[1:]]
        errors.append([error(result, scores), np.abs(leads - (truth[1:] - truth[0])).mean()])
        forecasts.append(forecast_of(num_prompts, len(cells), widest(result.quantiles)))
    ratios, in_range = zip(*forecasts, strict=True)
    is_planned = is_shared == (num_prompts <= MAX_FEW_PROMPTS)
    figures = [f"{np.median(ratios):.2f}", f"{np.mean(in_range):.0%}"] if is_planned else ["", ""]
    return [*(f"{value:.4f}" for value in np.mean(errors, axis=0)), *figures]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, help="real matrices")
    matrices = [each for each, _ in real_matrices(parser.parse_args().folder) if len(each.T) == NUM_QUESTIONS]
    rows = [
        (*study, is_shared, *measure(matrices, *study, is_shared))
        for study in STUDIES
        for is_shared in (False, True)
    ]
    header = ("prompts", "cells each", "shared", "distribution", "lead", "forecast/needed", "in range")
    print_rows(header, rows)


if __name__ == "__main__":
    main()
