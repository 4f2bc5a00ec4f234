"""SQLite with group commit: writes that arrive during one sync to disk share the next."""

import asyncio
import sqlite3
import threading
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from queue import SimpleQueue
from typing import Any

from ..errors import StorageError
from .failures import storage_errors
from .migrations import migrate

Statement = tuple[str, tuple[Any, ...]]


@dataclass
class _Write:
    statements: tuple[Statement, ...]
    committed: asyncio.Future[int]
    changed_rows: int = 0
    error: StorageError | None = None


class Database:
    """Reads are lookups by index and happen on the event loop. One thread does all writing."""

    def __init__(self, path: Path) -> None:
        self._loop = asyncio.get_running_loop()
        self._writer = sqlite3.connect(path, check_same_thread=False)
        self._writer.executescript("PRAGMA journal_mode = WAL; PRAGMA synchronous = FULL;")
        migrate(self._writer)
        self._reader = sqlite3.connect(path, check_same_thread=False)
        self._waiting: SimpleQueue[_Write | None] = SimpleQueue()
        self._thread = threading.Thread(target=self._serve, name="jitserve-store", daemon=True)
        self._thread.start()

    def read(self, query: str, *parameters: Any) -> list[Any]:
        with storage_errors("read the data directory"):
            return self._reader.execute(query, parameters).fetchall()

    def write(self, *statements: Statement) -> asyncio.Future[int]:
        """Apply all statements or none. Once they are on disk, gives the count of changed rows."""
        write = _Write(statements, self._loop.create_future())
        self._waiting.put(write)
        return write.committed

    def close(self) -> None:
        self._waiting.put(None)
        self._thread.join()
        self._reader.close()
        self._writer.close()

    def _serve(self) -> None:
        is_open = True
        while is_open:
            arrived = [self._waiting.get()]
            arrived += [self._waiting.get() for _ in range(self._waiting.qsize())]
            is_open = None not in arrived
            group = [write for write in arrived if write]
            self._commit(group)
            with suppress(RuntimeError):  # The loop has closed, so nobody waits.
                self._loop.call_soon_threadsafe(_report, group)
            del arrived, group  # Payloads can be large, and the next write far off.

    def _commit(self, group: list[_Write]) -> None:
        try:
            with storage_errors("write to the data directory"), self._writer:
                for write in group:
                    cursors = [self._writer.execute(*statement) for statement in write.statements]
                    write.changed_rows = sum(cursor.rowcount for cursor in cursors)
        except StorageError as error:
            if len(group) == 1:
                group[0].error = error
                return
            for write in group:  # One write that does not fit must not fail the others.
                self._commit([write])


def _report(group: list[_Write]) -> None:
    for write in group:
        if write.committed.cancelled():
            continue
        if write.error:
            write.committed.set_exception(write.error)
        else:
            write.committed.set_result(write.changed_rows)
