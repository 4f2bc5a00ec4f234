"""Checks, precision and allocation that the kernels of this family share."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from ...errors import ExecutionError
from ...ir.dtypes import DType, Tensor, code_of_dtype, is_floating
from ..checks import check_allocation
from ..dispatch import Aten


def converted(aten: Aten, x: Any, dtype: DType) -> Any:
    """A cast for decompositions, which records nothing where none is needed."""
    return x if x.dtype == dtype else aten.to(x, code_of_dtype(dtype))


def check_floating(name: str, x: Tensor) -> None:
    if not is_floating(x.dtype):
        raise ExecutionError(f"{name} is not implemented for {x.dtype}")


def check_rank_among(name: str, x: Tensor, *ranks: int) -> None:
    if x.ndim not in ranks:
        expected = " or ".join(f"{rank}D" for rank in ranks)
        raise ExecutionError(f"{name} expects a {expected} input, but got size {list(x.shape)}")


def allocate(shape: Sequence[int], dtype: DType, fill: Any = 0) -> Tensor:
    """A new tensor whose size a model chose."""
    check_allocation(shape, dtype)
    return np.full(shape, fill, dtype)


def per_channel(values: Tensor, ndim: int) -> Tensor:
    """A vector that broadcasts along axis 1 of a tensor with `ndim` axes."""
    return values.reshape(values.size, *[1] * (ndim - 2))


def trailing(x: Tensor, *slices: slice) -> Tensor:
    """A view of `x` with its last axes sliced."""
    return x[(slice(None),) * (x.ndim - len(slices)) + slices] if slices else x
