"""Keeps one worker alive, with its modules loaded."""

import asyncio
import logging
from collections.abc import Awaitable, Callable, Coroutine
from dataclasses import dataclass, field
from typing import Any

from ...errors import WorkerLostError
from ...logs import log
from ...settings import Settings
from ..protocol import ModuleDescription, ModuleSpec
from .worker import Worker

Launch = Callable[[], Awaitable[Worker]]

LOAD_SECONDS = 600.0
_PAUSE_AFTER_FAILED_START_SECONDS = 1.0


@dataclass(eq=False)
class Assignment:
    """A module that this worker and its replacements are to hold."""

    spec: ModuleSpec
    description: ModuleDescription | None = None
    refusal: Exception | None = None  # why it is no longer tried
    losses: int = 0  # workers in a row that died while they loaded it
    settled: asyncio.Event = field(default_factory=asyncio.Event)


class Supervisor:
    def __init__(self, launch: Launch, settings: Settings, on_change: Callable[[], None]) -> None:
        """`on_change` is called when a worker gets ready, or has tried to load a module."""
        self.assignments: dict[str, Assignment] = {}
        self.failure_to_start: Exception | None = None
        self._launch = launch
        self._settings = settings
        self._on_change = on_change
        self._ready: Worker | None = None
        self._tasks: set[asyncio.Task[None]] = set()
        self._spawn(self._supervise())

    @property
    def worker(self) -> Worker | None:
        """None while it is being replaced."""
        return self._ready if self._ready and not self._ready.loss else None

    def assign(self, spec: ModuleSpec) -> Assignment:
        assignment = self.assignments[spec.key] = Assignment(spec)
        if self.worker:
            self._spawn(self._load(self.worker, assignment))
        return assignment

    def withdraw(self, key: str) -> None:
        self.assignments.pop(key, None)
        if self.worker:
            self._unload_withdrawn(self.worker)

    async def close(self) -> None:
        for task in self._tasks:
            task.cancel()
        await asyncio.gather(*self._tasks, return_exceptions=True)

    def _spawn(self, work: Coroutine[Any, Any, None]) -> None:
        task = asyncio.create_task(work)
        self._tasks.add(task)
        task.add_done_callback(self._tasks.discard)

    async def _supervise(self) -> None:
        while True:
            try:
                await self._see_through(await self._launch())
            except Exception as error:
                log("worker failed to start", logging.ERROR, reason=str(error))
                self.failure_to_start = error
                self._on_change()
                await asyncio.sleep(_PAUSE_AFTER_FAILED_START_SECONDS)

    async def _see_through(self, worker: Worker) -> None:
        try:
            await worker.ask("start", self._settings)
            self.failure_to_start = None
            # One at a time and before any call, so that a death can be laid to one module.
            while not worker.loss and (assignment := self._next_missing_from(worker)):
                await self._load(worker, assignment)
            if not worker.loss:
                self._ready = worker
                log("worker ready", worker=worker.name)
                self._on_change()
            await worker.ended.wait()
            log("worker lost", logging.WARNING, worker=worker.name, reason=worker.loss)
        finally:
            worker.end("was stopped")
            await worker.until_gone()

    def _next_missing_from(self, worker: Worker) -> Assignment | None:
        for key, assignment in self.assignments.items():
            if key not in worker.modules and not assignment.refusal:
                return assignment
        return None

    async def _load(self, worker: Worker, assignment: Assignment) -> None:
        overdue = f"took over {LOAD_SECONDS:g} s to load a module"
        timer = asyncio.get_running_loop().call_later(LOAD_SECONDS, worker.end, overdue)
        try:
            assignment.description = await worker.ask("load", assignment.spec)
        except WorkerLostError as error:
            assignment.losses += 1
            if assignment.losses >= self._settings.max_worker_losses:
                self._refuse(assignment, WorkerLostError(f"the module cannot be loaded: {error}"))
        except Exception as error:
            self._refuse(assignment, error)
        else:
            assignment.losses = 0
            assignment.settled.set()
            worker.modules.add(assignment.spec.key)
        finally:
            timer.cancel()
        self._unload_withdrawn(worker)
        self._on_change()

    def _refuse(self, assignment: Assignment, error: Exception) -> None:
        log("worker cannot load a module", logging.WARNING, reason=str(error))
        assignment.refusal = error
        assignment.settled.set()

    def _unload_withdrawn(self, worker: Worker) -> None:
        for key in worker.modules - self.assignments.keys():
            worker.modules.remove(key)
            worker.tell("unload", key)
