"""The operators of torchvision's detection models."""

import math
from collections.abc import Iterator

import numpy as np

from ...errors import ExecutionError
from ...ir.dtypes import INT32, INT64, Tensor
from ...ir.operators import Effects
from ..checks import check_allocation, check_same_dtype, widened
from ..registry import op
from .arrays import allocate, check_rank_among, per_channel
from .embedding import check_ids
from .grid import sample
from .resampling import linear_taps
from .windows import slides_of, window_counts

_REGIONS = "Tensor input, Tensor rois, float spatial_scale, int pooled_height, int pooled_width"


@op(
    "torchvision::nms(Tensor dets, Tensor scores, float iou_threshold) -> Tensor",
    effects=Effects(data_dependent_shape=True),
)
def nms(boxes: Tensor, scores: Tensor, iou_threshold: float) -> Tensor:
    if scores.ndim != 1 or boxes.shape != (len(scores), 4):
        raise ExecutionError(
            f"nms expects N boxes of 4 coordinates and N scores, "
            f"but got sizes {list(boxes.shape)} and {list(scores.shape)}"
        )
    left, top, right, bottom = widened(boxes).T
    areas = (right - left) * (bottom - top)
    # Descending, with NaN first and ties in their original order.
    rest = len(scores) - 1 - np.argsort(widened(scores)[::-1], kind="stable")[::-1]
    kept = []
    while rest.size:
        best, rest = rest[0], rest[1:]
        kept.append(best)
        widths = np.minimum(right[best], right[rest]) - np.maximum(left[best], left[rest])
        heights = np.minimum(bottom[best], bottom[rest]) - np.maximum(top[best], top[rest])
        shared = np.maximum(widths, 0) * np.maximum(heights, 0)
        overlaps = shared / (areas[best] + areas[rest] - shared)
        rest = rest[~(overlaps > np.float64(iou_threshold))]
    return np.array(kept, INT64)


def _regions(x: Tensor, rois: Tensor, scale: float) -> Iterator[tuple[int, Tensor]]:
    """Each region's image, and its (left, top, right, bottom) in the coordinates of `x`."""
    check_rank_among("pooling regions", x, 4)
    check_same_dtype(x, rois)
    if rois.shape[1:] != (5,):
        raise ExecutionError(f"rois must have the size [K, 5], but got {list(rois.shape)}")
    images = rois[:, 0].astype(INT64)
    check_ids(images, len(x))
    return zip(images, widened(rois[:, 1:]) * scale, strict=True)


def _bin_weights(
    start: np.floating, length: np.floating, bins: int, samples: int, size: int
) -> tuple[slice, Tensor]:
    """The positions that a region reads along one axis, and each bin's weights for them."""
    if samples <= 0:
        samples = max(math.ceil(length / bins), 0)
    check_allocation((bins, samples), INT64)
    within = (np.arange(samples, dtype=start.dtype) + 0.5) / samples
    points = start + (np.arange(bins, dtype=start.dtype)[:, None] + within) * (length / bins)
    sources, weights = linear_taps(points.clip(0, size - 1))
    sources = np.minimum(sources.astype(INT64), size - 1)
    weights *= (points >= -1) & (points <= size)
    matrix = np.zeros((bins, size), start.dtype)
    np.add.at(matrix, (np.arange(bins)[:, None], sources), weights / samples)
    used = slice(sources.min(initial=size), sources.max(initial=0) + 1)
    return used, matrix[:, used]


@op(f"torchvision::roi_align({_REGIONS}, int sampling_ratio, bool aligned) -> Tensor")
def roi_align(
    x: Tensor, rois: Tensor, scale: float, height: int, width: int, samples: int, aligned: bool
) -> Tensor:
    """Averaging bilinear samples is separable, so each region is two matrix products."""
    regions, images = _regions(x, rois, scale), widened(x)
    result = allocate((len(rois), x.shape[1], height, width), x.dtype)
    for pooled, (image, box) in zip(result, regions, strict=True):
        start, lengths = box[:2] - 0.5 * aligned, box[2:] - box[:2]
        if not aligned:
            lengths = np.maximum(lengths, 1)
        columns, across = _bin_weights(start[0], lengths[0], width, samples, x.shape[3])
        rows, down = _bin_weights(start[1], lengths[1], height, samples, x.shape[2])
        pooled[...] = down @ images[image, :, rows, columns] @ across.T
    return result


def _bin_bounds(first: Tensor, last: Tensor, bins: int, size: int) -> list[slice]:
    step = np.maximum(last - first + 1, 1) / bins
    edges = np.arange(bins + 1, dtype=step.dtype) * step
    starts, stops = np.floor(edges[:-1]) + first, np.ceil(edges[1:]) + first
    return list(map(slice, starts.clip(0, size).astype(int), stops.clip(0, size).astype(int)))


@op(f"torchvision::roi_pool({_REGIONS}) -> (Tensor, Tensor)")
def roi_pool(x: Tensor, rois: Tensor, scale: float, height: int, width: int) -> tuple[Tensor, ...]:
    """Each bin's maximum and its position. An empty bin gives 0 and -1."""
    regions, channels = _regions(x, rois, scale), np.arange(x.shape[1])
    maxima = allocate((len(rois), len(channels), height, width), x.dtype)
    positions = allocate(maxima.shape, INT32, -1)
    plane = np.arange(math.prod(x.shape[2:])).reshape(x.shape[2:])
    for region, (image, box) in enumerate(regions):
        left, top, right, bottom = np.trunc(box + np.copysign(0.5, box))
        rows = _bin_bounds(top, bottom, height, x.shape[2])
        columns = _bin_bounds(left, right, width, x.shape[3])
        for row, column in np.ndindex(height, width):
            members = plane[rows[row], columns[column]].ravel()
            if members.size:
                values = x[image, :, rows[row], columns[column]].reshape(-1, members.size)
                best = values.argmax(axis=1)
                maxima[region, :, row, column] = values[channels, best]
                positions[region, :, row, column] = members[best]
    return maxima, positions


@op(
    "torchvision::deform_conv2d(Tensor input, Tensor weight, Tensor offset, Tensor mask, "
    "Tensor bias, int stride_h, int stride_w, int pad_h, int pad_w, int dilation_h, "
    "int dilation_w, int groups, int offset_groups, bool use_mask) -> Tensor"
)
def deform_conv2d(
    x: Tensor, weight: Tensor, offset: Tensor, mask: Tensor, bias: Tensor, *options: int
) -> Tensor:
    check_rank_among("deform_conv2d", x, 4)
    slides = slides_of(2, weight.shape[2:], options[0:2], options[2:4], options[4:6])
    groups, offset_groups, use_mask = options[6:]
    kernel, counts = weight.shape[2:], window_counts(x.shape, slides)
    expected = (len(x), offset_groups * math.prod(kernel) * 2, *counts)
    if offset.shape != expected:
        raise ExecutionError(f"expected offsets of size {list(expected)}, not {list(offset.shape)}")
    images, points = len(x) * offset_groups, math.prod([*kernel, *counts])
    shifts = widened(offset).reshape(images, *kernel, 2, *counts)
    grid, axes = np.indices((*kernel, *counts), shifts.dtype, sparse=True), []
    for axis, slide in enumerate(slides):
        regular = grid[axis] * slide.dilation + grid[2 + axis] * slide.stride - slide.padding
        axes.append(linear_taps((regular + shifts[:, :, :, axis]).reshape(images, points)))
    columns = sample(widened(x).reshape(images, x.shape[1] // offset_groups, *x.shape[2:]), axes)
    if use_mask:
        columns *= widened(mask).reshape(images, 1, points)
    filters = widened(weight).reshape(groups, len(weight) // groups, -1)
    product = filters @ columns.reshape(len(x), groups, filters.shape[2], math.prod(counts))
    result: Tensor = product.reshape(len(x), len(weight), *counts) + per_channel(widened(bias), 4)
    return result.astype(x.dtype, copy=False)
