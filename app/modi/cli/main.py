"""The `modi` command."""

import sys
from typing import Annotated

import typer

from modi import __version__
from modi.cli import ask, bench, collect, learn, score, serve, train, tune, usage, workers
from modi.cli.common import echo
from modi.cli.eval import app as eval_app
from modi.errors import ModiError

app = typer.Typer(
    name="modi",
    no_args_is_help=True,
    add_completion=False,
    rich_markup_mode=None,
    pretty_exceptions_enable=False,
    context_settings={"help_option_names": ["-h", "--help"]},
)
_SERVING = serve.serve, ask.ask, workers.init, workers.check
_TRAINING = tune.tune, collect.collect, score.score, train.train, bench.bench
for command in (*_SERVING, *_TRAINING, usage.usage, learn.learn):
    app.command()(command)
app.add_typer(eval_app, name="eval")


def _print_version(asked: bool) -> None:
    if asked:
        echo(f"modi {__version__}")
        raise typer.Exit


@app.callback()
def _options(
    version: Annotated[
        bool, typer.Option("--version", callback=_print_version, is_eager=True, help="Print the version.")
    ] = False,
) -> None:
    """The best answer a pool of open language models can give within a hard budget."""


def main(command: typer.Typer = app) -> None:
    try:
        command()
        return
    except OSError as error:
        message = f"{error.filename}: {error.strerror}" if error.filename else str(error)
    except ModiError as error:
        message = error.message
    echo(f"error: {message}", err=True)
    sys.exit(1)
