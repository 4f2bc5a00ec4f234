"""A fork waits until no other thread is building a plan.

Such a thread holds locks, Python's own among them, that nothing in the child would ever release.
"""

import os
import threading
from collections.abc import Iterator
from contextlib import contextmanager

_changed = threading.Condition()
_builders: list[int] = []  # threads, once for each plan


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


def _wait_for_builders() -> None:
    _changed.acquire()
    _changed.wait_for(lambda: set(_builders) <= {threading.get_ident()})


if hasattr(os, "register_at_fork"):
    os.register_at_fork(
        before=_wait_for_builders, after_in_parent=_changed.release, after_in_child=_changed.release
    )
