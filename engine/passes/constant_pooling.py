"""Constant pooling: one node for each distinct constant, at the top of the graph."""

from collections.abc import Hashable
from typing import Any

from ..ir import Graph, Node, Value, constant_of
from ..ir.objects import Device, EnumValue
from .editing import replace_node


def pool_constants(graph: Graph) -> bool:
    """Tensors and containers are merged only if they are the very same object."""
    pool: dict[Hashable, Node] = {}
    last, changed = graph.param_node, False
    for node in graph.find_all("prim::Constant"):
        first = pool.setdefault(constant_key(node.output()), node)
        if first is not node:
            replace_node(node, first.outputs)
            changed = True
            continue
        if node.prev is not last:
            node.move_after(last)
            changed = True
        last = node
    return changed


def constant_key(constant: Value) -> Hashable:
    held = constant_of(constant)
    return constant.type, id(held) if isinstance(held, list | tuple) else value_key(held)


def value_key(held: Any) -> Hashable:
    """Equal only for values that no model can tell apart: 0.0 is not -0.0, and 1 is not True."""
    if isinstance(held, float | complex):
        return repr(held), type(held).__name__
    if isinstance(held, list | tuple):
        return type(held).__name__, *map(value_key, held)
    if isinstance(held, int | str | Device | EnumValue):
        return held, type(held).__name__
    return id(held)
