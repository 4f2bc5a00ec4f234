"""Requests that wait before they reach the scheduler: for a processor, or for their session."""

import asyncio
from collections import Counter
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, nullcontext
from weakref import WeakValueDictionary

from ...service import Settings
from ...service.errors import OverloadedError


class Lobby:
    """Has the same bounds for each module as the scheduler's queues."""

    def __init__(self, settings: Settings) -> None:
        self._settings = settings
        self._requests: Counter[str] = Counter()
        self._bytes: Counter[str] = Counter()
        self._turns: WeakValueDictionary[str, asyncio.Lock] = WeakValueDictionary()

    @asynccontextmanager
    async def admit(self, module: str, size: int, session: str | None) -> AsyncIterator[None]:
        """The requests of one session enter one at a time, in the order they came."""
        self._check_room(module, size)
        self._requests[module] += 1
        self._bytes[module] += size
        try:
            turn = self._turns.setdefault(session, asyncio.Lock()) if session else nullcontext()
            async with turn:
                yield
        finally:
            self._requests[module] -= 1
            self._bytes[module] -= size

    def _check_room(self, module: str, size: int) -> None:
        settings = self._settings
        if self._requests[module] >= settings.max_queue_requests:
            limit = f"max_queue_requests={settings.max_queue_requests}"
        elif self._requests[module] and self._bytes[module] + size > settings.max_queue_bytes:
            limit = f"max_queue_bytes={settings.max_queue_bytes}"
        else:
            return
        raise OverloadedError(f"the queue of {module} is at its limit {limit}")
