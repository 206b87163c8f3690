"""`modi collect`."""

from pathlib import Path
from typing import Annotated

import typer

from modi.cli.common import ConfigOption, echo, warn
from modi.cli.eval_options import Answers, Header, QuestionColumns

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
    import asyncio

    from modi.cli.collecting import answer_lengths, print_estimate, run_collection
    from modi.data.client import AskSettings, chosen_models
    from modi.data.collect import merged, work_left
    from modi.data.prompts import read_prompts
    from modi.data.store import open_store
    from modi.pool_file import load_config

    pool = load_config(config)
    models = chosen_models(pool, model or ())
    given = read_prompts(prompts, sheet, columns=columns, header=header, answers=answers, warn=warn)[:limit]
    options = {} if temperature is None else {"temperature": temperature}
    settings = AskSettings(max_tokens, concurrency, timeout, options, confidence=True)
    with open_store(out) as store:
        records = merged(given, store.records)
        works = work_left(records, models, [each.name for each in models if self_check])
        print_estimate(pool, works, answer_lengths(pool, max_tokens))
        if not (has_work := any(work.records for work in works)):
            echo(f"{out} already has every answer to these {len(records)} prompts.")
        if not dry_run:
            store.replace(records)
            if has_work:
                asyncio.run(run_collection(pool, works, store, settings))
                echo(f"Wrote {out}. Next: modi score {out} --scorer NAME")
