"""Resizing with wide filters, and of bytes. `ops/neural/resampling.py` says the same in NumPy."""

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from ...ir.dtypes import FLOAT64, INT8, INT32, INT64, UINT8, DType
from ...ir.refusal import require
from ...ir.sizes import Size, same
from ..elementwise import (
    Convert,
    checked,
    clamp,
    convert,
    equal,
    floor,
    is_finite,
    maximum,
    minimum,
    select,
    trunc,
    widen,
)
from ..indexing import take
from ..products import matmul
from ..reductions import highest, reduce, total
from ..sources import constant, iota
from ..term import Term, literal
from ..views import Unfold, along, move_axes, new_axis, reshape, sliced, without_axes
from .registry import lowers
from .resizing import resized_axes, upsample_linear

_BLOCK = 16  # neighbouring outputs that share a window of the input
_SCALES = 2.0 ** np.arange(23)  # of torch's fixed point


def _triangle(distance: Term) -> Term:
    return maximum(1 - distance, 0)


def keys_cubic(distance: Term, a: float = -0.75) -> Term:
    near = ((a + 2) * distance - (a + 3)) * distance * distance + 1
    far = a * (((distance - 5) * distance + 8) * distance - 4)
    return select(distance < 1, near, select(distance < 2, far, 0))


class Filter(NamedTuple):
    radius: int
    weigh: Callable[[Term], Term]
    antialiases: bool = False


class _Taps:
    """What the outputs at `places` read of an axis: the positions from `first` to `last`."""

    def __init__(self, axis: "_Axis", places: Term) -> None:
        self._axis, (radius, _, antialiases) = axis, axis.filter
        step = axis.step(places.dtype)
        self._centers = centers = (places + 0.5) * step
        if antialiases:
            self._stretch = maximum(step, 1)
            first = trunc(centers - radius * self._stretch + 0.5)
            last = trunc(centers + radius * self._stretch + 0.5) - 1
        else:
            point = places * step if axis.corners else centers - 0.5
            self._point = maximum(point, 0) if radius == 1 else point
            first, last = floor(self._point) + (1 - radius), floor(self._point) + radius
        self.first, self.last = (clamp(x, 0, axis.old - 1) for x in (first, last))

    def weights(self, start: Term, count: Size) -> Term:
        """Of `count` positions from `start` on, along a new first axis."""
        start = checked(start, self.last < start + count, "a filter is wider than its sizes say")
        sources = start + along(convert(iota(count), start.dtype), 0, start.ndim + 1)
        radius, weigh, antialiases = self._axis.filter
        if antialiases:
            weights = weigh(abs(sources - self._centers + 0.5) / self._stretch)
            weights = select((sources >= self.first) & (sources <= self.last), weights, 0)
            return weights / select(equal(sums := total(weights, [0]), 0), 1, sums)
        one, *others = (
            select(
                equal(sources, clamp(at, 0, self._axis.old - 1)), weigh(abs(at - self._point)), 0
            )
            for at in (floor(self._point) + offset for offset in range(1 - radius, radius + 1))
        )
        return sum(others, one)


class _Axis(NamedTuple):
    old: Size
    new: Size
    factor: float | None
    corners: bool
    filter: Filter

    def step(self, dtype: DType) -> Term:
        if self.factor and not self.corners:
            return literal(1 / self.factor, dtype)
        return literal(self.old - self.corners, dtype) / (self.new - self.corners)

    def span(self, outputs: int) -> Size:
        """How far the source moves over so many outputs, rounded down."""
        return outputs * (self.old - self.corners) // (self.new - self.corners)

    @property
    def taps(self) -> Size:
        radius, _, antialiases = self.filter
        if antialiases and self.old > self.new:
            return self.span(2 * radius) + 1
        return 2 * radius + antialiases


def _by_taps(x: Term, dim: int, axis: _Axis, taps: _Taps, weights: Term) -> Term:
    sources = Convert(INT64)(taps.first) + new_axis(iota(axis.taps), 1)
    read = convert(take(x, dim, minimum(sources, axis.old - 1)), weights.dtype)
    shares = reshape(weights, (*weights.shape, *[1] * (x.ndim - 1 - dim)))
    return without_axes(total(read * shares, [dim]), [dim])


def _of_floats(x: Term, dim: int, axis: _Axis) -> Term:
    taps = _Taps(axis, convert(iota(axis.new), x.dtype))
    return _by_taps(x, dim, axis, taps, taps.weights(taps.first, axis.taps))


def _in_fixed_point(weights: Term) -> tuple[Term, Term]:
    """With the largest scale that keeps them in int16."""
    scales, largest = constant(_SCALES), reshape(highest(weights, range(weights.ndim)), ())
    is_last = largest * scales * 2 + 0.5 >= 2**15
    scale = reshape(reduce(minimum, select(is_last, scales, _SCALES[-1].item()), [0]), ())
    return trunc(weights * scale + select(weights < 0, weights.like(-0.5), 0.5)), scale


def _rounded(sums: Term, scale: Term) -> Term:
    return Convert(UINT8)(Convert(INT32)(clamp(convert(sums, FLOAT64) * (1 / scale) + 0.5, 0, 255)))


def _down_bytes(x: Term, axis: _Axis) -> Term:
    taps = _Taps(axis, convert(iota(axis.new), FLOAT64))
    weights, scale = _in_fixed_point(taps.weights(taps.first, axis.taps))
    return _rounded(_by_taps(x, 2, axis, taps, Convert(INT32)(weights)), scale)


def _exact_product(pixels: Term, weights: Term) -> Term:
    """Backends multiply bytes only by constants. Two signed ones reach from -32896 to 32639."""
    if not weights.is_known:
        return matmul(convert(pixels, FLOAT64), weights)
    high = floor((128 - weights) / 256)
    high_sums, low_sums = (
        matmul(pixels, Convert(INT8)(Convert(INT32)(part)))
        for part in (high, -weights - high * 256)
    )
    return high_sums * -256 - low_sums


def _across_bytes(x: Term, axis: _Axis) -> Term:
    """A vector cannot gather bytes, so each block of outputs is a product with its window."""
    blocks, window = (axis.new + _BLOCK - 1) // _BLOCK, axis.span(_BLOCK - 1) + axis.taps + 1
    window = window if window < axis.old else axis.old
    places = new_axis(iota(blocks), 1) * _BLOCK + iota(_BLOCK)
    taps = _Taps(axis, convert(minimum(places, axis.new - 1), FLOAT64))
    starts = minimum(sliced(taps.first, 1, 0, 1), axis.old - window)
    weights, scale = _in_fixed_point(move_axes(taps.weights(starts, window), [0], 1))
    windows = take(Unfold(3, window, 1)(x), 3, Convert(INT64)(reshape(starts, [blocks])))
    rows = reshape(move_axes(windows, [3], 0), (blocks, x.numel // axis.old, window))
    result = move_axes(_rounded(_exact_product(rows, weights), scale), [0], 1)
    return sliced(reshape(result, (*x.shape[:3], blocks * _BLOCK)), 3, 0, axis.new)


def _resize(filter_: Filter, x: Term, sizes: Any, corners: bool, *scales: Any) -> Term:
    is_bytes, axes = x.dtype == UINT8, {}
    for dim, new, factor in resized_axes(x, sizes, scales):
        require(not corners or new > 1, "one output has no corners to align")
        if not ((is_bytes or filter_.antialiases) and same(x.shape[dim], new)):
            axes[dim] = _Axis(x.shape[dim], new, factor, corners, filter_)
    if is_bytes:  # each pass rounds, so their order is torch's
        x = _across_bytes(x, axes[3]) if 3 in axes else x
        return _down_bytes(x, axes[2]) if 2 in axes else x
    result = widen(x)
    for dim in sorted(axes):  # rows first, which vectors load whole
        result = _of_floats(result, dim, axes[dim])
    # A weight of 0 would spread a NaN to outputs that never read it.
    return convert(checked(result, is_finite(result), "a resized image is not finite"), x.dtype)


@lowers("upsample_bilinear2d")
def upsample_bilinear(x: Term, *options: Any) -> Term:
    rule: Any = partial(_resize, Filter(1, _triangle)) if x.dtype == UINT8 else upsample_linear
    result: Term = rule(x, *options)
    return result


lowers("upsample_bicubic2d")(partial(_resize, Filter(2, keys_cubic)))
lowers("_upsample_bilinear2d_aa")(partial(_resize, Filter(1, _triangle, True)))
lowers("_upsample_bicubic2d_aa")(partial(_resize, Filter(2, partial(keys_cubic, a=-0.5), True)))
