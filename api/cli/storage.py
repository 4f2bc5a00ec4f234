"""The commands that copy a data directory."""

import asyncio
from pathlib import Path
from typing import Annotated

import typer

from ...service import Settings
from ...service.store.backups import back_up
from ...service.store.moving import copy_to_shared
from .flags import settings_from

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


def share(
    database_url: Annotated[
        str, typer.Option(envvar="JITSERVE_DATABASE_URL", help="As for serve.")
    ],
    files_url: Annotated[str, typer.Option(envvar="JITSERVE_FILES_URL", help="As for serve.")],
    data_dir: DataDirectory = _DEFAULT_DIRECTORY,
) -> None:
    """Copy a stopped server's modules and futures into the store that several fronts share."""
    flags = {"database_url": database_url, "files_url": files_url, "data_dir": data_dir}
    modules, futures = asyncio.run(copy_to_shared(settings_from(flags)))
    typer.echo(f"modules copied: {modules}, futures copied: {futures}")
