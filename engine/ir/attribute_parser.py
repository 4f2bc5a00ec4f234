"""Reads the attribute values of IR text. The text names no kinds, so they are inferred."""

import math
import re
from typing import Any

import numpy as np

from ..limits import check_limit
from .attributes import AttributeKind
from .dtypes import BY_NAME, FLOAT64, INT64, DType, Tensor
from .objects import Device, is_instance
from .scanner import NAME, Scanner
from .type_parser import TypeParser
from .types import (
    BOOL,
    COMPLEX,
    DEVICE,
    FLOAT,
    EnumType,
    ListType,
    TensorType,
    TupleType,
    Type,
    members_of,
)

_WORDS = {"None": None, "True": True, "False": False}
_WORD = re.compile(r"(?:None|True|False)\b")
_ITEM = r"[-+]?(?:[\d.]++(?:e[-+]?\d++)?|inf|nan)"
_COMPLEX = re.compile(rf"{_ITEM}(?:[-+]{_ITEM})?j")
_TENSOR = re.compile(
    rf"(?:(?:{_ITEM}(?:[-+]{_ITEM}j)?|\([\d,.]++\) =|\*)\s*+)*+"
    r"\[ (?:CPU|CUDA)(\w+)Type\{([\d,]*)\} \]"
)
_SLICE_LABEL = re.compile(r"\([\d,.]+\) =")
_ANNOTATION = re.compile(r"annotate\((?:[^,()\[\]]|\[[\w\[\], .]*?\](?=, [\[{]))*, ")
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
            self._scanner.fail("an enum constant needs its class, which IR text does not carry")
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

    def _as_constant(self, value: Any, type_: Type) -> Any:
        if (type_ is BOOL and type(value) is int) or (type_ is DEVICE and type(value) is str):
            return value
        value = _converted(value, type_)
        if not is_instance(value, type_):
            self._scanner.fail(f"this constant is not of type {type_}")
        return value

    def _literal(self) -> Any:
        scanner = self._scanner
        if text := scanner.match(_TENSOR):
            return self._tensor(text)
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
            if not isinstance(key, int | float | str):
                scanner.fail("expected a number or a string")
            return (key, self._literal()) if scanner.accept(":") else (key,)

        match scanner.items(read_entry, "}"):
            case [(int() | float() as number,)]:
                return np.array(number, INT64 if isinstance(number, int) else FLOAT64)
            case entries if all(len(entry) == 2 for entry in entries):
                return dict(entries)
        return scanner.fail("expected a dict, or a tensor of one element")

    def _tensor(self, text: str) -> Tensor:
        parts = _TENSOR.fullmatch(text)
        if parts is None or parts[1] not in BY_NAME:
            self._scanner.fail("this tensor has an unknown dtype")
        dtype = BY_NAME[parts[1]].dtype
        shape = [self._number(int, size) for size in parts[2].split(",") if size]
        # Torch may pull a common factor out in front: `0.01 * 1.5 2.5`.
        factor, _, items = _SLICE_LABEL.sub("", text[: text.rindex("[")]).rpartition("*")
        read = complex if dtype.kind == "c" else int if dtype.kind in "iub" else float
        numbers = [self._number(read, item) for item in items.split()]
        if factor:
            numbers = [number * self._number(float, factor) for number in numbers]
        if len(numbers) != math.prod(shape):
            self._scanner.fail("this tensor's elements do not fill its shape")
        return self._array(numbers, dtype, shape)

    def _array(self, numbers: list[Any], dtype: DType, shape: list[int]) -> Tensor:
        check_limit("allocation_bytes", math.prod(filter(None, shape)))
        try:
            with np.errstate(all="ignore"):
                return np.array(numbers, dtype).reshape(shape)
        except (ValueError, OverflowError) as error:
            self._scanner.fail(f"invalid tensor: {error}")

    def _number(self, read: type, text: str) -> Any:
        try:
            return read(text)
        except ValueError:
            self._scanner.fail(f"{text.strip()[:40]!r} is not a valid number")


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
