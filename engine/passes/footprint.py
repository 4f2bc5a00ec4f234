"""Which run-time values share mutable parts."""

from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np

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
        self._tensors = [part for part in self._parts.values() if isinstance(part, np.ndarray)]

    def overlaps(self, value: Any) -> bool:
        """Whether `value` shares any of it. Objects in `value` are not looked into."""
        return any(map(self._holds, parts_of(value, into_objects=False)))

    def _holds(self, part: Any) -> bool:
        if isinstance(part, np.ndarray):
            return any(np.may_share_memory(part, tensor) for tensor in self._tensors)
        return id(part) in self._parts and not isinstance(part, ScriptObject)
