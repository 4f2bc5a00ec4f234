"""The table of rules, and the conversions between types that they share.

A rule takes the function being written and the node's operands, and returns its results. A number
is a `Value`, a tensor is `Strided`, none is None, and anything else is an `Object`.
"""

import inspect
from collections.abc import Callable
from typing import Any, TypeVar

from ....ir import Node
from ....ir import types as script
from ....ir.refusal import Refusal, require
from ..machine.values import POINTER, Value
from . import layout
from .code import Code, Object, kind_of
from .heap import new_record
from .strided import Strided

F = TypeVar("F", bound=Callable[..., Any])
_FACTORIES = ("aten::tensor", "aten::full", "aten::zeros", "aten::ones")
NO_RULE = "has no compiled form"


Family = str  # of overloads
NUMBER, LIST, STRING, DICT, TENSOR = "number", "list", "string", "dict", "tensor"


class Known(Value):
    """A number that is known while compiling."""

    __slots__ = ("constant",)

    def __init__(self, value: Value, constant: float) -> None:
        super().__init__(value.code, value.type, value.text)
        self.constant = constant


_rules: dict[tuple[Family, str], Callable[..., Any]] = {}


def compiles(names: str, *families: Family) -> Callable[[F], F]:
    """Register a rule for the operators with these names, where `aten::` goes without saying."""

    def register(rule: F) -> F:
        kinds = [name if "::" in name else f"aten::{name}" for name in names.split()]
        _rules.update({(family, kind): rule for family in families for kind in kinds})
        return rule

    return register


def family_of(node: Node) -> Family:
    """The first tensor or container among its values decides, unless it is a factory."""
    if node.kind in _FACTORIES:
        return TENSOR
    for value in (*node.inputs, *node.outputs):
        match value.type:
            case script.TensorType():
                return TENSOR
            case script.ListType():
                return LIST
            case script.DictType():
                return DICT
            case script.STR:
                return STRING
    return NUMBER


def rule_for(node: Node) -> Callable[..., Any] | None:
    return _rules.get((family_of(node), node.kind))


def apply_rule(code: Code, node: Node, operands: list[Any]) -> Any:
    rule = rule_for(node)
    try:
        inspect.signature(rule).bind(code, *operands)  # type: ignore[arg-type]
    except TypeError:
        raise Refusal(f"{node.kind} {NO_RULE}") from None
    return rule(code, *operands)  # type: ignore[misc]


def known(operand: Any) -> Any:
    """The value of an option, such as a dimension."""
    if isinstance(operand, Known):
        return operand.constant
    require(not isinstance(operand, Value | Strided), "an option is known only at run time")
    return operand


def as_word(code: Code, operand: Any) -> Value:
    """In the form in which variables and objects hold it."""
    if operand is None:
        return Object(code.constant(POINTER, 0), script.NONE)
    if isinstance(operand, Strided):
        return operand.boxed()
    if not isinstance(operand, Value):
        raise Refusal(f"compiled script code cannot hold {operand!r}")
    return operand


def converted(code: Code, operand: Any, kind: script.Type) -> Value:
    """To a type that has room for it. No model's claim about a type is taken on trust."""
    value = as_word(code, operand)
    own = kind_of(value)
    if isinstance(kind, script.OptionalType) and not isinstance(own, script.OptionalType):
        if own is not script.NONE:
            value = converted(code, value, kind.element)
        is_wrapped = layout.is_number(own)
        return new_record(code, kind, [value]) if is_wrapped else Object(value, kind)
    if kind is script.NUMBER and own in (script.INT, script.FLOAT):
        return value
    require(_shape_of(own) == _shape_of(kind), f"a {own} stands where a {kind} is expected")
    return value if layout.is_number(own) or own is script.NONE else _as_kind(value, kind)


def unwrapped(code: Code, optional: Object) -> Value:
    (element,) = optional.kind.contained
    code.require(~optional.is_none)
    return optional.get(0, element) if layout.is_number(element) else Object(optional, element)


def _as_kind(value: Value, kind: script.Type) -> Value:
    """What is known of a tensor is kept."""
    return value if isinstance(kind, script.TensorType) else Object(value, kind)


def _shape_of(kind: script.Type) -> Any:
    """Equal for types that are held alike, such as a tuple and a named one."""
    if isinstance(kind, script.TensorType) or kind.contained:
        return type(kind), *map(_shape_of, kind.contained)
    return kind
