"""Which input positions each output position of a resized axis reads, and with what weights.

Coordinates are computed in the tensor's own precision, as torch does, so that both round alike.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from ...ir.dtypes import FLOAT32, FLOAT64, INT32, INT64, UINT8, DType, Tensor

_WORTH_PRODUCTS = 1 << 14  # elements
_OUTPUTS_AT_ONCE = 16


class Taps(NamedTuple):
    """Both have the shape (taps, *positions)."""

    sources: Tensor
    weights: Tensor


@dataclass(frozen=True)
class Resize:
    """The change of one axis. `factor` is what the model asked for, before `new` was rounded."""

    old: int
    new: int
    factor: float | None
    align_corners: bool

    def step(self, dtype: DType) -> Any:
        """The distance between output positions, in input positions."""
        number = dtype.type
        if self.align_corners:
            return number(self.old - 1) / number(self.new - 1) if self.new > 1 else number(0)
        if self.factor is not None and self.factor > 0:
            return number(1 / self.factor)
        return number(self.old) / number(self.new)

    def centers(self, dtype: DType) -> Tensor:
        """The middle of each output position, measured from the input's edge."""
        centers: Tensor = (np.arange(self.new, dtype=dtype) + 0.5) * self.step(dtype)
        return centers

    def coordinates(self, dtype: DType) -> Tensor:
        if not self.align_corners:
            return self.centers(dtype) - 0.5
        coordinates: Tensor = np.arange(self.new, dtype=dtype) * self.step(dtype)
        return coordinates

    def inside(self, sources: Tensor) -> Tensor:
        return sources.astype(INT64).clip(0, self.old - 1)


Filter = Callable[[Resize, DType], Taps]


def nearest(resize: Resize) -> Tensor:
    return resize.inside(np.arange(resize.new, dtype=FLOAT32) * resize.step(FLOAT32))


def nearest_exact(resize: Resize) -> Tensor:
    return resize.inside(resize.centers(FLOAT32))


def _triangle(distance: Tensor) -> Tensor:
    weights: Tensor = np.maximum(1 - distance, 0)
    return weights


def _keys_cubic(distance: Tensor, a: float) -> Tensor:
    near = ((a + 2) * distance - (a + 3)) * distance * distance + 1
    far = a * (((distance - 5) * distance + 8) * distance - 4)
    return np.where(distance < 1, near, np.where(distance >= 2, 0, far))


def _lanczos(distance: Tensor) -> Tensor:
    return np.where(distance < 3, np.sinc(distance) * np.sinc(distance / 3), 0)


def linear_taps(coordinates: Tensor) -> Taps:
    """The sources are whole floats, and may lie outside the input."""
    left = np.floor(coordinates)
    fraction = coordinates - left
    return Taps(np.stack([left, left + 1]), np.stack([1 - fraction, fraction]))


def cubic_taps(coordinates: Tensor) -> Taps:
    sources = np.stack([np.floor(coordinates) + offset for offset in (-1, 0, 1, 2)])
    return Taps(sources, _keys_cubic(abs(sources - coordinates), -0.75))


def linear(resize: Resize, dtype: DType) -> Taps:
    if resize.old == resize.new:
        return Taps(np.arange(resize.new)[None], np.ones((1, resize.new), dtype))
    sources, weights = linear_taps(np.maximum(resize.coordinates(dtype), 0))
    return Taps(resize.inside(sources), weights)


def cubic(resize: Resize, dtype: DType) -> Taps:
    sources, weights = cubic_taps(resize.coordinates(dtype))
    return Taps(resize.inside(sources), weights)


def _antialiased(radius: int, weigh: Callable[[Tensor], Tensor]) -> Filter:
    """A filter that widens when it shrinks an axis, so that every input position counts."""

    def taps(resize: Resize, dtype: DType) -> Taps:
        if resize.old == resize.new:
            return linear(resize, dtype)
        centers, stretch = resize.centers(dtype), max(resize.step(dtype), 1)
        first = np.maximum(np.trunc(centers - radius * stretch + 0.5), 0)
        stop = np.minimum(np.trunc(centers + radius * stretch + 0.5), resize.old)
        sources = first + np.arange((stop - first).max(initial=1), dtype=dtype)[:, None]
        weights = np.where(sources < stop, weigh(abs(sources - centers + 0.5) / stretch), 0)
        totals = weights.sum(axis=0)
        weights /= np.where(totals == 0, 1, totals)
        return Taps(resize.inside(np.minimum(sources, stop - 1)), weights)

    return taps


antialiased_linear = _antialiased(1, _triangle)
antialiased_cubic = _antialiased(2, lambda distance: _keys_cubic(distance, -0.5))
antialiased_lanczos = _antialiased(3, _lanczos)


def apply_taps(x: Tensor, taps: Taps, axis: int) -> Tensor:
    """Resize the axis `axis`, which counts from the end."""
    if len(taps.sources) > 1 and x.size >= _WORTH_PRODUCTS and x.dtype.kind == "f":
        result = _by_products(x, taps, axis)
        if np.isfinite(result.sum()):  # A product spreads a NaN to outputs that never read it.
            return result
    weights = taps.weights.reshape(*taps.weights.shape, *[1] * (-axis - 1))
    total: Tensor = x.take(taps.sources[0], axis) * weights[0]
    for sources, weight in zip(taps.sources[1:], weights[1:], strict=True):
        total += x.take(sources, axis) * weight
    return total


def _by_products(x: Tensor, taps: Taps, axis: int) -> Tensor:
    """The taps are a banded matrix, so a few outputs at a time are one small dense product."""
    new, following = taps.sources.shape[1], x.shape[x.ndim + axis + 1 :]
    lines = x.reshape(-1, x.shape[axis], math.prod(following))
    result = np.empty((len(lines), new, lines.shape[2]), x.dtype)
    for start in range(0, new, _OUTPUTS_AT_ONCE):
        outputs = slice(start, start + _OUTPUTS_AT_ONCE)
        sources = taps.sources[:, outputs]
        inputs = slice(sources.min(), sources.max() + 1)
        band = np.zeros((inputs.stop - inputs.start, sources.shape[1]), x.dtype)
        np.add.at(
            band, (sources - inputs.start, np.arange(band.shape[1])), taps.weights[:, outputs]
        )
        if following:
            np.matmul(band.T, lines[:, inputs], out=result[:, outputs])
        else:
            np.matmul(lines[:, inputs, 0], band, out=result[:, outputs, 0])
    return result.reshape(*x.shape[:axis], new, *following)


def apply_taps_to_bytes(x: Tensor, taps: Taps, axis: int) -> Tensor:
    """Torch resizes uint8 images in fixed point, with the most bits that keep weights in int16."""
    sources, weights = taps.sources, taps.weights.copy()
    for tap in range(len(sources) - 1, 0, -1):  # taps that read one position round as one
        repeats = sources[tap] == sources[tap - 1]
        weights[tap - 1, repeats] += weights[tap, repeats]
        weights[tap, repeats] = 0
    bits = next((n for n in range(22) if weights.max() * 2 ** (n + 1) + 0.5 >= 2**15), 22)
    fixed = (weights * 2**bits + np.copysign(0.5, weights)).astype(INT32)
    # Floats let BLAS do the sums, and hold them exactly.
    exact = FLOAT32 if np.abs(fixed).sum(0).max() * 255 < 2**24 else FLOAT64
    total = apply_taps(x.astype(exact), Taps(sources, fixed.astype(exact)), axis).astype(INT32)
    rounded: Tensor = (total + 2**bits // 2) >> bits
    return rounded.clip(0, 255).astype(UINT8)
