"""Whole bodies: bytes to a document, and a document of plain values to bytes."""

import json
import math
from collections.abc import Callable
from typing import Any, NamedTuple

import msgspec
import numpy as np

from ...service.errors import InvalidRequestError, TooLargeError
from .packing import MSGPACK, pack, tag_types
from .tensors import spell_float, tensor_as_json

_MAX_JSON_ELEMENTS = 1 << 25
_MSGPACK_MAP_BYTES = frozenset([*range(0x80, 0x90), 0xDE, 0xDF])

_decode_json = msgspec.json.Decoder().decode
_encode_json = msgspec.json.Encoder().encode


class Format(NamedTuple):
    media_type: str
    encode: Callable[[Any], bytes]


def is_msgpack(body: bytes) -> bool:
    """Content-Type is often missing or wrong, and no JSON text begins as a MessagePack map does."""
    return bool(body) and body[0] in _MSGPACK_MAP_BYTES


def parse_document(body: bytes) -> dict[str, Any]:
    """A JSON object or a MessagePack map. An empty body counts as an empty one."""
    try:
        document = msgspec.msgpack.decode(body) if is_msgpack(body) else parse_json(body)
    except (ValueError, TypeError, RecursionError, msgspec.DecodeError) as error:
        language = "MessagePack" if is_msgpack(body) else "JSON"
        raise InvalidRequestError(f"the body is not valid {language}: {error}") from error
    if type(document) is not dict:
        raise InvalidRequestError('the body must be an object, such as {"stack": [...]}')
    return document


def parse_json(body: bytes) -> Any:
    try:
        return _decode_json(body or b"{}")
    except msgspec.DecodeError:
        # Slower, but it reads byte order marks, UTF-16 and bare NaN, and its errors give the line.
        return json.loads(body)


def jsonable(value: Any) -> Any:
    """A plain value in JSON's terms."""
    kind = type(value)
    if kind is np.ndarray:
        if not 0 < value.size <= _MAX_JSON_ELEMENTS:
            check_fits_json(value.shape)
        return tensor_as_json(value)
    if kind is list or kind is tuple:
        return [*map(jsonable, value)]
    if kind is dict:
        return {key if type(key) is str else _key(key): jsonable(v) for key, v in value.items()}
    if kind is complex:
        return {"real": spell_float(value.real), "imag": spell_float(value.imag)}
    return spell_float(value) if kind is float else value


def _key(key: Any) -> str:
    return json.dumps(jsonable(key))


def check_fits_json(shape: tuple[int, ...]) -> None:
    """Nested lists cost memory even where a later size of 0 leaves them empty."""
    if math.prod(size or 1 for size in shape) > _MAX_JSON_ELEMENTS:
        raise TooLargeError(
            f"a result of shape {list(shape)} is too large for JSON; accept {MSGPACK} instead"
        )


JSON = Format("application/json", lambda document: _encode_json(jsonable(document)))
_PLAIN_MSGPACK = Format(MSGPACK, pack)
_TAGGED_MSGPACK = Format(MSGPACK, lambda document: pack(tag_types(document)))


def reply_format(accept: bytes, request_was_msgpack: bool) -> Format:
    """What the caller asks for, or else what it sent."""
    if b"msgpack" in accept:
        return _TAGGED_MSGPACK if b"types=tagged" in accept else _PLAIN_MSGPACK
    return _PLAIN_MSGPACK if request_was_msgpack and b"json" not in accept else JSON
