"""Makes `view` refuse unsuitable strides, as torch does, wherever a copy could be told from a view.

Elsewhere `view` copies where it must, which leaves backends free to lay their results out. But the
caller chose the strides of an argument, and a write to a copy would be lost.
"""

from collections.abc import Iterator

from ..ir import Block, Graph, Node, Value
from ..ir.types import TensorType
from .alias import AliasAnalysis
from .editing import graphs_in

STRICT_VIEW = "prim::StrictView"
_REORDER_AXES = ("aten::t", "aten::transpose", "aten::permute")


def make_argument_views_strict(graph: Graph) -> bool:
    """`graph` must be a method's own, not a piece of one, whose inputs a backend may have made."""
    views = filter(_is_view, _outside_loops(graph.block))
    return _make_strict([node for node in views if _has_callers_strides(node.input(0))])


def make_written_views_strict(graph: Graph) -> bool:
    """What such a view is taken of runs on NumPy, whose kernels give torch's strides."""
    views = [node for inner in graphs_in(graph) for node in inner.walk() if _is_view(node)]
    if not views:
        return False
    alias = AliasAnalysis(graph)
    return _make_strict([node for node in views if alias.is_written(node.output())])


def _make_strict(views: list[Node]) -> bool:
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


def _is_view(node: Node) -> bool:
    return node.kind == "aten::view" and bool(node.maybe_operator) and node.has_named_input("size")


def _has_callers_strides(value: Value) -> bool:
    while value.node.kind in _REORDER_AXES:
        value = value.node.input(0)
    return value.node is value.node.owning_graph.param_node and isinstance(value.type, TensorType)
