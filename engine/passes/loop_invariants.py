"""Loop-invariant motion: computes once what every trip of a loop would compute again."""

from ..ir import Block, Graph, Node, Value, constant_of
from ..ir.types import BOOL, FLOAT, INT, TensorType
from .alias import AliasAnalysis
from .editing import constant_before, insert_before

_NEVER_RAISE = frozenset(
    {"prim::Constant", "prim::ListConstruct", "prim::TupleConstruct", "prim::TupleUnpack"}
    | {"prim::GetAttr", "prim::dtype", "prim::device", "aten::dim", "aten::numel"}
    | {"aten::__is__", "aten::__isnot__", "aten::__not__"}
)
_NEVER_RAISE_ON_NUMBERS = frozenset(
    f"aten::{name}" for name in ("add", "sub", "mul", "neg", "eq", "ne", "lt", "le", "gt", "ge")
)


def hoist_loop_invariants(graph: Graph) -> bool:
    """A node that might raise moves only to where it is sure that the loop would have run it."""
    loops = graph.find_all("prim::Loop")
    if not loops:
        return False
    alias = AliasAnalysis(graph)
    hoisted = [_hoist(loop, alias) for loop in reversed(loops)]  # inner loops first
    return any(hoisted)


def _hoist(loop: Node, alias: AliasAnalysis) -> bool:
    invariants = _find_invariants(loop.blocks[0], alias, may_raise=True)
    if not _runs_at_least_once(loop):
        if any(map(_computes_a_tensor, invariants)):
            _run_only_if_entered(loop, alias)
        else:
            invariants = _find_invariants(loop.blocks[0], alias, may_raise=False)
    for node in invariants:
        node.move_before(loop)
    return bool(invariants)


def _find_invariants(body: Block, alias: AliasAnalysis, may_raise: bool) -> list[Node]:
    invariants: list[Node] = []
    varying: set[Value] = set(body.inputs)
    for node in body.nodes:
        is_pure = alias.is_pure(node)
        may_raise &= is_pure  # an error must not overtake a check, a write or a print
        can_move = is_pure and not node.blocks and (may_raise or _never_raises(node))
        if can_move and varying.isdisjoint(node.inputs) and _is_reusable(node, alias):
            invariants.append(node)
        else:
            varying.update(node.outputs)
    return invariants


def _is_reusable(node: Node, alias: AliasAnalysis) -> bool:
    reads_written = any(map(alias.is_written, node.inputs))
    return not reads_written and not any(map(alias.needs_own_memory, node.outputs))


def _never_raises(node: Node) -> bool:
    on_numbers = all(value.type in (INT, FLOAT) for value in node.inputs)
    return node.kind in _NEVER_RAISE or (on_numbers and node.kind in _NEVER_RAISE_ON_NUMBERS)


def _computes_a_tensor(node: Node) -> bool:
    """Views and numbers cost too little to be worth a branch around the loop."""
    operator = node.maybe_operator
    makes_tensor = any(isinstance(value.type, TensorType) for value in node.outputs)
    return makes_tensor and operator is not None and not operator.aliased_inputs


def _runs_at_least_once(loop: Node) -> bool:
    trips, condition = map(constant_of, loop.inputs[:2])
    return condition is True and trips is not None and trips > 0


def _run_only_if_entered(loop: Node, alias: AliasAnalysis) -> None:
    """Move the loop into an `If` that tests whether it has a first trip."""
    trips, condition = loop.inputs[:2]
    entered = insert_before(loop, "aten::gt", [trips, constant_before(loop, 0)], [BOOL]).output()
    if constant_of(condition) is not True:
        entered = insert_before(loop, "aten::__and__", [entered, condition], [BOOL]).output()
    branch = insert_before(loop, "prim::If", [entered], [value.type for value in loop.outputs])
    loop.replace_all_uses_with(branch)
    running, skipping = branch.add_block(), branch.add_block()
    loop.move_before(running.return_node)
    for initial, final, result in zip(loop.inputs[2:], loop.outputs, branch.outputs, strict=True):
        running.register_output(final)
        skipping.register_output(initial)
        alias.inherit(result, final)
