"""Scaled dot-product attention. A query that may see no key gives zeros, not NaN."""

import math
from typing import Any

import numpy as np

from ...errors import ExecutionError
from ...ir.dtypes import BOOL, Tensor, code_of_dtype
from ...ir.operators import Effects
from ..checks import check_allocation, check_same_dtype, widened
from ..dispatch import Aten, aten
from ..promotion import math_type
from ..registry import op
from .arrays import check_floating, converted


def _default_scale(query: Any) -> float:
    width = query.shape[-1]
    return 1 / math.sqrt(width) if width else 1.0


def _share_heads(aten: Aten, query: Any, shared: Any) -> Any:
    """Repeat each key or value head for its group of query heads."""
    heads, groups = aten.size(query, -3), aten.size(shared, -3)
    leading = [aten.size(shared, axis) for axis in range(shared.ndim - 3)]
    matrix = [aten.size(shared, -2), aten.size(shared, -1)]
    repeated = aten.expand(aten.unsqueeze(shared, -3), [*leading, groups, heads // groups, *matrix])
    return aten.reshape(repeated, [*leading, heads, *matrix])


def _future_keys(aten: Aten, scores: Any) -> Any:
    queries, keys = aten.arange(aten.size(scores, -2)), aten.arange(aten.size(scores, -1))
    return aten.gt(keys, aten.unsqueeze(queries, 1))


def _decompose_attention(
    aten: Aten,
    query: Any,
    key: Any,
    value: Any,
    mask: Any,
    dropout_p: float,
    is_causal: bool,
    scale: float | None,
    enable_gqa: bool,
) -> Any:
    dtype = query.dtype
    query, key, value = (converted(aten, x, math_type(dtype)) for x in (query, key, value))
    if enable_gqa:
        key, value = _share_heads(aten, query, key), _share_heads(aten, query, value)
    scores = aten.matmul(query, aten.transpose(key, -2, -1))
    if scale is None:
        width = aten.full([], aten.size(query, -1), dtype=code_of_dtype(query.dtype))
        scores = aten.mul(scores, aten.rsqrt(width))
    else:
        scores = aten.mul(scores, scale)
    if is_causal:
        scores = aten.masked_fill(scores, _future_keys(aten, scores), -math.inf)
    if mask is not None and mask.dtype == BOOL:
        scores = aten.masked_fill(scores, aten.logical_not(mask), -math.inf)
    elif mask is not None:
        scores = aten.add(scores, converted(aten, mask, scores.dtype))
    weights = aten.softmax(scores, -1)
    if mask is not None:
        weights = aten.masked_fill(weights, aten.eq(aten.amax(scores, [-1], True), -math.inf), 0.0)
    if dropout_p:
        weights = aten.dropout(weights, dropout_p, True)
    return converted(aten, aten.matmul(weights, value), dtype)


@op(
    "aten::scaled_dot_product_attention(Tensor query, Tensor key, Tensor value, "
    "Tensor? attn_mask=None, float dropout_p=0., bool is_causal=False, *, float? scale=None, "
    "bool enable_gqa=False) -> Tensor",
    effects=Effects(random=True, only_if=("dropout_p",)),
    decomposition=_decompose_attention,
)
def scaled_dot_product_attention(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    mask: Tensor | None,
    dropout_p: float,
    is_causal: bool,
    scale: float | None,
    enable_gqa: bool,
) -> Tensor:
    check_floating("attention", query)
    check_same_dtype(query, key, value)
    if mask is not None and mask.dtype not in (BOOL, query.dtype, np.float32):
        raise ExecutionError(f"attn_mask must be bool, float32 or {query.dtype}, not {mask.dtype}")
    if enable_gqa:
        key, value = _share_heads(aten, query, key), _share_heads(aten, query, value)
    check_allocation((*query.shape[:-1], key.shape[-2]), query.dtype)
    scores = (widened(query) * (_default_scale(query) if scale is None else scale)) @ widened(
        key
    ).mT
    if is_causal:  # Unlike a mask, which is added, this also hides a NaN.
        np.copyto(scores, -np.inf, where=~np.tri(*scores.shape[-2:], dtype=BOOL))
    if mask is not None:
        _apply_mask(scores, mask)
    totals = _exponentiate(scores)
    if dropout_p:
        scores = aten.dropout(scores, dropout_p, True)
    result: Tensor = scores @ widened(value)
    result /= totals
    return result.astype(query.dtype, copy=False)


def _apply_mask(scores: Tensor, mask: Tensor) -> None:
    if mask.dtype == BOOL:
        number = scores.dtype.type
        mask = np.where(mask, number(0), number(-np.inf))
    scores += widened(mask)


def _exponentiate(scores: Tensor) -> Tensor:
    """Turn scores into softmax's numerators in place, and return its denominators."""
    scores -= scores.max(axis=-1, keepdims=True, initial=np.finfo(scores.dtype).min)
    np.exp(scores, out=scores)
    totals: Tensor = scores.sum(axis=-1, keepdims=True)
    totals[totals == 0] = 1
    return totals
