"""Pooling and resizing."""

from functools import partial
from typing import Any

import numpy as np

from ....ir.dtypes import FLOAT32, INT64
from ..builder import OnnxBuilder, Operand
from ..sizes import Size, compute, product, require
from ..table import lowers
from ..tensors import count_up, reduce, require_dtype, reshape, resized, swap_axes, take, with_rank
from .convolution import per_axis, window_count
from .linear import gemm
from .reductions import float_mean

_SHORT_WINDOW = 64 * 64  # past this, a running float32 sum drifts

Option = int | list[int]


def _pooled_size(
    size: int, kernel: int, stride: int, padding: int, dilation: int, ceil_mode: bool
) -> int:
    count = int(window_count(size + (stride - 1) * ceil_mode, kernel, stride, padding, dilation))
    return count - ((count - 1) * stride >= size + padding)


def _pool(
    op: str, count: int, x: Operand, options: list[Option], ceil_mode: bool, **attributes: Any
) -> Operand:
    require_dtype(x.dtype)
    kernel, stride, padding, dilation = (per_axis(option, count) for option in options)
    stride = stride or kernel
    axes = list(zip(x.shape[-count:], kernel, stride, padding, dilation, strict=True))
    sizes = [compute(_pooled_size, *axis, bool(ceil_mode)) for axis in axes]
    for size, window, _, margin, gap in axes:
        require(gap == 1 or margin == 0, "a dilated window could hold padding alone")
        require(size + 2 * margin > gap * (window - 1), "the window is larger than the tensor")
    *batch, channels = x.shape[:-count]
    x = with_rank(x, count + 2)
    attributes |= {"kernel_shape": kernel, "strides": stride, "pads": padding * 2}
    attributes |= {"dilations": dilation, "ceil_mode": int(ceil_mode)}
    result = x.builder.emit(op, x, shape=(*x.shape[:2], *sizes), **attributes)
    return reshape(result, (*batch, channels, *sizes))


def max_pool(
    count: int,
    onnx: OnnxBuilder,
    x: Operand,
    kernel: Option,
    stride: Option,
    padding: Option,
    dilation: Option,
    ceil_mode: bool,
) -> Operand:
    result = _pool("MaxPool", count, x, [kernel, stride, padding, dilation], ceil_mode)
    onnx.decline_if_nan(x)  # MaxPool skips it
    onnx.decline_unless_finite(result * 2)  # and gives the lowest float for a window of -inf
    return result


def avg_pool(
    count: int,
    onnx: OnnxBuilder,
    x: Operand,
    kernel: Option,
    stride: Option,
    padding: Option,
    ceil_mode: bool,
    include_padding: bool,
    divisor: int | None = None,
) -> Operand:
    require(divisor is None, "a divisor is not supported")
    require(product(per_axis(kernel, count)) <= _SHORT_WINDOW, "the window is too large")
    include_padding = include_padding and any(per_axis(padding, count))
    require(not (ceil_mode and include_padding), "the last window would be divided differently")
    options = [kernel, stride, padding, 1]
    return _pool(
        "AveragePool", count, x, options, ceil_mode, count_include_pad=int(include_padding)
    )


def adaptive_avg_pool(count: int, onnx: OnnxBuilder, x: Operand, sizes: list[Size]) -> Operand:
    require_dtype(x.dtype)
    axes = range(x.rank - count, x.rank)
    sizes = sizes * count if len(sizes) == 1 else sizes
    if sizes == [1] * count:
        return float_mean(x, axes, True)
    for axis, wanted in zip(axes, sizes, strict=True):
        if x.shape[axis] != wanted:
            onnx.decline_unless_finite(x)  # elements outside a window are multiplied by 0
            weights = _window_weights(onnx, x.shape[axis], wanted)
            x = swap_axes(gemm(swap_axes(x, axis, -1), weights, None), axis, -1)
    return x


def _window_weights(onnx: OnnxBuilder, size: Size, wanted: Size) -> Operand:
    """A [wanted, size] matrix, each row of which averages one window."""
    element = count_up(onnx, size) * wanted
    window = reshape(count_up(onnx, wanted), (wanted, 1)) * size
    inside = (element < window + size).apply("And", element + wanted > window).to(FLOAT32)
    return inside / reduce("ReduceSum", inside, [1], True)


def _resized_axes(
    x: Operand, sizes: list[Size] | None, scales: tuple[Any, ...]
) -> list[tuple[int, Size, Any]]:
    """Each axis with its new size and its scale, from either overload of an upsampling."""
    require_dtype(x.dtype)
    given = scales[0] if isinstance(scales[0], list) else scales
    factors = list(given) + [None] * (x.rank - 2 - len(given))
    if sizes is None:
        sizes = [compute(_scaled_size, *pair) for pair in zip(x.shape[2:], factors, strict=True)]
    return list(zip(range(2, x.rank), sizes, factors, strict=True))


def _scaled_size(size: int, factor: float) -> int:
    return int(size * factor)


def _step(size: int, wanted: int, factor: float | None) -> float:
    """How far the source moves for each element of the result, in float32 as torch has it."""
    return float(np.float32(1 / factor) if factor else np.float32(size) / np.float32(wanted))


def _checked_step(size: int, wanted: int, factor: float | None) -> float:
    step = _step(size, wanted, factor)
    is_shortcut = wanted in (size, 2 * size)
    require(not is_shortcut or step == size / wanted, "torch's kernels disagree on this scale")
    return step


@lowers(*(f"aten::upsample_nearest{n}d" for n in (1, 2, 3)))
def upsample_nearest(
    onnx: OnnxBuilder, x: Operand, sizes: list[Size] | None, *scales: Any
) -> Operand:
    """As lookups, since ONNX's Resize rounds its coordinates differently."""
    for axis, wanted, factor in reversed(_resized_axes(x, sizes, scales)):
        size = x.shape[axis]
        source = count_up(onnx, wanted).to(FLOAT32) * compute(_checked_step, size, wanted, factor)
        x = take(x, axis, source.apply("Min", size - 1).to(INT64))
    return x


@lowers("aten::upsample_linear1d", "aten::upsample_bilinear2d", "aten::upsample_trilinear3d")
def upsample_linear(
    onnx: OnnxBuilder, x: Operand, sizes: list[Size] | None, align_corners: bool, *scales: Any
) -> Operand:
    onnx.decline_unless_finite(x)  # which neighbours get a weight of 0 is torch's own affair
    for axis, wanted, factor in reversed(_resized_axes(x, sizes, scales)):
        size, places = x.shape[axis], count_up(onnx, wanted).to(FLOAT32)
        if align_corners:
            source = places * compute(_step, size - 1, compute(max, wanted - 1, 1), None)
        else:
            step = compute(_checked_step, size, wanted, factor)
            source = ((places + 0.5) * step - 0.5).apply("Relu")
        below = source.apply("Floor").apply("Min", size - 1)
        above = (below + 1).apply("Min", size - 1)
        weight = reshape(source - below, resized((1,) * x.rank, axis, wanted))
        low, high = (take(x, axis, index.to(INT64)) for index in (below, above))
        x = low * (1 - weight) + high * weight
    return x


for _count in (1, 2, 3):
    lowers(f"aten::max_pool{_count}d")(partial(max_pool, _count))
    lowers(f"aten::avg_pool{_count}d")(partial(avg_pool, _count))
    lowers(f"aten::adaptive_avg_pool{_count}d")(partial(adaptive_avg_pool, _count))
