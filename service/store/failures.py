"""The boundary at which the errors of SQLite and the file system become ours."""

import shutil
import sqlite3
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from ..errors import StorageError


def is_disk_trouble(error: Exception) -> bool:
    """On a full disk SQLite reports any of these, depending on which file it was growing."""
    name = getattr(error, "sqlite_errorname", "")
    return name.startswith(("SQLITE_FULL", "SQLITE_IOERR", "SQLITE_CANTOPEN"))


@contextmanager
def storage_errors(action: str, directory: Path | None = None) -> Iterator[None]:
    try:
        yield
    except (OSError, OverflowError, sqlite3.Error) as error:
        reason = getattr(error, "strerror", None) or str(error)
        if directory and is_disk_trouble(error):
            free = shutil.disk_usage(directory).free
            reason += f"; the disk may be full or over its quota ({free} bytes are free)"
        raise StorageError(f"cannot {action}: {reason}") from error
