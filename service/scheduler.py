"""Decides when each job runs, and sees that it ends: with a result, a deadline or a cancel."""

import asyncio
import time
from collections import Counter
from collections.abc import Callable
from typing import Any

from ..engine.errors import NotFoundError, RunCancelledError, RunTimeoutError
from . import batching
from .admission import Admission
from .errors import RunInterruptedError
from .jobs import Execution, Job, MethodHistory, Pipelines, Target
from .queues import Queues
from .runners.protocol import Arguments, Call, Runner
from .settings import Settings
from .tracing import Tracer


class Scheduler:
    """Lives on the event loop, and uses callbacks so that a tiny call never leaves its caller."""

    def __init__(
        self,
        runner: Runner,
        admission: Admission,
        pipelines: Callable[[], Pipelines | None],
        settings: Settings,
    ) -> None:
        self.queues = Queues(admission)
        self.running = 0
        self.tracer: Tracer | None = None
        self._spare: asyncio.Future[Any] | None = None  # the result of a call that gives way
        self._running_by_module: Counter[str] = Counter()
        self._admission = admission
        self._pipelines = pipelines
        self._runner = runner
        self._max_run_seconds = settings.max_run_seconds
        self._loop = asyncio.get_running_loop()
        self._unfinished: set[Job] = set()

    def has_room_for(self, target: Target) -> bool:
        """Whether a call may skip the queue."""
        lane = target.lane
        return (
            not (lane.waiting.by_priority or lane.max_batch_rows or self._admission.is_draining)
            and lane.running < lane.width
            and self._may_start(target.module)
            and not self.tracer
        )

    def start(
        self, target: Target, arguments: Arguments, timeout: float | None
    ) -> asyncio.Future[Any]:
        """Start a call that there is room for. A tiny one is done on return, and needs no job."""
        accepted, (args, kwargs) = time.perf_counter(), arguments
        call = Call(target.key, target.method, args, kwargs, target.session)
        target.history.statistics.count_direct_start()
        stopped = self._runner.run(call)
        if stopped.done():
            _record_outcome(target.history, arguments, stopped, accepted)
            return stopped
        job = Job(target, args, kwargs, timeout, self._loop.create_future(), accepted)
        job.execution = Execution([job], call)
        self._occupy_slot(job.execution, stopped)
        self._watch(job)
        return job.result

    @property
    def free_slots(self) -> int:
        return self._runner.capacity - self.running

    @property
    def has_slot_to_spare(self) -> bool:
        return self.free_slots > 1 and not self._admission.is_draining

    def start_spare(self, target: Target, arguments: Arguments) -> asyncio.Future[Any] | None:
        """Start a call that is cancelled as soon as any other needs its slot."""
        self._spare = self.start(target, arguments, None) if self.has_slot_to_spare else None
        return self._spare

    def cancel_spare(self) -> None:
        if self._spare:
            self._spare.cancel()

    def admit(self, job: Job, force: bool = False) -> None:
        """Refuse a job, or keep room for it until `enqueue`. Its deadline runs from now."""
        if not force and job.is_stored:
            self._admission.check_open()
        self.queues.reserve(job, force)
        self._watch(job)

    def enqueue(self, job: Job) -> None:
        if job.result.done():
            return
        if job.is_for_processor:
            if pipelines := self._pipelines():
                pipelines.start(job)
            else:
                job.fail(NotFoundError("the future's processor is no longer attached"))
            return
        self.queues.line_up(job)
        if self.free_slots <= 0:
            self.cancel_spare()
        if job.target.lane.max_batch_rows:
            batching.mark_joinable(job)
            self._loop.call_soon(self._dispatch)  # Requests that were read with it may join it.
        else:
            self._dispatch()

    def interrupt_all(self) -> None:
        for job in self._unfinished:
            job.fail(RunInterruptedError("the server shut down before the call finished"))

    @property
    def is_starting(self) -> bool:
        return self._admission.is_starting

    @property
    def is_draining(self) -> bool:
        return self._admission.is_draining

    @property
    def is_idle(self) -> bool:
        return not self._unfinished and not self._admission.backlogs

    def _may_start(self, module: str) -> bool:
        """A module with nothing running always may, unless calls are to run strictly alone."""
        capacity = self._runner.capacity
        return self.running < capacity or (capacity > 1 and module not in self._running_by_module)

    def _watch(self, job: Job) -> None:
        """Look after a job that outlives the call that submitted it."""
        timer = None
        if job.timeout is not None:
            late = RunTimeoutError(f"the call passed its timeout of {job.timeout:g} s")
            timer = self._loop.call_later(job.timeout, job.fail, late)

        def withdraw(_: object) -> None:
            if timer:
                timer.cancel()
            self._unfinished.remove(job)
            self.queues.remove(job)
            job.target.release()
            history, result = job.target.history, job.result
            if not job.is_for_processor:
                _record_outcome(history, (job.args, job.kwargs), result, job.accepted)
            elif not result.cancelled() and (error := result.exception()):
                history.statistics.count_failure(error)  # Its calls have counted themselves.
            if self.tracer and not (job.execution or job.has_run):
                self.tracer.record_never_run(job)
            if job.execution and all(other.result.done() for other in job.execution.jobs):
                self._runner.cancel(job.execution.call)

        self._unfinished.add(job)
        job.target.hold()
        job.result.add_done_callback(withdraw)

    def _dispatch(self) -> None:
        while taken := self.queues.take(self._may_start):
            if jobs := [job for job in taken if not job.result.done()]:
                self._start(jobs)

    def _start(self, jobs: list[Job]) -> None:
        first, now = jobs[0], time.perf_counter()
        target = first.target
        args, kwargs = batching.join(jobs) if len(jobs) > 1 else first.arguments
        execution = Execution(jobs, Call(target.key, target.method, args, kwargs, target.session))
        statistics = target.history.statistics
        statistics.batch_size.observe(len(jobs))
        for job in jobs:
            job.execution = execution
            statistics.queue_time.observe(now - job.accepted)
        stopped = self._runner.run(execution.call)
        if stopped.done():
            self._deliver(execution, stopped)
        else:
            self._occupy_slot(execution, stopped)

    def _occupy_slot(self, execution: Execution, stopped: asyncio.Future[Any]) -> None:
        """The slot stays taken until the run has stopped, even if its callers have left."""
        target = execution.jobs[0].target
        timer = self._loop.call_later(self._max_run_seconds, self._stop_overrun, execution)

        def free_slot(_: object) -> None:
            timer.cancel()
            self.running -= 1
            self._running_by_module[target.module] -= 1
            if not self._running_by_module[target.module]:
                del self._running_by_module[target.module]
            target.lane.running -= 1
            target.release()
            self._deliver(execution, stopped)
            self.queues.wake(target.module, target.lane)
            self._dispatch()

        self.running += 1
        self._running_by_module[target.module] += 1
        target.lane.running += 1
        target.hold()
        stopped.add_done_callback(free_slot)

    def _stop_overrun(self, execution: Execution) -> None:
        if len(execution.jobs) == 1:
            limit = f"max_run_seconds={self._max_run_seconds:g}"
            execution.jobs[0].fail(RunTimeoutError(f"the run exceeded the limit {limit}"))
        self._runner.cancel(execution.call)

    def _deliver(self, execution: Execution, stopped: asyncio.Future[Any]) -> None:
        jobs, error = execution.jobs, stopped.exception()
        if self.tracer:
            self.tracer.record_execution(execution, error)
        for job in jobs:
            job.execution, job.has_run = None, True
        if len(jobs) == 1 and not jobs[0].padded:
            if error:
                jobs[0].fail(error)
            elif not jobs[0].result.done():
                jobs[0].result.set_result(stopped.result())
            return
        results = None if error else batching.split(stopped.result(), jobs)
        if results is None:
            self._retry_alone(jobs)
            return
        for job, result in zip(jobs, results, strict=True):
            if not job.result.done():
                job.result.set_result(result)

    def _retry_alone(self, jobs: list[Job]) -> None:
        """A failed batch does not say whose fault it was, and it may have been the padding's."""
        for job in reversed(jobs):
            if not job.result.done():
                job.batch_key = job.padded = None
                self.queues.reserve(job, force=True)
                self.queues.line_up(job, first=True)


def _record_outcome(
    history: MethodHistory, arguments: Arguments, result: asyncio.Future[Any], accepted: float
) -> None:
    seconds = time.perf_counter() - accepted
    statistics = history.statistics
    if result.cancelled():
        statistics.outcomes[RunCancelledError.code] += 1
    elif error := result.exception():
        statistics.count_failure(error)
    else:
        statistics.outcomes["ok"] += 1
        history.remember(arguments, seconds)
    statistics.latency.observe(seconds)
