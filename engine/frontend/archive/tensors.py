"""Rebuilds tensors as checked views of their storages."""

import math
import sys
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from ...errors import ArchiveError
from ...ir import dtypes
from ...ir.dtypes import DType, Tensor
from ...limits import check_limit
from ...ops.quantized.tensor import make_quantized
from .container import Container

STORAGE_DTYPES: dict[str, DType] = {
    **{f"{entry.name}Storage": entry.dtype for entry in dtypes.SCALAR_TYPES},
    "QInt8Storage": dtypes.INT8,
    "QUInt8Storage": dtypes.UINT8,
    "QInt32Storage": dtypes.INT32,
}


@dataclass(frozen=True, eq=False)
class Storage:
    elements: Tensor

    @cached_property
    def conjugated(self) -> "Storage":
        return Storage(np.conjugate(self.elements))

    @cached_property
    def negated(self) -> "Storage":
        return Storage(np.negative(self.elements))


class Storages:
    """The storages in one folder of an archive. Each is read once, so its views share memory."""

    def __init__(self, container: Container, folder: str) -> None:
        byte_order = container.read_word("byteorder") if "byteorder" in container else "little"
        if byte_order not in ("little", "big"):
            raise ArchiveError(f"the archive is damaged: its byte order is {byte_order!r}")
        self._container = container
        self._folder = folder
        self._is_swapped = byte_order != sys.byteorder
        self._loaded: dict[str, Storage] = {}

    def load(self, key: str, dtype: DType) -> Storage:
        if key not in self._loaded:
            self._loaded[key] = Storage(self._read(key, dtype))
        if self._loaded[key].elements.dtype != dtype:
            raise ValueError("a storage has two dtypes")
        return self._loaded[key]

    def _read(self, key: str, dtype: DType) -> Tensor:
        data = self._container.storage(f"{self._folder}/{key}")
        if self._is_swapped:
            width = dtype.itemsize // 2 if dtypes.is_complex(dtype) else dtype.itemsize
            data.view(f"u{width}").byteswap(inplace=True)
        if dtype == dtypes.BOOL and data.max(initial=0) > 1:
            np.minimum(data, 1, out=data)  # native code relies on a bool being 0 or 1
        return data.view(dtype)


def rebuild_tensor(storage: Any, offset: Any, sizes: Any, strides: Any, *rest: Any) -> Tensor:
    """`rest` is `requires_grad`, hooks and, for a lazily conjugated or negated tensor, flags."""
    match storage, rest:
        case Storage(), (_, _, dict(flags)):
            storage = storage.conjugated if "conj" in flags else storage
            storage = storage.negated if "neg" in flags else storage
    return _view(storage, offset, sizes, strides)


def rebuild_quantized(
    storage: Any, offset: Any, sizes: Any, strides: Any, quantizer: Any, *rest: Any
) -> Tensor:
    data = _view(storage, offset, sizes, strides)
    match quantizer:
        case (_, float(scale), int(zero_point)):
            return make_quantized(data, scale, zero_point)
        case (_, list() | np.ndarray() as scales, list() | np.ndarray() as zero_points, int(axis)):
            return make_quantized(data, scales, zero_points, axis)
    raise ValueError("a quantized tensor has an unknown scheme")


def _view(storage: Any, offset: Any, sizes: Any, strides: Any) -> Tensor:
    if not isinstance(storage, Storage) or len(sizes) != len(strides):
        raise ValueError("a tensor lacks its storage, sizes or strides")
    if not all(type(number) is int and number >= 0 for number in (offset, *sizes, *strides)):
        raise ValueError("a tensor has a negative offset, size or stride")
    elements = storage.elements
    if 0 in sizes:
        return np.empty(sizes, elements.dtype)
    last = offset + sum((size - 1) * stride for size, stride in zip(sizes, strides, strict=True))
    if last >= elements.size:
        raise ArchiveError(
            f"the archive is damaged: a tensor with sizes {list(sizes)}, strides {list(strides)} "
            f"and offset {offset} reaches outside its storage of {elements.size} elements"
        )
    width = elements.itemsize
    if math.prod(sizes) > elements.size:  # an expanded tensor, which a kernel may copy in full
        check_limit("allocation_bytes", math.prod(sizes) * width)
    byte_strides = [stride * width for stride in strides]
    return np.ndarray(sizes, elements.dtype, elements.view(np.uint8), offset * width, byte_strides)
