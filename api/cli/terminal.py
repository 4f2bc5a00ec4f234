"""What the commands print. Results go to standard output, and all else to standard error.

Rich is imported on first use, since `jitserve serve` has no need of it.
"""

import io
import sys
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import typer

from ...engine.errors import ArgumentError, JitError, NotFoundError
from ...service.errors import Failure, InvalidRequestError
from ..wire.documents import JSON

FAILED, MISUSED = 1, 2  # exit codes

_MISUSES = (ArgumentError, NotFoundError, InvalidRequestError)
_PIPE_WIDTH = 10_000  # so that no row wraps on its way to grep


def printable(text: str) -> str:
    """A model's names and messages must not be able to send commands to the terminal."""
    return "".join(
        char if char.isprintable() or char in "\n\t" else ascii(char)[1:-1] for char in text
    )


def say(text: str = "", *, bold: bool = False, err: bool = False) -> None:
    typer.secho(printable(text), bold=bold or None, err=err)


class Messages(io.StringIO):
    """A stream that passes text on to standard error, made printable."""

    def write(self, text: str) -> int:
        return sys.stderr.write(printable(text))


def print_json(document: Any) -> None:
    typer.echo(JSON.encode(document))


def print_table(
    headings: Sequence[str], rows: Iterable[Sequence[str]], numeric: Collection[str] = ()
) -> None:
    from rich.console import Console
    from rich.table import Table
    from rich.text import Text

    table = Table(box=None, header_style="dim", padding=(0, 0, 0, 2))
    for heading in headings:
        table.add_column(
            heading, justify="right" if heading in numeric else "left", overflow="fold"
        )
    for row in rows:
        table.add_row(*(Text(printable(cell)) for cell in row))
    Console(width=None if sys.stdout.isatty() else _PIPE_WIDTH).print(table)


@contextmanager
def waiting(activity: str) -> Iterator[None]:
    """A spinner, if someone is watching."""
    if not sys.stderr.isatty():
        yield
        return
    from rich.console import Console
    from rich.progress import Progress, SpinnerColumn, TextColumn, TimeElapsedColumn

    columns = SpinnerColumn(), TextColumn("{task.description}", markup=False), TimeElapsedColumn()
    with Progress(
        *columns, console=Console(stderr=True), transient=True, redirect_stdout=False
    ) as spinner:
        spinner.add_task(printable(activity))
        yield


@contextmanager
def progress_bar(activity: str) -> Iterator[Callable[[float], None]]:
    """Gives a function that shows a fraction. No thread draws it, which would disturb timings."""
    from rich.console import Console
    from rich.progress import Progress

    console, is_hidden = Console(stderr=True), not sys.stderr.isatty()
    with Progress(
        console=console,
        transient=True,
        auto_refresh=False,
        disable=is_hidden,
        redirect_stdout=False,
    ) as bar:
        task = bar.add_task(activity, total=1)
        yield lambda fraction: bar.update(task, completed=fraction, refresh=True)


@contextmanager
def reporting_errors(as_json: bool) -> Iterator[None]:
    """Turns a failure into a message and an exit code, and for `--json` the HTTP API's error."""
    try:
        yield
    except JitError as error:
        say(f"error: {str(error).rstrip()}", err=True)
        for hint in getattr(error, "__notes__", ()):
            say(f"hint: {hint}", err=True)
        if as_json:
            fields = vars(Failure.of(error))
            print_json({"error": {name: value for name, value in fields.items() if value}})
        raise typer.Exit(MISUSED if isinstance(error, _MISUSES) else FAILED) from error


def format_seconds(seconds: float) -> str:
    if seconds < 1e-3:
        return f"{seconds * 1e6:.1f} us"
    return f"{seconds * 1e3:.2f} ms" if seconds < 1 else f"{seconds:.2f} s"
