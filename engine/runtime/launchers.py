"""Launchers decide where runs execute. Any callable that arranges for a task to run is one."""

import asyncio
import logging
import os
import threading
import weakref
from collections.abc import Callable
from functools import cache
from queue import SimpleQueue
from typing import Self

from ..errors import ArgumentError, StateError
from ..threads import get_num_threads

Task = Callable[[], object]
Launcher = Callable[[Task], object]

logger = logging.getLogger("jitserve.engine")

_SHARED_POOL_NAME = "jitserve-shared"


class InlineLauncher:
    """Runs each task at once, on the calling thread."""

    def __call__(self, task: Task) -> None:
        task()


class AsyncioLauncher:
    """Runs tasks on an event loop: the running one, unless given another.

    A launcher with a `time_slice` gets a long scripted loop back as a new task after that many
    seconds, so the event loop stays responsive. One long operator still blocks it.
    """

    time_slice = 0.002

    def __init__(self, loop: asyncio.AbstractEventLoop | None = None) -> None:
        self._loop = loop or _running_loop()
        self._was_given_loop = loop is not None

    def __call__(self, task: Task) -> None:
        running = _running_loop()
        if self._loop is None or (self._loop.is_closed() and not self._was_given_loop):
            self._loop = running
        loop = self._loop
        if loop is None or loop.is_closed():
            raise StateError("this AsyncioLauncher has no open event loop")
        if loop is running:
            loop.call_soon(task)
        else:
            loop.call_soon_threadsafe(task)


def _running_loop() -> asyncio.AbstractEventLoop | None:
    try:
        return asyncio.get_running_loop()
    except RuntimeError:
        return None


class ThreadPoolLauncher:
    """Runs tasks in order on `workers` threads: by default, the thread budget.

    It is not a `ThreadPoolExecutor`, whose exit hook would wait for ever on an endless run.
    """

    def __init__(self, workers: int | None = None, name: str = "jitserve-run") -> None:
        self.workers = get_num_threads() if workers is None else workers
        if self.workers < 1:
            raise ArgumentError(f"a thread pool needs at least one worker, not {workers}")
        self._name = name
        self._start()

    def _start(self) -> None:
        self._process, name = os.getpid(), self._name
        self._tasks: SimpleQueue[Task | None] = SimpleQueue()
        self._lock = threading.Lock()
        self._threads = [
            threading.Thread(target=_work, args=(self._tasks,), name=name, daemon=True)
            for _ in range(self.workers)
        ]
        self._close = weakref.finalize(self, self._tasks.put, None)
        for thread in self._threads:
            thread.start()

    def __call__(self, task: Task) -> None:
        if self._process != os.getpid() and self._close.alive:  # a forked child has no threads
            self._start()
        with self._lock:
            if not self._close.alive:
                raise StateError("this ThreadPoolLauncher was shut down")
            self._tasks.put(task)

    def shutdown(self, wait: bool = True) -> None:
        """Refuse new tasks. Those already queued still run."""
        with self._lock:
            self._close()
        for thread in self._threads if wait else ():
            if thread is not threading.current_thread():
                thread.join()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.shutdown()


def _work(tasks: SimpleQueue[Task | None]) -> None:
    while (task := tasks.get()) is not None:
        try:
            task()
        except Exception:
            logger.exception("a task failed")
        del task  # or an idle thread would keep the last run's tensors alive
    tasks.put(None)  # for the next thread


def launcher_for_blocking_call() -> Launcher | None:
    """None for the default one, unless this is one of its threads, which could all end up waiting.

    That happens when a future's callback calls a method that forks.
    """
    return InlineLauncher() if threading.current_thread().name == _SHARED_POOL_NAME else None


def default_launcher() -> ThreadPoolLauncher:
    return _shared_pool(get_num_threads())


@cache
def _shared_pool(workers: int) -> ThreadPoolLauncher:
    return ThreadPoolLauncher(workers, _SHARED_POOL_NAME)
