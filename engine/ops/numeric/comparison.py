"""Pointwise comparisons, logic, bit operations and choices between operands."""

import operator
from typing import Any

import numpy as np

from ...errors import ExecutionError
from ...ir.dtypes import BOOL, FLOAT32, UINT8, Tensor
from ...ir.operators import Effects
from ..checks import check_broadcast, check_same_dtype, require, widened
from ..promotion import floating, result_type
from ..registry import op, pointwise
from .operands import (
    BITS,
    EVERYTHING,
    INTEGERS,
    ORDERED,
    Operand,
    TensorKernel,
    apply,
    binary,
    binary_schemas,
    cast,
    cast_exactly,
    reflected_schemas,
    tensor_schemas,
    unary,
    unary_schemas,
)

_PLAIN_BOUNDS = (float, int, type(None))

for _names, _formula, _domain in (
    (("eq",), np.equal, EVERYTHING),
    (("ne", "not_equal"), np.not_equal, EVERYTHING),
    (("lt", "less"), np.less, ORDERED),
    (("le", "less_equal"), np.less_equal, ORDERED),
    (("gt", "greater"), np.greater, ORDERED),
    (("ge", "greater_equal"), np.greater_equal, ORDERED),
):
    pointwise(*binary_schemas(*_names), inplace=True, out=True)(binary(_formula, _domain))

for _name in ("logical_and", "logical_or", "logical_xor"):
    pointwise(*tensor_schemas(_name), inplace=True, out=True)(
        binary(getattr(np, _name), EVERYTHING)
    )
pointwise(*unary_schemas("logical_not"), inplace=True, out=True)(unary(np.logical_not, EVERYTHING))
pointwise(*unary_schemas("bitwise_not"), inplace=True, out=True)(unary(np.invert, BITS))


def _bitwise(name: str, symbol: str, kernel: TensorKernel) -> None:
    pointwise(*binary_schemas(name), *reflected_schemas(name), inplace=True, out=True)(kernel)
    pointwise(*binary_schemas(f"__{symbol}__"), inplace=f"aten::__i{symbol}__")(kernel)


_bitwise("bitwise_and", "and", binary(np.bitwise_and, BITS))
_bitwise("bitwise_or", "or", binary(np.bitwise_or, BITS))
_bitwise("bitwise_xor", "xor", binary(np.bitwise_xor, BITS))
_bitwise("bitwise_left_shift", "lshift", binary(np.left_shift, INTEGERS))
_bitwise("bitwise_right_shift", "rshift", binary(np.right_shift, INTEGERS))

for _name in ("maximum", "minimum", "fmax", "fmin"):
    pointwise(*tensor_schemas(_name), out=True)(binary(getattr(np, _name), ORDERED))
pointwise(*tensor_schemas("max.other"), out=True)(binary(np.maximum, ORDERED))
pointwise(*tensor_schemas("min.other"), out=True)(binary(np.minimum, ORDERED))


@pointwise(
    *(
        f"aten::{name}(Tensor self, {bound}? min=None, {bound}? max=None) -> Tensor"
        for name in ("clamp", "clip")
        for bound in ("Scalar", "Tensor")
    ),
    inplace=True,
    out=True,
)
def clamp(tensor: Tensor, low: Any, high: Any) -> Tensor:
    if low is None and high is None:
        raise ExecutionError("torch.clamp: At least one of 'min' or 'max' must not be None")
    if tensor.dtype is FLOAT32 and type(low) in _PLAIN_BOUNDS and type(high) in _PLAIN_BOUNDS:
        return np.asarray(tensor.clip(low, high))
    dtype = ORDERED.admit(result_type(*(x for x in (tensor, low, high) if x is not None)))
    result = widened(cast(tensor, dtype))
    for bound, limit in ((low, np.maximum), (high, np.minimum)):
        if bound is not None:
            check_broadcast(dtype, result, bound)
            result = limit(result, widened(cast_exactly(bound, dtype)))
    return cast(result, dtype)


@pointwise(
    "aten::clamp_min(Tensor self, Scalar min) -> Tensor",
    "aten::clamp_min.Tensor(Tensor self, Tensor min) -> Tensor",
    inplace=True,
    out=True,
)
def clamp_min(tensor: Tensor, low: Operand) -> Tensor:
    return clamp(tensor, low, None)


@pointwise(
    "aten::clamp_max(Tensor self, Scalar max) -> Tensor",
    "aten::clamp_max.Tensor(Tensor self, Tensor max) -> Tensor",
    inplace=True,
    out=True,
)
def clamp_max(tensor: Tensor, high: Operand) -> Tensor:
    return clamp(tensor, None, high)


@pointwise(
    "aten::where.self(Tensor condition, Tensor self, Tensor other) -> Tensor",
    "aten::where.ScalarOther(Tensor condition, Tensor self, Scalar other) -> Tensor",
    "aten::where.ScalarSelf(Tensor condition, Scalar self, Tensor other) -> Tensor",
    "aten::where.Scalar(Tensor condition, Scalar self, Scalar other) -> Tensor",
    out=True,
)
def where(condition: Tensor, chosen: Operand, other: Operand) -> Tensor:
    if condition.dtype not in (BOOL, UINT8):
        raise ExecutionError(f"where expected a boolean condition, but got dtype {condition.dtype}")
    dtype = result_type(chosen, other)
    check_broadcast(dtype, condition, chosen, other)
    return np.where(condition, cast(chosen, dtype), cast(other, dtype))


@op(
    "aten::masked_fill.Scalar(Tensor self, Tensor mask, Scalar value) -> Tensor",
    "aten::masked_fill.Tensor(Tensor self, Tensor mask, Tensor value) -> Tensor",
    inplace=True,
)
def masked_fill(tensor: Tensor, mask: Tensor, value: Operand) -> Tensor:
    if mask.dtype != BOOL:
        raise ExecutionError(f"masked_fill only supports boolean masks, but got dtype {mask.dtype}")
    if np.ndim(value):
        raise ExecutionError("masked_fill only supports a 0-dimensional value tensor")
    check_broadcast(tensor.dtype, tensor, mask)
    return np.where(mask, cast_exactly(np.asarray(value).item(), tensor.dtype), tensor)


_CLOSE = "Tensor self, Tensor other, float rtol=1e-05, float atol=1e-08, bool equal_nan=False"


@pointwise(f"aten::isclose({_CLOSE}) -> Tensor")
def is_close(left: Tensor, right: Tensor, rtol: float, atol: float, equal_nan: bool) -> Tensor:
    check_same_dtype(left, right)
    if rtol < 0 or atol < 0:
        raise ExecutionError("rtol and atol must be greater than or equal to zero")
    a, b = (widened(cast(tensor, floating(tensor.dtype))) for tensor in (left, right))
    check_broadcast(a.dtype, a, b)
    return np.asarray(np.isclose(a, b, rtol, atol, equal_nan))


@op(f"aten::allclose({_CLOSE}) -> bool")
def all_close(*arguments: Any) -> bool:
    return bool(is_close(*arguments).all())


@op("aten::equal(Tensor self, Tensor other) -> bool")
def equal(left: Tensor, right: Tensor) -> bool:
    return left.shape == right.shape and bool(apply(np.equal, EVERYTHING, left, right).all())


@op(
    "aten::_assert_async(Tensor self) -> ()",
    "aten::_assert_async.msg(Tensor self, str assert_msg) -> ()",
    effects=Effects(opaque=True),
)
def assert_nonzero(tensor: Tensor, message: str = "Expected a single nonzero value") -> None:
    require(tensor.size == 1 and tensor.item(), message)


# Schemas cannot say "any enum", so these come last and take what no other overload has taken.
op("aten::eq.enum(t a, t b) -> bool", expression="{0} == {1}")(operator.eq)
op("aten::ne.enum(t a, t b) -> bool", expression="{0} != {1}")(operator.ne)
