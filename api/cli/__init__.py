"""The `jitserve` command."""

import sys
from importlib import metadata
from typing import Annotated

import typer

from .importing import without_collection

with without_collection():
    from ...engine.errors import JitError
    from .bench import bench
    from .compare import compare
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
app.command(context_settings=TAKES_NEGATIVE_NUMBERS)(compare)
app.command()(backup)
app.command()(share)


def _show_version(is_wanted: bool) -> None:
    if is_wanted:
        typer.echo(f"jitserve {metadata.version('jitserve')}")
        raise typer.Exit


@app.callback()
def _describe(
    version: Annotated[
        bool,
        typer.Option("--version", callback=_show_version, is_eager=True, help="Show the version."),
    ] = False,
) -> None:
    """Run and serve TorchScript and exported programs without torch."""


def main() -> None:
    try:
        app(prog_name="jitserve")
    except JitError as error:
        typer.echo(f"error: {error}", err=True)
        sys.exit(1)
