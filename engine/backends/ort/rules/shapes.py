"""Operators that rearrange, join, split or pad tensors."""

import operator
from collections.abc import Sequence
from functools import partial
from itertools import accumulate
from typing import Any

from ....ir.dtypes import BOOL, INT64
from ....ir.types import TensorType
from ..builder import OnnxBuilder, Operand
from ..sizes import Number, Size, Symbol, compute, product, quotient, require, same
from ..table import lowers
from ..tensors import (
    ARITHMETIC,
    broadcast_to,
    concat,
    pad,
    permute,
    require_dtype,
    reshape,
    resized,
    slice_axis,
    swap_axes,
    take,
    with_rank,
)

_END = 2**63 - 1


def _inferred(shape: Sequence[Size], of: Sequence[Size]) -> list[Size]:
    """`shape` with its -1 filled in, so that it has as many elements as `of`."""
    known = [size for size in shape if size != -1]
    if len(known) == len(shape):
        same(product(shape), product(of))
        return known
    return [quotient(of, known) if size == -1 else size for size in shape]


@lowers("aten::view", "aten::reshape", "aten::_unsafe_view")
def view(onnx: OnnxBuilder, x: Operand, shape: list[Size]) -> Operand:
    require(isinstance(shape, list), "a view as another dtype is not supported")
    return reshape(x, _inferred(shape, x.shape))


@lowers("aten::view_as", "aten::reshape_as")
def view_as(onnx: OnnxBuilder, x: Operand, other: Operand) -> Operand:
    return view(onnx, x, list(other.shape))


@lowers("aten::flatten")
def flatten(onnx: OnnxBuilder, x: Operand, start: int, end: int) -> Operand:
    first, last = x.axis(start), x.axis(end) + 1
    return reshape(x, (*x.shape[:first], product(x.shape[first:last]), *x.shape[last:]))


@lowers("aten::unflatten")
def unflatten(onnx: OnnxBuilder, x: Operand, dim: int, sizes: list[Size]) -> Operand:
    axis = x.axis(dim)
    return reshape(x, resized(x.shape, axis, *_inferred(sizes, [x.shape[axis]])))


@lowers("aten::unsqueeze")
def unsqueeze(onnx: OnnxBuilder, x: Operand, dim: int) -> Operand:
    axis = operator.index(dim) % (x.rank + 1)
    return reshape(x, (*x.shape[:axis], 1, *x.shape[axis:]))


@lowers("aten::squeeze")
def squeeze(onnx: OnnxBuilder, x: Operand, dims: int | list[int] | None = None) -> Operand:
    """The rank is fixed, so each axis must go on being 1, or not 1, as it typically is."""
    type_ = onnx.node.input(0).type
    typical = type_.typical_shape if isinstance(type_, TensorType) else None
    listed = range(x.rank) if dims is None else dims if isinstance(dims, list) else [dims]
    dropped = set()
    for axis in map(x.axis, listed):
        if (typical or x.shape)[axis] == 1:
            same(x.shape[axis], 1)
            dropped.add(axis)
        else:
            require(x.shape[axis] > 1, "the rank depends on a size")
    return reshape(x, [size for axis, size in enumerate(x.shape) if axis not in dropped])


@lowers("aten::permute")
def permute_dims(onnx: OnnxBuilder, x: Operand, dims: list[int]) -> Operand:
    return permute(x, [x.axis(dim) for dim in dims])


@lowers("aten::transpose", "aten::swapaxes", "aten::swapdims")
def transpose(onnx: OnnxBuilder, x: Operand, first: int, second: int) -> Operand:
    return swap_axes(x, x.axis(first), x.axis(second))


@lowers("aten::t", "aten::numpy_T")
def reverse_axes(onnx: OnnxBuilder, x: Operand) -> Operand:
    return permute(x, range(x.rank)[::-1])


@lowers("aten::expand", "aten::broadcast_to")
def expand(onnx: OnnxBuilder, x: Operand, sizes: list[Size], implicit: bool = False) -> Operand:
    own = (1,) * (len(sizes) - x.rank) + x.shape
    pairs = zip(own, sizes, strict=True)
    return broadcast_to(x, tuple(size if wanted == -1 else wanted for size, wanted in pairs))


@lowers("aten::expand_as")
def expand_as(onnx: OnnxBuilder, x: Operand, other: Operand) -> Operand:
    return broadcast_to(x, other.shape)


@lowers("aten::repeat")
def repeat(onnx: OnnxBuilder, x: Operand, repeats: list[Size]) -> Operand:
    require(len(repeats) > 0, "a tensor must have an axis")
    x = with_rank(x, len(repeats))
    shape = [product(pair) for pair in zip(x.shape, repeats, strict=True)]
    return onnx.emit("Tile", x, onnx.ints(repeats), shape=shape)


def repeat_each(x: Operand, axis: int, times: Size) -> Operand:
    size = x.shape[axis]
    spread = reshape(x, resized(x.shape, axis, size, 1)).expand(resized(x.shape, axis, size, times))
    return reshape(spread, resized(x.shape, axis, product([size, times])))


@lowers("aten::repeat_interleave")
def repeat_interleave(
    onnx: OnnxBuilder, x: Operand, times: Any, dim: int | None, output_size: Size | None
) -> Operand:
    require(not isinstance(times, Operand) and output_size is None, "the counts must be a number")
    if dim is None:
        x, dim = reshape(x, [product(x.shape)]), 0
    return repeat_each(x, x.axis(dim), times)


@lowers("aten::slice")
def slice_dim(
    onnx: OnnxBuilder, x: Operand, dim: int, start: Size | None, end: Size | None, step: int
) -> Operand:
    require(step > 0, "the step must be positive")
    start, end = 0 if start is None else start, _END if end is None else end
    return x if (start, end, step) == (0, _END, 1) else slice_axis(x, x.axis(dim), start, end, step)


@lowers("aten::narrow")
def narrow(onnx: OnnxBuilder, x: Operand, dim: int, start: Any, length: Size) -> Operand:
    require(not isinstance(start, Operand), "the start must be a number")
    axis = x.axis(dim)
    require(start >= 0, "the start is negative")
    require(length > 0, "a tensor is empty")
    require(start + length <= x.shape[axis], "the range is out of bounds")
    bounds = [onnx.ints([number]) for number in (start, start + length, axis)]
    return onnx.emit("Slice", x, *bounds, shape=resized(x.shape, axis, length))


@lowers("aten::select")
def select(onnx: OnnxBuilder, x: Operand, dim: int, index: Size) -> Operand:
    return take(x, x.axis(dim), onnx.tensor(index, INT64))


@lowers("aten::flip")
def flip(onnx: OnnxBuilder, x: Operand, dims: list[int]) -> Operand:
    for axis in map(x.axis, dims):
        bounds = [onnx.ints([number]) for number in (-1, -_END, axis, -1)]
        x = onnx.emit("Slice", x, *bounds, shape=x.shape)
    return x


@lowers("aten::roll")
def roll(onnx: OnnxBuilder, x: Operand, shifts: list[Size], dims: list[int]) -> Operand:
    require(len(shifts) == len(dims), "each shift needs its dimension")
    for shift, axis in zip(shifts, map(x.axis, dims), strict=True):
        size = x.shape[axis]
        cut = size - compute(operator.mod, shift, size)
        x = narrow(onnx, concat([x, x], axis), axis, cut, size)
    return x


def _piece_count(onnx: OnnxBuilder) -> int:
    """How many tensors a list result holds, which the `prim::ListUnpack` of it tells."""
    users = [use.user for use in onnx.node.output().uses]
    require([user.kind for user in users] == ["prim::ListUnpack"], "the list must be unpacked")
    return len(users[0].outputs)


@lowers("aten::split", "aten::split_with_sizes", "aten::unsafe_split")
def split(onnx: OnnxBuilder, x: Operand, sizes: Size | list[Size], dim: int) -> list[Operand]:
    size, count = x.shape[x.axis(dim)], _piece_count(onnx)
    if not isinstance(sizes, list):
        last = size - sizes * (count - 1)
        require(last <= sizes, "there is another number of pieces")
        sizes = [sizes] * (count - 1) + [last]
    starts = list(accumulate(sizes, initial=0))
    same(starts.pop(), size)
    return [narrow(onnx, x, dim, *piece) for piece in zip(starts, sizes, strict=True)]


@lowers("aten::chunk", "aten::unsafe_chunk")
def chunk(onnx: OnnxBuilder, x: Operand, chunks: int, dim: int) -> list[Operand]:
    require(chunks > 0, "the number of chunks must be positive")
    return split(onnx, x, (x.shape[x.axis(dim)] + chunks - 1) // chunks, dim)


@lowers("aten::unbind")
def unbind(onnx: OnnxBuilder, x: Operand, dim: int) -> list[Operand]:
    count = _piece_count(onnx)
    same(x.shape[x.axis(dim)], count)
    return [select(onnx, x, dim, index) for index in range(count)]


@lowers("aten::cat", "aten::concat", "aten::concatenate")
def cat(onnx: OnnxBuilder, parts: list[Operand], dim: int) -> Operand:
    # Torch skips an empty vector whatever the rank of the rest. Traced caches start as one.
    parts = [part.to(onnx.dtype) for part in parts if part.shape != (0,)]
    require(len(parts) > 0, "a tensor is empty")
    return concat(parts, parts[0].axis(dim))


@lowers("aten::stack")
def stack(onnx: OnnxBuilder, parts: list[Operand], dim: int) -> Operand:
    return cat(onnx, [unsqueeze(onnx, part, dim) for part in parts], dim)


@lowers("aten::pixel_shuffle")
def pixel_shuffle(onnx: OnnxBuilder, x: Operand, factor: int) -> Operand:
    *batch, channels, height, width = x.shape
    channels = quotient([channels], [factor, factor])
    split_up = reshape(x, [product(batch), channels, factor, factor, height, width])
    shape = [*batch, channels, product([height, factor]), product([width, factor])]
    return reshape(permute(split_up, [0, 1, 4, 2, 5, 3]), shape)


def triangle(upper: int, onnx: OnnxBuilder, x: Operand, diagonal: Size) -> Operand:
    require_dtype(x.dtype, (*ARITHMETIC, BOOL))
    require(compute(abs, diagonal) < 2**31, "the diagonal is too far out")
    return onnx.emit("Trilu", x, onnx.tensor(diagonal, INT64), shape=x.shape, upper=upper)


lowers("aten::triu")(partial(triangle, 1))
lowers("aten::tril")(partial(triangle, 0))


def _pad_amounts(x: Operand, amounts: list[Size]) -> tuple[list[Size], list[Size]]:
    """Torch lists pairs from the last axis on."""
    filled = amounts + [0] * (2 * x.rank - len(amounts))
    return filled[-2::-2], filled[::-2]


@lowers("aten::constant_pad_nd")
def pad_constant(onnx: OnnxBuilder, x: Operand, amounts: list[Size], value: Number) -> Operand:
    return pad(x, *_pad_amounts(x, amounts), value=value)


@lowers(*(f"aten::reflection_pad{n}d" for n in (1, 2, 3)))
def pad_reflecting(onnx: OnnxBuilder, x: Operand, amounts: list[Size]) -> Operand:
    before, after = _pad_amounts(x, amounts)
    for size, *ends in zip(x.shape, before, after, strict=True):
        require(compute(max, *ends) < size, "the padding is wider than the tensor")
    return pad(x, before, after, mode="reflect")


@lowers(*(f"aten::replication_pad{n}d" for n in (1, 2, 3)))
def pad_replicating(onnx: OnnxBuilder, x: Operand, amounts: list[Size]) -> Operand:
    return pad(x, *_pad_amounts(x, amounts), mode="edge")


@lowers("aten::pad")
def pad_by_mode(
    onnx: OnnxBuilder, x: Operand, amounts: list[Size], mode: str, value: float | Symbol | None
) -> Operand:
    if mode == "constant":
        return pad_constant(onnx, x, amounts, 0 if value is None else value)
    require(mode in ("reflect", "replicate"), f"{mode} padding is not supported")
    return (pad_reflecting if mode == "reflect" else pad_replicating)(onnx, x, amounts)
