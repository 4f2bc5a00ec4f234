"""Specialises one call of an operator: folds it, drops it, or inserts it with typed results."""

from collections.abc import Callable, Sequence
from functools import reduce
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
    NONE,
    NUMBER,
    ListType,
    TensorType,
    Type,
    holds_tensors,
    members_of,
)
from .builder import Builder, leaves
from .samples import Sample, Sampler, Untraceable, evaluate

_LARGEST_FOLD = 16 << 20  # bytes, unless the inputs are larger still
_LONGEST_SPLIT = 256
_END_OF_AXIS = 1 << 62


def _kinds(aten: str, prim: str = "") -> frozenset[str]:
    return frozenset([*(f"aten::{n}" for n in aten.split()), *(f"prim::{n}" for n in prim.split())])


# A guard on dtype and rank settles these.
_TYPE_QUERIES = _kinds(
    "dim is_floating_point is_complex is_signed element_size",
    "dtype device layout requires_grad is_cuda is_cpu is_nested is_quantized is_sparse is_mkldnn",
)
_SIZE_QUERIES = _kinds("size len numel", "shape")
# These only rearrange a list's items, so their kernels run as well on the IR's values.
_LIST_OPERATORS = _kinds("__getitem__ len slice add list copy", "WithItem")
# These do as their names say whenever the result shares memory with the argument.
_RETURN_THEIR_ARGUMENT = _kinds("to type_as cpu dropout feature_dropout alpha_dropout resolve_conj")
_KEEP_THEIR_ELEMENTS = _kinds("to contiguous detach alias", "data")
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
        known = self._fold(node, is_private) or self._answer_query(node)
        if known is not None:
            return known
        if not any(holds_tensors(value.type) for value in node.inputs + node.outputs):
            return self._scalar_results(node)
        if not self._admits(node):
            raise Untraceable("no backend takes it")
        _require_predictable(node, operator)
        builder.roll_back(mark)
        pinned = list(map(self._pin_unless_flexible, operator.schema.arguments, inputs))
        if operator.effects.size_dependent_rank and not _is_static(pinned[0]):
            return [self._squeeze(kind, pinned, types)]
        return self._tensor_results(builder.insert(kind, pinned, types), is_private)

    def size(self, tensor: Value, axis: int) -> Value:
        builder, type_ = self._builder, tensor.type
        assert isinstance(type_, TensorType) and type_.sizes is not None
        if not -len(type_.sizes) <= axis < len(type_.sizes):
            raise Untraceable("its dimension is out of range")
        axis %= len(type_.sizes)
        if type_.sizes[axis] is not None:
            return builder.constant(type_.sizes[axis])
        size = builder.insert("aten::size", [tensor, builder.constant(axis)], [INT]).output()
        builder.note_scalar(size, builder.example(tensor).shape[axis], varies=False)
        return size

    def _fold(self, node: Node, is_private: bool) -> list[Value] | None:
        builder = self._builder
        if not all(map(is_constant, _all_leaves(node.inputs))):
            return None
        arguments = [builder.example(value) for value in node.inputs]
        results = evaluate(node, arguments)
        made = _bytes(results)
        if made is not None and not (
            is_private and made <= max(_LARGEST_FOLD, _bytes(arguments) or 0)
        ):
            return None
        return [builder.constant(r, v.type) for r, v in zip(results, node.outputs, strict=True)]

    def _answer_query(self, node: Node) -> Sequence[Value] | None:
        builder, kind, inputs = self._builder, node.kind, node.inputs
        if kind in ("aten::__is__", "aten::__isnot__"):
            return [builder.constant(self._are_one(*inputs) == (kind == "aten::__is__"))]
        if not inputs:
            return None
        if kind in _LIST_OPERATORS and isinstance(inputs[0].type, ListType):
            return [self._rearrange(node)]
        if not isinstance(inputs[0].type, TensorType):
            return None
        if kind in _TYPE_QUERIES:
            example = builder.example(inputs[0])
            return [
                builder.constant(*evaluate(node, [np.empty([0] * example.ndim, example.dtype)]))
            ]
        return [self._size_query(node)] if kind in _SIZE_QUERIES else None

    def _are_one(self, left: Value, right: Value) -> bool:
        """Operators that return their argument were dropped, so other results are new objects."""
        if left is right or NONE in (left.type, right.type):
            return left.type == right.type
        if not (isinstance(left.type, TensorType) and isinstance(right.type, TensorType)):
            raise Untraceable("it compares the identity of values that are not tensors")
        if {left.node.kind, right.node.kind} & {"prim::Loop", "aten::contiguous", "aten::to"}:
            raise Untraceable("it compares tensors that may or may not be one")
        if left.node.kind == right.node.kind == "prim::Param":
            distinct = self._builder.insert("aten::__isnot__", [left, right], [BOOL])
            self._builder.insert("prim::Expect", distinct.outputs, [])
        return False

    def _size_query(self, node: Node) -> Value:
        builder, (tensor, *axis) = self._builder, node.inputs
        if axis or node.kind == "aten::len":
            return self.size(tensor, constant_of(builder.pin(axis[0])) if axis else 0)
        sizes = [self.size(tensor, i) for i in range(builder.example(tensor).ndim)]
        if node.kind != "aten::numel":
            return builder.make_list(sizes, ListType(INT))
        return reduce(
            lambda *pair: self.call("aten::mul", pair, [INT], True)[0],
            sizes or [builder.constant(1)],
        )

    def _rearrange(self, node: Node) -> Value:
        builder = self._builder
        operands = node.inputs[:2] if node.kind == "prim::WithItem" else node.inputs  # not its item
        arguments = [
            [*builder.items(v)] if isinstance(v.type, ListType) else constant_of(builder.pin(v))
            for v in operands
        ]
        (result,) = evaluate(node, [*arguments, *node.inputs[len(operands) :]])
        if isinstance(result, list):
            return builder.make_list(result, node.output().type)
        return result if isinstance(result, Value) else builder.constant(result)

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
            pair = self.size(tensor, axis), builder.constant(1)
            if constant_of(builder.pin(self.call("aten::eq", pair, [BOOL], True)[0])):
                node = builder.insert(kind, [tensor, builder.constant(axis)], types)
                (tensor,) = self._tensor_results(node, is_private=False)
        return tensor

    def _tensor_results(self, node: Node, is_private: bool) -> Sequence[Value]:
        builder = self._builder
        results = self._sampler.results(node, [builder.example(value) for value in node.inputs])
        is_static = _has_static_results(node)
        if _changes_nothing(node, results, is_static, is_private):
            return [node.input(0)]
        outputs = []
        for value, result in zip(node.outputs, results, strict=True):
            if isinstance(result, list) and len(result) <= _LONGEST_SPLIT:
                types = [_type_of(item, is_static) for item in result]
                items = builder.insert("prim::ListUnpack", [value], types).outputs
                outputs.append(builder.make_list(items, value.type))
            else:
                value.type = _type_of(result, is_static)
                outputs.append(value)
        return outputs


def _all_leaves(values: Sequence[Value]) -> list[Value]:
    return [leaf for value in values for leaf in leaves(value)]


def _is_static(value: Value) -> bool:
    return isinstance(value.type, TensorType) and value.type.shape is not None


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


def _type_of(result: Any, is_static: bool) -> TensorType:
    if not isinstance(result, Sample):
        raise Untraceable("its result is read out of a tensor, or is a long list")
    sizes = result.shape if is_static else (None,) * result.ndim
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
        if not all(is_constant(leaf) or _is_static(leaf) for leaf in leaves(value)):
            return False
    return True


def _changes_nothing(node: Node, results: list[Any], is_static: bool, is_private: bool) -> bool:
    if node.kind == "prim::AsInPlace":
        return is_static and results[0].shares_input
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
