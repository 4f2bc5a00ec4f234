"""Operators that give another view of the same elements."""

from typing import Any

from ...ir.refusal import require
from ...ir.sizes import Size, divide_up, fixed, product, require_same, same
from .. import views
from ..term import Term
from ..views import Unfold, broadcast, move_axes, pieces, selected, sliced, with_size
from .operands import axes_of, axis_of, from_start
from .registry import lowers

_MAX_PIECES = 1024
_END_OF_AXIS = 1 << 62  # how a trace spells a slice without an end


def _inferred(shape: list[Size], numel: Size) -> list[Size]:
    """One size may be -1."""
    given = [size >= 1 for size in shape]
    if all(given):
        return shape
    axis = given.index(False)
    require_same(shape[axis], -1)
    others = with_size(tuple(shape), axis)
    require(all(size >= 1 for size in others), "a tensor is empty")
    return [*shape[:axis], numel // product(others), *shape[axis + 1 :]]


@lowers("reshape view _unsafe_view prim::StrictView")
def reshape(x: Term, shape: list[Size]) -> Term:
    require(isinstance(shape, list), "a view as another dtype has no lowering")
    return views.reshape(x, _inferred(shape, x.numel))


@lowers("flatten", may_return_argument=True)
def flatten(x: Term, start_dim: int, end_dim: int) -> Term:
    first, last = (axis_of(dim, max(x.ndim, 1)) for dim in (start_dim, end_dim))
    middle = product(x.shape[first : last + 1])
    return views.reshape(x, (*x.shape[:first], middle, *x.shape[last + 1 :]))


@lowers("unflatten")
def unflatten(x: Term, dim: int, sizes: list[Size]) -> Term:
    axis = axis_of(dim, x.ndim)
    return views.reshape(x, with_size(x.shape, axis, *_inferred(sizes, x.shape[axis])))


@lowers("unsqueeze")
def unsqueeze(x: Term, dim: int) -> Term:
    return views.new_axis(x, axis_of(dim, x.ndim + 1))


@lowers("squeeze")
def squeeze(x: Term, dim: Any = None) -> Term:
    axes = range(x.ndim) if dim is None or not x.ndim else axes_of(dim, x.ndim)
    return views.without_axes(x, [axis for axis in axes if same(x.shape[axis], 1)])


lowers("permute")(lambda x, dims: views.transpose(x, axes_of(dims, x.ndim)))


@lowers("transpose")
def transpose(x: Term, dim0: int, dim1: int) -> Term:
    order = list(range(x.ndim))
    first, second = axis_of(dim0, x.ndim), axis_of(dim1, x.ndim)
    order[first], order[second] = second, first
    return views.transpose(x, order)


@lowers("flip")
def flip(x: Term, dims: list[int]) -> Term:
    for axis in axes_of(dims, x.ndim):
        x = views.flipped(x, axis)
    return x


@lowers("expand")
def expand(x: Term, sizes: list[Size], implicit: bool) -> Term:
    shape = list(sizes)
    for axis in range(-x.ndim, 0):
        if shape[axis] < 0:
            require_same(shape[axis], -1)
            shape[axis] = x.shape[axis]
    return broadcast(x, shape)


@lowers("select")
def select(x: Term, dim: int, index: Size) -> Term:
    axis = axis_of(dim, x.ndim)
    return selected(x, axis, from_start(index, x.shape[axis]))


@lowers("narrow")
def narrow(x: Term, dim: int, start: Size, length: Size) -> Term:
    require(not isinstance(start, Term), "a start that is a tensor has no lowering")
    axis = axis_of(dim, x.ndim)
    return sliced(x, axis, from_start(start, x.shape[axis]), length)


def slice_bounds(size: Size, start: Size | None, end: Size | None, step: Size) -> tuple[Size, Size]:
    """The first index and the count."""
    require(step >= 1, "its step is not positive")
    is_open = end is None or (isinstance(end, int) and end >= _END_OF_AXIS)
    first = 0 if start is None else from_start(start, size)
    stop = size if end is None or is_open else from_start(end, size)
    first, stop = first if first >= 0 else 0, stop if stop <= size else size
    return first, divide_up(stop - first, step) if stop > first else 0


@lowers("slice")
def slice_(x: Term, dim: int, start: Size | None, end: Size | None, step: Size) -> Term:
    axis = axis_of(dim, x.ndim)
    first, count = slice_bounds(x.shape[axis], start, end, step)
    if count == 0:
        return views.full(with_size(x.shape, axis, 0), 0, x.dtype)
    return sliced(x, axis, first, count, step)


@lowers("unfold")
def unfold(x: Term, dimension: int, size: Size, step: Size) -> Term:
    return Unfold(axis_of(dimension, x.ndim), size, step)(x)


@lowers("diagonal")
def diagonal(x: Term, offset: Size, dim1: int, dim2: int) -> Term:
    x = move_axes(x, axes_of([dim1, dim2], x.ndim), x.ndim - 2)
    *batch, rows, columns = x.shape
    row, column = (0, offset) if offset >= 0 else (-offset, 0)
    count = min(rows - row, columns - column)
    flat = views.reshape(x, (*batch, rows * columns))
    return sliced(flat, len(batch), row * columns + column, count, columns + 1)


def _piece_count(count: Size) -> int:
    require(fixed(count) <= _MAX_PIECES, "it gives too many tensors")
    return fixed(count)


@lowers("split split_with_sizes unsafe_split unsafe_split_with_sizes")
def split(x: Term, lengths: Size | list[Size], dim: int) -> list[Term]:
    axis = axis_of(dim, x.ndim)
    if not isinstance(lengths, list):
        require(lengths >= 1, "a tensor is empty")
        whole = _piece_count(divide_up(x.shape[axis], lengths)) - 1
        lengths = [*[lengths] * whole, x.shape[axis] - whole * lengths]
    return pieces(x, axis, lengths)


@lowers("chunk unsafe_chunk")
def chunk(x: Term, chunks: Size, dim: int) -> list[Term]:
    return split(x, divide_up(x.shape[axis_of(dim, x.ndim)], fixed(chunks)), dim)


@lowers("unbind")
def unbind(x: Term, dim: int) -> list[Term]:
    axis = axis_of(dim, x.ndim)
    return [selected(x, axis, index) for index in range(_piece_count(x.shape[axis]))]
