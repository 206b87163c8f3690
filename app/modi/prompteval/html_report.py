"""A result as plots, and as one HTML file that needs nothing else."""

import io
from base64 import b64encode
from collections.abc import Mapping, Sequence
from importlib.resources import files
from typing import Any

import jinja2
import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure as Plot

from modi.prompteval.replies import Comparison, Estimate, Figure
from modi.prompteval.report import (
    TARGETS,
    ResultTable,
    Signed,
    all_warnings,
    cell_text,
    result_tables,
    shortened,
    verdict_text,
)
from modi.prompteval.requests import Id


def html_page(comparison: Comparison, templates: Mapping[Id, str]) -> str:
    source = files(__package__).joinpath("report.html").read_text(encoding="utf-8")
    first, tables = next(iter(comparison.models.values())), result_tables(comparison)
    # The answer comes before the long tables.
    tables.sort(key=lambda table: table.is_long + 0.5 * bool(table.plotted))
    template: jinja2.Template = jinja2.Template(
        source, autoescape=True, undefined=jinja2.StrictUndefined, trim_blocks=True
    )
    return template.render(
        models=list(comparison.models),
        target=TARGETS[first.target],
        level=f"{100 * first.level:g}%" if first.band else None,
        verdicts={name: verdict_text(each) for name, each in comparison.models.items() if each.gate},
        warnings=all_warnings(comparison),
        distribution=_embedded(distributions(comparison.models)),
        sections=[(table, _embedded(_intervals(table)) if table.plotted else None) for table in tables],
        templates=templates,
        cell_text=cell_text,
    )


def _embedded(figure: Plot) -> str:
    saved = io.BytesIO()
    figure.savefig(saved, format="svg", metadata={"Date": None})
    return f"data:image/svg+xml;base64,{b64encode(saved.getvalue()).decode()}"


WIDTH = 5.4  # In inches: the text is still legible on a phone, and fits a paper's column.
MAX_PLOTTED_ROWS = 60


def distributions(estimates: Mapping[str, Estimate]) -> Plot:
    """Each model's score by quantile of its prompts, with its band."""
    figure, axes = _frame(3.8)
    lines, title = [], "Score over prompts"
    for estimate in estimates.values():
        # A lone prompt is drawn as a level line.
        repeats = 2 if len(estimate.distribution) == 1 else 1
        quantiles = np.linspace(0, 1, repeats * len(estimate.distribution))
        lines += axes.plot(quantiles, estimate.distribution * repeats, linewidth=2)
        if band := estimate.band:
            color = lines[-1].get_color()
            axes.fill_between(
                quantiles, band.low * repeats, band.high * repeats, color=color, alpha=0.2, linewidth=0
            )
            title = f"Score over prompts, with {100 * estimate.level:g}% intervals"
    axes.set(
        xlabel="Quantile of prompts, from the worst to the best", ylabel="Score", xlim=(0, 1), title=title
    )
    _legend(figure, lines, list(estimates))
    return figure


def _intervals(table: ResultTable) -> Plot:
    """A row of dots and bars for each row of the table. Of a long one, its first and last rows."""
    half = MAX_PLOTTED_ROWS // 2
    rows = table.rows if len(table.rows) <= MAX_PLOTTED_ROWS else table.rows[:half] + table.rows[-half:]
    figure, axes = _frame(1 + len(rows) * (0.1 + 0.1 * len(table.plotted)))
    dots = []
    for series, column in enumerate(table.plotted):
        offset, color = 0.6 * ((series + 0.5) / len(table.plotted) - 0.5), f"C{series}"
        cells = {at + offset: cell for at, row in enumerate(rows) if isinstance(cell := row[column], Figure)}
        ends = np.array([[cell.low, cell.high] for cell in cells.values()], float).reshape(-1, 2)
        axes.hlines(list(cells), ends[:, 0], ends[:, 1], color=color, linewidth=2, alpha=0.5)
        dots += axes.plot(
            [cell.value for cell in cells.values()], list(cells), "o", color=color, markersize=4
        )
    if is_change := any(isinstance(cell, Signed) for cell in rows[0][1:2]):
        axes.axvline(0, color="black", linewidth=0.8)
    axes.set_yticks(range(len(rows)), [shortened(cell_text(row[0]), 28) for row in rows], parse_math=False)
    axes.set(ylim=(len(rows) - 0.5, -0.5), xlabel="Change in score" if is_change else "Score")
    if len(dots) > 1:
        _legend(figure, dots, [table.header[column] for column in table.plotted])
    return figure


def _frame(height: float) -> tuple[Plot, Axes]:
    figure = Plot(figsize=(WIDTH, height), dpi=200, layout="constrained")
    axes = figure.subplots()
    axes.spines[["top", "right"]].set_visible(False)
    axes.grid(alpha=0.25)
    return figure, axes


def _legend(figure: Plot, marks: Sequence[Any], names: Sequence[str]) -> None:
    labels = [shortened(cell_text(name), 32) for name in names]
    for label in figure.legend(marks, labels, frameon=False, loc="outside lower center", ncols=2).get_texts():
        label.set_parse_math(False)
