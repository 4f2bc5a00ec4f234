"""Sampling an image or a volume at arbitrary points, and the grids of affine maps."""

import itertools
import math
from typing import Any

import numpy as np

from ...errors import ExecutionError
from ...ir.dtypes import INT64, Tensor
from ..checks import check_same_dtype, widened
from ..registry import op
from .arrays import allocate, check_floating, check_rank_among
from .resampling import Taps, cubic_taps, linear_taps

BILINEAR, NEAREST, BICUBIC = range(3)
ZEROS, BORDER, REFLECTION = range(3)


def sample(x: Tensor, axes: list[Taps]) -> Tensor:
    """Read (N, C, *sizes) at the taps of (N, P) points, giving (N, C, P). Outside lie zeros."""
    batch, channels, *sizes = x.shape
    points = axes[0].sources.shape[-1]
    pixels = batch * math.prod(sizes)
    table = np.zeros((pixels + 1, channels), x.dtype)  # the last row is the outside
    table[:-1] = np.moveaxis(x, 1, -1).reshape(pixels, channels)
    total = allocate((batch, points, channels), x.dtype)
    for corner in itertools.product(*(zip(*taps, strict=True) for taps in axes)):
        rows: Any = np.arange(batch)[:, None]
        is_inside, weight = np.ones((batch, points), bool), np.ones((batch, points), x.dtype)
        for (sources, weights), size in zip(corner, sizes, strict=True):
            rows = rows * size + sources.astype(INT64)
            is_inside &= (sources >= 0) & (sources < size)
            weight *= weights
        total += table.take(np.where(is_inside, rows, pixels), axis=0) * weight[..., None]
    return total.mT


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
    points = grid.reshape(len(x), math.prod(sizes), rank)
    axes = [
        _taps(points[..., -1 - axis], size, mode, padding_mode, align_corners)
        for axis, size in enumerate(x.shape[2:])
    ]
    result = np.ascontiguousarray(sample(widened(x), axes), x.dtype)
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
