"""Arithmetic on script numbers, and the questions that a model asks about its tensors.

Ints are sizes, which cost nothing at run time. A comparison of sizes gives a plain bool, and the
group then holds for the calls that give the same.
"""

import operator
from collections.abc import Callable
from functools import partial
from typing import Any

from ...ir.dtypes import BOOL, FLOAT64, INT64, is_floating
from ...ir.refusal import require
from ...ir.sizes import Size, divide_up, is_never_negative, larger, same, smaller, symbols_of
from .. import elementwise as ew
from ..term import Literal, Term, add, divide, multiply, negate, subtract
from ..views import Reshape, reshape
from ..weights import is_weight, number_in
from .operands import Number, as_own_term, as_term, axis_of, promoted
from .registry import lowers, rule_named

_INT64_LIMIT, _EXACT_IN_FLOAT32 = 1 << 63, 1 << 24


def _are_sizes(*operands: Any) -> bool:
    return all(isinstance(operand, Size) for operand in operands)


def _terms(*operands: Any) -> list[Term]:
    dtype = promoted(*operands)
    return [as_term(x, FLOAT64 if is_floating(dtype) else INT64) for x in operands]


def _arithmetic(function: Callable[..., Any], *operands: Any) -> Size | Number:
    if not _are_sizes(*operands):
        return Number(function(*_terms(*operands)))
    result: Size = function(*operands)
    require(not isinstance(result, int) or abs(result) < _INT64_LIMIT, "an int overflows")
    return result


def _on_sizes(name: str, *operands: Any) -> Any:
    if _are_sizes(*operands):
        return _ON_SIZES[name](*operands)
    require(name in _ON_TERMS, "it has a lowering only for sizes")
    terms = _terms(*operands)
    is_division = name in ("floordiv", "remainder")
    require(terms[0].dtype == INT64 or not is_division, "it has a lowering only for ints")
    return Number(_ON_TERMS[name](*terms))


def _compare(of_sizes: Callable[..., bool], of_terms: Callable[..., Term], *operands: Any) -> Any:
    if _are_sizes(*operands):
        gap = operands[0] - operands[1]
        is_settled = is_never_negative(gap - 1) or is_never_negative(-gap - 1)
        if is_settled or not any(symbol.varies for symbol in symbols_of(gap)):
            return of_sizes(*operands)
    return Number(of_terms(*_terms(*operands)))


def _positive(size: Size) -> Size:
    require(size >= 1, "a divisor is not positive")
    return size


def _range_length(start: Size, stop: Size, step: Size) -> Size:
    if step < 0:
        start, stop, step = stop, start, -step
    return divide_up(stop - start, _positive(step)) if start <= stop else 0


for _name in ("add", "sub", "mul", "neg"):
    lowers(_name, scalar=True)(partial(_arithmetic, getattr(operator, _name)))
for _name in ("lt", "le", "gt", "ge"):
    lowers(_name, scalar=True)(partial(_compare, *[getattr(operator, _name)] * 2))
lowers("eq", scalar=True)(partial(_compare, same, ew.equal))
lowers("ne", scalar=True)(partial(_compare, lambda a, b: not same(a, b), ew.not_equal))

_ON_SIZES: dict[str, Callable[..., Any]] = {
    "floordiv": lambda a, b: a // _positive(b),
    "remainder": lambda a, b: a % _positive(b),
    "prim::min": smaller,
    "prim::max": larger,
    "prim::abs": lambda a: larger(a, -a),
    "__range_length": _range_length,
    "__derive_index": lambda index, start, step: start + index * step,
    "Bool": bool,
}
_ON_TERMS: dict[str, Callable[..., Term]] = {
    "floordiv": lambda a, b: rule_named("floor_divide")(a, b),
    "remainder": lambda a, b: rule_named("remainder")(a, b),
    "prim::min": lambda a, b: ew.select(a < b, a, b),
    "prim::max": lambda a, b: ew.select(a > b, a, b),
    "prim::abs": abs,
    "Bool": lambda a: ew.not_equal(a, 0),
}
for _name in _ON_SIZES:
    lowers(_name, scalar=True)(partial(_on_sizes, _name))

lowers("div", scalar=True)(lambda a, b: Number(as_term(a, FLOAT64) / as_term(b, FLOAT64)))
lowers("sqrt", scalar=True)(lambda a: Number(ew.sqrt(as_term(a, FLOAT64))))
lowers("Float", scalar=True)(lambda a: Number(as_term(a, FLOAT64)))
lowers("Int", scalar=True)(lambda a: _as_int(as_own_term(a)))
lowers("floor", scalar=True)(lambda a: _as_int(ew.floor(as_term(a, FLOAT64))))
lowers("ceil", scalar=True)(lambda a: _as_int(-ew.floor(-as_term(a, FLOAT64))))


@lowers("pow", scalar=True)
def power_of_size(base: Any, exponent: Any) -> Number:
    """Such as `size ** -0.5`. Other bases can raise an error."""
    require(_are_sizes(base) and isinstance(exponent, float), "it has a lowering only for sizes")
    return Number(ew.power(as_term(_positive(base), FLOAT64), exponent))


def _as_int(x: Term) -> Size | Number:
    """Traced models work out sizes in 0-d tensors, and come back to ints here."""
    if (ratio := _as_ratio(x)) is None:
        return Number(ew.convert(reshape(x, ()), INT64))
    return _truncated(*ratio)


def _truncated(numerator: Size, denominator: int) -> Size:
    return numerator // denominator if numerator >= 0 else -(-numerator // denominator)


def _as_ratio(x: Term) -> tuple[Size, int] | None:
    """The exact value of a term made of sizes and constants, as a numerator and a denominator."""
    if is_weight(x) or isinstance(x.op, Literal):
        value: Any = number_in(x) if x.is_known else getattr(x.op, "value", None)
        if isinstance(value, float):
            return value.as_integer_ratio() if (value * 1024).is_integer() else None
        return None if x.dtype == BOOL else (value, 1)
    if x.numel != 1 or x.dtype == BOOL or not x.operands or x.op.is_input:
        return None
    parts = [_as_ratio(operand) for operand in x.operands[: 1 if isinstance(x.op, ew.Check) else 2]]
    numbers: list[Any] = [n for part in parts for n in part or ()]
    ratio = None if None in parts else _combined(x, *numbers)
    if ratio is not None and is_floating(x.dtype):
        require(
            x.dtype.itemsize >= 4 and -_EXACT_IN_FLOAT32 < ratio[0] < _EXACT_IN_FLOAT32,
            "a size is rounded",
        )
    return ratio


def _combined(x: Term, a: Size, b: int, c: Size = 1, d: int = 1) -> tuple[Size, int] | None:
    """The operands of `x` are a/b and c/d."""
    if isinstance(x.op, Reshape | ew.Check) or (
        isinstance(x.op, ew.Convert) and is_floating(x.dtype)
    ):
        return a, b
    if isinstance(x.op, ew.Convert) or x.op == ew.trunc:
        return (_truncated(a, b), 1) if x.dtype == INT64 or is_floating(x.dtype) else None
    if x.op in (divide, ew.quotient):
        if not (isinstance(c, int) and c >= 1):
            return None
        return (
            (_truncated(a, c), 1)
            if x.op == ew.quotient
            else (a * d, b * c)
            if c.bit_count() == 1
            else None
        )
    formulas = {
        ew.floor: (a // b, 1),
        negate: (-a, b),
        add: (a * d + c * b, b * d),
        subtract: (a * d - c * b, b * d),
        multiply: (a * c, b * d),
    }
    return formulas.get(x.op)  # type: ignore[call-overload, no-any-return]


def _read(convert: Callable[[Term], Any], x: Term) -> Any:
    require(same(x.numel, 1) and not x.is_known, "it does not read one element at run time")
    return convert(x)


def _as_float(x: Term) -> Number:
    return Number(ew.convert(reshape(x, ()), FLOAT64))


def _item(x: Term) -> Size | Number:
    if x.dtype == BOOL:
        return Number(reshape(x, ()))
    return _as_float(x) if is_floating(x.dtype) else _as_int(x)


lowers("Int")(partial(_read, _as_int))
lowers("Float")(partial(_read, _as_float))
lowers("Bool")(partial(_read, lambda x: Number(ew.convert(reshape(x, ()), BOOL))))
lowers("item ScalarImplicit")(partial(_read, _item))


@lowers("size sym_size prim::shape")
def size(x: Term, dim: int | None = None) -> Size | list[Size]:
    return list(x.shape) if dim is None else x.shape[axis_of(dim, x.ndim)]


lowers("len")(lambda x: size(x, 0))
lowers("numel sym_numel")(lambda x: x.numel)
