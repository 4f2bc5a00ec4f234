"""The commands that copy a data directory."""

from pathlib import Path
from typing import Annotated

import typer

from ...service import Settings
from ...service.store.backups import back_up

DataDirectory = Annotated[
    Path, typer.Option(envvar="JITSERVE_DATA_DIR", help="The data directory to copy.")
]
_DEFAULT_DIRECTORY = Settings.model_fields["data_dir"].default


def backup(
    target: Annotated[Path, typer.Argument(metavar="FOLDER", help="A new or empty folder.")],
    data_dir: DataDirectory = _DEFAULT_DIRECTORY,
) -> None:
    """Copy a data directory, even while it is served. To restore it, serve the copy."""
    back_up(data_dir, target)
    typer.echo(f"{target} is a copy of {data_dir}")
