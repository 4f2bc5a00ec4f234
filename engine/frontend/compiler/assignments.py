"""Statements that bind, change or delete variables, attributes and items."""

import ast
from collections.abc import Sequence

from ...ir import Value
from ...ir.types import ListType, TupleType, Type
from .attributes import attribute_type, get_attribute, set_attribute
from .builder import is_temporary
from .conversions import conform
from .emitter import Emitter, statement
from .invocation import call_method, has_method
from .operators import augmented
from .overloads import Arguments, apply
from .subscripts import place_of
from .symbols import Builtin, Known, Macro, Member, Symbol, Undefined


@statement(ast.Assign)
def assignment(emitter: Emitter, node: ast.Assign) -> None:
    symbol = emitter.symbol(node.value, _hint_for(emitter, node.targets[0]))
    if _must_be_value(symbol):
        with emitter.at(node.value):
            symbol = emitter.as_value(symbol)
    for target in node.targets:
        assign(emitter, target, symbol)
    is_tuple = isinstance(symbol, Value) and symbol.node.kind == "prim::TupleConstruct"
    if isinstance(symbol, Value) and is_tuple and is_temporary(symbol):
        symbol.node.destroy()  # `a, b = x, y` needs no tuple


def _must_be_value(symbol: Symbol) -> bool:
    """A function can have another name, but a misspelt one should not pass for a function."""
    if isinstance(symbol, Member) and isinstance(symbol.owner, Value):
        return not has_method(symbol.owner, symbol.name)
    return isinstance(symbol, Known) or (isinstance(symbol, Builtin) and "." not in symbol.path)


def _hint_for(emitter: Emitter, target: ast.expr) -> Type | None:
    match target:
        case ast.Name(name):
            return emitter.declared.get(name)
        case ast.Attribute(ast.Name(owner), name):
            found = emitter.frame.find(owner)
            return attribute_type(found, name) if isinstance(found, Value) else None
    return None


@statement(ast.AnnAssign)
def annotated_assignment(emitter: Emitter, node: ast.AnnAssign) -> None:
    declared = emitter.annotations.type_of(node.annotation)
    if isinstance(node.target, ast.Name):
        emitter.declared[node.target.id] = declared
    if node.value is not None:
        value = conform(emitter.builder, emitter.value(node.value, declared), declared, "the value")
        assign(emitter, node.target, emitter.builder.cast(value, declared))


def assign(emitter: Emitter, target: ast.expr, symbol: Symbol) -> None:
    match target:
        case ast.Name(name):
            emitter.frame.bind(name, symbol)
        case ast.Attribute(owner, name):
            set_attribute(emitter, emitter.value(owner), name, emitter.as_value(symbol))
        case ast.Subscript():
            place_of(emitter, target).write(emitter.builder, emitter.as_value(symbol))
        case ast.Tuple(targets) | ast.List(targets):
            _unpack(emitter, targets, emitter.as_value(symbol))
        case _:
            emitter.fail("cannot assign to this")


def _unpack(emitter: Emitter, targets: list[ast.expr], value: Value) -> None:
    builder = emitter.builder
    stars = [i for i, target in enumerate(targets) if isinstance(target, ast.Starred)]
    items: Sequence[Value]
    if isinstance(value.type, TupleType):
        items = builder.unpack(value)
    elif isinstance(value.type, ListType) and not stars:
        types = [value.type.element] * len(targets)
        items = builder.insert("prim::ListUnpack", [value], types).outputs
    else:
        emitter.fail(f"cannot unpack {value.type.annotation} into these targets")
    if stars and len(items) >= len(targets) - 1:
        start, end = stars[0], stars[0] + len(items) - len(targets) + 1
        items = [*items[:start], builder.tuple(items[start:end]), *items[end:]]
    if len(items) != len(targets):
        emitter.fail(f"cannot unpack {len(items)} values into {len(targets)} targets")
    for target, item in zip(targets, items, strict=True):
        assign(emitter, target.value if isinstance(target, ast.Starred) else target, item)


@statement(ast.AugAssign)
def augmented_assignment(emitter: Emitter, node: ast.AugAssign) -> None:
    builder, target = emitter.builder, node.target

    def updated(current: Value) -> Value:
        return augmented(builder, node.op, current, emitter.value(node.value))

    if isinstance(target, ast.Subscript):
        place = place_of(emitter, target)
        place.write(builder, updated(place.read(builder)))
    elif isinstance(target, ast.Attribute):
        owner = emitter.value(target.value)
        current = emitter.as_value(get_attribute(emitter, owner, target.attr))
        set_attribute(emitter, owner, target.attr, updated(current))
    else:
        assign(emitter, target, updated(emitter.value(target)))


@statement(ast.Delete)
def deletion(emitter: Emitter, node: ast.Delete) -> None:
    for target in node.targets:
        if isinstance(target, ast.Name):
            emitter.value(target)
            emitter.frame.bind(target.id, Undefined(f"{target.id} was deleted"))
        elif isinstance(target, ast.Subscript):
            container, key = emitter.value(target.value), emitter.value(target.slice)
            if has_method(container, "__delitem__"):
                call_method(emitter.builder, container, "__delitem__", Arguments([key]))
            else:
                apply(emitter.builder, "aten::Delete", container, key)
        else:
            emitter.fail("only a variable or an item of a list or dict can be deleted")


@statement(ast.FunctionDef)
def nested_function(emitter: Emitter, node: ast.FunctionDef) -> None:
    emitter.frame.bind(node.name, Macro(node))
