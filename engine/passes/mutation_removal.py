"""Mutation removal: makes an in-place operator pure where no other name can see the write."""

from collections.abc import Container

from ..ir import Block, Graph, Node, Value
from ..ir.operators import match_operator
from ..ir.types import TENSOR, unshaped
from .alias import AliasAnalysis
from .editing import insert_before, replace_node
from .ownership import Ownership

# These give the shape and dtype of their input, or refuse it.
_NEED_NO_CHECK = frozenset(
    f"aten::{name}"
    for name in (
        *("relu", "relu6", "leaky_relu", "elu", "selu", "celu", "gelu", "silu", "mish"),
        *("hardtanh", "hardswish", "hardsigmoid", "neg", "tril", "triu"),
    )
)


def remove_mutation(graph: Graph, kept: Container[Node] = ()) -> bool:
    """Turn `y = add_(x, z)` into `y = AsInPlace(add(x, z), x)`, which can be fused."""
    writers = {
        node: kind for node in graph.walk() if node not in kept and (kind := _pure_kind(node))
    }
    if not writers:
        return False
    renamed = _Renamer(writers).rename_in(graph.block)
    ownership = Ownership(graph)
    unseen = dict.fromkeys(node for node in writers if ownership.is_owned(node.output()))
    # A pure operator may lay its result out differently, which the remaining writes could show.
    alias = AliasAnalysis(graph, ignored_writers=unseen)
    removable = [node for node in unseen if not alias.layout_matters(node.output())]
    for node in removable:
        result = insert_before(node, writers[node], node.inputs, [TENSOR]).output()
        if writers[node] not in _NEED_NO_CHECK:
            checked = insert_before(node, "prim::AsInPlace", [result, node.input(0)], [TENSOR])
            result = checked.output()
        replace_node(node, [result])
    return renamed or bool(removable)


def _pure_kind(node: Node) -> str | None:
    """The operator that computes afresh what this one leaves in its first input."""
    if not node.kind.endswith("_") or not (operator := node.maybe_operator):
        return None
    if operator.written_inputs != (0,) or [unshaped(v.type) for v in node.outputs] != [TENSOR]:
        return None
    kind = operator.pure_form.schema.name if operator.pure_form else node.kind.removesuffix("_")
    pure = match_operator(kind, tuple(unshaped(value.type) for value in node.inputs))
    if pure is None or pure.aliased_inputs or pure.written_inputs or pure.takes_context:
        return None
    return None if kind.startswith("aten::resize") else kind


class _Renamer:
    """After `y = add_(x, z)`, `x` is `y`. Saying so makes the write the last use of `x`."""

    def __init__(self, writers: dict[Node, str]) -> None:
        self._writers = writers
        self._first_name: dict[Value, Value] = {}
        self._last_name: dict[Value, Value] = {}

    def rename_in(self, block: Block) -> bool:
        changed = False
        for node in (*block.nodes, block.return_node):
            for i, value in enumerate(node.inputs):
                latest = self._last_name.get(self._first_name.get(value, value), value)
                if latest is not value:
                    node.replace_input(i, latest)
                    changed = True
            for inner in node.blocks:
                changed |= self.rename_in(inner)
            # Only a write in the block that defines `x` comes before all of its later uses.
            if node in self._writers and node.input(0).node.owning_block is block:
                first = self._first_name.get(node.input(0), node.input(0))
                self._first_name[node.output()] = first
                self._last_name[first] = node.output()
        return changed
