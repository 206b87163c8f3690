"""The tables of a result, and their text as Markdown, CSV and LaTeX, in each of which a name stays text."""

import re
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Literal, NamedTuple

from modi.prompteval.replies import Comparison, Estimate, Figure, Interval, PromptEstimate
from modi.tables import csv_text, guarded


class Number(NamedTuple):
    """A figure in a table: as it is shown, and unrounded."""

    text: str
    value: float | None
    low: float | None = None
    high: float | None = None


Cell = str | Number
Column = dict[str, Cell]  # By the row's name.
Rows = list[Sequence[Cell]]
Plot = Literal["Score", "Change in score"] | None  # What the figures are, if they are worth a plot.


@dataclass
class ResultTable:
    """One table of a result, apart from how it is written."""

    title: str
    header: list[str]
    rows: Rows  # The first cell names its row.
    note: str = ""
    is_long: bool = False  # A terminal shows only its first and last rows.
    is_ranking: bool = False  # Of prompts, by the score in its second column.
    plot: Plot = None

    def texts(self, name: Callable[[str], str] = str, number: Callable[[str], str] = str) -> list[list[str]]:
        """The header and the rows as text, with names and numbers each escaped by their function."""
        return [
            [name(one_line(cell)) if isinstance(cell, str) else number(cell.text) for cell in row]
            for row in (self.header, *self.rows)
        ]


class Report:
    """What is shown of a comparison of one or more models."""

    def __init__(self, comparison: Comparison) -> None:
        self.models = models = comparison.models
        self.verdicts = [self._named(name, _verdict(each)) for name, each in models.items() if each.gate]
        warnings = [
            text if all(text in other.warnings for other in models.values()) else self._named(name, text)
            for name, estimate in models.items()
            for text in estimate.warnings
        ]
        self.warnings = [*dict.fromkeys(warnings), *comparison.warnings]
        suffixes = [(each, f" of {name}" if len(models) > 1 else "") for name, each in models.items()]
        by_subtask = self._by_model("subtask (questions)", _subtasks)
        by_choice = self._by_model("choice", _factors)
        tables = [
            ResultTable("Summary", *self._by_model("", _summary)),
            *(table for estimate, suffix in suffixes for table in _gate(estimate, suffix)),
            ResultTable("Subtasks", *by_subtask, "The mean over prompts.", plot="Score"),
            ResultTable("Factors", *by_choice, self._factors_note(), plot="Change in score"),
            ResultTable("Settings", *self._by_model("", _settings)),
            *(_prompts(estimate, suffix) for estimate, suffix in suffixes),
            *_between_models(comparison),
        ]
        self.tables = [table for table in tables if table.rows]

    def _named(self, model: str, text: str) -> str:
        return f"{model}: {text}" if len(self.models) > 1 else text

    def _by_model(self, corner: str, column_of: Callable[[Estimate], Column]) -> tuple[list[str], Rows]:
        """The header and the rows of a table with a column for each model."""
        columns = [column_of(estimate) for estimate in self.models.values()]
        labels = dict.fromkeys(label for column in columns for label in column)
        return [corner, *self.models], [[label, *(own.get(label, "") for own in columns)] for label in labels]

    def _factors_note(self) -> str:
        note = "What each choice adds to the score, in place of the baseline's."
        for name, estimate in self.models.items():
            found = ", ".join(each.factor for each in estimate.factors if each.matters)
            whose = f" for {name}" if len(self.models) > 1 else ""
            note += f" Shown to matter{whose}: {found or 'none, on these cells'}." if estimate.band else ""
        return note


def _summary(estimate: Estimate) -> Column:
    num_prompts, num_cells = len(estimate.prompts), sum(prompt.observed for prompt in estimate.prompts)
    rows: Column = {
        "prompts x questions": f"{num_prompts:,} x {estimate.num_questions:,}",
        "cells evaluated": f"{num_cells:,} ({100 * num_cells / num_prompts / estimate.num_questions:.3g}%)",
        "method": estimate.method + (f", {100 * estimate.level:g}% intervals" if estimate.band else ""),
    }
    if estimate.target != "these_questions":
        rows["target"] = estimate.target
    for at in estimate.quantiles:
        rows["median" if at.q == 0.5 else f"{100 * at.q:g}% quantile"] = _score(at.value, at)
    rows["mean"] = _score(estimate.mean, estimate.mean_interval)
    if macro := estimate.macro_average:
        rows["mean, subtasks alike"] = _score(macro.mean.value, macro.mean)
    rows["spread (sd)"] = _score(estimate.spread, estimate.spread_interval)
    if estimate.bounds:
        mishaps = _mishaps(estimate.prompts)
        rows[", ".join(mishaps)] = ", ".join(f"{sum(counts):,}" for counts in mishaps.values())
    if estimate.bounds and not estimate.band:  # Intervals allow for them already.
        low, high = estimate.bounds.mean.low, estimate.bounds.mean.high
        rows["mean, whatever those were"] = Number(f"{low:.3f} to {high:.3f}", None, low, high)
    return rows


def _subtasks(estimate: Estimate) -> Column:
    return {f"{s.id} ({s.num_questions:,})": _score(s.mean.value, s.mean) for s in estimate.subtasks}


def _factors(estimate: Estimate) -> Column:
    choices = ((each.factor, choice) for each in estimate.factors for choice in each.choices)
    return {f"{factor.replace('_', ' ')}: {each.choice}": _change(each.effect) for factor, each in choices}


def _settings(estimate: Estimate) -> Column:
    """What it takes to get the same result again."""
    settings = {**estimate.settings, "seed of the estimate": estimate.seed, "modi version": estimate.version}
    return {key.replace("_", " "): str(value) for key, value in settings.items() if value is not None}


def _verdict(estimate: Estimate) -> str:
    gate = estimate.gate
    assert gate
    below = f"more than {gate.max_regression:g} below" if gate.max_regression else "below"
    below += f" the baseline, {estimate.baseline}"
    if gate.verdict == "pass":
        return f"Pass: no prompt is {below}."
    first, *others = (each for each in gate.prompts if each.verdict == gate.verdict)
    which = f"prompt {first.id}" + (f" (and {len(others):,} more)" if others else "")
    lead = f"Its lead is {_change(first.lead).text}."
    if gate.verdict == "fail":
        return f"Fail: {which} is {below}. {lead}"
    if any(p.cut + p.unparsed + p.failed for p in estimate.prompts if p.id in (first.id, estimate.baseline)):
        lead += " That allows for cut, unparsed and failed answers."
    return f"Inconclusive: {which} may or may not be {below}. {lead}"


def _gate(estimate: Estimate, suffix: str) -> Iterator[ResultTable]:
    if not estimate.gate:
        return
    prompts = estimate.gate.prompts
    header = ["prompt", "lead", "verdict", "shared questions", "worse on", "better on"]
    rows: Rows = [
        [str(p.id), _change(p.lead), p.verdict, *map(_count, (p.num_pairs, p.num_worse, p.num_better))]
        for p in prompts
    ]
    yield ResultTable(f"Gate{suffix}", header, rows, _verdict(estimate))
    rows = [[str(each.id), str(p.id), _change(each)] for p in prompts for each in p.subtasks]
    yield ResultTable(f"Leads by subtask{suffix}", ["subtask", "prompt", "lead"], rows)
    header = ["question", "prompt", "against the baseline"]
    rows = [[str(question), str(p.id), "worse"] for p in prompts for question in p.worse]
    rows += [[str(question), str(p.id), "better"] for p in prompts for question in p.better]
    yield ResultTable(f"Flipped questions{suffix}", header, rows, is_long=True)


def _prompts(estimate: Estimate, suffix: str) -> ResultTable:
    ranked = sorted(estimate.prompts, key=lambda prompt: -prompt.estimate)
    columns: dict[str, list[Cell]] = {
        "prompt": [str(p.id) for p in ranked],
        "score": [_score(p.estimate, p) for p in ranked],
        "cells": [_count(p.observed) for p in ranked],
        "chance of best": [_chance(p.p_best) for p in ranked],
    }
    if estimate.baseline is not None and not estimate.gate:  # The gate has a table of leads.
        leads = (p.over_baseline for p in ranked)
        columns["over the baseline"] = [_change(lead) if lead else "baseline" for lead in leads]
    columns |= {kind: list(map(_count, counts)) for kind, counts in _mishaps(ranked).items() if any(counts)}
    rows: Rows = list(zip(*columns.values(), strict=True))
    return ResultTable(f"Prompts{suffix}", list(columns), rows, is_long=True, is_ranking=True, plot="Score")


def _mishaps(prompts: list[PromptEstimate]) -> dict[str, list[int]]:
    return {kind: [getattr(p, kind) for p in prompts] for kind in ("cut", "unparsed", "failed")}


def _between_models(comparison: Comparison) -> Iterator[ResultTable]:
    rows: Rows = []
    for each in comparison.differences:
        cells = _count(each.num_cells) if each.paired else "not paired"
        rows.append([f"{each.model} - {each.other}", _change(each.mean), _chance(each.mean.p_better), cells])
    header = ["models", "difference", "chance above 0", "paired cells"]
    yield ResultTable("Differences", header, rows, "In the mean over prompts.")
    if len(chances := comparison.p_median_beats) > 1:
        rows = [[name, *(_chance(row.get(other)) for other in chances)] for name, row in chances.items()]
        note = "The chance that the row's median prompt beats the column's."
        yield ResultTable("Medians", ["", *chances], rows, note)


def _score(value: float, ends: Figure | Interval | PromptEstimate | None, form: str = ".3f") -> Number:
    if ends is None or ends.low is None:
        return Number(f"{value:{form}}", value)
    return Number(f"{value:{form}} [{ends.low:{form}}, {ends.high:{form}}]", value, ends.low, ends.high)


def _change(figure: Figure) -> Number:
    return _score(figure.value, figure, "+z.3f")


def _chance(chance: float | None) -> Number:
    return Number("-" if chance is None else f"{chance:.0%}", chance)


def _count(count: int) -> Number:
    return Number(f"{count:,}", count)


def one_line(text: str) -> str:
    return re.sub(r"[\x00-\x1f\x7f]", "", text.replace("\n", "\\n").replace("\t", "\\t"))


def shortened(name: str, size: int) -> str:
    """A name cut in the middle, since paths and templates often differ at only one end."""
    return name if len(name) <= size else f"{name[: size // 2 - 3]}...{name[-size // 2 :]}"


def markdown(report: Report) -> str:
    def escaped(text: str) -> str:
        return re.sub(r"([\\`*\[\]<>|$&~]|(?<!\w)_|_(?!\w))", r"\\\1", one_line(text))

    blocks = ["\n".join(f"- **Warning:** {escaped(text)}" for text in report.warnings)]
    for table in report.tables:
        header, *rows = (f"| {' | '.join(cells)} |" for cells in table.texts(escaped))
        body = "\n".join([header, "|---|" + "--:|" * (len(table.header) - 1), *rows])
        blocks += [f"### {escaped(table.title)}", escaped(table.note), body]
    return "\n\n".join(filter(None, blocks)) + "\n"


_LATEX = {
    **{mark: f"\\{mark}" for mark in "&%$#_{}"},
    **{"\\": r"\textbackslash{}", "~": r"\textasciitilde{}", "^": r"\textasciicircum{}", "|": r"\textbar{}"},
    **{"<": r"\textless{}", ">": r"\textgreater{}", "[": "{[}", "]": "{]}", "*": "{*}"},
}


def latex(report: Report) -> str:
    def escaped(text: str) -> str:
        return "".join(_LATEX.get(character, character) for character in text)

    def number(text: str) -> str:
        return re.sub(r"[-+](?=\d)", r"$\g<0>$", text).replace("%", r"\%")

    lines = ["% Needs \\usepackage{booktabs}.", *(f"% Warning: {one_line(text)}" for text in report.warnings)]
    for table in report.tables:
        header, *rows = (" & ".join(cells) + r" \\" for cells in table.texts(escaped, number))
        caption = escaped(one_line(f"{table.title}. {table.note}".strip()))
        lines += ["", r"\begin{table}", r"\centering", rf"\caption{{{caption}}}"]
        lines += [rf"\begin{{tabular}}{{l{'r' * (len(table.header) - 1)}}}", r"\toprule", header, r"\midrule"]
        lines += [*rows, r"\bottomrule", r"\end{tabular}", r"\end{table}"]
    return "\n".join(lines) + "\n"


def long_csv(report: Report) -> str:
    """A row for each figure, unrounded."""
    rows: list[Sequence[object]] = [("table", "row", "column", "value", "low", "high")]
    for table in report.tables:
        for name, *cells in table.rows:
            for column, cell in zip(table.header[1:], cells, strict=True):
                values = (cell, "", "") if isinstance(cell, str) else (cell.value, cell.low, cell.high)
                rows.append((table.title, name, column, *values))
    rows += [("Warnings", number, "", text, "", "") for number, text in enumerate(report.warnings, 1)]
    return csv_text([guarded(each) if isinstance(each, str) else each for each in row] for row in rows)
