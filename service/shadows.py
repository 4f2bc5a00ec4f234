"""Gives a module's shadow copies of calls, once they are answered and the server has room."""

import asyncio
import copy
import time
from dataclasses import dataclass, field
from functools import partial
from typing import Any

from ..engine.errors import JitError
from .catalog import Catalog
from .comparison import compare
from .errors import Failure
from .jobs import Target
from .runners.protocol import Arguments
from .scheduler import Scheduler
from .values import size_in_bytes
from .versions import Version

_MOST_COPIES = 32
_MOST_BYTES = 16 << 20  # of the arguments of all copies, and of one answer
_SMALL_BYTES = 1 << 16  # Larger answers are compared on a thread.


@dataclass
class Copy:
    shadow: Version
    method: str
    arguments: Arguments
    size: int
    accepted: float = field(default_factory=time.perf_counter)
    answer: Any = None
    live_seconds: float = 0.0


class Shadows:
    """One copy runs at a time, and never in the last free slot."""

    def __init__(self, catalog: Catalog, scheduler: Scheduler) -> None:
        self._modules = catalog.modules
        self._scheduler = scheduler
        self._answered: asyncio.Queue[Copy] = asyncio.Queue()
        self._copies = self._bytes = 0

    def copy(self, target: Target, arguments: Arguments) -> Copy | None:
        """Take it before the call starts, which may write to its arguments. Then `follow` it."""
        entry = self._modules.get(target.module)
        if entry is None or entry.record.shadow is None or target.touches_state:
            return None
        if target.version not in entry.shares:
            return None
        shadow, size = entry.versions[entry.record.shadow], size_in_bytes(arguments)
        is_full = self._copies >= _MOST_COPIES or self._bytes + size > _MOST_BYTES
        is_busy = target.lane.running >= target.lane.width or not self._scheduler.has_slot_to_spare
        if is_full or is_busy:
            shadow.shadow_report.shed += 1
            return None
        return Copy(shadow, target.method, copy.deepcopy(arguments), size)

    def follow(self, call: Copy, live: asyncio.Future[Any]) -> None:
        self._count(call, 1)
        if live.done():
            self._line_up(call, live)
        else:
            live.add_done_callback(partial(self._line_up, call))

    async def keep_going(self) -> None:
        while True:
            call = await self._answered.get()
            await asyncio.sleep(0.001)  # The live reply goes first.
            report = call.shadow.shadow_report
            try:
                await self._run(call)
            except (JitError, MemoryError, RecursionError) as error:
                report.failed += 1
                report.last_error = Failure.of(error).message
            finally:
                self._count(call, -1)

    def _count(self, call: Copy, sign: int) -> None:
        self._copies += sign
        self._bytes += sign * call.size
        call.shadow.usage.users += sign

    def _line_up(self, call: Copy, live: asyncio.Future[Any]) -> None:
        if live.cancelled() or live.exception():
            self._count(call, -1)
        elif size_in_bytes(live.result()) > _MOST_BYTES:
            call.shadow.shadow_report.shed += 1
            self._count(call, -1)
        else:
            call.live_seconds = time.perf_counter() - call.accepted
            call.answer = copy.deepcopy(live.result())  # A processor may write to it.
            self._answered.put_nowait(call)

    async def _run(self, call: Copy) -> None:
        report = call.shadow.shadow_report
        await call.shadow.load()
        target, started = call.shadow.target(call.method), time.perf_counter()
        running = self._scheduler.start_spare(target, call.arguments)
        if running:
            await asyncio.wait([running])
        if running is None or running.cancelled():
            report.shed += 1
            return
        answer, seconds = running.result(), time.perf_counter() - started
        if size_in_bytes(answer) > _SMALL_BYTES:
            difference = await asyncio.to_thread(compare, call.answer, answer)
        else:
            difference = compare(call.answer, answer)
        report.same += difference.is_same
        report.different += not difference.is_same
        report.max_difference = max(report.max_difference, difference.largest)
        report.live_seconds += call.live_seconds
        report.shadow_seconds += seconds
