"""The servers that share a database. One that stops renewing its lease counts as dead."""

import asyncio
import logging
import secrets
import time
from collections.abc import AsyncIterator, Callable, Iterator
from contextlib import asynccontextmanager, contextmanager, suppress

from ..errors import StorageError
from ..logs import log
from ..settings import Settings
from .database import Database

ID_LENGTH = 16

_RENEWALS_PER_LEASE = 5


class Fronts:
    def __init__(self, database: Database, settings: Settings) -> None:
        self.own_id = secrets.token_hex(ID_LENGTH // 2)
        self.others: set[str] = set()  # as last seen
        self.announce = database.announce
        self._database = database
        self._lease_seconds = settings.front_lease_seconds

    @asynccontextmanager
    async def joined(self) -> AsyncIterator[None]:
        if not self._database.is_shared:
            yield
            return
        await self._renew()
        self.announce("fronts")
        changed = asyncio.Event()
        self._database.listeners["fronts"] = lambda _: changed.set()
        renewing = asyncio.create_task(self._keep_renewing(changed))
        try:
            yield
        finally:
            renewing.cancel()
            await asyncio.wait([renewing])
            with suppress(StorageError):  # Then the lease runs out instead.
                await self._database.write("DELETE FROM fronts WHERE id = ?", self.own_id)

    @contextmanager
    def subscribed(self, topic: str, hear: Callable[[str], object]) -> Iterator[None]:
        self._database.listeners[topic] = hear
        try:
            yield
        finally:
            del self._database.listeners[topic]

    async def look(self) -> set[str]:
        """The other fronts that are alive now."""
        rows = await self._database.read("SELECT id FROM fronts WHERE id != ?", self.own_id)
        self.others = {front for (front,) in rows}
        return self.others

    async def _renew(self) -> None:
        insert = "INSERT INTO fronts VALUES (?, {now} + ?)"
        statement = f"{insert} ON CONFLICT (id) DO UPDATE SET expires = excluded.expires"
        await self._database.write(statement, self.own_id, self._lease_seconds)
        await self.look()

    async def _keep_renewing(self, changed: asyncio.Event) -> None:
        """After an outage every lease has run out, so the others get a lease's time to return."""
        in_touch_since = renewed = time.monotonic()
        while True:
            with suppress(TimeoutError):
                async with asyncio.timeout(self._lease_seconds / _RENEWALS_PER_LEASE):
                    await changed.wait()
            changed.clear()
            with suppress(StorageError):
                await self._renew()
                if time.monotonic() - renewed > self._lease_seconds / 2:
                    in_touch_since = time.monotonic()
                renewed = time.monotonic()
                if self.others and renewed - in_touch_since > self._lease_seconds:
                    await self._remove_expired()

    async def _remove_expired(self) -> None:
        statement = "DELETE FROM fronts WHERE expires < {now} RETURNING id"
        for (front,) in await self._database.write(statement):
            self.others.discard(front)
            log("front lost", logging.WARNING, front=front)
