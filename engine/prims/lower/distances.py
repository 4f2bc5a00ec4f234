"""Distances between the rows of matrices."""

from typing import Any

from ...ir.dtypes import FLOAT64, is_floating
from ...ir.refusal import require
from ...ir.sizes import require_same
from ..elementwise import convert, maximum, sqrt
from ..products import matmul
from ..reductions import total
from ..term import Term
from ..views import new_axis, swap_last
from .reductions import norm
from .registry import lowers

_ALWAYS_BY_PRODUCT, _NEVER_BY_PRODUCT = 1, 2
_ROWS_WORTH_A_PRODUCT = 25


@lowers("cdist _cdist_forward")
def cdist(left: Term, right: Term, order: Any, mode: int | None) -> Term:
    require(is_floating(left.dtype) and left.dtype == right.dtype, "it needs floats of one dtype")
    require(min(left.ndim, right.ndim) >= 2, "it needs matrices")
    require_same(left.shape[-1], right.shape[-1])
    is_long = any(x.shape[-2] > _ROWS_WORTH_A_PRODUCT for x in (left, right))
    if order != 2 or mode == _NEVER_BY_PRODUCT or not (mode == _ALWAYS_BY_PRODUCT or is_long):
        return norm(new_axis(left, -2) - new_axis(right, -3), [-1], order=order)
    a, b = convert(left, FLOAT64), convert(right, FLOAT64)  # the subtraction cancels most digits
    squares = total(a * a, [-1]) + swap_last(total(b * b, [-1])) - 2 * matmul(a, swap_last(b))
    return convert(sqrt(maximum(squares, 0)), left.dtype)
