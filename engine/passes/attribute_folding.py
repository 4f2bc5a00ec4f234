"""Replaces reads of a module's fixed attributes with constants."""

from collections.abc import Container
from typing import Any

from ..ir import Graph, Node, Value, constant_of
from ..ir.objects import ScriptObject
from ..ir.types import ClassType
from .editing import constant_before, insert_before, replace_node
from .footprint import parts_of

Attribute = tuple[ClassType, str]


def fold_attributes(graph: Graph, root: ScriptObject, unfrozen: Container[Attribute]) -> bool:
    """Input 0 is `root`, or a copy of it that differs only in the `unfrozen` attributes.

    So a submodule, or any object with such an attribute, is still reached through input 0.
    """
    folder = _Folder(unfrozen)
    folder.fold(graph, dict.fromkeys(graph.inputs[:1], root))
    return folder.changed


class _Folder:
    def __init__(self, unfrozen: Container[Attribute]) -> None:
        self.changed = False
        self._unfrozen = unfrozen
        self._objects: dict[Value, ScriptObject] = {}

    def fold(self, graph: Graph, inputs: dict[Value, ScriptObject]) -> None:
        for value, known in inputs.items():
            self._learn(value, known)
        for node in graph.walk():
            if node.kind == "prim::GetAttr":
                self._fold_read(node)
            elif node.kind == "prim::ModuleContainerIndex":
                self._fold_lookup(node)
            elif node.kind == "prim::fork":
                subgraph = node.g("Subgraph")
                pairs = zip(subgraph.inputs, map(self._object_in, node.inputs), strict=True)
                self.fold(subgraph, {value: known for value, known in pairs if known})

    def _object_in(self, value: Value) -> ScriptObject | None:
        held = self._objects.get(value) or constant_of(value)
        return held if isinstance(held, ScriptObject) else None

    def _learn(self, value: Value, known: ScriptObject) -> None:
        self._objects[value] = known
        if value.type is not known.type:  # an interface: now its calls can be inlined
            value.type = known.type
            self.changed = True

    def _fold_read(self, node: Node) -> None:
        owner, name = self._object_in(node.input()), node.s("name")
        if owner is None or name not in owner.attributes or (owner.type, name) in self._unfrozen:
            return
        held = owner.attributes[name]
        if self._can_be_constant(held):
            replace_node(node, [constant_before(node, held, node.output().type)])
            self.changed = True
        elif isinstance(held, ScriptObject):
            self._learn(node.output(), held)

    def _fold_lookup(self, node: Node) -> None:
        container, key = self._object_in(node.input(0)), constant_of(node.input(1))
        if container is None or key is None or str(key) not in container.attributes:
            return
        read = insert_before(node, "prim::GetAttr", node.inputs[:1], [node.output().type])
        replace_node(node, read.s_("name", str(key)).outputs)
        self._fold_read(read)
        self.changed = True

    def _can_be_constant(self, held: Any) -> bool:
        objects = (part for part in parts_of(held) if isinstance(part, ScriptObject))
        return not any(part.type.is_module or self._has_state(part) for part in objects)

    def _has_state(self, instance: ScriptObject) -> bool:
        return any((instance.type, name) in self._unfrozen for name in instance.attributes)
