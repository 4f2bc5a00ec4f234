"""The `launcher` setting, and how `auto` learns which calls may run on the event loop."""

import pkgutil
import time
from collections.abc import Hashable
from typing import Any

from ...engine import AsyncioLauncher, Launcher, ThreadPoolLauncher
from ...engine.runtime.launchers import Task
from ..errors import InvalidRequestError

# A trip to the pool and back costs about as much as a tiny call does.
TINY_SECONDS = 250e-6
_REMEMBERED_OUTLINES = 1024
_SLOW_CALLS_IN_A_ROW = 3  # One slow call more likely means that the process lost its CPU.


def create_launcher(name: str, threads: int) -> Launcher:
    if name in ("auto", "thread"):
        return ThreadPoolLauncher(threads)
    if name == "asyncio":
        return AsyncioLauncher()
    if ":" not in name:
        raise InvalidRequestError(
            f"the launcher must be auto, thread, asyncio or module:factory, not {name!r}"
        )
    try:
        factory = pkgutil.resolve_name(name)
    except (ImportError, AttributeError, ValueError) as error:
        raise InvalidRequestError(f"cannot import the launcher {name}: {error}") from error
    launcher: Launcher = factory()
    return launcher


class TinyCalls:
    """The argument outlines for which one method, whose cost follows from them, proved tiny."""

    def __init__(self) -> None:
        self.known: set[Hashable] = set()
        self._slow_calls = 0

    def measuring(self, launcher: Launcher, outline: Hashable) -> Launcher:
        """A launcher that notes whether the call was tiny."""

        def measure(task: Task) -> None:
            start = time.thread_time()  # The wall clock would count waiting for the GIL.
            task()
            if time.thread_time() - start < TINY_SECONDS:
                if len(self.known) >= _REMEMBERED_OUTLINES:
                    self.known.clear()
                self.known.add(outline)

        return lambda task: launcher(lambda: measure(task))

    def run(self, outline: Hashable, task: Task) -> Any:
        """Run a known call here. If such calls keep turning out slow, they are measured again."""
        start = time.perf_counter()
        try:
            return task()
        finally:
            is_slow = time.perf_counter() - start > 4 * TINY_SECONDS
            self._slow_calls = self._slow_calls + 1 if is_slow else 0
            if self._slow_calls >= _SLOW_CALLS_IN_A_ROW:
                self.known.discard(outline)
