"""`modi bench`."""

import asyncio
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from modi.cli.common import ConfigOption, echo, flops_text, print_rows, show_progress

if TYPE_CHECKING:
    from modi.bench.report import BenchReport, BenchTable

FRACTIONS = (0.05, 0.1, 0.2, 0.35, 0.5, 1.0)
_FRACTION_HELP = f"A budget to try; repeat for more. Default: {', '.join(f'{each:g}' for each in FRACTIONS)}."
COSTS = (0.2, 0.35, 0.5, 0.7, 1.0)
_COST_HELP = f"A cost target to try; repeat for more. Default: {', '.join(f'{each:g}' for each in COSTS)}."
MAX_SOURCES = 20
_PLOT_KINDS = (".png", ".svg", ".pdf")


def bench(
    records: Annotated[
        Path, typer.Argument(help="Scored records. Those the router learned from are skipped.")
    ],
    config: ConfigOption = None,
    router: Annotated[Path | None, typer.Option(help="A router folder. Default: the pool file's.")] = None,
    cost: Annotated[list[float] | None, typer.Option(help=_COST_HELP)] = None,
    fraction: Annotated[list[float] | None, typer.Option(help=_FRACTION_HELP)] = None,
    max_records: Annotated[
        int, typer.Option(min=1, max=100_000, help="Replay a sample of this many.")
    ] = 1000,
    json: Annotated[
        Path | None, typer.Option(help="Write every figure, overall and by source, here.")
    ] = None,
    plot: Annotated[Path | None, typer.Option(help="Draw quality against cost: .png, .svg or .pdf.")] = None,
    live_fusion: Annotated[
        bool,
        typer.Option("--live-fusion", help="Also run GEN-FUSER or synthesize, and score what they write."),
    ] = False,
    scorer: Annotated[
        str | None, typer.Option(help="For --live-fusion. Default: the records' metric.")
    ] = None,
    judge: Annotated[str | None, typer.Option(help="For --live-fusion: the pool model that rates.")] = None,
) -> None:
    """Replay records through the engine, and show quality against cost for each policy."""
    from modi.bench.run import LiveFusion, run_bench
    from modi.errors import InputError
    from modi.pool_file import load_config

    if (scorer or judge) and not live_fusion:
        raise InputError("--scorer and --judge are for --live-fusion; recorded answers have their scores")
    if plot and plot.suffix.lower() not in _PLOT_KINDS:
        raise InputError(f"--plot must end in one of {', '.join(_PLOT_KINDS)}")
    for path in filter(None, (json, plot)):
        if path.is_dir() or path.resolve() in (records.resolve(), config and config.resolve()):
            raise InputError(f"{path} is a folder or one of the inputs; write somewhere else")
        path.parent.mkdir(parents=True, exist_ok=True)
    pool = load_config(config)
    pool.router = router or pool.router
    live = LiveFusion(scorer, judge) if live_fusion else None
    with show_progress() as reporter:
        report = asyncio.run(
            run_bench(records, pool, fraction or FRACTIONS, cost or COSTS, max_records, reporter, live)
        )
    if json:
        json.write_text(report.model_dump_json(indent=2) + "\n", encoding="utf-8")
    _print_table(report.overall)
    if report.by_source:
        _print_sources(report)
    echo("\n".join(["", *report.notes, *report.verdict]))
    if plot:
        from modi.bench.plot import save_plot

        save_plot(report.overall, records.name, plot)


def _print_table(table: "BenchTable") -> None:
    from modi.bench.report import dollars

    is_priced, is_timed = table.unit == "usd", any(row.seconds is not None for row in table.rows)
    header = ["quality", "vs baseline", "95% interval", "vs mix", "cost"]
    header += ["a thousand" if is_priced else "a request", "stages", "failed"]
    header += ["seconds", "p95"] if is_timed else []
    rows = [
        (
            row.label,
            f"{100 * row.quality.value:.1f}",
            f"{100 * row.baseline_gain.value:+z.1f}",
            f"{100 * row.baseline_gain.low:+z.1f} to {100 * row.baseline_gain.high:+z.1f}",
            f"{100 * row.over_mix:+z.1f}",
            f"{row.baseline_share.value:.0%}",
            dollars(row) if is_priced else flops_text(row.flops),
            f"{row.stages:.1f}",
            f"{row.failed_share:.0%}",
            *("" if each is None else f"{each:.2f}" for each in (row.seconds, row.slow_seconds) if is_timed),
        )
        for row in table.rows
    ]
    print_rows((f"{table.num_records:,} records", *header), rows)


def _print_sources(report: "BenchReport") -> None:
    """Print `auto` for each source, by default and at each target. The JSON has every row."""
    settings = [row.setting for row in report.overall.rows]
    shown, rows = [each for each in settings if each.policy == "auto" and not each.fraction], []
    largest_first = sorted(report.by_source.items(), key=lambda item: -item[1].num_records)
    for source, table in largest_first[:MAX_SOURCES]:
        own = map(table.row, shown)
        figures = [f"{100 * row.quality.value:.1f} at {row.baseline_share.value:.0%}" for row in own]
        baseline = f"{100 * table.row_of(table.baseline).quality.value:.1f}"
        rows.append((source[:40], table.num_records, baseline, *figures))
    echo()
    print_rows(("source", "records", "baseline", *(each.terms or "default" for each in shown)), rows)
