"""Pointwise arithmetic on two or three operands."""

from typing import Any

import numpy as np

from ...errors import ExecutionError
from ...ir.dtypes import (
    BOOL,
    COMPLEX128,
    FLOAT64,
    Scalar,
    Tensor,
    is_complex,
    is_floating,
    is_integral,
)
from ..checks import check_broadcast, check_same_dtype, widened
from ..layouts import elementwise_reversed
from ..promotion import floating, result_type
from ..registry import op, pointwise
from .operands import (
    AS_FLOAT,
    AS_INEXACT,
    EVERYTHING,
    FLOATS,
    INEXACT,
    INTEGERS,
    NUMBERS,
    ORDERED,
    REALS,
    Formula,
    Operand,
    TensorKernel,
    apply,
    binary,
    binary_schemas,
    cast,
    cast_exactly,
    reflected_schemas,
    tensor_schemas,
)

_plus = binary(np.add, EVERYTHING)
_minus = binary(np.subtract, NUMBERS)
multiply = binary(np.multiply, EVERYTHING, keeps_number_wide=True)
true_divide = binary(np.true_divide, AS_INEXACT, keeps_number_wide=True)


def _scaled_schemas(name: str) -> tuple[str, str]:
    return (
        f"aten::{name}.Tensor(Tensor self, Tensor other, *, Scalar alpha=1) -> Tensor",
        f"aten::{name}.Scalar(Tensor self, Scalar other, Scalar alpha=1) -> Tensor",
    )


@pointwise(*_scaled_schemas("add"), inplace=True, out=True)
def add(left: Operand, right: Operand, alpha: Scalar = 1) -> Tensor:
    if alpha == 1:
        return _plus(left, right)
    dtype = result_type(left, right)
    if is_integral(dtype) and not isinstance(alpha, int):
        raise ExecutionError(
            "for integral input tensors, alpha must not be a floating point number"
        )
    scale = widened(cast_exactly(alpha, dtype))
    return apply(lambda a, b: a + scale * b, EVERYTHING, left, right)


@pointwise(*_scaled_schemas("sub"), *_scaled_schemas("subtract"), inplace=True, out=True)
def subtract(left: Any, right: Any, alpha: Scalar = 1) -> Tensor:
    if getattr(left, "dtype", None) is BOOL or getattr(right, "dtype", None) is BOOL:
        raise ExecutionError("subtraction with a bool tensor is not supported; use `~` or `^`")
    return _minus(left, right) if alpha == 1 else add(left, right, -alpha)


@op(*_scaled_schemas("rsub"), layout=elementwise_reversed)
def subtract_from(right: Tensor, left: Operand, alpha: Scalar) -> Tensor:
    return subtract(left, right, alpha)


def _nonzero_divisor(dividend: Tensor, divisor: Any) -> Any:
    if dividend.dtype.kind in "iu" and dividend.size and not np.asarray(divisor).all():
        raise ExecutionError("ZeroDivisionError: integer division by zero")
    return divisor


def _floor_quotient(a: Tensor, b: Any) -> Any:
    return np.floor_divide(a, _nonzero_divisor(a, b))


def _truncated_quotient(a: Tensor, b: Any) -> Any:
    return np.trunc(a / b) if a.dtype.kind == "f" else (a - _fmod(a, b)) // b


def _fmod(a: Tensor, b: Any) -> Any:
    return np.fmod(a, _nonzero_divisor(a, b))


def _remainder(a: Tensor, b: Any) -> Any:
    return np.remainder(a, _nonzero_divisor(a, b))


_truncating_divide = binary(_truncated_quotient, REALS, keeps_number_wide=True)


def _divide_toward_zero(left: Tensor, right: Operand) -> Tensor:
    if np.size(right) > 1 and is_floating(result_type(left, right)):
        return np.asarray(np.trunc(true_divide(left, right)))  # half precision rounds first
    return _truncating_divide(left, right)


_DIVISIONS: dict[str | None, TensorKernel] = {
    None: true_divide,
    "floor": binary(_floor_quotient, REALS, keeps_number_wide=True),
    "trunc": _divide_toward_zero,
}

pointwise(*binary_schemas("mul", "multiply"), inplace=True, out=True)(multiply)
pointwise(*binary_schemas("div", "divide", "true_divide"), inplace=True, out=True)(true_divide)
pointwise(*binary_schemas("floor_divide"), inplace=True, out=True)(_DIVISIONS["floor"])
pointwise(*binary_schemas("fmod"), inplace=True, out=True)(binary(_fmod, REALS))
pointwise(*binary_schemas("remainder"), *reflected_schemas("remainder"), inplace=True, out=True)(
    binary(_remainder, REALS)
)


@pointwise(
    *(
        f"aten::{name}.{kind}_mode(Tensor self, {kind} other, *, str? rounding_mode) -> Tensor"
        for name in ("div", "divide")
        for kind in ("Tensor", "Scalar")
    ),
    inplace=True,
    out=True,
)
def divide(left: Tensor, right: Operand, rounding_mode: str | None) -> Tensor:
    if rounding_mode not in _DIVISIONS:
        raise ExecutionError(
            f"rounding_mode must be None, 'trunc' or 'floor', but found '{rounding_mode}'"
        )
    return _DIVISIONS[rounding_mode](left, right)


def _power(base: Tensor, exponent: Any) -> Any:
    if base.dtype.kind != "i":
        return np.power(base, exponent)
    # Of the negative powers, only those of 1 and -1 are whole numbers; the rest truncate to 0.
    is_negative = np.less(exponent, 0)
    result = np.power(base, np.where(is_negative, exponent & 1, exponent).astype(base.dtype))
    return np.where(is_negative & (base != 1) & (base != -1), 0, result)


_general_power = binary(_power, NUMBERS)
# NumPy's general power is many times slower than these, which torch uses too.
_SHORT_POWERS: dict[float, Formula] = {
    2: np.square,
    3: lambda x: x * x * x,
    0.5: np.sqrt,
    -0.5: lambda x: 1 / np.sqrt(x),
    -1: np.reciprocal,
    -2: lambda x: 1 / (x * x),
}


@op("aten::pow.Scalar(Scalar self, Tensor exponent) -> Tensor", out=True)
@pointwise(
    "aten::pow.Tensor_Tensor(Tensor self, Tensor exponent) -> Tensor",
    "aten::pow.Tensor_Scalar(Tensor self, Scalar exponent) -> Tensor",
    inplace=True,
    out=True,
)
def power(base: Any, exponent: Any) -> Tensor:
    if isinstance(exponent, np.ndarray):
        return _general_power(base, exponent)
    if base.dtype.kind == "f" and base.itemsize > 2 and type(exponent) is not complex:
        short = _SHORT_POWERS.get(exponent)
        return np.asarray(short(base) if short else np.power(base, exponent))
    if is_integral(base.dtype) and isinstance(exponent, int) and exponent < 0:
        raise ExecutionError("Integers to negative integer powers are not allowed.")
    if base.dtype == BOOL and isinstance(exponent, bool):
        return np.asarray(base | (not exponent))
    return _general_power(base, exponent)


@op("aten::float_power.Scalar(Scalar self, Tensor exponent) -> Tensor", out=True)
@pointwise(
    "aten::float_power.Tensor_Tensor(Tensor self, Tensor exponent) -> Tensor",
    "aten::float_power.Tensor_Scalar(Tensor self, Scalar exponent) -> Tensor",
    inplace=True,
    out=True,
)
def float_power(base: Operand, exponent: Operand) -> Tensor:
    dtype = COMPLEX128 if is_complex(result_type(base, exponent)) else FLOAT64
    check_broadcast(dtype, base, exponent)
    return np.asarray(np.power(cast(base, dtype), cast(exponent, dtype)))


@pointwise("aten::ldexp.Tensor(Tensor self, Tensor other) -> Tensor", inplace=True, out=True)
def ldexp(mantissa: Tensor, exponent: Tensor) -> Tensor:
    dtype = floating(result_type(mantissa, exponent))
    return multiply(mantissa, power(2.0, cast(exponent, dtype)))


def _log_add_exp(a: Tensor, b: Tensor) -> Any:
    if a.dtype.kind != "c":
        return np.logaddexp(a, b)
    high, low = np.where(a.real < b.real, b, a), np.where(a.real < b.real, a, b)
    return high + np.log1p(np.exp(low - high))


for _names, _formula, _domain in (
    (("atan2", "arctan2"), np.arctan2, AS_FLOAT),
    (("hypot",), np.hypot, FLOATS),
    (("logaddexp",), _log_add_exp, INEXACT),
    (("logaddexp2",), np.logaddexp2, FLOATS),
    (("gcd",), np.gcd, INTEGERS),
    (("lcm",), np.lcm, INTEGERS),
):
    pointwise(*tensor_schemas(*_names), inplace=True, out=True)(binary(_formula, _domain))
pointwise(*binary_schemas("copysign"), inplace=True, out=True)(binary(np.copysign, AS_FLOAT))


@pointwise("aten::heaviside(Tensor self, Tensor values) -> Tensor", inplace=True, out=True)
def heaviside(tensor: Tensor, at_zero: Tensor) -> Tensor:
    check_same_dtype(tensor, at_zero)
    return apply(lambda x, value: np.where(x == 0, value, x > 0), ORDERED, tensor, at_zero)


@pointwise(*tensor_schemas("nextafter"), inplace=True, out=True)
def next_after(start: Tensor, toward: Tensor) -> Tensor:
    dtype = FLOATS.admit(result_type(start, toward))
    check_broadcast(dtype, start, toward)
    return np.asarray(np.nextafter(cast(start, dtype), cast(toward, dtype)))


_TERNARY = "(Tensor self, Tensor tensor1, Tensor tensor2, *, Scalar value=1) -> Tensor"


@pointwise(f"aten::addcmul{_TERNARY}", inplace=True, out=True)
def add_product(base: Tensor, left: Tensor, right: Tensor, value: Scalar) -> Tensor:
    return apply(lambda a, b, c: a + cast(value, a.dtype) * b * c, NUMBERS, base, left, right)


@pointwise(f"aten::addcdiv{_TERNARY}", inplace=True, out=True)
def add_quotient(base: Tensor, left: Tensor, right: Tensor, value: Scalar) -> Tensor:
    if is_integral(left.dtype) and is_integral(right.dtype):
        raise ExecutionError("Integer division with addcdiv is no longer supported")
    return apply(lambda a, b, c: a + cast(value, a.dtype) * b / c, INEXACT, base, left, right)


@pointwise(
    "aten::lerp.Scalar(Tensor self, Tensor end, Scalar weight) -> Tensor",
    "aten::lerp.Tensor(Tensor self, Tensor end, Tensor weight) -> Tensor",
    inplace=True,
    out=True,
)
def lerp(start: Tensor, end: Tensor, weight: Operand) -> Tensor:
    check_same_dtype(start, end)

    def from_nearer_end(a: Tensor, b: Tensor) -> Any:
        share = cast(weight, a.dtype)
        return np.where(abs(share) < 0.5, a + share * (b - a), b - (b - a) * (1 - share))

    return apply(from_nearer_end, INEXACT, start, end)
