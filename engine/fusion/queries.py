"""Answers a model's questions about its tensors and lists from what the guard establishes."""

from functools import reduce
from typing import Any

import numpy as np

from ..ir import Node, Value, constant_of, is_constant
from ..ir.types import INT, NONE, ListType, TensorType
from .builder import Builder
from .samples import Untraceable, evaluate

_TYPE_QUERIES = {
    *("aten::dim", "aten::is_floating_point", "aten::is_complex", "aten::is_signed"),
    *("aten::element_size", "prim::dtype", "prim::device", "prim::layout", "prim::requires_grad"),
    *("prim::is_cuda", "prim::is_cpu", "prim::is_nested", "prim::is_quantized"),
    *("prim::is_sparse", "prim::is_mkldnn"),
}
_SIZE_QUERIES = {"aten::size", "aten::len", "aten::numel", "prim::shape"}
# These only rearrange a list's items, so their kernels run as well on the IR's values.
_LIST_OPERATORS = {
    *("aten::__getitem__", "aten::len", "aten::slice", "aten::add", "aten::list", "aten::copy"),
    *("aten::mul", "prim::WithItem"),
}


def answer_query(builder: Builder, node: Node) -> Value | None:
    """What stands for the result of `node`, or None if it is no such question."""
    kind, subject = node.kind, node.inputs[0].type if node.inputs else None
    if kind in ("aten::__is__", "aten::__isnot__"):
        return builder.constant(_are_one(builder, *node.inputs) == (kind == "aten::__is__"))
    if kind in _LIST_OPERATORS and isinstance(subject, ListType):
        return _rearranged(builder, node)
    if kind in _TYPE_QUERIES and isinstance(subject, TensorType):
        blank = np.empty([0] * (subject.rank or 0), subject.dtype)
        return builder.constant(*evaluate(node, [blank]))
    if kind in _SIZE_QUERIES and isinstance(subject, TensorType):
        return _measured(builder, node)
    return None


def size_of(builder: Builder, tensor: Value, axis: int) -> Value:
    example = builder.example(tensor)
    if not -example.ndim <= axis < example.ndim:
        raise Untraceable("its dimension is out of range")
    if is_static(tensor):
        return builder.constant(example.shape[axis])
    operands = [tensor, builder.constant(axis % example.ndim)]
    return builder.insert_scalar("aten::size", operands, example.shape[axis])


def is_static(value: Value) -> bool:
    return isinstance(value.type, TensorType) and value.type.shape is not None


def _measured(builder: Builder, node: Node) -> Value:
    tensor, *axis = node.inputs
    if axis or node.kind == "aten::len":
        return size_of(builder, tensor, constant_of(builder.pin(axis[0])) if axis else 0)
    sizes = [size_of(builder, tensor, i) for i in range(builder.example(tensor).ndim)]
    if node.kind != "aten::numel":
        return builder.make_list(sizes, ListType(INT))

    def times(left: Value, right: Value) -> Value:
        product = builder.example(left) * builder.example(right)
        if is_constant(left) and is_constant(right):
            return builder.constant(product)
        return builder.insert_scalar("aten::mul", [left, right], product)

    return reduce(times, sizes or [builder.constant(1)])


def _are_one(builder: Builder, left: Value, right: Value) -> bool:
    """Operators that return their argument were dropped, so other results are new objects."""
    if left is right or NONE in (left.type, right.type):
        return left.type == right.type
    if not (isinstance(left.type, TensorType) and isinstance(right.type, TensorType)):
        raise Untraceable("it compares the identity of values that are not tensors")
    if {left.node.kind, right.node.kind} & {"prim::Loop", "aten::contiguous", "aten::to"}:
        raise Untraceable("it compares tensors that may or may not be one")
    if left.node.kind == right.node.kind == "prim::Param":
        builder.pin(builder.insert_scalar("aten::__isnot__", [left, right], True))
    return False


def _rearranged(builder: Builder, node: Node) -> Value:
    operands = node.inputs[:2] if node.kind == "prim::WithItem" else node.inputs  # not its item
    arguments = [
        [*builder.items(v)] if isinstance(v.type, ListType) else constant_of(builder.pin(v))
        for v in operands
    ]
    (result,) = evaluate(node, [*arguments, *node.inputs[len(operands) :]])
    _require_count_checked(arguments, result)
    if isinstance(result, list):
        return builder.make_list(result, node.output().type)
    return result if isinstance(result, Value) else builder.constant(result)


def _require_count_checked(arguments: list[Any], result: Any) -> None:
    """How many pieces a split gives can vary with sizes. Unpacking them checks the count, but the
    unpacking is dead code unless one of them lives on in the result."""
    if _uncounted_splits(arguments) - _uncounted_splits(result):
        raise Untraceable("it depends on the number of pieces of a split, which may vary")


def _uncounted_splits(held: Any) -> set[Node]:
    if isinstance(held, list):
        return set().union(*map(_uncounted_splits, held))
    is_piece = isinstance(held, Value) and held.node.kind == "prim::ListUnpack"
    return {held.node} if is_piece and not is_static(held) else set()
