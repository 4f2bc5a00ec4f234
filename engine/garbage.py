"""Spares a load or a compilation most of the garbage collector's visits."""

import gc
import threading
from collections.abc import Iterator
from contextlib import contextmanager

# Graphs are many small objects that stay. At Python's usual pace, walking them again and again
# takes a sixth of a start. Cycles are still collected, only in larger batches.
_OBJECTS_BETWEEN_COLLECTIONS = 100_000

_lock = threading.RLock()
_builders = 0
_usual = gc.get_threshold()


@contextmanager
def collecting_rarely() -> Iterator[None]:
    global _builders, _usual
    with _lock:
        if not _builders:
            _usual = gc.get_threshold()
            gc.set_threshold(_usual[0] and max(_usual[0], _OBJECTS_BETWEEN_COLLECTIONS))
        _builders += 1
    try:
        yield
    finally:
        with _lock:
            _builders -= 1
            if not _builders:
                gc.set_threshold(*_usual)
