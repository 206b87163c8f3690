"""`modi learn`."""

from datetime import UTC, datetime
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from modi.cli.common import ConfigOption, printable
from modi.cli.progress import print_rows, progress_bars
from modi.cli.train import BarReporter, FrozenEncoderOption
from modi.routing.recipe import Recipe

if TYPE_CHECKING:
    from modi.learning.learn import Report
    from modi.server.store.database import Database


def learn(
    config: ConfigOption = None,
    judge: Annotated[
        str | None,
        typer.Option(help="A pool model to rate the answers, for prose. No quota bounds its calls."),
    ] = None,
    encoder: FrozenEncoderOption = None,
    dry_run: Annotated[
        bool, typer.Option("--dry-run", help="Train and compare, but promote nothing.")
    ] = False,
    rollback: Annotated[bool, typer.Option("--rollback", help="Only go back to the router before.")] = False,
    history: Annotated[bool, typer.Option("--history", help="Only list the promoted routers.")] = False,
    export: Annotated[
        Path | None, typer.Option(help="Only write the scored captures to this new records file.")
    ] = None,
) -> None:
    """Train a router on captured traffic, and put it in service if it is better."""
    import asyncio

    from modi.errors import InputError
    from modi.pool_file import load_config
    from modi.server.store.database import for_a_command

    if dry_run + rollback + history + bool(export) > 1:
        raise InputError("give at most one of --dry-run, --rollback, --history and --export")
    if export and export.exists():
        raise InputError(f"--export: {export} exists already; name a new file")
    pool = load_config(config)
    with for_a_command(pool) as database:
        if rollback or history:
            return _roll_back(database) if rollback else _print_history(database)
        from modi.data.records import write_records
        from modi.learning.learn import Learner

        with progress_bars() as bars:
            learner = Learner(pool, database, BarReporter(bars))
            if export:
                records = asyncio.run(learner.labelled_records(judge))
                write_records(export, records, mode=0o600)  # it holds prompts, like the database
            else:
                report = asyncio.run(learner.learn(Recipe(encoder, freeze_encoder=True), judge, dry_run))
    if export:
        return typer.echo(printable(f"Wrote {len(records):,} records to {export}."))
    _print_report(report)
    if pool.capture is None:
        typer.echo("The pool file has no `capture`, so no new request is being stored.")
    return None


def _print_report(report: "Report") -> None:
    if report.figures:
        names = {
            "baseline": f"always {report.baseline}",
            "current": "in service now",
            "new": "the new router",
        }
        rows = [
            (names[name], f"{100 * each.quality:.1f}", f"{each.cost:.0%}")
            for name, each in report.figures.items()
        ]
        print_rows(
            (f"On {report.num_tried_on:,} later requests, by {report.metric}", "quality", "cost"), rows
        )
    if report.number:
        typer.echo(f"Promoted router {report.number}: {report.reason}. Replicas switch to it within seconds.")
    else:
        typer.echo(
            f"{'It would be promoted' if report.promote else 'Nothing was promoted'}: {report.reason}."
        )


def _roll_back(database: "Database") -> None:
    from modi.errors import InputError
    from modi.server.store import routers

    if (promotion := database.call(routers.in_service)) is None:
        raise InputError("no learned router is in service, so there is nothing to roll back")
    database.call(routers.roll_back, promotion.number)
    earlier = database.call(routers.in_service)
    now = f"router {earlier.number}" if earlier else "the pool file's router, or to none"
    typer.echo(f"Rolled router {promotion.number} back. Replicas return to {now} within seconds.")


def _print_history(database: "Database") -> None:
    import json

    from modi.server.store import routers

    serving, rows = database.call(routers.in_service), []
    for each in database.call(routers.history):
        new = json.loads(each.report)["figures"]["new"]
        state = "in service" if each == serving else "rolled back" if each.rolled_back_at else "replaced"
        promoted = f"{datetime.fromtimestamp(each.promoted_at, UTC):%Y-%m-%d %H:%M}"
        rows.append((each.number, promoted, f"{100 * new['quality']:.1f}", f"{new['cost']:.0%}", state))
    print_rows(("router", "promoted (UTC)", "quality", "cost", "state"), rows)
