"""The `math` module of TorchScript. It follows C: a value outside the domain gives NaN or inf."""

import cmath
import math
from collections.abc import Callable
from typing import Any

import numpy as np

from ...errors import ExecutionError
from ...ir.dtypes import Scalar
from ..registry import op
from .numbers import INT64_MIN, divide, float_schemas, wrap


def _unary(name: str, function: Callable[[Any], Any], *, of_complex: str | None = None) -> None:
    def kernel(a: Scalar) -> Any:
        return np.asarray(function(a if isinstance(a, complex) else float(a))).item()

    op(f"aten::{name}.int(int a) -> float", f"aten::{name}.float(float a) -> float")(kernel)
    if of_complex:
        op(f"aten::{name}.complex(complex a) -> {of_complex}")(kernel)
    op(f"aten::{name}.Scalar(Scalar a) -> Scalar")(kernel)


def _gamma(a: float) -> float:
    try:
        return math.gamma(a)
    except OverflowError:
        return math.copysign(math.inf, a)
    except ValueError:
        return math.nan if a else math.copysign(math.inf, a)


def _lgamma(a: float) -> float:
    try:
        return math.lgamma(a)
    except (OverflowError, ValueError):
        return math.inf


for _name in ("exp", "log", "log10", "sqrt"):
    _unary(_name, getattr(np, _name), of_complex="complex")
for _name in ("sin", "cos", "tan", "sinh", "cosh", "tanh"):
    _unary(_name, getattr(np, _name), of_complex="complex")
    _unary(f"a{_name}", getattr(np, f"arc{_name}"), of_complex="complex")
for _name in ("expm1", "log1p", "fabs", "round"):
    _unary(_name, getattr(np, _name))
_unary("angle", np.angle, of_complex="float")
_unary("erf", math.erf)
_unary("erfc", math.erfc)
_unary("gamma", _gamma)
_unary("lgamma", _lgamma)

for _name in ("degrees", "radians"):
    op(*(f"aten::{_name}.{kind}({kind} a) -> float" for kind in ("int", "float")))(
        getattr(math, _name)
    )
for _name in ("isnan", "isinf", "isfinite"):
    op(*(f"aten::{_name}.{kind}({kind} a) -> bool" for kind in ("float", "complex")))(
        getattr(cmath, _name)
    )


def _rounding(name: str, function: Callable[[float], int]) -> None:
    @op(
        f"aten::{name}.int(int a) -> int",
        f"aten::{name}.float(float a) -> int",
        f"aten::{name}.Scalar(Scalar a) -> Scalar",
    )
    def kernel(a: float) -> int:
        if not INT64_MIN <= a < -INT64_MIN:
            raise ExecutionError(f"Cannot convert float {a} to integer")
        return function(a)


_rounding("floor", math.floor)
_rounding("ceil", math.ceil)

op(*float_schemas("aten::atan2"))(math.atan2)
op(*float_schemas("aten::copysign"))(math.copysign)
op("aten::modf(float a) -> (float, float)")(math.modf)
op("aten::frexp(float a) -> (float, int)")(math.frexp)


@op(*float_schemas("aten::log"))
def log_to_base(a: float, b: float) -> float:
    return divide(float(np.log(float(a))), float(np.log(float(b))))


@op(*float_schemas("aten::mathremainder"))
def nearest_remainder(a: float, b: float) -> float:
    return math.nan if b == 0 or math.isinf(a) else math.remainder(a, b)


@op("aten::ldexp(float x, int i) -> float")
def ldexp(x: float, i: int) -> float:
    return float(np.ldexp(x, i))


@op("aten::polar.float(float a, float b) -> complex", "aten::polar(Scalar a, Scalar b) -> complex")
def polar(a: float, b: float) -> complex:
    return complex(a * np.cos(b), a * np.sin(b))


@op("aten::factorial.int(int a) -> int")
def factorial(a: int) -> int:
    if a < 0:
        raise ExecutionError("factorial() not defined for negative values")
    return wrap(math.factorial(min(a, 66)))  # from 66! on, the low 64 bits are all zero
