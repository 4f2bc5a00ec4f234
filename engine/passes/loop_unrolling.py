"""Unrolls short loops whose index picks a layer or a weight, so that each can be frozen."""

from ..ir import Graph, Node, Value, constant_of
from ..limits import get_limits
from .editing import constant_before, replace_node

_MOST_TRIPS = 64
_MOST_NEW_NODES = 4000  # in one run of the pass
_KNOWN_LISTS = ("prim::Constant", "prim::ListConstruct")


def unroll_loops(graph: Graph) -> bool:
    loops = [loop for loop in graph.find_all("prim::Loop") if _is_worth_unrolling(loop)]
    if not loops:
        return False
    budget = min(_MOST_NEW_NODES, get_limits().graph_nodes - sum(1 for _ in graph.walk()))
    changed = False
    for loop in reversed(loops):  # inner loops first
        cost = constant_of(loop.input(0)) * sum(1 for _ in loop.blocks[0].walk())
        if cost <= budget:
            budget -= cost
            _unroll(loop)
            changed = True
    return changed


def _is_worth_unrolling(loop: Node) -> bool:
    body = loop.blocks[0]
    trips, *conditions = map(constant_of, (*loop.inputs[:2], body.outputs[0]))
    if trips is None or not 0 < trips <= _MOST_TRIPS or not all(conditions):
        return False
    return trips == 1 or _picks_an_item(body.inputs[0])


def _picks_an_item(index: Value, depth: int = 2) -> bool:
    for user, _ in index.uses:
        if user.kind in ("prim::ModuleContainerIndex", "prim::TupleIndex"):
            return True
        if user.kind == "aten::__getitem__" and user.input(0).node.kind in _KNOWN_LISTS:
            return True
        is_offset = user.kind in ("aten::add", "aten::sub", "aten::mul", "aten::__derive_index")
        if is_offset and depth and _picks_an_item(user.output(), depth - 1):
            return True
    return False


def _unroll(loop: Node) -> None:
    graph, body, carried = loop.owning_graph, loop.blocks[0], list(loop.inputs[2:])
    for trip in range(constant_of(loop.input(0))):
        values = dict(zip(body.inputs, [constant_before(loop, trip), *carried], strict=True))
        for node in body.nodes:
            graph.create_clone(node, values).insert_before(loop)
        carried = [values.get(value, value) for value in body.outputs[1:]]
    replace_node(loop, carried)
