"""Arithmetic, comparisons, selection and casts."""

import math
import operator
from collections.abc import Callable
from copy import copy
from functools import partial
from typing import Any

import numpy as np

from ...ir.dtypes import BOOL, FLOAT64, DType, is_floating
from ...ir.refusal import require
from ...ir.sizes import require_shape
from ...ops.promotion import can_cast, floating
from .. import elementwise as ew
from ..elementwise import NARROW, checked, convert, equal, not_equal, select, widen
from ..term import Term
from ..views import broadcast
from ..weights import number_in
from .operands import Number, as_term, as_wide, dtype_or, promoted
from .registry import lowers, pointwise

for _primitive in (ew.exp, ew.expm1, ew.log, ew.log1p, ew.sqrt, ew.tanh, ew.erf, ew.sinh, ew.cosh):
    pointwise(_primitive.name, floats=True)(_primitive)
for _primitive in (ew.sin, ew.cos, ew.tan, ew.asin, ew.acos, ew.atan2):
    pointwise(_primitive.name, floats=True)(_primitive)

pointwise("arcsin", floats=True)(ew.asin)
pointwise("arccos", floats=True)(ew.acos)
pointwise("arctan2", floats=True)(ew.atan2)
pointwise("neg negative")(operator.neg)
pointwise("abs absolute")(operator.abs)
pointwise("square")(lambda x: x * x)
pointwise("reciprocal", floats=True)(lambda x: 1 / x)
pointwise("rsqrt", floats=True)(lambda x: 1 / ew.sqrt(x))
pointwise("log2", floats=True)(lambda x: ew.log(x) / math.log(2))
pointwise("log10", floats=True)(lambda x: ew.log(x) / math.log(10))
pointwise("exp2", floats=True)(lambda x: ew.power(2, x))
pointwise("atan arctan", floats=True)(lambda x: ew.atan2(x, 1))
pointwise("deg2rad", floats=True)(lambda x: x * (math.pi / 180))
pointwise("rad2deg", floats=True)(lambda x: x * (180 / math.pi))
pointwise("frac")(lambda x: x - ew.trunc(x))
pointwise("sign sgn")(lambda x: convert(x > 0, x.dtype) - convert(x < 0, x.dtype))
pointwise("maximum clamp_min")(lambda x, y: ew.maximum(y, x))
pointwise("minimum clamp_max")(lambda x, y: ew.minimum(y, x))
pointwise("fmax")(lambda x, y: select((x >= y) | ew.is_nan(y), x, y))
pointwise("fmin")(lambda x, y: select((x <= y) | ew.is_nan(y), x, y))
pointwise("__and__ bitwise_and")(operator.and_)
pointwise("__or__ bitwise_or")(operator.or_)
pointwise("__xor__ bitwise_xor")(operator.xor)
pointwise("bitwise_not")(operator.invert)
pointwise("addcmul", options=1)(lambda x, left, right, value: x + value * left * right)
pointwise("addcdiv", options=1)(lambda x, left, right, value: x + value * left / right)

pointwise("eq")(equal)
pointwise("ne not_equal")(not_equal)
pointwise("lt less")(operator.lt)
pointwise("le less_equal")(operator.le)
pointwise("gt greater")(operator.gt)
pointwise("ge greater_equal")(operator.ge)

lowers("logical_not")(lambda x: ~convert(x, BOOL))
lowers("logical_and")(lambda x, y: convert(x, BOOL) & convert(y, BOOL))
lowers("logical_or")(lambda x, y: convert(x, BOOL) | convert(y, BOOL))
lowers("logical_xor")(lambda x, y: convert(x, BOOL) ^ convert(y, BOOL))

pointwise("isnan")(ew.is_nan)
pointwise("isinf", floats=True)(lambda x: equal(abs(x), math.inf))
pointwise("isposinf", floats=True)(lambda x: equal(x, math.inf))
pointwise("isneginf", floats=True)(lambda x: equal(x, -math.inf))
pointwise("isfinite", floats=True)(ew.is_finite)


@pointwise("atanh arctanh", floats=True)
def atanh(x: Term) -> Term:
    return (ew.log1p(x) - ew.log1p(-x)) * 0.5


@pointwise("logaddexp")
def logaddexp(x: Term, y: Term) -> Term:
    gap = select(equal(x, y), 0, abs(x - y))  # of equal infinities too
    return ew.maximum(x, y) + ew.log1p(ew.exp(-gap))


@pointwise("xlogy", floats=True)
def xlogy(x: Term, y: Term) -> Term:
    return select(equal(x, 0) & ~ew.is_nan(y), 0, x * ew.log(y))


@pointwise("sinc", floats=True)
def sinc(x: Term) -> Term:
    return select(equal(x, 0), 1, ew.sin(x * math.pi) / (x * math.pi))


@pointwise("hypot")
def hypot(x: Term, y: Term) -> Term:
    """Scaled, so that no square overflows."""
    high, low = ew.maximum(abs(x), abs(y)), ew.minimum(abs(x), abs(y))
    ratio = select(equal(low, 0), 0, low / high)
    is_infinite = equal(abs(x), math.inf) | equal(abs(y), math.inf)
    return select(is_infinite, math.inf, high * ew.sqrt(1 + ratio * ratio))


@lowers("logit")
def logit(x: Term, eps: float | None) -> Term:
    require(eps is None or 0 <= eps <= 0.5, "its bounds cross")
    p = as_wide(x, floating(x.dtype))
    p = p if eps is None else ew.clamp(p, eps, 1 - p.like(eps))
    return convert(ew.log(p / (1 - p)), floating(x.dtype))


def _rounded(rounding: Callable[[Term], Term], x: Term) -> Term:
    return convert(rounding(widen(x)), x.dtype) if is_floating(x.dtype) else x


lowers("floor")(partial(_rounded, ew.floor))
lowers("ceil")(partial(_rounded, lambda x: -ew.floor(-x)))
lowers("trunc fix")(partial(_rounded, ew.trunc))
lowers("round")(partial(_rounded, ew.rint))


def scaled(x: Term, factor: Any) -> Term:
    return x if factor == 1 else x * as_term(factor, x.dtype)


def _sum(combine: Callable[[Term, Term], Term], x: Any, y: Any, alpha: Any = 1) -> Term:
    dtype = promoted(x, y)
    return convert(combine(as_wide(x, dtype), scaled(as_wide(y, dtype), alpha)), dtype)


lowers("add")(partial(_sum, operator.add))
lowers("sub subtract")(partial(_sum, operator.sub))
lowers("rsub")(lambda x, y, alpha: _sum(operator.sub, y, x, alpha))


def _factors(x: Any, y: Any, dtype: DType) -> tuple[Term, Term]:
    """In half precision, torch multiplies and divides by a lone number without rounding it."""
    is_lone = not isinstance(y, Term) or y.numel == 1
    wide = NARROW.get(dtype, dtype) if is_lone and is_floating(dtype) else dtype
    return as_wide(x, dtype), as_wide(y, wide)


@lowers("mul multiply")
def mul(x: Any, y: Any) -> Term:
    dtype = promoted(x, y)
    return convert(operator.mul(*_factors(x, y, dtype)), dtype)


def _safe_divisor(y: Term) -> Term:
    if is_floating(y.dtype) or number_in(y):
        return y
    return checked(y, not_equal(y, 0), "an integer is divided by zero")


def _has_other_sign(rest: Term, divisor: Term) -> Term:
    return not_equal(rest, 0) & ((rest < 0) ^ (divisor < 0))


@pointwise("fmod")
def fmod(x: Term, y: Term) -> Term:
    return ew.fmod(x, _safe_divisor(y))


@pointwise("remainder")
def remainder(x: Term, y: Term) -> Term:
    """Has the sign of the divisor."""
    rest = fmod(x, y)
    return select(_has_other_sign(rest, y), rest + y, rest)


def _floor_quotient(x: Term, y: Term) -> Term:
    rest = fmod(x, y)
    excess = convert(_has_other_sign(rest, y), x.dtype)
    if not is_floating(x.dtype):
        return ew.quotient(x, _safe_divisor(y)) - excess
    exact = (x - rest) / y - excess  # whole but for rounding
    below = ew.floor(exact)
    nearest = select(equal(exact, 0), x / y * 0, below + convert(exact - below > 0.5, x.dtype))
    return select(equal(y, 0), x / y, nearest)


@lowers("div divide true_divide")
def div(x: Any, y: Any, rounding_mode: str | None = None) -> Term:
    dtype = promoted(x, y)
    if rounding_mode is None:
        return convert(operator.truediv(*_factors(x, y, floating(dtype))), floating(dtype))
    require(not (is_floating(dtype) and dtype in NARROW), "half precision rounds at each step")
    x, y = as_wide(x, dtype), as_wide(y, dtype)
    if rounding_mode == "floor":
        return convert(_floor_quotient(x, y), dtype)
    return convert(
        ew.trunc(x / y) if is_floating(dtype) else ew.quotient(x, _safe_divisor(y)), dtype
    )


lowers("floor_divide")(lambda x, y: div(x, y, "floor"))


def _by_squaring(exponent: int, x: Term) -> Term:
    if exponent == 1:
        return x
    root = _by_squaring(exponent // 2, x)
    return root * root * x if exponent % 2 else root * root


# Higher ones would gather too much rounding.
_WHOLE_POWERS: dict[float, Callable[[Term], Term]] = {
    0: lambda x: broadcast(x.like(1), x.shape),
    **{exponent: partial(_by_squaring, exponent) for exponent in range(1, 9)},
}
_POWERS: dict[float, Callable[[Term], Term]] = _WHOLE_POWERS | {
    0.5: ew.sqrt,
    -0.5: lambda x: 1 / ew.sqrt(x),
    -1: lambda x: 1 / x,
    -2: lambda x: 1 / (x * x),
}


@lowers("pow")
def power(base: Any, exponent: Any) -> Term:
    dtype = promoted(base, exponent)
    shortcuts = _POWERS if is_floating(dtype) else _WHOLE_POWERS
    if isinstance(exponent, int | float) and exponent in shortcuts:
        return convert(shortcuts[exponent](as_wide(base, dtype)), dtype)
    x, y = as_wide(base, dtype), as_wide(exponent, dtype)
    result = ew.power(x, y)
    if isinstance(exponent, Number):  # torch takes roots for these, which differ at -inf and -0.0
        for half in (0.5, -0.5):
            result = select(equal(y, half), _POWERS[half](x), result)
    return convert(result, dtype)


@lowers("lerp")
def lerp(start: Term, end: Term, weight: Any) -> Term:
    """Measures from the nearer end, so that both ends are exact."""
    first, last = widen(start), widen(end)
    span, part = last - first, as_term(weight, first.dtype)
    return convert(
        select(abs(part) < 0.5, first + part * span, last - span * (1 - part)), end.dtype
    )


@lowers("clamp clip")
def clamp(x: Term, low: Any, high: Any) -> Term:
    dtype = promoted(x, *(bound for bound in (low, high) if bound is not None))
    result = as_wide(x, dtype)
    for bound, limited in ((low, ew.maximum), (high, ew.minimum)):
        if bound is not None:
            result = limited(as_wide(bound, dtype), result)
    return convert(result, dtype)


@lowers("nan_to_num")
def nan_to_num(x: Term, nan: float | None, high: float | None, low: float | None) -> Term:
    if not is_floating(x.dtype):
        return x
    require(x.dtype.kind == "f", "it has no lowering for bfloat16")
    wide, largest = widen(x), float(np.finfo(x.dtype).max)
    finite = select(equal(wide, math.inf), largest if high is None else high, wide)
    finite = select(equal(wide, -math.inf), -largest if low is None else low, finite)
    return convert(select(ew.is_nan(wide), 0.0 if nan is None else nan, finite), x.dtype)


@lowers("where")
def where(condition: Term, chosen: Any, otherwise: Any) -> Term:
    dtype = promoted(chosen, otherwise)
    return select(convert(condition, BOOL), as_term(chosen, dtype), as_term(otherwise, dtype))


@lowers("masked_fill")
def masked_fill(x: Term, mask: Term, value: Any) -> Term:
    if isinstance(value, Term) and value.dtype != x.dtype:
        require(x.dtype == FLOAT64 or value.is_known, "the value might not fit the dtype")
        value = number_in(value) if value.is_known else value
    return select(mask, as_term(value, x.dtype), x)


@lowers("to", by_name=True, may_return_argument=True)
def to(x: Term, dtype: int | None = None, other: Term | None = None, **options: Any) -> Term:
    result = convert(x, dtype_or(dtype, (x if other is None else other).dtype))
    may_copy = options.get("copy") or options.get("memory_format") is not None
    return copy(result) if may_copy else result


lowers("_to_copy", by_name=True)(to)
lowers("type_as", may_return_argument=True)(lambda x, other: convert(x, other.dtype))
lowers("cpu cuda resolve_conj resolve_neg", may_return_argument=True)(lambda x: x)
lowers("clone detach alias prim::data lift_fresh_copy")(lambda x, memory_format=None: x)
lowers("contiguous", may_return_argument=True)(lambda x, memory_format: copy(x))
lowers("copy")(lambda x, source, non_blocking: broadcast(convert(source, x.dtype), x.shape))


@lowers("dropout feature_dropout alpha_dropout feature_alpha_dropout", may_return_argument=True)
def dropout(x: Term, p: float, train: bool) -> Term:
    require(not train or p == 0, "it draws random numbers")
    return x


@lowers("prim::AsInPlace")
def as_in_place(result: Term, target: Term) -> Term:
    require(can_cast(result.dtype, target.dtype), "the result cannot be stored in place")
    require_shape(result.shape, target.shape)
    return convert(result, target.dtype)
