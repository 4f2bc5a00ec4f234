"""Convolutions. Every form reduces to `aten::convolution`, which reduces to matrix products."""

import math
from collections.abc import Iterator
from functools import partial
from typing import Any

import numpy as np

from ...errors import ExecutionError
from ...ir.dtypes import Tensor
from ..blas import multiplied
from ..checks import check_allocation, check_same_dtype, widened
from ..dispatch import Aten
from ..layouts import convolved
from ..registry import composite, op
from .arrays import check_rank_among, per_channel
from .windows import Slide, overlap_add, padded, per_axis, slides_of, window_counts, windows

_OPERANDS = "Tensor input, Tensor weight, Tensor? bias"
_GEOMETRY = (
    "int[] stride, int[] padding, int[] dilation, bool transposed, int[] output_padding, int groups"
)
_CUDNN_FLAGS = "bool benchmark, bool deterministic, bool cudnn_enabled"
_TILE_ELEMENTS = 1 << 21  # of unfolded input at a time: bounds memory, and stays near the cache


@op(f"aten::convolution({_OPERANDS}, {_GEOMETRY}) -> Tensor", layout=convolved)
def convolution(
    x: Tensor,
    weight: Tensor,
    bias: Tensor | None,
    stride: list[int],
    padding: list[int],
    dilation: list[int],
    transposed: bool,
    output_padding: list[int],
    groups: int,
) -> Tensor:
    _check_operands(x, weight, bias, transposed, groups)
    slides = slides_of(x.ndim - 2, weight.shape[2:], stride, padding, dilation)
    if transposed:
        sizes = _transposed_sizes(x, slides, output_padding)
        result = _scatter(widened(x), widened(weight), slides, sizes, groups)
    else:
        result = _gather(widened(x), widened(weight), slides, groups)
    if bias is not None:
        result += per_channel(widened(bias), x.ndim)
    return result.astype(x.dtype, copy=False)


def _check_operands(
    x: Tensor, weight: Tensor, bias: Tensor | None, transposed: bool, groups: int
) -> None:
    check_rank_among("the weight of a convolution", weight, 3, 4, 5)
    check_rank_among("convolution", x, weight.ndim)
    check_same_dtype(x, weight, bias)
    if groups < 1 or len(weight) % groups:
        raise ExecutionError(f"a weight of size {list(weight.shape)} can't have {groups} groups")
    inputs, outputs = weight.shape[1] * groups, len(weight)
    if transposed:
        inputs, outputs = outputs, inputs
    if x.shape[1] != inputs:
        raise ExecutionError(
            f"given groups={groups} and a weight of size {list(weight.shape)}, expected input "
            f"{list(x.shape)} to have {inputs} channels, but got {x.shape[1]} channels instead"
        )
    if bias is not None and bias.shape != (outputs,):
        raise ExecutionError(f"expected a bias of size [{outputs}], but got {list(bias.shape)}")


def _gather(x: Tensor, weight: Tensor, slides: list[Slide], groups: int) -> Tensor:
    """Unfold the windows into columns, and multiply each group's filters with its columns."""
    rank, channels = len(slides), len(weight)
    counts = window_counts(x.shape, slides)
    shape = (len(x), channels, *counts)
    check_allocation(shape, x.dtype)
    depth = math.prod(weight.shape[1:])
    filters = weight.reshape(groups, channels // groups, depth)
    batch_after_kernel = (*range(1, rank + 2), 0, *range(rank + 2, 2 * rank + 2))
    patches = windows(padded(x, slides, counts), slides, counts).transpose(batch_after_kernel)

    def multiply(tile: Tensor) -> Tensor:
        positions = tile.shape[rank + 1 :]
        columns = np.ascontiguousarray(tile).reshape(groups, depth, math.prod(positions))
        product = multiplied(filters, columns)
        return product.reshape(channels, *positions).swapaxes(0, 1)

    if patches.size <= _TILE_ELEMENTS:
        return multiply(patches)
    result = np.empty(shape, x.dtype)
    for samples, rows in _tiles(len(x), counts[0], patches.size):
        result[samples, :, rows] = multiply(patches[*[slice(None)] * (rank + 1), samples, rows])
    return result


def _tiles(batch: int, rows: int, elements: int) -> Iterator[tuple[slice, slice]]:
    """Split the work by whole samples while they fit in a tile, and else by rows."""
    row_step = max(1, _TILE_ELEMENTS * batch * rows // elements)
    sample_step = max(1, row_step // rows)
    for sample in range(0, batch, sample_step):
        for row in range(0, rows, row_step):
            yield slice(sample, sample + sample_step), slice(row, row + row_step)


def _transposed_sizes(x: Tensor, slides: list[Slide], output_padding: list[int]) -> list[int]:
    extras = per_axis("output_padding", output_padding, len(slides), 0)
    sizes = []
    for slide, count, extra in zip(slides, x.shape[2:], extras, strict=True):
        if extra >= max(slide.stride, slide.dilation):
            raise ExecutionError("output padding must be smaller than either stride or dilation")
        sizes.append(slide.extent(count) - 2 * slide.padding + extra)
    if min(sizes) < 1:
        raise ExecutionError(f"the calculated output size {sizes} is too small")
    return sizes


def _scatter(
    x: Tensor, weight: Tensor, slides: list[Slide], sizes: list[int], groups: int
) -> Tensor:
    """Multiply each position with the filters, and add up the patches that this gives."""
    batch, inputs, *counts = x.shape
    shape = (batch, groups * weight.shape[1], *weight.shape[2:], *counts)
    check_allocation(shape, x.dtype)
    filters = weight.reshape(groups, inputs // groups, math.prod(weight.shape[1:]))
    columns = x.reshape(batch, groups, inputs // groups, math.prod(counts))
    patches = multiplied(filters.mT, columns)
    return overlap_add(patches.reshape(shape), slides, sizes)


@composite(
    f"aten::_convolution.deprecated({_OPERANDS}, {_GEOMETRY}, {_CUDNN_FLAGS}) -> Tensor",
    f"aten::_convolution({_OPERANDS}, {_GEOMETRY}, {_CUDNN_FLAGS}, bool allow_tf32) -> Tensor",
)
def convolution_with_flags(aten: Aten, *arguments: Any) -> Any:
    return aten.convolution(*arguments[:9])


def _batch_optional(aten: Aten, x: Any, weight: Any, *arguments: Any) -> Any:
    if x.ndim == weight.ndim - 1:
        return aten.select(aten.convolution(aten.unsqueeze(x, 0), weight, *arguments), 0, 0)
    return aten.convolution(x, weight, *arguments)


@composite(
    f"aten::_convolution_mode({_OPERANDS}, int[] stride, str padding, int[] dilation, int groups)"
    " -> Tensor"
)
def conv(
    aten: Aten,
    x: Any,
    weight: Any,
    bias: Any,
    stride: list[int],
    padding: list[int] | str,
    dilation: list[int],
    groups: int,
) -> Any:
    rank = weight.ndim - 2
    if padding == "same":
        x, padding = _pad_to_same_size(aten, x, weight, stride, dilation)
    elif padding == "valid":
        padding = [0] * rank
    elif isinstance(padding, str):
        raise ExecutionError(f"invalid padding string {padding!r}")
    geometry = stride, padding, dilation, False, [0] * rank, groups
    return _batch_optional(aten, x, weight, bias, *geometry)


def _pad_to_same_size(
    aten: Aten, x: Any, weight: Any, stride: list[int], dilation: list[int]
) -> tuple[Any, list[int]]:
    """The symmetric padding to use, and `x` with the odd element that this leaves at the end."""
    if max(stride) > 1:
        raise ExecutionError("padding='same' is not supported for strided convolutions")
    slides = slides_of(weight.ndim - 2, weight.shape[2:], stride, [0], dilation)
    odd = [amount for slide in reversed(slides) for amount in (0, (slide.span - 1) % 2)]
    if any(odd):
        x = aten.constant_pad_nd(x, odd, 0)
    return x, [(slide.span - 1) // 2 for slide in slides]


def conv_transpose(
    aten: Aten,
    x: Any,
    weight: Any,
    bias: Any,
    stride: list[int],
    padding: list[int],
    output_padding: list[int],
    groups: int,
    dilation: list[int],
) -> Any:
    geometry = stride, padding, dilation, True, output_padding, groups
    return _batch_optional(aten, x, weight, bias, *geometry)


def _of_rank(rank: int, form: Any, aten: Aten, x: Any, weight: Any, *arguments: Any) -> Any:
    check_rank_among(f"the weight of conv{rank}d", weight, rank + 2)
    check_rank_among(f"conv{rank}d", x, rank + 1, rank + 2)
    return form(aten, x, weight, *arguments)


def _register(rank: int) -> None:
    ints = f"int[{rank}]"
    head, dilation = f"{_OPERANDS}=None, {ints} stride=1", f"{ints} dilation=1"
    composite(
        f"aten::conv{rank}d({head}, {ints} padding=0, {dilation}, int groups=1) -> Tensor",
        f'aten::conv{rank}d.padding({head}, str padding="valid", {dilation}, int groups=1)'
        " -> Tensor",
    )(partial(_of_rank, rank, conv))
    composite(
        f"aten::conv_transpose{rank}d{'.input' if rank > 1 else ''}({head}, {ints} padding=0, "
        f"{ints} output_padding=0, int groups=1, {dilation}) -> Tensor"
    )(partial(_of_rank, rank, conv_transpose))


for _rank in (1, 2, 3):
    _register(_rank)


@composite("aten::conv_tbc(Tensor self, Tensor weight, Tensor bias, int pad=0) -> Tensor")
def conv_tbc(aten: Aten, x: Any, weight: Any, bias: Any, pad: int) -> Any:
    x, weight = aten.permute(x, [1, 2, 0]), aten.permute(weight, [2, 1, 0])
    return aten.contiguous(aten.permute(aten.conv1d(x, weight, bias, [1], [pad]), [2, 0, 1]))
