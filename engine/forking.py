"""A fork waits until no other thread is building a plan.

Such a thread holds locks, Python's own among them, that nothing in the child would ever release.
"""

import os
import threading
from collections.abc import Iterator
from contextlib import contextmanager

_changed = threading.Condition()
_builders: list[int] = []  # threads, once for each plan

# For calls into llvmlite, which finalizers make too. A builder needs it, so a fork takes it last.
llvm_lock = threading.RLock()


@contextmanager
def delaying_forks() -> Iterator[None]:
    with _changed:
        _builders.append(thread := threading.get_ident())
    try:
        yield
    finally:
        with _changed:
            _builders.remove(thread)
            _changed.notify_all()


def _before_fork() -> None:
    _changed.acquire()
    _changed.wait_for(lambda: set(_builders) <= {threading.get_ident()})
    llvm_lock.acquire()


def _after_fork() -> None:
    llvm_lock.release()
    _changed.release()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(
        before=_before_fork, after_in_parent=_after_fork, after_in_child=_after_fork
    )
