"""Adds nodes to a graph, each marked with the place in the source that is being compiled."""

import ast
from collections.abc import Iterable, Sequence
from typing import Any, NoReturn

from ...errors import CompileError
from ...ir import Block, Graph, Node, Value
from ...ir.objects import Device, is_instance, type_of
from ...ir.types import NONE, DictType, ListType, OptionalType, TupleType, Type, members_of
from ...limits import check_limit
from .annotations import check_type_size
from .symbols import Program
from .syntax import SourceFile, describe

_POOLED = (type(None), bool, int, float, str, Device)


class MissingOperatorError(CompileError):
    """Abandons the rest of `block`, which cannot run. From inside an expression it escapes."""

    def __init__(self, message: str, block: Block | None) -> None:
        super().__init__(message)
        self.block = block


class Builder:
    def __init__(self, program: Program, file: SourceFile, place: ast.AST) -> None:
        self.graph = Graph()
        self.file = file
        self.place = place
        self.tolerates_missing = program.is_archive  # in typed text it may be a misspelling
        self._program = program
        self._constants: dict[tuple[Type, str], Value] = {}
        self._last_constant = self.graph.param_node
        self._work = 0

    def fail(self, problem: str) -> NoReturn:
        self.file.fail(self.place, problem)

    def count_work(self) -> None:
        """Unrolled loops and nested functions can multiply a short text, so each step counts."""
        self._work += 1
        self._program.work += 1
        check_limit("graph_nodes", max(self._work, self._program.work - self._program.source_size))

    def insert(self, kind: str, inputs: Iterable[Value] = (), types: Iterable[Type] = ()) -> Node:
        self.count_work()
        node = self.graph.insert_typed(kind, inputs, types)
        node.source_range = self.file.origin_of(self.place)
        return node

    def emit(self, kind: str, inputs: Iterable[Value], type_: Type) -> Value:
        return self.insert(kind, inputs, [type_]).output()

    def constant(self, held: Any, type_: Type | None = None) -> Value:
        """Simple constants are made once, at the top of the graph."""
        type_ = type_ or type_of(held)
        if not isinstance(held, _POOLED):
            return self._new_constant(held, type_)
        key = type_, repr(held)  # equality would merge 0.0 with -0.0
        if key not in self._constants:
            with self.graph.inserting_at(self._last_constant.next or self.graph.block):
                self._constants[key] = self._new_constant(held, type_)
            self._last_constant = self._constants[key].node
        return self._constants[key]

    def _new_constant(self, held: Any, type_: Type) -> Value:
        self.count_work()
        value = self.graph.insert_constant(held, type_)
        value.node.source_range = self.file.origin_of(self.place)
        return value

    def literal(self, held: Any, declared: Type | None = None) -> Value:
        """Like `constant`, but containers are built afresh, so a run may change them."""
        if not isinstance(held, list | tuple | dict):
            return self.constant(held)
        options = members_of(declared) if declared else ()
        fitting = (option for option in options if option.contained and is_instance(held, option))
        match next(fitting, None) or type_of(held):
            case ListType(element):
                return self.list([self.literal(item, element) for item in held], element)
            case DictType(key, item) as type_ if isinstance(held, dict):
                pairs = [(self.literal(k, key), self.literal(v, item)) for k, v in held.items()]
                return self.dict(pairs, type_)
            case TupleType(elements) as type_:
                return self.tuple(list(map(self.literal, held, elements)), type_)
        return self.constant(held)

    def uninitialized(self, type_: Type) -> Value:
        return self.emit("prim::Uninitialized", (), type_)

    def cast(self, value: Value, type_: Type) -> Value:
        """The same value under a wider type, or under a narrower one that it is known to have."""
        if value.type == type_:
            return value
        if value.type is NONE and isinstance(type_, OptionalType):
            return self.constant(None, type_)
        return self.emit("prim::unchecked_cast", [value], type_)

    def unpack(self, value: Value) -> Sequence[Value]:
        """The items of a tuple."""
        if value.node.kind == "prim::TupleConstruct":
            return list(map(self.cast, value.node.inputs, value.type.contained))
        return self.insert("prim::TupleUnpack", [value], value.type.contained).outputs

    def note_missing(self, name: str, arguments: Iterable[Value] = ()) -> Node:
        return self.insert("prim::MissingOperator", arguments).s_("name", name)

    def stop_at_missing(self, name: str, arguments: Iterable[Value]) -> NoReturn:
        node = self.note_missing(name, arguments)
        message = describe(self.file.range_of(self.place), f"{name} is not supported")
        raise MissingOperatorError(message, node.owning_block)

    def dict(self, pairs: Iterable[tuple[Value, Value]], type_: DictType) -> Value:
        flat = [value for pair in pairs for value in pair]
        return self.emit("prim::DictConstruct", flat, check_type_size(type_))

    def list(self, items: Iterable[Value], element: Type) -> Value:
        return self.emit("prim::ListConstruct", items, check_type_size(ListType(element)))

    def tuple(self, items: Sequence[Value], type_: Type | None = None) -> Value:
        type_ = type_ or TupleType(tuple(item.type for item in items))
        return self.emit("prim::TupleConstruct", items, check_type_size(type_))


def is_temporary(value: Value) -> bool:
    """Whether nothing refers to the value yet: no node and no variable."""
    return not value.has_uses and not value.has_debug_name
