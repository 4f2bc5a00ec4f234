"""Names, literals, displays and operator symbols."""

import ast
from collections.abc import Sequence
from typing import TypeVar

from ...ir import Value, constant_of, is_constant
from ...ir.types import (
    COMPLEX,
    FLOAT,
    INT,
    STR,
    TENSOR,
    DictType,
    ListType,
    TupleType,
    Type,
    members_of,
)
from .attributes import get_attribute
from .conditions import condition_of
from .conversions import coerce, common_type, find_conversion
from .emitter import Emitter, expression
from .invocation import call_method, has_method
from .names import resolve_global
from .operators import arithmetic
from .overloads import Arguments, apply
from .symbols import Symbol, Undefined
from .syntax import dotted_name

Container = TypeVar("Container", ListType, DictType, TupleType)

_INT64 = range(-(2**63), 2**63)


@expression(ast.Constant)
def constant(emitter: Emitter, node: ast.Constant, hint: Type | None) -> Value:
    if node.value is ... or isinstance(node.value, bytes):
        emitter.fail("TorchScript has no such value")
    return _checked_constant(emitter, node.value)


def _checked_constant(emitter: Emitter, held: object) -> Value:
    if isinstance(held, int) and held not in _INT64:
        emitter.fail("the integer does not fit in 64 bits")
    return emitter.builder.constant(held)


@expression(ast.Name)
def name(emitter: Emitter, node: ast.Name, hint: Type | None) -> Symbol:
    found = emitter.frame.find(node.id)
    if isinstance(found, Undefined):
        emitter.fail(found.reason)
    return resolve_global(emitter.program, node.id) if found is None else found


@expression(ast.Attribute)
def attribute(emitter: Emitter, node: ast.Attribute, hint: Type | None) -> Symbol:
    # The whole path goes first, since a class or a function may share its name with a module.
    path = dotted_name(node)
    is_global = path is not None and emitter.frame.find(path.partition(".")[0]) is None
    found = emitter.program.find(path) if path and is_global else None
    return found or get_attribute(emitter, emitter.symbol(node.value), node.attr)


@expression(ast.BinOp)
def binary_operation(emitter: Emitter, node: ast.BinOp, hint: Type | None) -> Value:
    # A long sum nests to the left, which a loop follows without counting as nesting.
    spine = [node]
    while isinstance(spine[-1].left, ast.BinOp):
        spine.append(spine[-1].left)
    result = emitter.value(spine[-1].left, hint)
    for step in reversed(spine):
        right = emitter.value(step.right)
        with emitter.at(step):
            result = arithmetic(emitter.builder, step.op, result, right)
    return result


@expression(ast.UnaryOp)
def unary_operation(emitter: Emitter, node: ast.UnaryOp, hint: Type | None) -> Value:
    builder = emitter.builder
    match node:
        case ast.UnaryOp(ast.Not()):
            return condition_of(emitter, node).value
        case ast.UnaryOp(ast.USub(), ast.Constant(int(magnitude))):
            return _checked_constant(emitter, -magnitude)
    operand = emitter.value(node.operand)
    if isinstance(node.op, ast.UAdd):
        return operand
    method = "__neg__" if isinstance(node.op, ast.USub) else "__invert__"
    if has_method(operand, method):
        return call_method(builder, operand, method, Arguments([]))
    if isinstance(node.op, ast.Invert):
        if operand.type is INT:
            return apply(builder, "aten::__xor__", operand, builder.constant(-1))
        return apply(builder, "aten::bitwise_not", operand)
    if is_constant(operand) and operand.type in (FLOAT, COMPLEX):
        return builder.constant(-constant_of(operand))
    return apply(builder, "aten::neg", operand)


@expression(ast.JoinedStr)
def formatted_string(emitter: Emitter, node: ast.JoinedStr, hint: Type | None) -> Value:
    for part in node.values:
        if isinstance(part, ast.FormattedValue) and (part.format_spec or part.conversion != -1):
            emitter.fail("an f-string cannot have conversions or format specifications")
    parts = [part.value if isinstance(part, ast.FormattedValue) else part for part in node.values]
    template = emitter.builder.constant("{}" * len(parts))
    return apply(emitter.builder, "aten::format", template, *map(emitter.value, parts))


def expected(hint: Type | None, kind: type[Container]) -> Container | None:
    """The one container of this kind that the hint allows."""
    options = [member for member in members_of(hint) if isinstance(member, kind)] if hint else []
    return options[0] if len(options) == 1 else None


def values_of(
    emitter: Emitter, nodes: Sequence[ast.expr], hints: Sequence[Type] = ()
) -> list[Value]:
    """The items of a display or the arguments of a call, with starred tuples spread out."""
    values: list[Value] = []
    for node in nodes:
        if not isinstance(node, ast.Starred):
            values.append(
                emitter.value(node, hints[len(values)] if len(values) < len(hints) else None)
            )
        elif isinstance((spread := emitter.value(node.value)).type, TupleType):
            values += emitter.builder.unpack(spread)
        else:
            emitter.fail(f"only a tuple can be spread with *, not {spread.type.annotation}")
    return values


@expression(ast.Tuple)
def tuple_display(emitter: Emitter, node: ast.Tuple, hint: Type | None) -> Value:
    wanted = expected(hint, TupleType)
    return emitter.builder.tuple(values_of(emitter, node.elts, wanted.elements if wanted else ()))


@expression(ast.List)
def list_display(emitter: Emitter, node: ast.List, hint: Type | None) -> Value:
    wanted = expected(hint, ListType)
    items = values_of(emitter, node.elts, [wanted.element] * len(node.elts) if wanted else ())
    return emitter.builder.list(*_as_one_type(emitter, items, wanted and wanted.element, TENSOR))


@expression(ast.Dict)
def dict_display(emitter: Emitter, node: ast.Dict, hint: Type | None) -> Value:
    wanted = expected(hint, DictType)
    pairs = [
        (
            emitter.value(key or emitter.fail("** is not supported")),
            emitter.value(item, wanted and wanted.value),
        )
        for key, item in zip(node.keys, node.values, strict=True)
    ]
    return build_dict(emitter, pairs, wanted)


def build_dict(
    emitter: Emitter, pairs: list[tuple[Value, Value]], wanted: DictType | None
) -> Value:
    keys, key = _as_one_type(emitter, [k for k, _ in pairs], wanted and wanted.key, STR)
    items, item = _as_one_type(emitter, [v for _, v in pairs], wanted and wanted.value, TENSOR)
    if key.contained:
        emitter.fail(f"a dict's keys cannot be {key.annotation}")
    return emitter.builder.dict(zip(keys, items, strict=True), DictType(key, item))


def _as_one_type(
    emitter: Emitter, items: list[Value], wanted: Type | None, if_empty: Type
) -> tuple[list[Value], Type]:
    if wanted and all(find_conversion(item.type, item, wanted, True) for item in items):
        return [coerce(emitter.builder, item, wanted, "an item") for item in items], wanted
    return items, common_type(item.type for item in items) if items else if_empty
