"""Complete score matrices, real and simulated, and how an estimate is judged against one."""

import gzip
import json
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import Any

import numpy as np

from modi.prompteval import Estimate, PlanRequest, plan
from modi.prompteval.arrays import Floats

Rng = np.random.Generator
NUM_PROMPTS = 100


def real_matrices(folder: Path, prefix: str = "") -> Iterator[tuple[Floats, list[str]]]:
    """Each `*.json.gz` file holds `scores`, with a row for each prompt, and `templates`."""
    for path in sorted(folder.glob(f"{prefix}*.json.gz")):
        matrix = json.loads(gzip.decompress(path.read_bytes()))
        yield np.array(matrix["scores"], dtype=float), matrix["templates"]


def logits(effects: Floats, rng: Rng, num_questions: int = 200, interaction: float = 1) -> Floats:
    """Questions differ widely, and each prompt suits some kinds of them better than others."""
    scale = rng.uniform(2, 5)
    easiness = scale * (rng.standard_normal(num_questions) + rng.uniform(-0.3, 1))
    suits = rng.standard_normal((len(effects), 3)) @ rng.standard_normal((3, num_questions)) / np.sqrt(3)
    return np.hypot(1, scale / 1.7) * effects[:, None] + easiness + interaction * suits


def answers(logits: Floats, rng: Rng) -> Floats:
    return (logits + rng.logistic(size=logits.shape) > 0).astype(float)


def zero_spread(rng: Rng) -> Floats:
    return answers(logits(np.zeros(NUM_PROMPTS), rng, interaction=0), rng)


def skewed(rng: Rng) -> Floats:
    return answers(logits(-rng.uniform(0.2, 0.7) * rng.exponential(size=NUM_PROMPTS), rng), rng)


def two_peaked(rng: Rng) -> Floats:
    is_low = rng.random(NUM_PROMPTS) < rng.uniform(0.2, 0.6)
    return answers(logits(0.1 * rng.standard_normal(NUM_PROMPTS) - rng.uniform(0.6, 2) * is_low, rng), rng)


def near_duplicates(rng: Rng) -> Floats:
    """Twelve families of templates. Those of a family make mostly the same mistakes."""
    families = logits(0.1 * rng.standard_normal(12), rng)
    families += rng.logistic(size=families.shape)
    return answers(2 * families[rng.choice(12, NUM_PROMPTS, p=rng.dirichlet(np.full(12, 0.5)))], rng)


def few_broken(rng: Rng) -> Floats:
    """Up to twelve templates get some or all answers wrong, or guess them."""
    scores, luck = answers(logits(0.08 * rng.standard_normal(NUM_PROMPTS), rng), rng), rng.choice((0, 0.25))
    for row in scores[: rng.integers(2, 13)]:
        is_lost = rng.random(len(row)) < rng.uniform(0.4, 1.4)
        row[is_lost] = rng.random(is_lost.sum()) < luck
    return scores


def three_broken(rng: Rng) -> Floats:
    """Three of 40 templates score under about 0.1, on 300 questions."""
    scores = answers(logits(0.15 * rng.standard_normal(40), rng, 300), rng)
    scores[:3] = rng.random((3, 300)) < rng.uniform(0, 0.1)
    return scores


def graded(rng: Rng) -> Floats:
    """A judge's marks from 1 to 5."""
    residual = logits(rng.uniform(0.05, 0.5) * rng.standard_normal(NUM_PROMPTS), rng) / 3
    return np.rint(2 + residual + rng.normal(0, 0.6, residual.shape)).clip(0, 4) / 4


SHAPES: dict[str, Callable[[Rng], Floats]] = {
    shape.__name__.replace("_", "-"): shape
    for shape in (zero_spread, skewed, two_peaked, few_broken, three_broken, near_duplicates, graded)
}


def revealed(scores: Floats, cells: Iterable[tuple[Any, Any]]) -> dict[str, Any]:
    """The fields of a request that knows these cells."""
    observations = [{"prompt": i, "question": j, "score": float(scores[i, j])} for i, j in cells]
    return {"prompts": len(scores), "questions": scores.shape[1], "observations": observations}


def planned(known: dict[str, Any], **options: Any) -> list[tuple[Any, Any]]:
    return [(cell["prompt"], cell["question"]) for cell in plan(PlanRequest(**known, **options)).cells]


def balanced_sample(scores: Floats, num_cells: int, seed: int) -> dict[str, Any]:
    return revealed(scores, planned(revealed(scores, []), cells=num_cells, seed=seed))


def error(result: Estimate, scores: Floats) -> float:
    """The Wasserstein-1 distance to the true distribution."""
    return float(np.abs(np.sort(scores.mean(1)) - result.distribution).mean())


def coverage(result: Estimate, scores: Floats) -> tuple[float, float]:
    """The shares of the quantiles' and of the prompts' intervals that hold the truth."""

    def share(intervals: list[Any], truths: Iterable[float]) -> float:
        pairs = zip(intervals, truths, strict=True)
        return float(np.mean([at.low - 1e-12 <= truth <= at.high + 1e-12 for at, truth in pairs]))

    truth = scores.mean(1)
    return share(result.quantiles, np.quantile(truth, [at.q for at in result.quantiles])), share(
        result.prompts, truth
    )
