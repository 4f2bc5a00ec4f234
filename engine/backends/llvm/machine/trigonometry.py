"""Trigonometric functions of vectors, as exact as those in `elementary`."""

import math
from fractions import Fraction

from .elementary import multiply_add, polynomial, round_product, sqrt, with_library_where
from .values import F64, Value, select

_HALF_PI = Fraction("3.14159265358979323846264338327950288419716939937510") / 2
_LARGEST_QUICK_ANGLE = 1e4  # beyond it, the C library reduces exactly
_PART_BITS = 39  # of pi. Up to that angle, a multiple of such a part is exact in float64.
_WAVE_TERMS, _ARCTANGENT_TERMS = {32: 5, 64: 9}, {32: 9, 64: 20}


def _half_pi_in_parts() -> list[float]:
    first, second = (_HALF_PI - _HALF_PI % Fraction(1, 2 ** (n * _PART_BITS)) for n in (1, 2))
    return [float(first), float(second - first), float(_HALF_PI - second)]


def _reduced(x: Value) -> tuple[Value, Value, Value]:
    """The nearest number of quarter turns, and the sine and cosine of the angle that remains."""
    whole, turns = round_product(x, 2 / math.pi)
    angle = x.to(F64)
    for part in _half_pi_in_parts()[: 3 if x.type.bits == 64 else 2]:
        angle = multiply_add(whole.to(F64), -part, angle)
    angle = angle.to(x.type)
    taylor = [(-1) ** (k // 2) / math.factorial(k) for k in range(2 * _WAVE_TERMS[x.type.bits])]
    square = angle * angle
    return turns, angle * polynomial(square, taylor[1::2]), polynomial(square, taylor[::2])


def _wave(name: str, x: Value, turns_ahead: int) -> Value:
    turns, sine, cosine = _reduced(x)
    turns += turns_ahead
    size = select((turns & 1).equals(0), sine, cosine)
    quick = select((turns & 2).equals(0), size, -size)
    return with_library_where(abs(x) > _LARGEST_QUICK_ANGLE, quick, name, x)


def sin(x: Value) -> Value:
    return _wave("sin", x, turns_ahead=0)


def cos(x: Value) -> Value:
    return _wave("cos", x, turns_ahead=1)


def tan(x: Value) -> Value:
    turns, sine, cosine = _reduced(x)
    is_even = (turns & 1).equals(0)
    quick = select(is_even, sine, -cosine) / select(is_even, cosine, sine)
    return with_library_where(abs(x) > _LARGEST_QUICK_ANGLE, quick, "tan", x)


def atan2(y: Value, x: Value) -> Value:
    """The series is taken within a sixteenth of a turn from an axis or a diagonal."""
    is_steep = abs(y) > abs(x)
    low, high = select(is_steep, abs(x), abs(y)), select(is_steep, abs(y), abs(x))
    is_diagonal = low > high * math.tan(math.pi / 8)
    divisor = select(is_diagonal, low + high, select(high.equals(0), 1, high))
    ratio = select(is_diagonal, low - high, low) / divisor
    taylor = [(-1) ** k / (2 * k + 1) for k in range(1, _ARCTANGENT_TERMS[x.type.bits])]
    square = ratio * ratio
    angle = multiply_add(ratio * square, polynomial(square, taylor), ratio)
    angle = select(is_diagonal, angle + math.pi / 4, angle)
    angle = select(is_steep, math.pi / 2 - angle, angle)
    angle = select(x.like(1).intrinsic("copysign", x) < 0, math.pi - angle, angle)
    is_unusual = (low + high).equals(math.inf)
    return with_library_where(is_unusual, angle.intrinsic("copysign", y), "atan2", y, x)


def asin(x: Value) -> Value:
    return atan2(x, sqrt((1 - x) * (1 + x)))


def acos(x: Value) -> Value:
    return atan2(sqrt((1 - x) * (1 + x)), x)
