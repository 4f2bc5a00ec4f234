"""Python values in and out of a method, converted as torch's Python binding does.

Tensors are never copied. Containers always are, so a model and its caller share none.
"""

import numbers
from collections import namedtuple
from collections.abc import Callable, Mapping
from enum import Enum
from typing import Any, NoReturn

import numpy as np

from ..errors import ArgumentError, ExecutionError, JitError
from ..ir import types
from ..ir.dtypes import BY_DTYPE, Tensor
from ..ir.objects import Device, EnumValue, is_instance
from ..ir.sharing import check_unshared_size
from ..ir.types import Type
from ..limits import exhaustion_as_limit

Converter = Callable[[Any], Any]


class _Mismatch(Exception):
    """Carries the path outwards, so that the calls that succeed never build one."""

    def __init__(self, problem: str) -> None:
        self.problem, self.path = problem, ""


def convert_argument(convert: Converter, value: Any, name: str) -> Any:
    try:
        return convert(value)
    except _Mismatch as mismatch:
        path = name + mismatch.path
        raise ArgumentError(f"argument {path} {mismatch.problem}", path) from None
    except RecursionError:
        raise ArgumentError(f"argument {name} is nested too deeply", name) from None


def argument_converter(type_: Type) -> Converter:
    match type_:
        case types.TensorType():
            return _tensor
        case types.OptionalType() | types.UnionType():
            return _first_that_fits(type_)
        case types.ListType():
            return _list_of(type_)
        case types.TupleType():
            return _tuple_of(type_)
        case types.DictType():
            return _dict_of(type_)
        case types.EnumType():
            return lambda value: _enum_member(value, type_)
    return _SCALARS.get(type_) or (
        lambda value: value if is_instance(value, type_) else _refuse(value, type_)
    )


def result_converter(type_: Type) -> Converter | None:
    """None where the result can go out as it is."""
    copy = _copier(type_)
    if copy is None or not _holds_copied_items(type_):
        return copy

    @exhaustion_as_limit()
    def checked_copy(value: Any) -> Any:
        check_unshared_size(value)
        return copy(value)

    return checked_copy


def _holds_copied_items(type_: Type) -> bool:
    """Whether a list or dict in it may hold one item many times, each of which gets copied."""
    if isinstance(type_, types.ListType | types.DictType):
        return _copier(type_.contained[-1]) is not None
    return any(map(_holds_copied_items, type_.contained))


def _copier(type_: Type) -> Converter | None:
    match type_:
        case types.ListType(element):
            item = _copier(element)
            return (lambda values: list(map(item, values))) if item else list
        case types.DictType(_, value_type):
            entry = _copier(value_type)
            return (lambda values: {k: entry(v) for k, v in values.items()}) if entry else dict
        case types.OptionalType(element):
            present = _copier(element)
            return (lambda value: None if value is None else present(value)) if present else None
        case types.TupleType():
            return _tuple_result(type_)
    return _whole_text if type_ is types.STR else None


def _whole_text(text: str) -> str:
    """A model works on UTF-8 bytes, so it may cut a character in two."""
    try:
        return text if text.isascii() else text.encode(errors="surrogateescape").decode()
    except UnicodeError as error:
        raise ExecutionError(f"the method returned text that is not UTF-8: {error}") from None


def _tuple_result(type_: types.TupleType) -> Converter | None:
    items = [_copier(element) for element in type_.elements]
    if type_.field_names is None and not any(items):
        return None
    build: Callable[[Any], Any] = tuple
    if type_.field_names is not None:
        # `namedtuple` evaluates its field names as Python, so it only ever sees counters.
        base: Any = namedtuple("Result", [f"f{i}" for i in range(len(items))])  # type: ignore[misc]
        fields = {name: getattr(base, f"f{i}") for i, name in enumerate(type_.field_names)}
        members = {name: field for name, field in fields.items() if not name.startswith("_")}
        members |= {"_fields": type_.field_names, "__reduce__": lambda self: (tuple, ([*self],))}
        members |= {"__repr__": lambda self: f"{type(self).__name__}{self._asdict()}"}
        name = (type_.name or "Result").rpartition(".")[2]
        build = type(name, (base,), members)._make  # type: ignore[attr-defined]
    return lambda values: build(c(v) if c else v for c, v in zip(items, values, strict=True))


def _refuse(value: Any, type_: Type) -> NoReturn:
    found = "a Tensor" if isinstance(value, np.ndarray) else type(value).__name__
    raise _Mismatch(f"must be {type_.annotation}, not {'None' if value is None else found}")


def _tensor(value: Any) -> Tensor:
    if type(value) is not np.ndarray:
        if not hasattr(value, "__array__"):
            _refuse(value, types.TENSOR)
        try:
            value = np.asarray(value)
        except (TypeError, ValueError, RuntimeError) as error:
            raise _Mismatch(f"cannot become an array: {error}") from None
    tensor: Tensor = value
    if tensor.dtype not in BY_DTYPE:
        raise _Mismatch(f"has dtype {tensor.dtype}, which TorchScript does not support")
    return tensor


def _plain(value: Any) -> Any:
    """The Python number in a NumPy scalar or a 0-d array."""
    is_numpy_scalar = isinstance(value, np.generic | np.ndarray) and value.ndim == 0
    return value.item() if is_numpy_scalar else value


def _int(value: Any) -> int:
    number = value if type(value) is int else _plain(value)
    if not isinstance(number, int):
        _refuse(value, types.INT)
    if not -(2**63) <= number < 2**63:
        raise _Mismatch("does not fit in 64 bits")
    return int(number)


def _float(value: Any) -> float:
    number = value if type(value) is float else _plain(value)
    if not isinstance(number, float | int | numbers.Real):
        _refuse(value, types.FLOAT)
    try:
        return float(number)
    except OverflowError:
        raise _Mismatch("is too large for a float") from None


def _complex(value: Any) -> complex:
    number = _plain(value)
    return number if isinstance(number, complex) else complex(_float(value))


def _bool(value: Any) -> bool:
    flag = _plain(value)
    return bool(flag) if isinstance(flag, int) and flag in (0, 1) else _refuse(value, types.BOOL)


def _number(value: Any) -> Any:
    number = _plain(value)
    if not isinstance(number, int | float | complex):
        _refuse(value, types.NUMBER)
    return _int(number) if type(number) is int else number


def _str(value: Any) -> str:
    if isinstance(value, bytes):
        return value.decode(errors="surrogateescape")
    return str(value) if isinstance(value, str) else _refuse(value, types.STR)


def _device(value: Any) -> Device:
    try:
        return value if isinstance(value, Device) else Device.parse(str(value))
    except JitError:
        _refuse(value, types.DEVICE)


def _any(value: Any) -> Any:
    match value:
        case list():
            return [_item(_any, item, i) for i, item in enumerate(value)]
        case tuple():
            return tuple(_any(list(value)))
        case dict():
            return {_any(key): _item(_any, item, key) for key, item in value.items()}
        case np.ndarray():
            return _tensor(value)
        case np.generic() | int():
            return _number(value)
    return value


_SCALARS: dict[Type, Converter] = {
    types.INT: _int,
    types.FLOAT: _float,
    types.COMPLEX: _complex,
    types.BOOL: _bool,
    types.NUMBER: _number,
    types.STR: _str,
    types.DEVICE: _device,
    types.ANY: _any,
}


def _item(convert: Converter, value: Any, key: Any) -> Any:
    try:
        return convert(value)
    except _Mismatch as mismatch:
        mismatch.path = f"[{key!r}]{mismatch.path}"
        raise


def _first_that_fits(type_: Type) -> Converter:
    members = {member: argument_converter(member) for member in types.members_of(type_)}

    def convert(value: Any) -> Any:
        if value is None and types.NONE in members:
            return None
        if isinstance(type_, types.OptionalType):
            return next(iter(members.values()))(value)
        # A member that fits as it is goes first, so that 1 stays an int in Union[float, int].
        for member in sorted(members, key=lambda member: not is_instance(value, member)):
            try:
                return members[member](value)
            except _Mismatch:
                continue
        return _refuse(value, type_)

    return convert


def _list_of(type_: types.ListType) -> Converter:
    element = argument_converter(type_.element)

    def convert(values: Any) -> list[Any]:
        if not isinstance(values, list | tuple | range):
            _refuse(values, type_)
        return [_item(element, value, i) for i, value in enumerate(values)]

    return convert


def _tuple_of(type_: types.TupleType) -> Converter:
    elements = [argument_converter(element) for element in type_.elements]

    def convert(values: Any) -> tuple[Any, ...]:
        if not isinstance(values, list | tuple):
            _refuse(values, type_)
        if len(values) != len(elements):
            raise _Mismatch(f"must have {len(elements)} items, not {len(values)}")
        return tuple(_item(elements[i], value, i) for i, value in enumerate(values))

    return convert


def _dict_of(type_: types.DictType) -> Converter:
    key, item = argument_converter(type_.key), argument_converter(type_.value)

    def convert(values: Any) -> dict[Any, Any]:
        if not isinstance(values, Mapping):
            _refuse(values, type_)
        return {_item(key, k, k): _item(item, value, k) for k, value in values.items()}

    return convert


def _enum_member(value: Any, type_: types.EnumType) -> EnumValue:
    name = value.name if isinstance(value, Enum | EnumValue) else value
    if not isinstance(name, str) or name not in type_.members:
        raise _Mismatch(f"must be one of {', '.join(type_.members)}, not {value!r}")
    return EnumValue(type_, name, type_.members[name])
