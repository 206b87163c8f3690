"""Draws quality against spent cost."""

import math
from collections.abc import Mapping, Sequence
from pathlib import Path

import numpy as np
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import FuncFormatter, LogLocator, NullFormatter

from modi.bench.report import BenchRow, BenchTable
from modi.bench.settings import DEFAULT, EVERYONE

_BLUE, _INK = "#0b62d6", "#333333"
_TARGETED = {"auto": _BLUE, "frugalgpt": "#c2255c", "hybrid-llm": "#2a9160", "nearest-neighbour": "#a3a3a3"}
_CAPPED = {"auto": _BLUE, "knapsack": "#d9730d"}
MAX_PANELS_ACROSS = 3


def save_plot(tables: Mapping[str, BenchTable], path: Path) -> None:
    """Save a plot with a panel for each titled table."""
    across, down = min(len(tables), MAX_PANELS_ACROSS), math.ceil(len(tables) / MAX_PANELS_ACROSS)
    figure = Figure(figsize=(max(7.5, 4.4 * across), 1 + 3.9 * down), layout="constrained")
    legend: dict[str, Artist] = {}
    for number, (title, table) in enumerate(tables.items(), 1):
        axes = figure.add_subplot(down, across, number)
        _draw(axes, table)
        axes.set_title(f"{title} ({table.num_records:,} prompts)", parse_math=False, fontsize=11)
        handles, labels = axes.get_legend_handles_labels()
        legend.update(zip(labels, handles, strict=True))
    figure.legend(
        handles=list(legend.values()), loc="outside lower center", ncols=max(3, 2 * across), frameon=False
    )
    figure.savefig(path, dpi=110)


def _points(rows: Sequence[BenchRow]) -> tuple[list[float], list[float]]:
    # A free model has no place on a logarithmic axis, so it stands at the left edge.
    costs = [max(100 * row.baseline_share.value, 0.1) for row in rows]
    return costs, [100 * row.quality.value for row in rows]


def _draw(axes: Axes, table: BenchTable) -> None:
    def rows_of(policy: str, term: str = "policy") -> list[BenchRow]:
        rows = [row for row in table.rows if row.setting.policy == policy and getattr(row.setting, term)]
        return [
            row for row in rows if row.failed_share < 1 and not (row.setting.fuser or row.setting.min_gain)
        ]

    for policy, colour in _TARGETED.items():
        if rows := rows_of(policy, "cost"):
            width, depth = (2.2, 9) if policy == "auto" else (1.2, 5)
            axes.plot(*_points(rows), "o-", color=colour, label=policy, linewidth=width, ms=4, zorder=depth)
    for policy, colour in _CAPPED.items():
        if rows := rows_of(policy, "fraction"):
            axes.plot(*_points(rows), ".:", color=colour, label=f"{policy}, by hard cap", linewidth=1)
    axes.plot(*_points([table.row(DEFAULT)]), "D", color=_BLUE, mfc="white", label="auto, default", zorder=11)
    _draw_models(axes, table, rows_of("model"))
    axes.plot(*_points([table.row(EVERYONE)]), "*", color=_INK, label="all", markersize=11, zorder=10)
    if written := [row for row in table.rows if row.setting.fuser]:
        axes.plot(*_points(written), "s", color="#8a3ffc", label="fused live", markersize=5)
    for row in (table.row_of(table.baseline), *written):
        [x], [y] = _points([row])
        arrow = {"arrowstyle": "-", "color": _INK, "linewidth": 0.5}
        axes.annotate(
            row.label[:40],
            (x, y),
            (10, -34),
            textcoords="offset points",
            arrowprops=arrow,
            ha="center",
            fontsize=8,
            parse_math=False,
        )

    axes.set_xscale("log")
    axes.xaxis.set_major_locator(LogLocator(subs=(1, 2, 5)))
    axes.xaxis.set_major_formatter(FuncFormatter(lambda share, _: f"{share:g}%"))
    axes.xaxis.set_minor_formatter(NullFormatter())
    axes.set_xlabel(f"{'Money' if table.unit == 'usd' else 'FLOPs'} spent, against the baseline alone")
    axes.set_ylabel("Quality (points)")
    axes.grid(alpha=0.2)
    axes.spines[["top", "right"]].set_visible(False)


def _draw_models(axes: Axes, table: BenchTable, models: Sequence[BenchRow]) -> None:
    """Single models and their best mix. Those far below the rest are left out, to keep the scale readable."""
    costs, qualities = _points([table.row_of(name) for name in table.mix])
    along = np.union1d(np.geomspace(costs[0], costs[-1], 100), costs)
    axes.plot(along, np.interp(along, costs, qualities), "--", color=_INK, lw=1, label="mix of single models")
    axes.plot(*_points(models), "x", color=_INK, label="one model", markersize=5, zorder=10)
    shown = [100 * row.quality.value for row in table.rows if row.setting.cost or row.label == table.baseline]
    if shown:
        top = max(100 * row.quality.value for row in table.rows if row.setting.policy != "oracle")
        margin = max(0.3 * (top - min(shown)), 1)
        axes.set_ylim(min(shown) - margin, top + margin / 3)
