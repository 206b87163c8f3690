"""What earlier scores add to an estimate: python -m benchmarks.prompteval_earlier [FOLDER] [--fine-tune]

FOLDER has matrices named `capo-raced-TASK-MODEL-*`. For each, the others of its task are `earlier`.
Without it, the matrices are simulated, and three models share their prompts as well as their questions.
"""

import argparse
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np

from benchmarks.prompteval_matrices import answers, balanced_sample, coverage, error, logits, real_matrices
from modi.cli.common import print_rows
from modi.prompteval import EstimateRequest, estimate
from modi.prompteval.arrays import Floats
from modi.studies.embedding import embed_templates

TASKS = ("agnews", "copa", "gsm8k", "sst5", "subj")
NUM_SIMULATIONS = 15

Result = tuple[Floats, list[str] | None]


def real_trials(folder: Path) -> Iterator[tuple[Result, list[Result]]]:
    for task in TASKS:
        results: list[Result] = list(real_matrices(folder, f"capo-raced-{task}-"))
        yield from ((own, [other for other in results if other is not own]) for own in results)


def simulated_trials(likeness: float) -> Iterator[tuple[Result, list[Result]]]:
    """`likeness` is the correlation between two models' effects, of prompts and of questions alike."""
    for rng in map(np.random.default_rng, range(NUM_SIMULATIONS)):
        shared, *own = (logits(0.4 * rng.standard_normal(50), rng) for _ in range(4))
        first, *others = (
            (answers(likeness**0.5 * shared + (1 - likeness) ** 0.5 * each, rng), None) for each in own
        )
        yield first, others


def variants(texts: list[str] | None, others: list[Result], fine_tune: bool) -> dict[str, dict[str, Any]]:
    whole = [{"scores": scores, "prompt_texts": other_texts} for scores, other_texts in others]
    sampled = [balanced_sample(scores, 400, 100) | {"prompt_texts": each} for scores, each in others]
    found: dict[str, dict[str, Any]] = {
        "bayes": {},
        "bayes, 400 earlier cells a model": {"earlier": sampled},
        "bayes, whole earlier matrices": {"earlier": whole},
    }
    if fine_tune:
        tuned = {"text_features": "fine-tuned", "earlier": whole}
        found["the same, fine-tuned embeddings"] = tuned
        found["rasch, embeddings"] = {"method": "rasch", "text_features": "embeddings"}
        found["rasch, fine-tuned embeddings"] = {"method": "rasch", **tuned}
    return {name: options | {"prompt_texts": texts} for name, options in found.items()}


def measure(trials: Iterator[tuple[Result, list[Result]]], repeats: int, fine_tune: bool) -> None:
    figures = defaultdict(list)
    for (scores, texts), others in trials:
        for num_cells, seed in ((size, seed) for size in (200, 800) for seed in range(repeats)):
            known, truth = balanced_sample(scores, num_cells, seed), scores.mean(1)
            for name, options in variants(texts, others, fine_tune).items():
                result = estimate(EstimateRequest(**known, **options), embed_templates)
                by_prompt = np.abs([each.estimate for each in result.prompts] - truth).mean()
                covered = coverage(result, scores) if result.method == "bayes" else (np.nan, np.nan)
                figures[num_cells, name].append([error(result, scores), by_prompt, *covered])
    rows = []
    for (num_cells, name), values in figures.items():
        means = np.mean(values, axis=0)
        shares = ("" if np.isnan(each) else f"{each:.0%}" for each in means[2:])
        rows.append((num_cells, name, *(f"{each:.4f}" for each in means[:2]), *shares))
    print_rows(("cells", "method", "distribution", "a prompt", "quantiles covered", "prompts covered"), rows)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, nargs="?")
    parser.add_argument("--repeats", type=int, default=3, help="samples of each matrix")
    parser.add_argument("--fine-tune", action="store_true")
    args = parser.parse_args()
    if args.folder:
        return measure(real_trials(args.folder), args.repeats, args.fine_tune)
    for likeness in (0.7, 0):
        print(f"Models whose effects correlate by {likeness}")
        measure(simulated_trials(likeness), args.repeats, False)
    return None


if __name__ == "__main__":
    main()
