"""Max, average and adaptive pooling. A box is separable, so each reduces one axis at a time."""

import math
from collections.abc import Sequence
from functools import partial, reduce

import numpy as np

from ...errors import ExecutionError, UnsupportedOperatorError
from ...ir.dtypes import INT64, Tensor, is_integral
from ..checks import check_allocation, widened
from ..layouts import contiguous, format_of_first, format_of_sequences, format_of_volumes
from ..registry import op
from .arrays import allocate, check_floating, check_rank_among, trailing
from .windows import Slide, padded, slides_of, window_counts


def _check_input(rank: int, x: Tensor) -> None:
    check_rank_among(f"{rank}D pooling", x, rank + 1, rank + 2)
    if 0 in x.shape[-rank:]:
        raise ExecutionError(f"pooling needs a non-empty input, but got size {list(x.shape)}")


def _slides(
    rank: int, kernel: list[int], stride: list[int], padding: list[int], dilation: list[int]
) -> list[Slide]:
    slides = slides_of(rank, kernel, stride or kernel, padding, dilation)
    if any(slide.padding > slide.kernel // 2 for slide in slides):
        raise ExecutionError(f"pad {padding} should be at most half of the kernel size {kernel}")
    return slides


def _reduce_windows(combine: np.ufunc, x: Tensor, slides: list[Slide], counts: list[int]) -> Tensor:
    for axis in range(-len(slides), 0):
        slide, following = slides[axis], [slice(None)] * (-axis - 1)
        length = (counts[axis] - 1) * slide.stride + 1
        first, *others = (
            trailing(x, slice(start, start + length, slide.stride), *following)
            for start in range(0, slide.span, slide.dilation)
        )
        x = first.copy()
        for other in others:
            combine(x, other, out=x)
    return x


def max_pool(
    rank: int,
    x: Tensor,
    kernel: list[int],
    stride: list[int],
    padding: list[int],
    dilation: list[int],
    ceil_mode: bool,
) -> Tensor:
    _check_input(rank, x)
    slides = _slides(rank, kernel, stride, padding, dilation)
    counts = window_counts(x.shape, slides, ceil_mode)
    lowest = np.iinfo(x.dtype).min if is_integral(x.dtype) else -np.inf
    surrounded = padded(widened(x), slides, counts, lowest)
    return _reduce_windows(np.maximum, surrounded, slides, counts).astype(x.dtype, copy=False)


def max_pool_with_indices(
    rank: int,
    x: Tensor,
    kernel: list[int],
    stride: list[int],
    padding: list[int],
    dilation: list[int],
    ceil_mode: bool,
) -> tuple[Tensor, Tensor]:
    _check_input(rank, x)
    slides = _slides(rank, kernel, stride, padding, dilation)
    counts = window_counts(x.shape, slides, ceil_mode)
    return _locate_maxima(x, list(map(_window_members, slides, counts, x.shape[-rank:])))


def _window_members(slide: Slide, count: int, size: int) -> Tensor:
    """The positions in each window, one window a row. The nearest member replaces padding."""
    check_allocation((count, slide.kernel), INT64)
    starts = np.arange(count)[:, None] * slide.stride - slide.padding
    members = starts + np.arange(0, slide.span, slide.dilation)
    first = np.where(members >= 0, members, size).min(axis=1, keepdims=True)
    last = np.where(members < size, members, -1).max(axis=1, keepdims=True)
    if (first > last).any():
        raise UnsupportedOperatorError("a max pooling window that is all padding has no index")
    inside: Tensor = np.clip(members, first, last)
    return inside


def _locate_maxima(x: Tensor, members: list[Tensor]) -> tuple[Tensor, Tensor]:
    """Each window's first maximum, or its last NaN, and its flat position in the plane."""
    rank, values = len(members), widened(x)
    plane = x.shape[-rank:]
    indices = np.broadcast_to(np.arange(math.prod(plane)).reshape(plane), x.shape)
    for axis in range(-1, -rank - 1, -1):
        values, indices = values.take(members[axis], axis), indices.take(members[axis], axis)
        best, is_nan = values.argmax(axis, keepdims=True), np.isnan(values)
        if is_nan.any():
            last_nan = values.shape[axis] - 1 - np.flip(is_nan, axis).argmax(axis, keepdims=True)
            best = np.where(is_nan.any(axis, keepdims=True), last_nan, best)
        values = np.take_along_axis(values, best, axis).squeeze(axis)
        indices = np.take_along_axis(indices, best, axis).squeeze(axis)
    return values.astype(x.dtype, copy=False), indices


def avg_pool(
    rank: int,
    x: Tensor,
    kernel: list[int],
    stride: list[int],
    padding: list[int],
    ceil_mode: bool,
    count_include_pad: bool,
    divisor_override: int | None = None,
) -> Tensor:
    _check_input(rank, x)
    if divisor_override == 0:
        raise ExecutionError("divisor must be not zero")
    slides = _slides(rank, kernel, stride, padding, [1])
    counts = window_counts(x.shape, slides, ceil_mode)
    total = _reduce_windows(np.add, padded(widened(x), slides, counts), slides, counts)
    lengths = map(partial(_window_lengths, count_include_pad), slides, counts, x.shape[-rank:])
    divisor = np.asarray(divisor_override or reduce(np.multiply.outer, lengths), total.dtype)
    if is_integral(x.dtype):
        return np.asarray((total - np.fmod(total, divisor)) // divisor, x.dtype)
    return np.asarray(total / divisor, x.dtype)


def _window_lengths(with_padding: bool, slide: Slide, count: int, size: int) -> Tensor:
    margin = slide.padding if with_padding else 0
    starts = np.arange(count) * slide.stride - slide.padding
    lengths: Tensor = np.minimum(starts + slide.kernel, size + margin) - np.maximum(starts, -margin)
    return lengths


def _check_adaptive(rank: int, x: Tensor, output_size: Sequence[int]) -> None:
    _check_input(rank, x)
    if len(output_size) != rank or min(output_size) < 0:
        raise ExecutionError(f"output_size must be {rank} sizes, but got {output_size}")
    check_allocation((*x.shape[:-rank], *output_size), x.dtype)


def _adaptive_windows(size: int, count: int) -> tuple[Tensor, Tensor]:
    """Each window's positions as a row, the last repeated to fill it, and which are no repeats."""
    window = np.arange(count)[:, None]
    starts, stops = window * size // count, -(-(window + 1) * size // count)
    members = starts + np.arange((stops - starts).max(initial=1))
    return np.minimum(members, stops - 1), members < stops


def adaptive_avg_pool(rank: int, x: Tensor, output_size: list[int]) -> Tensor:
    check_floating("adaptive average pooling", x)
    if not x.size and x.ndim > rank and output_size == [1] * rank:  # a plain mean, of nothing
        return np.full((*x.shape[:-rank], *output_size), np.nan, x.dtype)
    _check_adaptive(rank, x, output_size)
    result = widened(x)
    if set(output_size) == {1}:
        planes = np.ascontiguousarray(result)  # only then does NumPy sum pairwise
        return np.asarray(planes.mean(tuple(range(-rank, 0)), keepdims=True), x.dtype)
    for axis in range(-rank, 0):
        members, counted = _adaptive_windows(x.shape[axis], output_size[axis])
        counted = counted.reshape(*counted.shape, *[1] * (-axis - 1))
        result = result.take(members, axis).mean(axis, where=counted)
    return result.astype(x.dtype, copy=False)


def adaptive_max_pool(rank: int, x: Tensor, output_size: list[int]) -> tuple[Tensor, Tensor]:
    _check_adaptive(rank, x, output_size)
    axes = map(_adaptive_windows, x.shape[-rank:], output_size)
    return _locate_maxima(x, [members for members, _ in axes])


@op(
    "aten::max_unpool2d(Tensor self, Tensor indices, int[2] output_size) -> Tensor",
    layout=format_of_first,
)
@op(
    "aten::max_unpool3d(Tensor self, Tensor indices, int[3] output_size, int[3] stride, "
    "int[3] padding) -> Tensor"
)
def max_unpool(x: Tensor, indices: Tensor, output_size: list[int], *_: list[int]) -> Tensor:
    rank = len(output_size)
    _check_input(rank, x)
    if indices.shape != x.shape or indices.dtype != INT64:
        raise ExecutionError(f"expected int64 indices of size {list(x.shape)}")
    leading, plane = x.shape[:-rank], math.prod(output_size)
    if indices.size and not 0 <= indices.min() <= indices.max() < plane:
        raise ExecutionError(f"found an invalid max index for an output of size {output_size}")
    result = allocate((*leading, plane), x.dtype)
    flat = (*leading, math.prod(x.shape[-rank:]))
    np.put_along_axis(result, indices.reshape(flat), x.reshape(flat), -1)
    return result.reshape(*leading, *output_size)


def _register(rank: int) -> None:
    ints, pair = f"int[{rank}]", "(Tensor, Tensor)"
    window = f"Tensor self, {ints} kernel_size, {ints} stride=[], {ints} padding=0"
    maximum = f"({window}, {ints} dilation=1, bool ceil_mode=False)"
    override = ", int? divisor_override=None" if rank > 1 else ""
    average = f"({window}, bool ceil_mode=False, bool count_include_pad=True{override})"
    adaptive = f"(Tensor self, {ints} output_size)"
    layout = (format_of_sequences, format_of_first, format_of_volumes)[rank - 1]
    plain_maximum = contiguous if rank == 1 else layout
    op(f"aten::max_pool{rank}d{maximum} -> Tensor", layout=plain_maximum)(partial(max_pool, rank))
    op(f"aten::max_pool{rank}d_with_indices{maximum} -> {pair}", layout=layout)(
        partial(max_pool_with_indices, rank)
    )
    pool = partial(op, layout=contiguous if rank == 3 else layout)
    pool(f"aten::avg_pool{rank}d{average} -> Tensor")(partial(avg_pool, rank))
    pool(f"aten::adaptive_max_pool{rank}d{adaptive} -> {pair}")(partial(adaptive_max_pool, rank))
    for prefix in ("", "_") if rank > 1 else ("",):
        pool(f"aten::{prefix}adaptive_avg_pool{rank}d{adaptive} -> Tensor")(
            partial(adaptive_avg_pool, rank)
        )


for _rank in (1, 2, 3):
    _register(_rank)
