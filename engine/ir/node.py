"""Nodes: their edges, their place in a block, and the operator that they stand for."""

from __future__ import annotations

import sys
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, Self, TextIO

from ..errors import IRError
from .attributes import Attributes
from .constants import constant_of, is_constant
from .context import KernelContext
from .operators import Kernel, Operator, match_operator, operator_for_schema, overloads_of
from .printer import NodePrinter
from .schema import FunctionSchema
from .source import NO_RANGE, CallStack, SourceRange
from .types import NONE, OptionalType, unshaped
from .value import Use, Value

if TYPE_CHECKING:
    from .block import Block
    from .graph import Graph

_SIDE_EFFECTS = frozenset(
    f"prim::{name}"
    for name in (
        *("Print", "RaiseException", "SetAttr", "CallFunction", "CallMethod", "Enter", "Exit"),
        *("PythonOp", "MissingOperator"),
    )
) | {"aten::warn", "aten::save", "aten::manual_seed", "aten::wait"}
_NOT_EXECUTED = frozenset({"prim::Constant", "prim::profile", "prim::profile_ivalue"})


@dataclass
class NodeHandle:
    """A reference that outlives its node: `elem` becomes None when the node is destroyed."""

    elem: Node | None


class Node(Attributes):
    """One operation. A graph creates it detached; every edit keeps the use lists exact.

    Edits do not check that definitions precede uses: `Graph.check` does.
    """

    __slots__ = (
        *("_block", "_blocks", "_graph", "_handle", "_inputs", "_kind", "_next", "_operator"),
        *("_outputs", "_position", "_prev", "callstack", "historic_schema_name", "scope"),
        "source_range",
    )

    def __init__(self, graph: Graph, kind: str) -> None:
        super().__init__()
        self.source_range: SourceRange = NO_RANGE
        self.scope = graph.current_scope
        self.callstack: CallStack | None = None
        self.historic_schema_name: str | None = None
        self._graph = graph
        self._kind = kind
        self._inputs: list[Value] = []
        self._outputs: list[Value] = []
        self._blocks: tuple[Block, ...] = ()
        self._operator: Operator | None = None
        self._handle: NodeHandle | None = None
        # The block keeps these.
        self._block: Block | None = None
        self._prev = self._next = self
        self._position = 0

    @property
    def kind(self) -> str:
        return self._kind

    @property
    def owning_graph(self) -> Graph:
        return self._graph

    @property
    def owning_block(self) -> Block | None:
        return self._block

    @property
    def scope_name(self) -> str:
        return self.scope.path if self.scope else ""

    def copy_metadata(self, other: Node) -> Self:
        self.source_range, self.scope = other.source_range, other.scope
        self.callstack = other.callstack or self.callstack
        return self

    def wrap(self) -> NodeHandle:
        self._handle = self._handle or NodeHandle(self)
        return self._handle

    def alloc_new_instance(self, graph: Graph) -> Node:
        """The first step of cloning: a blank node of this class and kind."""
        return Node(graph, self._kind)

    def clone_from(self, other: Node) -> None:
        """The second step of cloning: everything but inputs, outputs and blocks."""
        self.copy_metadata(other).copy_attributes(other)
        self.historic_schema_name = other.historic_schema_name

    # Inputs, outputs and blocks

    @property
    def inputs(self) -> tuple[Value, ...]:
        return tuple(self._inputs)

    @property
    def num_inputs(self) -> int:
        return len(self._inputs)

    @property
    def outputs(self) -> tuple[Value, ...]:
        return tuple(self._outputs)

    @property
    def blocks(self) -> tuple[Block, ...]:
        return self._blocks

    @property
    def has_uses(self) -> bool:
        return any(output.has_uses for output in self._outputs)

    def input(self, i: int | None = None) -> Value:
        return self._inputs[self._index(i, len(self._inputs), "input")]

    def output(self, i: int | None = None) -> Value:
        return self._outputs[self._index(i, len(self._outputs), "output")]

    def add_input(self, value: Value) -> Value:
        self._begin_edit(value)
        value._uses[Use(self, len(self._inputs))] = None
        self._inputs.append(value)
        return value

    def insert_input(self, i: int, value: Value) -> Value:
        self._index(i, len(self._inputs) + 1, "input")
        self._begin_edit(value)
        self._set_inputs([value, *self._inputs[i:]], start=i)
        return value

    def replace_input(self, i: int, value: Value) -> Value:
        old = self.input(i)
        self._begin_edit(value)
        del old._uses[Use(self, i)]
        value._uses[Use(self, i)] = None
        self._inputs[i] = value
        return old

    def replace_input_with(self, old: Value, new: Value) -> None:
        self._begin_edit(old, new)
        for i, value in enumerate(self._inputs):
            if value is old:
                self.replace_input(i, new)

    def remove_input(self, i: int) -> None:
        self.input(i)
        self._set_inputs(self._inputs[i + 1 :], start=i)

    def remove_all_inputs(self) -> None:
        self._set_inputs([])

    def permute_inputs(self, order: Sequence[int]) -> None:
        self._set_inputs(_permuted(self._inputs, order))

    def add_output(self) -> Value:
        self._begin_edit()
        self._outputs.append(Value(self, len(self._outputs)))
        return self._outputs[-1]

    def insert_output(self, i: int) -> Value:
        self._index(i, len(self._outputs) + 1, "output")
        value = Value(self, i)
        self._set_outputs([value, *self._outputs[i:]], start=i)
        return value

    def erase_output(self, i: int) -> None:
        _require_unused([self.output(i)])
        self._set_outputs(self._outputs[i + 1 :], start=i)

    def remove_all_outputs(self) -> None:
        _require_unused(self._outputs)
        self._set_outputs([])

    def permute_outputs(self, order: Sequence[int]) -> None:
        self._set_outputs(_permuted(self._outputs, order))

    def add_block(self) -> Block:
        self._begin_edit()
        self._blocks += (self._graph.create_block(self),)
        return self._blocks[-1]

    def erase_block(self, i: int) -> None:
        self._begin_edit()
        self._blocks[self._index(i, len(self._blocks), "block")].destroy()
        self._blocks = self._blocks[:i] + self._blocks[i + 1 :]

    def replace_all_uses_with(self, node: Node) -> None:
        if len(node._outputs) != len(self._outputs):
            raise IRError(
                f"{self._kind} has {len(self._outputs)} outputs, {node.kind} {len(node._outputs)}"
            )
        for old, new in zip(self._outputs, node._outputs, strict=True):
            old.replace_all_uses_with(new)

    def replace_with_new_symbol(self, kind: str) -> Node:
        """Insert a twin of another kind before this node, and give it all the users."""
        self._attached_block()
        twin = self._graph.create(kind, self._inputs, 0)
        if (twin.maybe_operator is None) != (self.maybe_operator is None):
            twin.destroy()
            raise IRError(f"only one of {self._kind} and {kind} is an operator on these inputs")
        twin.copy_metadata(self).copy_attributes(self).insert_before(self)
        for output in self._outputs:
            twin.add_output().copy_metadata(output)
        self.replace_all_uses_with(twin)
        return twin

    def destroy(self) -> None:
        if self._block is not None:
            self._block._require_movable(self)
        self.remove_all_outputs()
        while self._blocks:
            self.erase_block(len(self._blocks) - 1)
        self.remove_all_inputs()
        if self._block is not None:
            self._block._unlink(self)
        if self._handle is not None:
            self._handle.elem = None
        self._handle = _DESTROYED

    def _index(self, i: int | None, count: int, what: str) -> int:
        if i is None and count != 1:
            raise IRError(f"{self._kind} has {count} {what}s, not exactly one")
        if i is not None and not 0 <= i < count:
            raise IRError(f"{what} {i} is out of range for this {self._kind}")
        return i or 0

    def _begin_edit(self, *values: Value) -> None:
        if self._handle is _DESTROYED:
            raise IRError(f"this {self._kind} node was destroyed")
        for value in values:
            if value.node._graph is not self._graph:
                raise IRError(f"{value} belongs to another graph")
        self._operator = None

    def _set_inputs(self, values: list[Value], start: int = 0) -> None:
        self._begin_edit()
        for i, old in enumerate(self._inputs[start:], start):
            del old._uses[Use(self, i)]
        for i, new in enumerate(values, start):
            new._uses[Use(self, i)] = None
        self._inputs[start:] = values

    def _set_outputs(self, values: list[Value], start: int = 0) -> None:
        self._begin_edit()
        for i, value in enumerate(values, start):
            value.offset = i
        self._outputs[start:] = values

    # Place in the graph

    @property
    def next(self) -> Node | None:
        return self._next if self._block else None

    @property
    def prev(self) -> Node | None:
        return self._prev if self._block else None

    @property
    def next_in_graph(self) -> tuple[Node | None, Node | None]:
        return self.next, self.prev

    @property
    def blocks_from_graph_block(self) -> int:
        return len(self._ancestry()) - 1

    def iterator(self) -> Iterator[Node]:
        return self._attached_block()._walk_from(self, backwards=False)

    def reverse_iterator(self) -> Iterator[Node]:
        return self._attached_block()._walk_from(self, backwards=True)

    def insert_before(self, node: Node) -> Self:
        self._block_for_insertion(node, "prim::Param")._link_after(node._prev, self)
        return self

    def insert_after(self, node: Node) -> Self:
        self._block_for_insertion(node, "prim::Return")._link_after(node, self)
        return self

    def move_before(self, node: Node) -> None:
        self._detach_to_move(node, "prim::Param").insert_before(node)

    def move_after(self, node: Node) -> None:
        self._detach_to_move(node, "prim::Return").insert_after(node)

    def is_before(self, node: Node) -> bool:
        mine, theirs = self._siblings_with(node)
        return mine._attached_block()._precedes(mine, theirs)

    def is_after(self, node: Node) -> bool:
        return node.is_before(self)

    def is_dominated_by(self, node: Node) -> bool:
        mine, theirs = self._siblings_with(node)
        return theirs is node and mine._attached_block()._precedes(node, mine)

    def find_common_ancestor_block_with(self, node: Node) -> Block:
        return self._siblings_with(node)[0]._attached_block()

    def _attached_block(self) -> Block:
        if self._block is None:
            raise IRError(f"this {self._kind} node is not in a block")
        return self._block

    def _block_beside(self, node: Node, forbidden: str) -> Block:
        self._begin_edit()
        if node._graph is not self._graph:
            raise IRError(f"this {node.kind} node belongs to another graph")
        if node.kind == forbidden:
            raise IRError(f"no node can stand on the far side of {forbidden}")
        enclosing = node._attached_block().owning_node
        while enclosing is not None and self._blocks:
            if enclosing is self:
                raise IRError(f"a {self._kind} node cannot go inside its own blocks")
            enclosing = enclosing._block.owning_node if enclosing._block else None
        return node._attached_block()

    def _block_for_insertion(self, node: Node, forbidden: str) -> Block:
        if self._block is not None:
            raise IRError(f"this {self._kind} node is already in a block; move it instead")
        return self._block_beside(node, forbidden)

    def _detach_to_move(self, node: Node, forbidden: str) -> Self:
        block = self._attached_block()
        self._block_beside(node, forbidden)
        if node is self:
            raise IRError("a node cannot move next to itself")
        block._require_movable(self)
        block._unlink(self)
        return self

    def _ancestry(self) -> list[Node]:
        """This node, then each node that encloses it."""
        chain = [self]
        while (owner := chain[-1]._attached_block().owning_node) is not None:
            chain.append(owner)
        return chain

    def _siblings_with(self, node: Node) -> tuple[Node, Node]:
        """The ancestors of both nodes in the innermost block that holds both."""
        if self._attached_block() is node._block:
            return self, node
        theirs = {ancestor._block: ancestor for ancestor in node._ancestry()}
        for mine in self._ancestry():
            if mine._block in theirs:
                return mine, theirs[mine._block]
        raise IRError("the nodes belong to different graphs")

    # The operator

    @property
    def maybe_operator(self) -> Operator | None:
        if self._operator is None and overloads_of(self._kind):
            types = tuple(unshaped(value.type) for value in self._inputs)
            self._operator = match_operator(self._kind, types)
        return self._operator

    @property
    def operator(self) -> Operator:
        if operator := self.maybe_operator:
            return operator
        types = ", ".join(str(value.type) for value in self._inputs)
        candidates = "".join(f"\n  {op.schema}" for op in overloads_of(self._kind))
        hint = f"the candidates are:{candidates}" if candidates else "it has no overloads"
        raise IRError(f"no operator matches {self._kind}({types}); {hint}")

    @property
    def maybe_schema(self) -> FunctionSchema | None:
        operator = self.maybe_operator
        return operator.schema if operator else None

    @property
    def schema(self) -> FunctionSchema:
        return self.operator.schema

    @property
    def kernel(self) -> Kernel:
        operator = self.operator
        kernel: Kernel = operator.kernel(self) if operator.takes_node else operator.kernel
        return kernel

    def _forget_operator(self) -> None:
        self._operator = None

    def get_operation(self) -> Callable[[list[Any]], None]:
        """The kernel as a function that pops this node's inputs and pushes its outputs."""
        operator, kernel, count = self.operator, self.kernel, len(self._inputs)

        def operation(stack: list[Any]) -> None:
            if len(stack) < count:
                raise IRError(f"{self._kind} needs {count} inputs; the stack has {len(stack)}")
            base = len(stack) - count
            stack[base:] = KernelContext().call(operator, kernel, stack[base:])

        return operation

    def matches(self, schema: str | FunctionSchema, const_inputs: Iterable[str] = ()) -> bool:
        wanted = operator_for_schema(schema).schema
        if wanted.name != self._kind or wanted.bind([v.type for v in self._inputs]) is None:
            return False
        return all(is_constant(self._input_named(name, wanted)) for name in const_inputs)

    def is_member_of(self, operators: Iterable[str | FunctionSchema]) -> bool:
        return any(map(self.matches, operators))

    def has_named_input(self, name: str) -> bool:
        return self.schema.index_of(name) is not None

    def named_input(self, name: str) -> Value:
        return self._input_named(name, self.schema)

    def get(self, name: str) -> Any:
        return constant_of(self.named_input(name))

    def is_constant(self, name: str) -> bool:
        return is_constant(self.named_input(name))

    def _input_named(self, name: str, schema: FunctionSchema) -> Value:
        index = schema.index_of(name)
        if index is None:
            raise IRError(f"{schema} has no argument {name!r}")
        return self._inputs[index]

    @property
    def must_be_none(self) -> bool:
        if self._kind == "prim::AutogradZero":
            return True
        type_ = self._outputs[0].type if len(self._outputs) == 1 else None
        is_blank_constant = self._kind == "prim::Constant" and not self.has_attributes
        return type_ is NONE or (is_blank_constant and isinstance(type_, OptionalType))

    @property
    def is_nondeterministic(self) -> bool:
        operator = self.maybe_operator
        return bool(operator and operator.effects.random and self._effects_apply(operator))

    @property
    def written_inputs(self) -> list[Value]:
        """The inputs that the operator may change in place."""
        operator = self.maybe_operator
        if operator is None or not operator.written_inputs or not self._effects_apply(operator):
            return []
        written = (self._inputs[i] for i in operator.written_inputs)
        return [value for value in written if value.type is not NONE]

    def _effects_apply(self, operator: Operator) -> bool:
        switches = operator.effects.only_if
        return all(not self.is_constant(name) or self.get(name) for name in switches)

    @property
    def has_side_effects(self) -> bool:
        if self._kind in _SIDE_EFFECTS:
            return True
        operator = self.maybe_operator if self._kind.startswith("prim::") else self.operator
        return operator is not None and operator.effects.opaque

    @property
    def not_executed_op(self) -> bool:
        return self._kind in _NOT_EXECUTED

    # Text

    def print(
        self,
        out: TextIO,
        level: int = 0,
        groups: list[Node] | None = None,
        *,
        source_locations: bool = True,
        attributes: bool = True,
        scopes: bool = True,
        body: bool = True,
    ) -> TextIO:
        NodePrinter(out, groups, source_locations, attributes, scopes).node(self, level, body)
        return out

    def dump(self) -> None:
        self.print(sys.stdout)

    def __str__(self) -> str:
        return NodePrinter.text_of(self, body=True)

    def __repr__(self) -> str:
        return NodePrinter.text_of(self, body=False)


_DESTROYED = NodeHandle(None)


def _permuted(values: list[Value], order: Sequence[int]) -> list[Value]:
    if sorted(order) != list(range(len(values))):
        raise IRError(f"{list(order)} is not a permutation of {len(values)} positions")
    return [values[i] for i in order]


def _require_unused(values: Iterable[Value]) -> None:
    for value in values:
        if value.has_uses:
            users = ", ".join(use.user.kind for use in value.uses[:8])
            raise IRError(f"{value} is still used by {users}")
