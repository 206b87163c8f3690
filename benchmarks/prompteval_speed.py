"""Time and memory of an estimate and of a plan, from a request's bytes to the reply's, on one core."""

import json
import resource
import sys
import time
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context
from typing import Any

import numpy as np

from benchmarks.prompteval_matrices import NUM_PROMPTS, answers, balanced_sample, logits
from modi.cli.common import print_rows
from modi.server.routes.evaluation_jobs import run_estimate, run_plan

TEXTS = [f"Style {i % 7}{': ' * (i % 3)}answer in {i} words.\n{{question}}" for i in range(NUM_PROMPTS)]
WARM_UP = {"scores": [[1, None], [0, 1]]}


def measure(job: Callable[[bytes], bytes], body: bytes) -> tuple[float, float]:
    """CPU seconds, the least of three runs once SciPy is loaded; and this process's peak megabytes."""
    run_estimate(json.dumps(WARM_UP).encode())
    seconds = []
    for _ in range(3):
        started = time.process_time()
        job(body)
        seconds.append(time.process_time() - started)
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    return min(seconds), peak / (1e6 if sys.platform == "darwin" else 1e3)


def sample(num_questions: int, num_cells: int) -> dict[str, Any]:
    rng = np.random.default_rng(0)
    scores = answers(logits(0.2 * rng.standard_normal(NUM_PROMPTS), rng, num_questions), rng)
    return balanced_sample(scores, num_cells, seed=0)


def main() -> None:
    small, large = sample(300, 1_600), sample(14_000, 28_000)
    empty = {"prompts": NUM_PROMPTS, "questions": 14_000}
    cases = [
        ("bayes, 100 x 300, 1,600 cells", run_estimate, small, "0.5 s"),
        ("  with texts", run_estimate, small | {"prompt_texts": TEXTS}, ""),
        ("bayes, 100 x 1,400, 2,800 cells", run_estimate, sample(1_400, 2_800), ""),
        ("bayes, 100 x 14,000, 28,000 cells", run_estimate, large, "5 s, 500 MB"),
        ("bayes, 100 x 14,000, 280,000 cells", run_estimate, sample(14_000, 280_000), "10 times that"),
        ("rasch, 100 x 14,000, 28,000 cells", run_estimate, large | {"method": "rasch"}, "5 s, 500 MB"),
        ("plan 28,000 cells of 100 x 14,000", run_plan, empty | {"cells": 28_000}, "1 s"),
        ("plan 280,000 cells of 100 x 14,000", run_plan, empty | {"cells": 280_000}, "10 times that"),
    ]
    rows = []
    # A fork server is small, so each case's peak memory is its own.
    with ProcessPoolExecutor(1, get_context("forkserver"), max_tasks_per_child=1) as fresh:
        for name, job, body, target in cases:
            seconds, megabytes = fresh.submit(measure, job, json.dumps(body).encode()).result()
            rows.append((name, f"{seconds:.2f}", f"{megabytes:.0f}", target))
    print_rows(("", "seconds", "MB", "target"), rows)


if __name__ == "__main__":
    main()
