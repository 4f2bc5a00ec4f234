"""Specialises one call of an operator: folds it, drops it, or inserts it with typed results."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from ..ir import Node, Value, constant_of, is_constant
from ..ir.dtypes import BOOL as BOOL_DTYPE
from ..ir.dtypes import UINT8
from ..ir.operators import Operator
from ..ir.schema import Argument
from ..ir.types import (
    BOOL,
    FLOAT,
    INT,
    NUMBER,
    TensorType,
    Type,
    holds_tensors,
    members_of,
)
from .builder import Builder, leaves
from .queries import answer_query, is_static, size_of
from .samples import Sample, Sampler, Untraceable, evaluate

_LARGEST_FOLD = 16 << 20  # bytes, unless the inputs are larger still
_LONGEST_SPLIT = 256
_END_OF_AXIS = 1 << 62

# These do as their names say whenever the result shares memory with the argument.
_RETURN_THEIR_ARGUMENT = {"aten::to", "aten::type_as", "aten::cpu", "aten::resolve_conj"}
_RETURN_THEIR_ARGUMENT |= {"aten::dropout", "aten::feature_dropout", "aten::alpha_dropout"}
_KEEP_THEIR_ELEMENTS = {"aten::to", "aten::contiguous", "aten::detach", "aten::alias", "prim::data"}
# Integers that may stay unknown until run time, since no rank or dtype depends on them.
_SIZE_ARGUMENTS = {"size", "shape", "sizes", "start", "end", "length", "index", "repeats", "pad"}
_SIZE_ARGUMENTS |= {"output_size", "split_size", "split_sizes", "n", "m", "k", "diagonal"}


class OperatorSpecializer:
    def __init__(self, builder: Builder, sampler: Sampler, admits: Callable[[Node], bool]) -> None:
        self._builder, self._sampler, self._admits = builder, sampler, admits

    def call(
        self, kind: str, inputs: Sequence[Value], types: Sequence[Type], is_private: bool
    ) -> Sequence[Value]:
        """The values for the call's results. `is_private`: none of them is written or escapes."""
        builder, mark = self._builder, self._builder.mark()
        node = builder.insert(kind, inputs, types)
        operator = node.maybe_operator
        if operator is None or not _is_repeatable(node):
            raise Untraceable("it has no pure kernel for these inputs")
        if (folded := self._fold(node, is_private)) is not None:
            return folded
        if (answer := answer_query(builder, node)) is not None:
            return [answer]
        if not any(holds_tensors(value.type) for value in node.inputs + node.outputs):
            return self._scalar_results(node)
        if not self._admits(node):
            raise Untraceable("no backend takes it")
        _require_predictable(node, operator)
        builder.roll_back(mark)
        pinned = list(map(self._pin_unless_flexible, operator.schema.arguments, inputs))
        if operator.effects.size_dependent_rank and not is_static(pinned[0]):
            return [self._squeeze(kind, pinned, types)]
        return self._tensor_results(builder.insert(kind, pinned, types), is_private)

    def _fold(self, node: Node, is_private: bool) -> list[Value] | None:
        builder = self._builder
        if not all(map(is_constant, _all_leaves(node.inputs))):
            return None
        arguments = [builder.example(value) for value in node.inputs]
        results = evaluate(node, arguments)
        made, allowed = _bytes(results), max(_LARGEST_FOLD, _bytes(arguments) or 0)
        if made is not None and (made > allowed or not is_private):
            return None
        return [builder.constant(r, v.type) for r, v in zip(results, node.outputs, strict=True)]

    def _scalar_results(self, node: Node) -> Sequence[Value]:
        builder = self._builder
        results = evaluate(node, [builder.example(value) for value in node.inputs])
        for value, result in zip(node.outputs, results, strict=True):
            if value.type not in (INT, FLOAT, BOOL):
                raise Untraceable(f"its result is a {value.type} that is not constant")
            builder.note_scalar(value, result, any(map(builder.varies, node.inputs)))
        return node.outputs

    def _pin_unless_flexible(self, argument: Argument, value: Value) -> Value:
        is_flexible = argument.name in _SIZE_ARGUMENTS or NUMBER in members_of(argument.type)
        return value if is_flexible and value.type is not BOOL else self._builder.pin(value)

    def _squeeze(self, kind: str, inputs: list[Value], types: Sequence[Type]) -> Value:
        """Expects the same axes to have size one as in the example."""
        if kind != "aten::squeeze":
            raise Untraceable("the rank of its result depends on sizes")
        builder, (tensor, *given) = self._builder, inputs
        example = builder.example(tensor)
        axes = np.ravel(constant_of(given[0])).tolist() if given else range(example.ndim)
        if not all(-example.ndim <= axis < example.ndim for axis in axes):
            raise Untraceable("its dimension is out of range")
        for axis in sorted({axis % example.ndim for axis in axes}, reverse=True):
            pair = size_of(builder, tensor, axis), builder.constant(1)
            if constant_of(builder.pin(self.call("aten::eq", pair, [BOOL], True)[0])):
                node = builder.insert(kind, [tensor, builder.constant(axis)], types)
                (tensor,) = self._tensor_results(node, is_private=False)
        return tensor

    def _tensor_results(self, node: Node, is_private: bool) -> Sequence[Value]:
        builder = self._builder
        results = self._sampler.results(node, [builder.example(value) for value in node.inputs])
        has_sizes = _has_static_results(node)
        if _changes_nothing(node, results, has_sizes, is_private):
            return [node.input(0)]
        outputs = []
        for value, result in zip(node.outputs, results, strict=True):
            if isinstance(result, list) and len(result) <= _LONGEST_SPLIT:
                types = [_type_of(item, has_sizes) for item in result]
                items = builder.insert("prim::ListUnpack", [value], types).outputs
                outputs.append(builder.make_list(items, value.type))
            else:
                value.type = _type_of(result, has_sizes)
                outputs.append(value)
        return outputs


def _all_leaves(values: Sequence[Value]) -> list[Value]:
    return [leaf for value in values for leaf in leaves(value)]


def _is_repeatable(node: Node) -> bool:
    """Dropout in eval mode is: it takes the run's random state, but draws nothing."""
    operator = node.operator
    reads_context = operator.takes_context and not operator.effects.only_if
    return not (reads_context or operator.effects.opaque or node.is_nondeterministic)


def _bytes(values: Any) -> int | None:
    """None if there is no tensor among `values`."""
    if isinstance(values, list | tuple):
        sizes = [size for size in map(_bytes, values) if size is not None]
        return sum(sizes) if sizes else None
    return values.nbytes if isinstance(values, np.ndarray) else None


def _type_of(result: Any, has_sizes: bool) -> TensorType:
    if not isinstance(result, Sample):
        raise Untraceable("its result is read out of a tensor, or is a long list")
    sizes = result.shape if has_sizes else (None,) * result.ndim
    return TensorType(result.dtype, sizes, typical_shape=result.shape)


def _require_predictable(node: Node, operator: Operator) -> None:
    if not operator.effects.data_dependent_shape:
        return
    if node.kind == "aten::index":
        unknown = [index for index in leaves(node.input(1)) if not is_constant(index)]
        if not any(getattr(index.type, "dtype", None) in (BOOL_DTYPE, UINT8) for index in unknown):
            return
    raise Untraceable("the shape of its result depends on data")


def _has_static_results(node: Node) -> bool:
    takes_tensor = bool(node.inputs) and isinstance(node.input(0).type, TensorType)
    for argument, value in zip(node.schema.arguments, node.inputs, strict=False):
        is_operand = takes_tensor and NUMBER in members_of(argument.type)
        if is_operand or (node.kind, argument.name) == ("aten::select", "index"):
            continue
        if not all(is_constant(leaf) or is_static(leaf) for leaf in leaves(value)):
            return False
    return True


def _changes_nothing(node: Node, results: list[Any], has_sizes: bool, is_private: bool) -> bool:
    if node.kind == "prim::AsInPlace":
        return has_sizes and results[0].shares_input
    has_format = node.has_named_input("memory_format") and node.get("memory_format") is not None
    if node.kind in _RETURN_THEIR_ARGUMENT and not has_format:
        return bool(results[0].shares_input)
    if not is_private:  # someone could tell a new view, or a copy, from the argument itself
        return False
    if node.kind == "aten::slice":
        start, end, step = node.inputs[2:]
        return (
            all(map(is_constant, (start, end)))
            and (not constant_of(start) and constant_of(step) == 1)
            and (constant_of(end) is None or constant_of(end) >= _END_OF_AXIS)
        )
    return node.kind in _KEEP_THEIR_ELEMENTS and results[0].shares_input
