"""The gradients of the primitives that move, combine or multiply elements."""

from typing import Any

from ..ir.refusal import require
from ..ir.sizes import Size, product, same
from ..prims.composites import Softmax
from ..prims.elementwise import convert, equal, exp, is_nan, select, widen
from ..prims.indexing import Gather, Scatter, gather
from ..prims.joins import Concat, Pad, pad
from ..prims.products import Convolution, Matmul, matmul
from ..prims.reductions import Reduce, Scan, total
from ..prims.sources import iota
from ..prims.term import Term, add, multiply
from ..prims.views import (
    Broadcast,
    Reshape,
    Slice,
    Transpose,
    Unfold,
    flipped,
    full,
    move_axes,
    new_axis,
    reshape,
    sliced,
    swap_last,
    transpose,
    with_size,
)
from .reverse import gradient_of


def _parts(term: Term) -> tuple[Any, Term]:
    """The primitive and its first operand."""
    return term.op, term.operands[0]


def _padded(x: Term, axis: int, before: Size, after: Size, fill: float = 0) -> Term:
    """A negative amount crops."""
    amounts = [0 if same(amount, 0) else amount for amount in (before, after)]
    start, rest = (-amount if amount < 0 else 0 for amount in amounts)
    x = sliced(x, axis, start, x.shape[axis] - start - rest)
    margins = (amounts[0] + start, amounts[1] + rest)
    return pad(x, [margins, *[(0, 0)] * (x.ndim - axis - 1)], fill)


def _spaced(x: Term, axis: int, step: Size) -> Term:
    """With zeros between its elements, so that they lie `step` apart."""
    count = x.shape[axis]
    if count == 1 or same(step, 1):
        return x
    spread = _padded(new_axis(x, axis + 1), axis + 1, 0, step - 1)
    joined = reshape(spread, with_size(x.shape, axis, count * step))
    return sliced(joined, axis, 0, (count - 1) * step + 1)


@gradient_of(Broadcast)
def _broadcast(term: Term, g: Term, place: int) -> Term:
    return g


@gradient_of(Reshape)
def _reshape(term: Term, g: Term, place: int) -> Term:
    return reshape(g, term.operands[0].shape)


@gradient_of(Transpose)
def _transpose(term: Term, g: Term, place: int) -> Term:
    op, x = _parts(term)
    return transpose(g, map(op.order.index, range(x.ndim)))


@gradient_of(Slice)
def _slice(term: Term, g: Term, place: int) -> Term:
    op, x = _parts(term)
    start, step = op.start, op.step
    if step < 0:
        g, start, step = flipped(g, op.axis), start + (op.count - 1) * step, -step
    g = _spaced(g, op.axis, step)
    return _padded(g, op.axis, start, x.shape[op.axis] - start - g.shape[op.axis])


@gradient_of(Unfold)
def _unfold(term: Term, g: Term, place: int) -> Term:
    op, x = _parts(term)
    places = new_axis(iota(term.shape[op.axis]) * op.step, 1) + iota(op.taps) * op.dilation
    zeros = full(move_axes(x, [op.axis], 0).shape, 0, g.dtype)
    summed = Scatter(add)(zeros, move_axes(g, [op.axis, x.ndim], 0), places)
    return move_axes(summed, [0], op.axis)


@gradient_of(Concat)
def _concat(term: Term, g: Term, place: int) -> Term:
    axis = _parts(term)[0].axis
    lengths = [part.shape[axis] for part in term.operands]
    return sliced(g, axis, sum(lengths[:place]), lengths[place])


@gradient_of(Pad)
def _pad(term: Term, g: Term, place: int) -> Term:
    op, x = _parts(term)
    if place == 1:
        return g * pad(full(x.shape, 0, g.dtype), op.amounts, 1)
    for axis, (before, _) in enumerate(op.amounts):
        g = sliced(g, axis, before, x.shape[axis])
    return g


@gradient_of(Gather)
def _gather(term: Term, g: Term, place: int) -> Term:
    x, *indices = term.operands
    return Scatter(add)(full(x.shape, 0, g.dtype), g, *indices)


@gradient_of(Scatter)
def _scatter(term: Term, g: Term, place: int) -> Term:
    op, x = _parts(term)
    _, updates, *indices = term.operands
    if op.combiner is None or op.combiner == add:
        if place == 1:
            return gather(g, *indices)
        return g if op.combiner else op(g, g.like(0), *indices)

    def beside(of_result: Term) -> Term:
        return gather(of_result, *indices) if place else of_result

    def count(in_x: Term, in_updates: Term) -> Term:
        return Scatter(add)(convert(in_x, g.dtype), convert(in_updates, g.dtype), *indices)

    own = term.operands[place]
    if op.combiner == multiply:
        rest = op(_without_zeros(x), _without_zeros(updates), *indices)
        other_zeros = beside(count(equal(x, 0), equal(updates, 0))) - convert(
            equal(own, 0), g.dtype
        )
        return select(other_zeros > 0, 0, beside(g * rest) / _without_zeros(own))
    winners = count(equal(x, term), equal(updates, gather(term, *indices)))
    return select(equal(own, beside(term)), beside(g / winners), 0)


def _without_zeros(x: Term) -> Term:
    return select(equal(x, 0), 1, x)


@gradient_of(Reduce)
def _reduce(term: Term, g: Term, place: int) -> Term:
    op, x = _parts(term)
    if op.combiner == add:
        return g
    if op.combiner == multiply:
        return g * _product_of_others(x, op.axes)
    wins = convert(equal(x, term) | is_nan(x), g.dtype)
    return g / total(wins, op.axes) * wins


def _product_of_others(x: Term, axes: tuple[int, ...]) -> Term:
    """Without dividing, since an element may be zero."""
    moved = move_axes(x, axes, 0)
    count = product(moved.shape[: len(axes)])
    flat = reshape(moved, (count, *moved.shape[len(axes) :]))

    def before_each(rows: Term) -> Term:
        return Scan(multiply, 0)(sliced(_padded(rows, 0, 1, 0, fill=1), 0, 0, count))

    backwards = flipped(flat, 0)
    others = backwards if count == 2 else before_each(flat) * flipped(before_each(backwards), 0)
    order = [*axes, *(axis for axis in range(x.ndim) if axis not in axes)]
    return transpose(reshape(others, moved.shape), map(order.index, range(x.ndim)))


@gradient_of(Scan)
def _scan(term: Term, g: Term, place: int) -> Term:
    op, x = _parts(term)
    if op.combiner == add:
        return _sums_from_the_end(g, op.axis)
    require(op.combiner == multiply, "a running extreme has none")
    return _of_running_product(op, x, g, zeros=2)  # so that second derivatives are right too


def _sums_from_the_end(x: Term, axis: int) -> Term:
    return flipped(Scan(add, axis)(flipped(x, axis)), axis)


def _of_running_product(op: Scan, x: Term, g: Term, zeros: int) -> Term:
    """It divides by each element, so this many zeros in a row are first taken out as factors."""
    plain = _sums_from_the_end(g * op(x), op.axis) / _without_zeros(x)
    if not zeros:
        return plain
    count = Scan(add, op.axis)(convert(equal(x, 0), g.dtype))
    is_first = equal(x, 0) & equal(count, 1)
    rest = select(count > 0, g, 0)
    bridged = _of_running_product(op, select(is_first, 1, x), rest, zeros - 1)
    factor = total(select(is_first, x, 0), [op.axis])
    return select(is_first, bridged, select(count > 0, bridged * factor, plain))


@gradient_of(Softmax)
def _softmax(term: Term, g: Term, place: int) -> Term:
    op, _ = _parts(term)
    if op.is_log:
        return g - exp(term) * total(g, [op.axis])
    return term * (g - total(g * term, [op.axis]))


@gradient_of(Matmul)
def _matmul(term: Term, g: Term, place: int) -> Term:
    left, right = map(widen, term.operands)
    if place == 0:
        return matmul(g, swap_last(right))
    if right.ndim == 2:  # one product sums over the batch too
        left, g = (reshape(x, (product(x.shape[:-1]), x.shape[-1])) for x in (left, g))
    return matmul(swap_last(left), g)


@gradient_of(Convolution)
def _convolution(term: Term, g: Term, place: int) -> Term:
    op, _ = _parts(term)
    x, filters = map(widen, term.operands)
    return (_of_filters if place else _of_image)(op, x, filters, g)


def _of_image(op: Convolution, x: Term, filters: Term, g: Term) -> Term:
    """A convolution of the spaced-out cotangent with the mirrored filters."""
    outputs, inputs, *taps = filters.shape
    grouped = reshape(filters, (op.groups, outputs // op.groups, inputs, *taps))
    filters = reshape(move_axes(grouped, [2], 1), (op.groups * inputs, outputs // op.groups, *taps))
    padding = []
    for axis, step, gap, (margin, _) in zip(
        range(2, x.ndim), op.stride, op.dilation, op.padding, strict=True
    ):
        filters, g = flipped(filters, axis), _spaced(g, axis, step)
        before = (filters.shape[axis] - 1) * gap - margin
        after = x.shape[axis] + margin - g.shape[axis]
        if isinstance(before, int) and isinstance(after, int) and min(before, after) >= 0:
            padding.append((before, after))
        else:
            g = _padded(g, axis, before, after)
            padding.append((0, 0))
    return Convolution((1,) * len(taps), tuple(padding), op.dilation, op.groups)(g, filters)


def _of_filters(op: Convolution, x: Term, filters: Term, g: Term) -> Term:
    """For each group, the cotangent times the windows of the image."""
    spatial, windows = range(2, x.ndim), pad(x, op.padding)
    for axis, step, gap in zip(spatial, op.stride, op.dilation, strict=True):
        windows = Unfold(axis, filters.shape[axis], step, gap)(windows)
    places = g.shape[0] * product(g.shape[2:])
    rows = reshape(move_axes(g, [1], 0), (op.groups, g.shape[1] // op.groups, places))
    columns = move_axes(windows, [0, *spatial], windows.ndim - x.ndim + 1)
    columns = reshape(columns, (op.groups, product(filters.shape[1:]), places))
    return reshape(matmul(rows, swap_last(columns)), filters.shape)
