"""The `jitserve` command."""

import sys
from functools import partial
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
_taking_inputs = partial(app.command, context_settings=TAKES_NEGATIVE_NUMBERS)
app.command(short_help="Serve models over HTTP.")(serve)
app.command(short_help="Show a model's methods, inputs, weights and obstacles.")(inspect)
_taking_inputs()(run)
_taking_inputs(short_help="Measure a model's latency, or load a running server.")(bench)
_taking_inputs()(compare)
app.command()(backup)
app.command(short_help="Copy a data directory into a shared store.")(share)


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
