"""The database of a single server. One thread writes to it and another reads."""

import asyncio
import os
import sqlite3
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, suppress
from pathlib import Path
from typing import Any

from ..errors import StorageError
from .database import Rows
from .failures import is_disk_trouble, storage_errors
from .migrations import format_of, migrate

DATABASE_FILE = "jitserve.db"

_DIALECT = {"blob": "BLOB", "now": "((julianday('now') - 2440587.5) * 86400)", "skip_locked": ""}
_RESERVE_BYTES = 1 << 20


class Sqlite:
    """Keeps a file in reserve, and gives its room to a start or a vital write on a full disk."""

    is_shared = False

    def __init__(self, directory: Path, has_files: bool = False) -> None:
        self.listeners: dict[str, Callable[[str], object]] = {}
        self._directory, self._path = directory, directory / DATABASE_FILE
        self._reserve = directory / "reserve"
        self._has_reserve = False
        try:
            self._writer = self._open(has_files)
        except sqlite3.Error as error:
            if not is_disk_trouble(error):
                raise
            self._reserve.unlink(missing_ok=True)
            self._writer = self._open(has_files)
        self._reader = self._connect()
        self._writing = ThreadPoolExecutor(1, "jitserve-store-writer")
        self._reading = ThreadPoolExecutor(1, "jitserve-store-reader")
        with suppress(OSError):
            self._keep_reserve()

    async def read(self, query: str, *parameters: Any) -> Rows:
        loop = asyncio.get_running_loop()
        with storage_errors("read the data directory"):
            return await loop.run_in_executor(self._reading, _run, self._reader, query, parameters)

    def read_blocking(self, query: str, *parameters: Any) -> Rows:
        with storage_errors("read the data directory"), closing(self._connect()) as connection:
            return _run(connection, query, parameters)

    async def read_payload(self, future_id: str, size: int) -> bytes | None:
        with storage_errors("read the data directory"):
            return await asyncio.to_thread(self._read_payload, future_id, size)

    async def write(self, statement: str, *parameters: Any, is_vital: bool = False) -> Rows:
        loop, write = asyncio.get_running_loop(), self._write_vital if is_vital else self._write
        with storage_errors("write to the data directory", self._directory):
            return await loop.run_in_executor(self._writing, write, statement, parameters)

    def announce(self, topic: str, word: str = "") -> None:
        """There are no other fronts."""

    async def close(self) -> None:
        for thread, connection in ((self._reading, self._reader), (self._writing, self._writer)):
            thread.shutdown()
            connection.close()

    def _connect(self) -> sqlite3.Connection:
        return sqlite3.connect(self._path, isolation_level=None, check_same_thread=False)

    def _open(self, has_files: bool) -> sqlite3.Connection:
        # Before SQLite sees it, since it would discard a log that has no database.
        if has_files and not (self._path.exists() and self._path.stat().st_size):
            raise self._lost()
        connection = self._connect()
        try:
            if has_files and not format_of(connection):
                raise self._lost()
            connection.executescript(
                "PRAGMA journal_mode = WAL; PRAGMA synchronous = FULL; PRAGMA temp_store = MEMORY"
            )
            migrate(connection)
        except BaseException:
            connection.close()
            raise
        return connection

    def _lost(self) -> StorageError:
        return StorageError(
            f"{self._path} is missing or empty, but {self._directory / 'files'} holds stored "
            "modules, which are left as they are. Restore the database from a backup; or move "
            "that folder away to start afresh, and upload its files again"
        )

    def _read_payload(self, future_id: str, size: int) -> bytes | None:
        """Unlike a query, a blob is read without holding the GIL."""
        find = "SELECT rowid FROM futures WHERE id = ? AND length(payload) = ?"
        with closing(self._connect()) as connection:
            connection.execute("BEGIN")
            for (row,) in _run(connection, find, (future_id, size)):
                with connection.blobopen("futures", "payload", row, readonly=True) as blob:
                    return blob.read()
        return None

    def _write(self, statement: str, parameters: tuple[Any, ...]) -> Rows:
        self._keep_reserve()
        return _run(self._writer, statement, parameters)

    def _write_vital(self, statement: str, parameters: tuple[Any, ...]) -> Rows:
        try:
            return _run(self._writer, statement, parameters)
        except sqlite3.Error as error:
            if not is_disk_trouble(error):
                raise
        self._reserve.unlink(missing_ok=True)
        self._has_reserve = False
        with suppress(sqlite3.Error):
            return _run(self._writer, statement, parameters)
        self._writer.execute("PRAGMA wal_checkpoint(RESTART)")  # The log can then be written over.
        return _run(self._writer, statement, parameters)

    def _keep_reserve(self) -> None:
        if self._has_reserve:
            return
        try:
            if not self._reserve.exists() or self._reserve.stat().st_size < _RESERVE_BYTES:
                self._reserve.write_bytes(os.urandom(_RESERVE_BYTES))  # Zeros might compress.
        except OSError:
            self._reserve.unlink(missing_ok=True)
            raise
        self._has_reserve = True


def _run(connection: sqlite3.Connection, statement: str, parameters: tuple[Any, ...]) -> Rows:
    return connection.execute(statement.format_map(_DIALECT), parameters).fetchall()
