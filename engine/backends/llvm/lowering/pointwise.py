"""Arithmetic, comparisons, selection, casts and tensors made from numbers."""

import math
import operator
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from ....ir.dtypes import BOOL, INT64, DType
from ....ops.promotion import can_cast, result_type
from ..machine import elementary
from ..machine.elementary import c_library, maximum, minimum, sqrt
from ..machine.values import Value, select
from ..program.builder import Builder, identity
from ..program.sizes import Polynomial, Size, divide_up
from ..program.statements import Formula, RuntimeFloat
from ..program.views import Storage, View
from .registry import lowers, pointwise, require, require_kind


def _by_c_library(name: str, x: Value) -> Value:
    return c_library(name, x)


for _name in ("exp", "expm1", "log", "log1p", "tanh", "sigmoid", "erf", "sin", "cos", "sqrt"):
    pointwise(f"aten::{_name}")(getattr(elementary, _name))

for _name in ("tan", "asin", "acos", "atan", "sinh", "cosh"):
    pointwise(f"aten::{_name}")(partial(_by_c_library, _name))

pointwise("aten::mul", dtypes="fi")(lambda x, y: x * y)
pointwise("aten::neg", dtypes="fi")(lambda x: -x)
pointwise("aten::abs", dtypes="fi")(lambda x: abs(x))
pointwise("aten::log2")(lambda x: elementary.log(x) / math.log(2))
pointwise("aten::log10")(lambda x: elementary.log(x) / math.log(10))
pointwise("aten::floor")(lambda x: x.intrinsic("floor"))
pointwise("aten::ceil")(lambda x: x.intrinsic("ceil"))
pointwise("aten::trunc")(lambda x: x.intrinsic("trunc"))
pointwise("aten::round")(lambda x: x.intrinsic("rint"))
pointwise("aten::atan2")(lambda y, x: c_library("atan2", y, x))
pointwise("aten::maximum", "aten::clamp_min", dtypes="fib")(lambda x, y: maximum(y, x))
pointwise("aten::minimum", "aten::clamp_max", dtypes="fib")(lambda x, y: minimum(y, x))
pointwise("aten::__and__", "aten::bitwise_and", "aten::logical_and", dtypes="ib")(operator.and_)
pointwise("aten::__or__", "aten::bitwise_or", "aten::logical_or", dtypes="ib")(operator.or_)
pointwise("aten::__xor__", "aten::bitwise_xor", "aten::logical_xor", dtypes="ib")(operator.xor)
pointwise("aten::bitwise_not", "aten::logical_not", dtypes="ib")(operator.invert)


@pointwise("aten::add", dtypes="fi")
def add(x: Value, y: Value, alpha: Value) -> Value:
    return x + y * alpha


@pointwise("aten::sub", dtypes="fi")
def sub(x: Value, y: Value, alpha: Value) -> Value:
    return x - y * alpha


@pointwise("aten::rsub", dtypes="fi")
def rsub(x: Value, y: Value, alpha: Value) -> Value:
    return y - x * alpha


@pointwise("aten::addcmul", dtypes="fi")
def addcmul(x: Value, left: Value, right: Value, value: Value) -> Value:
    return x + value * left * right


@pointwise("aten::addcdiv")
def addcdiv(x: Value, left: Value, right: Value, value: Value) -> Value:
    return x + value * left / right


@pointwise("aten::lerp")
def lerp(start: Value, end: Value, weight: Value) -> Value:
    """Measures from the nearer end, so that both ends are exact."""
    span = end - start
    return select(abs(weight) < 0.5, start + weight * span, end - span * (1 - weight))


@pointwise("aten::square", dtypes="fi")
def square(x: Value) -> Value:
    return x * x


@pointwise("aten::reciprocal")
def reciprocal(x: Value) -> Value:
    return 1 / x


@pointwise("aten::rsqrt")
def rsqrt(x: Value) -> Value:
    return 1 / sqrt(x)


@pointwise("aten::sign", dtypes="fi")
def sign(x: Value) -> Value:
    return (x > 0).to(x.type) - (x < 0).to(x.type)


@pointwise("aten::fmod")
def fmod(x: Value, y: Value) -> Value:
    return c_library("fmod", x, y)


@pointwise("aten::remainder")
def remainder(x: Value, y: Value) -> Value:
    """Has the sign of the divisor."""
    rest = fmod(x, y)
    return select(rest.differs(0) & ((rest < 0) ^ (y < 0)), rest + y, rest)


@lowers("aten::div", "aten::true_divide")
def div(builder: Builder, x: Any, y: Any, rounding_mode: str | None = None) -> View:
    require(rounding_mode is None, "a division that rounds has no lowering")
    return builder.apply(operator.truediv, x, y)


_WHOLE_POWERS: dict[float, Formula] = {
    1: identity,
    2: square,
    3: lambda x: x * x * x,
    4: lambda x: square(square(x)),
}
_POWERS = _WHOLE_POWERS | {0.5: sqrt, -0.5: rsqrt, -1: reciprocal, -2: lambda x: 1 / (x * x)}


@lowers("aten::pow")
def power(builder: Builder, base: Any, exponent: Any) -> View:
    require_kind(builder.dtype, "fi")
    shortcuts = _POWERS if builder.dtype.kind == "f" else _WHOLE_POWERS
    if isinstance(exponent, int | float) and exponent in shortcuts:
        return builder.apply(shortcuts[exponent], base)
    require_kind(builder.dtype, "f")
    return builder.apply(elementary.power, base, exponent)


@lowers("aten::clamp", "aten::clip", "aten::hardtanh")
def clamp(builder: Builder, x: View, low: Any, high: Any) -> View:
    require_kind(builder.dtype, "fi")
    require(low is not None or high is not None, "it has no bounds")
    if low is not None:
        x = builder.apply(maximum, low, x)
    return x if high is None else builder.apply(minimum, high, x)


def _common_dtype(*operands: Any) -> DType:
    def stand_in(operand: Any) -> Any:
        if isinstance(operand, View):
            return np.empty((0,) * min(operand.rank, 1), operand.dtype)
        return {RuntimeFloat: 0.0, Polynomial: 0}.get(type(operand), operand)

    return result_type(*map(stand_in, operands))


def _compare(formula: Formula, builder: Builder, x: View, y: Any) -> View:
    dtype = _common_dtype(x, y)
    dtype = INT64 if dtype == BOOL else dtype  # LLVM takes true to be -1
    return builder.map(formula, [builder.convert(x, dtype), builder.convert(y, dtype)], BOOL)


_COMPARISONS: dict[str, Callable[[Value, Value], Value]] = {
    "eq": Value.equals,
    "ne": Value.differs,
    "lt": operator.lt,
    "le": operator.le,
    "gt": operator.gt,
    "ge": operator.ge,
}
for _name, _formula in _COMPARISONS.items():
    lowers(f"aten::{_name}")(partial(_compare, _formula))


def _classify(formula: Formula, builder: Builder, x: View) -> View:
    require_kind(x.dtype, "f")
    return builder.map(formula, [x], BOOL)


lowers("aten::isnan")(partial(_classify, Value.is_nan))
lowers("aten::isinf")(partial(_classify, lambda x: abs(x).equals(math.inf)))
lowers("aten::isfinite")(partial(_classify, lambda x: abs(x) < math.inf))


@lowers("aten::where")
def where(builder: Builder, condition: View, chosen: Any, otherwise: Any) -> View:
    require_kind(condition.dtype, "b")
    alternatives = [builder.convert(x, builder.dtype) for x in (chosen, otherwise)]
    return builder.map(select, [condition, *alternatives], builder.dtype)


@lowers("aten::masked_fill")
def masked_fill(builder: Builder, x: View, mask: View, value: Any) -> View:
    if isinstance(value, View):
        require(value.rank == 0 and value.dtype == x.dtype, "the value might not fit the dtype")
    return where(builder, mask, value, x)


@lowers(
    "aten::to", "aten::type_as", "aten::clone", "aten::contiguous", "aten::detach", "prim::data"
)
def convert(builder: Builder, x: View, *options: Any) -> View:
    """The profile gives the dtype. Copies and layouts mean nothing where no tensor is written."""
    return builder.cast(x, builder.dtype)


@lowers("prim::AsInPlace")
def as_in_place(builder: Builder, result: View, target: View) -> View:
    require(can_cast(result.dtype, target.dtype), "the result cannot be stored in place")
    builder.assume.require_shape(result.shape, target.shape)
    return builder.cast(result, target.dtype)


def _register_filled(name: str, *fixed_value: int) -> None:
    """`name`, `name_like` and `new_name`. Without a fixed value, an argument gives it."""

    def from_shape(builder: Builder, shape: list[Size], *options: Any) -> View:
        return builder.fill(tuple(shape), (*fixed_value, *options)[0], builder.dtype)

    lowers(f"aten::{name}")(from_shape)
    lowers(f"aten::{name}_like")(lambda builder, x, *rest: from_shape(builder, x.shape, *rest))
    lowers(f"aten::new_{name}")(lambda builder, _, *rest: from_shape(builder, *rest))


_register_filled("zeros", 0)
_register_filled("ones", 1)
_register_filled("full")
lowers("aten::scalar_tensor")(lambda builder, value, *_: builder.fill((), value, builder.dtype))


@lowers("aten::arange")
def arange(builder: Builder, *arguments: Any) -> View:
    *bounds, _dtype, _layout, _device, _pin_memory = arguments
    require(all(type(bound) in (int, Polynomial) for bound in bounds), "a bound is not an int")
    start, end, step = [0, *bounds, 1] if len(bounds) == 1 else [*bounds, 1][:3]
    builder.assume.require_ordered(1, step)
    count = divide_up(end - start, step)
    builder.assume.require_ordered(1, count)
    positions = View.of_new_buffer(INT64, (end,), Storage.POSITIONS)
    return builder.map(identity, [positions.sliced(0, start, count, step)], builder.dtype)
