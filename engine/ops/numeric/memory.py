"""Allocation of tensors, and torch's memory formats as orders of axes."""

from collections.abc import Sequence

import numpy as np

from ...errors import ExecutionError, UnsupportedOperatorError
from ...ir.dtypes import DType, Tensor
from ..checks import check_allocation
from ..layouts import channels_last, like_first

CONTIGUOUS, PRESERVE, CHANNELS_LAST, CHANNELS_LAST_3D = range(4)
_CHANNELS_LAST_ORDERS = {CHANNELS_LAST: channels_last(4), CHANNELS_LAST_3D: channels_last(5)}


def check_strided(layout: int | None) -> None:
    if layout:
        raise UnsupportedOperatorError("only tensors with the strided layout are supported")


def allocate(shape: Sequence[int], dtype: DType, memory_format: int | None = None) -> Tensor:
    """Zeros, even for `empty`: a model must never see what an earlier run left in memory."""
    order = _CHANNELS_LAST_ORDERS.get(memory_format or CONTIGUOUS)
    if order is None:
        check_allocation(shape, dtype)
        return np.zeros(shape, dtype)
    if len(order) != len(shape):
        raise ExecutionError(f"required rank {len(order)} tensor to use a channels_last format")
    return allocate_in_order(shape, dtype, order)


def allocate_in_order(shape: Sequence[int], dtype: DType, order: Sequence[int]) -> Tensor:
    check_allocation(shape, dtype)
    return np.zeros([shape[axis] for axis in order], dtype).transpose(np.argsort(order))


def allocate_like(tensor: Tensor, dtype: DType, memory_format: int | None) -> Tensor:
    if memory_format not in (None, PRESERVE):
        return allocate(tensor.shape, dtype, memory_format)
    if tensor.flags.c_contiguous:
        return allocate(tensor.shape, dtype)
    return allocate_in_order(tensor.shape, dtype, like_first(tensor.shape, [tensor]))


def has_format(tensor: Tensor, memory_format: int) -> bool:
    order = _CHANNELS_LAST_ORDERS.get(memory_format)
    if order is None:
        return tensor.flags.c_contiguous
    return tensor.ndim == len(order) and tensor.transpose(order).flags.c_contiguous
