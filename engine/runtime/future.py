"""The result of a run that may not have finished."""

from __future__ import annotations

import asyncio
import contextlib
import logging
import threading
from collections.abc import Callable, Generator
from typing import Any

from ..errors import RunCancelledError, RunTimeoutError, StateError
from ..ir.objects import FutureValue
from ..ir.types import ANY, Type

logger = logging.getLogger("jitserve.engine")


class Future(FutureValue):
    """Completes once, with a value or an error. Any thread may wait on it and any loop await it."""

    def __init__(self, element_type: Type = ANY) -> None:
        self.element_type = element_type
        self._completed = False
        self._value: Any = None
        self._error: BaseException | None = None
        self._callbacks: list[Callable[[Future], object]] = []
        self._lock = threading.Lock()

    @property
    def completed(self) -> bool:
        return self._completed

    @property
    def has_value(self) -> bool:
        return self._completed and self._error is None

    @property
    def has_error(self) -> bool:
        return self.error is not None

    @property
    def cancelled(self) -> bool:
        return isinstance(self.error, RunCancelledError)

    @property
    def error(self) -> BaseException | None:
        return self._error if self._completed else None

    @property
    def value(self) -> Any:
        """The value of a completed future. Raises its error if it has one."""
        if not self._completed:
            raise StateError("the future has not completed; await it or call result()")
        if self._error is not None:
            raise self._error
        return self._value

    def set_result(self, value: Any) -> None:
        if not self.try_complete(value, None):
            raise StateError("the future has already completed")

    def set_error(self, error: BaseException) -> None:
        if not self.try_complete(None, error):
            raise StateError("the future has already completed")

    def try_complete(self, value: Any, error: BaseException | None) -> bool:
        """Complete the future and run its callbacks, unless it has completed already."""
        with self._lock:
            if self._completed:
                return False
            self._value, self._error, self._completed = value, error, True
            callbacks, self._callbacks = self._callbacks, []
        for callback in callbacks:
            self._notify(callback)
        return True

    def cancel(self) -> bool:
        """Complete with `RunCancelledError`. False if it is too late for that."""
        return self.try_complete(None, RunCancelledError("the run was cancelled"))

    def add_callback(self, callback: Callable[[Future], object]) -> None:
        """Call `callback(self)` on the completing thread, or now if already complete."""
        with self._lock:
            if not self._completed:
                self._callbacks.append(callback)
                return
        self._notify(callback)

    def when_stopped(self, callback: Callable[[], object]) -> None:
        """Call back once nothing executes for this future, which a cancel does not wait for."""
        self.add_callback(lambda _: callback())

    def then(self, callback: Callable[[Future], Any]) -> Future:
        """A future for what `callback(self)` returns or raises. Cancelling it cancels this one."""
        following = Future()

        def continue_with(_: Future) -> None:
            try:
                value = callback(self)
            except Exception as error:
                following.try_complete(None, error)
            else:
                following.try_complete(value, None)

        self.add_callback(continue_with)
        following.add_callback(lambda done: done.cancelled and self.cancel())
        return following

    def wait(self, timeout: float | None = None) -> bool:
        """Block until completion, without raising. False if `timeout` seconds passed first."""
        if not self._completed:
            done = threading.Event()

            def wake(_: Future) -> None:
                done.set()

            self.add_callback(wake)
            if not done.wait(timeout):
                self._discard(wake)
        return self._completed

    def result(self, timeout: float | None = None) -> Any:
        """Block for the value, and raise the error if there is one. A timeout cancels nothing."""
        if not self.wait(timeout):
            raise RunTimeoutError(f"the future did not complete within {timeout} s")
        return self.value

    wait_and_throw = result

    def __await__(self) -> Generator[Any, None, Any]:
        """Cancelling the awaiting task cancels this future too, as with asyncio's own."""
        if not self._completed:
            loop = asyncio.get_running_loop()
            done = asyncio.Event()

            def wake(_: Future) -> None:
                with contextlib.suppress(RuntimeError):  # the loop has closed
                    loop.call_soon_threadsafe(done.set)

            self.add_callback(wake)
            try:
                yield from done.wait().__await__()
            except asyncio.CancelledError:
                self.cancel()
                raise
        return self.value

    def _discard(self, callback: Callable[[Future], object]) -> None:
        with self._lock, contextlib.suppress(ValueError):
            self._callbacks.remove(callback)

    def _notify(self, callback: Callable[[Future], object]) -> None:
        try:
            callback(self)
        except Exception:
            logger.exception("a future's callback failed")

    def __repr__(self) -> str:
        state = "done" if self.has_value else "failed" if self._completed else "pending"
        return f"<Future[{self.element_type}] {'cancelled' if self.cancelled else state}>"
