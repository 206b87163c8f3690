"""`modi usage`."""

from datetime import datetime
from typing import TYPE_CHECKING, Annotated, Any, Literal, get_args

import typer

from modi.cli.common import ConfigOption, echo, flops_text, print_rows

if TYPE_CHECKING:
    from modi.server.store.views import UsageReport

_DAY = ["%Y-%m-%d"]


def usage(
    config: ConfigOption = None,
    by: Annotated[
        list[str] | None,
        typer.Option(help="day, key, model, user or workload; several, with commas. Default: key."),
    ] = None,
    since: Annotated[
        datetime | None,
        typer.Option(formats=_DAY, help="The first day, in UTC. Default: the first of the month."),
    ] = None,
    until: Annotated[
        datetime | None, typer.Option(formats=_DAY, help="The last day. Default: today.")
    ] = None,
    key: Annotated[str | None, typer.Option(help="Only the key of this name.")] = None,
    user: Annotated[str | None, typer.Option(help="Only the requests with this `user`.")] = None,
    form: Annotated[
        Literal["table", "json", "csv"], typer.Option("--format", help="How to print it.")
    ] = "table",
) -> None:
    """Show what was spent and saved, from the pool file's database."""
    from modi.errors import InputError
    from modi.pool_file import load_config
    from modi.server.store.database import for_a_command
    from modi.server.store.records import usage_report
    from modi.server.store.views import Dimension, UsageFilter, dimensions

    names = dimensions(by or ["key"])
    if unknown := [name for name in names if name not in get_args(Dimension)]:
        raise InputError(f"--by: {unknown[0]!r} is not known; use {', '.join(get_args(Dimension))}")
    given: dict[str, Any] = {"since": since and since.date(), "until": until and until.date(), "by": names}
    asked = UsageFilter.model_construct(**given, key=key, user=user)
    with for_a_command(load_config(config)) as database:
        found = database.call(usage_report, asked)
    if form == "table":
        _print_table(found)
    elif form == "json":
        typer.echo(found.model_dump_json(indent=2))
    else:
        typer.echo(found.as_csv(), nl=False)


def _print_table(found: "UsageReport") -> None:
    def cells(sums: dict[str, Any]) -> list[str]:
        in_money = sums["usd"] or (found.total["usd"] and not sums["flops"])  # a model may have no price
        num_tokens = sums["prompt_tokens"] + sums["completion_tokens"]
        amounts = (sums["usd"], sums["saved_usd"]) if in_money else (sums["flops"], sums["saved_flops"])
        text_of = _dollars if in_money else flops_text
        texts = [("-" if each < 0 else "") + text_of(abs(each)) for each in amounts]
        return [f"{sums['requests']:,}", f"{sums['calls']:,}", f"{num_tokens:,}", *texts]

    rows = [
        [" ".join(", ".join(str(row[name] or "-") for name in found.by).split()), *cells(row)]
        for row in found.rows
    ]
    echo(f"From {found.since} to {found.until}, in UTC:")
    header = [", ".join(found.by), "requests", "calls", "tokens", "spent", "saved"]
    print_rows(header, [*rows, ["total", *cells(found.total)]])


def _dollars(amount: float) -> str:
    return f"${amount:,.2f}" if amount >= 1 or not amount else f"${amount:.{4 if amount >= 0.01 else 6}f}"
