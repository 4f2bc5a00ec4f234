"""What a `for` can run over: a length, and a way to get each item."""

import ast
from collections.abc import Callable, Sequence
from dataclasses import dataclass

from ...ir import Value, constant_of
from ...ir.objects import EnumValue
from ...ir.types import INT, STR, TENSOR, DictType, EnumType, ListType, TupleType
from .builder import Builder
from .conversions import coerce
from .emitter import Emitter
from .invocation import call_method, has_method
from .overloads import Arguments, apply
from .subscripts import get_item
from .symbols import Builtin


@dataclass(frozen=True)
class Iterable:
    """A length that is a Python int is a tuple's: the loop is unrolled, as types may differ."""

    length: Value | int
    item: Callable[[Value], Value]


def iterable_of(emitter: Emitter, node: ast.expr) -> Iterable:
    with emitter.at(node):
        if isinstance(node, ast.Call) and isinstance(node.func, ast.Name):
            callee = emitter.symbol(node.func)
            if isinstance(callee, Builtin) and callee.path in ITERATORS:
                return ITERATORS[callee.path](emitter, node)
        symbol = emitter.symbol(node)
        if isinstance(symbol, EnumType):
            members = [EnumValue(symbol, *member) for member in symbol.members.items()]
            return items_of(emitter.builder, emitter.builder.literal(members))
        return items_of(emitter.builder, emitter.as_value(symbol))


def length_of(builder: Builder, value: Value) -> Value:
    if isinstance(value.type, TupleType):
        return builder.constant(len(value.type.elements))
    if has_method(value, "__len__"):
        return call_method(builder, value, "__len__", Arguments([]))
    return apply(builder, "aten::len", value)


def items_of(builder: Builder, value: Value) -> Iterable:
    if isinstance(value.type, TupleType):
        items = builder.unpack(value)
        return Iterable(len(items), lambda index: items[constant_of(index)])
    if value.type == TENSOR:
        rows = length_of(builder, value)
        return Iterable(
            rows, lambda i: apply(builder, "aten::select", value, builder.constant(0), i)
        )
    if isinstance(value.type, DictType):
        value = apply(builder, "aten::keys", value)
    if not (value.type is STR or isinstance(value.type, ListType) or has_method(value, "__len__")):
        builder.fail(f"cannot iterate over {value.type.annotation}")
    return Iterable(length_of(builder, value), lambda index: get_item(builder, value, index))


def _arguments(emitter: Emitter, call: ast.Call, least: int, most: int) -> Sequence[ast.expr]:
    keywords = [keyword.value for keyword in call.keywords if keyword.arg == "start"]
    arguments = [*call.args, *keywords]
    if len(keywords) < len(call.keywords) or not least <= len(arguments) <= most:
        emitter.fail(f"wrong arguments for {ast.unparse(call.func)}")
    return arguments


def _integer(emitter: Emitter, node: ast.expr) -> Value:
    return coerce(emitter.builder, emitter.value(node), INT, "the argument")


def _range(emitter: Emitter, call: ast.Call) -> Iterable:
    builder = emitter.builder
    bounds = [_integer(emitter, node) for node in _arguments(emitter, call, 1, 3)]
    if len(bounds) == 1:
        return Iterable(bounds[0], lambda index: index)
    start, stop, step, *_ = *bounds, builder.constant(1)
    length = apply(builder, "aten::__range_length", start, stop, step)
    return Iterable(
        length, lambda index: apply(builder, "aten::__derive_index", index, start, step)
    )


def _enumerate(emitter: Emitter, call: ast.Call) -> Iterable:
    builder = emitter.builder
    source, *starts = _arguments(emitter, call, 1, 2)
    inner = iterable_of(emitter, source)
    start = _integer(emitter, starts[0]) if starts else None

    def item(index: Value) -> Value:
        count = index if start is None else apply(builder, "aten::add", index, start)
        return builder.tuple([count, inner.item(index)])

    return Iterable(inner.length, item)


def _zip(emitter: Emitter, call: ast.Call) -> Iterable:
    builder = emitter.builder
    parts = [iterable_of(emitter, node) for node in _arguments(emitter, call, 1, len(call.args))]
    fixed = [part.length for part in parts if isinstance(part.length, int)]
    varying = [part.length for part in parts if isinstance(part.length, Value)]
    if fixed and varying:
        emitter.fail("cannot zip a tuple with something whose length varies")
    length = min(fixed) if fixed else apply(builder, "prim::min", builder.list(varying, INT))
    return Iterable(length, lambda index: builder.tuple([part.item(index) for part in parts]))


def _reversed(emitter: Emitter, call: ast.Call) -> Iterable:
    builder = emitter.builder
    inner = iterable_of(emitter, *_arguments(emitter, call, 1, 1))
    if isinstance(length := inner.length, int):
        return Iterable(length, lambda i: inner.item(builder.constant(length - 1 - constant_of(i))))
    last = apply(builder, "aten::sub", length, builder.constant(1))
    return Iterable(length, lambda index: inner.item(apply(builder, "aten::sub", last, index)))


ITERATORS: dict[str, Callable[[Emitter, ast.Call], Iterable]] = {
    "range": _range,
    "enumerate": _enumerate,
    "zip": _zip,
    "reversed": _reversed,
}
