"""Dead-code elimination, by marking what results and effects depend on."""

from collections.abc import Iterable

from ..ir import Block, Graph, Node, Value, constant_of
from .editing import erase_result
from .effects import PROFILES, has_own_effect

_WHILE_LOOP_TRIPS = 2**63 - 1


def eliminate_dead_code(graph: Graph) -> bool:
    """Remove nodes, `If` outputs and loop-carried values that nothing needs.

    As in torch, an operator whose result is unused goes even though it might have raised.
    """
    live = _find_live([*filter(_must_run, graph.walk()), *graph.outputs])
    return _sweep(graph.block, live)


def _must_run(node: Node) -> bool:
    if node.kind in PROFILES:
        return not node.outputs
    if node.kind == "prim::Loop":  # it may never end
        return bool(constant_of(node.input(0)) == _WHILE_LOOP_TRIPS)
    return has_own_effect(node)


def _find_live(roots: list[Node | Value]) -> set[Node | Value]:
    live, pending = set(roots), list(roots)
    while pending:
        item = pending.pop()
        for needed in _needs_of_node(item) if isinstance(item, Node) else _needs_of_value(item):
            if needed not in live:
                live.add(needed)
                pending.append(needed)
    return live


def _needs_of_node(node: Node) -> Iterable[Node | Value]:
    needs: list[Node | Value]
    if node.kind == "prim::Loop":
        needs = [*node.inputs[:2], node.blocks[0].return_node.input(0)]
    else:
        needs = list(node.inputs)
        if node.blocks and node.kind != "prim::If":
            needs += [value for block in node.blocks for value in block.outputs]
    owner = _owner_of(node)
    return needs if owner is None else [*needs, owner]


def _needs_of_value(value: Value) -> Iterable[Node | Value]:
    node, i = value.node, value.offset
    if node.kind == "prim::If":
        return [node, *(arm.return_node.input(i) for arm in node.blocks)]
    if node.kind == "prim::Loop":
        return [node, node.blocks[0].param_node.output(i + 1)]
    if node.kind == "prim::Param":
        loop = _owner_of(node)
        if loop is not None and loop.kind == "prim::Loop" and i > 0:
            return [loop, loop.input(i + 1), loop.blocks[0].return_node.input(i)]
    return [node]


def _owner_of(node: Node) -> Node | None:
    return node.owning_block.owning_node if node.owning_block else None


def _sweep(block: Block, live: set[Node | Value]) -> bool:
    changed = False
    for node in reversed(block.nodes):
        if node not in live:
            node.destroy()
            changed = True
        elif node.blocks:
            changed |= _sweep_inside(node, live)
    return changed


def _sweep_inside(node: Node, live: set[Node | Value]) -> bool:
    is_loop = node.kind == "prim::Loop"
    results = node.blocks[0].inputs[1:] if is_loop else node.outputs
    dead = [i for i, value in enumerate(results) if value not in live]
    if not is_loop and node.kind != "prim::If":
        dead = []
    # Dead nodes can go only once no block returns them, and a carried value only once they have.
    for block in node.blocks:
        for i in dead:
            block.return_node.replace_input(i + is_loop, node.input(0))
    swept = [_sweep(block, live) for block in node.blocks]
    for i in reversed(dead):
        erase_result(node, i)
    return bool(dead) or any(swept)
