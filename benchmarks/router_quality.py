"""What routers save and lose: python -m benchmarks.router_quality DATA_FOLDER... [--plot FILE]

A router learns from two thirds of a set and serves the rest, three times over, so each record is a test once.
`router_trials` has the layout of the data.
"""

import argparse
from pathlib import Path

import numpy as np
from matplotlib.figure import Figure

from benchmarks.router_promise import measure, served
from benchmarks.router_trials import RecordSet, Trial, read_sets
from modi.request import DEFAULT_TARGET
from modi.routing.targets import Single, best_mix
from modi.routing.training import tables
from modi.routing.training.cascades import States

NUM_FOLDS = 3
COSTS = (0.2, 0.35, 0.5, 0.7)
GRID = np.arange(2, 21) / 20
STYLES = {"auto": "-", "frugalgpt": "-", "hybrid-llm": "-", "mix of single models": "k--"}


def on_grid(losses, costs) -> np.ndarray:
    return -100 * np.interp(GRID, np.sort(costs), np.asarray(losses)[np.argsort(costs)])


def other_curves(trial: Trial) -> list[np.ndarray]:
    """Those of the two papers' policies, and of the best mix of single models, chosen with hindsight."""
    taught, tested = trial.taught, trial.tested
    both = States(taught.known, np.arange(len(taught.known.truth)), taught.columns, taught.means)
    replay, curves = tables.Replay(both, trial.costs, trial.unit), []
    truth, billed = tested.truth.mean(0), replay.billed[tested.rows].mean(0)
    for play in (replay.fit_frugalgpt(taught.rows), replay.fit_hybrid_llm(taught.rows)):
        quality, cost = np.transpose(
            [np.mean(play(each, tested.rows)[1:], 1) for each in tables.COST_WEIGHTS]
        )
        curves.append(on_grid(truth[0] - quality, cost / billed[0]))
    hull = best_mix({model: Single(billed[model], quality) for model, quality in enumerate(truth)})
    return [*curves, on_grid(truth[0] - truth[hull], billed[hull] / billed[0])]


def cross_validate(records: RecordSet) -> tuple[np.ndarray, np.ndarray]:
    """The default's loss and cost, whole and streamed; and each of `STYLES`' points against the baseline."""
    rows, defaults, curves = np.arange(len(records.dataset.prompts)), [], []
    for fold in range(NUM_FOLDS):
        trial = Trial(records, rows[rows % NUM_FOLDS != fold])
        results = measure(trial)
        defaults.append([served(results, DEFAULT_TARGET.quality_loss, each) for each in (False, True)])
        curves.append([on_grid(results["cascade"].losses, results["cascade"].costs), *other_curves(trial)])
    return np.mean(defaults, 0), np.mean(curves, 0)


def save_plot(measured: dict[str, tuple[np.ndarray, np.ndarray]], path: Path) -> None:
    figure = Figure(figsize=(15, 3 * -(-len(measured) // 5) + 0.6), layout="constrained")
    for number, (name, (((loss, cost), _), curves)) in enumerate(measured.items(), 1):
        axes = figure.add_subplot(-(-len(measured) // 5), 5, number, title=name)
        for (label, style), curve in zip(STYLES.items(), curves, strict=True):
            axes.plot(100 * GRID, curve, style, label=label, linewidth=2.2 if label == "auto" else 1)
        axes.plot(100 * cost, -100 * loss, "D", color="C0", mfc="white", label="auto, by default")
        axes.grid(alpha=0.2)
    figure.supylabel("Points against the baseline", fontsize=11)
    figure.supxlabel("Percent of the baseline's cost", fontsize=11)
    figure.legend(*axes.get_legend_handles_labels(), loc="outside upper center", ncols=5, frameon=False)
    figure.savefig(path, dpi=90)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, nargs="+")
    parser.add_argument("--plot", type=Path)
    options, measured = parser.parse_args(), {}
    print(
        "| Set | Baseline | Default | Streamed | `auto` | `frugalgpt` | `hybrid-llm` |\n|---|---|"
        + "--:|" * 5
    )
    for records in read_sets(options.data):
        defaults, curves = measured[records.name] = cross_validate(records)
        cells = [f"{-100 * loss:+.1f} at {cost:.0%}" for loss, cost in defaults]
        cells += [f"{np.interp(COSTS, GRID, curve - curves[-1]).mean():+.1f}" for curve in curves[:-1]]
        print(
            f"| {records.name} | {records.dataset.models[records.baseline]} | {' | '.join(cells)} |",
            flush=True,
        )
    if options.plot:
        save_plot(measured, options.plot)


if __name__ == "__main__":
    main()
