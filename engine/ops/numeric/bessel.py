"""Bessel and Airy functions: power series near zero, and Hankel's expansions far from it."""

import math
from collections.abc import Iterator
from functools import partial
from typing import Any

import numpy as np

from ...ir.dtypes import Tensor
from .elementary import define_unary
from .operands import AS_FLOAT, in_double

_SERIES_TERMS = 50
_HANKEL_TERMS = 24
_FAR_FOR_WAVES = 12.0  # where the oscillating series loses as much as the expansion omits
_FAR_FOR_GROWTH = 20.0
_QUADRATURE_POINTS = 96
_AIRY_AT_ZERO = 3 ** (-2 / 3) / math.gamma(2 / 3)
_AIRY_SLOPE_AT_ZERO = -(3 ** (-1 / 3)) / math.gamma(1 / 3)


def _series_terms(order: float, x: Tensor, sign: int) -> Iterator[Any]:
    """The terms of J for a sign of -1, and of I for +1."""
    term, ratio = (x / 2) ** order / math.gamma(order + 1), sign * x * x / 4
    for k in range(1, _SERIES_TERMS):
        yield term
        term = term * ratio / (k * (k + order))


def _hankel_sum(order: float, inverse: Any) -> Any:
    total = term = np.ones_like(inverse)
    for k in range(1, _HANKEL_TERMS):
        term = term * inverse * ((4 * order**2 - (2 * k - 1) ** 2) / (8 * k))
        total = total + term
    return total


def _far_wave(order: float, x: Tensor) -> Any:
    """J + iY for large x."""
    phase = np.exp(1j * x) * np.exp(-1j * np.pi * (order / 2 + 0.25))
    return np.sqrt(2 / (np.pi * x)) * phase * _hankel_sum(order, 1j / x)


def _with_parity(order: float, x: Tensor, value: Any) -> Any:
    return np.where(x < 0, -value, value) if order == 1 else value


def _first_kind(order: float, x: Tensor) -> Any:
    size = abs(x)
    near = sum(_series_terms(order, size, -1))
    return _with_parity(
        order, x, np.where(size < _FAR_FOR_WAVES, near, _far_wave(order, size).real)
    )


def _second_kind(order: int, x: Tensor) -> Any:
    harmonic = np.cumsum([0, *(1 / k for k in range(1, _SERIES_TERMS + 1))])
    logarithm = 2 * (np.log(x / 2) + np.euler_gamma)
    terms = enumerate(_series_terms(order, x, -1))
    near = sum(term * (logarithm - harmonic[k] - harmonic[k + order]) for k, term in terms)
    near = (near - 2 * order / x) / np.pi
    return np.select([x == 0, x < _FAR_FOR_WAVES], [-np.inf, near], _far_wave(order, x).imag)


def _scaled_growing(order: int, x: Tensor) -> Any:
    """exp(-|x|) * I(x)."""
    size = abs(x)
    near = sum(_series_terms(order, size, 1)) * np.exp(-size)
    far = _hankel_sum(order, -1 / size) / np.sqrt(math.tau * size)
    return _with_parity(order, x, np.where(size < _FAR_FOR_GROWTH, near, far))


def growing(order: int, x: Tensor) -> Any:
    """The modified Bessel function I."""
    return _scaled_growing(order, x) * np.exp(abs(x))


def _scaled_decaying(order: float, x: Tensor) -> Any:
    """exp(x) * K(x), by the trapezoid rule on an integral that decays twice exponentially."""
    step = 2 * np.arcsinh(np.sqrt(25 / x)) / _QUADRATURE_POINTS
    points = (k * step for k in range(1, _QUADRATURE_POINTS))
    total = sum(np.exp(-2 * x * np.sinh(t / 2) ** 2) * np.cosh(order * t) for t in points)
    limit = 1 / x if order else -np.log(x / 2) - np.euler_gamma
    cases = [x == 0, (x > 0) & (x < 1e-10), x == np.inf]
    return np.select(cases, [np.inf, limit, 0], step * (total + 0.5))


def _decaying(order: float, x: Tensor) -> Any:
    """The modified Bessel function K."""
    return _scaled_decaying(order, x) * np.exp(-x)


def _airy(x: Tensor) -> Any:
    root = np.sqrt(abs(x))
    argument = 2 / 3 * root**3
    right = root / (np.pi * math.sqrt(3)) * _decaying(1 / 3, argument)
    left = root / 3 * (_first_kind(1 / 3, argument) + _first_kind(-1 / 3, argument))
    tangent = _AIRY_AT_ZERO + _AIRY_SLOPE_AT_ZERO * x
    return np.select([abs(x) < 1e-4, x > 0], [tangent, right], left)


def _spherical(x: Tensor) -> Any:
    return np.select([x == 0, np.isinf(x)], [1, 0], np.sin(x) / x)


for _order in (0, 1):
    for _names, _function in (
        ("special_bessel_j{0}", _first_kind),
        ("special_bessel_y{0}", _second_kind),
        ("special_i{0} special_modified_bessel_i{0}", growing),
        ("special_i{0}e", _scaled_growing),
        ("special_modified_bessel_k{0}", _decaying),
        ("special_scaled_modified_bessel_k{0}", _scaled_decaying),
    ):
        define_unary(_names.format(_order), in_double(partial(_function, _order)), AS_FLOAT)
define_unary("i0", in_double(partial(growing, 0)), AS_FLOAT)
define_unary("special_airy_ai", in_double(_airy), AS_FLOAT)
define_unary("special_spherical_bessel_j0", in_double(_spherical), AS_FLOAT)
