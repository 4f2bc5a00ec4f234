"""Plain values: what callers, runners and the store hand to one another.

A plain value is None, a number, a string, an array, or a list, tuple or dict of plain values.
"""

from collections.abc import Callable, Hashable, Iterator
from typing import Any

import numpy as np
from numpy.typing import NDArray

Array = NDArray[Any]


def leaves(value: Any) -> Iterator[Any]:
    """Everything in `value` that is not a container, in the order that `map_leaves` visits."""
    if isinstance(value, list | tuple | dict):
        for item in value.values() if isinstance(value, dict) else value:
            yield from leaves(item)
    else:
        yield value


def map_leaves(change: Callable[[Any], Any], value: Any) -> Any:
    if isinstance(value, dict):
        return {key: map_leaves(change, item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        items = [map_leaves(change, item) for item in value]
        return items if isinstance(value, list) else tuple(items)
    return change(value)


def outline(value: Any, first_axis: int = 0) -> Hashable:
    """Everything about a value but its tensors' contents and their sizes before `first_axis`."""
    kind = type(value)
    if kind is np.ndarray:
        return value.dtype, value.shape[first_axis:]
    if kind is list or kind is tuple:
        return kind, *[outline(item, first_axis) for item in value]
    if kind is dict:
        return kind, *[(key, outline(item, first_axis)) for key, item in value.items()]
    return repr(value)  # Equality would merge 1 with True, and 0.0 with -0.0.


def size_in_bytes(value: Any) -> int:
    """Roughly the memory that a value holds."""
    kind = type(value)
    if kind is np.ndarray:
        return int(value.nbytes)
    if kind is list or kind is tuple:
        return sum(map(size_in_bytes, value))
    if kind is dict:
        return sum(map(size_in_bytes, value.items()))
    return len(value) if kind is str else 8


def valid_text(text: str) -> str:
    """A model can slice a string inside a character; no wire format could carry the rest."""
    return text if text.isascii() else text.encode(errors="replace").decode()
