"""Finds the graphs that take gradients, and keeps in them what other graphs may lose."""

from ..ir import Block, Graph, Node, constant_of
from ..ir.types import NONE, TENSOR, ClassType, ListType, TensorType
from .editing import constant_before, graphs_in, insert_before, replace_node
from .inline import callee_of
from .local_objects import grad_mode_switches
from .mutation_removal import remove_mutation

_DIFFERENTIATING = ("aten::grad", "aten::backward")
_TAPED_FORMS = {
    "aten::requires_grad_": "prim::RequireGrad",
    "aten::detach_": "prim::Detach",
    "aten::retain_grad": "prim::RetainGrad",
    "aten::is_leaf": "prim::IsLeaf",
    "prim::requires_grad": "prim::RequiresGrad",
    "prim::GradMode": "aten::is_grad_enabled",
    "prim::SetGradMode": "aten::set_grad_enabled",
}
TAPE_KINDS = frozenset([*_DIFFERENTIATING, *_TAPED_FORMS.values(), "prim::grad"])


def takes_gradients(graph: Graph) -> bool:
    """Whether it, or any function that it is known to call, has a node that does."""
    pending, seen = [graph], set()
    while pending:
        for node in (node for inner in graphs_in(pending.pop()) for node in inner.walk()):
            if node.kind in _DIFFERENTIATING:
                return True
            if (callee := callee_of(node)) is not None and callee not in seen:
                seen.add(callee)
                pending.append(callee.graph)
    return False


def use_taped_forms(graph: Graph) -> bool:
    """It must see each node before any pass that could take it for the identity."""
    changed = False
    for node in [node for inner in graphs_in(graph) for node in inner.walk()]:
        if node.kind in _TAPED_FORMS:
            types = [value.type for value in node.outputs]
            replace_node(
                node, insert_before(node, _TAPED_FORMS[node.kind], node.inputs, types).outputs
            )
            changed = True
        elif node.kind == "prim::ConstantChunk":  # it has no operator for the tape to record
            options = [constant_before(node, node.i(name)) for name in ("chunks", "dim")]
            call = insert_before(node, "aten::chunk", [node.input(), *options], [ListType(TENSOR)])
            types = [TENSOR] * len(node.outputs)
            replace_node(node, insert_before(node, "prim::ListUnpack", call.outputs, types).outputs)
            changed = True
    return changed


def open_no_grad_blocks(graph: Graph) -> bool:
    """Leaves calls of `__enter__` and `__exit__`, which are then inlined like any other."""
    creations = graph.find_all("prim::CreateObject")
    switches = [user for node in creations for user in grad_mode_switches(node.output())]
    for node in switches:
        is_exit = node.kind == "prim::Exit"
        arguments = [node.input(), *(constant_before(node, None, NONE) for _ in range(3 * is_exit))]
        call = insert_before(node, "prim::CallMethod", arguments, [NONE])
        call.s_("name", "__exit__" if is_exit else "__enter__")
        node.destroy()
    return bool(switches)


def start_tape(graph: Graph) -> None:
    """Parameters that are not frozen may be what a gradient is asked for, so they are marked."""
    for node in graph.find_all("prim::GetAttr"):
        owner, is_tensor = node.input().type, isinstance(node.output().type, TensorType)
        if is_tensor and isinstance(owner, ClassType) and node.s("name") in owner.parameters:
            inputs = [node.output(), constant_before(node, True)]
            mark = insert_before(node, "prim::RequireGrad", inputs, [node.output().type])
            mark.move_after(node)
    graph.prepend_node(graph.create("prim::StartTape", [], 0))


def remove_tracked_mutation(graph: Graph) -> bool:
    """A write while gradients are off leaves a tensor its history, which a new one would lack."""
    return remove_mutation(graph, kept=_nodes_without_grad(graph))


def _nodes_without_grad(graph: Graph) -> set[Node]:
    """Those that may run while gradients are off. They are on when the graph starts."""
    found: set[Node] = set()
    was_on: dict[Node, bool] = {}

    def visit(block: Block, is_on: bool) -> bool:
        for node in block.nodes:
            if not is_on:
                found.add(node)
            if node.kind == "aten::is_grad_enabled":
                was_on[node] = is_on
            elif node.kind == "aten::set_grad_enabled":
                is_on = constant_of(node.input()) is True or was_on.get(node.input().node, False)
            elif node.kind in ("prim::Enter", "prim::CallMethod", "prim::CallFunction"):
                is_on = False
            elif node.kind == "prim::Loop":
                if not visit(node.blocks[0], is_on) and is_on:  # so it is for the next iteration
                    visit(node.blocks[0], is_on := False)
            elif node.blocks:
                ends = [visit(arm, is_on) for arm in node.blocks]
                is_on = all(ends)
        return is_on

    visit(graph.block, True)
    return found
