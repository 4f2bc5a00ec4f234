"""What a value would take if nothing in it were shared, as after copying, printing or sending."""

from collections.abc import Callable
from typing import Any

from ..limits import check_limit
from .objects import ScriptObject

_POINTER_BYTES = 8


def check_unshared_size(
    value: Any, own_size: Callable[[Any], int] = lambda _: _POINTER_BYTES
) -> None:
    """A few short lists can hold one another so often that no walk over them would ever end."""
    sizes: dict[int, int] = {}

    def size_of(part: Any) -> int:
        if isinstance(part, ScriptObject):
            part = part.attributes
        if not isinstance(part, list | tuple | dict):
            return own_size(part)
        if id(part) not in sizes:
            items = [*part, *part.values()] if isinstance(part, dict) else part
            sizes[id(part)] = own_size(part) + sum(map(size_of, items))
        return sizes[id(part)]

    check_limit("allocation_bytes", size_of(value))
