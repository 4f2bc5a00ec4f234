"""Plain values as bytes on disk. This is part of the data format, so it never follows the wire's.

It is MessagePack, in which a value of a type that MessagePack lacks is a list that begins with
its tag. A tag is bytes, which no plain value is.
"""

from contextlib import suppress
from typing import Any

import msgspec
import numpy as np

from ...engine.ir.dtypes import BY_DTYPE, BY_NAME

_LARGE_BYTES = 1 << 20
_SHALLOW: msgspec.msgpack.Decoder[Any] = msgspec.msgpack.Decoder(list[msgspec.Raw] | memoryview)


def pack(value: Any) -> bytes:
    return msgspec.msgpack.encode(_tagged(value))


def unpack(data: bytes) -> Any:
    return _untagged(_decoded(data))


def _decoded(data: bytes | msgspec.Raw) -> Any:
    """A large tensor stays a view of `data`, since the decoder would copy it holding the GIL."""
    if len(data) > _LARGE_BYTES:
        with suppress(msgspec.ValidationError):  # It is a string.
            parts = _SHALLOW.decode(data)
            return [*map(_decoded, parts)] if isinstance(parts, list) else parts
    return msgspec.msgpack.decode(data)


def _tagged(value: Any) -> Any:
    match value:
        case np.ndarray():
            data = value.ravel().view(np.uint8).data
            return [b"tensor", BY_DTYPE[value.dtype].name, value.shape, data]
        case list():
            return [_tagged(item) for item in value]
        case tuple():
            return [b"tuple", *map(_tagged, value)]
        case dict():
            return [b"dict", *([_tagged(key), _tagged(item)] for key, item in value.items())]
        case complex():
            return [b"complex", value.real, value.imag]
    return value


def _untagged(value: Any) -> Any:
    match value:
        case [b"tensor", name, shape, data]:
            return np.frombuffer(data, BY_NAME[name].dtype).reshape(shape).copy()
        case [b"tuple", *items]:
            return tuple(map(_untagged, items))
        case [b"dict", *pairs]:
            return {_untagged(key): _untagged(item) for key, item in pairs}
        case [b"complex", real, imaginary]:
            return complex(real, imaginary)
        case list():
            return [_untagged(item) for item in value]
    return value
