"""Arithmetic on script numbers: ints wrap at 64 bits, and floats give inf or NaN, never errors."""

import math
import operator
from collections.abc import Callable
from typing import Any

import numpy as np

from ...errors import ExecutionError
from ...ir.dtypes import Scalar
from ..registry import op

INT64_MIN = -(1 << 63)
REAL_PAIRS = ("float a, float b", "int a, float b", "float a, int b")
COMPLEX_PAIRS = (
    "complex a, complex b",
    "int a, complex b",
    "complex a, int b",
    "float a, complex b",
    "complex a, float b",
)
_WRAPPED = "(({}) + 0x8000000000000000 & 0xFFFFFFFFFFFFFFFF) - 0x8000000000000000"


def wrap(value: int) -> int:
    return (value - INT64_MIN) % (1 << 64) + INT64_MIN


def _wrapping(function: Callable[..., Any]) -> Callable[..., Scalar]:
    def kernel(*operands: Scalar) -> Any:
        result = function(*operands)
        return wrap(result) if isinstance(result, int) else result

    return kernel


def _arithmetic(name: str, symbol: str, function: Callable[[Any, Any], Any]) -> None:
    infix, kernel = f"{{0}} {symbol} {{1}}", _wrapping(function)
    op(f"aten::{name}.int(int a, int b) -> int", expression=_WRAPPED.format(infix))(kernel)
    op(
        *(f"aten::{name}({pair}) -> float" for pair in REAL_PAIRS),
        *(f"aten::{name}({pair}) -> complex" for pair in COMPLEX_PAIRS),
        expression=infix,
    )(function)
    op(f"aten::{name}(Scalar a, Scalar b) -> Scalar")(kernel)


_arithmetic("add", "+", operator.add)
_arithmetic("sub", "-", operator.sub)
_arithmetic("mul", "*", operator.mul)


def int_or_float_schemas(kind: str) -> list[str]:
    """The overloads of an operator that keeps two ints whole and makes any other pair a float."""
    return [
        f"{kind}.int(int a, int b) -> int",
        *(f"{kind}({pair}) -> float" for pair in REAL_PAIRS),
        f"{kind}(Scalar a, Scalar b) -> Scalar",
    ]


def float_schemas(kind: str) -> list[str]:
    """The overloads of an operator that makes a float of any two real numbers."""
    pairs = ("int a, int b", *REAL_PAIRS, "Scalar a, Scalar b")
    return [f"{kind}({pair}) -> float" for pair in pairs]


def _are_ints(a: Scalar, b: Scalar) -> bool:
    return isinstance(a, int) and isinstance(b, int)


def _divisor(b: Any) -> Any:
    if b == 0:
        raise ExecutionError("ZeroDivisionError: division by zero")
    return b


@op("aten::div.complex(complex a, complex b) -> complex")
def divide_complex(a: complex, b: complex) -> complex:
    return complex(np.complex128(a) / b)


@op(
    "aten::div.int(int a, int b) -> float",
    "aten::div.float(float a, float b) -> float",
    "aten::div(Scalar a, Scalar b) -> float",
)
def divide(a: float, b: float) -> float:
    return float(a) / b if b else float(np.float64(a) / b)


@op(*int_or_float_schemas("aten::floordiv"))
def floordiv(a: Any, b: Any) -> Any:
    return wrap(a // _divisor(b)) if _are_ints(a, b) else float(np.floor(divide(a, b)))


@op(*int_or_float_schemas("aten::remainder"))
def remainder(a: Any, b: Any) -> Any:
    return a % _divisor(b) if _are_ints(a, b) else fmod(b + fmod(a, b), b)


@op(*float_schemas("aten::fmod"))
def fmod(a: float, b: float) -> float:
    return float(np.fmod(float(a), float(b)))


@op("aten::__round_to_zero_floordiv.int(int a, int b) -> int")
def divide_toward_zero(a: int, b: int) -> int:
    quotient: int = abs(a) // abs(_divisor(b))
    return wrap(quotient if (a < 0) == (b < 0) else -quotient)


@op(
    "aten::divmod.int(int x, int y) -> (int, int)",
    "aten::divmod.float(float x, float y) -> (float, float)",
    "aten::divmod.int_float(int x, float y) -> (float, float)",
    "aten::divmod.float_int(float x, int y) -> (float, float)",
)
def divmod_(x: Any, y: Any) -> Any:
    return divmod(x, _divisor(y))


@op(*float_schemas("aten::pow")[:-1])
def power(a: float, b: float) -> float:
    if a == 0 and b < 0:
        raise ExecutionError("0.0 cannot be raised to a negative power")
    return float(np.float64(a) ** float(b))


@op(*(f"aten::pow({pair}) -> complex" for pair in COMPLEX_PAIRS if "int" not in pair))
def power_complex(a: complex, b: complex) -> complex:
    return complex(np.complex128(a) ** b)


op("aten::pow.Scalar_Scalar(Scalar a, Scalar b) -> float")(power)

op("aten::neg.int(int a) -> int", expression=_WRAPPED.format("-{0}"))(_wrapping(operator.neg))
op(
    "aten::neg.float(float a) -> float",
    "aten::neg.complex(complex a) -> complex",
    "aten::neg.Scalar(Scalar a) -> Scalar",
)(_wrapping(operator.neg))
op(
    "prim::abs.int(int a) -> int",
    "prim::abs.float(float a) -> float",
    "prim::abs.complex(complex a) -> float",
    "prim::abs.Scalar(Scalar a) -> Scalar",
)(_wrapping(abs))


@op(*int_or_float_schemas("prim::min"))
def smaller(a: Any, b: Any) -> Any:
    chosen = a if a < b else b
    return chosen if _are_ints(a, b) else float(chosen)


@op(*int_or_float_schemas("prim::max"))
def larger(a: Any, b: Any) -> Any:
    chosen = a if a > b else b
    return chosen if _are_ints(a, b) else float(chosen)


def _comparison(name: str, symbol: str, *more_pairs: str) -> None:
    pairs = ("int a, int b", *REAL_PAIRS, *more_pairs, "Scalar a, Scalar b", "str a, str b")
    schemas = (f"aten::{name}({pair}) -> bool" for pair in pairs)
    op(*schemas, expression=f"{{0}} {symbol} {{1}}")(getattr(operator, name))


_EQUATABLE = ("bool a, bool b", "Device a, Device b", "complex a, complex b")
_comparison("eq", "==", *_EQUATABLE)
_comparison("ne", "!=", *_EQUATABLE)
_comparison("lt", "<")
_comparison("le", "<=")
_comparison("gt", ">")
_comparison("ge", ">=")

for _name, _symbol in (("__and__", "&"), ("__or__", "|"), ("__xor__", "^")):
    op(
        f"aten::{_name}.bool(bool a, bool b) -> bool",
        f"aten::{_name}.int(int a, int b) -> int",
        expression=f"{{0}} {_symbol} {{1}}",
    )(getattr(operator, _name))

op("aten::__not__(bool self) -> bool", expression="not {0}")(operator.not_)


@op("aten::__lshift__.int(int a, int b) -> int")
def shift_left(a: int, b: int) -> int:
    return wrap(a << b % 64)


@op("aten::__rshift__.int(int a, int b) -> int")
def shift_right(a: int, b: int) -> int:
    return a >> b % 64


@op("aten::__range_length(int lo, int hi, int step) -> int")
def range_length(lo: int, hi: int, step: int) -> int:
    if step == 0:
        raise ExecutionError("range() arg 3 must not be zero")
    return wrap(max(0, -((lo - hi) // step)))


@op("aten::__derive_index(int index, int start, int step) -> int", expression="{1} + {0} * {2}")
def derive_index(index: int, start: int, step: int) -> int:
    return start + index * step


op("aten::Bool.int(int a) -> bool", "aten::Bool.float(float a) -> bool", expression="{0} != 0")(
    bool
)
op(*(f"aten::Float.{name}({name} a) -> float" for name in ("int", "bool", "Scalar")))(float)


@op(*(f"aten::Int.{name}({name} a) -> int" for name in ("bool", "float", "Scalar")))
def to_int(a: float) -> int:
    """As C's cast, which gives the lowest int for what it cannot hold."""
    return int(a) if abs(a) < -INT64_MIN else INT64_MIN


@op("aten::Complex.Scalar(Scalar a) -> complex", "aten::Complex(Scalar x, Scalar y) -> complex")
def to_complex(*parts: Any) -> complex:
    return complex(*parts)


@op("aten::gcd.int(int a, int b) -> int")
def gcd(a: int, b: int) -> int:
    return wrap(math.gcd(a, b))
