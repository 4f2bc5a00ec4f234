"""The scheduler's vocabulary: a job is one call, and a lane is the line that it waits in."""

import asyncio
import time
from collections import OrderedDict
from collections.abc import Hashable
from dataclasses import dataclass, field
from typing import Any

from .runners.protocol import Arguments, Call, MethodDescription
from .statistics import MethodStatistics


@dataclass(eq=False, slots=True)
class Lane:
    """Jobs start in the order they came, `width` executions at a time."""

    width: int = 1
    max_batch_rows: int = 0  # 0: never join jobs
    waiting: OrderedDict["Job", None] = field(default_factory=OrderedDict)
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
    queued_bytes: int | None = None  # set while it counts against its module's queue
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
