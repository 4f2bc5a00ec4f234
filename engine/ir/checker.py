"""Checks that a graph is well formed: scoping, use lists, and the form of each primitive."""

from __future__ import annotations

from typing import TYPE_CHECKING, NamedTuple

from ..errors import IRError
from .attributes import AttributeKind
from .types import BOOL, INT
from .value import Use, Value

if TYPE_CHECKING:
    from .block import Block
    from .graph import Graph
    from .node import Node


class _Form(NamedTuple):
    inputs: int | None  # None for any number
    outputs: int | None
    attributes: tuple[tuple[str, AttributeKind], ...] = ()


_NAME = (("name", AttributeKind.S),)
_BOUNDS = (("beg", AttributeKind.I), ("end", AttributeKind.I))
# The kinds that have no schema to say what they take.
_FORMS = {
    "prim::Constant": _Form(0, 1),
    "prim::Uninitialized": _Form(0, 1),
    "prim::CreateObject": _Form(0, 1),
    "prim::GetAttr": _Form(1, 1, _NAME),
    "prim::SetAttr": _Form(2, 0, _NAME),
    "prim::ModuleContainerIndex": _Form(2, 1),
    "prim::CallFunction": _Form(None, None),
    "prim::CallMethod": _Form(None, 1, _NAME),
    "prim::Enter": _Form(1, None),
    "prim::Exit": _Form(1, None),
    "prim::fork": _Form(None, 1, (("Subgraph", AttributeKind.G),)),
    "aten::wait": _Form(1, 1),
    "prim::isinstance": _Form(1, 1, (("types", AttributeKind.TYS),)),
    "prim::unchecked_cast": _Form(1, 1),
    "prim::ListConstruct": _Form(None, 1),
    "prim::ListUnpack": _Form(1, None),
    "prim::DictConstruct": _Form(None, 1),
    "prim::TupleConstruct": _Form(None, 1),
    "prim::TupleUnpack": _Form(1, None),
    "prim::TupleIndex": _Form(2, 1),
    "prim::TupleSlice": _Form(1, 1, _BOUNDS),
}


def check_graph(graph: Graph) -> None:
    _check_block(graph.block, set())


def _require(condition: bool, node: Node, problem: str) -> None:
    if not condition:
        raise IRError(f"{problem}, at: {node!r}")


def _check_block(block: Block, visible: set[Value]) -> None:
    defined: list[Value] = []
    for node in (block.param_node, *block.nodes, block.return_node):
        for offset, value in enumerate(node.inputs):
            if value not in visible:
                _require(False, node, f"{value} is used where it is not defined")
            _require(Use(node, offset) in value._uses, node, "an input lacks its use")
        _check_form(node)
        _check_control_flow(node)
        for inner in node.blocks:
            _check_block(inner, visible)
        for name in node.attribute_names:
            if node.kind_of(name) is AttributeKind.G:
                check_graph(node.g(name))
        for offset, value in enumerate(node.outputs):
            _require(value.node is node and value.offset == offset, node, "an output is misplaced")
            for user, position in value.uses:
                is_live = user.owning_block is not None and user.input(position) is value
                _require(is_live, node, "an output is used by a detached node")
        visible.update(node.outputs)
        defined += node.outputs
    visible.difference_update(defined)


def _check_form(node: Node) -> None:
    form = _FORMS.get(node.kind)
    if form is None:
        return
    inputs, outputs = len(node.inputs), len(node.outputs)
    _require(form.inputs in (None, inputs), node, f"expected {form.inputs} inputs")
    _require(form.outputs in (None, outputs), node, f"expected {form.outputs} outputs")
    for name, kind in form.attributes:
        is_set = node.has_attribute(name) and node.kind_of(name) is kind
        _require(is_set, node, f"expected the attribute {name!r} of kind {kind}")
    if node.kind.startswith("prim::Call"):
        _require(inputs > 0, node, "a call takes its function or its object first")
    elif node.kind == "prim::fork":
        subgraph = node.g("Subgraph")
        fits = (len(subgraph.inputs), len(subgraph.outputs)) == (inputs, 1)
        _require(fits, node, "a fork's subgraph takes its inputs and gives one result")


def _check_control_flow(node: Node) -> None:
    count = len(node.outputs)
    inputs = [value.type for value in node.inputs]
    arities = [(len(block.inputs), len(block.outputs)) for block in node.blocks]
    if node.kind == "prim::If":
        _require(inputs == [BOOL], node, "an If takes one bool")
        _require(arities == [(0, count)] * 2, node, "an If has two blocks that give its outputs")
    elif node.kind == "prim::Loop":
        fits = inputs[:2] == [INT, BOOL] and len(inputs) == count + 2
        _require(fits, node, "a Loop takes a trip count, a condition and its carried values")
        fits = arities == [(count + 1, count + 1)]
        _require(fits, node, "a Loop's block takes the index and gives the condition first")
