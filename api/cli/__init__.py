"""The `jitserve` command."""

import sys

import typer

from ...engine.errors import JitError
from .bench import bench
from .inputs import TAKES_NEGATIVE_NUMBERS
from .inspection import inspect
from .run import run
from .serve import serve
from .storage import backup, share

app = typer.Typer(
    add_completion=False,
    no_args_is_help=True,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,  # Rich's tables cut the longer flags short on 80 columns.
)
app.command()(serve)
app.command()(inspect)
app.command(context_settings=TAKES_NEGATIVE_NUMBERS)(run)
app.command(context_settings=TAKES_NEGATIVE_NUMBERS)(bench)
app.command()(backup)
app.command()(share)


@app.callback()
def _describe() -> None:
    """Run and serve TorchScript without torch."""


def main() -> None:
    try:
        app(prog_name="jitserve")
    except JitError as error:
        typer.echo(f"error: {error}", err=True)
        sys.exit(1)
