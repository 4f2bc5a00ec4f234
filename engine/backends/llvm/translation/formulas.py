"""The formula of each pointwise primitive, on vectors."""

import math
import operator
from functools import cache, partial

from ....ir.dtypes import BFLOAT16, BOOL, FLOAT16, UINT8, DType, is_floating
from ....prims import composites, elementwise
from ....prims.term import Elementwise, Primitive
from ..machine import elementary, trigonometry
from ..machine.elementary import c_library, tanh
from ..machine.halves import from_bfloat16, from_float16, to_bfloat16, to_float16
from ..machine.values import F32, I1, I32, I64, Value, select
from ..program.statements import ELEMENT_TYPES, Formula


def _divided(opcode: str, x: Value, y: Value) -> Value:
    """The CPU traps on a divisor of 0, and on -1 with the lowest dividend."""
    result = x.binary(opcode, select(y.equals(0) | y.equals(-1), 1, y))
    return select(y.equals(-1), -result, result)


_BY_NAME: dict[str, Formula] = {
    "add": lambda x, y: x | y if x.type.element == I1.element else x + y,
    "subtract": operator.sub,
    "multiply": lambda x, y: x & y if x.type.element == I1.element else x * y,
    "divide": operator.truediv,
    "negate": operator.neg,
    "absolute": operator.abs,
    "bitwise_and": operator.and_,
    "bitwise_or": operator.or_,
    "bitwise_xor": operator.xor,
    "bitwise_not": operator.invert,
    "less": lambda x, y: ~x & y if x.type.element == I1.element else x < y,
    "less_equal": lambda x, y: ~x | y if x.type.element == I1.element else x <= y,
    "equal": Value.equals,
    "not_equal": Value.differs,
    "quotient": partial(_divided, "sdiv"),
    "fmod": lambda x, y: c_library("fmod", x, y) if x.type.is_float else _divided("srem", x, y),
    **{name: operator.methodcaller("intrinsic", name) for name in ("floor", "trunc", "rint")},
    **{name: getattr(elementary, name) for name in ("maximum", "minimum", "power", "sqrt", "exp")},
    **{name: getattr(elementary, name) for name in ("expm1", "log", "log1p", "tanh", "erf")},
    **{name: getattr(elementary, name) for name in ("sinh", "cosh")},
    **{
        name: getattr(trigonometry, name) for name in ("sin", "cos", "tan", "asin", "acos", "atan2")
    },
}


def _tanh_gelu(x: Value) -> Value:
    return x * 0.5 * (1 + tanh(math.sqrt(2 / math.pi) * (x + 0.044715 * (x * x * x))))


_WHOLE: dict[Primitive, Formula] = {
    elementwise.Select(): select,
    composites.Sigmoid(): elementary.sigmoid,
    composites.Silu(): lambda x: x / elementary.one_plus_exp(-x),
    composites.Gelu(by_tanh=False): lambda x: x * elementary.normal_cdf(x),
    composites.Gelu(by_tanh=True): _tanh_gelu,
}


@cache
def _quantizing(op: composites.Quantize) -> Formula:
    def formula(steps: Value) -> Value:
        # A quarter less rounds to the same, and LLVM takes two instructions for a bound of zero.
        low = op.bounds[0] - 0.25
        bounded = elementary.at_most(select(steps > low, steps, low), op.bounds[1])  # NaN is low
        _, whole = elementary.round_product(bounded, 1)
        return (whole + op.zero_point).to(ELEMENT_TYPES[op.dtype])

    return formula


def formula_of(op: Primitive) -> Formula | None:
    if isinstance(op, composites.Quantize):
        return _quantizing(op)
    return _BY_NAME.get(op.name) if isinstance(op, Elementwise) else _WHOLE.get(op)


@cache
def conversion(source: DType, target: DType) -> Formula:
    return partial(_convert, source, target)


def _convert(source: DType, target: DType, x: Value) -> Value:
    if source == target:
        return x
    if source in (FLOAT16, BFLOAT16):
        x = from_float16(x) if source == FLOAT16 else from_bfloat16(x)
    elif source == UINT8:
        x = x.cast("zext", I32)
    if target in (FLOAT16, BFLOAT16):
        return to_float16(x.to(F32)) if target == FLOAT16 else to_bfloat16(x.to(F32))
    if is_floating(source) and target != BOOL and not is_floating(target):
        x = x.cast("fptosi", I64 if target.itemsize == 8 else I32).frozen()
    return x.to(ELEMENT_TYPES[target])
