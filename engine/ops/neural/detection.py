"""The operators of torchvision's detection models."""

import math

import numpy as np

from ...errors import ExecutionError
from ...ir.dtypes import INT32, INT64, Tensor
from ...ir.operators import Effects
from ..checks import check_allocation, check_same_dtype, widened
from ..registry import op
from .arrays import allocate, check_rank_among, per_channel
from .embedding import check_ids
from .grid import Sampler
from .resampling import linear_taps
from .windows import slides_of, window_counts

_REGIONS = "Tensor input, Tensor rois, float spatial_scale, int pooled_height, int pooled_width"
_BOXES_AT_ONCE = 64


@op(
    "torchvision::nms(Tensor dets, Tensor scores, float iou_threshold) -> Tensor",
    effects=Effects(data_dependent_shape=True),
)
def nms(boxes: Tensor, scores: Tensor, iou_threshold: float) -> Tensor:
    order = rank_boxes(boxes, scores)
    return order[surviving_boxes(boxes, order, iou_threshold)]


# The passes split `nms` into these two and a mask, so that its work has a result of known size.
@op("torchvision::_rank_boxes(Tensor dets, Tensor scores) -> Tensor")
def rank_boxes(boxes: Tensor, scores: Tensor) -> Tensor:
    """Descending, with NaN first and ties in their original order."""
    if scores.ndim != 1 or boxes.shape != (len(scores), 4):
        raise ExecutionError(
            f"nms expects N boxes of 4 coordinates and N scores, "
            f"but got sizes {list(boxes.shape)} and {list(scores.shape)}"
        )
    return len(scores) - 1 - np.argsort(widened(scores)[::-1], kind="stable")[::-1]


@op("torchvision::_surviving_boxes(Tensor dets, Tensor order, float iou_threshold) -> Tensor")
def surviving_boxes(boxes: Tensor, order: Tensor, iou_threshold: float) -> Tensor:
    """For each box in that order, whether no earlier survivor overlaps it too much."""
    sides, rest = widened(boxes).T.take(order, axis=1), np.arange(len(order))
    survives = np.zeros(len(order), bool)
    while rest.size:  # The best few settle among themselves, and the winners thin out the rest.
        best, others = sides[:, :_BOXES_AT_ONCE], sides[:, _BOXES_AT_ONCE:]
        wins = np.ones(best.shape[1], bool)
        better, worse = _overlapping(best, best, iou_threshold)
        is_ordered = better < worse
        for first, second in zip(
            better[is_ordered].tolist(), worse[is_ordered].tolist(), strict=True
        ):
            if wins[first]:
                wins[second] = False
        survives[rest[:_BOXES_AT_ONCE]] = wins
        stays = np.ones(others.shape[1], bool)
        stays[_overlapping(best[:, wins], others, iou_threshold)[1]] = False
        rest, sides = rest[_BOXES_AT_ONCE:][stays], others.compress(stays, axis=1)
    return survives


def _overlapping(these: Tensor, those: Tensor, threshold: float) -> tuple[Tensor, Tensor]:
    """The pairs whose intersection over union is too high, in order. Each box is a column."""
    touch = these[0, :, None] < those[2]
    touch &= these[2, :, None] > those[0]
    touch &= these[1, :, None] < those[3]
    touch &= these[3, :, None] > those[1]
    if threshold < 0:  # Then even boxes that lie apart overlap too much.
        touch[...] = True
    firsts, seconds = np.divmod(np.flatnonzero(touch), those.shape[1] or 1)
    a, b = these.take(firsts, axis=1), those.take(seconds, axis=1)
    shared = np.maximum(np.minimum(a[2:], b[2:]) - np.maximum(a[:2], b[:2]), 0).prod(0)
    union = (a[2:] - a[:2]).prod(0) + (b[2:] - b[:2]).prod(0) - shared
    is_too_high = shared / union > np.float64(threshold)
    return firsts[is_too_high], seconds[is_too_high]


def _regions(x: Tensor, rois: Tensor, scale: float) -> tuple[Tensor, Tensor]:
    """Each region's image, and its (left, top, right, bottom) in the coordinates of `x`."""
    check_rank_among("pooling regions", x, 4)
    check_same_dtype(x, rois)
    if rois.shape[1:] != (5,):
        raise ExecutionError(f"rois must have the size [K, 5], but got {list(rois.shape)}")
    images = rois[:, 0].astype(INT64)
    check_ids(images, len(x))
    return images, widened(rois[:, 1:]) * scale


def _bin_weights(
    starts: Tensor, lengths: Tensor, bins: int, samples: int, size: int
) -> list[tuple[slice, Tensor]]:
    """For each region, the positions that it reads along one axis, and each bin's weights."""
    steps = (lengths / bins)[:, None, None]
    counts = np.full_like(steps, samples) if samples > 0 else np.ceil(steps)
    most = int(counts.max(initial=1))
    check_allocation((len(starts), bins, max(2 * most, size)), INT64)
    within = (np.arange(most, dtype=starts.dtype) + 0.5) / np.maximum(counts, 1)
    cells = np.arange(bins, dtype=starts.dtype)[:, None] + np.minimum(within, 1)
    points = starts[:, None, None] + cells * steps
    sources, weights = linear_taps(points.clip(0, size - 1))
    sources = sources.astype(INT64).clip(0, size - 1)
    weights *= ((points >= -1) & (points <= size) & (np.arange(most) < counts)) / np.maximum(
        counts, 1
    )
    rows = np.arange(len(starts) * bins).reshape(-1, bins, 1)
    sums = np.bincount((rows * size + sources).ravel(), weights.ravel(), rows.size * size)
    matrices = sums.astype(starts.dtype).reshape(-1, bins, size)
    used = map(slice, sources.min((0, 2, 3)).tolist(), (sources.max((0, 2, 3)) + 1).tolist())
    return [(span, matrix[:, span]) for span, matrix in zip(used, matrices, strict=True)]


@op(f"torchvision::roi_align({_REGIONS}, int sampling_ratio, bool aligned) -> Tensor")
def roi_align(
    x: Tensor, rois: Tensor, scale: float, height: int, width: int, samples: int, aligned: bool
) -> Tensor:
    """Averaging bilinear samples is separable, so each region is two matrix products."""
    (images, boxes), channels = _regions(x, rois, scale), x.shape[1]
    result = allocate((len(rois), channels, height, width), x.dtype)
    if not result.size:
        return result
    starts, lengths = boxes[:, :2] - 0.5 * aligned, boxes[:, 2:] - boxes[:, :2]
    if not aligned:
        lengths = np.maximum(lengths, 1)
    across = _bin_weights(starts[:, 0], lengths[:, 0], width, samples, x.shape[3])
    down = _bin_weights(starts[:, 1], lengths[:, 1], height, samples, x.shape[2])
    pixels = np.moveaxis(widened(x), 1, -1)
    if lengths.prod(1).sum() > x.size / channels:  # Else each region's own copy costs less.
        pixels = np.ascontiguousarray(pixels)
    regions = zip(np.moveaxis(result, 1, -1), images.tolist(), down, across, strict=True)
    for pooled, image, (rows, row_weights), (columns, column_weights) in regions:
        patch = pixels[image, rows, columns]
        strips = row_weights @ patch.reshape(len(patch), -1)
        pooled[...] = column_weights @ strips.reshape(height, -1, channels)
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
    for region, (image, box) in enumerate(zip(*regions, strict=True)):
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
    check_allocation((len(x), x.shape[1], points), x.dtype)
    sampler = Sampler(widened(x).reshape(images, x.shape[1] // offset_groups, *x.shape[2:]))
    columns = sampler.read(np.arange(images), axes)
    if use_mask:
        columns *= widened(mask).reshape(images, 1, points)
    filters = widened(weight).reshape(groups, len(weight) // groups, -1)
    product = filters @ columns.reshape(len(x), groups, filters.shape[2], math.prod(counts))
    result: Tensor = product.reshape(len(x), len(weight), *counts) + per_channel(widened(bias), 4)
    return result.astype(x.dtype, copy=False)
