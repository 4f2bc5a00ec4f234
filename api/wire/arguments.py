"""Decodes arguments by a method's schema.

This undoes only what the wire lacks: tensors, tuples, keys that are not strings, NaN. A value of
the wrong type passes through, and the engine refuses it as it would for any caller.
"""

import json
from collections.abc import Mapping
from contextlib import suppress
from typing import Any

from ...engine.errors import ArgumentError
from ...engine.ir import types
from ...engine.ir.objects import is_instance
from ...engine.runtime.expected import ExpectedTensor
from ...service.runners.protocol import Arguments, MethodDescription
from .tensors import NON_FINITE, read_tensor

_SCALARS = (type(None), bool, int, float, str)

Expected = Mapping[str, ExpectedTensor]
_UNKNOWN: Expected = {}


def decode_arguments(
    method: MethodDescription, stack: list[Any], kwargs: dict[str, Any]
) -> Arguments:
    parameters, expected = method.schema.arguments, method.inputs
    args, named = stack.copy(), kwargs.copy()
    try:
        for i, parameter in enumerate(parameters[: len(args)]):
            args[i] = decode_value(args[i], parameter.type, parameter.name, expected)
        for name, value in kwargs.items():
            if (index := method.schema.index_of(name)) is not None:
                named[name] = decode_value(value, parameters[index].type, name, expected)
    except RecursionError:
        raise ArgumentError("the arguments are nested too deeply") from None
    return args, named


def decode_value(value: Any, type_: types.Type, path: str, expected: Expected = _UNKNOWN) -> Any:
    if isinstance(type_, types.TensorType):
        return _tensor(value, path, expected)
    match type_, value:
        case types.OptionalType(element), _:
            return None if value is None else decode_value(value, element, path, expected)
        case types.UnionType(), _:
            return _union(value, type_, path, expected)
        case types.ListType(element), list():
            return _items(value, [element] * len(value), path, expected)
        case types.TupleType(_, names), dict() if names and value.keys() == set(names):
            return decode_value([value[name] for name in names], type_, path, expected)
        case types.TupleType(elements), list() if len(value) == len(elements):
            return tuple(_items(value, list(elements), path, expected))
        case types.DictType(), dict():
            return _dict(value, type_, path, expected)
    return _scalar(value, type_, path)


def _tensor(value: Any, path: str, expected: Expected) -> Any:
    place = path
    while place and place not in expected:
        place = place.rpartition("[")[0]
    try:
        return read_tensor(value, expected[place].dtype if place else None)
    except ValueError as error:
        raise ArgumentError(f"argument {path} is not a valid Tensor: {error}", path) from None


def _items(values: list[Any], types_: list[types.Type], path: str, expected: Expected) -> list[Any]:
    pairs = enumerate(zip(values, types_, strict=True))
    return [decode_value(value, type_, f"{path}[{i}]", expected) for i, (value, type_) in pairs]


def _dict(
    items: dict[Any, Any], type_: types.DictType, path: str, expected: Expected
) -> dict[Any, Any]:
    if isinstance(type_.key, types.TensorType) and items:
        raise ArgumentError(f"argument {path} has tensors as keys, which cannot be sent", path)
    return {
        _key(key, type_.key, path): decode_value(item, type_.value, f"{path}[{key!r}]", expected)
        for key, item in items.items()
    }


def _key(key: Any, type_: types.Type, path: str) -> Any:
    if type(key) is str and type_ in (types.INT, types.FLOAT, types.BOOL):
        with suppress(ValueError):  # JSON's keys are always strings.
            key = json.loads(key)
    if type(key) not in _SCALARS:
        raise ArgumentError(f"argument {path} has a key that is not {type_.annotation}", path)
    return _scalar(key, type_, path)


def _union(value: Any, type_: types.UnionType, path: str, expected: Expected) -> Any:
    """Any number or list could be read as a tensor, so a tensor is the last resort."""
    if type(value) in _SCALARS and is_instance(value, type_):
        return _untyped(value, path)
    for member in sorted(type_.members, key=lambda member: isinstance(member, types.TensorType)):
        with suppress(ArgumentError):
            decoded = decode_value(value, member, path, expected)
            if is_instance(decoded, member):
                return decoded
    return _untyped(value, path)


def _scalar(value: Any, type_: types.Type, path: str) -> Any:
    if type_ in (types.FLOAT, types.NUMBER) and type(value) is str:
        return NON_FINITE.get(value, value)
    if type_ is types.FLOAT and type(value) is int and value.bit_length() < 1024:
        return float(value)
    if type_ is types.INT and type(value) is float and value.is_integer() and abs(value) <= 2**53:
        return int(value)
    if type_ in (types.COMPLEX, types.NUMBER) and type(value) is dict:
        parts = [_scalar(value.get(part), types.FLOAT, path) for part in ("real", "imag")]
        if all(type(part) is float for part in parts):
            return complex(*parts)
    return _untyped(value, path)


def _untyped(value: Any, path: str) -> Any:
    """Without a type to go by, only an object with a dtype and data is a tensor."""
    match value:
        case {"dtype": str(), "data": _}:
            return _tensor(value, path, _UNKNOWN)
        case list():
            return _items(value, [types.ANY] * len(value), path, _UNKNOWN)
        case dict():
            return _dict(value, types.DictType(types.ANY, types.ANY), path, _UNKNOWN)
        case str() if not value.isascii() and value.encode(errors="replace").decode() != value:
            raise ArgumentError(f"argument {path} holds half of a surrogate pair", path)
    if type(value) not in _SCALARS:
        raise ArgumentError(f"argument {path} cannot be {type(value).__name__}", path)
    return value
