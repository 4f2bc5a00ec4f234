"""The `launcher` setting, and how `auto` learns which calls may run on the event loop."""

import time
from operator import attrgetter
from typing import Any

from ...engine import AsyncioLauncher, Launcher, Method, ThreadPoolLauncher
from ...engine.runtime.launchers import Task
from ..errors import InvalidRequestError
from ..operator_code import import_place
from ..values import outline
from .protocol import Call

# A trip to the pool and back costs about as much as a tiny call does.
TINY_SECONDS = 250e-6
_SLOW_SECONDS = 4 * TINY_SECONDS
_REMEMBERED_OUTLINES = 1024
_SLOW_CALLS_IN_A_ROW = 3  # One slow call more likely means that the process lost its CPU.


def create_launcher(name: str, threads: int) -> Launcher:
    if name in ("auto", "thread"):
        return ThreadPoolLauncher(threads)
    if name == "asyncio":
        return AsyncioLauncher()
    place, _, attribute = (f"{name}:launcher" if name.endswith(".py") else name).rpartition(":")
    if not place:
        raise InvalidRequestError(
            "the launcher must be auto, thread, asyncio, FILE.py[:FACTORY] or MODULE:FACTORY, "
            f"not {name!r}"
        )
    try:
        factory = attrgetter(attribute)(import_place(place))
    except Exception as error:  # The operator's code may raise anything.
        raise InvalidRequestError(f"cannot import the launcher {name}: {error}") from error
    launcher: Launcher = factory()
    return launcher


class TinyCalls:
    """The calls of one module, of methods whose cost follows from outlines, that proved tiny."""

    def __init__(self) -> None:
        self.known: set[int] = set()
        self._builds: set[Task] = set()
        self._slow_calls = 0

    @staticmethod
    def key_of(call: Call) -> int:
        """A hash, since an outline can hold a long string."""
        named = outline(call.kwargs) if call.kwargs else None
        return hash((call.method, named, *map(outline, call.args)))

    def forget(self) -> None:
        self.known = set()  # A measurement under way adds to the old set.

    def watching(self, compiler: Launcher) -> Launcher:
        """Each new plan is measured afresh, because its first call may compile machine code."""

        def build(task: Task) -> None:
            try:
                task()
            finally:
                self.forget()
                self._builds.discard(task)

        def launch(task: Task) -> None:
            self._builds.add(task)
            self.forget()
            compiler(lambda: build(task))

        return launch

    def measuring(self, launcher: Launcher, key: int) -> Launcher:
        """A launcher that notes whether the call was tiny."""

        def measure(task: Task) -> None:
            known, start = self.known, time.thread_time()  # Wall time includes waits for the GIL.
            task()
            if time.thread_time() - start < TINY_SECONDS and not self._builds:
                if len(known) >= _REMEMBERED_OUTLINES:
                    known.clear()
                known.add(key)

        return lambda task: launcher(lambda: measure(task))

    def run(self, key: int, method: Method, call: Call) -> Any:
        """Run a known call here. If such calls keep turning out slow, they are measured again."""
        start = time.perf_counter()
        try:
            return method(*call.args, **call.kwargs)
        finally:
            is_slow = time.perf_counter() - start > _SLOW_SECONDS
            self._slow_calls = self._slow_calls + 1 if is_slow else 0
            if self._slow_calls >= _SLOW_CALLS_IN_A_ROW:
                self.known.discard(key)
