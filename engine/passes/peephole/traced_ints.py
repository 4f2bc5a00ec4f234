"""Rules that turn a trace's size arithmetic, which it records on 0-d tensors, back into ints."""

import numpy as np

from ...ir import Node, Value, constant_of
from ...ir.dtypes import INT64
from ...ir.types import INT, TENSOR
from ..rewriting import Replacement, Rewriter, RuleSet

_INT_FORMS = {
    "aten::add": "aten::add",
    "aten::sub": "aten::sub",
    "aten::rsub": "aten::sub",
    "aten::mul": "aten::mul",
    "aten::neg": "aten::neg",
    "aten::remainder": "aten::remainder",
    "aten::floor_divide": "aten::floordiv",
    "aten::div": "aten::floordiv",
}
_KEEP_SIGN = frozenset({"aten::add", "aten::mul", "aten::floordiv"})

RULES = RuleSet()


def _is_wrapped_int(value: Value) -> bool:
    return value.node.kind == "prim::NumToTensor" and value.node.input().type is INT


def _int_in(value: Value, rewriter: Rewriter) -> Value | int | None:
    """The int that an operand is, or holds as a 0-d int64 tensor."""
    if value.type is INT:
        return value
    held = constant_of(value)
    is_constant_int = isinstance(held, np.ndarray) and held.ndim == 0 and held.dtype == INT64
    if not (is_constant_int or _is_wrapped_int(value)) or rewriter.alias.is_written(value):
        return None
    return int(held) if is_constant_int else value.node.input()


@RULES.rewrites("aten::Int", "aten::IntImplicit", "aten::ScalarImplicit", "aten::item")
def int_of_wrapped_int(node: Node, rewriter: Rewriter) -> Replacement:
    if len(node.inputs) != 1:
        return None
    number = _int_in(node.input(), rewriter)
    return number if isinstance(number, Value) else None


@RULES.rewrites(*_INT_FORMS)
def arithmetic_on_wrapped_ints(node: Node, rewriter: Rewriter) -> Replacement:
    operands = node.inputs[:2]
    if not any(map(_is_wrapped_int, operands)) or node.maybe_operator is None:
        return None
    numbers = [n for value in operands if (n := _int_in(value, rewriter)) is not None]
    if len(numbers) < len(operands) or not _options_fit_ints(node, numbers):
        return None
    values = [rewriter.constant(n) if isinstance(n, int) else n for n in numbers]
    if node.kind == "aten::rsub":
        values.reverse()
    result = rewriter.insert(_INT_FORMS[node.kind], values, INT)
    return rewriter.insert("prim::NumToTensor", [result], TENSOR)


def _options_fit_ints(node: Node, numbers: list[Value | int]) -> bool:
    if node.written_inputs:
        return False
    options = [constant_of(value) for value in node.inputs[2:]]
    if node.kind == "aten::div":
        truncates_down = options == ["trunc"] and all(map(_is_never_negative, numbers))
        return options == ["floor"] or truncates_down
    return all(type(alpha) is int and alpha == 1 for alpha in options)


def _is_never_negative(number: Value | int, depth: int = 4) -> bool:
    if isinstance(number, int):
        return number >= 0
    source = number.node
    if source.kind in _KEEP_SIGN and depth:
        return all(_is_never_negative(value, depth - 1) for value in source.inputs)
    held = constant_of(number)
    return source.kind in ("aten::size", "aten::numel") or (type(held) is int and held >= 0)


@RULES.rewrites("prim::AsInPlace")
def wrapped_int_stored_in_another(node: Node, rewriter: Rewriter) -> Replacement:
    return node.input(0) if all(map(_is_wrapped_int, node.inputs)) else None
