"""What outlives a server: a database, and files named by their content.

One server keeps both in its data directory. Several fronts share PostgreSQL and a folder or a
bucket, and their data directories hold only copies of files.
"""

import asyncio
from collections.abc import AsyncIterator
from contextlib import AsyncExitStack, asynccontextmanager
from pathlib import Path

from filelock import FileLock, Timeout

from ..errors import StorageError
from ..extras import needs_extra
from ..settings import Settings
from .buckets import bucket_at
from .database import Database
from .failures import storage_errors
from .files import FileStore
from .fronts import Fronts
from .futures import FutureTable
from .modules import ModuleTable
from .sequences import SequenceTable
from .shared_files import SharedFiles
from .sqlite import Sqlite


class Store:
    def __init__(self, database: Database, files: FileStore, settings: Settings) -> None:
        self.is_shared = database.is_shared
        self.files = files
        self.fronts = Fronts(database, settings)
        self.modules = ModuleTable(database)
        self.sequences = SequenceTable(database, self.fronts)
        self.futures = FutureTable(database, self.fronts.own_id, settings.max_attempts)


@asynccontextmanager
async def open_store(settings: Settings) -> AsyncIterator[Store]:
    directory = settings.data_dir
    async with AsyncExitStack() as opened:
        with storage_errors(f"open {directory}", directory):
            directory.mkdir(parents=True, exist_ok=True)
            opened.callback(lock_directory(directory).release)
            database, files = await _connect(settings)
        opened.push_async_callback(database.close)
        store = Store(database, files, settings)
        await opened.enter_async_context(store.fronts.joined())
        yield store


async def open_postgres(settings: Settings) -> Database:
    with needs_extra("postgres"):
        from .postgres import Postgres

    assert settings.database_url
    return await Postgres(settings.database_url, settings.database_timeout_seconds).open()


async def _connect(settings: Settings) -> tuple[Database, FileStore]:
    if not settings.files_url:
        files = FileStore(settings.data_dir)
        return Sqlite(settings.data_dir, has_files=not files.is_empty), files
    bucket = await asyncio.to_thread(bucket_at, settings.files_url)
    await asyncio.to_thread(bucket.check)
    files = SharedFiles(settings.data_dir, bucket)
    return await open_postgres(settings), files


def lock_directory(directory: Path) -> FileLock:
    """The system releases this lock when the process dies, however it dies."""
    lock = FileLock(directory / "lock", thread_local=False)
    try:
        lock.acquire(blocking=False)
    except Timeout:
        raise StorageError(
            f"the data directory {directory} is in use by another server; choose another --data-dir"
        ) from None
    return lock
