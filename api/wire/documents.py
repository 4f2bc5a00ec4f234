"""Whole bodies: bytes to a document, and a document of plain values to bytes."""

import json
import math
from collections.abc import Callable
from typing import Any, NamedTuple

import msgspec
import numpy as np
from pydantic_core import from_json

from ...service.errors import InvalidRequestError, TooLargeError
from ...service.sources import decode_text
from ...service.values import map_leaves
from .packing import MSGPACK, pack, tag_types
from .tensors import Array, nested_lists, spell_float, tensor_object

MAX_JSON_ELEMENTS = 1 << 25
_PIECE_ELEMENTS = 1 << 13
# Past these sizes, decoding takes milliseconds.
_BULKY_JSON_BYTES = 1 << 18
_BULKY_MSGPACK_BYTES = 1 << 22
_MSGPACK_MAP_BYTES = frozenset([*range(0x80, 0x90), 0xDE, 0xDF])

_encode_json = msgspec.json.Encoder().encode


class Format(NamedTuple):
    media_type: str
    encode: Callable[[Any], bytes]
    bulky_bytes: int  # the size of the values that take milliseconds to encode


def is_msgpack(body: bytes) -> bool:
    """Content-Type is often missing or wrong, and no JSON text begins as a MessagePack map does."""
    return bool(body) and body[0] in _MSGPACK_MAP_BYTES


def is_bulky(body: bytes) -> bool:
    """Whether it is too much work for the event loop."""
    size = len(body)
    return size > _BULKY_JSON_BYTES and (size > _BULKY_MSGPACK_BYTES or not is_msgpack(body))


def parse_document(body: bytes) -> dict[str, Any]:
    """A JSON object or a MessagePack map. An empty body counts as an empty one."""
    try:
        if is_msgpack(body):
            document = msgspec.msgpack.decode(body)
        else:
            document = from_json(decode_text(body or b"{}"))
    except (ValueError, TypeError, RecursionError, msgspec.DecodeError) as error:
        language = "MessagePack" if is_msgpack(body) else "JSON"
        raise InvalidRequestError(f"the body is not valid {language}: {error}") from error
    if type(document) is not dict:
        raise InvalidRequestError('the body must be an object, such as {"stack": [...]}')
    return document


def encode_json(document: Any) -> bytes:
    """Most documents need none of what `jsonable` does, and are quicker without it."""
    try:
        text = _encode_if_ordinary(document)
        # msgspec writes a float that is not finite as null, or as nan or inf if it is a key.
        if text.find(b"null") == text.find(b'nan"') == text.find(b'inf"') == -1:
            return text
    except TypeError:
        pass
    return _encode_json(jsonable(document, _tensor_data))


def encode_answer(answer: Any) -> bytes:
    """A processor's value, with arrays as bare nested lists."""
    return encode_json(map_leaves(_without_numpy, answer))


def _without_numpy(value: Any) -> Any:
    if isinstance(value, np.ndarray):
        check_fits_json(value.shape)
    return value.tolist() if isinstance(value, np.ndarray | np.generic) else value


def _ordinary_tensor(value: Any) -> dict[str, Any]:
    if type(value) is not np.ndarray or not 0 < value.size <= _PIECE_ELEMENTS:
        raise TypeError
    return tensor_object(value, value.tolist())


def _tensor_data(tensor: Array) -> msgspec.Raw:
    return msgspec.Raw(encode_in_pieces(tensor))


def encode_in_pieces(tensor: Array) -> bytes:
    """A tensor's data, as nested lists. Between the pieces, other threads get the GIL."""
    if tensor.size <= _PIECE_ELEMENTS:
        return _encode_json(nested_lists(tensor))
    if rows := _PIECE_ELEMENTS // tensor[0].size:
        blocks = (tensor[start : start + rows] for start in range(0, len(tensor), rows))
        pieces = [encode_in_pieces(block)[1:-1] for block in blocks]
    else:
        pieces = [encode_in_pieces(row) for row in tensor]
    return b"[%s]" % b",".join(pieces)


def jsonable(value: Any, data_of: Callable[[Array], Any] = nested_lists) -> Any:
    """A plain value in JSON's terms."""
    kind = type(value)
    if kind is np.ndarray:
        check_fits_json(value.shape)
        return tensor_object(value, data_of(value))
    if kind is list or kind is tuple:
        return [jsonable(item, data_of) for item in value]
    if kind is dict:
        return {_key(key): jsonable(item, data_of) for key, item in value.items()}
    if kind is complex:
        return {"real": spell_float(value.real), "imag": spell_float(value.imag)}
    return spell_float(value) if kind is float else value


def _key(key: Any) -> str:
    spelt = jsonable(key)
    return spelt if type(spelt) is str else json.dumps(spelt)


def check_fits_json(shape: tuple[int, ...]) -> None:
    """Nested lists cost memory even where a later size of 0 leaves them empty."""
    if math.prod(size or 1 for size in shape) > MAX_JSON_ELEMENTS:
        raise TooLargeError(
            f"a result of shape {list(shape)} is too large for JSON; accept {MSGPACK} instead"
        )


_encode_if_ordinary = msgspec.json.Encoder(enc_hook=_ordinary_tensor).encode

JSON = Format("application/json", encode_json, _BULKY_JSON_BYTES // 4)
_PLAIN_MSGPACK = Format(MSGPACK, pack, _BULKY_MSGPACK_BYTES)
_TAGGED_MSGPACK = Format(MSGPACK, lambda document: pack(tag_types(document)), _BULKY_MSGPACK_BYTES)


def reply_format(accept: bytes, request_was_msgpack: bool) -> Format:
    """What the caller asks for, or else what it sent."""
    if b"msgpack" in accept:
        return _TAGGED_MSGPACK if b"types=tagged" in accept else _PLAIN_MSGPACK
    return _PLAIN_MSGPACK if request_was_msgpack and b"json" not in accept else JSON
