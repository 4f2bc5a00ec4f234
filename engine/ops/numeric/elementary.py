"""Pointwise elementary functions of one tensor."""

from typing import Any

import numpy as np

from ...ir.dtypes import BOOL, INT64, Tensor, is_complex, is_integral
from ..checks import widened
from ..registry import op, pointwise
from .operands import (
    AS_FLOAT,
    AS_INEXACT,
    EVERYTHING,
    FLOATS,
    NUMBERS,
    ORDERED,
    REALS,
    Domain,
    Formula,
    cast,
    unary,
    unary_schemas,
    value_range,
)


def define_unary(names: str, formula: Formula, domain: Domain) -> None:
    """Register the formula under each of the space-separated names."""
    kernel = unary(formula, domain)
    for name in names.split():
        pointwise(*unary_schemas(name), inplace=not name.startswith("special_"), out=True)(kernel)


def _rounding(formula: Formula) -> Formula:
    return lambda x: formula(x) if x.dtype.kind == "f" else x.copy("K")


def _sign(x: Tensor) -> Any:
    """Zero for NaN, where NumPy gives NaN."""
    return x.copy("K") if x.dtype == BOOL else (x > 0).astype(x.dtype) - (x < 0)


def _direction(x: Tensor) -> Any:
    return np.where(x == 0, 0, x / abs(x)) if is_complex(x.dtype) else _sign(x)


def _angle(x: Tensor) -> Any:
    return np.angle(x if is_complex(x.dtype) else x + 0)  # adding zero makes -0.0 positive


def _sinc(x: Tensor) -> Any:
    return np.where(x == 0, 1, np.sin(np.pi * x) / (np.pi * x))


for _name in ("sin", "cos", "tan", "sinh", "cosh", "tanh"):
    define_unary(_name, getattr(np, _name), AS_INEXACT)
    define_unary(f"a{_name} arc{_name}", getattr(np, f"arc{_name}"), AS_INEXACT)
for _name in ("exp", "log", "log2", "log10", "sqrt", "reciprocal"):
    define_unary(_name, getattr(np, _name), AS_INEXACT)
for _name in ("exp2", "expm1", "log1p"):
    define_unary(f"{_name} special_{_name}", getattr(np, _name), AS_INEXACT)
define_unary("rsqrt", lambda x: 1 / np.sqrt(x), AS_INEXACT)
define_unary("sinc special_sinc", _sinc, AS_INEXACT)
define_unary("angle", _angle, AS_INEXACT)
define_unary("deg2rad", np.deg2rad, AS_FLOAT)
define_unary("rad2deg", np.rad2deg, AS_FLOAT)
define_unary("neg negative", np.negative, NUMBERS)
define_unary("abs absolute", np.abs, NUMBERS)
define_unary("sign", _sign, ORDERED)
define_unary("sgn", _direction, EVERYTHING)
define_unary("floor", _rounding(np.floor), REALS)
define_unary("ceil", _rounding(np.ceil), REALS)
define_unary("trunc fix", _rounding(np.trunc), REALS)
define_unary("round", _rounding(np.rint), REALS)
define_unary("frac", lambda x: x - np.trunc(x), FLOATS)
pointwise("prim::abs(Tensor x) -> Tensor")(unary(np.abs, NUMBERS))

for _name in ("isnan", "isinf", "isfinite", "isreal"):
    pointwise(*unary_schemas(_name))(unary(getattr(np, _name), EVERYTHING))
for _name in ("isposinf", "isneginf", "signbit"):
    pointwise(*unary_schemas(_name), out=True)(unary(getattr(np, _name), AS_FLOAT))


@pointwise(*unary_schemas("square"), inplace=True, out=True)
def square(tensor: Tensor) -> Tensor:
    dtype = INT64 if tensor.dtype == BOOL else tensor.dtype
    return np.asarray(np.square(cast(tensor, dtype)))


@op("aten::positive(Tensor(a) self) -> Tensor(a)")
def positive(tensor: Tensor) -> Tensor:
    NUMBERS.admit(tensor.dtype)
    return tensor


@pointwise(
    "aten::round.decimals(Tensor self, *, int decimals) -> Tensor",
    "aten::special_round(Tensor self, *, int decimals=0) -> Tensor",
    inplace=True,
    out=True,
)
def round_to_decimals(tensor: Tensor, decimals: int) -> Tensor:
    (FLOATS if decimals else REALS).admit(tensor.dtype)
    return cast(np.round(widened(tensor), decimals), tensor.dtype)


@pointwise(
    "aten::nan_to_num(Tensor self, float? nan=None, float? posinf=None, float? neginf=None)"
    " -> Tensor",
    inplace=True,
    out=True,
)
def nan_to_num(tensor: Tensor, nan: float | None, high: float | None, low: float | None) -> Tensor:
    if is_integral(tensor.dtype):
        return tensor.copy("K")
    lowest, highest = value_range(tensor.real.dtype)
    high, low = highest if high is None else high, lowest if low is None else low
    nan = 0.0 if nan is None else nan
    return cast(np.nan_to_num(widened(tensor), nan=nan, posinf=high, neginf=low), tensor.dtype)


@pointwise("aten::frexp.Tensor(Tensor self) -> (Tensor mantissa, Tensor exponent)")
def frexp(tensor: Tensor) -> tuple[Tensor, Tensor]:
    mantissa, exponent = np.frexp(widened(tensor))
    return cast(mantissa, FLOATS.admit(tensor.dtype)), np.asarray(exponent)
