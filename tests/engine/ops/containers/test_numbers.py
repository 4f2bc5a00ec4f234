import itertools
import math

import pytest

from jitserve.engine.errors import ExecutionError

from .scripts import assert_script_follows_torch, compiled, each_body

INTS = (9, -9, 4, -1, 2**62)
FLOATS = (2.5, -1.5, 0.0, 0.1, math.inf, math.nan)


@each_body(
    "a + b + b, a - b - b, a * b, -a, abs(a)",
    "a // b, a / b, divmod(a, b), float(a), bool(a)",
    "a % 7, a % -4, a ** 2, min(a, b), max(a, b)",
    "a & b, a | b, a ^ b, a << 3, a >> 1",
    "a < b, a <= b, a == b, a != b, not a > b",
    "math.gcd(a, b), hex(b % 999), bin(a % 9), str(a)",
)
def test_ints(body):
    assert_script_follows_torch("a: int, b: int", body, itertools.product(INTS, repeat=2))


@each_body(
    "a + b, a * b, a / b, a // b, a % b, math.fmod(a, b)",
    "a ** b",
    "min(a, b), max(a, b), max(a, 1), a < b, a == b, a >= 1",
    "round(a), math.sqrt(a), math.log(a), math.exp(a * 1000), math.asin(a), math.atan2(a, b)",
    "math.erf(a), math.gamma(a), math.lgamma(a), math.copysign(a, b), math.isnan(a)",
    "math.floor(a), math.ceil(b)",
)
def test_floats(body):
    assert_script_follows_torch("a: float, b: float", body, itertools.product(FLOATS, repeat=2))


def test_complex_numbers():
    body = "a + 1, a * a, a / a, abs(a), -a, a == a, complex(2, 0.5), str(a)"
    assert_script_follows_torch("a: complex", body, [(1 + 2j,), (-0.5 - 1j,)])


def test_ranges():
    calls = [(0, 7, 2), (7, 0, -3), (3, 3, 1), (5, 0, 1), (0, 5, 0)]
    assert_script_follows_torch("a: int, b: int, c: int", "[i for i in range(a, b, c)]", calls)


@each_body("a // 0", "a % 0", "divmod(a, 0)")
def test_integer_division_by_zero_is_an_error(body):
    with pytest.raises(ExecutionError, match="division by zero"):
        compiled("a: int", body)(1)
