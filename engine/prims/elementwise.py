"""The elementwise primitives that have no Python operator; `term.py` has the others."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from ..ir.dtypes import (
    BFLOAT16,
    BOOL,
    FLOAT16,
    FLOAT32,
    FLOAT64,
    INT8,
    INT16,
    INT32,
    INT64,
    UINT8,
    DType,
    Tensor,
    is_floating,
)
from ..ir.refusal import Refusal, require
from ..ir.sizes import broadcast_shapes
from ..ops.dispatch import aten
from ..ops.numeric.operands import cast
from .term import (
    INTEGERS,
    NUMBERS,
    ORDERED,
    Elementwise,
    Operand,
    Primitive,
    Signature,
    Term,
    common_dtype,
)

# These are only moved and converted. Rules widen them for arithmetic, and round the result back.
NARROW = {FLOAT16: FLOAT32, BFLOAT16: FLOAT32, UINT8: INT32, INT8: INT32, INT16: INT32}
DTYPES = ORDERED | NARROW.keys()


def _truncated_quotient(x: Tensor, y: Tensor) -> Any:
    return (x - np.fmod(x, y)) // y


# A NaN on either side wins.
maximum = Elementwise("maximum", np.maximum, ORDERED)
minimum = Elementwise("minimum", np.minimum, ORDERED)
equal = Elementwise("equal", np.equal, ORDERED, gives_bool=True)
not_equal = Elementwise("not_equal", np.not_equal, ORDERED, gives_bool=True)
# As in C. Of integers, a divisor of zero gives any value.
quotient = Elementwise("quotient", _truncated_quotient, INTEGERS)
fmod = Elementwise("fmod", np.fmod, NUMBERS)
power = Elementwise("power", np.power)
sqrt = Elementwise("sqrt", np.sqrt)
exp = Elementwise("exp", np.exp)
expm1 = Elementwise("expm1", np.expm1)
log = Elementwise("log", np.log)
log1p = Elementwise("log1p", np.log1p)
tanh = Elementwise("tanh", np.tanh)
erf = Elementwise("erf", lambda x: aten.erf(x))
sin = Elementwise("sin", np.sin)
cos = Elementwise("cos", np.cos)
tan = Elementwise("tan", np.tan)
asin = Elementwise("asin", np.arcsin)
acos = Elementwise("acos", np.arccos)
atan2 = Elementwise("atan2", np.arctan2)
sinh = Elementwise("sinh", np.sinh)
cosh = Elementwise("cosh", np.cosh)
floor = Elementwise("floor", np.floor)
trunc = Elementwise("trunc", np.trunc)
rint = Elementwise("rint", np.rint)


@dataclass(frozen=True)
class Select(Primitive):
    def infer(self, condition: Term, chosen: Term, otherwise: Term) -> Signature:
        require(condition.dtype == BOOL, "its condition is not of bools")
        dtype = common_dtype("select", DTYPES, chosen, otherwise)
        return dtype, broadcast_shapes(condition.shape, chosen.shape, otherwise.shape)

    def evaluate(self, condition: Tensor, chosen: Tensor, otherwise: Tensor) -> Tensor:
        return np.where(condition, chosen, otherwise)


@dataclass(frozen=True)
class Convert(Primitive):
    """Integers wrap. A float that is no value of the integer dtype gives any value."""

    dtype: DType

    def infer(self, x: Term) -> Signature:
        for dtype in (x.dtype, self.dtype):
            require(dtype in DTYPES, f"there is no compiled arithmetic on {dtype}")
        return self.dtype, x.shape

    def evaluate(self, x: Tensor) -> Tensor:
        return cast(x, self.dtype)


@dataclass(frozen=True)
class Check(Primitive):
    """Its first operand, provided that all of the second is true. Otherwise the group declines
    the call, and NumPy gives the answer or torch's error."""

    reason: str

    def infer(self, x: Term, holds: Term) -> Signature:
        return x.dtype, broadcast_shapes(x.shape, holds.shape)

    def evaluate(self, x: Tensor, holds: Tensor) -> Tensor:
        if not holds.all():
            raise Refusal(self.reason)
        return np.broadcast_arrays(x, holds)[0]


POINTWISE = (Elementwise, Select, Convert, Check)


def select(condition: Term, chosen: Operand, otherwise: Operand) -> Term:
    """One of the alternatives must be a term, which gives the dtype."""
    model = chosen if isinstance(chosen, Term) else otherwise
    assert isinstance(model, Term)
    return Select()(condition, model.like(chosen), model.like(otherwise))


def checked(x: Term, holds: Term, reason: str) -> Term:
    return Check(reason)(x, holds)


def convert(x: Term, dtype: DType) -> Term:
    if x.dtype == dtype:
        return x
    if is_floating(x.dtype) and dtype.kind in "iu":
        return _truncated(widen(x), dtype)
    if dtype in (FLOAT16, BFLOAT16) and x.dtype != FLOAT32:
        x = Convert(FLOAT32)(x)
    elif x.dtype in (FLOAT16, BFLOAT16) and dtype in (FLOAT64, BOOL):
        x = widen(x)
    return Convert(dtype)(x)


def _truncated(x: Term, dtype: DType) -> Term:
    """What does not fit gives what this CPU's NumPy gives. T5 casts an infinity, and drops it."""
    fits = abs(x) < 2.0 ** (63 if dtype == INT64 else 31)
    if x.numel == 1 or dtype not in INTEGERS:  # a script number would raise an error
        return Convert(dtype)(checked(x, fits, "a float fits no integer"))
    with np.errstate(invalid="ignore"):
        high, low, nan = cast(np.array([np.inf, -np.inf, np.nan], x.dtype), dtype).tolist()
    whole = Convert(dtype)(x)
    if high == low == nan:
        return select(fits, whole, nan)
    return select(fits, whole, select(x > 0, high, select(x < 0, whole.like(low), nan)))


def widen(x: Term) -> Term:
    return convert(x, NARROW.get(x.dtype, x.dtype))


def clamp(x: Term, low: Operand, high: Operand) -> Term:
    return minimum(high, maximum(low, x))


def is_nan(x: Term) -> Term:
    return not_equal(x, x)


def is_finite(x: Term) -> Term:
    return abs(x) < np.inf
