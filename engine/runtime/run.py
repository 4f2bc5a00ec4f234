"""Drives generated code that can suspend: waits, forks, time slices, deadlines, cancellation."""

from __future__ import annotations

import contextlib
import math
import threading
from collections.abc import Callable, Generator, Sequence
from time import monotonic
from typing import Any, Protocol

import numpy as np

from .. import memory
from ..errors import JitError, RunCancelledError, RunTimeoutError, StateError
from ..ir.context import KernelContext
from ..ir.types import Type
from ..limits import check_limit, out_of_memory
from .future import Future
from .launchers import Launcher, default_launcher, launcher_for_blocking_call
from .tracebacks import script_error

# Yields a future to wait for, or None to let the driver check on the run.
Steps = Generator[Future | None, None, Any]

_EXIT_SECONDS = 0.05
_MEMORY_CHECK_SECONDS = 0.02


class Compiled(Protocol):
    """`function(context, *inputs)` returns the result, or its `Steps` if it `suspends`."""

    suspends: bool
    function: Callable[..., Any]


class Callee(Protocol):
    """Something to call or fork. Its code may differ from one call to the next."""

    @property
    def may_suspend(self) -> bool: ...

    def next_code(self) -> Compiled: ...


class Interrupt(BaseException):
    """Unwinds a stopped run. It is no `Exception`, so that no fallback takes it for a miss."""


class Run:
    """What a run shares with all its forks."""

    def __init__(self, launcher: Launcher | None = None, timeout: float | None = None) -> None:
        self._launcher = launcher
        self._timeout = timeout
        self._deadline = math.inf if timeout is None else monotonic() + timeout
        self._time_slice: float = getattr(launcher, "time_slice", math.inf)
        self.takes_turns = self._time_slice != math.inf
        self._memory_seen = math.inf
        self._is_cancelled = False
        self._lock = threading.Lock()
        self._tasks = 0  # queued or executing
        self._forks = 0
        self._stop_callbacks: list[Callable[[], object]] = []
        self.next_check = self._deadline  # loops yield to their driver once the clock passes this

    def cancel(self) -> None:
        self._is_cancelled = True
        self.next_check = -math.inf

    def reason_to_stop(self) -> JitError | None:
        if self._is_cancelled:
            return RunCancelledError("the run was cancelled")
        if monotonic() > self._deadline:
            return RunTimeoutError(f"the run did not finish within {self._timeout:g} s")
        return None

    def schedule_check(self) -> None:
        if self.takes_turns or memory.ceiling != math.inf:
            pause = self._time_slice if self.takes_turns else _MEMORY_CHECK_SECONDS
            self.next_check = min(self._deadline, monotonic() + pause)

    def outgrows_memory(self) -> bool:
        """Being past the ceiling is not enough, since the allocator may keep what others freed."""
        if memory.ceiling == math.inf:
            return False
        before, self._memory_seen = self._memory_seen, memory.bytes_in_use()
        return self._memory_seen > max(before, memory.ceiling)

    def count_forks(self, change: int) -> None:
        with self._lock:
            if change > 0:
                check_limit("forks", self._forks + change)
            self._forks += change

    def launch(self, strand: Strand) -> None:
        with self._lock:
            self._tasks += 1
        try:
            (self._launcher or default_launcher())(lambda: self._execute(strand))
        except Exception as error:
            strand.future.try_complete(None, StateError(f"the launcher refused the run: {error}"))
            self._end_task()

    def when_idle(self, callback: Callable[[], object]) -> None:
        with self._lock:
            if self._tasks:
                self._stop_callbacks.append(callback)
                return
        callback()

    def _execute(self, strand: Strand) -> None:
        try:
            strand.resume()
        finally:
            self._end_task()

    def _end_task(self) -> None:
        with self._lock:
            self._tasks -= 1
            if self._tasks:
                return
            callbacks, self._stop_callbacks = self._stop_callbacks, []
        for callback in callbacks:
            callback()


class RunFuture(Future):
    """The future of a run or of one of its forks. Cancelling it stops all of the run."""

    def __init__(self, run: Run, element_type: Type) -> None:
        super().__init__(element_type)
        self._run = run

    def cancel(self) -> bool:
        self._run.cancel()  # even after completion: forks that nobody waited for may remain
        return super().cancel()

    def when_stopped(self, callback: Callable[[], object]) -> None:
        self.add_callback(lambda _: self._run.when_idle(callback))


class Strand(KernelContext):
    """One line of execution: a run's first, or a fork. Generated code gets it as its context."""

    def __init__(
        self,
        run: Run,
        callee: Callee,
        inputs: Sequence[Any],
        result_type: Type,
        finish: Callable[[Any], Any] | None = None,
    ) -> None:
        self.run = run
        self.future = RunFuture(run, result_type)
        self._finish = finish
        self._depth = 0
        self._steps = self.steps_of(callee, inputs)

    def steps_of(self, callee: Callee, inputs: Sequence[Any]) -> Steps:
        """Call `callee` on this strand."""
        check_limit("call_depth", self._depth)
        if self._depth and monotonic() > self.run.next_check:
            yield None
        code = callee.next_code()
        self._depth += 1
        try:
            result = code.function(self, *inputs)
            return (yield from result) if code.suspends else result
        finally:
            self._depth -= 1

    def exit_all(self, entered: list[tuple[Callee, Sequence[Any]]]) -> None:
        """Leave the open `with` blocks of a failing function, innermost first.

        An `__exit__` that fails, waits or outlasts the run is abandoned: the first error counts.
        """
        for callee, inputs in reversed(entered):
            steps = self.steps_of(callee, inputs)
            with contextlib.suppress(Exception), contextlib.closing(steps):
                give_up = monotonic() + _EXIT_SECONDS
                while next(steps) is None and monotonic() < give_up:
                    pass

    def fork(self, callee: Callee, inputs: Sequence[Any], result_type: Type) -> Future:
        run = self.run
        run.count_forks(+1)
        child = Strand(run, callee, inputs, result_type)
        child.generator, child.grad_enabled = self.generator, self.grad_enabled
        child.tape = self.tape
        child.future.add_callback(lambda _: run.count_forks(-1))
        run.launch(child)
        return child.future

    def resume(self) -> None:
        """Execute until the strand ends, has to wait, or has used up its time slice."""
        try:
            with np.errstate(all="ignore"):
                awaited = self._advance()
        except StopIteration as end:
            self._complete(end.value)
        except Interrupt as interrupt:
            self.future.try_complete(None, interrupt.args[0])
        except Exception as error:
            self.future.try_complete(None, script_error(error))
        else:
            if awaited is None:
                self.run.launch(self)
            else:
                awaited.add_callback(lambda _: self.run.launch(self))

    def _complete(self, result: Any) -> None:
        try:
            value = self._finish(result) if self._finish else result
        except Exception as error:
            self.future.try_complete(None, script_error(error))
        else:
            self.future.try_complete(value, None)

    def _advance(self) -> Future | None:
        run = self.run
        run.schedule_check()
        reason = run.reason_to_stop()
        while reason is None:
            awaited = next(self._steps)
            if is_due := monotonic() > run.next_check:
                run.schedule_check()
            reason = out_of_memory() if is_due and run.outgrows_memory() else run.reason_to_stop()
            if reason is None and (awaited is not None or (is_due and run.takes_turns)):
                return awaited
        return self._steps.throw(Interrupt(reason))


def run_to_completion(
    callee: Callee, inputs: Sequence[Any], result_type: Type, timeout: float | None = None
) -> Any:
    """Start on this thread, and block if the run moves to the default launcher."""
    strand = Strand(Run(launcher_for_blocking_call(), timeout), callee, inputs, result_type)
    try:
        strand.resume()
        return strand.future.result()
    except KeyboardInterrupt:
        strand.future.cancel()
        raise
