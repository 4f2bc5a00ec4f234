"""Reads the attribute values of IR text. The text names no kinds, so they are inferred."""

import re
from typing import Any

import numpy as np

from .attributes import AttributeKind
from .dtypes import COMPLEX128, FLOAT64, INT64
from .objects import Device, EnumValue, is_instance
from .scanner import NAME, Scanner
from .tensor_text import REAL, read_tensor
from .type_parser import TypeParser
from .types import (
    BOOL,
    COMPLEX,
    DEVICE,
    FLOAT,
    STR,
    EnumType,
    ListType,
    TensorType,
    TupleType,
    Type,
    members_of,
)

_WORDS = {"None": None, "True": True, "False": False}
_WORD = re.compile(r"(?:None|True|False)\b")
_COMPLEX = re.compile(rf"{REAL}(?:[-+]{REAL})?j")
_ANNOTATION = re.compile(r"annotate\([\w.]+\[[\w\[\](), .]*?\], ?(?=[\[{])")
_KINDS: dict[type, tuple[AttributeKind, AttributeKind]] = {
    int: (AttributeKind.I, AttributeKind.IS),
    float: (AttributeKind.F, AttributeKind.FS),
    complex: (AttributeKind.C, AttributeKind.CS),
    str: (AttributeKind.S, AttributeKind.SS),
    np.ndarray: (AttributeKind.T, AttributeKind.TS),
    Type: (AttributeKind.TY, AttributeKind.TYS),
}


class AttributeParser:
    def __init__(self, scanner: Scanner, types: TypeParser) -> None:
        self._scanner = scanner
        self._types = types

    def parse(self, constant_type: Type | None) -> tuple[AttributeKind, Any]:
        """`constant_type` is the output's type, when this is the value of a constant."""
        if isinstance(constant_type, EnumType):
            return AttributeKind.IVAL, self._enum_member(constant_type)
        value = self._literal()
        if constant_type is not None:
            value = self._as_constant(value, constant_type)
            if isinstance(value, list):
                return AttributeKind.IVAL, value
        if isinstance(value, list):
            classes = {_class_of(item) for item in value} or {int}
            kinds = _KINDS.get(classes.pop()) if len(classes) == 1 else None
            return (kinds[1] if kinds else AttributeKind.IVAL), value
        kinds = _KINDS.get(_class_of(value))
        return (kinds[0] if kinds else AttributeKind.IVAL), value

    def _enum_member(self, enum: EnumType) -> EnumValue:
        """The text gives only a member's name, so that stands in for its value."""
        name = self._scanner.take(NAME, "an enum member").rpartition(".")[2]
        enum.value_type, enum.members[name] = STR, name
        return EnumValue(enum, name, name)

    def _as_constant(self, value: Any, type_: Type) -> Any:
        if (type_ is BOOL and type(value) is int) or (type_ is DEVICE and type(value) is str):
            return value
        value = _converted(value, type_)
        if not is_instance(value, type_):
            self._scanner.fail(f"this constant is not of type {type_}")
        return value

    def _literal(self) -> Any:
        scanner = self._scanner
        if (tensor := read_tensor(scanner)) is not None:
            return tensor
        if scanner.peek("<"):
            scanner.fail("the text leaves this value out; load the archive to get its weights")
        if scanner.match(_ANNOTATION):
            return self._single(")")
        if scanner.accept("torch.device("):
            return Device.parse(str(self._single(")")))
        if scanner.accept("["):
            return scanner.items(self._literal, "]")
        if scanner.accept("("):
            items = tuple(scanner.items(self._literal, ")"))
            are_types = items and all(isinstance(item, Type) for item in items)
            return TupleType(items) if are_types else items
        if scanner.accept("{"):
            return self._braces()
        return self._atom()

    def _atom(self) -> Any:
        scanner = self._scanner
        if text := scanner.match(_COMPLEX):
            return self._number(complex, text)
        for read in (scanner.number, scanner.string):
            if (value := read()) is not None:
                return value
        if word := scanner.match(_WORD):
            return _WORDS[word]
        if not NAME.match(scanner.text, scanner.skip_blanks()):
            scanner.fail("expected an attribute value")
        return self._types.parse()

    def _single(self, closer: str) -> Any:
        items = self._scanner.items(self._literal, closer)
        return items[0] if len(items) == 1 else self._scanner.fail("expected one value")

    def _braces(self) -> Any:
        """A dict, or torch's form for a tensor of one element: `{2.5}`."""
        scanner = self._scanner

        def read_entry() -> tuple[Any, ...]:
            key = self._literal()
            return (key, self._literal()) if scanner.accept(":") else (key,)

        match scanner.items(read_entry, "}"):
            case [(int() | float() as number,)]:
                return np.array(number, INT64 if isinstance(number, int) else FLOAT64)
            case [((int() | float() as real, int() | float() as imaginary),)]:
                return np.array(complex(real, imaginary), COMPLEX128)
            case entries if all(map(_is_dict_entry, entries)):
                return dict(entries)
        return scanner.fail("expected a dict, or a tensor of one element")

    def _number(self, read: type, text: str) -> Any:
        try:
            return read(text)
        except ValueError:
            self._scanner.fail(f"{text.strip()[:40]!r} is not a valid number")


def _is_dict_entry(entry: tuple[Any, ...]) -> bool:
    return len(entry) == 2 and isinstance(entry[0], int | float | complex | str | Device)


def _class_of(value: Any) -> type:
    return Type if isinstance(value, Type) else type(value)


def _converted(value: Any, type_: Type) -> Any:
    """Undo what printing loses: `1` for a float or a bool, `{1}` for a tensor of any dtype."""
    if is_instance(value, type_) and not isinstance(value, np.ndarray):
        return value
    for member in members_of(type_):
        if type(value) in (int, float) and member in (FLOAT, COMPLEX, BOOL):
            return {FLOAT: float, COMPLEX: complex, BOOL: bool}[member](value)
        if isinstance(value, list) and isinstance(member, ListType):
            return [_converted(item, member.element) for item in value]
        if isinstance(value, np.ndarray) and isinstance(member, TensorType) and value.ndim == 0:
            with np.errstate(all="ignore"):
                typed = value if member.dtype is None else value.astype(member.dtype)
            return typed.reshape([1] * min(member.rank or 0, 64))
    return value
