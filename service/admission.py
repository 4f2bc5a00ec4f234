"""Who gets in. A request of any protocol holds one ticket, from its first byte to its last."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, nullcontext
from dataclasses import dataclass
from weakref import WeakValueDictionary

from ..engine.errors import RunCancelledError
from ..engine.limits import get_limits
from .errors import OverloadedError, ShuttingDownError
from .jobs import Target
from .settings import MEBIBYTE, Settings

SMALL_BYTES = 1 << 16  # Such a body or reply is never refused; `max_connections` bounds them.
_DEFAULT_BYTES_IN_FLIGHT = 512 * MEBIBYTE


@dataclass(slots=True)
class Backlog:
    """What waits for one module, or is in its processors."""

    jobs: int = 0
    bytes: int = 0
    stored_jobs: int = 0  # of those, the stored futures
    stored_bytes: int = 0


class Admission:
    def __init__(self, settings: Settings) -> None:
        self.backlogs: dict[str, Backlog] = {}  # of the modules that have one
        self.bytes_in_flight = 0
        self.is_starting = False  # Stored futures wait, since their processors may be yet to come.
        self.is_draining = False
        self.turns: WeakValueDictionary[str, asyncio.Lock] = WeakValueDictionary()  # by session
        self._settings = settings

    @property
    def max_bytes_in_flight(self) -> int:
        """By default there is room to decode them, too."""
        default = min(_DEFAULT_BYTES_IN_FLIGHT, get_limits().memory_bytes // 4)
        return self._settings.max_bytes_in_flight or default

    @property
    def is_crowded(self) -> bool:
        return 2 * self.bytes_in_flight > self.max_bytes_in_flight

    def check_open(self) -> None:
        if self.is_draining:
            raise ShuttingDownError("the server is shutting down")

    def check_room(self, module: str, size: int, is_stored: bool = False) -> None:
        backlog, settings = self.backlogs.get(module), self._settings
        if backlog is None:
            return
        most_jobs, most_bytes = settings.max_queue_requests, settings.max_queue_bytes
        if not is_stored:  # Futures that fill a queue do not shut waiting callers out.
            most_jobs += min(backlog.stored_jobs, most_jobs // 8)
            most_bytes += min(backlog.stored_bytes, most_bytes // 8)
        if backlog.jobs >= most_jobs:
            limit = f"max_queue_requests={settings.max_queue_requests}"
        elif backlog.bytes + size > most_bytes:
            limit = f"max_queue_bytes={settings.max_queue_bytes}"
        else:
            return
        raise OverloadedError(f"the queue of {module} is at its limit {limit}")

    def count(self, module: str, jobs: int, size: int, is_stored: bool = False) -> None:
        """Add to a module's backlog, or take from it with negative numbers."""
        backlog = self.backlogs.get(module) or self.backlogs.setdefault(module, Backlog())
        backlog.jobs += jobs
        backlog.bytes += size
        if is_stored:
            backlog.stored_jobs += jobs
            backlog.stored_bytes += size
        if not backlog.jobs:
            del self.backlogs[module]


class Ticket:
    """Close it when the reply has gone, or the caller has."""

    __slots__ = (
        "_admission",
        "bytes",
        "is_repeatable",
        "is_stored",
        "module",
        "priority",
        "target",
        "whole",
    )

    def __init__(self, admission: Admission, priority: int = 0) -> None:
        self._admission = admission
        self.priority = priority  # of its calls; 0 is the default
        self.bytes = 0
        self.target: Target | None = None  # whose metrics count a refusal
        self.module: str | None = None  # in whose backlog it has a place
        self.whole: Ticket | None = None  # if it is for a step
        self.is_stored = False  # as a future, whose calls no full queue may refuse
        self.is_repeatable = True

    def for_step(self) -> "Ticket":
        """For a part of the request that may run beside others. It holds no bytes of its own."""
        step = Ticket(self._admission, self.priority)
        step.module, step.whole = self.module, self.whole or self
        return step

    def note_effect(self) -> None:
        """The request has started a call that touches state."""
        (self.whole or self).is_repeatable = False

    def check_room(self, size: int) -> None:
        """A request must leave as much free as it takes, so smaller ones always find room."""
        if size > SMALL_BYTES:
            others = self._admission.bytes_in_flight - self.bytes
            limit = self._admission.max_bytes_in_flight
            if others + 2 * size > limit and others > limit // 16:
                raise OverloadedError(
                    f"requests and replies are at the limit max_bytes_in_flight={limit}"
                )

    def hold(self, size: int) -> None:
        """Count this many bytes as in memory for the request, in place of what it held before."""
        self._admission.bytes_in_flight += size - self.bytes
        self.bytes = size

    def take(self, size: int) -> None:
        self.check_room(size)
        self.hold(size)

    def take_for_reply(self, size: int) -> None:
        """A reply that cannot be had again by asking again is never dropped."""
        if self.is_repeatable:
            self.check_room(size)
        self.hold(size)

    @asynccontextmanager
    async def place(self, module: str, session: str | None = None) -> AsyncIterator[None]:
        """A place in the module's queue, for a request of several steps and all its calls.

        The requests of one session enter one at a time, in the order they came.
        """
        admission, size, outer = self._admission, self.bytes, self.module
        if outer is None:
            admission.check_open()
            admission.check_room(module, size)
            admission.count(module, 1, size)
            self.module = module
        try:
            turn = admission.turns.setdefault(session, asyncio.Lock()) if session else nullcontext()
            async with turn:
                yield
        finally:
            if outer is None:
                admission.count(module, -1, -size)
                self.module = None

    def close(self, error: BaseException | None = None) -> None:
        self.hold(0)
        if error and self.target and not isinstance(error, RunCancelledError):
            self.target.history.statistics.count_failure(error)
