"""Python's operator symbols, as calls to TorchScript's operators or to a class's own methods."""

import ast

from ...ir import Value, constant_of, is_constant
from ...ir.types import (
    BOOL,
    COMPLEX,
    FLOAT,
    INT,
    NUMBER,
    STR,
    TENSOR,
    EnumType,
    ListType,
    TupleType,
)
from .builder import Builder
from .invocation import call_method, has_method
from .overloads import Arguments, apply, call_operator

# The operator, its in-place form, and the stem of the special method.
_ARITHMETIC: dict[type[ast.AST], tuple[str, str, str]] = {
    ast.Add: ("add", "add_", "add"),
    ast.Sub: ("sub", "sub_", "sub"),
    ast.Mult: ("mul", "mul_", "mul"),
    ast.Div: ("div", "div_", "truediv"),
    ast.FloorDiv: ("floordiv", "floor_divide_", "floordiv"),
    ast.Mod: ("remainder", "remainder_", "mod"),
    ast.Pow: ("pow", "pow_", "pow"),
    ast.MatMult: ("matmul", "matmul", "matmul"),
    ast.BitAnd: ("__and__", "bitwise_and_", "and"),
    ast.BitOr: ("__or__", "bitwise_or_", "or"),
    ast.BitXor: ("__xor__", "bitwise_xor_", "xor"),
    ast.LShift: ("__lshift__", "bitwise_left_shift_", "lshift"),
    ast.RShift: ("__rshift__", "bitwise_right_shift_", "rshift"),
}
_COMPARISONS: dict[type[ast.AST], str] = {
    ast.Eq: "eq",
    ast.NotEq: "ne",
    ast.Lt: "lt",
    ast.LtE: "le",
    ast.Gt: "gt",
    ast.GtE: "ge",
}
_MIRRORED = {
    **{name: name for name in ("add", "mul", "eq", "ne", "__and__", "__or__", "__xor__")},
    "lt": "gt",
    "le": "ge",
    "gt": "lt",
    "ge": "le",
}


def is_number(value: Value) -> bool:
    return value.type in (INT, FLOAT, BOOL, COMPLEX, NUMBER)


def arithmetic(builder: Builder, op: ast.operator, left: Value, right: Value) -> Value:
    name, _, stem = _ARITHMETIC[type(op)]
    for owner, method, other in ((left, f"__{stem}__", right), (right, f"__r{stem}__", left)):
        if has_method(owner, method):
            return call_method(builder, owner, method, Arguments([other]))
    if left.type is STR and isinstance(op, ast.Mod):
        name = "percentFormat"
    if isinstance(left.type, TupleType) and isinstance(right.type, TupleType) and name == "add":
        return builder.tuple([*builder.unpack(left), *builder.unpack(right)])
    if right.type is COMPLEX and is_constant(left) and is_constant(right) and is_number(left):
        real, imaginary = constant_of(left), constant_of(right)  # how complex literals are spelt
        if name in ("add", "sub"):
            return builder.constant(real + imaginary if name == "add" else real - imaginary)
    return call_aten(builder, name, Arguments([left, right]))


def augmented(builder: Builder, op: ast.operator, target: Value, operand: Value) -> Value:
    """`target op= operand`: tensors and lists change in place."""
    _, in_place, stem = _ARITHMETIC[type(op)]
    if has_method(target, f"__i{stem}__"):
        return call_method(builder, target, f"__i{stem}__", Arguments([operand]))
    if target.type == TENSOR or isinstance(target.type, ListType):
        return apply(builder, f"aten::{in_place}", target, operand)
    return arithmetic(builder, op, target, operand)


def compare(builder: Builder, op: ast.cmpop, left: Value, right: Value) -> Value:
    if isinstance(op, ast.In | ast.NotIn):
        found = _contains(builder, right, left)
        return found if isinstance(op, ast.In) else apply(builder, "aten::__not__", found)
    name = _COMPARISONS[type(op)]
    if has_method(left, f"__{name}__"):
        return call_method(builder, left, f"__{name}__", Arguments([right]))
    are_known = is_constant(left) and is_constant(right) and left.type is right.type
    if are_known and name in ("eq", "ne") and left.type in (STR, INT):
        return builder.constant((constant_of(left) == constant_of(right)) == (name == "eq"))
    return call_aten(builder, name, Arguments([left, right]))


def _contains(builder: Builder, container: Value, item: Value) -> Value:
    if has_method(container, "__contains__"):
        return call_method(builder, container, "__contains__", Arguments([item]))
    return apply(builder, "aten::__contains__", container, item)


def call_aten(builder: Builder, name: str, arguments: Arguments) -> Value:
    """Call `aten::name`, including the forms that torch writes in terms of other operators."""
    if len(arguments.positional) == 2 and not arguments.named:
        left, right = arguments.positional
        if name in ("eq", "ne") and isinstance(left.type, EnumType) and left.type is right.type:
            names = [builder.emit("prim::EnumName", [side], STR) for side in (left, right)]
            return apply(builder, f"aten::{name}", *names)
        if (
            is_number(left)
            and right.type == TENSOR
            and (result := _reflected(builder, name, left, right))
        ):
            return result
        if name == "percentFormat" and isinstance(right.type, TupleType):
            arguments = Arguments([left, *builder.unpack(right)])
        if name == "floordiv" and left.type == TENSOR:
            name = "floor_divide"
    return call_operator(builder, f"aten::{name}", arguments)


def _reflected(builder: Builder, name: str, number: Value, tensor: Value) -> Value | None:
    """`2 - x` and its kin, which would otherwise turn the tensor into a number."""
    if name in _MIRRORED:
        return apply(builder, f"aten::{_MIRRORED[name]}", tensor, number)
    if name == "sub":
        return apply(builder, "aten::rsub", tensor, number)
    if name == "div":
        return apply(builder, "aten::mul", apply(builder, "aten::reciprocal", tensor), number)
    if name == "floordiv":
        wrapped = apply(builder, "prim::NumToTensor", number)
        return apply(builder, "aten::floor_divide", wrapped, tensor)
    return None
