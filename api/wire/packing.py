"""Values as MessagePack, which both the server and the client write."""

from enum import Enum
from typing import Any

import msgspec
import numpy as np

from .tensors import read_tensor, tensor_as_msgpack

MSGPACK = "application/msgpack"
# A caller that accepts this gets each tuple and complex number as a list that begins with a tag,
# and so can restore them without knowing the schema. A tag is bytes, which no script value is.
TAGGED_MSGPACK = f"{MSGPACK}; types=tagged"


def _packable(value: Any) -> Any:
    if isinstance(value, np.generic):
        return value.item()
    if isinstance(value, complex):
        return {"real": value.real, "imag": value.imag}
    if isinstance(value, range):
        return list(value)
    if hasattr(value, "__array__"):
        return tensor_as_msgpack(np.asarray(value))
    raise TypeError(f"a {type(value).__name__} is not a TorchScript value")


pack = msgspec.msgpack.Encoder(enc_hook=_packable).encode


def name_enums(value: Any) -> Any:
    """An enum goes by its member's name, where MessagePack's encoder would send the value."""
    if isinstance(value, dict):
        return {key: name_enums(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [name_enums(item) for item in value]
    return value.name if isinstance(value, Enum) else value


def tag_types(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: tag_types(item) for key, item in value.items()}
    if isinstance(value, list):
        return [tag_types(item) for item in value]
    if isinstance(value, tuple):
        return [b"tuple", *map(tag_types, value)]
    return [b"complex", value.real, value.imag] if isinstance(value, complex) else value


def unpack(data: bytes) -> Any:
    """A reply with its arrays and tuples restored."""
    return _restored(msgspec.msgpack.decode(data))


def _restored(value: Any) -> Any:
    match value:
        case {"data": bytes()}:
            return read_tensor(value)
        case dict():
            return {key: _restored(item) for key, item in value.items()}
        case [b"tuple", *items]:
            return tuple(map(_restored, items))
        case [b"complex", real, imaginary]:
            return complex(real, imaginary)
        case list():
            return [_restored(item) for item in value]
    return value
