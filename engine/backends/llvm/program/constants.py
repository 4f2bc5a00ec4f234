"""Constant tensors as buffers, and weights packed for matrix products."""

import math
from dataclasses import dataclass
from functools import partial
from typing import Any
from weakref import WeakValueDictionary

import numpy as np
from numpy.lib.stride_tricks import as_strided

from ....ir.dtypes import Tensor
from .sizes import example_of, product, round_up
from .statements import panel_width
from .views import Buffer, Storage, View

_CACHE_LINE = 64


def constant_view(tensor: Tensor) -> View:
    """Shares the tensor's memory where it can."""
    if not tensor.flags.aligned or any(s < 0 or s % tensor.itemsize for s in tensor.strides):
        tensor = tensor.copy()
    strides = tuple(stride // tensor.itemsize for stride in tensor.strides)
    span = 1 + sum((size - 1) * stride for size, stride in zip(tensor.shape, strides, strict=True))
    return View(Buffer(tensor.dtype, span, Storage.CONSTANT, lambda: tensor), tensor.shape, strides)


def is_known(view: View) -> bool:
    """Whether its elements are the same in every call."""
    layout = (view.offset, *view.shape, *view.strides)
    return view.buffer.storage is Storage.CONSTANT and all(isinstance(n, int) for n in layout)


def is_finite(weights: View) -> bool:
    return bool(np.isfinite(_elements_of(weights)).all())


def packed(weights: View) -> Buffer:
    """Known weights as [panel][row][column of the panel]. All axes but the last count rows."""
    *rows, columns = weights.shape
    length = product(rows) * round_up(columns, panel_width(weights.dtype))
    return Buffer(weights.dtype, length, Storage.CONSTANT, partial(_shared_panels, weights))


@dataclass
class _Panels:
    """The base of every array that views one packed copy."""

    elements: Tensor
    source: Tensor  # kept, so that no other weights can come to lie at its address

    @property
    def __array_interface__(self) -> dict[str, Any]:
        return self.elements.__array_interface__


_in_use: WeakValueDictionary[tuple[Any, ...], _Panels] = WeakValueDictionary()


def _shared_panels(weights: View) -> Tensor:
    """All specialisations of a model share one packed copy."""
    source = _elements_of(weights)
    key = source.ctypes.data, source.dtype, source.shape, source.strides
    panels = _in_use.get(key) or _in_use.setdefault(key, _Panels(_pack(source), source))
    return np.asarray(panels)


def _elements_of(view: View) -> Tensor:
    assert view.buffer.contents is not None
    itemsize = view.dtype.itemsize
    memory = as_strided(view.buffer.contents(), [example_of(view.buffer.length)], [itemsize])
    strides = [example_of(stride) * itemsize for stride in view.strides]
    shape = [example_of(size) for size in view.shape]
    return np.ndarray(shape, view.dtype, memory, example_of(view.offset) * itemsize, strides)


def _pack(source: Tensor) -> Tensor:
    matrix, width = source.reshape(-1, source.shape[-1]), panel_width(source.dtype)
    starts = range(0, matrix.shape[1], width)
    panels = _aligned_zeros((len(starts), len(matrix), width), matrix)
    for panel, start in zip(panels, starts, strict=True):
        columns = matrix[:, start : start + width]
        panel[:, : columns.shape[1]] = columns
    return panels


def _aligned_zeros(shape: tuple[int, ...], like: Tensor) -> Tensor:
    memory = np.zeros(math.prod(shape) * like.itemsize + _CACHE_LINE, np.uint8)
    return np.ndarray(shape, like.dtype, memory, -memory.ctypes.data % _CACHE_LINE)
