"""What several commands share: options, messages, tables and progress bars.

Text from users and models is never read as markup, or as a command to the terminal.
"""

import re
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from modi.runtime.progress import Reporter

if TYPE_CHECKING:
    from rich.progress import Progress

    from modi.core.cost import Cost

_CONFIG_HELP = "The pool file. Default: the starter pool."
ConfigOption = Annotated[Path | None, typer.Option("--config", "-c", envvar="MODI_CONFIG", help=_CONFIG_HELP)]
_CONTROL_CHARACTERS = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f]")


def printable(text: str) -> str:
    """The text without the control characters by which a model's answer could command a terminal."""
    return _CONTROL_CHARACTERS.sub("", text)


def echo(text: str = "", err: bool = False) -> None:
    typer.echo(printable(text), err=err)


def warn(*messages: str) -> None:
    for message in messages:
        echo(f"warning: {message}", err=True)


def flops_text(flops: float) -> str:
    for size, prefix in ((1e18, "E"), (1e15, "P"), (1e12, "T"), (1e9, "G")):
        if flops >= size * 0.9995:
            return f"{flops / size:.3g} {prefix}FLOPs"
    return f"{flops / 1e6:.3g} MFLOPs" if flops else "0"


class _BarReporter(Reporter):
    def __init__(self, bars: "Progress") -> None:
        self._bars = bars

    def task(self, label: str, total: int) -> Callable[[int], None]:
        return partial(self._bars.advance, self._bars.add_task(printable(label), total=total))

    def note(self, message: str) -> None:
        self._bars.console.print(printable(message), soft_wrap=True)


@contextmanager
def show_progress() -> Iterator[Reporter]:
    from rich.console import Console
    from rich.progress import BarColumn, MofNCompleteColumn, Progress, TextColumn, TimeRemainingColumn

    console = Console(stderr=True, markup=False, highlight=False, emoji=False)
    label = TextColumn("{task.description}", markup=False)
    remaining = TimeRemainingColumn(elapsed_when_finished=True)
    with Progress(label, BarColumn(), MofNCompleteColumn(), remaining, console=console) as bars:
        yield _BarReporter(bars)


def print_rows(header: Sequence[str], rows: Sequence[Sequence[object]]) -> None:
    """Print a table, with the first column aligned to the left and the others to the right."""
    lines = [[printable(str(cell)) for cell in row] for row in [header, *rows]]
    widths = [max(map(len, column)) for column in zip(*lines, strict=True)]
    for name, *cells in lines:
        typer.echo("  ".join([name.ljust(widths[0]), *map(str.rjust, cells, widths[1:])]))


def cost_text(cost: "Cost") -> str:
    dollars = f"{cost.usd:,.2f}" if cost.usd >= 1 else f"{cost.usd:.2g}"
    # A priced model may have no known size.
    parts = [flops_text(cost.flops) if cost.flops else "", f"${dollars}" if cost.usd else ""]
    return ", ".join(filter(None, parts)) or "0"
