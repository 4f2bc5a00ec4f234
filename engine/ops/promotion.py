"""Torch's type promotion, which is not NumPy's."""

from functools import cache

import numpy as np

from ..ir.dtypes import (
    BFLOAT16,
    BOOL,
    COMPLEX64,
    COMPLEX128,
    FLOAT16,
    FLOAT32,
    FLOAT64,
    INT64,
    DType,
    Scalar,
    Tensor,
)

_BOOL, _INTEGER, _FLOATING, _COMPLEX = range(4)
_CATEGORIES = {"b": _BOOL, "i": _INTEGER, "u": _INTEGER, "c": _COMPLEX}
_SCALAR_DTYPES: dict[type, DType] = {bool: BOOL, int: INT64, float: FLOAT32, complex: COMPLEX64}


def _category(dtype: DType) -> int:
    return _CATEGORIES.get(dtype.kind, _FLOATING)


def can_cast(source: DType, target: DType) -> bool:
    return _category(source) <= _category(target)


@cache
def promote_types(left: DType, right: DType) -> DType:
    if left == right:
        return left
    low, high = sorted((left, right), key=_category)
    if _category(high) == _INTEGER:
        return np.promote_types(low, high)
    if _category(low) < _FLOATING:
        return high
    is_wide = any(dtype in (FLOAT64, COMPLEX128) for dtype in (low, high))
    if _category(high) == _COMPLEX:
        return COMPLEX128 if is_wide else COMPLEX64
    return FLOAT64 if is_wide else FLOAT32


def result_type(*operands: Tensor | Scalar) -> DType:
    """A 0-d tensor counts only if its category is higher, and a number only above that."""
    tiers: list[DType | None] = [None, None, None]
    for operand in operands:
        if isinstance(operand, np.ndarray):
            tier, dtype = int(operand.ndim == 0), operand.dtype
        else:
            tier, dtype = 2, _SCALAR_DTYPES[type(operand)]
        known = tiers[tier]
        tiers[tier] = dtype if known is None else promote_types(known, dtype)
    weakest, *stronger = (dtype for dtype in reversed(tiers) if dtype is not None)
    for dtype in stronger:
        weakest = _combine(dtype, weakest)
    return weakest


def _combine(strong: DType, weak: DType) -> DType:
    if _category(weak) <= _category(strong):
        return strong
    if _category(strong) == _FLOATING:
        return COMPLEX128 if strong == FLOAT64 else COMPLEX64
    return weak


def floating(dtype: DType) -> DType:
    """The result type of an operator such as `sqrt`: integers give float32."""
    return FLOAT32 if _category(dtype) < _FLOATING else dtype


def math_type(dtype: DType) -> DType:
    """The type to compute in: half precision works in float32 and rounds once at the end."""
    return FLOAT32 if dtype in (FLOAT16, BFLOAT16) else dtype
