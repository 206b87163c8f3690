"""`modi learn`."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from datetime import UTC, datetime
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from modi.cli.common import BarReporter, ConfigOption, echo, print_rows, progress_bars
from modi.cli.train import FrozenEncoderOption
from modi.routing.recipe import Recipe

if TYPE_CHECKING:
    from modi.autopilot.by_hand import Learner, LearningResult
    from modi.config import PoolConfig
    from modi.server.store.database import Database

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

    from modi.data.client import chosen_models
    from modi.data.records import write_records
    from modi.errors import InputError
    from modi.pool_file import load_config
    from modi.server.store import workloads
    from modi.server.store.database import for_a_command

    if dry_run + rollback + history + bool(export) > 1:
        raise InputError("give at most one of --dry-run, --rollback, --history and --export")
    if export and export.exists():
        raise InputError(f"--export: {export} exists already; name a new file")
    pool = load_config(config)
    if judge and pool.autopilot and pool.autopilot.judge not in (None, judge):
        raise InputError("--judge: the pool file names another, as autopilot.judge; change it there")

    async def run(database: "Database") -> None:
        async with _learner(pool, database) as learner:
            if export:
                records = await learner.records()
            else:
                results = await learner.learn(Recipe(encoder, True, validation_share=0), dry_run)
        if not export:
            return _print_results(results)
        write_records(export, records, mode=0o600)  # it holds prompts, like the database
        return echo(f"Wrote {len(records):,} records to {export}.")

    with for_a_command(pool) as database:
        if rollback or history:
            return _roll_back(database) if rollback else _print_history(database)
        if judge:
            named = None if judge == NO_JUDGE else chosen_models(pool, [judge])[0].name
            database.call(workloads.remember_judge, named)
        asyncio.run(run(database))
    if pool.sampling is None:
        echo("The pool file has neither `autopilot` nor `capture`, so no new request is being stored.")
    return None


@asynccontextmanager
async def _learner(config: "PoolConfig", database: "Database") -> AsyncIterator["Learner"]:
    """A `Learner` whose judge's calls are held to the quotas, and recorded, as the service's are."""
    from modi.autopilot.by_hand import Learner
    from modi.ensemble import Ensemble
    from modi.pool import open_pool
    from modi.runtime.background import repeat, running
    from modi.server.store import records, workloads
    from modi.server.teams.quotas import QuotaAccounting, QuotaKeeper
    from modi.server.teams.teams import entry_of_own_call

    keeper = QuotaKeeper(database, config.storage.hold_expiry_s)
    settings = config.autopilot
    asked = (
        database.call(workloads.remembered_judge),
        settings and (settings.judge or config.baseline_model),
    )
    unloaded = [
        each.name for each in config.models if each.name not in asked and (any(asked) or not settings)
    ]
    lean = config.model_copy(update=dict.fromkeys(("fuser", "ranker")))
    async with open_pool(lean, unloaded=unloaded) as pool, running(repeat(keeper.run, 0)):
        try:
            with progress_bars() as bars:
                yield Learner(
                    Ensemble(pool, QuotaAccounting(keeper)),
                    database,
                    lambda call: database.call(records.add, [entry_of_own_call(call)]),
                    BarReporter(bars),
                )
        finally:
            await keeper.flush()


def _print_results(results: list["LearningResult"]) -> None:
    from modi.autopilot.learn import MIN_SAMPLES

    rows = []
    for workload, trained, number in results:
        figures, outcome = ("-", "-"), f"needs {MIN_SAMPLES} samples"
        if trained and trained.fit.problem:
            outcome = f"failed: {trained.fit.problem}"
        elif trained:
            figures = f"{100 * trained.fit.loss:.1f}", f"{trained.fit.cost:.0%}"
            outcome = (
                f"router {number}" if number else "would be promoted" if trained.archive else "no more saved"
            )
        rows.append((f"{workload.key} {workload.name}", f"{workload.audit.num_samples:,}", *figures, outcome))
    if rows:
        print_rows(("key and workload", "samples", "points lost", "cost", "result"), rows)
    numbers = ", ".join(str(each.number) for each in results if each.number)
    echo(
        f"Promoted router {numbers}. Replicas switch within seconds." if numbers else "Nothing was promoted."
    )


def _roll_back(database: "Database") -> None:
    from modi.errors import InputError
    from modi.server.store import routers

    if not (numbers := database.call(routers.roll_back)):
        raise InputError("no learned router is in service, so there is nothing to roll back")
    echo(f"Rolled router {', '.join(map(str, numbers))} back. Replicas return to what served before.")


def _print_history(database: "Database") -> None:
    from modi.server.store import routers

    serving, rows = database.call(routers.in_service).values(), []
    for each in database.call(routers.history):
        state = "in service" if each in serving else "rolled back" if each.rolled_back_at else "replaced"
        promoted = f"{datetime.fromtimestamp(each.promoted_at, UTC):%Y-%m-%d %H:%M}"
        new = each.report.figures["new"]
        figures = f"{100 * new.quality:.1f}", f"{new.cost:.0%}"
        rows.append((each.number, promoted, *figures, f"{each.key} {each.workload}", state))
    print_rows(("router", "promoted (UTC)", "quality", "cost", "key and workload", "state"), rows)
