"""Bounds on what loading and running one model may cost."""

import sys
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field, fields, replace
from time import monotonic
from typing import Any

from . import memory
from .errors import ArgumentError, LimitError

UNLIMITED = sys.maxsize
_LARGE_BYTES = 4 << 20  # Beside filling so many, a look at the memory in use costs nothing.


def _limit(default: int, what: str) -> int:
    return field(default=default, metadata={"what": what})


@dataclass(frozen=True)
class Limits:
    """Each default is well above what real models need."""

    unpacked_bytes: int = _limit(16 << 30, "bytes in an unpacked archive")
    zip_entries: int = _limit(100_000, "entries in an archive")
    source_bytes: int = _limit(32 << 20, "bytes of source or IR text")
    pickle_bytes: int = _limit(128 << 20, "bytes in a pickle")
    pickle_nesting: int = _limit(200, "levels of nesting in a pickle")
    source_nesting: int = _limit(200, "levels of nesting in source or IR text")
    graph_nodes: int = _limit(200_000, "nodes in a graph after inlining")
    call_depth: int = _limit(100, "nested calls")
    forks: int = _limit(100_000, "unfinished forks in one run")
    allocation_bytes: int = _limit(4 << 30, "bytes in one allocation")
    memory_bytes: int = _limit(UNLIMITED, "bytes of growth in the memory of the process")
    load_seconds: int = _limit(120, "seconds spent on loading a module")
    fusion_seconds: int = _limit(120, "seconds spent on the fusion groups of a plan")
    cache_bytes: int = _limit(4 << 30, "bytes in the cache of compiled plans")


_current = Limits()
_DESCRIPTIONS = {limit.name: limit.metadata["what"] for limit in fields(Limits)}


def get_limits() -> Limits:
    return _current


def set_limits(**changes: Any) -> Limits:
    """Change limits for the whole process, and return the ones that held before."""
    global _current
    for name, value in changes.items():
        if name not in _DESCRIPTIONS:
            raise ArgumentError(f"no limit is named {name!r}; there are {', '.join(_DESCRIPTIONS)}")
        if not isinstance(value, int) or value < 1:
            raise ArgumentError(f"the limit {name} must be a positive integer, not {value!r}")
    previous, _current = _current, replace(_current, **changes)
    if _current.memory_bytes != previous.memory_bytes:
        memory.allow_growth(_current.memory_bytes if _current.memory_bytes < UNLIMITED else None)
    return previous


def check_limit(name: str, amount: int) -> None:
    """Refuse `amount` if it is past the limit called `name`."""
    allowed = getattr(_current, name)
    if amount > allowed:
        raise LimitError(f"{amount} {_DESCRIPTIONS[name]} exceed the limit {name}={allowed}")
    if amount > _LARGE_BYTES and name == "allocation_bytes" and not memory.has_room_for(amount):
        raise out_of_memory(f"there is no room for {amount} bytes more")


def out_of_memory(detail: object = "") -> LimitError:
    allowed = _current.memory_bytes
    cause = f"at the limit memory_bytes={allowed}" if allowed < UNLIMITED else "(see memory_bytes)"
    return LimitError(f"out of memory {cause}: {detail}".removesuffix(": "))


def too_deep() -> LimitError:
    return LimitError(
        "code or values nest too deeply; the limits are "
        f"source_nesting={_current.source_nesting} and call_depth={_current.call_depth}"
    )


@contextmanager
def exhaustion_as_limit() -> Iterator[None]:
    """Blocks, expressions and calls can each be within their limit, yet too much in sum."""
    try:
        yield
    except RecursionError:
        raise too_deep() from None
    except MemoryError as error:
        raise out_of_memory(error) from None


class LoadClock:
    """Adds up the steps of one load whose number the model decides, against `load_seconds`."""

    def __init__(self) -> None:
        self._seconds = 0.0

    @contextmanager
    def step(self) -> Iterator[float]:
        """Gives the seconds that are left."""
        if self._seconds >= _current.load_seconds:
            raise self.overrun()
        started = monotonic()
        try:
            with exhaustion_as_limit():
                yield _current.load_seconds - self._seconds
        finally:
            self._seconds += monotonic() - started

    @staticmethod
    def overrun() -> LimitError:
        return LimitError(
            f"loading the module exceeds the limit load_seconds={_current.load_seconds}"
        )
