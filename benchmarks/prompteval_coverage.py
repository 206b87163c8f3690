"""How often 90% intervals hold the truth, under the conditions that real studies meet.

It fails if a coverage is below the target by more than the simulation's own error explains.
"""

import argparse
import sys
from collections import defaultdict
from collections.abc import Callable, Iterable
from typing import Any

import numpy as np

from benchmarks.prompteval_matrices import (
    Rng,
    answers,
    balanced_sample,
    logits,
    planned,
    revealed,
    two_peaked,
)
from modi.prompteval import Estimate, EstimateRequest, estimate
from modi.prompteval.arrays import Floats, sigmoid
from modi.prompteval.comparison import paired_difference
from modi.prompteval.matrix import Matrix
from modi.prompteval.stopping import cells_to_width

TARGET = 0.85
MARGIN = 2  # In standard errors.

# By kind of interval: the share that hold the truth, and their mean width.
Outcome = dict[str, tuple[float, float]]


def held(intervals: Iterable[Any], truths: Iterable[float]) -> tuple[float, float]:
    pairs = list(zip(intervals, truths, strict=True))
    hits = [at.low - 1e-9 <= truth <= at.high + 1e-9 for at, truth in pairs]
    return float(np.mean(hits)), float(np.mean([at.high - at.low for at, _ in pairs]))


def judged(result: Estimate, truth: Floats) -> Outcome:
    outcome = {
        "quantiles": held(result.quantiles, np.quantile(truth, [at.q for at in result.quantiles])),
        "mean": held([result.mean_interval], [truth.mean()]),
    }
    return outcome if result.target == "new_prompts" else outcome | {"prompts": held(result.prompts, truth)}


def sampled(scores: Floats, num_cells: int, rng: Rng, **options: Any) -> Estimate:
    return estimate(
        EstimateRequest(**balanced_sample(scores, num_cells, int(rng.integers(2**32))), **options)
    )


def effects(num_prompts: int, rng: Rng) -> Floats:
    """A spread of about 2 to 12 points."""
    return rng.uniform(0.1, 0.6) * rng.standard_normal(num_prompts)


def skewed_judge(rng: Rng) -> Outcome:
    """Mostly 9 or 10, and 1 for 3 to 15% of answers, which depends on the question, the prompt and luck."""
    risk = rng.uniform(-3.5, -2) + rng.uniform(0, 2) * rng.standard_normal(200) + effects(20, rng)[:, None]
    marks = np.where(
        rng.random(risk.shape) < sigmoid(risk), 1, rng.choice([8, 9, 10], risk.shape, p=[0.1, 0.7, 0.2])
    )
    scores = (marks - 1) / 9
    return judged(sampled(scores, int(rng.choice([100, 400])), rng), scores.mean(1))


def some_subtasks(rng: Rng, is_named: bool = True) -> Outcome:
    """Each of 16 templates sees two of four subtasks, which differ in difficulty and in what suits them."""
    subtasks = np.repeat(range(4), [30, 40, 50, 80])
    suits = rng.standard_normal(4) + rng.uniform(0, 0.7) * rng.standard_normal((16, 4))
    scores = answers(effects(16, rng)[:, None] + suits[:, subtasks] + 1.5 * rng.standard_normal(200), rng)
    offered = [np.flatnonzero(np.isin(subtasks, rng.choice(4, 2, replace=False))) for _ in scores]
    cells = [(i, int(j)) for i, own in enumerate(offered) for j in rng.choice(own, 40, replace=False)]
    result = estimate(
        EstimateRequest(**revealed(scores, cells), subtasks=subtasks.tolist() if is_named else None)
    )
    outcome = judged(result, scores.mean(1))
    if result.macro_average:
        means = [scores[:, subtasks == k].mean() for k in range(4)]
        outcome["subtasks"] = held([each.mean for each in result.subtasks], means)
        outcome["macro average"] = held([result.macro_average.mean], [np.mean(means)])
    return outcome


def few_templates(rng: Rng) -> Outcome:
    """3 to 10 templates with 10 to 60 cells each. The first is the baseline."""
    scores = answers(logits(effects(int(rng.integers(3, 11)), rng), rng), rng)
    result, truth = sampled(scores, len(scores) * int(rng.integers(10, 61)), rng, baseline=0), scores.mean(1)
    gains = held([prompt.over_baseline for prompt in result.prompts[1:]], truth[1:] - truth[0])
    return judged(result, truth) | {"over the baseline": gains}


def stopping_at_a_width(rng: Rng) -> Outcome:
    """Eight templates, until no quantile's interval is wider than 0.25."""
    scores, cells, seed = answers(logits(effects(8, rng), rng), rng), [], int(rng.integers(2**32))
    while True:
        request = EstimateRequest(**revealed(scores, cells))
        if not (size := cells_to_width(request, 0.25)):
            return judged(estimate(request), scores.mean(1))
        cells += planned(revealed(scores, cells), cells=size, seed=seed)


def new_prompts(rng: Rng) -> Outcome:
    """3 to 10 of 1,000 wordings, whose scores are bell-shaped or skewed, with 20 to 200 cells each."""
    leads = effects(1000, rng) if rng.random() < 0.5 else -rng.uniform(0.1, 0.6) * rng.exponential(size=1000)
    scores = answers(logits(leads, rng), rng)
    tried = scores[: rng.integers(3, 11)]
    result = sampled(tried, len(tried) * int(rng.choice([20, 60, 200])), rng, target="new_prompts")
    return judged(result, scores.mean(1))


def paired_models(rng: Rng) -> Outcome:
    """Two models that find much the same questions hard, on the same 300 cells of 15 templates."""
    shared, seed = logits(effects(15, rng), rng), int(rng.integers(2**32))
    own = rng.normal(0, 0.5) + effects(15, rng)[:, None] + rng.uniform(0, 2) * rng.standard_normal(200)
    models = {"a": answers(shared, rng), "b": answers(shared + own, rng)}
    requests = [EstimateRequest(**balanced_sample(scores, 300, seed)) for scores in models.values()]
    difference = paired_difference(*models, *map(Matrix, requests))
    truth = (models["a"] - models["b"]).mean(1)
    return {"mean": held([difference.mean], [truth.mean()]), "prompts": held(difference.prompts, truth)}


def two_peaks(rng: Rng) -> Outcome:
    """100 prompts in two groups, with four cells each."""
    scores = two_peaked(rng)
    return judged(sampled(scores, 400, rng), scores.mean(1))


def factors(rng: Rng) -> Outcome:
    """27 templates in three factors, of which the first alone has an effect; 20 cells each."""
    choices, sizes = np.indices((3, 3, 3)).reshape(3, -1).T, rng.uniform(0.1, 0.6) * rng.standard_normal(3)
    scores = answers(logits(sizes[choices[:, 0]] + 0.1 * rng.standard_normal(27), rng), rng)
    named = [{str(factor): str(choice) for factor, choice in enumerate(row)} for row in choices]
    found = {int(each.factor): each for each in sampled(scores, 540, rng, prompt_factors=named).factors}
    means = [scores[choices[:, 0] == choice].mean() for choice in range(3)]
    return {
        "real effects": held([each.effect for each in found[0].choices], np.subtract(means[1:], means[0])),
        "absent effects": held([each.effect for k in (1, 2) for each in found[k].choices], [0] * 4),
    }


CASES: dict[str, Callable[[Rng], Outcome]] = {
    "skewed-judge": skewed_judge,
    "some-subtasks": some_subtasks,
    "unnamed-subtasks": lambda rng: some_subtasks(rng, is_named=False),
    "few-templates": few_templates,
    "stopping-at-a-width": stopping_at_a_width,
    "new-prompts": new_prompts,
    "paired-models": paired_models,
    "two-peaks": two_peaks,
    "factors": factors,
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("cases", nargs="*", help=f"of {', '.join(CASES)}; default: all")
    parser.add_argument("--repeats", type=int, default=200, help="simulations of each case")
    parser.add_argument("--first-seed", type=int, default=0)
    args = parser.parse_args()
    short = []
    for name in args.cases or CASES:
        outcomes = defaultdict(list)
        for seed in range(args.first_seed, args.first_seed + args.repeats):
            for kind, outcome in CASES[name](np.random.default_rng(seed)).items():
                outcomes[kind].append(outcome)
        for kind, values in outcomes.items():
            covered, width = np.mean(values, axis=0)
            error = np.std(values, axis=0, ddof=1)[0] / np.sqrt(len(values))
            remark = "" if covered >= TARGET else "below the target, but within the error"
            if covered + MARGIN * error < TARGET:
                remark = "BELOW THE TARGET"
                short.append(f"{name} ({kind})")
            figures = f"{covered:6.1%} +-{error:5.1%} covered, {width:.3f} wide"
            print(f"{name:20} {kind:18} {figures}  {remark}".rstrip(), flush=True)
    sys.exit(f"coverage is below {TARGET:.0%} for {', '.join(short)}" if short else 0)


if __name__ == "__main__":
    main()
