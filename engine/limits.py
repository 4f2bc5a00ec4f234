"""Bounds on what loading and running one model may cost."""

from dataclasses import dataclass, field, fields, replace
from typing import Any

from .errors import ArgumentError, LimitError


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
    return previous


def check_limit(name: str, amount: int) -> None:
    """Refuse `amount` if it is past the limit called `name`."""
    allowed = getattr(_current, name)
    if amount > allowed:
        raise LimitError(f"{amount} {_DESCRIPTIONS[name]} exceed the limit {name}={allowed}")
