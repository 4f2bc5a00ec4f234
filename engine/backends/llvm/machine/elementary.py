"""Exponentials, logarithms and error functions of vectors.

They are polynomials, good to a few units in the last place over the whole range, tails and
subnormals included. In float64, `power` and `erf` call the C library for each lane.
"""

import math
from collections.abc import Callable, Sequence
from decimal import Decimal
from functools import cache
from typing import Any, NamedTuple

import numpy as np

from . import avx512
from .functions import Function
from .values import F32, F64, I1, I32, I64, Type, Value, select

_FRACTION_BITS = 23
# A multiple of the first part is exact in float32, which makes range reduction exact too.
_LN2_HIGH = round(math.log(2) * 2**12) / 2**12
_LN2_LOW = float(Decimal(2).ln() - Decimal(_LN2_HIGH))
_EXP_IS_ZERO, _EXP_IS_INFINITE, _EXPM1_IS_MINUS_ONE = -104.0, 89.0, -20.0
_EXP_IS_SUBNORMAL = -87.0
_ERF_IS_ONE, _TAIL_IS_ZERO = 4.0, 6.0
_CDF_PIECE = 0.375  # Fifteen of them reach where the normal distribution's tail rounds away.


class _Format(NamedTuple):
    type: Type
    bits: Type
    fraction_bits: int
    exponent_bias: int
    exp_terms: int
    log_terms: int
    exp_is_zero: float
    exp_is_infinite: float
    tanh_is_one: float


_FORMATS = {
    32: _Format(F32, I32, _FRACTION_BITS, 127, 8, 5, _EXP_IS_ZERO, _EXP_IS_INFINITE, 10.0),
    64: _Format(F64, I64, 52, 1023, 14, 11, -746.0, 710.0, 20.0),
}


def maximum(x: Value, y: Value) -> Value:
    """A NaN on either side wins. It is quickest with a constant on the left."""
    if x.type.is_float:
        return select(x.is_nan(), x, select(x > y, x, y))
    return x | y if x.type.element == I1.element else x.intrinsic("smax", y)


def minimum(x: Value, y: Value) -> Value:
    if x.type.is_float:
        return select(x.is_nan(), x, select(x < y, x, y))
    return x & y if x.type.element == I1.element else x.intrinsic("smin", y)


def at_least(x: Value, low: Value | float) -> Value:
    return maximum(x.like(low), x)


def at_most(x: Value, high: Value | float) -> Value:
    return minimum(x.like(high), x)


def multiply_add(x: Value, factor: Value | float, addend: Value | float) -> Value:
    """Rounds once where the CPU can."""
    return x.intrinsic("fmuladd", factor, addend)


def sqrt(x: Value) -> Value:
    return x.intrinsic("sqrt")


def across_lanes(combine: Callable[[Value, Value], Value], x: Value) -> Value:
    """Fold a vector, whose length is a power of two, into a scalar."""
    while half := x.type.lanes // 2:
        x = combine(x.pick(range(half)), x.pick(range(half, 2 * half)))
    return x


def c_library(name: str, *arguments: Value) -> Value:
    """Call a function of <math.h> on each lane."""
    code, type_ = arguments[0].code, arguments[0].type
    callee = f"{name}f" if type_.element == F32.element else name
    lanes = ([argument.pick([lane]) for argument in arguments] for lane in range(type_.lanes))
    return code.vector([code.call(type_.times(1), callee, *scalars) for scalars in lanes])


def polynomial(x: Value, coefficients: Sequence[Value | float]) -> Value:
    """The constant term comes first."""
    result = x.like(coefficients[-1])
    for coefficient in reversed(coefficients[:-1]):
        result = multiply_add(result, x, coefficient)
    return result


def round_product(x: Value, factor: float) -> tuple[Value, Value]:
    """The whole number nearest to `x * factor`, as a float and as an integer."""
    # A sum this large has no room for a fraction, and its low bits are the integer.
    format_ = _FORMATS[x.type.bits]
    shift = x.like(1.5 * 2**format_.fraction_bits)
    shifted = multiply_add(x, factor, shift)
    return shifted - shift, shifted.reinterpret(format_.bits) - shift.reinterpret(format_.bits)


def _power_of_two(exponent: Value) -> Value:
    format_ = _FORMATS[exponent.type.bits]
    return ((exponent + format_.exponent_bias) << format_.fraction_bits).reinterpret(format_.type)


def _split_exponential(x: Value) -> tuple[Value, Value]:
    """The `n` and the small `excess` for which exp(x) = 2**n * (1 + excess)."""
    whole, n = round_product(x, 1 / math.log(2))
    rest = multiply_add(whole, -_LN2_LOW, multiply_add(whole, -_LN2_HIGH, x))
    taylor = [1 / math.factorial(k) for k in range(2, _FORMATS[x.type.bits].exp_terms)]
    return n, multiply_add(polynomial(rest, taylor), rest * rest, rest)


def _moderate_expm1(x: Value) -> Value:
    """For arguments whose exponential is a normal number."""
    n, excess = _split_exponential(x)
    scale = _power_of_two(n)
    return multiply_add(scale, excess, scale - 1)


def exp(x: Value) -> Value:
    # Underflow is slow on some CPUs, and masked attention would meet it all the time.
    format_ = _FORMATS[x.type.bits]
    vanishes = x < format_.exp_is_zero
    n, excess = _split_exponential(at_most(select(vanishes, 0, x), format_.exp_is_infinite))
    half = n >> 1  # 2**n itself may be out of range
    return select(vanishes, 0, (excess + 1) * _power_of_two(half) * _power_of_two(n - half))


def exp_of_negative(x: Value) -> Value:
    """For the terms of a softmax. What would be subnormal is zero, since it adds nothing."""
    if x.type.element != F32.element:
        return exp(x)
    whole, n = round_product(x, 1 / math.log(2))
    rest = multiply_add(x, 1 / math.log(2), -whole)
    result = polynomial(rest, _exp2_coefficients())
    if x.type.lanes == avx512.LANES and avx512.is_present():
        result = avx512.times_power_of_two(result, whole)
    else:
        result *= _power_of_two(n)
    return select(x < _EXP_IS_SUBNORMAL, 0, result)


def expm1(x: Value) -> Value:
    format_ = _FORMATS[x.type.bits]
    is_minus_one = -2 * format_.tanh_is_one
    n, excess = _split_exponential(at_most(at_least(x, is_minus_one), format_.exp_is_infinite))
    half_scale = _power_of_two(n - 1)  # 2**n itself may be out of range
    result = 2 * multiply_add(half_scale, excess, half_scale - 0.5)
    return select(abs(x) < 2.0 ** -(format_.fraction_bits + 2), x, result)


def _split_logarithm(x: Value) -> tuple[Value, Value]:
    """The whole `n` and the `m` between sqrt(1/2) and sqrt(2) for which x = 2**n * m."""
    format_ = _FORMATS[x.type.bits]
    fraction = format_.fraction_bits
    is_subnormal = x < 2.0 ** (1 - format_.exponent_bias)
    bits = select(is_subnormal, x * 2.0**fraction, x).reinterpret(format_.bits)
    n = (bits - x.like(math.sqrt(0.5)).reinterpret(format_.bits)) >> fraction
    m = (bits - (n << fraction)).reinterpret(format_.type)
    return select(is_subnormal, n - fraction, n).to(I32).to(format_.type), m


def _log_near_one(m: Value, terms: int) -> Value:
    ratio = (m - 1) / (m + 1)  # log(m) = 2 atanh(ratio)
    return ratio * polynomial(ratio * ratio, [2 / (2 * k + 1) for k in range(terms)])


def log(x: Value) -> Value:
    n, m = _split_logarithm(x)
    small = _log_near_one(m, _FORMATS[x.type.bits].log_terms)
    result = multiply_add(n, _LN2_HIGH, multiply_add(n, _LN2_LOW, small))
    special = select(x.equals(0), -math.inf, select(x < 0, math.nan, x))
    return select((x > 0) & (x < math.inf), result, special)


def power(x: Value, y: Value) -> Value:
    """exp(y log x). That product is taken in float64, since exp magnifies its error."""
    if x.type.element != F32.element:
        return c_library("pow", x, y)
    n, m = _split_logarithm(x)
    log_x = multiply_add(
        select(x.equals(0), -math.inf, n).to(F64), math.log(2), _log_near_one(m.to(F64), terms=7)
    )
    exponent = at_most(at_least(y.to(F64) * log_x, 2 * _EXP_IS_ZERO), 2 * _EXP_IS_INFINITE)
    rounded = exponent.to(F32)
    quick = exp(rounded) * (1 + (exponent - rounded.to(F64)).to(F32))
    is_unusual = (x.reinterpret(I32) < 0) | ~(x < math.inf) | rounded.is_nan()
    return with_library_where(is_unusual, quick, "pow", x, y)


def log1p(x: Value) -> Value:
    rounded = x + 1
    corrected = log(rounded) * (x / (rounded - 1))
    return select(rounded.equals(1) | x.equals(math.inf), x, corrected)


def tanh(x: Value) -> Value:
    growth = _moderate_expm1(2 * at_most(abs(x), _FORMATS[x.type.bits].tanh_is_one))
    return (growth / (growth + 2)).intrinsic("copysign", x)


def sinh(x: Value) -> Value:
    growth = expm1(abs(x))
    quick = (0.5 * (growth + growth / (growth + 1))).intrinsic("copysign", x)
    return with_library_where(growth.equals(math.inf), quick, "sinh", x)


def cosh(x: Value) -> Value:
    grown = exp(abs(x))
    return with_library_where(grown.equals(math.inf), 0.5 * (grown + 1 / grown), "cosh", x)


def one_plus_exp(x: Value) -> Value:
    """The logistic function's denominator, in which a tiny exponential does not count."""
    if x.type.element != F32.element:
        return 1 + exp(x)
    n, excess = _split_exponential(at_most(at_least(x, _EXPM1_IS_MINUS_ONE), _EXP_IS_INFINITE))
    half_scale = _power_of_two(n - 1)  # 2**n itself may be out of range
    return multiply_add(multiply_add(excess, half_scale, half_scale), 2, 1)


def sigmoid(x: Value) -> Value:
    return 1 / one_plus_exp(-x)


def normal_cdf(x: Value) -> Value:
    """As exact as `(1 + erf(x / sqrt(2))) / 2` is, in half the time."""
    if x.type.element != F32.element:
        return 0.5 * (1 + erf(x * math.sqrt(0.5)))
    if avx512.is_present():
        return _normal_cdf_in_pieces(x)
    exponent = polynomial(at_most(abs(x), _TAIL_IS_ZERO), _log_tail_coefficients())
    whole, n = round_product(exponent, 1)
    tail = polynomial(exponent - whole, _exp2_coefficients()).reinterpret(I32)
    rest = 1 - (tail + (n << _FRACTION_BITS)).reinterpret(F32)
    return select(x < 0, 1 - rest, rest)


def _normal_cdf_in_pieces(x: Value) -> Value:
    """Each lane looks up a short polynomial of its own."""
    size = at_most(abs(x), (avx512.LANES - 1) * _CDF_PIECE)
    whole, piece = round_product(size, 1 / _CDF_PIECE)
    coefficients = [avx512.look_up(table, piece) for table in _cdf_tables()]
    half_erf = polynomial(multiply_add(whole, -_CDF_PIECE, size), coefficients)
    return 0.5 + half_erf.intrinsic("copysign", x)


@cache
def _cdf_tables() -> list[tuple[float, ...]]:
    """For each power, its coefficient in each piece, around the piece's middle."""
    offsets = np.cos(np.linspace(0, math.pi, 50)) * _CDF_PIECE / 2

    def fit(middle: float) -> list[float]:
        targets = [math.erf((middle + offset) * math.sqrt(0.5)) / 2 for offset in offsets]
        # Rounded, so that the last middle, where all large inputs end up, gives exactly a half.
        return [round(coefficient, 10) for coefficient in _fit(offsets, targets, 5, None)]

    return list(zip(*(fit(piece * _CDF_PIECE) for piece in range(avx512.LANES)), strict=True))


@cache
def _log_tail_coefficients() -> list[float]:
    """A fit of the binary logarithm of the normal tail, weighted by the effect of its error."""
    points = np.linspace(0, _TAIL_IS_ZERO, 601)
    tails = np.array([math.erfc(x * math.sqrt(0.5)) / 2 for x in points])
    return _fit(points, np.log2(tails), 7, tails + 1e-6)


@cache
def _exp2_coefficients() -> list[float]:
    points = np.cos(np.linspace(0, math.pi, 100)) / 2
    return [1, *_fit(points, (2**points - 1) / points, 4, abs(points) * 2**-points)]


def _fit(points: Any, targets: Any, degree: int, weights: Any) -> list[float]:
    """Rounded, so that the last bits of a linear algebra library do not reach the code."""
    fitted = np.polynomial.polynomial.polyfit(points, targets, degree, w=weights)
    return [float(np.float32(coefficient)) for coefficient in fitted]


def erf(x: Value) -> Value:
    if x.type.element != F32.element:
        return c_library("erf", x)
    size = at_most(abs(x), _ERF_IS_ONE)
    log_erfc = size * polynomial(size, _log_erfc_coefficients())
    return _moderate_expm1(log_erfc).intrinsic("copysign", x)


@cache
def _log_erfc_coefficients() -> list[float]:
    """A fit of log(erfc(x)) / x, weighted by the effect of its error on erf(x)."""
    points = np.linspace(0, _ERF_IS_ONE, 401)[1:]
    targets = [math.log(math.erfc(x)) / x for x in points]
    weights = [x * math.erfc(x) / math.erf(x) for x in points]
    return _fit(points, targets, 8, weights)


def with_library_where(is_unusual: Value, quick: Value, name: str, *arguments: Value) -> Value:
    """The C library's result in the unusual lanes. It is only called if there is one."""
    assert isinstance(quick.code, Function)
    return quick.code.replace_if(
        is_unusual.as_bits().differs(0),
        quick,
        lambda: select(is_unusual, c_library(name, *arguments), quick),
    )
