"""Operators that trade space for channels: pixel and channel shuffles, unfold and fold."""

import math
from typing import Any

import numpy as np

from ...errors import ExecutionError
from ...ir.dtypes import Tensor
from ..checks import check_allocation
from ..dispatch import Aten
from ..layouts import format_of_first
from ..registry import composite, op
from .arrays import check_rank_among
from .windows import overlap_add, padded, slides_of, window_counts, windows

_WINDOW = "int[2] kernel_size, int[2] dilation, int[2] padding, int[2] stride"


def _sizes(aten: Aten, x: Any, min_rank: int, factor: int) -> list[Any]:
    if x.ndim < min_rank or factor < 1:
        raise ExecutionError(f"a shuffle needs {min_rank} or more axes and a positive factor")
    return [aten.size(x, axis) for axis in range(x.ndim)]


def _rearranged(
    aten: Aten, x: Any, leading: list[Any], split: list[Any], order: list[int], merged: list[Any]
) -> Any:
    """Split the axes after `leading`, put the parts in `order`, and merge them in fresh memory."""
    kept = len(leading)
    parts = aten.reshape(x, [*leading, *split])
    moved = aten.permute(parts, [*range(kept), *(kept + axis for axis in order)])
    return aten.reshape(aten.clone(moved, memory_format=0), [*leading, *merged])


@composite("aten::pixel_shuffle(Tensor self, int upscale_factor) -> Tensor", layout=format_of_first)
def pixel_shuffle(aten: Aten, x: Any, factor: int) -> Any:
    *leading, channels, height, width = _sizes(aten, x, 3, factor)
    channels //= factor * factor
    split = [channels, factor, factor, height, width]
    merged = [channels, height * factor, width * factor]
    return _rearranged(aten, x, leading, split, [0, 3, 1, 4, 2], merged)


@composite(
    "aten::pixel_unshuffle(Tensor self, int downscale_factor) -> Tensor", layout=format_of_first
)
def pixel_unshuffle(aten: Aten, x: Any, factor: int) -> Any:
    *leading, channels, height, width = _sizes(aten, x, 3, factor)
    height, width = height // factor, width // factor
    split = [channels, height, factor, width, factor]
    merged = [channels * (factor * factor), height, width]
    return _rearranged(aten, x, leading, split, [0, 2, 4, 1, 3], merged)


@composite(
    "aten::channel_shuffle(Tensor self, int groups) -> Tensor",
    "aten::native_channel_shuffle(Tensor self, int groups) -> Tensor",
    layout=format_of_first,
)
def channel_shuffle(aten: Aten, x: Any, groups: int) -> Any:
    batch, channels, *spatial = _sizes(aten, x, 3, groups)
    split, order = [groups, channels // groups, *spatial], [1, 0, *range(2, x.ndim)]
    return _rearranged(aten, x, [batch], split, order, [channels, *spatial])


@op(f"aten::im2col(Tensor self, {_WINDOW}) -> Tensor")
def im2col(
    x: Tensor, kernel: list[int], dilation: list[int], padding: list[int], stride: list[int]
) -> Tensor:
    check_rank_among("unfold", x, 3, 4)
    slides = slides_of(2, kernel, stride, padding, dilation)
    counts = window_counts(x.shape, slides)
    patches = windows(padded(x, slides, counts), slides, counts)
    check_allocation(patches.shape, x.dtype)
    return patches.copy().reshape(*x.shape[:-3], math.prod(patches.shape[-5:-2]), math.prod(counts))


@op(f"aten::col2im(Tensor self, int[2] output_size, {_WINDOW}) -> Tensor")
def col2im(
    columns: Tensor,
    sizes: list[int],
    kernel: list[int],
    dilation: list[int],
    padding: list[int],
    stride: list[int],
) -> Tensor:
    check_rank_among("fold", columns, 2, 3)
    slides = slides_of(2, kernel, stride, padding, dilation)
    counts, (*batch, depth, blocks) = window_counts(sizes, slides), columns.shape
    channels, remainder = divmod(depth, math.prod(kernel))
    if remainder or blocks != math.prod(counts):
        raise ExecutionError(
            f"folding needs {math.prod(counts)} blocks whose size is a multiple of the kernel's, "
            f"but got size {list(columns.shape)}"
        )
    patches = columns.reshape(math.prod(batch), channels, *kernel, *counts)
    return np.ascontiguousarray(overlap_add(patches, slides, sizes)).reshape(
        *batch, channels, *sizes
    )
