"""One walk over a graph that records where its memory flows: the raw facts of alias analysis."""

from collections.abc import Container, Iterable

from ..ir import Block, Graph, Node, Value
from ..ir.operators import Operator
from ..ir.types import (
    ANY,
    TENSOR,
    ClassType,
    DictType,
    FutureType,
    InterfaceType,
    ListType,
    TensorType,
    Type,
)
from .effects import PROFILES, runs_unknown_code

# A value, or None for all that the graph did not make: its arguments, and what calls can reach.
Place = Value | None
OUTSIDE: Place = None

_CONTAINERS = (ListType, DictType, ClassType, InterfaceType, FutureType)


def holds_container(type_: Type) -> bool:
    is_container = type_ is ANY or isinstance(type_, _CONTAINERS)
    return is_container or any(map(holds_container, type_.contained))


def is_mutable(type_: Type) -> bool:
    """Whether a value of this type, or anything in it, can be changed in place."""
    if isinstance(type_, TensorType):
        return True
    return holds_container(type_) or any(map(is_mutable, type_.contained))


class ValueFlow:
    """Tensors flow along directed edges. Containers that may be one and the same are merged.

    Direction keeps two tensors apart when they merely meet in a list or at the end of an `If`.
    Merging lets an item stored through one name of a container be seen through all the others.
    """

    def __init__(self, graph: Graph, ignored_writers: Container[Node]) -> None:
        self.edges: list[tuple[Place, Place]] = []  # the second may be, view or hold the first
        self.written_tensors: list[Place] = []
        self.written_containers: list[Place] = []
        self.constants: list[Value] = []
        self.layout_readers: list[Node] = []
        self.may_reshape = False  # whether any write may change a tensor's sizes
        self._ignored_writers = ignored_writers
        self._parent: dict[Place, Place] = {OUTSIDE: OUTSIDE}
        self._declare(graph.inputs)
        for value in graph.inputs:
            self._flow(OUTSIDE, value)
            if isinstance(value.type, FutureType):  # its run may be writing the other arguments
                self._write_outside()
        self._visit_block(graph.block)

    def knows(self, place: Place) -> bool:
        return place in self._parent

    def find(self, place: Place) -> Place:
        """The place that stands for all those merged with this one."""
        parent = self._parent
        while (above := parent.get(place, place)) is not place:
            parent[place] = parent[above]
            place = above
        return place

    def merge(self, place: Place, into: Place) -> None:
        self._parent[self.find(place)] = self.find(into)

    def _declare(self, values: Iterable[Value]) -> None:
        for value in values:
            if is_mutable(value.type):
                self._parent[value] = value

    def _flow(self, source: Place, target: Place) -> None:
        if source not in self._parent or target not in self._parent:
            return
        if all(place is None or holds_container(place.type) for place in (source, target)):
            self.merge(target, source)
        else:
            self.edges.append((source, target))

    def _flow_pairwise(self, sources: Iterable[Value], targets: Iterable[Value]) -> None:
        for source, target in zip(sources, targets, strict=False):
            self._flow(source, target)

    def _write_outside(self) -> None:
        self.may_reshape = True
        self.written_tensors.append(OUTSIDE)
        self.written_containers.append(OUTSIDE)

    def _visit_block(self, block: Block) -> None:
        for node in block.nodes:
            self._declare(node.outputs)
            for inner in node.blocks:
                self._declare(inner.inputs)
                self._visit_block(inner)
            self._visit(node)

    def _visit(self, node: Node) -> None:
        match node.kind:
            case "prim::Constant":
                self.constants += filter(self.knows, node.outputs)
            case "prim::If":
                for arm in node.blocks:
                    self._flow_pairwise(arm.outputs, node.outputs)
            case "prim::Loop":
                body = node.blocks[0]
                for carried in (node.inputs[2:], body.outputs[1:]):
                    self._flow_pairwise(carried, body.inputs[1:])
                    self._flow_pairwise(carried, node.outputs)
            case "prim::fork":
                self._visit_fork(node, node.g("Subgraph"))
            case "prim::SetAttr":
                self._flow(node.input(1), node.input(0))
                self.written_containers.append(node.input(0))
            case "prim::MissingOperator":
                pass
            case kind if kind in PROFILES:
                self._flow_pairwise(node.inputs, node.outputs)
            case _ if operator := node.maybe_operator:
                self._visit_operator(node, operator)
            case _ if runs_unknown_code(node):
                self._visit_call(node)
            case _:
                for source in node.inputs:
                    for target in node.outputs:
                        self._flow(source, target)

    def _visit_fork(self, node: Node, subgraph: Graph) -> None:
        self._declare(subgraph.inputs)
        self._flow_pairwise(node.inputs, subgraph.inputs)
        self._visit_block(subgraph.block)
        self._flow_pairwise(subgraph.outputs, node.outputs)

    def _visit_call(self, node: Node) -> None:
        for value in node.inputs:
            self._flow(value, OUTSIDE)
        for value in node.outputs:
            self._flow(OUTSIDE, value)
        self._write_outside()
        self.layout_readers.append(node)

    def _visit_operator(self, node: Node, operator: Operator) -> None:
        if operator.effects.layout_sensitive:
            self.layout_readers.append(node)
        for value in filter(self.knows, map(node.named_input, operator.effects.tracks)):
            self.edges.append((value, OUTSIDE))
        written = [value for value in node.written_inputs if self.knows(value)]
        if written and node not in self._ignored_writers:
            self._note_writes(node, operator)
        for i in operator.aliased_inputs:
            if self.knows(node.input(i)):
                self._share(node, i, written)

    def _note_writes(self, node: Node, operator: Operator) -> None:
        for i in operator.written_inputs:
            value, formal = node.input(i), operator.schema.arguments[i].type
            if holds_container(formal):
                self.written_containers.append(value)
            if not holds_container(formal) or formal == ListType(TENSOR):
                self.written_tensors.append(value)
                self.may_reshape |= not _keeps_sizes(node, operator)

    def _share(self, node: Node, i: int, written: list[Value]) -> None:
        """Let input `i` flow into the node's results, and into the inputs that it writes."""
        source = node.input(i)
        for target in (*node.outputs, *written):
            if _gives_only_items(node, i):
                if any(map(is_mutable, source.type.contained)):
                    self.edges.append((source, target))
                continue
            self._flow(source, target)
            if target in written and not holds_container(target.type):
                self._flow(target, source)  # as `set_`, which makes two tensors one


def _keeps_sizes(node: Node, operator: Operator) -> bool:
    """Unlike `unsqueeze_`, `resize_` and the forms with `out=`."""
    is_derived_in_place = operator.pure_form is not None and node.kind.endswith("_")
    return is_derived_in_place or node.kind in ("aten::copy_", "aten::index_put_")


def _gives_only_items(node: Node, i: int) -> bool:
    """Whether input `i` is a flat list or dict that is at most copied, as in `a + b`."""
    argument = node.schema.arguments[i]
    if argument.alias or argument.name in node.operator.effects.aliases:
        return False
    is_flat = not any(map(holds_container, node.input(i).type.contained))
    return is_flat and isinstance(argument.type, ListType | DictType)
