"""Matrix products, and 1-d convolutions as products of overlapping windows."""

import operator
from functools import partial
from typing import Any

from ..program.builder import Builder
from ..program.constants import is_finite, is_known, packed
from ..program.sizes import Size, example_of, product, round_up
from ..program.statements import ZERO_SCAN, Product, panel_width
from ..program.views import View
from .joining import constant_border, pad_axis
from .reductions import SUM
from .registry import lowers, require, require_kind

# Beyond these, a library that blocks for the cache and sums in stages is quicker and more exact.
_MAX_DEPTH = 8192
_MAX_WEIGHTS = 1 << 22


def _multiply(builder: Builder, left: View, right: View, depth_axes: int = 1) -> View:
    """[..., rows, depth] times [..., depth, columns]. Weights may split the depth over axes."""
    require_kind(left.dtype, "f")
    require(left.dtype == right.dtype, "the operands have different dtypes")
    batch_rank = right.rank - depth_axes - 1
    right_batch, columns = right.shape[:batch_rank], right.shape[-1]
    depth = product(right.shape[batch_rank:-1])
    builder.assume.require_equal(left.shape[-1], depth)
    require(example_of(depth * columns) <= _MAX_WEIGHTS, "the matrix is too large")
    is_weights = is_known(right) and not right_batch and columns != 1
    if not is_weights:
        right = builder.reshape(right, (*right_batch, depth, columns))
    if columns == 1:
        terms = builder.apply(operator.mul, left, right.swapped(-1, -2), dtype=left.dtype)
        return builder.reduce(SUM, terms, [terms.rank - 1])
    require(builder.assume.is_ordered(depth, _MAX_DEPTH), "the sums are too long")
    batch = builder.assume.broadcast(left.shape[:-2], right_batch)
    result = builder.allocate(left.dtype, (*batch, left.shape[-2], columns))
    panels = _packed_panels(right, depth) if is_weights else _row_panels(builder, right)
    firsts = left.sliced(left.rank - 1, 0, 1), panels.sliced(panels.rank - 2, 0, 1)
    operands = tuple(first.broadcast_to(result.shape) for first in firsts)
    steps = left.strides[-1], panels.strides[-2]
    skips_zeros = is_weights and _can_skip_zeros(builder, left, right)
    statement = Product(result, operands, frozenset(), depth, *steps, skips_zeros)
    builder.steps.append(statement.with_views(lambda view: view.with_axes(result.long_axes)))
    return result


def _can_skip_zeros(builder: Builder, left: View, weights: View) -> bool:
    """One row is bound by reading the weights, and needs none of those that meet a zero."""
    depth = left.shape[-1]
    is_one_row = left.numel == depth and left.strides[-1] == 1
    is_long = isinstance(depth, int) and depth >= ZERO_SCAN
    return is_one_row and is_long and left.buffer in builder.rectified and is_finite(weights)


def _packed_panels(weights: View, depth: Size) -> View:
    strides = panel_width(weights.dtype), depth
    return View(packed(weights), (depth, weights.shape[-1]), strides)


def _row_panels(builder: Builder, matrix: View) -> View:
    """The matrix with rows that can be read in whole panels. No result uses the excess columns."""
    *leading, columns = matrix.shape
    padded = round_up(columns, panel_width(matrix.dtype))
    if matrix.strides[-1] == 1 and padded == columns:
        return matrix
    rows = builder.allocate(matrix.dtype, (*leading, padded))
    return builder.copy(matrix, rows.sliced(matrix.rank - 1, 0, columns))


@lowers("aten::matmul", "aten::mm", "aten::mv", "aten::dot")
def matmul(builder: Builder, left: View, right: View) -> View:
    builder.assume.require_ordered(1, min(left.rank, right.rank))
    rows = left if left.rank > 1 else left.with_new_axis(0)
    columns = right if right.rank > 1 else right.with_new_axis(1)
    result = _multiply(builder, rows, columns)
    ranks = {result.rank - 2: left.rank, result.rank - 1: right.rank}
    return result.without_axes(axis for axis, rank in ranks.items() if rank == 1)


@lowers("aten::bmm")
def bmm(builder: Builder, left: View, right: View) -> View:
    builder.assume.require_shape(left.shape[:-2], right.shape[:-2])
    return matmul(builder, left, right)


def _add_bias(builder: Builder, x: View, bias: View | None) -> View:
    return x if bias is None else builder.apply(operator.add, x, builder.expand(bias, x.shape))


@lowers("aten::linear")
def linear(builder: Builder, x: View, weight: View, bias: View | None) -> View:
    require(weight.rank == 2, "the weights are not a matrix")
    return _add_bias(builder, matmul(builder, x, weight.swapped(0, 1)), bias)


@lowers("aten::addmm")
def addmm(builder: Builder, bias: View, left: View, right: View, beta: Any, alpha: Any) -> View:
    require(beta == alpha == 1, "scaled terms have no lowering")
    return _add_bias(builder, matmul(builder, left, right), bias)


@lowers("aten::convolution")
def convolution(
    builder: Builder,
    x: View,
    weight: View,
    bias: View | None,
    stride: list[int],
    padding: list[int],
    dilation: list[int],
    transposed: bool,
    output_padding: list[int],
    groups: int,
) -> View:
    """Works with the channels last, where the elements of a window are adjacent."""
    require(x.rank == weight.rank == 3 and not transposed, "it is not a plain 1-d convolution")
    geometry = [*stride, *padding, *dilation]
    require([type(item) for item in geometry] == [int] * 3, "the geometry is not constant")
    windows = _windows(builder, x.swapped(1, 2), weight.shape[2], *geometry)
    taps = weight.with_axes([2, 1, 0])  # [tap, input channel, output channel]
    builder.assume.require_equal(x.shape[1], weight.shape[1] * groups)
    if groups == 1:
        rows = builder.reshape(windows, (*windows.shape[:2], product(windows.shape[2:])))
        result = _multiply(builder, rows, taps, depth_axes=2)
    else:
        require(weight.shape[:2] == (groups, 1), "of grouped convolutions only depthwise ones fit")
        terms = builder.apply(operator.mul, windows, builder.contiguous(taps.selected(1, 0)))
        result = builder.reduce(SUM, terms, [2]).without_axes([2])
    return _add_bias(builder, result, bias).swapped(1, 2)


def _windows(builder: Builder, x: View, taps: Size, step: int, pad: int, dilation: int) -> View:
    """[batch, time, channel] as [batch, window, tap, channel]."""
    builder.assume.require_ordered(1, min(step, pad + 1, dilation))
    x = builder.contiguous(pad_axis(builder, x, 1, pad, pad, partial(constant_border, 0)))
    span = (taps - 1) * dilation + 1
    builder.assume.require_ordered(span, x.shape[1])
    starts = x.sliced(1, 0, (x.shape[1] - span) // step + 1, step)
    return starts.with_new_axis(2, taps, x.strides[1] * dilation)
