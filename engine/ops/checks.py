"""Argument checks and conversions that kernels of every family share."""

import math
from collections.abc import Iterable, Sequence

import numpy as np

from ..errors import ExecutionError
from ..ir.dtypes import DType, Scalar, Tensor
from ..limits import check_limit
from .promotion import math_type


def require(condition: object, message: str) -> None:
    if not condition:
        raise ExecutionError(message)


def wrap_dim(dim: int, ndim: int) -> int:
    """The position of a dimension that may count from the end. A 0-d tensor counts as 1-d."""
    rank = ndim or 1
    if not -rank <= dim < rank:
        raise ExecutionError(
            f"Dimension out of range (expected to be in range of [{-rank}, {rank - 1}], "
            f"but got {dim})"
        )
    return dim % rank


def wrap_dims(dims: Iterable[int], ndim: int) -> list[int]:
    wrapped = [wrap_dim(dim, ndim) for dim in dims]
    if len(set(wrapped)) != len(wrapped):
        raise ExecutionError(f"a dimension appears more than once in {wrapped}")
    return wrapped


def check_rank(rank: int, *tensors: Tensor) -> None:
    for tensor in tensors:
        if tensor.ndim != rank:
            raise ExecutionError(f"expected a {rank}-D tensor, but got {tensor.ndim}-D")


def check_min_rank(rank: int, *tensors: Tensor) -> None:
    for tensor in tensors:
        if tensor.ndim < rank:
            raise ExecutionError(f"expected at least {rank} dimensions, but got {tensor.ndim}")


def check_same_dtype(first: Tensor, *others: Tensor | None) -> None:
    for other in others:
        if other is not None and other.dtype != first.dtype:
            raise ExecutionError(
                f"expected tensors of the same dtype, but got {first.dtype} and {other.dtype}"
            )


def widened(x: Tensor) -> Tensor:
    """`x` in the type to compute in: half precision becomes float32."""
    return x.astype(math_type(x.dtype), copy=False)


def check_allocation(shape: Sequence[int], dtype: DType) -> None:
    """For a result that may be far larger than the operator's inputs."""
    if min(shape, default=0) < 0:
        raise ExecutionError(f"Trying to create tensor with negative dimension: {list(shape)}")
    check_limit("allocation_bytes", math.prod(shape) * dtype.itemsize)


def check_broadcast(dtype: DType, *operands: Tensor | Scalar) -> None:
    """A row and a column broadcast to the product of their sizes."""
    check_limit("allocation_bytes", np.broadcast(*operands).size * dtype.itemsize)
