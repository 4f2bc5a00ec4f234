"""The error function and its relatives, which NumPy lacks."""

import math
from collections.abc import Sequence
from functools import cache
from typing import Any

import numpy as np

from ...ir.dtypes import FLOAT32, Tensor
from .elementary import define_unary
from .operands import AS_FLOAT, in_double

_SQRT_PI = math.sqrt(math.pi)
_SQRT_2 = math.sqrt(2)
# erf(x) = x * P(x²) for |x| < 1: the Taylor series.
_TAYLOR = [2 / _SQRT_PI * (-1) ** n / (math.factorial(n) * (2 * n + 1)) for n in range(19)]
# erf(x) = tanh(x * P(x²)) to float32's precision: a weighted least-squares fit on [0, 4].
_TANH_FIT_TERMS = (
    1.12837927,
    0.102769054,
    -0.000191822725,
    -0.000619794203,
    8.76419421e-05,
    -5.66941356e-06,
    1.41918029e-07,
)
_TANH_FIT = [np.array(term, FLOAT32) for term in _TANH_FIT_TERMS]  # cheaper operands than floats
_CENTER = 3.0  # of the map (x - c) / (x + c), which folds [0, inf) onto [-1, 1)


def horner(x: Any, coefficients: Sequence[Any]) -> Any:
    """The polynomial with these coefficients, lowest power first."""
    result = x * coefficients[-1]
    for coefficient in coefficients[-2:0:-1]:
        result += coefficient
        result *= x
    result += coefficients[0]
    return result


def _reference_erfcx(x: float) -> float:
    if x < 3:
        return math.erfc(x) * math.exp(x * x)
    fraction = x
    for depth in range(80, 0, -1):
        fraction = x + depth / 2 / fraction
    return 1 / (_SQRT_PI * fraction)


@cache
def _erfcx_series() -> Any:
    """Chebyshev coefficients of (1 + x) * erfcx(x), which is smooth and bounded on the map."""

    def sample(points: Tensor) -> list[float]:
        return [(1 + x) * _reference_erfcx(x) for x in _CENTER * (1 + points) / (1 - points)]

    return np.polynomial.chebyshev.chebinterpolate(sample, 26)


def _scaled_tail(x: Tensor) -> Any:
    """exp(x²) * erfc(x), for x >= 0."""
    folded = 1 - 2 * _CENTER / (x + _CENTER)
    return np.polynomial.chebyshev.chebval(folded, _erfcx_series()) / (1 + x)


def _erfcx(x: Tensor) -> Any:
    tail = _scaled_tail(abs(x))
    return np.where(x < 0, 2 * np.exp(x * x) - tail, tail)


def erfc(x: Tensor) -> Any:
    tail = _scaled_tail(abs(x)) * np.exp(-x * x)
    return np.where(x < 0, 2 - tail, tail)


def erf(x: Tensor) -> Any:
    if x.dtype == FLOAT32:
        x = x.clip(-5, 5)
        argument = horner(x * x, _TANH_FIT)
        argument *= x
        return np.tanh(argument)
    return np.where(abs(x) < 1, x * horner(x * x, _TAYLOR), np.copysign(1 - erfc(abs(x)), x))


def _erfc_inverse(tail: Tensor) -> Any:
    """For tail in [0, 1], by Newton's method on log erfc, which is concave and so converges."""
    target = np.log(tail)
    x = np.sqrt(-target)
    for _ in range(7):
        scaled = _scaled_tail(x)
        x = x + (np.log(scaled) - x * x - target) * scaled * (_SQRT_PI / 2)
    return np.where(tail == 0, np.inf, x)


def _erfinv(y: Tensor) -> Any:
    x = np.copysign(_erfc_inverse(1 - abs(y)), y)
    # Near zero `1 - y` loses digits, which one Newton step on erf itself restores.
    x = np.where(abs(y) < 1e-6, y * (_SQRT_PI / 2), x)
    return np.where(abs(y) < 0.5, x - (erf(x) - y) * np.exp(x * x) * (_SQRT_PI / 2), x)


def _normal_quantile(p: Tensor) -> Any:
    distance = _SQRT_2 * _erfc_inverse(2 * np.minimum(p, 1 - p))
    return np.where(p == 0.5, 0, np.copysign(distance, p - 0.5))


def _log_normal_cdf(x: Tensor) -> Any:
    t = x / _SQRT_2
    return np.where(x < -1, np.log(_scaled_tail(abs(t)) / 2) - t * t, np.log1p(-erfc(t) / 2))


define_unary("erf special_erf", erf, AS_FLOAT)
define_unary("erfc special_erfc", in_double(erfc), AS_FLOAT)
define_unary("erfinv special_erfinv", in_double(_erfinv), AS_FLOAT)
define_unary("special_erfcx", in_double(_erfcx), AS_FLOAT)
define_unary("special_ndtr", lambda x: (1 + erf(x / _SQRT_2)) / 2, AS_FLOAT)
define_unary("special_ndtri", in_double(_normal_quantile), AS_FLOAT)
define_unary("special_log_ndtr", in_double(_log_normal_cdf), AS_FLOAT)
