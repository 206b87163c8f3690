"""Estimates in the terminal and in files."""

from collections.abc import Iterable, Mapping
from pathlib import Path

import typer

from modi.cli.common import echo, print_rows, printable, warn
from modi.cli.eval_options import OutputOptions
from modi.prompteval.gate import worst
from modi.prompteval.replies import CellsForecast, Comparison
from modi.prompteval.report import Report, ResultTable, latex, long_csv, markdown, shortened

EXIT_STATUSES = {"pass": 0, "fail": 3, "inconclusive": 4}
MAX_ID_CHARACTERS = 48
SUFFIXES = {"--plot": (".png", ".svg", ".pdf"), "--report": (".html", ".md", ".csv", ".tex")}
WRITERS = {
    "markdown": markdown,
    ".md": markdown,
    "csv": long_csv,
    ".csv": long_csv,
    "latex": latex,
    ".tex": latex,
}


def check_outputs(output: OutputOptions, inputs: Iterable[Path | str | None]) -> None:
    """Refuse a bad output path, before any work that it would waste."""
    used = {Path(path).resolve() for path in inputs if path}
    for flag, path in [("--plot", output.plot), *(("--report", path) for path in output.reports or ())]:
        if path and (path.suffix.lower() not in SUFFIXES[flag] or not path.parent.is_dir()):
            kinds = f"{', '.join(SUFFIXES[flag][:-1])} or {SUFFIXES[flag][-1]}"
            raise typer.BadParameter(f"name a {kinds} file in a folder that exists", param_hint=flag)
        if path and path.resolve() in used:
            raise typer.BadParameter(f"{path} is one of the inputs", param_hint=flag)


def show(comparison: Comparison, templates: Mapping[int | str, str], output: OutputOptions) -> None:
    """Print and save a result. If there is a gate, end with its status: the worst model's."""
    report, estimates = Report(comparison), list(comparison.models.values())
    warn(*report.warnings)
    if output.as_json:
        typer.echo((comparison if len(estimates) > 1 else estimates[0]).model_dump_json(indent=2))
    elif output.form != "text":
        typer.echo(printable(WRITERS[output.form](report)), nl=False)
    else:
        for table in report.tables:
            if output.top or not table.is_long:
                _print(table, output.top, has_title=table is not report.tables[0])
    for path in output.reports or ():
        if path.suffix.lower() == ".html":
            from modi.prompteval.html_report import html_page  # It loads matplotlib.

            path.write_text(html_page(report, templates), encoding="utf-8")
        else:
            path.write_text(WRITERS[path.suffix.lower()](report), encoding="utf-8")
    if output.plot:
        from modi.prompteval.html_report import distributions

        distributions(report.models).savefig(output.plot)
    if report.verdicts:
        echo("\n".join(report.verdicts), err=True)
        raise typer.Exit(EXIT_STATUSES[worst(each.gate.verdict for each in estimates if each.gate)])


def _print(table: ResultTable, top: int, has_title: bool) -> None:
    header, *rows = table.texts(lambda name: shortened(name, MAX_ID_CHARACTERS))
    if table.is_long and (num_hidden := len(rows) - 2 * top) > 1:
        rows[top:-top] = [[f"({num_hidden:,} more)", *[""] * (len(header) - 1)]]
    if has_title:
        echo(f"\n{table.title}. {table.note}".rstrip())
    print_rows(header, rows)


def forecast_text(forecast: CellsForecast, price: str | None) -> str:
    return (
        f"A width of {forecast.width:g} should take about {forecast.cells:,} more cells "
        f"({forecast.cells_low:,} to {forecast.cells_high:,}){f', for {price}' if price else ''}."
    )
