"""Gathers and scatters. For an index out of range a group declines, and NumPy reports it."""

from collections.abc import Sequence
from typing import Any

from ...ir.dtypes import BOOL, INT32, INT64, UINT8
from ...ir.refusal import require
from ...ir.sizes import Size, broadcast_shapes, product, require_shape, same
from ..elementwise import (
    NARROW,
    checked,
    convert,
    equal,
    maximum,
    minimum,
    select,
)
from ..indexing import OUT_OF_RANGE, Scatter, gather, take
from ..joins import concat
from ..reductions import Scan, neutral
from ..sources import constant, iota
from ..term import Elementwise, Term, add, multiply
from ..views import (
    broadcast,
    compact,
    full,
    move_axes,
    new_axis,
    pieces,
    positions,
    reshape,
    sliced,
    transpose,
    with_size,
)
from ..weights import evaluated, is_weight
from .operands import as_term, axis_of
from .pointwise import scaled
from .registry import lowers

_COMBINERS = {"sum": add, "add": add, "mean": add, "amax": maximum, "amin": minimum}
_COMBINERS |= {"prod": multiply, "multiply": multiply}


def as_indices(index: Term) -> Term:
    require(index.dtype in (INT32, INT64), "the shape of its result depends on data")
    return convert(index, INT64)


def _vector(index: Term) -> Term:
    return reshape(as_indices(index), [index.numel])


lowers("embedding")(lambda table, ids, *training_options: gather(table, as_indices(ids)))
lowers("index_select")(lambda x, dim, index: take(x, axis_of(dim, x.ndim), _vector(index)))


@lowers("one_hot")
def one_hot(ids: Term, classes: Size) -> Term:
    require(classes >= 1, "the shape of its result depends on data")
    ids = checked(ids, (ids >= 0) & (ids < classes), OUT_OF_RANGE)
    return convert(equal(new_axis(ids, -1), iota(classes)), INT64)


def _subscripts(x: Term, indices: list[Term | None]) -> tuple[list[int], list[Term], int]:
    """The indexed axes, their indices from the start, and the axis at which the result has them."""
    given = {axis: as_indices(index) for axis, index in enumerate(indices) if index is not None}
    require(given, "there is no index")
    wrapped = [select(i < 0, i + x.shape[axis], i) for axis, i in given.items()]
    are_adjacent = max(given) - min(given) < len(given)
    return list(given), wrapped, min(given) if are_adjacent else 0


def _without_known_masks(x: Term, indices: list[Term | None]) -> list[Term | None]:
    result: list[Term | None] = []
    for index in indices:
        if index is not None and index.dtype in (BOOL, UINT8) and is_weight(index):
            require_shape(index.shape, x.shape[len(result) : len(result) + index.ndim])
            require(evaluated(index).any(), "a tensor is empty")
            result += map(constant, evaluated(index).nonzero())
        else:
            result.append(index)
    return result


@lowers("index _unsafe_index")
def subscript(x: Term, indices: list[Term | None]) -> Term:
    require(isinstance(x, Term), "it searches a list")
    axes, wrapped, place = _subscripts(x, _without_known_masks(x, indices))
    found = gather(move_axes(x, axes, 0), *wrapped)
    return move_axes(found, range(found.ndim - x.ndim + len(axes)), place)


def _scattered(combiner: Elementwise | None, x: Term, updates: Term, *indices: Term) -> Term:
    require(combiner is None or x.dtype not in NARROW, "half precision rounds after each update")
    return Scatter(combiner)(x, updates, *indices)


def _along_axes(
    combiner: Elementwise | None, x: Term, axes: Sequence[int], updates: Term, *indices: Term
) -> Term:
    """The updates have the axes of the indices first."""
    order = [*axes, *(axis for axis in range(x.ndim) if axis not in axes)]
    result = _scattered(combiner, transpose(x, order), updates, *indices)
    return transpose(result, sorted(range(x.ndim), key=order.__getitem__))


@lowers("index_put")
def index_put(x: Term, indices: list[Term | None], values: Term, accumulate: bool) -> Term:
    indices, values = _without_known_masks(x, indices), convert(values, x.dtype)
    masks = [(axis, index) for axis, index in enumerate(indices) if index is not None]
    if len(masks) == 1 and masks[0][1].dtype == BOOL and values.numel == 1 and not accumulate:
        ((axis, mask),) = masks
        require_shape(mask.shape, x.shape[axis : axis + mask.ndim])
        mask = reshape(mask, (*mask.shape, *[1] * (x.ndim - axis - mask.ndim)))
        return select(mask, reshape(values, ()), x)
    axes, wrapped, place = _subscripts(x, indices)
    picked = len(broadcast_shapes(*(index.shape for index in wrapped)))
    rank = picked + x.ndim - len(axes)
    values = reshape(values, ((1,) * rank + values.shape)[-rank:] if rank else ())
    updates = move_axes(values, range(place, place + picked), 0)
    return _along_axes(add if accumulate else None, x, axes, updates, *wrapped)


def _by_index(combiner: Elementwise | None, x: Term, dim: int, index: Term, source: Term) -> Term:
    axis = axis_of(dim, x.ndim)
    require_shape(source.shape, with_size(x.shape, axis, index.numel))
    return _along_axes(combiner, x, [axis], move_axes(source, [axis], 0), _vector(index))


@lowers("index_add")
def index_add(x: Term, dim: int, index: Term, source: Term, alpha: Any) -> Term:
    return _by_index(add, x, dim, index, scaled(source, alpha))


lowers("index_copy")(lambda x, dim, index, source: _by_index(None, x, dim, index, source))


@lowers("index_fill")
def index_fill(x: Term, dim: int, index: Term, value: Any) -> Term:
    return index_put(
        x, [*[None] * axis_of(dim, x.ndim), _vector(index)], as_term(value, x.dtype), False
    )


@lowers("masked_scatter")
def masked_scatter(x: Term, mask: Term, source: Term) -> Term:
    shape = broadcast_shapes(x.shape, mask.shape)
    flags = reshape(broadcast(mask, shape), [product(shape)])
    places = maximum(Scan(add, 0)(convert(flags, INT64)) - 1, 0)
    return select(mask, reshape(gather(reshape(source, [source.numel]), places), shape), x)


def _fitted(x: Term, index: Term, skipped: int | None) -> Term:
    """The part of `x` that an index of `gather` or `scatter` covers."""
    require(index.ndim == x.ndim, "the ranks differ")
    for axis in set(range(x.ndim)) - {skipped}:
        x = sliced(x, axis, 0, index.shape[axis])
    return x


def _coordinates(x: Term, axis: int, index: Term) -> list[Term]:
    """An index for each of the first axes.

    Graph networks expand one index over all features. Those axes are then taken whole.
    """
    index = as_indices(compact(index))
    count = x.ndim
    while count > axis + 1 and index.shape[count - 1] == 1:
        count -= 1
    index = reshape(index, index.shape[:count])
    return [index if a == axis else positions(x.shape[:count], a) for a in range(count)]


@lowers("gather")
def gather_elements(x: Term, dim: int, index: Term, sparse_grad: bool) -> Term:
    axis = axis_of(dim, x.ndim)
    x = _fitted(x, index, axis)
    return broadcast(gather(x, *_coordinates(x, axis, index)), index.shape)


def _scatter_elements(
    combiner: Elementwise | None, x: Term, axis: int, index: Term, source: Any
) -> Term:
    require(index.ndim == x.ndim, "the ranks differ")
    for other in set(range(x.ndim)) - {axis}:
        if not same(length := index.shape[other], x.shape[other]):
            part, rest = pieces(x, other, [length, x.shape[other] - length])
            return concat([_scatter_elements(combiner, part, axis, index, source), rest], other)
    updates = _fitted(source, index, None) if isinstance(source, Term) else as_term(source, x.dtype)
    coordinates = _coordinates(x, axis, index)
    coordinates[axis] = broadcast(coordinates[axis], index.shape[: len(coordinates)])
    return _scattered(combiner, x, updates, *coordinates)


@lowers("scatter")
def scatter(x: Term, dim: int, index: Term, source: Any, how: str | None = None) -> Term:
    return _scatter_elements(_COMBINERS.get(how or ""), x, axis_of(dim, x.ndim), index, source)


lowers("scatter_add")(lambda x, dim, index, source: scatter(x, dim, index, source, "add"))


@lowers("scatter_reduce")
def scatter_reduce(
    x: Term, dim: int, index: Term, source: Term, how: str, include_self: bool
) -> Term:
    combiner, axis = _COMBINERS[how], axis_of(dim, x.ndim)
    require(x.dtype not in NARROW, "half precision rounds after each update")
    if not include_self:
        x = _scatter_elements(None, x, axis, index, neutral(combiner, x.dtype))
    result = _scatter_elements(combiner, x, axis, index, source)
    if how != "mean":
        return result
    counts = _scatter_elements(add, full(x.shape, int(include_self), x.dtype), axis, index, 1)
    return result / maximum(counts, 1)
