"""A copy of a data directory, which may be taken while its server runs."""

import os
import shutil
import sqlite3
from contextlib import closing
from pathlib import Path

from ..errors import DamagedFileError, StorageError
from .failures import storage_errors
from .files import check_file, sync_directory
from .migrations import migrate
from .modules import ModuleRecord
from .sqlite import DATABASE_FILE

_ATTEMPTS = 5


def back_up(directory: Path, target: Path) -> None:
    """The copy is a data directory. Its database comes last, so no server starts on half of it."""
    with storage_errors(f"back {directory} up to {target}"):
        if target.exists() and any(target.iterdir()):
            raise StorageError(f"{target} is not empty; choose a new folder for each backup")
        _check_has_database(directory)
        (target / "files").mkdir(parents=True)
        snapshot = target / f"{DATABASE_FILE}.partial"
        for attempts_left in reversed(range(_ATTEMPTS)):
            digests = copy_database(directory, snapshot)
            missing = [each for each in digests if not _copy_file(directory, target, each)]
            if not missing:  # Otherwise a version was deleted meanwhile.
                break
            if not attempts_left:
                raise DamagedFileError(f"the stored file {missing[0]} is missing")
        for file in (target / "files").iterdir():
            if file.name not in digests:
                file.unlink()
        sync_directory(target / "files")
        snapshot.replace(target / DATABASE_FILE)
        sync_directory(target)


def copy_database(directory: Path, target: Path) -> set[str]:
    """As it is at one moment, in the present format. Returns the files that it refers to."""
    _check_has_database(directory)
    with (
        closing(sqlite3.connect(directory / DATABASE_FILE)) as original,
        closing(sqlite3.connect(target)) as copy,
    ):
        original.backup(copy)
        copy.execute("PRAGMA journal_mode = DELETE")
        migrate(copy)
        rows = copy.execute("SELECT details FROM modules").fetchall()
    modules = [ModuleRecord.model_validate_json(details) for (details,) in rows]
    return {digest for each in modules for version in each.versions for digest in version.digests}


def _check_has_database(directory: Path) -> None:
    database = directory / DATABASE_FILE
    if not (database.is_file() and database.stat().st_size):
        raise StorageError(f"{directory} is no data directory: {DATABASE_FILE} is missing or empty")


def _copy_file(directory: Path, target: Path, digest: str) -> bool:
    copy = target / "files" / digest
    if not copy.exists():
        try:
            shutil.copyfile(directory / "files" / digest, copy)
        except FileNotFoundError:
            return False
        check_file(copy, digest)
        with copy.open("rb+") as file:
            os.fsync(file)
    return True
