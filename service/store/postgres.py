"""The database of several fronts. Statements run on threads, each with a connection of its own."""

import asyncio
import itertools
import logging
import re
import threading
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from functools import lru_cache
from typing import Any, Self

import psycopg
from psycopg.conninfo import conninfo_to_dict, make_conninfo

from ..errors import DatabaseAwayError, StorageError
from ..logs import log
from .database import Rows
from .migrations import POSTGRES_MIGRATIONS, check_format

_DIALECT = {
    "blob": "bytea",
    "now": "CAST(extract(epoch FROM clock_timestamp()) AS float8)",
    "skip_locked": "FOR UPDATE SKIP LOCKED",
}
# The URL overrides these. Without them, a peer that vanishes is missed for hours.
_DEFAULTS = {
    "application_name": "jitserve",
    "connect_timeout": 3,
    "keepalives_idle": 5,
    "keepalives_interval": 2,
    "tcp_user_timeout": 15_000,
}
_CHANNEL = "jitserve"
_CONNECTIONS = 4  # beside the one that listens
_RECONNECT_SECONDS = 0.25
_WORDS_A_NOTICE = 128  # A notice holds up to 8000 bytes.
_SLOWEST_BYTES_PER_SECOND = 5 << 20


class Postgres:
    """Once a statement finds the database away, others fail at once until the listener is back."""

    is_shared = True

    def __init__(self, url: str, patience_seconds: float) -> None:
        self.listeners: dict[str, Callable[[str], object]] = {}
        try:
            self._address = make_conninfo("", **(_DEFAULTS | conninfo_to_dict(url)))  # type: ignore[arg-type]
        except psycopg.Error:  # Its message may quote the password.
            raise StorageError("--database-url is not a valid postgresql:// URL") from None
        self._patience_seconds = patience_seconds
        self._threads = ThreadPoolExecutor(_CONNECTIONS, "jitserve-store")
        self._connections: dict[int, tuple[int, psycopg.Connection[Any]]] = {}  # by thread
        self._outages = 0  # A connection from before the last is not trusted.
        self._absence: str | None = None  # why the database is away
        self._listening: asyncio.Task[None] | None = None
        self._unsent: list[str] = []
        self._announcing: asyncio.Task[None] | None = None

    async def open(self) -> Self:
        try:
            await asyncio.to_thread(self._migrate)
            self._listening = asyncio.create_task(self._listen(await self._connect_listener()))
        except psycopg.Error as error:
            raise StorageError(f"cannot open the database: {_first_line(error)}") from error
        return self

    async def read(self, query: str, *parameters: Any) -> Rows:
        return await self._execute(query, parameters, 0)

    def read_blocking(self, query: str, *parameters: Any) -> Rows:
        assert self._listening
        loop = self._listening.get_loop()
        return asyncio.run_coroutine_threadsafe(self.read(query, *parameters), loop).result()

    async def read_payload(self, future_id: str, size: int) -> bytes | None:
        query = "SELECT payload FROM futures WHERE id = ? AND length(payload) = ?"
        rows = await self._execute(query, (future_id, size), size)
        return rows[0][0] if rows else None

    async def write(self, statement: str, *parameters: Any, is_vital: bool = False) -> Rows:
        size = sum(len(each) for each in parameters if type(each) is bytes)
        return await self._execute(statement, parameters, size)

    def announce(self, topic: str, word: str = "") -> None:
        self._unsent.append(f"{topic}:{word}")
        if self._announcing is None or self._announcing.done():
            self._announcing = asyncio.create_task(self._send_announcements())

    async def close(self) -> None:
        if self._announcing:
            await self._announcing
        if self._listening:
            self._listening.cancel()
            await asyncio.wait([self._listening])
        if self._absence is None:
            await asyncio.to_thread(self._threads.shutdown)
            for _, connection in self._connections.values():
                connection.close()
        self._threads.shutdown(wait=False, cancel_futures=True)

    async def _execute(self, statement: str, parameters: tuple[Any, ...], size: int) -> Rows:
        if self._absence is None:
            loop, outages = asyncio.get_running_loop(), self._outages
            try:
                async with asyncio.timeout(
                    self._patience_seconds + size / _SLOWEST_BYTES_PER_SECOND
                ):
                    return await loop.run_in_executor(
                        self._threads, self._run, statement, parameters
                    )
            except (TimeoutError, DatabaseAwayError) as error:
                reason = str(error) or "it does not answer"
                if outages == self._outages:
                    self._note_absence(reason)
        else:
            reason = self._absence
        raise DatabaseAwayError(f"the database is away: {reason}")

    def _run(self, statement: str, parameters: tuple[Any, ...]) -> Rows:
        connection = None
        try:
            connection = self._own_connection()
            cursor = psycopg.RawCursor(connection).execute(
                _in_dialect(statement), parameters, binary=True
            )
            return cursor.fetchall() if cursor.rownumber is not None else []
        except psycopg.Error as error:
            # After a failover, the old address may lead to a standby.
            is_standby = isinstance(error, psycopg.errors.ReadOnlySqlTransaction)
            if connection is None or connection.closed or is_standby:
                raise DatabaseAwayError(_first_line(error)) from error
            raise StorageError(f"the database refused: {_first_line(error)}") from error

    def _own_connection(self) -> psycopg.Connection[Any]:
        thread, outages = threading.get_ident(), self._outages
        made_after, connection = self._connections.get(thread, (-1, None))
        if connection is None or connection.closed or made_after != outages:
            if connection:
                connection.close()
            connection = psycopg.connect(self._address, autocommit=True)
            self._connections[thread] = outages, connection
        return connection

    def _migrate(self) -> None:
        """One transaction, and one front at a time."""
        with psycopg.connect(self._address) as connection:
            connection.execute("SELECT pg_advisory_xact_lock(hashtext('jitserve'))")
            connection.execute("CREATE TABLE IF NOT EXISTS format (version integer NOT NULL)")
            [(found,)] = connection.execute("SELECT coalesce(max(version), 0) FROM format")
            check_format("the database", found, len(POSTGRES_MIGRATIONS))
            for version, script in enumerate(POSTGRES_MIGRATIONS[found:], start=found + 1):
                connection.execute(script)
                connection.execute("INSERT INTO format VALUES (%s)", [version])

    async def _connect_listener(self) -> psycopg.AsyncConnection[Any]:
        connection = await psycopg.AsyncConnection.connect(self._address, autocommit=True)
        try:
            await connection.execute(f"LISTEN {_CHANNEL}")
        except BaseException:
            await connection.close()
            raise
        return connection

    async def _listen(self, connection: psycopg.AsyncConnection[Any]) -> None:
        try:
            async for notice in connection.notifies():
                for topic, _, word in (each.partition(":") for each in notice.payload.split()):
                    if listener := self.listeners.get(topic):
                        listener(word)
        except psycopg.Error as error:
            self._note_absence(_first_line(error))
        finally:
            await connection.close()

    def _note_absence(self, reason: str) -> None:
        if self._absence is None:
            log("database away", logging.ERROR, reason=reason)
            self._absence, self._outages = reason, self._outages + 1
            if self._listening and self._listening is not asyncio.current_task():
                self._listening.cancel()
            self._listening = asyncio.create_task(self._listen_again())

    async def _listen_again(self) -> None:
        while True:
            try:
                connection = await self._connect_listener()
            except psycopg.Error:
                await asyncio.sleep(_RECONNECT_SECONDS)
            else:
                log("database back")
                self._absence = None
                return await self._listen(connection)

    async def _send_announcements(self) -> None:
        while self._unsent:
            words, self._unsent = self._unsent[:_WORDS_A_NOTICE], self._unsent[_WORDS_A_NOTICE:]
            with suppress(StorageError):
                await self.write("SELECT pg_notify(?, ?)", _CHANNEL, " ".join(words))


@lru_cache(1024)
def _in_dialect(statement: str) -> bytes:
    numbers = itertools.count(1)
    return re.sub(r"\?", lambda _: f"${next(numbers)}", statement.format_map(_DIALECT)).encode()


def _first_line(error: Exception) -> str:
    return str(error).partition("\n")[0]
