"""The gamma function's family, computed in float64 by recurrences and asymptotic series."""

import math
from functools import partial
from typing import Any

import numpy as np

from ...errors import ExecutionError
from ...ir.dtypes import Tensor
from ..registry import op, pointwise
from .elementary import define_unary
from .error_function import erfc, horner
from .operands import (
    AS_FLOAT,
    FLOATS,
    Domain,
    binary,
    in_double,
    operand_schemas,
    tensor_schemas,
    unary,
)

_BERNOULLI = (1 / 6, -1 / 30, 1 / 42, -1 / 30, 5 / 66, -691 / 2730, 7 / 6, -3617 / 510)  # B2, B4...
_STIRLING = [b / (2 * k * (2 * k - 1)) for k, b in enumerate(_BERNOULLI, 1)]
_DIGAMMA = [b / (2 * k) for k, b in enumerate(_BERNOULLI, 1)]
_SHIFT = 10  # the series are exact to float64 from here on; recurrences bridge the gap
_LARGE_SHAPE = 1e4  # from here on, the incomplete gamma function is nearly an error function
_MOST_TERMS = 1000  # enough for every shape below that


def _is_pole(x: Tensor) -> Any:
    return (x <= 0) & (x == np.floor(x))


def _log_gamma(x: Tensor) -> Any:
    positive = np.where(x < 0, 1 - x, x)
    is_small = positive < _SHIFT
    far = positive + _SHIFT * is_small
    result = (far - 0.5) * np.log(far) - far + math.log(math.tau) / 2
    result += horner(far**-2, _STIRLING) / far
    result -= np.log(np.where(is_small, math.prod(positive + k for k in range(_SHIFT)), 1))
    reflected = np.log(np.pi / abs(np.sin(np.pi * (x - np.rint(x))))) - result
    cases = [_is_pole(x) | np.isinf(x), (x == 1) | (x == 2), x < 0]
    return np.select(cases, [np.inf, 0, reflected], result)


def _digamma(x: Tensor) -> Any:
    positive = np.where(x < 0, 1 - x, x)
    far = positive + _SHIFT
    result = np.log(far) - 0.5 / far - horner(far**-2, _DIGAMMA) / far**2
    result -= sum(1 / (positive + k) for k in range(_SHIFT))
    reflected = result - np.pi / np.tan(np.pi * (x - np.rint(x)))
    return np.select([x == 0, _is_pole(x), x < 0], [-1 / x, np.nan, reflected], result)


def _zeta_of_positive(s: Any, q: Tensor) -> Any:
    """The first terms of the sum, and the Euler-Maclaurin formula for the rest."""
    far = q + _SHIFT
    rest, factor = far / (s - 1) + 0.5, s / far
    for k, bernoulli in enumerate(_BERNOULLI, 1):
        rest = rest + bernoulli / math.factorial(2 * k) * factor
        factor = factor * (s + 2 * k - 1) * (s + 2 * k) / far**2
    return sum((q + k) ** -s for k in range(_SHIFT)) + np.nan_to_num(rest) * far**-s


def _zeta(s: Any, q: Tensor) -> Any:
    fraction = q - np.floor(q)
    below_zero = _zeta_of_positive(s, 1 - fraction) - _zeta_of_positive(s, 1 - q)
    reflected = _zeta_of_positive(s, fraction) + np.power(-1.0, s) * below_zero
    cases = np.broadcast_arrays(s == 1, s < 1, _is_pole(q), q < 0)
    return np.select(cases, [np.inf, np.nan, np.inf, reflected], _zeta_of_positive(s, q))


def _trigamma(x: Tensor) -> Any:
    direct = in_double(lambda y: _zeta_of_positive(2, y))(np.where(x < 0.5, 1 - x, x))
    return np.where(x < 0.5, (np.pi / np.sin(np.pi * x)) ** 2 - direct, direct)


def _polygamma(x: Tensor, n: int) -> Any:
    if n < 0:
        raise ExecutionError("polygamma(n, x) does not support negative n.")
    if n < 2:
        return _trigamma(x) if n else in_double(_digamma)(x)
    factor = (-1) ** (n + 1) * np.exp(math.lgamma(n + 1))
    return in_double(lambda y: factor * _zeta(n + 1, y))(x)


def _multivariate_log_gamma(x: Tensor, p: int) -> Any:
    if not 1 <= p <= _MOST_TERMS:
        raise ExecutionError(f"p has to be between 1 and {_MOST_TERMS}")
    total = in_double(lambda y: sum(_log_gamma(y - j / 2) for j in range(p)))(x)
    return total + p * (p - 1) / 4 * math.log(math.pi)


def _lower_series(a: Tensor, x: Tensor) -> Any:
    term = total = 1 / a
    for n in range(1, _MOST_TERMS):
        term = term * x / (a + n)
        total = total + term
        if not (term > 1e-17 * total).any():
            break
    return total


def _upper_fraction(a: Tensor, x: Tensor) -> Any:
    """A continued fraction, by Lentz's method."""
    b = x + 1 - a
    c, d = np.inf, 1 / b
    total = d
    for n in range(1, _MOST_TERMS):
        numerator, b = n * (a - n), b + 2
        c, d = b + numerator / c, 1 / (b + numerator * d)
        total = total * c * d
        if not (abs(c * d - 1) > 1e-15).any():
            break
    return total


def _uniform_expansion(a: Tensor, x: Tensor) -> tuple[Any, Any]:
    """The first two terms of Temme's expansion, for a large shape."""
    excess = (x - a) / a
    eta = np.copysign(np.sqrt(2 * (excess - np.log1p(excess))), excess)
    leading = np.where(abs(eta) < 1e-3, eta / 12 - 1 / 3, 1 / excess - 1 / eta)
    correction = np.exp(-a * eta**2 / 2) / np.sqrt(math.tau * a) * (leading - 1 / (540 * a))
    distance = eta * np.sqrt(a / 2)
    return erfc(-distance) / 2 - correction, erfc(distance) / 2 + correction


def _incomplete_gamma(a: Tensor, x: Tensor) -> Any:
    """The regularised lower and upper parts, which add up to one."""
    is_lower, is_large = x < a + 1, a >= _LARGE_SHAPE
    series = _lower_series(a, np.where(is_lower & ~is_large, x, 0))
    fraction = _upper_fraction(a, np.where(is_lower | is_large, np.nan, x))
    part = np.exp(a * np.log(x) - x - _log_gamma(a)) * np.where(is_lower, series, fraction)
    parts = np.where(is_lower, [part, 1 - part], [1 - part, part])
    is_full, is_empty = (a == 0) | np.isinf(x), (x == 0) | np.isinf(a)
    is_undefined = ~((a >= 0) & (x >= 0)) | (is_full & is_empty)
    cases = [is_undefined, is_full, is_empty, is_large]
    full, empty = np.array([[1.0], [0.0]]), np.array([[0.0], [1.0]])
    choices: list[Any] = [np.nan, full, empty, np.array(_uniform_expansion(a, x))]
    return np.select(cases, choices, parts)


def _times_logarithm(x: Tensor, y: Any, logarithm: Any) -> Any:
    return np.where((x == 0) & ~np.isnan(y), 0, x * logarithm(np.asarray(y, x.dtype)))


def _entropy(x: Tensor) -> Any:
    return np.where(x < 0, -np.inf, -_times_logarithm(x, x, np.log))


define_unary("lgamma special_gammaln", in_double(_log_gamma), AS_FLOAT)
define_unary("digamma special_digamma special_psi", in_double(_digamma), AS_FLOAT)
define_unary("special_entr", _entropy, AS_FLOAT)
pointwise(*operand_schemas("special_zeta", "self", "other"), out=True)(
    binary(in_double(_zeta), AS_FLOAT)
)
for _name, _logarithm in (
    ("xlogy", np.log),
    ("special_xlogy", np.log),
    ("special_xlog1py", np.log1p),
):
    pointwise(*operand_schemas(_name, "self", "other"), inplace=True, out=True)(
        binary(partial(_times_logarithm, logarithm=_logarithm), AS_FLOAT)
    )
pointwise(*tensor_schemas("igamma", "special_gammainc"), inplace=True, out=True)(
    binary(in_double(lambda a, x: _incomplete_gamma(a, x)[0]), FLOATS)
)
pointwise(*tensor_schemas("igammac", "special_gammaincc"), inplace=True, out=True)(
    binary(in_double(lambda a, x: _incomplete_gamma(a, x)[1]), FLOATS)
)
op(
    "aten::mvlgamma(Tensor self, int p) -> Tensor",
    "aten::special_multigammaln(Tensor self, int p) -> Tensor",
    inplace=True,
    out=True,
)(unary(_multivariate_log_gamma, Domain("iuf", to_float=True)))


@pointwise(
    "aten::polygamma(int n, Tensor self) -> Tensor",
    "aten::special_polygamma(int n, Tensor self) -> Tensor",
    out=True,
)
def polygamma(n: int, tensor: Tensor) -> Tensor:
    return unary(_polygamma, AS_FLOAT)(tensor, n)
