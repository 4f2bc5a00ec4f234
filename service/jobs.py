"""The scheduler's vocabulary: a job is one call, and a lane is the line that it waits in."""

import asyncio
import time
from collections import OrderedDict
from collections.abc import Hashable, Iterator
from dataclasses import dataclass, field
from typing import Any

from .runners.protocol import Arguments, Call, MethodDescription
from .statistics import MethodStatistics

CALLER_PRIORITY, FUTURE_PRIORITY = 2, 3  # the defaults; 1 is the most urgent
_PASSES = 7  # Starts in a row that may pass over a less urgent job.


class Line:
    """Waiting jobs: the most urgent first, and otherwise in the order they came."""

    def __init__(self) -> None:
        self.by_priority: dict[int, OrderedDict[Job, None]] = {}
        self._passes = 0

    def add(self, job: "Job", first: bool) -> None:
        jobs = self.by_priority.setdefault(job.priority, OrderedDict())
        jobs[job] = None
        jobs.move_to_end(job, last=not first)

    def discard(self, job: "Job") -> None:
        if jobs := self.by_priority.get(job.priority):
            jobs.pop(job, None)
            if not jobs:
                del self.by_priority[job.priority]

    def choose(self) -> Iterator["Job"]:
        """The jobs whose priority is served now. So that none starves, the oldest gets turns."""
        urgent, *others = (self.by_priority[each] for each in sorted(self.by_priority))
        self._passes = self._passes + 1 if others else 0
        if self._passes <= _PASSES:
            return iter(urgent)
        self._passes = 0
        return iter(min(others, key=lambda jobs: next(iter(jobs)).accepted))


@dataclass(eq=False, slots=True)
class Lane:
    """Its jobs run `width` executions at a time."""

    width: int = 1
    max_batch_rows: int = 0  # 0: never join jobs
    waiting: Line = field(default_factory=Line)
    running: int = 0


@dataclass(eq=False, slots=True)
class Usage:
    """How many callers need something to stay loaded, and when the last one left."""

    users: int = 0
    last_used: float = field(default_factory=time.monotonic)


@dataclass(eq=False, slots=True)
class MethodHistory:
    statistics: MethodStatistics = field(default_factory=MethodStatistics)
    sample: Arguments | None = None  # a recent call, to warm the next version with


@dataclass(eq=False, slots=True)
class Target:
    """A method of a loaded version, perhaps in a session. Inside `with`, it stays loaded."""

    module: str
    version: int
    key: str
    method: str
    description: MethodDescription
    history: MethodHistory
    lane: Lane
    usage: Usage
    session: str | None = None

    @property
    def touches_state(self) -> bool:
        """Such calls keep their order, and are never repeated."""
        return self.session is not None or self.description.is_stateful

    def hold(self) -> None:
        self.usage.users += 1

    def release(self) -> None:
        self.usage.users -= 1
        self.usage.last_used = time.monotonic()

    def __enter__(self) -> "Target":
        self.hold()
        return self

    def __exit__(self, *exception: object) -> None:
        self.release()


@dataclass(eq=False, slots=True)
class Job:
    target: Target
    args: list[Any]
    kwargs: dict[str, Any]
    timeout: float | None
    result: asyncio.Future[Any]  # Completing or cancelling it withdraws the job.
    accepted: float = field(default_factory=time.perf_counter)
    priority: int = FUTURE_PRIORITY
    is_stored: bool = True  # as a future; otherwise its caller waits
    has_place: bool = False  # Its request's ticket already counts in the module's backlog.
    queued_bytes: int | None = None  # set while it counts in that backlog itself
    batch_key: Hashable = None  # jobs with equal keys can be joined; None runs alone
    rows: int = 0
    execution: "Execution | None" = None

    def fail_if_waiting(self, error: BaseException) -> None:
        if self.execution is None:
            self.fail(error)

    def fail(self, error: BaseException) -> None:
        if not self.result.done():
            self.result.set_exception(error)


@dataclass(eq=False, slots=True)
class Execution:
    """One call on the runner, for one job or for a batch."""

    jobs: list[Job]
    call: Call
