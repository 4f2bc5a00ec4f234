"""Concatenation, repetition, padding, and a tensor with one part replaced."""

from collections.abc import Callable
from functools import partial, reduce
from typing import Any

from ...ir.refusal import require
from ...ir.sizes import Size, require_shape, same, varies_in_loop
from ...ops.promotion import promote_types
from ..elementwise import convert, equal, select
from ..indexing import Scatter
from ..joins import concat, pad
from ..term import Term
from ..views import broadcast, move_axes, new_axis, positions, reshape, sliced, with_size
from .operands import as_term, axis_of, from_start
from .registry import lowers
from .views import slice_bounds

# The border of a tensor along an axis: of this length, before it or else after it.
Border = Callable[[Term, int, Size, bool], Term]


@lowers("cat")
def cat(tensors: list[Term], dim: int) -> Term:
    require(any(0 not in x.shape for x in tensors), "a tensor is empty")
    dtype = reduce(promote_types, (x.dtype for x in tensors))
    tensors = [x for x in tensors if x.shape != (0,)]
    axis = axis_of(dim, tensors[0].ndim)
    for x in tensors:
        require_shape(with_size(x.shape, axis), with_size(tensors[0].shape, axis))
    return concat([convert(x, dtype) for x in tensors if 0 not in x.shape], axis)


@lowers("stack")
def stack(tensors: list[Term], dim: int) -> Term:
    return cat([new_axis(x, axis_of(dim, x.ndim + 1)) for x in tensors], dim)


@lowers("prim::StackCollected")
def stack_collected(items: Term, dim: int, count: Size) -> Term:
    require(isinstance(items, Term), "its loop is not in the region")
    return move_axes(items, [0], axis_of(dim, items.ndim))


@lowers("repeat")
def repeat(x: Term, repeats: list[Size]) -> Term:
    shape = (*[1] * (len(repeats) - x.ndim), *x.shape)
    pairs = list(zip(repeats, shape, strict=True))
    spaced = reshape(x, (size for _, length in pairs for size in (1, length)))
    tiles = broadcast(spaced, (size for pair in pairs for size in pair))
    return reshape(tiles, (count * length for count, length in pairs))


def _pairs(x: Term, amounts: list[Size]) -> list[tuple[int, Size, Size]]:
    """Each padded axis with its amounts, which come from the last axis on."""
    return list(zip(range(x.ndim - 1, -1, -1), amounts[::2], amounts[1::2], strict=False))


def _cropped(x: Term, axis: int, before: Size, after: Size) -> Term:
    start = max(-before, 0)
    return sliced(x, axis, start, x.shape[axis] - start + min(after, 0))


def _growth(amount: Size) -> Size:
    return amount if amount >= 1 else 0


@lowers("constant_pad_nd")
def constant_pad(x: Term, amounts: list[Size], value: Any) -> Term:
    pairs = _pairs(x, amounts)
    for axis, before, after in pairs:
        x = _cropped(x, axis, before, after)
    margins = [(_growth(before), _growth(after)) for _, before, after in reversed(pairs)]
    return pad(x, margins, as_term(value, x.dtype))


def _pad(border: Border, x: Term, amounts: list[Size]) -> Term:
    for axis, before, after in _pairs(x, amounts):
        first = [border(x, axis, before, True)] if before >= 1 else []
        last = [border(x, axis, after, False)] if after >= 1 else []
        x = concat([*first, _cropped(x, axis, before, after), *last], axis)
    return x


def _reflected(x: Term, axis: int, length: Size, is_before: bool) -> Term:
    return sliced(x, axis, length if is_before else x.shape[axis] - 2, length, -1)


def _replicated(x: Term, axis: int, length: Size, is_before: bool) -> Term:
    edge = sliced(x, axis, 0 if is_before else x.shape[axis] - 1, 1)
    return broadcast(edge, with_size(x.shape, axis, length))


def _wrapped_around(x: Term, axis: int, length: Size, is_before: bool) -> Term:
    return sliced(x, axis, x.shape[axis] - length if is_before else 0, length)


@lowers("_pad_circular")
def pad_circular(x: Term, amounts: list[Size]) -> Term:
    require(all(amount >= 0 for amount in amounts), "cropping has no lowering")
    return _pad(_wrapped_around, x, amounts)


lowers("reflection_pad1d reflection_pad2d reflection_pad3d")(partial(_pad, _reflected))
lowers("replication_pad1d replication_pad2d replication_pad3d")(partial(_pad, _replicated))


@lowers("slice_scatter")
def slice_scatter(
    x: Term, source: Term, dim: int, start: Size | None, end: Size | None, step: Size
) -> Term:
    axis = axis_of(dim, x.ndim)
    first, count = slice_bounds(x.shape[axis], start, end, step)
    require_shape(source.shape, with_size(x.shape, axis, count))
    return with_slice(x, convert(source, x.dtype), axis, first, step)


def with_slice(x: Term, source: Term, axis: int, first: Size, step: Size) -> Term:
    count = source.shape[axis]
    rest = x.shape[axis] - first - ((count - 1) * step + 1)
    if same(step, 1) and not varies_in_loop(first):  # whose parts may be empty in some iterations
        before = [sliced(x, axis, 0, first)] if first >= 1 else []
        after = [sliced(x, axis, first + count, rest)] if rest >= 1 else []
        return concat([*before, source, *after], axis)
    places = positions((count,), 0) * step + first
    return move_axes(
        Scatter(None)(move_axes(x, [axis], 0), move_axes(source, [axis], 0), places), [0], axis
    )


@lowers("select_scatter")
def select_scatter(x: Term, source: Term, dim: int, index: Size) -> Term:
    axis = axis_of(dim, x.ndim)
    require_shape(source.shape, with_size(x.shape, axis))
    place, part = from_start(index, x.shape[axis]), new_axis(convert(source, x.dtype), axis)
    require(0 <= place < x.shape[axis], "an index is out of range")
    if isinstance(place, int):
        return slice_scatter(x, part, axis, place, place + 1, 1)
    return select(equal(positions(x.shape, axis), place), part, x)
