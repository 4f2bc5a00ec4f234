"""The scheduler's vocabulary: a job is one call, and a lane is the line that it waits in."""

import asyncio
import time
from collections import OrderedDict, deque
from collections.abc import Hashable, Iterator
from contextvars import ContextVar
from dataclasses import dataclass, field
from typing import Any, Protocol

import msgspec

from ..engine.runtime.expected import ExpectedTensor, refined_by_calls
from .padding import Padded, Padding
from .runners.protocol import Arguments, Call, MethodDescription
from .statistics import MethodStatistics
from .values import size_in_bytes

CALLER_PRIORITY, FUTURE_PRIORITY = 2, 1 << 32  # the defaults; 1 is the most urgent
PROCESSOR_KEY = "/request"  # A future with this keyword, which no method has, is a processor's.
MOST_PASSES = 7  # Starts in a row that may pass over a less urgent job.
_RECENT_CALLS, _RECENT_BYTES, _SAMPLE_SECONDS = 32, 16 << 20, 2.0

# The `traceparent` and `tracestate` of the request that is being answered.
trace_headers: ContextVar[dict[str, str]] = ContextVar("trace_headers")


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
        if self._passes <= MOST_PASSES:
            return iter(urgent)
        self._passes = 0
        return iter(min(others, key=lambda jobs: next(iter(jobs)).accepted))


@dataclass(eq=False, slots=True)
class Lane:
    """Its jobs run `width` executions at a time."""

    width: int = 1
    max_batch_rows: int = 0  # 0: never join jobs
    padding: Padding | None = None
    waiting: Line = field(default_factory=Line)
    running: int = 0
    passes: int = 0  # by its module's other lanes, since it last started a job


@dataclass(eq=False, slots=True)
class Usage:
    """How many callers need something to stay loaded, and when the last one left."""

    users: int = 0
    last_used: float = field(default_factory=time.monotonic)


class RecentCall(msgspec.Struct):
    arguments: Arguments
    size: int
    seconds: float


@dataclass(eq=False, slots=True)
class MethodHistory:
    statistics: MethodStatistics = field(default_factory=MethodStatistics)
    recent: deque[RecentCall] = field(default_factory=deque)  # to warm and verify the next version
    recent_bytes: int = 0

    @property
    def sample(self) -> Arguments | None:
        """The latest call that is quick enough to be worth repeating as a warm-up."""
        quick = (call for call in reversed(self.recent) if call.seconds < _SAMPLE_SECONDS)
        return next((call.arguments for call in quick), None)

    def remember(self, arguments: Arguments, seconds: float) -> None:
        recent, (args, kwargs) = self.recent, arguments
        size = sum(map(size_in_bytes, (*args, *kwargs.values()) if kwargs else args))
        self.recent_bytes += size
        while recent and (len(recent) >= _RECENT_CALLS or self.recent_bytes > _RECENT_BYTES):
            self.recent_bytes -= recent.popleft().size
        recent.append(RecentCall(arguments, size, seconds))

    def forget(self) -> None:
        self.recent.clear()
        self.recent_bytes = 0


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

    @property
    def offered_inputs(self) -> dict[str, ExpectedTensor]:
        """Only for showing: what one caller sent must not change how another's call is read."""
        names = [each.name for each in self.description.schema.arguments]
        calls = (call.arguments for call in self.history.recent)
        named = [dict(zip(names, args, strict=False)) | kwargs for args, kwargs in calls]
        return refined_by_calls(self.description.inputs, named)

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
    padded: Padded | None = None
    execution: "Execution | None" = None
    has_run: bool = False
    trace: dict[str, str] = field(default_factory=lambda: trace_headers.get({}))

    @property
    def is_for_processor(self) -> bool:
        return self.is_stored and PROCESSOR_KEY in self.kwargs

    @property
    def arguments(self) -> Arguments:
        """As the method gets them."""
        return self.padded.arguments if self.padded else (self.args, self.kwargs)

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
    started: float = field(default_factory=time.perf_counter)


class Pipelines(Protocol):
    """What the service needs of the operator's processors, which are built on it."""

    def covers(self, module: str) -> bool: ...

    def start(self, job: Job) -> None:
        """Complete a job that is for a processor. It takes no slot, though its calls do."""
