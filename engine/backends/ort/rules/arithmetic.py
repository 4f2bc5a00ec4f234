"""Pointwise arithmetic, comparisons, logic and casts."""

import math
from functools import partial
from typing import Any

import numpy as np

from ....ir import Value, constant_of, is_constant
from ....ir.dtypes import BOOL, FLOAT32, UINT8
from ....ir.types import FLOAT, INT, TensorType
from ....ops.promotion import result_type
from ..builder import OnnxBuilder, Operand, TensorLike
from ..sizes import Number, product, require
from ..table import lowers
from ..tensors import ARITHMETIC, require_dtype, where

# Operators of one float32 tensor that ONNX Runtime gets right on every value.
_FLOAT_FUNCTIONS = {
    "exp": "Exp",
    "log": "Log",
    "sqrt": "Sqrt",
    "sin": "Sin",
    "cos": "Cos",
    "tanh": "Tanh",
    "erf": "Erf",
    "floor": "Floor",
    "ceil": "Ceil",
    "round": "Round",
    "reciprocal": "Reciprocal",
}
_COMPARISONS = {
    "eq": "Equal",
    "lt": "Less",
    "le": "LessOrEqual",
    "gt": "Greater",
    "ge": "GreaterOrEqual",
}
_LOGIC = {"and": "And", "or": "Or", "xor": "Xor"}


def promoted(onnx: OnnxBuilder, x: TensorLike) -> Operand:
    """`x` in the dtype of the node's result."""
    return onnx.tensor(x, require_dtype(onnx.dtype, ARITHMETIC))


def floating(onnx: OnnxBuilder, x: TensorLike) -> Operand:
    return onnx.tensor(x, require_dtype(onnx.dtype))


def float_function(op: str, onnx: OnnxBuilder, x: Operand) -> Operand:
    return floating(onnx, x).apply(op)


def _scaled(onnx: OnnxBuilder, x: TensorLike, alpha: Number) -> Operand:
    return promoted(onnx, x) if alpha == 1 else promoted(onnx, x) * alpha


@lowers("aten::add")
def add(onnx: OnnxBuilder, x: Operand, y: TensorLike, alpha: Number) -> Operand:
    return promoted(onnx, x) + _scaled(onnx, y, alpha)


@lowers("aten::sub")
def sub(onnx: OnnxBuilder, x: Operand, y: TensorLike, alpha: Number) -> Operand:
    return promoted(onnx, x) - _scaled(onnx, y, alpha)


@lowers("aten::rsub")
def rsub(onnx: OnnxBuilder, x: Operand, y: TensorLike, alpha: Number) -> Operand:
    return promoted(onnx, y) - _scaled(onnx, x, alpha)


@lowers("aten::mul")
def mul(onnx: OnnxBuilder, x: Any, y: Any) -> Any:
    if onnx.node.output().type is INT:
        return product([x, y])
    if onnx.dtype == BOOL:
        return logical("And", onnx, x, y)
    return promoted(onnx, x) * y


@lowers("aten::div", "aten::true_divide")
def div(onnx: OnnxBuilder, x: Operand, y: TensorLike, rounding: str | None = None) -> Operand:
    if rounding is None:
        return floating(onnx, x) / y
    x, y = _integer_division(onnx, x, y)
    truncated = x / y
    return truncated if rounding == "trunc" else truncated - (x < truncated * y)


@lowers("aten::floor_divide")
def floor_divide(onnx: OnnxBuilder, x: Operand, y: TensorLike) -> Operand:
    return div(onnx, x, y, "floor")


@lowers("aten::remainder")
def remainder(onnx: OnnxBuilder, x: Operand, y: TensorLike) -> Operand:
    return promoted(onnx, x) - floor_divide(onnx, x, y) * y


def _integer_division(onnx: OnnxBuilder, x: Operand, y: TensorLike) -> tuple[Operand, Operand]:
    """Only a positive divisor may reach ONNX Runtime: 0 and -1 can kill the process."""
    require(onnx.dtype.kind == "i", "rounded division of floats may differ")
    divisor = promoted(onnx, y)
    if not isinstance(y, Operand):
        require(y > 0, "an integer divisor must be positive")
    elif not (divisor.is_constant and (divisor.value() > 0).all()):
        onnx.decline_unless(divisor > 0)
        divisor = maximum(onnx, divisor, 1)
    return promoted(onnx, x), divisor


@lowers("aten::neg")
def neg(onnx: OnnxBuilder, x: Operand) -> Operand:
    return promoted(onnx, x).apply("Neg")


@lowers("aten::abs")
def absolute(onnx: OnnxBuilder, x: Operand) -> Operand:
    return promoted(onnx, x).apply("Abs")


@lowers("aten::rsqrt")
def rsqrt(onnx: OnnxBuilder, x: Operand) -> Operand:
    return 1 / floating(onnx, x).apply("Sqrt")


@lowers("aten::square")
def square(onnx: OnnxBuilder, x: Operand) -> Operand:
    return promoted(onnx, x) * x


@lowers("aten::pow")
def power(onnx: OnnxBuilder, base: TensorLike, exponent: TensorLike) -> Operand:
    x = promoted(onnx, base)
    match exponent:  # torch takes the same short cuts, which differ from `pow` at -0 and -inf
        case 2:
            return x * x
        case 3:
            return x * x * x
        case 0.5:
            return float_function("Sqrt", onnx, x)
        case -0.5:
            return rsqrt(onnx, x)
    if not isinstance(exponent, Operand):
        require(isinstance(exponent, int | float), "an exponent must be a tensor or a constant")
    return floating(onnx, x).apply("Pow", exponent)


@lowers("aten::maximum")
def maximum(onnx: OnnxBuilder, x: Operand, y: TensorLike) -> Operand:
    x = promoted(onnx, x)
    # ONNX Runtime's integer Max and Min mistake some values past 2**31.
    return x.apply("Max", y) if x.dtype == FLOAT32 else where(x < y, y, x, x.dtype)


@lowers("aten::minimum")
def minimum(onnx: OnnxBuilder, x: Operand, y: TensorLike) -> Operand:
    x = promoted(onnx, x)
    return x.apply("Min", y) if x.dtype == FLOAT32 else where(x > y, y, x, x.dtype)


lowers("aten::clamp_min")(maximum)
lowers("aten::clamp_max")(minimum)


@lowers("aten::clamp", "aten::clip", "aten::hardtanh")
def clamp(
    onnx: OnnxBuilder, x: Operand, low: TensorLike | None, high: TensorLike | None
) -> Operand:
    match low, high:
        case (int() | float() as least, int() | float() as most) if least <= most:
            if onnx.dtype == FLOAT32:
                return floating(onnx, x).apply("Clip", least, most)
    require(onnx.node.kind != "aten::hardtanh", "the bounds must be ordered constants")
    x = x if low is None else maximum(onnx, x, low)
    return x if high is None else minimum(onnx, x, high)


def compare(op: str, onnx: OnnxBuilder, x: Operand, y: TensorLike) -> Operand:
    require(onnx.dtype == BOOL, "only tensors are compared")
    dtype = result_type(*map(_stand_in, onnx.node.inputs))
    require_dtype(dtype, (*ARITHMETIC, UINT8, BOOL))
    return onnx.tensor(x, UINT8 if dtype == BOOL else dtype).apply(op, y)


def _stand_in(value: Value) -> Any:
    """Something that promotes as `value` does."""
    if isinstance(value.type, TensorType) and value.type.dtype is not None:
        return np.empty((0,) if value.type.rank else (), value.type.dtype)
    if is_constant(value):
        return constant_of(value)
    return 0.0 if value.type is FLOAT else 0 if value.type is INT else False


@lowers("aten::ne")
def not_equal(onnx: OnnxBuilder, x: Operand, y: TensorLike) -> Operand:
    return compare("Equal", onnx, x, y).apply("Not")


def logical(op: str, onnx: OnnxBuilder, x: Operand, y: TensorLike) -> Operand:
    return onnx.tensor(x, require_dtype(onnx.dtype, [BOOL])).apply(op, y)


@lowers("aten::logical_not", "aten::bitwise_not")
def logical_not(onnx: OnnxBuilder, x: Operand) -> Operand:
    return x.to(require_dtype(onnx.dtype, [BOOL])).apply("Not")


@lowers("aten::isnan")
def isnan(onnx: OnnxBuilder, x: Operand) -> Operand:
    require_dtype(x.dtype)
    return x.apply("IsNaN")


@lowers("aten::isinf")
def isinf(onnx: OnnxBuilder, x: Operand) -> Operand:
    require_dtype(x.dtype)
    return x.apply("Abs").apply("Equal", math.inf)


@lowers("aten::isfinite")
def isfinite(onnx: OnnxBuilder, x: Operand) -> Operand:
    require_dtype(x.dtype)
    return x.apply("Abs") < math.inf


@lowers("aten::where")
def choose(onnx: OnnxBuilder, condition: Operand, yes: TensorLike, no: TensorLike) -> Operand:
    return where(condition, yes, no, onnx.dtype)


@lowers("aten::masked_fill")
def masked_fill(onnx: OnnxBuilder, x: Operand, mask: Operand, value: TensorLike) -> Operand:
    return where(mask, value, x, x.dtype)


@lowers("aten::to", "aten::_to_copy", "aten::type_as", "aten::clone", "aten::contiguous")
@lowers("aten::detach", "aten::alias")
def convert(onnx: OnnxBuilder, x: Operand, *options: Any) -> Operand:
    return x.to(onnx.dtype)


for _name, _op in _FLOAT_FUNCTIONS.items():
    lowers(f"aten::{_name}")(partial(float_function, _op))
for _name, _op in _COMPARISONS.items():
    lowers(f"aten::{_name}")(partial(compare, _op))
for _name, _op in _LOGIC.items():
    _kinds = f"aten::logical_{_name}", f"aten::bitwise_{_name}", f"aten::__{_name}__"
    lowers(*_kinds)(partial(logical, _op))
