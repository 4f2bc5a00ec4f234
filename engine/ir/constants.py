"""How `prim::Constant` holds a value."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import numpy as np

from .function import Function
from .objects import Device
from .types import BOOL, DEVICE, FunctionType

if TYPE_CHECKING:
    from .node import Node
    from .value import Value


def is_constant(value: Value) -> bool:
    return value.node.kind == "prim::Constant"


def constant_of(value: Value) -> Any:
    """What a constant holds. None for a value that is no constant, so see `is_constant` too."""
    node = value.node
    if node.kind != "prim::Constant":
        return None
    if isinstance(value.type, FunctionType):
        return value.type.function
    if not node.has_attribute("value"):
        return None
    held = node.attribute("value")
    if value.type is BOOL:
        return bool(held)
    return Device.parse(held) if value.type is DEVICE and isinstance(held, str) else held


def store_constant(node: Node, held: Any) -> None:
    match held:
        case None:
            pass
        case int():
            node.i_("value", held)
        case float():
            node.f_("value", held)
        case complex():
            node.c_("value", held)
        case str() | Device():
            node.s_("value", str(held))
        case np.ndarray():
            node.t_("value", held)
        case Function():
            node.s_("name", held.name)
        case _:
            node.ival_("value", held)
