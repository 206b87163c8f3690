"""`modi tune`."""

import math
import os
from collections.abc import Collection
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from modi.cli import collect
from modi.cli.common import BarReporter, ConfigOption, echo, print_rows, progress_bars, warn
from modi.cli.eval_options import Answers, Header, QuestionColumns
from modi.cli.score import SCORERS
from modi.cli.train import FrozenEncoderOption, print_savings
from modi.routing.recipe import Recipe

if TYPE_CHECKING:
    from modi.data.records import Record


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
    import asyncio

    from modi.cli.collecting import answer_lengths, print_estimate, run_collection
    from modi.cli.score import print_scores, run_scorer
    from modi.data.client import AskSettings
    from modi.data.prompts import read_prompts
    from modi.data.score import compared_with
    from modi.data.scorers import JUDGE_MAX_TOKENS
    from modi.data.store import open_store
    from modi.data.tuning import MAX_FAILED_SHARE, Tuning
    from modi.pool_file import load_config
    from modi.routing.folder import check_destination
    from modi.routing.training import fit_router

    pool = load_config(config)
    check_destination(out)
    given = read_prompts(prompts, sheet, columns=columns, header=header, answers=answers, warn=warn)[:limit]
    options = {} if temperature is None else {"temperature": temperature}
    settings = AskSettings(max_tokens, concurrency, timeout, options, confidence=True)
    with open_store(records) as store:
        tuning = Tuning(pool, given, store, scorer, judge)
        works, lengths = tuning.work_left(self_check), answer_lengths(pool, max_tokens)
        echo(f"Tuning on {len(given):,} prompts.")
        print_estimate(pool, works, lengths, tuning.judging_estimate(lengths))
        if dry_run:
            return
        store.replace(tuning.records)
        asyncio.run(run_collection(pool, works, store, settings, int(MAX_FAILED_SHARE * len(given))))
        tuning.reconsider([store.records[record.id] for record in given])
        if tuning.reason:
            echo(f"Scoring by {tuning.scorer}: {tuning.reason}.")
        asyncio.run(run_scorer(tuning.scorer, pool, store, [], tuning.judge, JUDGE_MAX_TOKENS, concurrency))
        print_scores(store, pool)
    _print_workloads(store.records.values(), tuning.baseline)
    # The service must compare with the model that the labels compare with.
    names_baseline = compared_with(tuning.scorer) and not pool.baseline_model
    lines = {"baseline_model": tuning.baseline} if names_baseline else {}
    pool = pool.model_copy(update=lines)
    with progress_bars() as bars:
        recipe = Recipe(encoder, freeze_encoder=True)
        router = fit_router(store.records.values(), pool, None, out, recipe, BarReporter(bars)).router
    print_savings(router, pool)
    if pool.router is None or pool.router.resolve() != out.resolve():
        # A pool file's paths start at its own folder.
        lines["router"] = os.path.relpath(out, config.parent) if config else str(out.resolve())
    _print_next_step(lines, config, out)


def _print_workloads(records: Collection["Record"], baseline: str) -> None:
    from modi.data.tuning import scores_by_workload

    found = scores_by_workload(records, baseline)
    models = list(dict.fromkeys(model for each in found for model in each.gains))
    rows = [
        (*each[:3], *(f"{100 * each.gains[model]:+.1f}" if model in each.gains else "-" for model in models))
        for each in found
    ]
    print_rows((f"Workload, in points against {baseline}", "prompts", "judged", *models), rows)


def _print_next_step(lines: dict[str, str], config: Path | None, out: Path) -> None:
    import yaml

    if lines:
        text = yaml.safe_dump(lines, allow_unicode=True, width=math.inf).rstrip()
        step = f"Put this in {config or 'your pool file'}; a running service takes it up:\n\n{text}"
    else:
        step = f"{config} already names it, and a running service takes it up."
    echo(f"\nWrote {out}. {step}")
