"""Estimates in the terminal and in files."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

import typer

from modi.cli.common import echo, print_rows, printable, warn

if TYPE_CHECKING:
    from modi.prompteval import Comparison
    from modi.prompteval.replies import CellsForecast
    from modi.prompteval.report import ResultTable

EXIT_STATUSES = {"pass": 0, "fail": 3, "inconclusive": 4}
MAX_ID_CHARACTERS = 48
PLOT_SUFFIXES = (".png", ".svg", ".pdf")
REPORT_FORMS = {".html": "html", ".md": "markdown", ".csv": "csv", ".tex": "latex"}


@dataclass(frozen=True)
class Output:
    as_json: bool
    form: str
    reports: Sequence[Path]
    plot: Path | None
    top: int

    def check(self, inputs: Iterable[Path]) -> None:
        """Refuse a bad output path, before any work that it would waste."""
        used = {path.resolve() for path in inputs}
        outputs = [
            ("--plot", self.plot, PLOT_SUFFIXES),
            *(("--report", path, tuple(REPORT_FORMS)) for path in self.reports),
        ]
        for flag, path, suffixes in outputs:
            if path and (path.suffix.lower() not in suffixes or not path.parent.is_dir()):
                kinds = f"{', '.join(suffixes[:-1])} or {suffixes[-1]}"
                raise typer.BadParameter(f"name a {kinds} file in a folder that exists", param_hint=flag)
            if path and path.resolve() in used:
                raise typer.BadParameter(f"{path} is one of the inputs", param_hint=flag)

    def write(self, comparison: "Comparison", templates: Mapping[int | str, str]) -> None:
        from modi.prompteval.report import WRITERS, all_warnings, result_tables

        models, tables, warnings = comparison.models, result_tables(comparison), all_warnings(comparison)
        warn(*warnings)
        if self.as_json:
            typer.echo(
                (comparison if len(models) > 1 else next(iter(models.values()))).model_dump_json(indent=2)
            )
        elif self.form != "text":
            typer.echo(printable(WRITERS[self.form](tables, warnings)), nl=False)
        else:
            for table in tables:
                self._print(table, has_title=table is not tables[0])
        for path in self.reports:
            if (form := REPORT_FORMS[path.suffix.lower()]) == "html":
                from modi.prompteval.html_report import html_page

                path.write_text(html_page(comparison, templates), encoding="utf-8")
            else:
                path.write_text(WRITERS[form](tables, warnings), encoding="utf-8")
        if self.plot:
            from modi.prompteval.html_report import distributions

            distributions(models).savefig(self.plot)

    def _print(self, table: "ResultTable", has_title: bool) -> None:
        from modi.prompteval.report import cell_text, shortened

        header, *rows = (
            [shortened(cell_text(cell), MAX_ID_CHARACTERS) for cell in row] for row in table.lines
        )
        if table.is_long:
            if not self.top:
                return
            if (num_hidden := len(rows) - 2 * self.top) > 1:
                rows[self.top : -self.top] = [[f"({num_hidden:,} more)", *[""] * (len(header) - 1)]]
        if has_title:
            echo(f"\n{table.title}. {table.note}".rstrip())
        print_rows(header, rows)


def exit_by_verdict(comparison: "Comparison") -> None:
    """If there is a gate, say its verdict and end with its status. The worst model's decides."""
    from modi.prompteval.gate import worst
    from modi.prompteval.report import verdict_text

    gates = {name: estimate.gate for name, estimate in comparison.models.items() if estimate.gate}
    for name in gates:
        text = verdict_text(comparison.models[name])
        echo(f"{name}: {text}" if len(gates) > 1 else text, err=True)
    if gates:
        raise typer.Exit(EXIT_STATUSES[worst(gate.verdict for gate in gates.values())])


def forecast_text(forecast: "CellsForecast", price: str | None) -> str:
    return (
        f"A width of {forecast.width:g} should take about {forecast.cells:,} more cells "
        f"({forecast.cells_low:,} to {forecast.cells_high:,}){f', for {price}' if price else ''}."
    )
