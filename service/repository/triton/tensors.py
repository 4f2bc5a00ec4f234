"""Triton's tensors and their raw bytes. BYTES is an array of `bytes` or `str` objects here."""

import math
import struct
from typing import Any

import numpy as np
from ml_dtypes import bfloat16

from ....engine.errors import ArgumentError
from ...values import Array

DType = np.dtype[Any]
Tensors = dict[str, Array]

STRINGS: DType = np.dtype(object)
DTYPES: dict[str, DType] = {
    **{
        name: np.dtype(name.lower())
        for name in ("BOOL", "UINT8", "UINT16", "UINT32", "INT8", "INT16", "INT32", "INT64")
    },
    **{f"FP{bits}": np.dtype(f"float{bits}") for bits in (16, 32, 64)},
    "BF16": np.dtype(bfloat16),
    "BYTES": STRINGS,
}

DATATYPES = {dtype: name for name, dtype in DTYPES.items()}
_LENGTH = struct.Struct("<I")


class about:
    """Names the tensor that a `ValueError` is about. A generator would cost several times more."""

    def __init__(self, role: str, name: str) -> None:
        self._role, self._name = role, name

    def __enter__(self) -> None:
        pass

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        if error and isinstance(error, ValueError | OverflowError):
            raise ArgumentError(f"{self._role} {self._name!r}: {error}", self._name) from error


def dtype_of(datatype: str) -> DType:
    return DTYPES[datatype]


def datatype_of(dtype: DType) -> str:
    if dtype not in DATATYPES:
        raise ValueError(f"the protocol has no datatype for {dtype}")
    return DATATYPES[dtype]


def from_raw(data: bytes | memoryview, dtype: DType, shape: list[int]) -> Array:
    """A copy, since the bytes may be unaligned and a model may write to its input."""
    if dtype == STRINGS:
        return shaped_strings(_split_at_lengths(data), shape)
    size = math.prod(shape) * dtype.itemsize
    if len(data) != size:
        raise ValueError(f"its shape {shape} takes {size} bytes, not {len(data)}")
    octets = np.frombuffer(data, np.uint8)
    # Native code relies on a bool being 0 or 1.
    return (octets.astype(dtype) if dtype.kind == "b" else octets.copy().view(dtype)).reshape(shape)


def as_raw(tensor: Array) -> bytes:
    if tensor.dtype != STRINGS:
        return tensor.tobytes()
    items = as_octets(tensor).flat
    return b"".join(_LENGTH.pack(len(item)) + item for item in items)


def as_text(role: str, name: str, tensor: Array) -> Array:
    """With `str` for any `bytes`."""
    if tensor.dtype != STRINGS:
        return tensor
    with about(role, name):
        items = [item if isinstance(item, str) else item.decode() for item in tensor.flat]
    return np.array(items, STRINGS).reshape(tensor.shape)


def as_octets(tensor: Array) -> Array:
    """With `bytes` for any `str`."""
    if tensor.dtype != STRINGS:
        return tensor
    items = [item.encode() if isinstance(item, str) else item for item in tensor.flat]
    return np.array(items, STRINGS).reshape(tensor.shape)


def zeros(dtype: DType, shape: list[int]) -> Array:
    return np.full(shape, "" if dtype == STRINGS else 0, dtype)


def classify(scores: Array, count: int, labels: list[str], has_batch_axis: bool) -> Array:
    """The best `count` of each row, as `score:index` or `score:index:label`."""
    if scores.dtype == STRINGS:
        raise ValueError("strings cannot be classified")
    batch_shape = scores.shape[:1] if has_batch_axis else ()
    rows = scores.reshape(math.prod(batch_shape), math.prod(scores.shape[len(batch_shape) :]))
    best = np.argsort(-rows.astype(np.float64), axis=1, kind="stable")[:, :count]
    classes = [
        _class_text(row[index].item(), index, labels)
        for row, indices in zip(rows, best.tolist(), strict=True)
        for index in indices
    ]
    return np.array(classes, STRINGS).reshape(*batch_shape, best.shape[1])


def _class_text(score: float, index: int, labels: list[str]) -> str:
    text = f"{score:f}:{index}" if isinstance(score, float) else f"{score:d}:{index}"
    return f"{text}:{labels[index]}" if index < len(labels) and labels[index] else text


def _split_at_lengths(data: bytes | memoryview) -> list[bytes]:
    items, end = [], 0
    while end + _LENGTH.size <= len(data):
        start = end + _LENGTH.size
        end = start + _LENGTH.unpack_from(data, end)[0]
        items.append(bytes(data[start:end]))
    if end != len(data):
        raise ValueError("its strings' lengths do not add up to its size")
    return items


def shaped_strings(items: list[bytes], shape: list[int]) -> Array:
    if len(items) != math.prod(shape):
        raise ValueError(f"its shape {shape} holds {math.prod(shape)} strings, not {len(items)}")
    return np.array(items, STRINGS).reshape(shape)
