"""Nested tensors, as far as `nn.TransformerEncoder` uses them to skip padding."""

from typing import Any, NoReturn

import numpy as np

from ...errors import ExecutionError, UnsupportedOperatorError
from ...ir.dtypes import BOOL, Tensor
from ...ir.operators import Effects
from ..registry import op
from .arrays import allocate


class NestedTensor(np.ndarray[Any, Any]):
    """A padded (batch, length, width) array that knows which positions are padding."""

    is_padding: Tensor

    def __array_ufunc__(self, *args: Any, **kwargs: Any) -> NoReturn:
        raise UnsupportedOperatorError("this operator does not support nested tensors")


def nest(padded: Tensor, is_padding: Tensor) -> NestedTensor:
    nested = padded.view(NestedTensor)
    nested.is_padding = is_padding
    return nested


@op("prim::is_nested(Tensor a) -> bool")
def is_nested(x: Tensor) -> bool:
    return isinstance(x, NestedTensor)


def _leading_run(x: Tensor, mask: Tensor) -> Tensor:
    if mask.dtype != BOOL or x.ndim != 3 or mask.shape != x.shape[:2]:
        raise ExecutionError("expected a 3D input, and a bool mask the size of its first two axes")
    return np.logical_and.accumulate(mask, axis=1)


@op("aten::_nested_tensor_from_mask_left_aligned(Tensor t, Tensor mask) -> bool")
def is_left_aligned(x: Tensor, mask: Tensor) -> bool:
    return np.array_equal(_leading_run(x, mask), mask)


@op(
    "aten::_nested_tensor_from_mask(Tensor t, Tensor mask, bool mask_check=True) -> Tensor",
    effects=Effects(data_dependent_shape=True),
)
def nested_tensor_from_mask(x: Tensor, mask: Tensor, mask_check: bool) -> Tensor:
    if mask_check and not is_left_aligned(x, mask):
        raise ExecutionError("the mask must be left-aligned without gaps")
    is_present = _leading_run(x, mask)
    longest = is_present.any(axis=0).sum()
    return nest(x[:, :longest].copy(), ~is_present[:, :longest])


@op(
    "aten::to_padded_tensor(Tensor self, float padding, int[]? output_size=None) -> Tensor",
    "aten::nested_to_padded_tensor(Tensor self, float padding, int[]? output_size=None) -> Tensor",
    effects=Effects(data_dependent_shape=True),
)
def to_padded_tensor(x: Tensor, padding: float, output_size: list[int] | None) -> Tensor:
    if not isinstance(x, NestedTensor):
        raise ExecutionError("to_padded_tensor expects a nested tensor")
    result = allocate(output_size or x.shape, x.dtype, padding)
    corner = result[tuple(map(slice, x.shape))]
    np.copyto(corner, x.view(np.ndarray), where=~x.is_padding[..., None])
    return result
