"""A result as plots, and as one HTML file that needs nothing else."""

import io
from base64 import b64encode
from collections.abc import Mapping, Sequence
from importlib.resources import files

import jinja2
import numpy as np
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from modi.prompteval.replies import Estimate
from modi.prompteval.report import Number, Report, ResultTable, one_line, shortened

WIDTH = 5.4  # In inches: the text is still legible on a phone, and fits a paper's column.
MAX_PLOTTED_ROWS = 60
TARGETS = {
    "these_questions": "these prompts on these questions",
    "new_questions": "these prompts on further questions like these",
    "new_prompts": "further prompts like these, on these questions",
}


def html_page(report: Report, templates: Mapping[int | str, str]) -> str:
    source = files(__package__).joinpath("report.html").read_text(encoding="utf-8")
    environment = jinja2.Environment(autoescape=True, undefined=jinja2.StrictUndefined, trim_blocks=True)
    first = next(iter(report.models.values()))
    # The answer comes before the long tables.
    tables = sorted(report.tables, key=lambda table: (table.is_long, bool(table.plot)))
    return environment.from_string(source).render(
        report=report,
        target=TARGETS[first.target],
        level=f"{100 * first.level:g}%" if first.band else None,
        distribution=_embedded(distributions(report.models)),
        sections=[(table, _embedded(_intervals(table)) if table.plot else None) for table in tables],
        templates=templates,
    )


def _embedded(figure: Figure) -> str:
    saved = io.BytesIO()
    figure.savefig(saved, format="svg", metadata={"Date": None})
    return f"data:image/svg+xml;base64,{b64encode(saved.getvalue()).decode()}"


def distributions(estimates: Mapping[str, Estimate]) -> Figure:
    """Each model's score by quantile of its prompts, with its band."""
    figure, axes = _frame(3.8)
    lines, title = [], "Score over prompts"
    for estimate in estimates.values():
        # A lone prompt is drawn as a level line.
        repeats = 2 if len(estimate.distribution) == 1 else 1
        quantiles = np.linspace(0, 1, repeats * len(estimate.distribution))
        lines += axes.plot(quantiles, estimate.distribution * repeats, linewidth=2)
        if band := estimate.band:
            low, high = band.low * repeats, band.high * repeats
            axes.fill_between(quantiles, low, high, color=lines[-1].get_color(), alpha=0.2, linewidth=0)
            title = f"Score over prompts, with {100 * estimate.level:g}% intervals"
    axes.set_xlabel("Quantile of prompts, from the worst to the best")
    axes.set(ylabel="Score", xlim=(0, 1), title=title)
    _legend(figure, lines, list(estimates))
    return figure


def _intervals(table: ResultTable) -> Figure:
    """A row of dots and bars for each row of the table. Of a long one, its first and last rows."""
    rows, names = list(table.rows), table.header[1:2] if table.is_ranking else table.header[1:]
    del rows[MAX_PLOTTED_ROWS // 2 : -MAX_PLOTTED_ROWS // 2]
    figure, axes = _frame(1 + len(rows) * (0.1 + 0.1 * len(names)))
    dots = []
    for series in range(len(names)):
        offset, color = 0.6 * ((series + 0.5) / len(names) - 0.5), f"C{series}"
        column = (row[series + 1] for row in rows)
        cells = {at + offset: cell for at, cell in enumerate(column) if isinstance(cell, Number)}
        value, low, high = np.array([cell[1:] for cell in cells.values()], float).reshape(-1, 3).T
        axes.hlines(list(cells), low, high, color=color, linewidth=2, alpha=0.5)
        dots += axes.plot(value, list(cells), "o", color=color, markersize=4)
    if table.plot == "Change in score":
        axes.axvline(0, color="black", linewidth=0.8)
    axes.set_yticks(
        range(len(rows)), [shortened(one_line(str(row[0])), 28) for row in rows], parse_math=False
    )
    axes.set(ylim=(len(rows) - 0.5, -0.5), xlabel=table.plot)
    if len(dots) > 1:
        _legend(figure, dots, names)
    return figure


def _frame(height: float) -> tuple[Figure, Axes]:
    figure = Figure(figsize=(WIDTH, height), dpi=200, layout="constrained")
    axes = figure.subplots()
    axes.spines[["top", "right"]].set_visible(False)
    axes.grid(alpha=0.25)
    return figure, axes


def _legend(figure: Figure, marks: Sequence[Artist], names: Sequence[str]) -> None:
    labels = [shortened(one_line(name), 32) for name in names]
    for label in figure.legend(marks, labels, frameon=False, loc="outside lower center", ncols=2).get_texts():
        label.set_parse_math(False)
