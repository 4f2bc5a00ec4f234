"""Arithmetic on script numbers, and the nodes that only arrange values."""

import operator
from collections.abc import Callable
from functools import partial
from typing import Any

from ....ir.dtypes import FLOAT64
from ..machine.elementary import power, sqrt
from ..program.assumptions import Assumptions
from ..program.builder import Builder, identity
from ..program.errors import MismatchError
from ..program.sizes import Polynomial, Size, divide_up, example_of, smaller, varies_in_loop
from ..program.statements import Formula, RuntimeFloat
from ..program.views import View
from .registry import axis_of, lowers, require

_INT64_RANGE = range(-(2**63), 2**63)


def _are_ints(*operands: Any) -> bool:
    return all(isinstance(operand, int | Polynomial) for operand in operands)


def _on_ints(rule: Callable[..., Size], builder: Builder, *operands: Any) -> Size:
    """Ints are part of the sizes, and cost nothing at run time."""
    require(_are_ints(*operands), "it has a lowering only for ints")
    result = rule(builder.assume, *operands)
    is_unsteady = isinstance(result, bool) and any(map(varies_in_loop, operands))
    require(not is_unsteady, "a comparison may change from one iteration to the next")
    if example_of(result) not in _INT64_RANGE:
        raise MismatchError("an int overflows")
    return result


def _on_floats(formula: Formula, builder: Builder, *operands: Any) -> RuntimeFloat:
    require(not any(isinstance(x, View) for x in operands), "it has no lowering for a tensor")
    return RuntimeFloat(builder.apply(formula, *operands, dtype=FLOAT64))


def _on_numbers(
    formula: Callable[..., Any], builder: Builder, *operands: Any
) -> Size | RuntimeFloat:
    if _are_ints(*operands):
        return _on_ints(lambda _, *ints: formula(*ints), builder, *operands)
    return _on_floats(formula, builder, *operands)


def _flag(operand: Size) -> bool:
    require(isinstance(operand, bool), "bitwise arithmetic has no lowering")
    return bool(operand)


def _positive(assume: Assumptions, divisor: Size) -> Size:
    assume.require_ordered(1, divisor)
    return divisor


def _range_length(assume: Assumptions, start: Size, stop: Size, step: Size) -> Size:
    if not assume.is_ordered(0, step):
        start, stop, step = stop, start, -step
    return divide_up(stop - start, _positive(assume, step)) if assume.is_ordered(start, stop) else 0


# A comparison gives a plain bool: the program holds for those inputs that give the same.
_INT_RULES: dict[str, Callable[..., Size]] = {
    "aten::floordiv": lambda assume, a, b: a // _positive(assume, b),
    "aten::remainder": lambda assume, a, b: a % _positive(assume, b),
    "aten::__range_length": _range_length,
    "aten::__derive_index": lambda _, index, start, step: start + index * step,
    "prim::min": lambda _, a, b: smaller(a, b),
    "prim::max": lambda _, a, b: -smaller(-a, -b),
    "aten::eq": lambda assume, a, b: assume.is_equal(a, b),
    "aten::ne": lambda assume, a, b: not assume.is_equal(a, b),
    "aten::le": lambda assume, a, b: assume.is_ordered(a, b),
    "aten::ge": lambda assume, a, b: assume.is_ordered(b, a),
    "aten::lt": lambda assume, a, b: not assume.is_ordered(b, a),
    "aten::gt": lambda assume, a, b: not assume.is_ordered(a, b),
    "aten::__not__": lambda _, a: not a,
    "aten::__and__": lambda _, a, b: _flag(a) & _flag(b),
    "aten::__or__": lambda _, a, b: _flag(a) | _flag(b),
}
for _kind, _rule in _INT_RULES.items():
    lowers(_kind, scalar=True)(partial(_on_ints, _rule))
for _name in ("add", "sub", "mul", "neg"):
    lowers(f"aten::{_name}", scalar=True)(partial(_on_numbers, getattr(operator, _name)))
lowers("aten::div", scalar=True)(partial(_on_floats, operator.truediv))
lowers("aten::sqrt", scalar=True)(partial(_on_floats, sqrt))
lowers("aten::Float", scalar=True)(partial(_on_floats, identity))


@lowers("aten::pow", scalar=True)
def power_of_size(builder: Builder, base: Any, exponent: Any) -> RuntimeFloat:
    """Such as `size ** -0.5`. Other bases can raise an error."""
    require(
        _are_ints(base) and isinstance(exponent, float), "only powers of a size have a lowering"
    )
    return _on_floats(power, builder, _positive(builder.assume, base), exponent)


@lowers("aten::size", scalar=True)
def size(builder: Builder, x: View, dim: int) -> Size:
    return x.shape[axis_of(dim, x.rank)]


@lowers("aten::len", scalar=True)
def length(builder: Builder, x: View) -> Size:
    require(isinstance(x, View), "only the length of a tensor has a lowering")
    return size(builder, x, 0)


@lowers("aten::numel", scalar=True)
def numel(builder: Builder, x: View) -> Size:
    return x.numel


@lowers("prim::Expect")
def expect(builder: Builder, holds: bool) -> tuple[()]:
    if not holds:
        raise MismatchError("the group expects other sizes")
    return ()


@lowers("prim::ListConstruct")
def list_construct(builder: Builder, *items: Any) -> list[Any]:
    return list(items)


@lowers("prim::ListUnpack")
def list_unpack(builder: Builder, items: list[Any]) -> list[Any]:
    return items
