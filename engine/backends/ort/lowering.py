"""Runs the lowering rules over a group, or over one node to learn whether they accept it."""

import inspect
from collections.abc import Iterable
from dataclasses import dataclass
from functools import cache
from typing import Any

import numpy as np

from ...errors import JitError
from ...ir import Graph, Node, Value, constant_of, is_constant
from ...ir.types import BOOL, FLOAT, INT, NONE, TensorType
from .builder import INPUT, OnnxBuilder, Operand
from .rules import NUMBER_OPERATORS, RULES
from .sizes import RefusalError, Symbol, compute, require
from .table import Rule


@dataclass
class LoweredGroup:
    builder: OnnxBuilder
    inputs: list[Operand | Symbol]
    outputs: list[Any]  # operands and numbers


def lower_group(group: Graph) -> LoweredGroup:
    lowering = _Lowering()
    inputs = [lowering.add_input(value) for value in group.inputs]
    for node in group.nodes:
        if node.kind != "prim::Constant":
            lowering.lower(node)
    return LoweredGroup(lowering.builder, inputs, [lowering.read(v) for v in group.outputs])


def refusal_of(node: Node) -> str | None:
    """Lower the node on its own, so that what is accepted and what is built cannot drift apart."""
    if node.kind == "prim::Constant":
        return None
    lowering = _Lowering()
    try:
        lowering.lower_alone(node)
    except (RefusalError, JitError) as error:
        return str(error)
    return lowering.builder.sizes.typical_refusal


def has_rule(kind: str) -> bool:
    return kind in RULES or kind in NUMBER_OPERATORS or kind == "prim::Constant"


class _Lowering:
    def __init__(self) -> None:
        self.builder = OnnxBuilder()
        self._values: dict[Value, Any] = {}

    def add_input(self, value: Value) -> Operand | Symbol:
        type_, sizes = value.type, self.builder.sizes
        result: Operand | Symbol
        if type_ in (INT, FLOAT, BOOL):
            result = sizes.add_input()
        elif isinstance(type_, TensorType) and type_.dtype is not None and type_.sizes is not None:
            hints = type_.typical_shape or (None,) * len(type_.sizes)
            require(0 not in hints, "a tensor is empty")
            shape = [
                sizes.add_input(hint) if size is None else size
                for size, hint in zip(type_.sizes, hints, strict=True)
            ]
            position = len(self._values)
            result = self.builder.emit(INPUT, shape=shape, dtype=type_.dtype, position=position)
        else:
            raise RefusalError(f"an argument of type {type_} is not supported")
        self._values[value] = result
        return result

    def read(self, value: Value) -> Any:
        return self._wrap(constant_of(value)) if is_constant(value) else self._values[value]

    def _wrap(self, held: Any) -> Any:
        if isinstance(held, list | tuple):
            return [self._wrap(item) for item in held]
        require(not isinstance(held, complex), "complex numbers are not supported")
        return self.builder.constant(held) if isinstance(held, np.ndarray) else held

    def lower_alone(self, node: Node) -> None:
        if node.kind == "prim::ListUnpack":
            node = node.input().node
            require(node.kind in RULES, "the list comes from outside the group")
        self._add_free_inputs(node.inputs)
        self.lower(node)

    def _add_free_inputs(self, values: Iterable[Value]) -> None:
        for value in values:
            if value.node.kind == "prim::ListConstruct":
                self._add_free_inputs(value.node.inputs)
                self.lower(value.node)
            elif not is_constant(value) and value not in self._values:
                self.add_input(value)

    def lower(self, node: Node) -> None:
        arguments = [self.read(value) for value in node.inputs]
        self.builder.node = node
        if node.kind in NUMBER_OPERATORS and _is_on_numbers(node):
            result = compute(node.kernel, *arguments)
        else:
            result = _rule_for(node)(self.builder, *arguments)
        is_single = len(node.outputs) == 1 and node.kind != "prim::ListUnpack"
        for value, lowered in zip(node.outputs, [result] if is_single else result, strict=True):
            _check_type(value, lowered)
            self._values[value] = lowered


def _is_on_numbers(node: Node) -> bool:
    types = {value.type for value in (*node.inputs, *node.outputs)}
    is_product = node.kind == "aten::mul" and types == {INT}  # its own rule lets factors cancel
    return types <= {INT, FLOAT, BOOL} and not is_product


def _rule_for(node: Node) -> Rule:
    require(node.kind in RULES, "there is no lowering")
    require(all(value.type is NONE for value in node.written_inputs), "it writes to an argument")
    require(_takes(RULES[node.kind], len(node.inputs)), "this overload has no lowering")
    return RULES[node.kind]


@cache
def _takes(rule: Rule, count: int) -> bool:
    try:
        inspect.signature(rule).bind(None, *range(count))
    except TypeError:
        return False
    return True


def _check_type(value: Value, lowered: Any) -> None:
    """A rule's result must be what the profile saw."""
    type_ = value.type
    if isinstance(type_, TensorType) and value.has_uses:
        require(isinstance(lowered, Operand), "a result has no lowering")
        require(type_.dtype is not None and lowered.dtype == type_.dtype, "the dtype would differ")
        require(0 not in (type_.typical_shape or ()), "a tensor is empty")
        require(lowered.rank == type_.rank, "the rank would differ")
        for size, seen in zip(lowered.shape, type_.sizes or (), strict=True):
            require(seen is None or isinstance(size, Symbol) or size == seen, "a size would differ")
