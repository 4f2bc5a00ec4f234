"""The conversions that TorchScript makes without being asked."""

from collections.abc import Callable, Iterable, Sequence
from functools import reduce

from ...ir import Value, constant_of, is_constant
from ...ir.schema import accepts
from ...ir.types import (
    COMPLEX,
    DEVICE,
    FLOAT,
    INT,
    NUMBER,
    STR,
    TENSOR,
    DictType,
    ListType,
    OptionalType,
    TupleType,
    Type,
    UnionType,
    members_of,
    unify,
    union_of,
)
from .builder import Builder, is_temporary

# Deciding and emitting are apart, so that an overload which does not fit leaves no nodes behind.
Conversion = Callable[[Builder, Value], Value]

_IMPLICIT: dict[tuple[Type, Type], str] = {
    (TENSOR, INT): "aten::IntImplicit",
    (TENSOR, FLOAT): "aten::FloatImplicit",
    (TENSOR, COMPLEX): "aten::ComplexImplicit",
    (TENSOR, NUMBER): "aten::ScalarImplicit",
    (NUMBER, INT): "aten::Int",
    (NUMBER, FLOAT): "aten::Float",
    (STR, DEVICE): "aten::device",
}


def common_type(types: Iterable[Type]) -> Type:
    return reduce(lambda a, b: unify(a, b) or union_of([a, b]), dict.fromkeys(types))


def joined_type(values: Sequence[Value], allowed: Type | None) -> Type | None:
    """The type of one value or another. Only the `allowed` type can reconcile unrelated ones."""
    types = [value.type for value in values]
    common = common_type(types)
    if common in types or not isinstance(common, UnionType):
        return common
    if allowed is None or not all(find_conversion(v.type, v, allowed, True) for v in values):
        return None
    return common if common.is_subtype_of(allowed) else allowed


def coerce(builder: Builder, value: Value, wanted: Type, what: str, implicit: bool = True) -> Value:
    conversion = find_conversion(value.type, value, wanted, implicit)
    if conversion is None:
        builder.fail(f"{what} must be {wanted.annotation}, not {value.type.annotation}")
    return conversion(builder, value)


def conform(builder: Builder, value: Value, declared: Type, what: str) -> Value:
    """Fit a value to its annotation. Unlike an argument, a tensor does not pass for a number."""
    return coerce(builder, value, declared, what, implicit=value.type != TENSOR)


def _unchanged(builder: Builder, value: Value) -> Value:
    return value


def find_conversion(
    actual: Type, value: Value | None, wanted: Type, implicit: bool
) -> Conversion | None:
    """How to make a `wanted` of an `actual`. Literals convert further, so `value` helps."""
    if actual is wanted or accepts(wanted, actual):
        return _unchanged
    if isinstance(wanted, OptionalType | UnionType):
        options = (find_conversion(actual, value, m, implicit) for m in members_of(wanted))
        return next(filter(None, options), None)
    if isinstance(actual, TupleType):
        return _tuple_conversion(actual, value, wanted, implicit)
    if isinstance(actual, ListType | DictType) and type(actual) is type(wanted):
        return _literal_conversion(value, wanted, implicit) if value else None
    if not implicit:
        return None
    if (actual, wanted) == (INT, FLOAT) and value and is_constant(value):
        return lambda builder, given: builder.constant(float(constant_of(given)))
    kind = _IMPLICIT.get((actual, wanted))
    return None if kind is None else lambda builder, given: builder.emit(kind, [given], wanted)


def _tuple_conversion(
    actual: TupleType, value: Value | None, wanted: Type, implicit: bool
) -> Conversion | None:
    count = len(actual.elements)
    if isinstance(wanted, ListType):
        targets = (wanted.element,) * count
    elif isinstance(wanted, TupleType) and len(wanted.elements) == count:
        targets = wanted.elements
    else:
        return None
    is_literal = value is not None and value.node.kind == "prim::TupleConstruct"
    items = value.node.inputs if value and is_literal else (None,) * count
    found = [
        find_conversion(*each, implicit)
        for each in zip(actual.elements, items, targets, strict=True)
    ]
    if not all(found):
        return None

    def convert(builder: Builder, given: Value) -> Value:
        converted = _apply(builder, found, builder.unpack(given))
        if isinstance(wanted, ListType):
            return builder.list(converted, wanted.element)
        return builder.tuple(converted, wanted)

    return convert


def _literal_conversion(value: Value, wanted: Type, implicit: bool) -> Conversion | None:
    """A list or dict display that nothing else refers to can take any type that its items fit."""
    kind, items = value.node.kind, value.node.inputs
    if kind not in ("prim::ListConstruct", "prim::DictConstruct") or not is_temporary(value):
        return None
    targets = wanted.contained * len(items)  # a dict's inputs are keys and values in turn
    found = [
        find_conversion(item.type, item, target, implicit)
        for item, target in zip(items, targets, strict=False)
    ]
    if not all(found):
        return None
    return lambda builder, _: builder.emit(kind, _apply(builder, found, items), wanted)


def _apply(
    builder: Builder, conversions: Iterable[Conversion | None], items: Sequence[Value]
) -> list[Value]:
    pairs = zip(filter(None, conversions), items, strict=True)
    return [convert(builder, item) for convert, item in pairs]
