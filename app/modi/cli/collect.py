"""`modi collect`."""

import asyncio
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from modi.cli.common import ConfigOption, cost_text, echo, print_rows, show_progress, warn
from modi.cli.eval_options import Answers, Header, QuestionColumns

if TYPE_CHECKING:
    from modi.data.collect import Collector

PromptsArgument = Annotated[
    Path, typer.Argument(help="A CSV, xlsx or JSON Lines file with a `prompt` column.")
]
MaxTokensOption = Annotated[int, typer.Option(min=1, help="The cap on each answer.")]
TemperatureOption = Annotated[float | None, typer.Option(min=0, max=2, help="Passed to the models.")]
ConcurrencyOption = Annotated[int, typer.Option(min=1, max=1024, help="Calls in flight to each model.")]
TimeoutOption = Annotated[int, typer.Option(min=1, help="Seconds that one call may take.")]
LimitOption = Annotated[int | None, typer.Option(min=1, help="Use only the first so many prompts.")]
SheetOption = Annotated[str | None, typer.Option(help="The sheet of a workbook.")]
DryRunOption = Annotated[bool, typer.Option("--dry-run", help="Print the estimated cost and stop.")]


def collect(
    prompts: PromptsArgument,
    out: Annotated[Path, typer.Option(help="The records to write, or to add to.")] = Path("records.jsonl"),
    config: ConfigOption = None,
    model: Annotated[list[str] | None, typer.Option(help="Ask only these; may be repeated.")] = None,
    self_check: Annotated[
        bool, typer.Option("--self-check", help="Also ask each model whether its answer is right.")
    ] = False,
    max_tokens: MaxTokensOption = 1024,
    temperature: TemperatureOption = None,
    concurrency: ConcurrencyOption = 16,
    timeout: TimeoutOption = 900,
    limit: LimitOption = None,
    sheet: SheetOption = None,
    columns: QuestionColumns = None,
    header: Header = None,
    answers: Answers = None,
    dry_run: DryRunOption = False,
) -> None:
    """Have every pool model answer your prompts. Run it again to resume."""
    from modi.data.client import AskSettings, chosen_models
    from modi.data.collect import Collector
    from modi.data.prompts import read_prompts
    from modi.data.store import open_store
    from modi.pool_file import load_config

    pool = load_config(config)
    models = chosen_models(pool, model or ())
    given = read_prompts(prompts, sheet, columns=columns, header=header, answers=answers, warn=warn)[:limit]
    options = {} if temperature is None else {"temperature": temperature}
    settings = AskSettings(max_tokens, concurrency, timeout, options, confidence=True)
    with open_store(out) as store:
        collector = Collector(pool, store, given, settings)
        collector.plan(models, [each.name for each in models if self_check])
        print_estimates(collector)
        if not (has_work := any(job.records for job in collector.jobs)):
            echo(f"{out} already has every answer to these {len(given)} prompts.")
        if not dry_run:
            run_collector(collector)
            if has_work:
                echo(f"Wrote {out}. Next: modi score {out} --scorer NAME")


def print_estimates(collector: "Collector") -> None:
    from modi.data.estimate import summed

    if rows := [(name, each) for name, each in collector.estimates(warn).items() if each.num_calls]:
        rows.append(("total", summed(each for _, each in rows)))
        print_rows(
            ("model", "calls", f"at {collector.lengths.typical} tokens an answer", "at most"),
            [(name, each.num_calls, cost_text(each.typical), cost_text(each.most)) for name, each in rows],
        )


def run_collector(collector: "Collector") -> None:
    with show_progress() as reporter:
        jobs = asyncio.run(collector.collect(reporter))
    rows = []
    for job in jobs:
        counts = job.num_answered, job.num_cut, job.num_too_long, job.num_failed
        rows.append((job.model.name, *counts, cost_text(job.spent)))
    if rows:
        print_rows(("model", "answered", "cut short", "prompt too long", "failed", "spent"), rows)
    collector.check_gaps(warn)
