"""The tensor operations that lowering rules and rewrites are written in."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from ...ir.dtypes import BOOL, FLOAT32, INT32, INT64, UINT8, DType
from .builder import OnnxBuilder, Operand, TensorLike
from .sizes import Shape, Size, broadcast_shapes, compute, product, require, same

ARITHMETIC = (FLOAT32, INT64, INT32)


def require_dtype(dtype: DType, allowed: Sequence[DType] = (FLOAT32,)) -> DType:
    require(dtype in allowed, f"{dtype} is not supported")
    return dtype


def resized(shape: Shape, axis: int, *sizes: Size) -> Shape:
    """The shape with one axis replaced by any number of others."""
    return (*shape[:axis], *sizes, *shape[axis + 1 :])


def reshape(x: Operand, shape: Sequence[Size]) -> Operand:
    """The caller vouches for the number of elements."""
    if x.op == "Reshape":
        x = x.source
    if x.shape == tuple(shape):
        return x
    if x.is_constant and all(isinstance(size, int) for size in shape):
        return x.builder.derive(np.reshape, x, tuple(shape), shape=shape)
    return x.builder.emit("Reshape", x, x.builder.ints(shape), shape=shape)


def with_rank(x: Operand, rank: int) -> Operand:
    """With leading axes of size 1 added, as broadcasting would."""
    return reshape(x, (1,) * (rank - x.rank) + x.shape)


def as_matrix(x: Operand) -> Operand:
    return reshape(x, (product(x.shape[:-1]), x.shape[-1]))


def permute(x: Operand, order: Sequence[int]) -> Operand:
    shape = [x.shape[axis] for axis in order]
    if x.op == "Transpose":
        x, order = x.source, [x.attributes["perm"][axis] for axis in order]
    moved = [axis for axis in order if x.shape[axis] != 1]
    if moved == sorted(moved):
        return reshape(x, shape)
    if x.is_constant:
        return x.builder.derive(np.transpose, x, tuple(order), shape=shape)
    return x.builder.emit("Transpose", x, shape=shape, perm=tuple(order))


def swap_axes(x: Operand, first: int, second: int) -> Operand:
    order = list(range(x.rank))
    order[first], order[second] = order[second], order[first]
    return permute(x, order)


def slice_axis(x: Operand, axis: int, start: Size, stop: Size, step: int = 1) -> Operand:
    """`x[start:stop:step]` along one axis. ONNX clamps the bounds as Python does."""
    length = compute(_slice_length, x.shape[axis], start, stop, step)
    if length == x.shape[axis] and step > 0:
        return x
    bounds = [x.builder.ints([number]) for number in (start, stop, axis, step)]
    return x.builder.emit("Slice", x, *bounds, shape=resized(x.shape, axis, length))


def _slice_length(size: int, start: int, stop: int, step: int) -> int:
    return len(range(size)[start:stop:step])


def take(x: Operand, axis: int, index: Operand) -> Operand:
    """Negative indexes wrap. One that is out of range fails the run, which declines the call."""
    return x.builder.emit("Gather", x, index, shape=resized(x.shape, axis, *index.shape), axis=axis)


def concat(parts: Sequence[Operand], axis: int) -> Operand:
    first = parts[0]
    if len(parts) == 1:
        return first
    shape = list(first.shape)
    for part in parts[1:]:
        require(part.rank == first.rank, "ranks differ")
        for i, size in enumerate(part.shape):
            shape[i] = shape[i] + size if i == axis else same(shape[i], size)
    return first.builder.emit("Concat", *parts, shape=shape, axis=axis)


def where(condition: Operand, yes: TensorLike, no: TensorLike, dtype: DType) -> Operand:
    if dtype == BOOL:
        return where(condition, yes, no, UINT8).to(BOOL)
    onnx = condition.builder
    choices = onnx.tensor(yes, dtype), onnx.tensor(no, dtype)
    return onnx.pointwise("Where", condition.to(BOOL), *choices, dtype=dtype)


def reduce(op: str, x: Operand, axes: Sequence[int], keepdim: bool) -> Operand:
    shape = reduced_shape(x.shape, axes, keepdim)
    return x.builder.emit(op, x, x.builder.ints(axes), shape=shape, keepdims=int(keepdim))


def reduced_shape(shape: Shape, axes: Sequence[int], keepdim: bool) -> Shape:
    kept = [(axis, size) for axis, size in enumerate(shape) if keepdim or axis not in axes]
    return tuple(1 if axis in axes else size for axis, size in kept)


def count_up(onnx: OnnxBuilder, length: Size) -> Operand:
    """0, 1, … `length - 1`."""
    bounds = [onnx.tensor(number, INT64) for number in (0, length, 1)]
    return onnx.emit("Range", *bounds, shape=[length])


def pad(x: Operand, before: Sequence[Size], after: Sequence[Size], **options: Any) -> Operand:
    """Pad every axis. The options are `mode`, or a constant `value`."""
    if {*before, *after} <= {0}:
        return x
    for amount in (*before, *after):
        require(amount >= 0, "padding is negative")
    shape = [
        size if (low, high) == (0, 0) else size + low + high
        for size, low, high in zip(x.shape, before, after, strict=True)
    ]
    value = x.builder.tensor(options.pop("value", 0), x.dtype)
    amounts = x.builder.ints([*before, *after])
    return x.builder.emit("Pad", x, amounts, value, shape=shape, **options)


def broadcast_to(x: Operand, shape: Shape) -> Operand:
    """Like `expand`, but requires that `x` fits."""
    require_broadcastable(x.shape, shape)
    return x.expand(shape)


def require_broadcastable(shape: Shape, target: Shape) -> None:
    require(len(shape) <= len(target), "shapes do not broadcast")
    for size, wanted in zip(broadcast_shapes(shape, target), target, strict=True):
        same(size, wanted)
