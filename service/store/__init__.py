"""The data directory: an SQLite database, and files named by their content."""

from contextlib import ExitStack
from pathlib import Path

from filelock import FileLock, Timeout

from ..errors import StorageError
from .database import Database
from .failures import storage_errors
from .files import FileStore
from .futures import FutureTable
from .versions import VersionTable


class Store:
    def __init__(self, directory: Path) -> None:
        with ExitStack() as opened, storage_errors(f"open {directory}"):
            directory.mkdir(parents=True, exist_ok=True)
            opened.callback(_lock(directory).release)
            database = Database(directory / "jitserve.db")
            opened.callback(database.close)
            self.files = FileStore(directory)
            self.versions = VersionTable(database)
            self.futures = FutureTable(database)
            self._opened = opened.pop_all()

    def close(self) -> None:
        """Commits what is waiting, and lets another server have the directory."""
        self._opened.close()


def _lock(directory: Path) -> FileLock:
    """The system releases this lock when the process dies, however it dies."""
    lock = FileLock(directory / "lock", thread_local=False)
    try:
        lock.acquire(blocking=False)
    except Timeout:
        raise StorageError(
            f"the data directory {directory} is in use by another server; choose another --data-dir"
        ) from None
    return lock
