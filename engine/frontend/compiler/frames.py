"""The variables of a block and the way control leaves it, and how two branches join.

The IR has no jumps. A block that may leave early instead yields a flag and the values that its
loop or function should end with, and the code after it runs only if the flag is false.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from enum import Enum, auto

from ...ir import Block, Node, Value, is_constant
from ...ir.types import Type
from .builder import Builder
from .conversions import coerce, common_type, joined_type
from .symbols import Symbol, Undefined

# What an exit carries besides the variables of its loop. No variable can have these names.
RESULT = "<result>"
HAS_RETURNED = "<has returned>"
KEEPS_LOOPING = "<keeps looping>"


class Flow(Enum):
    CONTINUES = auto()
    MAY_EXIT = auto()
    EXITS = auto()  # by return, break or continue
    RAISES = auto()


@dataclass(eq=False)
class Frame:
    block: Block
    parent: Frame | None = None
    variables: dict[str, Symbol] = field(default_factory=dict)
    refined: dict[str, Value] = field(default_factory=dict)  # outer ones, known to be narrower
    flow: Flow = Flow.CONTINUES
    has_exited: Value | None = None  # the flag, if the flow is MAY_EXIT
    exit_values: dict[str, Value] = field(default_factory=dict)

    @property
    def is_live(self) -> bool:
        return self.flow in (Flow.CONTINUES, Flow.MAY_EXIT)

    def find(self, name: str) -> Symbol | None:
        frame: Frame | None = self
        while frame is not None:
            if name in frame.variables:
                return frame.variables[name]
            if name in frame.refined:
                return frame.refined[name]
            frame = frame.parent
        return None

    def bind(self, name: str, symbol: Symbol) -> None:
        if isinstance(symbol, Value) and not (is_constant(symbol) or symbol.has_debug_name):
            symbol.debug_name = name
        self.variables[name] = symbol

    def exit_with(self, values: Mapping[str, Value], flag: Value | None = None) -> None:
        self.flow = Flow.EXITS if flag is None else Flow.MAY_EXIT
        self.has_exited, self.exit_values = flag, dict(values)

    def exit_value(self, builder: Builder, slot: str, type_: Type) -> Value:
        """What this block yields for a slot, even if it leaves in a way that does not fill it."""
        if slot in self.exit_values:
            return self.exit_values[slot]
        if slot in (HAS_RETURNED, KEEPS_LOOPING):
            return builder.constant(False)
        with builder.graph.inserting_at(self.block):
            return builder.uninitialized(type_)


class Join:
    """Gives a `prim::If` its outputs, and brings the frame around it up to date."""

    def __init__(self, builder: Builder, node: Node, branches: Sequence[Frame]) -> None:
        self._builder = builder
        self._node = node
        self._branches = branches

    def into(self, outer: Frame, declared: Mapping[str, Type]) -> None:
        live = [branch for branch in self._branches if branch.is_live]
        names = [name for branch in live for name in branch.variables]
        if len(live) == 1:  # as after `assert x is not None`
            names += live[0].refined
        for name in dict.fromkeys(names):
            before = outer.find(name)
            earlier_type = before.type if isinstance(before, Value) else None
            outer.bind(name, self._variable(name, live, declared.get(name, earlier_type)))
        self._join_exits(outer)

    def _variable(self, name: str, live: list[Frame], earlier_type: Type | None) -> Symbol:
        symbols = [branch.find(name) for branch in live]
        first = symbols[0]
        if first is None or None in symbols:
            return Undefined(f"{name} is not defined in both branches of an earlier `if`")
        values = [symbol for symbol in symbols if isinstance(symbol, Value)]
        if all(symbol == first for symbol in symbols) and not any(map(self._is_inside, values)):
            return first
        if len(values) < len(symbols):
            undefined = (symbol for symbol in symbols if isinstance(symbol, Undefined))
            return next(undefined, Undefined(f"{name} is not a value in an earlier branch"))
        type_ = joined_type(values, earlier_type)
        if type_ is None:
            one, other = (value.type.annotation for value in values)
            return Undefined(f"type mismatch: {name} is {one} in one branch, {other} in the other")
        given = dict(zip(live, values, strict=True))
        return self._output(type_, [self._yielded(b, given.get(b), type_) for b in self._branches])

    def _yielded(self, branch: Frame, value: Value | None, type_: Type) -> Value:
        with self._builder.graph.inserting_at(branch.block):
            if value is None:
                return self._builder.uninitialized(type_)
            return coerce(self._builder, value, type_, "the variable")

    def _join_exits(self, outer: Frame) -> None:
        flows = {branch.flow for branch in self._branches} - {Flow.RAISES}
        if flows <= {Flow.CONTINUES}:
            outer.flow = Flow.CONTINUES if flows else Flow.RAISES
            outer.has_exited, outer.exit_values = None, {}
            return
        slots = dict.fromkeys(slot for branch in self._branches for slot in branch.exit_values)
        values = {slot: self._exit_value(slot) for slot in slots}
        outer.exit_with(values, None if flows == {Flow.EXITS} else self._exit_flag())

    def _exit_value(self, slot: str) -> Value:
        filled = [b.exit_values[slot] for b in self._branches if slot in b.exit_values]
        type_ = common_type(value.type for value in filled)
        values = [branch.exit_value(self._builder, slot, type_) for branch in self._branches]
        return values[0] if values[0] is values[1] else self._output(type_, values)

    def _exit_flag(self) -> Value:
        flags = [
            branch.has_exited or self._builder.constant(branch.flow is Flow.EXITS)
            for branch in self._branches
        ]
        return self._output(flags[0].type, flags)

    def _is_inside(self, value: Value) -> bool:
        return value.node.owning_block in self._node.blocks

    def _output(self, type_: Type, values: Sequence[Value]) -> Value:
        self._builder.count_work()
        return add_if_output(self._node, type_, values)


def add_if_output(node: Node, type_: Type, values: Sequence[Value]) -> Value:
    for block, value in zip(node.blocks, values, strict=True):
        block.return_node.add_input(value)
    output = node.add_output()
    output.type = type_
    return output
