"""Scaled dot-product attention."""

import math

import numpy as np

from ....ir.dtypes import BOOL, FLOAT32, Tensor
from ..builder import OnnxBuilder, Operand
from ..sizes import compute, quotient, require, typical_of
from ..table import lowers
from ..tensors import (
    count_up,
    reduce,
    require_broadcastable,
    require_dtype,
    reshape,
    swap_axes,
    where,
    with_rank,
)
from .linear import batched_product
from .shapes import repeat_each

_LONG_SEQUENCE = 128  # from about here on, the fused kernel is faster than separate products


@lowers("aten::scaled_dot_product_attention")
def attention(
    onnx: OnnxBuilder,
    query: Operand,
    key: Operand,
    value: Operand,
    mask: Operand | None,
    dropout: float,
    is_causal: bool,
    scale: float | None = None,
    enable_gqa: bool = False,
) -> Operand:
    require_dtype(onnx.dtype)
    require(dropout == 0, "dropout is random")
    if enable_gqa:
        key, value = _for_each_head(key, query), _for_each_head(value, query)
    factor = compute(pow, query.shape[-1], -0.5) if scale is None else scale
    if not isinstance(factor, float) or factor == 0:
        query, factor = query * factor, 1.0

    if mask is None and not is_causal and _suits_fused_kernel(query, key, value):
        result, has_keys = _fused(query, key, value, factor), None
    else:
        scores = batched_product(query, swap_axes(key, -1, -2), factor)
        scores, has_keys = _masked(scores, mask, is_causal)
        result = batched_product(onnx.emit("Softmax", scores, shape=scores.shape, axis=-1), value)
    # Scores that are all -inf on their own give NaN here and zeros in torch.
    onnx.decline_if_nan(result)
    return result if has_keys is None else onnx.emit("Mul", result, has_keys, shape=result.shape)


def _for_each_head(x: Operand, query: Operand) -> Operand:
    return repeat_each(x, x.rank - 3, quotient([query.shape[-3]], [x.shape[-3]]))


def _suits_fused_kernel(query: Operand, key: Operand, value: Operand) -> bool:
    if query.rank != 4 or key.shape != value.shape or typical_of(key.shape[-2]) < _LONG_SEQUENCE:
        return False
    batch, heads, _, width = query.shape
    is_known = isinstance(heads, int) and isinstance(width, int)
    return is_known and key.shape == (batch, heads, key.shape[-2], width)


def _fused(query: Operand, key: Operand, value: Operand, scale: float) -> Operand:
    """It works in tiles that stay in cache, and takes heads side by side, as models make them."""
    batch, heads, length, width = query.shape
    joined = [
        reshape(swap_axes(x, 1, 2), (batch, x.shape[2], heads * width)) for x in (query, key, value)
    ]
    op = "com.microsoft:MultiHeadAttention"
    result = query.builder.emit(op, *joined, shape=joined[0].shape, num_heads=heads, scale=scale)
    return swap_axes(reshape(result, (batch, length, heads, width)), 1, 2)


def _masked(
    scores: Operand, mask: Operand | None, is_causal: bool
) -> tuple[Operand, Operand | None]:
    onnx, has_keys = scores.builder, None
    if is_causal:
        require(mask is None, "there are two masks")
        rows, columns = (count_up(onnx, size) for size in scores.shape[-2:])
        bias = where(columns <= reshape(rows, (*rows.shape, 1)), 0, -math.inf, FLOAT32)
    elif mask is not None:
        require_broadcastable(mask.shape, scores.shape)
        bias, has_keys = _bias_of(with_rank(mask.unexpanded, scores.rank))
    else:
        return scores, None
    return onnx.emit("Add", scores, bias, shape=scores.shape), has_keys


def _bias_of(mask: Operand) -> tuple[Operand, Operand | None]:
    """What to add to the scores, and a factor of 0 for the rows that may attend to nothing.

    Torch gives zeros for such a row, where softmax would give NaN. So it goes unmasked, and the
    factor clears its result. Layers that share a mask share this work.
    """
    if mask.is_constant:
        held = mask.value()
        if (held if mask.dtype == BOOL else held != -np.inf).any(-1).all():
            if mask.dtype == BOOL:
                return mask.builder.derive(_additive, mask, dtype=FLOAT32), None
            return mask.to(FLOAT32), None
    is_open = mask if mask.dtype == BOOL else mask.apply("Equal", -math.inf).apply("Not")
    has_keys = reduce("ReduceMax", is_open.to(FLOAT32), [mask.rank - 1], True)
    bias = where(mask, 0, -math.inf, FLOAT32) if mask.dtype == BOOL else mask
    return where(has_keys, bias, 0, FLOAT32), has_keys


def _additive(mask: Tensor) -> Tensor:
    return np.where(mask, np.float32(0), np.float32(-np.inf))
