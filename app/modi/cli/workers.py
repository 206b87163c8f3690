"""`modi init` and `modi check`."""

import os
import textwrap
from pathlib import Path
from typing import Annotated

import typer

from modi.cli.common import ConfigOption, echo, printable

_FOOTER = """\
database: modi.db  # quotas and a record of every bill; remove it to store nothing
# autopilot: {}  # learns where cheaper models lose nothing; stores samples of prompts and answers
# router: ./router                       # written by `modi tune`
# default_target: {cost: 0.5}            # with a router: half of what the best model costs
# fuser: {url: "http://127.0.0.1:8001"}  # a running `modi-fuser`
"""


def init(
    urls: Annotated[list[str], typer.Argument(help="The base URLs of running workers or hosted providers.")],
    out: Annotated[Path, typer.Option("--out", "-o", help="The pool file to write.")] = Path("pool.yaml"),
    api_key_env: Annotated[
        str | None, typer.Option(help="The environment variable that holds the workers' key.")
    ] = None,
    model: Annotated[
        list[str] | None, typer.Option("--model", "-m", help="Take only this served model; repeat for more.")
    ] = None,
    provider: Annotated[
        str | None, typer.Option(help="The kind of server, where neither its address nor its list shows it.")
    ] = None,
    calls: Annotated[
        bool, typer.Option(help="Make six short calls to each model, to find out what it can do.")
    ] = True,
    autopilot: Annotated[
        bool, typer.Option("--autopilot", help="Turn autopilot on. It stores samples of prompts and answers.")
    ] = False,
    force: Annotated[bool, typer.Option("--force", help="Replace the file if it exists.")] = False,
) -> None:
    """Write a pool file from running workers."""
    import asyncio

    import yaml

    from modi.discover import discover
    from modi.errors import InputError

    if out.exists() and not force:
        raise InputError(f"{out} exists. Choose another --out, or pass --force to replace it.")
    api_key = os.environ.get(api_key_env) if api_key_env else None
    if api_key_env and not api_key:
        raise InputError(f"--api-key-env: the environment variable {api_key_env} is not set.")
    models = asyncio.run(discover(urls, api_key, model or (), calls, provider))
    text, key = "models:\n", f"  api_key: ${{{api_key_env}}}\n" if api_key_env else ""
    for entry, notes in models:
        # A name that a worker chose must not be read as a variable.
        lines = yaml.safe_dump([entry], sort_keys=False, allow_unicode=True).replace("${", "$${")
        text += textwrap.indent(lines + key + "".join(f"  # {note}\n" for note in notes), "  ")
    text += _FOOTER.replace("# autopilot", "autopilot") if autopilot else _FOOTER
    out.write_text(text, encoding="utf-8")
    echo(f"Wrote {out} with {', '.join(entry['name'] for entry, _ in models)}.")
    if unsized := [entry["name"] for entry, _ in models if not entry.keys() & {"params", "usd_per_million"}]:
        echo(f"Nothing tells the size or price of {', '.join(unsized)}: fill one in.")
    stores = "It stores a sample of prompts and answers in modi.db, for 30 days."
    offer = f"To lower the bill with no labels, take the # off `autopilot` in {out}."
    echo(f"{'Autopilot is on.' if autopilot else offer} {stores}")
    echo(f"Next: modi check --config {out}")


def check(config: ConfigOption = None) -> None:
    """Test a pool file against its workers, with a few short calls to each."""
    import asyncio

    from modi.check import examine
    from modi.pool import open_pool
    from modi.pool_file import load_config

    pool_config = load_config(config)
    colours = {"ok": "green", "warning": "yellow", "error": "red"}
    unloaded = [model.name for model in pool_config.models if model.background]

    async def report() -> bool:
        passed = True
        async with open_pool(pool_config, unloaded=unloaded) as pool:
            async for subject, findings in examine(pool):
                for level, message in findings:
                    typer.echo(typer.style(f"{level:8}", colours[level]) + printable(f"{subject}: {message}"))
                    passed &= level != "error"
        return passed

    if not asyncio.run(report()):
        raise typer.Exit(1)
