"""Parses sizes and guards, which a file holds as Python text: sympy's `srepr`, or plain code."""

import ast
import math
from collections.abc import Callable
from functools import reduce

from ...errors import ArchiveError
from ...ir.size_expressions import FUNCTIONS, Expression, Operation
from ...limits import check_limit

Variables = Callable[[ast.expr], Expression | None]

_OPERATORS: dict[type, str] = {
    ast.Add: "+",
    ast.Sub: "-",
    ast.Mult: "*",
    ast.Div: "/",
    ast.FloorDiv: "//",
    ast.Mod: "%",
    ast.Pow: "**",
    ast.BitAnd: "&",
    ast.BitOr: "|",
    ast.BitXor: "^",
    ast.Eq: "==",
    ast.NotEq: "!=",
    ast.Lt: "<",
    ast.LtE: "<=",
    ast.Gt: ">",
    ast.GtE: ">=",
    ast.And: "and",
    ast.Or: "or",
}
_INFIX_NAMES = {
    "Add": "+",
    "Mul": "*",
    "FloorDiv": "//",
    "CleanDiv": "//",
    "Mod": "%",
    "PythonMod": "%",
    "Rational": "/",
    "IntTrueDiv": "/",
    "FloatTrueDiv": "/",
    "Pow": "**",
    "PowByNatural": "**",
    "FloatPow": "**",
}
_FUNCTION_NAMES = {
    **{name: name for name in FUNCTIONS},
    "Max": "max",
    "Min": "min",
    "Abs": "abs",
    "ToFloat": "float",
    "ceiling": "ceil",
    "FloorToInt": "floor",
    "CeilToInt": "ceil",
    "TruncToInt": "trunc",
    "RoundToInt": "round",
    "sym_max": "max",
    "sym_min": "min",
    "sym_float": "float",
    "sym_int": "int",
    "sym_not": "not",
    "_sym_sqrt": "sqrt",
    "cast_symbool_to_symint_guardless": "int",
}
_LARGEST = 2**64


class UnknownExpressionError(ArchiveError):
    def __init__(self, text: str) -> None:
        super().__init__(f"the program has a size or a guard that is not supported: {text[:200]}")


def parse_size(text: str) -> Expression:
    """Its variables are torch's symbols, such as `s0`."""
    return parse_expression(text, _symbol)


def parse_expression(text: str, variables: Variables) -> Expression:
    try:
        return _convert(ast.parse(text.strip(), mode="eval").body, variables, 0)
    except (SyntaxError, ValueError):
        raise UnknownExpressionError(text) from None


def _symbol(node: ast.expr) -> str | None:
    match node:
        case ast.Name(name) | ast.Call(ast.Name("Symbol"), [ast.Constant(str(name))]):
            return name if name.isidentifier() else None
    return None


def _convert(node: ast.expr, variables: Variables, depth: int) -> Expression:
    check_limit("source_nesting", depth)

    def operation(operator: str, *operands: ast.expr) -> Operation:
        return Operation(operator, tuple(_convert(o, variables, depth + 1) for o in operands))

    match node:
        case ast.Constant(int(number) | float(number)) if abs(number) <= _LARGEST:
            return number
        case ast.Name("inf") | ast.Attribute(ast.Name("math"), "inf"):
            return math.inf
        case ast.Call(ast.Name("Integer"), [inner]):
            return _convert(inner, variables, depth + 1)
        case ast.Call(ast.Name("Float"), [ast.Constant(str(digits))]):
            return float(digits)
        case ast.UnaryOp(ast.USub(), inner):
            negated = _convert(inner, variables, depth + 1)
            return -negated if isinstance(negated, int | float) else Operation("*", (-1, negated))
        case ast.UnaryOp(ast.Not(), inner):
            return operation("not", inner)
        case ast.BinOp(left, op, right) | ast.Compare(left, [op], [right]) if (
            type(op) in _OPERATORS
        ):
            return operation(_OPERATORS[type(op)], left, right)
        case ast.BoolOp(op, operands):
            return operation(_OPERATORS[type(op)], *operands)
        case ast.IfExp(test, then, otherwise):
            return operation("if", test, then, otherwise)
        case ast.Call(ast.Name(name) | ast.Attribute(ast.Name("math" | "torch"), name), operands):
            if name in _FUNCTION_NAMES:
                return operation(_FUNCTION_NAMES[name], *operands)
            if name in _INFIX_NAMES and operands:
                check_limit("source_nesting", depth + len(operands))
                infix = _INFIX_NAMES[name]
                terms = operation(infix, *operands).operands
                return reduce(lambda left, right: Operation(infix, (left, right)), terms)
    if (variable := variables(node)) is None:
        raise ValueError
    return variable
