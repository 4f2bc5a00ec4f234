"""Makes edits to a list pure while it has no other name, so that its items can be followed."""

from ..ir import Block, Graph, Node, Value
from ..ir.types import ListType
from .editing import insert_before, replace_node

_MAKERS = frozenset(
    {"prim::ListConstruct", "prim::WithItem"}
    | {f"aten::{name}" for name in ("size", "list", "copy", "slice", "add", "mul")}
)
_EDITS = frozenset(f"aten::{name}" for name in ("append", "extend", "add_", "_set_item"))


def remove_list_mutation(graph: Graph) -> bool:
    """`shape = x.size(); shape[0] = n` gives a new list; appends to a literal lengthen it."""
    if not any(map(_is_edit, graph.walk())):
        return False
    remover = _Remover()
    remover.visit(graph.block)
    return remover.changed


def _is_edit(node: Node) -> bool:
    return node.kind in _EDITS and bool(node.maybe_operator) and _is_list(node.input(0))


def _is_list(value: Value) -> bool:
    return isinstance(value.type, ListType)


class _Remover:
    def __init__(self) -> None:
        self.changed = False
        self._private: set[Value] = set()  # lists that have one name so far
        self._latest: dict[Value, Value] = {}  # what stands for each after its edits
        self._read: set[Value] = set()

    def visit(self, block: Block) -> None:
        for node in (*block.nodes, block.return_node):
            if self._can_remove(node):
                self._remove(node)
                continue
            for i in range(len(node.inputs)):
                self._note_use(node, i)
            for inner in node.blocks:
                self.visit(inner)
            if node.kind in _MAKERS and node.outputs and _is_list(node.output(0)):
                self._private.add(node.output(0))

    def _can_remove(self, node: Node) -> bool:
        """Only an edit in the block that made the list comes before all of its later uses."""
        if not _is_edit(node):
            return False
        target = node.input(0)
        return target in self._private and target.node.owning_block is node.owning_block

    def _note_use(self, node: Node, i: int) -> None:
        value = node.input(i)
        if value in self._private and not _only_reads(node, i):
            self._private.remove(value)
        if value in self._latest:
            node.replace_input(i, self._latest[value])
        self._read.add(node.input(i))

    def _remove(self, edit: Node) -> None:
        for i in range(1, len(edit.inputs)):
            self._note_use(edit, i)
        target = edit.input(0)
        self._latest[target] = self._edited(self._latest.get(target, target), edit)
        replace_node(edit, [target] * len(edit.outputs))
        self.changed = True

    def _edited(self, current: Value, edit: Node) -> Value:
        def insert(kind: str, *inputs: Value) -> Value:
            return insert_before(edit, kind, inputs, [current.type]).output()

        operands = edit.inputs[1:]
        if edit.kind == "aten::_set_item":
            return insert("prim::WithItem", current, *operands)
        if edit.kind != "aten::append":
            return insert("aten::add", current, *operands)
        if current.node.kind != "prim::ListConstruct" or current in self._read:
            return insert("aten::add", current, insert("prim::ListConstruct", *operands))
        current.node.move_before(edit)
        current.node.add_input(*operands)
        return current


def _only_reads(node: Node, i: int) -> bool:
    """Whether the node neither changes the list nor keeps it. It may keep the items."""
    operator = node.maybe_operator
    if operator is None:
        return node.kind == "prim::ListUnpack"
    if i in operator.written_inputs:
        return False
    is_generic = i in operator.aliased_inputs
    return not is_generic or isinstance(operator.schema.arguments[i].type, ListType)
