"""Draws quality against spent cost."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import LogLocator

from modi.bench.report import BenchRow, BenchTable
from modi.bench.settings import DEFAULT, EVERYONE

_BLUE, _INK = "#0b62d6", "#333333"
_TARGETED = {"auto": _BLUE, "frugalgpt": "#c2255c", "hybrid-llm": "#2a9160", "nearest-neighbour": "#a3a3a3"}
_ARROW = {"arrowstyle": "-", "color": _INK, "linewidth": 0.5}
_CAPPED = {"auto": _BLUE, "knapsack": "#d9730d"}


def save_plot(table: BenchTable, title: str, path: Path) -> None:
    figure = Figure(figsize=(7.5, 4.9), layout="constrained")
    axes = figure.add_subplot(xscale="log", ylabel="Quality (points)")
    _draw(axes, table)
    axes.set_title(f"{title} ({table.num_records:,} prompts)", parse_math=False, fontsize=11)
    axes.set_xlabel(f"{'Money' if table.unit == 'usd' else 'FLOPs'} spent, against the baseline alone")
    axes.xaxis.set(major_locator=LogLocator(subs=(1, 2, 5)), major_formatter="{x:g}%", minor_formatter="")
    axes.grid(alpha=0.2)
    axes.spines[["top", "right"]].set_visible(False)
    figure.legend(loc="outside lower center", ncols=3, frameon=False)
    figure.savefig(path, dpi=110)


def _points(rows: Sequence[BenchRow]) -> tuple[list[float], list[float]]:
    # A free model has no place on a logarithmic axis, so it stands at the left edge.
    costs = [max(100 * row.baseline_share.value, 0.1) for row in rows]
    return costs, [100 * row.quality.value for row in rows]


def _draw(axes: Axes, table: BenchTable) -> None:
    picked = [
        row for row in table.rows if row.failed_share < 1 and not (row.setting.fuser or row.setting.min_gain)
    ]
    for policy, colour in _TARGETED.items():
        if rows := [row for row in picked if row.setting.policy == policy and row.setting.cost]:
            width, depth = (2.2, 9) if policy == "auto" else (1.2, 5)
            axes.plot(*_points(rows), "o-", color=colour, label=policy, linewidth=width, ms=4, zorder=depth)
    for policy, colour in _CAPPED.items():
        if rows := [row for row in picked if row.setting.policy == policy and row.setting.fraction]:
            axes.plot(*_points(rows), ".:", color=colour, label=f"{policy}, by hard cap", linewidth=1)
    axes.plot(*_points([table.row(DEFAULT)]), "D", color=_BLUE, mfc="white", label="auto, default", zorder=11)
    costs, qualities = _points([table.row_of(name) for name in table.mix])
    along = np.union1d(np.geomspace(costs[0], costs[-1], 100), costs)
    axes.plot(along, np.interp(along, costs, qualities), "--", color=_INK, lw=1, label="mix of single models")
    models = [row for row in picked if row.setting.model]
    axes.plot(*_points(models), "x", color=_INK, label="one model", markersize=5, zorder=10)
    axes.plot(*_points([table.row(EVERYONE)]), "*", color=_INK, label="all", markersize=11, zorder=10)
    if written := [row for row in table.rows if row.setting.fuser]:
        axes.plot(*_points(written), "s", color="#8a3ffc", label="fused live", markersize=5)
    for row in (table.row_of(table.baseline), *written):
        [x], [y] = _points([row])
        note = axes.annotate(row.label[:40], (x, y), (10, -34), textcoords="offset points", arrowprops=_ARROW)
        note.set(ha="center", fontsize=8, parse_math=False)
    # Models far below the rest are left out, to keep the scale readable.
    low = min(
        100 * row.quality.value for row in table.rows if row.setting.cost or row.label == table.baseline
    )
    top = max(100 * row.quality.value for row in table.rows if row.setting.policy != "oracle")
    margin = max(0.3 * (top - low), 1)
    axes.set_ylim(low - margin, top + margin / 3)
