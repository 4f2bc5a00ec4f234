"""Views. They change only sizes, strides and offsets, and cost nothing at run time."""

from typing import Any

from ..program.builder import Builder
from ..program.sizes import Size, divide_up, example_of, product, slope, variables_of
from ..program.views import View
from .registry import axes_of, axis_of, lowers, require

_MAX_PIECES = 256
_INT64_MAX = 2**63 - 1  # how a trace spells a slice without an end


@lowers("aten::reshape", "aten::view")
def reshape(builder: Builder, x: View, shape: list[Size]) -> View:
    require(isinstance(shape, list), "a view as another dtype has no lowering")
    is_inferred = [not builder.assume.is_ordered(1, size) for size in shape]
    given = product(size for size, flag in zip(shape, is_inferred, strict=True) if not flag)
    sizes = list(shape)
    if any(is_inferred):
        axis = is_inferred.index(True)
        builder.assume.require_equal(shape[axis], -1)
        sizes[axis] = x.numel // given
    for size in sizes:
        builder.assume.require_ordered(1, size)
    return builder.reshape(x, tuple(sizes))


@lowers("aten::flatten")
def flatten(builder: Builder, x: View, start_dim: int, end_dim: int) -> View:
    first, last = axis_of(start_dim, x.rank), axis_of(end_dim, x.rank)
    builder.assume.require_ordered(first, last)
    middle = product(x.shape[first : last + 1])
    return builder.reshape(x, (*x.shape[:first], middle, *x.shape[last + 1 :]))


@lowers("aten::unsqueeze")
def unsqueeze(builder: Builder, x: View, dim: int) -> View:
    return x.with_new_axis(axis_of(dim, x.rank + 1))


@lowers("aten::squeeze")
def squeeze(builder: Builder, x: View, dim: Any = None) -> View:
    axes = range(x.rank) if dim is None else axes_of(dim, x.rank)
    return x.without_axes(axis for axis in axes if builder.assume.is_equal(x.shape[axis], 1))


@lowers("aten::permute")
def permute(builder: Builder, x: View, dims: list[int]) -> View:
    builder.assume.require_equal(len(dims), x.rank)
    return x.with_axes(axes_of(dims, x.rank))


@lowers("aten::transpose")
def transpose(builder: Builder, x: View, dim0: int, dim1: int) -> View:
    return x.swapped(axis_of(dim0, x.rank), axis_of(dim1, x.rank))


@lowers("aten::t")
def t(builder: Builder, x: View) -> View:
    builder.assume.require_ordered(x.rank, 2)
    return x.with_axes(reversed(range(x.rank)))


@lowers("aten::flip")
def flip(builder: Builder, x: View, dims: list[int]) -> View:
    for axis in axes_of(dims, x.rank):
        x = x.sliced(axis, x.shape[axis] - 1, x.shape[axis], -1)
    return x


@lowers("aten::expand")
def expand(builder: Builder, x: View, sizes: list[Size], implicit: bool) -> View:
    added = len(sizes) - x.rank
    builder.assume.require_ordered(0, added)
    shape = list(sizes)
    for axis, size in enumerate(sizes):
        if axis >= added and not builder.assume.is_ordered(0, size):
            builder.assume.require_equal(size, -1)
            shape[axis] = x.shape[axis - added]
        builder.assume.require_ordered(1, shape[axis])
    return builder.expand(x, tuple(shape))


def _from_start(builder: Builder, index: Size, size: Size) -> Size:
    """A negative index counts from the end."""
    indices = (variable for variable in variables_of(index) if variable.is_loop_index)
    is_rising = any(example_of(slope(index, variable) or 0) > 0 for variable in indices)
    if is_rising and example_of(index) < 0:  # as `t - 1`, whose sign changes during the loop
        builder.assume.require_ordered(-size, index, size - 1)
        return index % size
    return index if builder.assume.is_ordered(0, index) else index + size


def window(builder: Builder, x: View, axis: int, start: Size, length: Size) -> View:
    builder.assume.require_ordered(0, start, start + length - 1, x.shape[axis] - 1)
    return x.sliced(axis, start, length)


@lowers("aten::select")
def select(builder: Builder, x: View, dim: int, index: Size) -> View:
    return narrow(builder, x, dim, index, 1).without_axes([axis_of(dim, x.rank)])


@lowers("aten::narrow")
def narrow(builder: Builder, x: View, dim: int, start: Size, length: Size) -> View:
    require(not isinstance(start, View), "a start that is a tensor has no lowering")
    axis = axis_of(dim, x.rank)
    return window(builder, x, axis, _from_start(builder, start, x.shape[axis]), length)


@lowers("aten::slice")
def slice_(
    builder: Builder, x: View, dim: int, start: Size | None, end: Size | None, step: Size
) -> View:
    axis = axis_of(dim, x.rank)
    size = x.shape[axis]
    first = 0 if start is None else _from_start(builder, start, size)
    stop = size if end is None or end == _INT64_MAX else _from_start(builder, end, size)
    first = first if builder.assume.is_ordered(0, first) else 0
    stop = stop if builder.assume.is_ordered(stop, size) else size
    builder.assume.require_ordered(1, step)
    builder.assume.require_ordered(first + 1, stop)
    return x.sliced(axis, first, divide_up(stop - first, step), step)


@lowers("aten::unfold")
def unfold(builder: Builder, x: View, dimension: int, size: Size, step: Size) -> View:
    axis = axis_of(dimension, x.rank)
    builder.assume.require_ordered(1, step)
    builder.assume.require_ordered(1, size, x.shape[axis])
    starts = x.sliced(axis, 0, (x.shape[axis] - size) // step + 1, step)
    return starts.with_new_axis(x.rank, size, x.strides[axis])


def _piece_count(builder: Builder, count: Size) -> int:
    fixed = builder.assume.fix(count)
    require(fixed <= _MAX_PIECES, "it gives too many tensors")
    return fixed


@lowers("aten::split", "aten::split_with_sizes", "aten::unsafe_split")
def split(builder: Builder, x: View, lengths: Size | list[Size], dim: int) -> list[View]:
    axis = axis_of(dim, x.rank)
    size = x.shape[axis]
    if not isinstance(lengths, list):
        builder.assume.require_ordered(1, lengths)
        full_pieces = _piece_count(builder, divide_up(size, lengths)) - 1
        rest = size - full_pieces * lengths
        lengths = [*[lengths] * full_pieces, rest]
    pieces: list[View] = []
    start: Size = 0
    for length in lengths:
        pieces.append(window(builder, x, axis, start, length))
        start += length
    builder.assume.require_equal(start, size)
    return pieces


@lowers("aten::chunk", "aten::unsafe_chunk")
def chunk(builder: Builder, x: View, chunks: Size, dim: int) -> list[View]:
    builder.assume.require_ordered(1, chunks)
    return split(builder, x, divide_up(x.shape[axis_of(dim, x.rank)], chunks), dim)


@lowers("aten::unbind")
def unbind(builder: Builder, x: View, dim: int) -> list[View]:
    axis = axis_of(dim, x.rank)
    return [x.selected(axis, index) for index in range(_piece_count(builder, x.shape[axis]))]
