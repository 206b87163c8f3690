"""The tables of a result, and their text as Markdown, CSV and LaTeX, in each of which a name stays text."""

import csv
import io
import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field

from modi.prompteval.replies import Comparison, Estimate, Figure, Interval, PromptEstimate, Quantile
from modi.tables import guarded

TARGETS = {
    "these_questions": "these prompts on these questions",
    "new_questions": "these prompts on further questions like these",
    "new_prompts": "further prompts like these, on these questions",
}


class Chance(float):
    """A number that is shown as a percentage."""


class Signed(Figure):
    """A figure that is shown with its sign."""


Cell = str | int | Chance | Figure | Interval | None


@dataclass
class ResultTable:
    """One table of a result, apart from how it is written."""

    title: str
    header: list[str]
    rows: list[list[Cell]]  # The first cell names its row.
    note: str = ""
    is_ranking: bool = False
    is_long: bool = False  # A terminal shows only its first and last rows.
    plotted: list[int] = field(default_factory=list)  # The columns that are worth a plot.

    @property
    def lines(self) -> list[list[Cell]]:
        return [list(self.header), *self.rows]


def result_tables(comparison: Comparison) -> list[ResultTable]:
    models = comparison.models
    suffixes = [(each, f" of {name}" if len(models) > 1 else "") for name, each in models.items()]
    tables = [_by_model("Summary", "", models, _summary)]
    tables += [table for estimate, suffix in suffixes for table in _gate(estimate, suffix)]
    tables += [_subtasks(models), _factors(models), _by_model("Settings", "", models, _settings)]
    tables += [_prompts(estimate, f"Prompts{suffix}") for estimate, suffix in suffixes]
    tables += [_differences(comparison), _chances(comparison)]
    return [table for table in tables if table.rows]


def all_warnings(comparison: Comparison) -> list[str]:
    """Every model's warnings. One that they all have is given once."""
    models = comparison.models
    named = [
        text if all(text in other.warnings for other in models.values()) else f"{name}: {text}"
        for name, estimate in models.items()
        for text in estimate.warnings
    ]
    return [*dict.fromkeys(named), *comparison.warnings]


def _by_model(
    title: str, corner: str, models: Mapping[str, Estimate], column_of: Callable[[Estimate], dict[str, Cell]]
) -> ResultTable:
    columns = [column_of(estimate) for estimate in models.values()]
    labels = dict.fromkeys(label for column in columns for label in column)
    return ResultTable(
        title,
        [corner, *models],
        [[label, *(column.get(label, "") for column in columns)] for label in labels],
    )


def _summary(estimate: Estimate) -> dict[str, Cell]:
    num_prompts, num_cells = len(estimate.prompts), sum(prompt.observed for prompt in estimate.prompts)
    rows: dict[str, Cell] = {
        "prompts x questions": f"{num_prompts:,} x {estimate.num_questions:,}",
        "cells evaluated": f"{num_cells:,} ({100 * num_cells / num_prompts / estimate.num_questions:.3g}%)",
        "method": estimate.method + (f", {100 * estimate.level:g}% intervals" if estimate.band else ""),
    }
    if estimate.target != "these_questions":
        rows["target"] = estimate.target
    for at in estimate.quantiles:
        rows["median" if at.q == 0.5 else f"{100 * at.q:g}% quantile"] = _figure(at.value, at)
    rows["mean"] = _figure(estimate.mean, estimate.mean_interval)
    if estimate.macro_average:
        rows["mean, subtasks alike"] = estimate.macro_average.mean
    rows["spread (sd)"] = _figure(estimate.spread, estimate.spread_interval)
    if estimate.bounds:
        counts = (sum(getattr(p, kind) for p in estimate.prompts) for kind in ("cut", "unparsed", "failed"))
        rows["cut, unparsed, failed"] = ", ".join(f"{count:,}" for count in counts)
    if estimate.bounds and not estimate.band:  # Intervals allow for them already.
        rows["mean, whatever those were"] = estimate.bounds.mean
    return rows


def _settings(estimate: Estimate) -> dict[str, Cell]:
    """What it takes to get the same result again."""
    given = {
        key.replace("_", " "): str(value) for key, value in estimate.settings.items() if value is not None
    }
    return {**given, "seed of the estimate": str(estimate.seed), "modi version": estimate.version}


def verdict_text(estimate: Estimate) -> str:
    gate = estimate.gate
    assert gate
    below = f"more than {gate.max_regression:g} below" if gate.max_regression else "below"
    below += f" the baseline, {estimate.baseline}"
    if gate.verdict == "pass":
        return f"Pass: no prompt is {below}."
    first, *others = (each for each in gate.prompts if each.verdict == gate.verdict)
    which = f"prompt {first.id}" + (f" (and {len(others):,} more)" if others else "")
    lead = f"Its lead is {cell_text(_signed(first.lead))}."
    if gate.verdict == "fail":
        return f"Fail: {which} is {below}. {lead}"
    has_mishaps = any(
        p.cut + p.unparsed + p.failed for p in estimate.prompts if p.id in (first.id, estimate.baseline)
    )
    cause = " That allows for cut, unparsed and failed answers." if has_mishaps else ""
    return f"Inconclusive: {which} may or may not be {below}. {lead}{cause}"


def _gate(estimate: Estimate, suffix: str) -> Iterator[ResultTable]:
    if not estimate.gate:
        return
    prompts = estimate.gate.prompts
    rows: list[list[Cell]] = [
        [str(p.id), _signed(p.lead), p.verdict, p.num_pairs, p.num_worse, p.num_better] for p in prompts
    ]
    header = ["prompt", "lead", "verdict", "shared questions", "worse on", "better on"]
    yield ResultTable(f"Gate{suffix}", header, rows, verdict_text(estimate))
    rows = [[str(each.id), str(p.id), _signed(each)] for p in prompts for each in p.subtasks]
    yield ResultTable(f"Leads by subtask{suffix}", ["subtask", "prompt", "lead"], rows)
    rows = [
        [str(question), str(p.id), change]
        for change in ("worse", "better")
        for p in prompts
        for question in getattr(p, change)
    ]
    header = ["question", "prompt", "against the baseline"]
    yield ResultTable(f"Flipped questions{suffix}", header, rows, is_long=True)


def _subtasks(models: Mapping[str, Estimate]) -> ResultTable:
    def column(estimate: Estimate) -> dict[str, Cell]:
        return {f"{each.id} ({each.num_questions:,})": each.mean for each in estimate.subtasks}

    table = _by_model("Subtasks", "subtask (questions)", models, column)
    table.note, table.plotted = "The mean over prompts.", list(range(1, len(table.header)))
    return table


def _factors(models: Mapping[str, Estimate]) -> ResultTable:
    def column(estimate: Estimate) -> dict[str, Cell]:
        return {
            f"{f.factor.replace('_', ' ')}: {each.choice}": _signed(each.effect)
            for f in estimate.factors
            for each in f.choices
        }

    table = _by_model("Factors", "choice", models, column)
    table.note = "What each choice adds to the score, in place of the baseline's."
    table.plotted = list(range(1, len(table.header)))
    for name, estimate in models.items():
        if estimate.band:
            found = (
                ", ".join(each.factor for each in estimate.factors if each.matters) or "none, on these cells"
            )
            table.note += f" Shown to matter{f' for {name}' if len(models) > 1 else ''}: {found}."
    return table


def _prompts(estimate: Estimate, title: str) -> ResultTable:
    ranked = sorted(estimate.prompts, key=lambda prompt: -prompt.estimate)
    columns: dict[str, list[Cell]] = {
        "prompt": [str(p.id) for p in ranked],
        "score": [_figure(p.estimate, p) for p in ranked],
        "cells": [p.observed for p in ranked],
        "chance of best": [_chance(p.p_best) for p in ranked],
    }
    if estimate.baseline is not None and not estimate.gate:  # The gate has a table of leads.
        columns["over the baseline"] = [
            _signed(p.over_baseline) if p.over_baseline else "baseline" for p in ranked
        ]
    for kind in ("cut", "unparsed", "failed"):
        if any(counts := [getattr(p, kind) for p in ranked]):
            columns[kind] = counts
    rows = [list(row) for row in zip(*columns.values(), strict=True)]
    return ResultTable(title, list(columns), rows, is_ranking=True, is_long=True, plotted=[1])


def _differences(comparison: Comparison) -> ResultTable:
    rows: list[list[Cell]] = [
        [
            f"{each.model} - {each.other}",
            _signed(each.mean),
            _chance(each.mean.p_better),
            each.num_cells or "not paired",
        ]
        for each in comparison.differences
    ]
    header = ["models", "difference", "chance above 0", "paired cells"]
    return ResultTable("Differences", header, rows, "In the mean over prompts.")


def _chances(comparison: Comparison) -> ResultTable:
    chances = comparison.p_median_beats if len(comparison.p_median_beats) > 1 else {}
    rows: list[list[Cell]] = [
        [name, *(_chance(row.get(other)) for other in chances)] for name, row in chances.items()
    ]
    return ResultTable(
        "Medians", ["", *chances], rows, "The chance that the row's median prompt beats the column's."
    )


def _figure(value: float, ends: Interval | Quantile | PromptEstimate | None) -> Figure:
    return Figure(value=value, low=ends.low if ends else None, high=ends.high if ends else None)


def _signed(figure: Figure) -> Signed:
    return Signed(value=figure.value, low=figure.low, high=figure.high)


def _chance(chance: float | None) -> Chance | None:
    return None if chance is None else Chance(chance)


_LATEX = {
    **{mark: f"\\{mark}" for mark in "&%$#_{}"},
    **{"\\": r"\textbackslash{}", "~": r"\textasciitilde{}", "^": r"\textasciicircum{}", "|": r"\textbar{}"},
    **{"<": r"\textless{}", ">": r"\textgreater{}", "[": "{[}", "]": "{]}", "*": "{*}"},
}


def cell_text(cell: Cell) -> str:
    if isinstance(cell, Figure):
        sign = "+z" if isinstance(cell, Signed) else ""
        ends = "" if cell.low is None else f" [{cell.low:{sign}.3f}, {cell.high:{sign}.3f}]"
        return f"{cell.value:{sign}.3f}{ends}"
    if isinstance(cell, Interval):
        return f"{cell.low:.3f} to {cell.high:.3f}"
    if isinstance(cell, Chance):
        return f"{cell:.0%}"
    return "-" if cell is None else f"{cell:,}" if isinstance(cell, int) else one_line(cell)


def one_line(text: str) -> str:
    return re.sub(r"[\x00-\x1f\x7f]", "", text.replace("\n", "\\n").replace("\t", "\\t"))


def shortened(name: str, size: int) -> str:
    """A name cut in the middle, since paths and templates often differ at only one end."""
    return name if len(name) <= size else f"{name[: size // 2 - 3]}...{name[-size // 2 :]}"


def markdown(tables: Sequence[ResultTable], warnings: Sequence[str]) -> str:
    def escaped(text: str) -> str:
        return re.sub(r"([\\`*\[\]<>|$&~]|(?<!\w)_|_(?!\w))", r"\\\1", text)

    blocks = ["\n".join(f"- **Warning:** {escaped(one_line(text))}" for text in warnings)]
    for table in tables:
        header, *rows = (f"| {' | '.join(cells)} |" for cells in _texts(table, escaped))
        body = "\n".join([header, "|---|" + "--:|" * (len(table.header) - 1), *rows])
        blocks += [f"### {escaped(one_line(table.title))}", escaped(one_line(table.note)), body]
    return "\n\n".join(filter(None, blocks)) + "\n"


def latex(tables: Sequence[ResultTable], warnings: Sequence[str]) -> str:
    def escaped(text: str) -> str:
        return "".join(_LATEX.get(character, character) for character in text)

    def number(text: str) -> str:
        return re.sub(r"[-+](?=\d)", r"$\g<0>$", text).replace("%", r"\%")

    lines = ["% Needs \\usepackage{booktabs}.", *(f"% Warning: {one_line(text)}" for text in warnings)]
    for table in tables:
        header, *rows = (" & ".join(cells) + r" \\" for cells in _texts(table, escaped, number))
        caption = escaped(one_line(f"{table.title}. {table.note}".strip()))
        lines += ["", r"\begin{table}", r"\centering", rf"\caption{{{caption}}}"]
        lines += [rf"\begin{{tabular}}{{l{'r' * (len(table.header) - 1)}}}", r"\toprule", header, r"\midrule"]
        lines += [*rows, r"\bottomrule", r"\end{tabular}", r"\end{table}"]
    return "\n".join(lines) + "\n"


def long_csv(tables: Sequence[ResultTable], warnings: Sequence[str]) -> str:
    """A row for each figure, unrounded."""
    text = io.StringIO()
    writer = csv.writer(text, lineterminator="\n")
    writer.writerow(("table", "row", "column", "value", "low", "high"))
    for table in tables:
        for name, *cells in table.rows:
            for column, cell in zip(table.header[1:], cells, strict=True):
                is_range = isinstance(cell, Figure | Interval)
                values = (
                    [getattr(cell, key, None) for key in ("value", "low", "high")]
                    if is_range
                    else [cell, None, None]
                )
                writer.writerow(
                    guarded(each) if isinstance(each, str) else each
                    for each in (table.title, name, column, *values)
                )
    writer.writerows(
        ("Warnings", number, "", guarded(warning), "", "") for number, warning in enumerate(warnings, 1)
    )
    return text.getvalue()


def _texts(
    table: ResultTable, escaped: Callable[[str], str], number: Callable[[str], str] = str
) -> Iterator[list[str]]:
    for row in table.lines:
        yield [(escaped if isinstance(cell, str) else number)(cell_text(cell)) for cell in row]


WRITERS = {"markdown": markdown, "csv": long_csv, "latex": latex}
