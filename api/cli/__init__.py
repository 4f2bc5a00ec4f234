"""The `jitserve` command."""

import sys

import typer

from ...engine.errors import JitError
from .serve import serve

app = typer.Typer(add_completion=False, no_args_is_help=True, pretty_exceptions_enable=False)
app.command()(serve)


@app.callback()
def _describe() -> None:
    """Run and serve TorchScript without torch."""


def main() -> None:
    try:
        app(prog_name="jitserve")
    except JitError as error:
        typer.echo(f"error: {error}", err=True)
        sys.exit(1)
