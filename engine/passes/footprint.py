"""Which run-time values share mutable parts."""

from bisect import bisect_left
from collections.abc import Iterable, Iterator
from itertools import accumulate
from typing import Any

import numpy as np
from numpy.lib.array_utils import byte_bounds

from ..ir.objects import ScriptObject


def parts_of(value: Any, *, into_objects: bool = True) -> Iterator[Any]:
    """Each tensor, list, dict and object that `value` is or holds, once."""
    pending, seen = [value], set()
    while pending:
        part = pending.pop()
        if not isinstance(part, np.ndarray | list | tuple | dict | ScriptObject):
            continue
        if id(part) in seen:
            continue
        seen.add(id(part))
        if not isinstance(part, tuple):
            yield part
        if isinstance(part, list | tuple):
            pending += part
        elif isinstance(part, dict):
            pending += [*part, *part.values()]
        elif isinstance(part, ScriptObject) and into_objects:
            pending += part.attributes.values()


class Footprint:
    """The memory and the containers that some values reach."""

    def __init__(self, values: Iterable[Any]) -> None:
        self._parts = {id(part): part for part in parts_of(list(values))}
        spans = sorted(byte_bounds(part) for part in self._parts.values() if _has_memory(part))
        self._starts = [start for start, _ in spans]
        self._furthest_ends = list(accumulate((end for _, end in spans), max))

    def overlaps(self, value: Any) -> bool:
        """Whether `value` shares any of it. Objects in `value` are not looked into."""
        return any(map(self._holds, parts_of(value, into_objects=False)))

    def _holds(self, part: Any) -> bool:
        if _has_memory(part):
            start, end = byte_bounds(part)
            earlier = bisect_left(self._starts, end)
            return earlier > 0 and self._furthest_ends[earlier - 1] > start
        return id(part) in self._parts and isinstance(part, list | dict)


def _has_memory(part: Any) -> bool:
    return isinstance(part, np.ndarray) and part.size > 0
