"""Common-subexpression elimination."""

from collections.abc import Hashable

from ..ir import Block, Graph, Node
from ..ir.types import Type
from .alias import AliasAnalysis
from .constant_pooling import value_key
from .editing import replace_node

_READ_ONLY_SIZES = ("aten::size", "aten::dim", "aten::numel")


def eliminate_common_subexpressions(graph: Graph) -> bool:
    """Replace a pure node with an equal one that has already run. Pool constants first."""
    return _eliminate(graph.block, {}, AliasAnalysis(graph))


def _eliminate(block: Block, available: dict[Hashable, Node], alias: AliasAnalysis) -> bool:
    changed, added = False, []
    for node in block.nodes:
        for inner in node.blocks:
            changed |= _eliminate(inner, available, alias)
        if not _is_repeatable(node, alias):
            continue
        key = _key_of(node)
        if key not in available:
            available[key] = node
            added.append(key)
        elif not any(map(alias.escapes, node.outputs)):
            replace_node(node, available[key].outputs)
            changed = True
    for key in added:
        del available[key]
    return changed


def _is_repeatable(node: Node, alias: AliasAnalysis) -> bool:
    if node.blocks or not alias.is_pure(node):
        return False
    changes = alias.may_be_reshaped if node.kind in _READ_ONLY_SIZES else alias.is_written
    return not any(map(changes, node.inputs)) and not any(map(alias.is_written, node.outputs))


def _key_of(node: Node) -> Hashable:
    attributes = [(name, _attribute_key(node.attribute(name))) for name in node.attribute_names]
    return node.kind, node.inputs, tuple(value.type for value in node.outputs), *attributes


def _attribute_key(held: object) -> Hashable:
    is_types = isinstance(held, list) and all(isinstance(item, Type) for item in held)
    return tuple(held) if isinstance(held, list) and is_types else value_key(held)
