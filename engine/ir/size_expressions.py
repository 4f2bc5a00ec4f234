"""Arithmetic on the sizes of a call's arguments, as plain data that is never run as code."""

from __future__ import annotations

import math
import operator
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from typing import Any


def _power(base: float, exponent: float) -> float:
    """In floating point, so that no tower of powers can take long."""
    result = math.pow(base, exponent)
    return int(result) if type(base) is type(exponent) is int and exponent >= 0 else result


_COMPARISONS = {"==": "eq", "!=": "ne", "<": "lt", "<=": "le", ">": "gt", ">=": "ge"}
_ARITHMETIC = {"+": "add", "-": "sub", "*": "mul", "/": "truediv", "//": "floordiv", "%": "mod"}
_BITWISE = {"&": "and_", "|": "or_", "^": "xor"}
_MATH = "floor ceil trunc sqrt log2 sin cos tan sinh cosh tanh asin acos atan"
_INFIX: dict[str, Callable[..., Any]] = {
    "**": _power,
    **{
        symbol: getattr(operator, name)
        for symbol, name in (_COMPARISONS | _ARITHMETIC | _BITWISE).items()
    },
}
FUNCTIONS: dict[str, Callable[..., Any]] = {
    "not": operator.not_,
    "round": lambda number, digits=None: round(float(number), digits),
    **{function.__name__: function for function in (abs, min, max, int, float)},
    **{name: getattr(math, name) for name in _MATH.split()},
}


@dataclass(frozen=True)
class Operation:
    """`operator` is a Python infix operator, `if` (test, then, else) or one of `FUNCTIONS`."""

    operator: str
    operands: tuple[Expression, ...]

    def __str__(self) -> str:
        if not self._is_infix:
            return f"{self.operator}({', '.join(map(str, self.operands))})"
        return f" {self.operator} ".join(map(self._bracketed, self.operands))

    @property
    def _is_infix(self) -> bool:
        return self.operator in _INFIX or self.operator in ("and", "or")

    def _bracketed(self, operand: Expression) -> str:
        if not (isinstance(operand, Operation) and operand._is_infix):
            return str(operand)
        binds_tighter = self.operator in _COMPARISONS and operand.operator in _ARITHMETIC
        return str(operand) if binds_tighter else f"({operand})"


Expression = Operation | str | int | float  # a string is a variable


def variables_in(expression: Expression) -> Iterator[str]:
    if isinstance(expression, str):
        yield expression
    elif isinstance(expression, Operation):
        for operand in expression.operands:
            yield from variables_in(operand)


def substituted(expression: Expression, values: Mapping[str, Expression]) -> Expression:
    if isinstance(expression, Operation):
        operands = tuple(substituted(operand, values) for operand in expression.operands)
        return Operation(expression.operator, operands)
    return values.get(expression, expression) if isinstance(expression, str) else expression


def holds(condition: Expression, values: Mapping[str, float]) -> bool:
    """A condition that cannot be worked out, as after a division by zero, does not hold."""
    try:
        return bool(_value_of(condition, values))
    except (ArithmeticError, TypeError, ValueError):
        return False


def _value_of(expression: Expression, values: Mapping[str, float]) -> Any:
    if not isinstance(expression, Operation):
        return values[expression] if isinstance(expression, str) else expression
    operands = (_value_of(operand, values) for operand in expression.operands)
    match expression:
        case Operation("and"):
            return all(operands)
        case Operation("or"):
            return any(operands)
        case Operation("if", (_, then, otherwise)):
            return _value_of(then if next(operands) else otherwise, values)
    return (_INFIX.get(expression.operator) or FUNCTIONS[expression.operator])(*operands)
