"""Reads types as schemas and IR text spell them."""

import re
from typing import Any

from ..limits import check_limit
from .dtypes import BY_NAME
from .scanner import INTEGER, NAME, Scanner
from .types import (
    BOOL,
    FLOAT,
    INT,
    NONE,
    SIMPLE_TYPES,
    TENSOR,
    ClassType,
    DictType,
    EnumType,
    FunctionType,
    FutureType,
    ListType,
    NamedType,
    OptionalType,
    TensorType,
    TupleType,
    Type,
    VarType,
    union_of,
)

_NAMED: dict[str, Type] = {
    **SIMPLE_TYPES,
    **dict.fromkeys(["SymInt", "ScalarType", "Layout", "MemoryFormat", "QScheme"], INT),
    **dict.fromkeys(["QInt8", "QUInt8", "QInt32"], TENSOR),
    "SymBool": BOOL,
    "SymFloat": FLOAT,
    "None": NONE,
    "Function": FunctionType(),
}
_ALIAS = re.compile(r"\([a-z*](?:\|[a-z])*!?(?: -> [a-z*|]+)?\)")
_LIST_SUFFIX = re.compile(r"\[\d{0,3}\]")
_TYPE_VARIABLE = re.compile(r"[a-z]\d?|tVal")
_UNKNOWN_SIZE = re.compile(r"\*|SS\(-?\d+\)")
_DEVICE = re.compile(r"[a-z]+(?::\d+)?")

# C++ classes that kernels implement, such as packed quantized weights, by qualified name.
_native_classes: dict[str, ClassType] = {}


def declare_native_class(name: str) -> ClassType:
    return _native_classes.setdefault(name, ClassType(name))


def find_native_class(name: str) -> ClassType | None:
    return _native_classes.get(name)


class TypeParser:
    """After `parse`, `alias` and `list_size` hold the marks of `Tensor(a!)` and `int[2]`."""

    def __init__(self, scanner: Scanner) -> None:
        self.alias: str | None = None
        self.list_size: int | None = None
        self._scanner = scanner
        self._declared: dict[str, NamedType] = {}

    def parse(self) -> Type:
        self.alias = self.list_size = None
        return self._type()

    def _type(self) -> Type:
        scanner = self._scanner
        type_, depth = self._base(), 0
        while True:
            if alias := scanner.match(_ALIAS):
                self.alias = alias[1:-1]
            elif suffix := scanner.match(_LIST_SUFFIX):
                type_ = ListType(type_)
                self.list_size = int(suffix[1:-1]) if len(suffix) > 2 else None
            elif scanner.accept("?"):
                type_ = type_ if isinstance(type_, OptionalType) else OptionalType(type_)
            else:
                return type_
            check_limit("source_nesting", depth := depth + 1)

    def _base(self) -> Type:
        scanner = self._scanner
        if scanner.accept("("):
            return TupleType(tuple(scanner.items(self._type, ")")))
        name = scanner.take(NAME, "a type")
        if name == "Tensor" or name in BY_NAME:
            return self._tensor(name)
        if name in _NAMED:
            if _NAMED[name] is TENSOR:
                self._tensor("Tensor")
            return _NAMED[name]
        if name == "Enum" and scanner.accept("<"):
            name = scanner.take(NAME, "an enum's name")
            scanner.expect(">")
            return self._declared.setdefault(name, EnumType(name))
        if name in ("Dict", "Future", "Union", "NamedTuple"):
            return self._generic(name)
        if _TYPE_VARIABLE.fullmatch(name):
            return VarType(name)
        if "." not in name:
            scanner.fail(f"unknown type {name!r}")
        return find_native_class(name) or self._declared.setdefault(name, ClassType(name))

    def _generic(self, name: str) -> Type:
        scanner = self._scanner
        closer = "]" if scanner.accept("[") else ")"
        if closer == ")":
            scanner.expect("(")
        if name == "NamedTuple":
            fields = scanner.items(self._field, closer)
            return TupleType(tuple(t for _, t in fields), tuple(n for n, _ in fields))
        match name, scanner.items(self._type, closer):
            case "Dict", [key, value]:
                return DictType(key, value)
            case "Future", [element]:
                return FutureType(element)
            case "Union", [_, *_] as members:
                return union_of(members)
        return scanner.fail(f"wrong number of types for {name}")

    def _field(self) -> tuple[str, Type]:
        name = self._scanner.take(NAME, "a field name")
        self._scanner.expect(":")
        return name, self._type()

    def _tensor(self, name: str) -> TensorType:
        scanner = self._scanner
        dtype = BY_NAME[name].dtype if name in BY_NAME else None
        start = scanner.position
        if not scanner.text.startswith("(", start) or (
            _ALIAS.match(scanner.text, start)
            and (dtype is None and not scanner.text.startswith("(*)", start))
        ):
            return TENSOR if dtype is None else TensorType(dtype)
        scanner.expect("(")
        facts: dict[str, Any] = {}
        sizes: list[int | None] = []

        def read_detail() -> None:
            if scanner.accept("strides=["):
                facts["strides"] = tuple(scanner.items(self._size, "]"))
            elif scanner.accept("requires_grad="):
                facts["requires_grad"] = scanner.take(INTEGER, "0 or 1") != "0"
            elif scanner.accept("device="):
                facts["device"] = scanner.take(_DEVICE, "a device")
            else:
                sizes.append(self._size())

        scanner.items(read_detail, ")")
        return TensorType(dtype, tuple(sizes), **facts)

    def _size(self) -> int | None:
        if self._scanner.match(_UNKNOWN_SIZE):
            return None
        return int(self._scanner.take(INTEGER, "a size"))


def parse_type(text: str) -> Type:
    scanner = Scanner(text)
    type_ = TypeParser(scanner).parse()
    if not scanner.at_end():
        scanner.fail("expected the end of the type")
    return type_
