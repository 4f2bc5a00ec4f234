"""Ints, floats and bools, as `ops/containers/numbers.py` defines them."""

import math
import operator
from collections.abc import Callable
from functools import partial

from ....ir.refusal import require
from ..machine.values import F64, I1, I64, Value, select
from .code import Code
from .rules import NUMBER, compiles

_LOWEST = -(1 << 63)


def _promoted(*numbers: Value) -> list[Value]:
    is_real = all(isinstance(x, Value) and x.type in (I64, F64, I1) for x in numbers)
    require(is_real, "an operand is no real number")
    return [x.to(F64 if any(y.type == F64 for y in numbers) else I64) for x in numbers]


def _on_promoted(function: Callable[..., Value], code: Code, *numbers: Value) -> Value:
    return function(*_promoted(*numbers))


def _in_c(name: str, code: Code, *numbers: Value) -> Value:
    code.spend(20)
    return code.call(F64, name, *(x.to(F64) for x in _promoted(*numbers)))


_FORMULAS: dict[str, Callable[..., Value]] = {
    **{name: getattr(operator, name) for name in ("add", "sub", "mul", "neg")},
    **{name: getattr(operator, name) for name in ("lt", "le", "gt", "ge")},
    "eq": Value.equals,
    "ne": Value.differs,
    "prim::abs": operator.abs,
    "prim::min": lambda a, b: select(a < b, a, b),
    "prim::max": lambda a, b: select(a > b, a, b),
    "div": lambda a, b: a.to(F64) / b.to(F64),
    "Bool": lambda a: a.differs(0),
    "Float": lambda a: a.to(F64),
    "__lshift__": lambda a, b: a.binary("shl", b & 63),
    "__rshift__": lambda a, b: a.binary("ashr", b & 63),
    "__derive_index": lambda index, start, step: start + index * step,
    "sqrt": lambda a: a.to(F64).intrinsic("sqrt"),
    "fabs": lambda a: abs(a.to(F64)),
    "round": lambda a: a.to(F64).intrinsic("rint"),
    "isnan": Value.is_nan,
    "isinf": lambda a: abs(a).equals(math.inf),
    "isfinite": lambda a: abs(a) < math.inf,
}
for _name, _formula in _FORMULAS.items():
    compiles(_name, NUMBER)(partial(_on_promoted, _formula))
for _name in ("exp", "expm1", "log10", "log1p", "erf", "erfc", "fmod", "copysign", "atan2"):
    compiles(_name, NUMBER)(partial(_in_c, _name))
for _name in ("sin", "cos", "tan", "sinh", "cosh", "tanh"):
    compiles(_name, NUMBER)(partial(_in_c, _name))
    compiles(f"a{_name}", NUMBER)(partial(_in_c, f"a{_name}"))

compiles("__and__", NUMBER)(lambda code, a, b: a & b)
compiles("__or__", NUMBER)(lambda code, a, b: a | b)
compiles("__xor__", NUMBER)(lambda code, a, b: a ^ b)
compiles("__not__", NUMBER)(lambda code, a: ~a)


@compiles("log", NUMBER)
def _log(code: Code, a: Value, base: Value | None = None) -> Value:
    return _in_c("log", code, a) / (1.0 if base is None else _in_c("log", code, base))


@compiles("pow", NUMBER)
def _power(code: Code, a: Value, b: Value) -> Value:
    a, b = _promoted(a, b)
    code.require(~(a.equals(0) & (b < 0)))
    return _in_c("pow", code, a, b)


def floor_divmod(code: Code, a: Value, b: Value) -> tuple[Value, Value]:
    """The CPU traps on the lowest int over -1, which is to wrap."""
    code.require(b.differs(0))
    quotient = select(b.equals(-1), -a, a.binary("sdiv", select(b.equals(-1), 1, b)))
    rest = a - quotient * b
    is_rounded_up = rest.differs(0) & ((rest ^ b) < 0)
    return quotient - is_rounded_up.to(I64), select(is_rounded_up, rest + b, rest)


@compiles("floordiv", NUMBER)
def _floordiv(code: Code, a: Value, b: Value) -> Value:
    a, b = _promoted(a, b)
    return (a / b).intrinsic("floor") if a.type == F64 else floor_divmod(code, a, b)[0]


@compiles("remainder", NUMBER)
def _remainder(code: Code, a: Value, b: Value) -> Value:
    a, b = _promoted(a, b)
    if a.type == I64:
        return floor_divmod(code, a, b)[1]
    return _in_c("fmod", code, b + _in_c("fmod", code, a, b), b)


@compiles("divmod", NUMBER)
def _divmod(code: Code, a: Value, b: Value) -> tuple[Value, Value]:
    require(a.type == b.type == I64, "divmod is compiled only for ints")
    code.require(a.differs(_LOWEST), "a quotient may overflow")
    return floor_divmod(code, a, b)


@compiles("__range_length", NUMBER)
def range_length(code: Code, start: Value, stop: Value, step: Value) -> Value:
    code.require(step.differs(0))
    low, high = select(step > 0, start, stop), select(step > 0, stop, start)
    return select(low < high, (high - low - 1) // abs(step) + 1, 0)


@compiles("Int", NUMBER)
def to_int(code: Code, a: Value) -> Value:
    (a,) = _promoted(a)
    return select(abs(a) < 2.0**63, a.cast("fptosi", I64), _LOWEST) if a.type == F64 else a


def _rounded(name: str, code: Code, a: Value) -> Value:
    (a,) = _promoted(a)
    if a.type == I64:
        return a
    code.require(abs(a) < 2.0**63)
    return a.intrinsic(name).cast("fptosi", I64)


for _name in ("floor", "ceil"):
    compiles(_name, NUMBER)(partial(_rounded, _name))
