"""The boundary at which the errors of SQLite and the file system become ours."""

import sqlite3
from collections.abc import Iterator
from contextlib import contextmanager

from ..errors import StorageError


@contextmanager
def storage_errors(action: str) -> Iterator[None]:
    try:
        yield
    except (OSError, OverflowError, sqlite3.Error) as error:
        reason = getattr(error, "strerror", None) or str(error)
        raise StorageError(f"cannot {action}: {reason}") from error
