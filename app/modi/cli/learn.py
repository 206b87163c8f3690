"""`modi learn`."""

from collections.abc import Collection
from datetime import UTC, datetime
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from modi.cli.common import ConfigOption, echo, print_rows, show_progress
from modi.cli.train import FrozenEncoderOption
from modi.errors import InputError
from modi.routing.recipe import Recipe

if TYPE_CHECKING:
    from modi.autopilot.by_hand import Result
    from modi.server.store.routers import Promotion

NO_JUDGE = "none"


def learn(
    config: ConfigOption = None,
    judge: Annotated[
        str | None,
        typer.Option(
            help=f"A pool model to compare answers that differ. It is remembered; `{NO_JUDGE}` forgets it."
        ),
    ] = None,
    encoder: FrozenEncoderOption = None,
    dry_run: Annotated[bool, typer.Option("--dry-run", help="Train, but promote nothing.")] = False,
    rollback: Annotated[bool, typer.Option("--rollback", help="Only undo the latest promotion.")] = False,
    history: Annotated[bool, typer.Option("--history", help="Only list the promoted routers.")] = False,
    export: Annotated[
        Path | None, typer.Option(help="Only write the labelled samples to this new records file.")
    ] = None,
) -> None:
    """Train a router for each workload on its samples now, and put those that save in service."""
    import asyncio

    from modi.autopilot.by_hand import all_samples, learn_all
    from modi.data.client import chosen_models
    from modi.data.records import write_records
    from modi.pool_file import load_config
    from modi.server.store import routers, workloads
    from modi.server.store.database import for_a_command

    if dry_run + rollback + history + bool(export) > 1:
        raise InputError("give at most one of --dry-run, --rollback, --history and --export")
    if export and export.exists():
        raise InputError(f"--export: {export} exists already; name a new file")
    pool = load_config(config)
    if judge and pool.autopilot and pool.autopilot.judge not in (None, judge):
        raise InputError("--judge: the pool file names another, as autopilot.judge; change it there")
    with for_a_command(pool) as database:
        if history:
            return _print_history(database.call(routers.history), database.call(routers.in_service).values())
        if rollback:
            if not (numbers := ", ".join(map(str, database.call(routers.roll_back)))):
                raise InputError("no learned router is in service, so there is nothing to roll back")
            return echo(f"Rolled router {numbers} back. Replicas return to what served before.")
        if judge:
            named = None if judge == NO_JUDGE else chosen_models(pool, [judge])[0].name
            database.call(workloads.remember_judge, named)
        with show_progress() as reporter:
            if export:
                records = asyncio.run(all_samples(pool, database, reporter))
            else:
                recipe = Recipe(encoder, True, validation_share=0)
                results = asyncio.run(learn_all(pool, database, reporter, recipe, dry_run))
    if export:
        write_records(export, records, mode=0o600)  # it holds prompts, like the database
        echo(f"Wrote {len(records):,} records to {export}.")
    else:
        _print_results(results)
    if pool.sampling is None:
        echo("The pool file has neither `autopilot` nor `capture`, so no new request is being stored.")
    return None


def _print_results(results: list["Result"]) -> None:
    from modi.autopilot.learn import MIN_SAMPLES

    rows = []
    for workload, trained, number in results:
        figures, outcome = ("-", "-"), f"needs {MIN_SAMPLES} samples"
        if trained and trained.fit.problem:
            outcome = f"failed: {trained.fit.problem}"
        elif trained:
            figures = f"{100 * trained.fit.loss:.1f}", f"{trained.fit.cost:.0%}"
            not_promoted = "would be promoted" if trained.archive else "no more saved"
            outcome = f"router {number}" if number else not_promoted
        rows.append((f"{workload.key} {workload.name}", f"{workload.audit.num_samples:,}", *figures, outcome))
    if rows:
        print_rows(("key and workload", "samples", "points lost", "cost", "result"), rows)
    numbers = ", ".join(str(number) for *_, number in results if number)
    echo(
        f"Promoted router {numbers}. Replicas switch within seconds." if numbers else "Nothing was promoted."
    )


def _print_history(promotions: list["Promotion"], serving: Collection["Promotion"]) -> None:
    rows = []
    for each in promotions:
        state = "in service" if each in serving else "rolled back" if each.rolled_back_at else "replaced"
        promoted = f"{datetime.fromtimestamp(each.promoted_at, UTC):%Y-%m-%d %H:%M}"
        new = each.report.figures["new"]
        figures = f"{100 * new.quality:.1f}", f"{new.cost:.0%}"
        rows.append((each.number, promoted, *figures, f"{each.key} {each.workload}", state))
    print_rows(("router", "promoted (UTC)", "quality", "cost", "key and workload", "state"), rows)
