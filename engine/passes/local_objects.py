"""Replaces objects that never leave the graph with the values of their attributes."""

from ..ir import Graph, Node, Value
from ..ir.types import ClassType
from .editing import graphs_in, replace_node
from .effects import runs_unknown_code

_WITH = ("prim::Enter", "prim::Exit")
_ACCESSES = ("prim::GetAttr", "prim::SetAttr")
_GRAD_MODE = ("aten::is_grad_enabled", "aten::set_grad_enabled")


def dissolve_local_objects(graph: Graph) -> bool:
    changed = _remove_no_grad_blocks(graph)
    local = {node.output() for node in graph.find_all("prim::CreateObject") if _is_local(node)}
    if not local:
        return changed
    stored: dict[tuple[Value, str], Value] = {}
    for node in graph.walk():
        if node.kind in _ACCESSES and node.input(0) in local:
            slot = node.input(0), node.s("name")
            if node.kind == "prim::SetAttr":
                stored[slot] = node.input(1)
            replace_node(node, [stored[slot]] * len(node.outputs))
    for value in local:
        value.node.destroy()
    return True


def _is_local(creation: Node) -> bool:
    """Whether the object is only read and written, and it is plain which write each read sees."""
    first_writes: dict[str, Node] = {}
    uses = creation.output().uses
    for user, offset in uses:
        if user.kind not in _ACCESSES or offset != 0:
            return False
        if user.kind == "prim::SetAttr":
            if user.owning_block is not creation.owning_block:
                return False
            name = user.s("name")
            if name not in first_writes or user.is_before(first_writes[name]):
                first_writes[name] = user
    reads = [(user, user.s("name")) for user, _ in uses if user.kind == "prim::GetAttr"]
    return all(name in first_writes and first_writes[name].is_before(n) for n, name in reads)


def _remove_no_grad_blocks(graph: Graph) -> bool:
    """`with torch.no_grad()` only sets a flag, which matters only if something reads it back."""
    creations = graph.find_all("prim::CreateObject")
    switches = {user for node in creations for user in grad_mode_switches(node.output())}
    if not switches:
        return False
    others = (node for inner in graphs_in(graph) for node in inner.walk() if node not in switches)
    if any(node.kind == "aten::is_grad_enabled" or runs_unknown_code(node) for node in others):
        return False
    for node in switches:
        node.destroy()
    return True


def grad_mode_switches(manager: Value) -> list[Node]:
    """The `Enter` and `Exit` nodes of an object that does nothing but switch the grad mode."""
    switches = [user for user, _ in manager.uses if user.kind in _WITH and not user.has_uses]
    setters = [user for user, i in manager.uses if user.kind == "prim::SetAttr" and i == 0]
    if not switches or len(switches) + len(setters) < manager.num_uses:
        return []
    methods = manager.type.methods if isinstance(manager.type, ClassType) else {}
    for name in ("__enter__", "__exit__"):
        if name not in methods or not _only_switches_grad_mode(methods[name].graph):
            return []
    return switches


def _only_switches_grad_mode(method: Graph) -> bool:
    return all(
        node.kind in ("prim::Constant", *_GRAD_MODE)
        or (node.kind in _ACCESSES and node.input(0) is method.inputs[0])
        for node in method.walk()
    )
