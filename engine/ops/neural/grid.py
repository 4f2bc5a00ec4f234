"""Sampling an image or a volume at arbitrary points, and the grids of affine maps."""

import itertools
import math
from typing import Any

import numpy as np

from ...errors import ExecutionError
from ...ir.dtypes import INT64, Tensor
from ..checks import check_same_dtype, widened
from ..registry import op
from .arrays import allocate, check_floating, check_rank_among, trailing
from .resampling import Taps, cubic_taps, linear_taps

BILINEAR, NEAREST, BICUBIC = range(3)
ZEROS, BORDER, REFLECTION = range(3)
_MANY_CHANNELS = 8
_ELEMENTS_AT_ONCE = 1 << 16  # so that the temporaries stay in the cache


class Sampler:
    """Reads (N, C, *sizes) at arbitrary points. Outside it lie zeros."""

    def __init__(self, x: Tensor) -> None:
        _, channels, *self._sizes = x.shape
        # NumPy is quick only along a long innermost axis: the channels, or else the points.
        self._axis = int(channels < _MANY_CHANNELS)
        framed = [len(x), *(size + 2 for size in self._sizes)]
        table = allocate((channels, *framed) if self._axis else (*framed, channels), x.dtype)
        inside = table.swapaxes(0, 1) if self._axis else np.moveaxis(table, -1, 1)
        trailing(inside, *[slice(1, -1)] * len(self._sizes))[...] = x
        pixels = math.prod(framed)
        self._table = table.reshape((channels, pixels) if self._axis else (pixels, channels))

    def read(self, images: Tensor, axes: list[Taps]) -> Tensor:
        """For N images and the taps of (N, P) points, it gives (N, C, P)."""
        corners: list[tuple[Any, Any]] = [(images[:, None], None)]
        for (sources, weights), size in zip(axes, self._sizes, strict=True):
            framed = np.fmin(np.fmax(sources + 1, 0), size + 1).astype(INT64)
            corners = [
                (start + offset, weight if share is None else share * weight)
                for start, share in ((row * (size + 2), share) for row, share in corners)
                for offset, weight in zip(framed, weights, strict=True)
            ]
        total: Any = None
        for rows, share in corners:
            term = self._table.take(rows, self._axis, mode="wrap")  # That mode checks least.
            term *= share if self._axis else share[..., None]
            total = term if total is None else np.add(total, term, out=total)
        result: Tensor = total.swapaxes(0, 1) if self._axis else total.mT
        return result


def _folded(coordinates: Tensor, size: int, padding_mode: int, align_corners: bool) -> Tensor:
    """Coordinates moved into the input, as the padding mode says."""
    if padding_mode == ZEROS:
        return coordinates
    low, span = (0, size - 1) if align_corners else (-0.5, size)
    if padding_mode == REFLECTION and span:
        cycle = abs(coordinates - low) % (2 * span)
        coordinates = np.minimum(cycle, 2 * span - cycle) + low
    clipped: Tensor = np.fmin(np.fmax(coordinates, 0), size - 1)
    return clipped


def _taps(positions: Tensor, size: int, mode: int, padding_mode: int, align_corners: bool) -> Taps:
    if align_corners:
        coordinates = (positions + 1) * ((size - 1) / 2)
    else:
        coordinates = (positions + 1) * (size / 2) - 0.5
    if mode == BICUBIC:
        sources, weights = cubic_taps(coordinates)
        return Taps(_folded(sources, size, padding_mode, align_corners), weights)
    coordinates = _folded(coordinates, size, padding_mode, align_corners)
    if mode == NEAREST:
        return Taps(np.rint(coordinates)[None], np.ones_like(coordinates)[None])
    return linear_taps(coordinates)


def _runs(count: int, length: int) -> list[slice]:
    return [slice(start, start + (length or 1)) for start in range(0, count, length or 1)]


@op(
    *(
        f"aten::{name}(Tensor input, Tensor grid, int interpolation_mode, int padding_mode, "
        "bool align_corners) -> Tensor"
        for name in ("grid_sampler", "grid_sampler_2d", "grid_sampler_3d")
    )
)
def grid_sampler(
    x: Tensor, grid: Tensor, mode: int, padding_mode: int, align_corners: bool
) -> Tensor:
    check_rank_among("grid_sampler", x, *((4,) if mode == BICUBIC else (4, 5)))
    check_floating("grid_sampler", x)
    check_same_dtype(x, grid)
    if mode not in (BILINEAR, NEAREST, BICUBIC) or padding_mode not in (ZEROS, BORDER, REFLECTION):
        raise ExecutionError(f"unknown interpolation mode {mode} or padding mode {padding_mode}")
    rank, sizes = x.ndim - 2, grid.shape[1:-1]
    if (grid.ndim, len(grid), grid.shape[-1]) != (x.ndim, len(x), rank) or 0 in x.shape[2:]:
        raise ExecutionError(
            f"a grid of size {list(grid.shape)} can't sample an input of size {list(x.shape)}"
        )
    count, sampler = math.prod(sizes), Sampler(widened(x))
    points, images = widened(grid).reshape(len(x), count, rank), np.arange(len(x))
    result = allocate((*x.shape[:2], count), x.dtype)
    step = max(_ELEMENTS_AT_ONCE // max(x.shape[1], _MANY_CHANNELS), 1)
    for some, part in itertools.product(_runs(len(x), step // (count or 1)), _runs(count, step)):
        axes = [
            _taps(points[some, part, -1 - axis], size, mode, padding_mode, align_corners)
            for axis, size in enumerate(x.shape[2:])
        ]
        result[some, :, part] = sampler.read(images[some], axes)
    return result.reshape(*x.shape[:2], *sizes)


@op("aten::affine_grid_generator(Tensor theta, int[] size, bool align_corners) -> Tensor")
def affine_grid(theta: Tensor, size: list[int], align_corners: bool) -> Tensor:
    check_floating("affine_grid", theta)
    rank, sizes = len(size) - 2, size[2:]
    if rank not in (2, 3) or theta.shape != (size[0], rank, rank + 1):
        raise ExecutionError(f"a theta of size {list(theta.shape)} gives no grid of size {size}")
    maps = widened(theta)
    base = allocate((*sizes, rank + 1), maps.dtype, 1)
    for axis, count in enumerate(reversed(sizes)):
        reach = 1 if align_corners and count > 1 else (count - 1) / count
        base[..., axis] = np.linspace(-reach, reach, count).reshape(count, *[1] * axis)
    grid: Tensor = base.reshape(-1, rank + 1) @ maps.mT
    return grid.reshape(len(theta), *sizes, rank).astype(theta.dtype, copy=False)
