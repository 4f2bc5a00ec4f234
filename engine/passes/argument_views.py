"""Makes `view` refuse an argument's strides, as torch does.

Elsewhere `view` copies where it must: backends lay their results out as they like, so a refusal
could stop a model that torch runs. But the caller chose the strides of an argument.
"""

from collections.abc import Iterator

from ..ir import Block, Graph, Node, Value
from ..ir.types import TensorType

STRICT_VIEW = "prim::StrictView"
_REORDER_AXES = ("aten::t", "aten::transpose", "aten::permute")


def make_argument_views_strict(graph: Graph) -> bool:
    """`graph` must be a method's own, not a piece of one, whose inputs a backend may have made."""
    views = [node for node in _outside_loops(graph.block) if _is_view_of_argument(node)]
    for node in views:
        node.replace_with_new_symbol(STRICT_VIEW)
        node.destroy()
    return bool(views)


def _outside_loops(block: Block) -> Iterator[Node]:
    """No backend can check strides, so a strict view in a loop would keep the loop unfused."""
    for node in block.nodes:
        yield node
        for arm in node.blocks if node.kind == "prim::If" else ():
            yield from _outside_loops(arm)


def _is_view_of_argument(node: Node) -> bool:
    if node.kind != "aten::view" or not (node.maybe_operator and node.has_named_input("size")):
        return False
    return _has_callers_strides(node.input(0))


def _has_callers_strides(value: Value) -> bool:
    while value.node.kind in _REORDER_AXES:
        value = value.node.input(0)
    return value.node is value.node.owning_graph.param_node and isinstance(value.type, TensorType)
