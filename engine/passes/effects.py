"""What running a node may do besides computing its outputs."""

from collections.abc import Iterator

from ..ir import Node

# Kinds without an operator that only move values around.
_PLUMBING = frozenset(
    f"prim::{name}"
    for name in (
        *("Constant", "Uninitialized", "If", "Loop", "isinstance", "unchecked_cast"),
        *("CreateObject", "GetAttr", "ModuleContainerIndex", "DictConstruct"),
        *("ListConstruct", "ListUnpack", "TupleConstruct", "TupleUnpack", "TupleIndex"),
        *("TupleSlice", "Peek"),
    )
)
PEEK = "prim::Peek"  # an item or an attribute, or else something that no guard passes
PROFILES = frozenset({"prim::profile", "prim::profile_ivalue"})
# A wait counts as a write because that is where the writes of a fork become visible.
_WRITERS = frozenset({"prim::SetAttr", "aten::wait"})
_EFFECTFUL = PROFILES | _WRITERS | {"prim::fork", "prim::MissingOperator"}


def runs_unknown_code(node: Node) -> bool:
    """True for a call that was not inlined, and for any kind that nothing describes."""
    return node.kind not in _PLUMBING and node.kind not in _EFFECTFUL and not node.maybe_operator


def has_own_effect(node: Node) -> bool:
    """Whether the node, its blocks aside, writes, draws, observes or depends on the run."""
    if node.kind in _PLUMBING:
        return False
    operator = node.maybe_operator
    if operator is None or node.has_side_effects or node.written_inputs:
        return True
    return node.is_nondeterministic if operator.effects.random else operator.takes_context


def is_pure(node: Node) -> bool:
    """No writes, side effects or randomness, blocks included. A pure node may still raise."""
    return not has_own_effect(node) and all(map(is_pure, _children(node)))


def writes(node: Node) -> bool:
    """Whether the node, or anything inside it, may write memory or an attribute."""
    if node.kind in _WRITERS or node.written_inputs or runs_unknown_code(node):
        return True
    return any(map(writes, _children(node)))


def _children(node: Node) -> Iterator[Node]:
    for block in node.blocks:
        yield from block.nodes
    if node.kind == "prim::fork":
        yield from node.g("Subgraph").nodes
