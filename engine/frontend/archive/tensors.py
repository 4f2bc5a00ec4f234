"""Rebuilds tensors as checked views of their storages."""

import math
import sys
from dataclasses import dataclass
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


class Storages:
    """The storages in one folder of an archive. Each is read once, so its views share memory."""

    def __init__(self, container: Container, folder: str, byte_order: str) -> None:
        self._container = container
        self._folder = folder
        self._is_swapped = byte_order != sys.byteorder
        self._bytes: dict[str, Tensor] = {}

    def load(self, key: str, dtype: DType) -> Storage:
        if key not in self._bytes:
            self._bytes[key] = self._container.storage(f"{self._folder}/{key}")
            if self._is_swapped:
                width = dtype.itemsize // 2 if dtypes.is_complex(dtype) else dtype.itemsize
                self._bytes[key].view(f"u{width}").byteswap(inplace=True)
        data = self._bytes[key]
        if dtype == dtypes.BOOL and data.max(initial=0) > 1:
            np.minimum(data, 1, out=data)  # native code relies on a bool being 0 or 1
        return Storage(data.view(dtype))


def rebuild_tensor(storage: Any, offset: Any, sizes: Any, strides: Any, *rest: Any) -> Tensor:
    """`rest` is `requires_grad`, hooks and, for a lazily conjugated or negated tensor, flags."""
    tensor = _view(storage, offset, sizes, strides)
    flags = rest[2] if len(rest) > 2 and isinstance(rest[2], dict) else {}
    if flags.get("conj"):
        tensor = np.asarray(np.conjugate(tensor))
    return np.asarray(np.negative(tensor)) if flags.get("neg") else tensor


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
