"""Builds a specialised graph, in which every tensor is typed and all that is known is folded."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from ..ir import Graph, Node, Value, constant_of, is_constant
from ..ir.objects import type_of
from ..ir.types import BOOL, FLOAT, INT, ListType, TensorType, TupleType, Type, unshaped
from ..passes.constant_pooling import pool_constants
from ..passes.cse import eliminate_common_subexpressions
from ..passes.dead_code import eliminate_dead_code
from .samples import Sample, Untraceable

CONSTRUCTORS = ("prim::ListConstruct", "prim::TupleConstruct")


class Builder:
    """Lists and tuples here are always constants or constructors, so their items are known."""

    def __init__(self) -> None:
        self.graph = Graph()
        self.origin: Node | None = None  # the node that new ones take their source range from
        self._scalars: dict[Value, Any] = {}  # an example of each one that is not constant
        self._varying: set[Value] = set()  # those that were seen to vary
        self._journal: list[Node] = []

    def add_tensor_input(self, type_: TensorType) -> Value:
        return self.graph.add_input("", type_)

    def add_scalar_input(self, example: Any, varies: bool) -> Value:
        value = self.graph.add_input("", type_of(example))
        self.note_scalar(value, example, varies)
        return value

    def note_scalar(self, value: Value, example: Any, varies: bool) -> None:
        self._scalars[value] = example
        if varies:
            self._varying.add(value)

    def insert(self, kind: str, inputs: Sequence[Value], types: Sequence[Type]) -> Node:
        node = self.graph.insert_typed(kind, inputs, types)
        if self.origin is not None:
            node.copy_metadata(self.origin)
        self._journal.append(node)
        return node

    def insert_scalar(self, kind: str, inputs: Sequence[Value], example: Any) -> Value:
        value = self.insert(kind, inputs, [type_of(example)]).output()
        self.note_scalar(value, example, varies=False)
        return value

    def constant(self, held: Any, type_: Type | None = None) -> Value:
        """`type_` is needed only for a list, whose items may not tell it."""
        if isinstance(held, tuple):
            types = type_.elements if isinstance(type_, TupleType) else [None] * len(held)
            return self.make_tuple(list(map(self.constant, held, types)))
        if isinstance(held, list):
            type_ = _list_type(type_) or type_of(held)
            if not all(isinstance(item, int | float | str) for item in held):
                return self.make_list([self.constant(item) for item in held], type_)
        elif isinstance(held, np.ndarray):
            if type(held) is not np.ndarray:
                raise Untraceable("it takes a quantized or nested tensor")
            type_ = TensorType(held.dtype, held.shape, typical_shape=held.shape)
        else:
            type_ = None
        with self.graph.inserting_at(self.graph.param_node.next or self.graph.block):
            return self.graph.insert_constant(held, type_)

    def make_list(self, items: Sequence[Value], type_: Type) -> Value:
        held = [constant_of(item) for item in items]
        if all(isinstance(item, int | float | str) for item in held):
            return self.constant(held, type_)
        return self.insert("prim::ListConstruct", items, [unshaped(type_)]).output()

    def make_tuple(self, items: Sequence[Value]) -> Value:
        type_ = TupleType(tuple(unshaped(item.type) for item in items))
        return self.insert("prim::TupleConstruct", items, [type_]).output()

    def items(self, value: Value) -> Sequence[Value]:
        if value.node.kind in CONSTRUCTORS:
            return value.node.inputs
        if not isinstance(held := constant_of(value), list):
            raise Untraceable("it takes a container whose items are not known")
        return [self.constant(item) for item in held]

    def example(self, value: Value) -> Any:
        """The value itself if it is constant, and otherwise one like it."""
        if is_constant(value):
            return constant_of(value)
        if value.node.kind in CONSTRUCTORS:
            items = [self.example(item) for item in value.node.inputs]
            return items if isinstance(value.type, ListType) else (*items,)
        if isinstance(type_ := value.type, TensorType):
            assert type_.dtype is not None and type_.typical_shape is not None
            return Sample(type_.dtype, type_.typical_shape)
        return self._scalars.get(value)

    def varies(self, value: Value) -> bool:
        return any(leaf in self._varying for leaf in leaves(value))

    def pin(self, value: Value) -> Value:
        """A constant in place of a scalar or list, with a check that it is right."""
        if value.node.kind == "prim::ListConstruct":
            return self.make_list([self.pin(item) for item in value.node.inputs], value.type)
        if is_constant(value) or value.type not in (INT, FLOAT, BOOL):
            return value
        if value in self._varying:
            raise Untraceable("it needs a constant where the value varies")
        expected = self.constant(self._scalars[value])
        if value.type is not BOOL:
            value = self.insert_scalar("aten::eq", [value, expected], True)
        elif not self._scalars[value]:
            value = self.insert_scalar("aten::__not__", [value], True)
        self.insert("prim::Expect", [value], [])
        return expected

    def finish(self, outputs: Sequence[Value]) -> Graph:
        """The graph, tidied. A list among the outputs is built anew on each run."""
        for value in outputs:
            self.graph.register_output(self._fresh(value))
        tidy(self.graph)
        return self.graph

    def _fresh(self, value: Value) -> Value:
        if not isinstance(value.type, ListType | TupleType):
            return value
        kind = "prim::ListConstruct" if isinstance(value.type, ListType) else "prim::TupleConstruct"
        items = [self._fresh(item) for item in self.items(value)]
        return self.insert(kind, items, [value.type]).output()

    def mark(self) -> int:
        return len(self._journal)

    def roll_back(self, mark: int) -> None:
        """Remove the nodes inserted since `mark()`."""
        while len(self._journal) > mark:
            node = self._journal.pop()
            for use in (use for output in node.outputs for use in output.uses):
                use.user.remove_all_inputs()  # only the return of a block that goes too
            node.destroy()

    def inserted_since(self, mark: int) -> Sequence[Node]:
        return self._journal[mark:]


def tidy(graph: Graph) -> None:
    """Leaves each constructor with one user, just after it, so that the two can move together."""
    eliminate_dead_code(graph)
    pool_constants(graph)
    eliminate_common_subexpressions(graph)
    for node in reversed(list(graph.walk())):
        if node.kind in CONSTRUCTORS:
            for user, offset in node.output().uses:
                user.replace_input(
                    offset, graph.create_clone(node, {}).insert_before(user).output()
                )
            node.destroy()


def leaves(value: Value) -> list[Value]:
    """The items of a constructed list or tuple, at any depth; of any other value, itself."""
    if value.node.kind not in CONSTRUCTORS:
        return [value]
    return [leaf for item in value.node.inputs for leaf in leaves(item)]


def _list_type(type_: Type | None) -> Type | None:
    options = (type_, *type_.contained) if type_ else ()
    return next((option for option in options if isinstance(option, ListType)), None)
