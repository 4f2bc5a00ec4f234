"""Run-time values that have no Python counterpart, and the link between values and types.

Everything else is plain: a tensor is a `numpy.ndarray` (0-d ones too), a dtype is its integer
code, and numbers, strings, None, lists, tuples and dicts are Python's own.
"""

from dataclasses import dataclass
from functools import reduce
from typing import Any

import numpy as np

from ..errors import IRError
from .function import Function
from .types import (
    ANY,
    ANY_LIST,
    ANY_TUPLE,
    BOOL,
    COMPLEX,
    DEVICE,
    FLOAT,
    INT,
    NONE,
    NUMBER,
    STR,
    TENSOR,
    ClassType,
    DictType,
    EnumType,
    FunctionType,
    FutureType,
    ListType,
    OptionalType,
    TensorType,
    TupleType,
    Type,
    UnionType,
    members_of,
    unify,
    union_of,
)


@dataclass(frozen=True)
class Device:
    """A device as a model sees it. Tensors always report the CPU."""

    type: str = "cpu"
    index: int | None = None

    @classmethod
    def parse(cls, text: str) -> "Device":
        kind, colon, index = text.partition(":")
        if not kind.isalpha() or (colon and not (index.isdecimal() and len(index) < 4)):
            raise IRError(f"invalid device string {text!r}")
        return cls(kind, int(index) if colon else None)

    def __str__(self) -> str:
        return self.type if self.index is None else f"{self.type}:{self.index}"


CPU = Device()


class ScriptObject:
    """An instance of a module or of a script class."""

    __slots__ = ("__weakref__", "attributes", "type")

    def __init__(self, type_: ClassType, attributes: dict[str, Any] | None = None) -> None:
        self.type = type_
        self.attributes = {} if attributes is None else attributes

    def __repr__(self) -> str:
        return f"<{self.type.name} object>"


@dataclass(frozen=True)
class EnumValue:
    type: EnumType
    name: str
    value: Any


class FutureValue:
    """What the IR knows of a future; the runtime's `Future` is the one implementation."""

    element_type: Type = ANY


_SIMPLE: dict[type, Type] = {
    type(None): NONE,
    bool: BOOL,
    int: INT,
    float: FLOAT,
    complex: COMPLEX,
    str: STR,
    Device: DEVICE,
}


def type_of(value: Any) -> Type:
    """The static type of a value. An empty list or dict is taken to hold tensors, as in torch."""
    if simple := _SIMPLE.get(type(value)):
        return simple
    match value:
        case np.ndarray():
            return TENSOR
        case list():
            return ListType(_common_type(value, TENSOR))
        case tuple():
            return TupleType(tuple(map(type_of, value)))
        case dict():
            return DictType(_common_type(value, STR), _common_type(value.values(), TENSOR))
        case ScriptObject() | EnumValue():
            return value.type
        case FutureValue():
            return FutureType(value.element_type)
        case Function():
            return FunctionType(value)
    raise IRError(f"a {type(value).__name__} is not a TorchScript value")


def _common_type(items: Any, if_empty: Type) -> Type:
    types = dict.fromkeys(map(type_of, items)) or [if_empty]
    return reduce(lambda left, right: unify(left, right) or union_of([left, right]), types)


def is_instance(value: Any, type_: Type) -> bool:
    """Whether `value` can have the type. Tensor shapes are ignored; empty containers fit any."""
    match type_:
        case TensorType():
            return isinstance(value, np.ndarray)
        case OptionalType() | UnionType():
            return any(is_instance(value, member) for member in members_of(type_))
        case ListType(element):
            return isinstance(value, list) and all(is_instance(item, element) for item in value)
        case TupleType(elements):
            fits = isinstance(value, tuple) and len(value) == len(elements)
            return fits and all(map(is_instance, value, elements))
        case DictType(key, item):
            return isinstance(value, dict) and all(
                is_instance(k, key) and is_instance(v, item) for k, v in value.items()
            )
        case FutureType():
            return isinstance(value, FutureValue)
    if isinstance(value, ScriptObject | EnumValue):
        return value.type.is_subtype_of(type_)
    if isinstance(value, list | tuple):
        return type_ in (ANY, ANY_LIST if isinstance(value, list) else ANY_TUPLE)
    actual = _SIMPLE.get(type(value))
    return (
        type_ is ANY
        or type_ is actual
        or (type_ is NUMBER and isinstance(value, int | float | complex))
    )
