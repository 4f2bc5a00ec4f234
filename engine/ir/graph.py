"""Graphs: the owners and factories of nodes."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

from ..errors import IRError
from .block import Block, NodeList
from .checker import check_graph
from .constants import store_constant
from .node import Node
from .objects import type_of
from .operators import overloads_of
from .printer import graph_text
from .schema import FunctionSchema
from .source import ROOT_SCOPE
from .types import TENSOR, ListType, TupleType, Type
from .value import Names, Value


class Graph:
    """A function body in SSA form. It is not thread-safe.

    `create…` methods return detached nodes. `insert…` methods attach them at the insertion
    point, which is the end of the graph unless `inserting_at` moves it.
    """

    def __init__(self) -> None:
        self.names = Names()
        self.current_scope = ROOT_SCOPE
        self.block = Block(self, None)
        self.insert_point = self.block.return_node

    @property
    def inputs(self) -> tuple[Value, ...]:
        return self.block.inputs

    @property
    def outputs(self) -> tuple[Value, ...]:
        return self.block.outputs

    @property
    def nodes(self) -> NodeList:
        return self.block.nodes

    @property
    def param_node(self) -> Node:
        return self.block.param_node

    @property
    def return_node(self) -> Node:
        return self.block.return_node

    def walk(self) -> Iterator[Node]:
        """Every node, those of nested blocks included."""
        return self.block.walk()

    def find_all(self, kind: str) -> list[Node]:
        return [node for node in self.walk() if node.kind == kind]

    def add_input(self, name: str = "", type_: Type = TENSOR) -> Value:
        return self.block.add_input(name, type_)

    def register_output(self, value: Value) -> int:
        return self.block.register_output(value)

    def append_node(self, node: Node) -> Node:
        return self.block.append_node(node)

    def prepend_node(self, node: Node) -> Node:
        return self.block.prepend_node(node)

    def create(self, kind: str, inputs: Iterable[Value] = (), num_outputs: int = 1) -> Node:
        if "::" not in kind:
            raise IRError(f"a node's kind needs a namespace, as in aten::add; got {kind!r}")
        node = Node(self, kind)
        try:
            for value in inputs:
                node.add_input(value)
        except IRError:
            node.destroy()
            raise
        for _ in range(num_outputs):
            node.add_output()
        return node

    def create_block(self, owner: Node) -> Block:
        return Block(self, owner)

    def create_clone(self, node: Node, values: dict[Value, Value]) -> Node:
        """A copy of `node`, from any graph, with its blocks.

        Inputs are mapped through `values`, or kept if absent from it. The outputs are added to it.
        """
        clone = node.alloc_new_instance(self)
        clone.clone_from(node)
        for value in node.inputs:
            clone.add_input(values.get(value, value))
        for block in node.blocks:
            clone.add_block().clone_from(block, values)
        for value in node.outputs:
            values[value] = clone.add_output().copy_metadata(value)
        return clone

    @contextmanager
    def inserting_at(self, place: Node | Block) -> Iterator[None]:
        """Insert before a node, or at the end of a block."""
        previous = self.insert_point
        self.insert_point = place.return_node if isinstance(place, Block) else place
        try:
            yield
        finally:
            self.insert_point = previous

    @contextmanager
    def in_scope(self, name: str) -> Iterator[None]:
        previous = self.current_scope
        self.current_scope = previous.push(name)
        try:
            yield
        finally:
            self.current_scope = previous

    def insert_node(self, node: Node) -> Node:
        return node.insert_before(self.insert_point)

    def insert_typed(self, kind: str, inputs: Iterable[Value], types: Iterable[Type]) -> Node:
        """Insert a node with one output for each of `types`."""
        node = self.insert_node(self.create(kind, inputs, 0))
        for type_ in types:
            node.add_output().type = type_
        return node

    def insert_constant(self, held: Any, type_: Type | None = None) -> Value:
        node = self.insert_typed("prim::Constant", (), [type_ or type_of(held)])
        store_constant(node, held)
        return node.output()

    def insert_list(self, items: Iterable[Value], element: Type) -> Value:
        return self.insert_typed("prim::ListConstruct", items, [ListType(element)]).output()

    def insert_tuple(self, items: Sequence[Value]) -> Value:
        type_ = TupleType(tuple(item.type for item in items))
        return self.insert_typed("prim::TupleConstruct", items, [type_]).output()

    def insert(self, kind: str, /, *args: Any, **kwargs: Any) -> Node:
        """Insert an operator. Arguments are values or constants; defaults are filled in."""
        for operator in overloads_of(kind):
            schema = operator.schema
            filled = schema.fill(args, kwargs)
            if filled is None:
                continue
            types = _argument_types(schema, filled)
            if (bindings := schema.bind(types)) is not None:
                inputs = [
                    given if isinstance(given, Value) else self.insert_constant(given, type_)
                    for given, type_ in zip(filled, types, strict=True)
                ]
                return self.insert_typed(kind, inputs, schema.return_types(bindings))
        shown = ", ".join(str(a.type if isinstance(a, Value) else type_of(a)) for a in args)
        raise IRError(f"no operator matches {kind}({shown})")

    def insert_graph(self, callee: Graph, inputs: Sequence[Value]) -> list[Value]:
        """Insert a copy of `callee`'s nodes, and return what stands for its outputs."""
        values = dict(zip(callee.inputs, inputs, strict=True))
        for node in callee.nodes:
            self.insert_node(self.create_clone(node, values))
        return [values[output] for output in callee.outputs]

    def copy(self) -> Graph:
        graph = Graph()
        graph.block.clone_from(self.block, {})
        return graph

    def check(self) -> None:
        """Raise `IRError` if the graph is not well formed."""
        check_graph(self)

    def __str__(self) -> str:
        return graph_text(self)

    __repr__ = __str__


def _argument_types(schema: FunctionSchema, filled: Sequence[Any]) -> list[Type]:
    types = [given.type if isinstance(given, Value) else type_of(given) for given in filled]
    for i, argument in enumerate(schema.arguments):
        if isinstance(filled[i], list) and not filled[i]:  # an empty list takes the formal's type
            options = (argument.type, *argument.type.contained)
            types[i] = next((t for t in options if isinstance(t, ListType)), types[i])
    return types
