"""`modi tune`."""

import math
from pathlib import Path
from typing import Annotated

import typer

from modi.cli import collect
from modi.cli.common import ConfigOption, echo, print_rows, show_progress, warn
from modi.cli.eval_options import Answers, Header, QuestionColumns
from modi.cli.score import SCORERS, run_scoring
from modi.cli.train import FrozenEncoderOption, print_savings


def tune(
    prompts: collect.PromptsArgument,
    config: ConfigOption = None,
    out: Annotated[Path, typer.Option(help="The router folder to write.")] = Path("router"),
    records: Annotated[Path, typer.Option(help="Where the answers are kept.")] = Path("records.jsonl"),
    scorer: Annotated[
        str | None, typer.Option(help=f"{SCORERS}. Default: the best that the prompts allow.")
    ] = None,
    judge: Annotated[
        str | None, typer.Option(help="The pool model that compares answers. Default: the baseline.")
    ] = None,
    self_check: Annotated[
        bool, typer.Option(help="Ask each model but the baseline whether its answer is right.")
    ] = True,
    encoder: FrozenEncoderOption = None,
    max_tokens: collect.MaxTokensOption = 4096,
    temperature: collect.TemperatureOption = None,
    concurrency: collect.ConcurrencyOption = 16,
    timeout: collect.TimeoutOption = 900,
    limit: collect.LimitOption = None,
    sheet: collect.SheetOption = None,
    columns: QuestionColumns = None,
    header: Header = None,
    answers: Answers = None,
    dry_run: collect.DryRunOption = False,
) -> None:
    """Collect, score and train in one go, and see the saving. Run it again to resume."""
    import yaml

    from modi.data.client import AskSettings
    from modi.data.prompts import read_prompts
    from modi.data.store import open_store
    from modi.pool_file import load_config
    from modi.routing.folder import check_destination
    from modi.tuning import Tuning, scores_by_workload

    pool = load_config(config)
    check_destination(out)
    given = read_prompts(prompts, sheet, columns=columns, header=header, answers=answers, warn=warn)[:limit]
    options = {} if temperature is None else {"temperature": temperature}
    settings = AskSettings(max_tokens, concurrency, timeout, options, confidence=True)
    with open_store(records) as store:
        tuning = Tuning(pool, store, given, settings)
        tuning.prepare(scorer, judge, self_check)
        echo(f"Tuning on {len(given):,} prompts.")
        collect.print_estimates(tuning)
        if dry_run:
            return
        collect.run_collector(tuning)
        tuning.reconsider()
        if tuning.reason:
            echo(f"Scoring by {tuning.scoring.name}: {tuning.reason}.")
        run_scoring(tuning.scoring, store, [])
    workloads = scores_by_workload(store.records.values(), tuning.baseline)
    models = [each.name for each in pool.models if each.name != tuning.baseline]
    rows = [
        (*counts, *(f"{100 * gains[model]:+z.1f}" if model in gains else "-" for model in models))
        for *counts, gains in workloads
    ]
    print_rows((f"Workload, in points against {tuning.baseline}", "prompts", "judged", *models), rows)
    with show_progress() as reporter:
        router = tuning.train(encoder, out, reporter)
    print_savings(router, tuning.pool)
    if changes := tuning.pool_file_changes(config, out):
        echo(f"\nWrote {out}. Put this in {config or 'your pool file'}; a running service takes it up:\n")
        echo(yaml.safe_dump(changes, allow_unicode=True, width=math.inf).rstrip())
    else:
        echo(f"\nWrote {out}. {config} already names it, and a running service takes it up.")
