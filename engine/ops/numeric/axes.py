"""Torch's rules for the `dim` and `dtype` arguments of reductions."""

from collections.abc import Sequence

from ...ir.dtypes import Tensor, dtype_of_code
from ..checks import wrap_dim, wrap_dims
from .operands import cast

Dims = int | Sequence[int] | None
Axes = tuple[int, ...]


def axes_of(tensor: Tensor, dims: Dims) -> Axes:
    """NumPy's axes for a reduction over `dims`. None and an empty list mean all of them."""
    rank = tensor.ndim
    if isinstance(dims, int):
        axes: Axes = (wrap_dim(dims, rank),)
    elif dims:
        axes = tuple(wrap_dims(dims, rank))
    else:
        return tuple(range(rank))
    return axes if rank else ()


def count_along(tensor: Tensor, axes: Axes) -> int:
    count = 1
    for axis in axes:
        count *= tensor.shape[axis]
    return count


def as_requested(tensor: Tensor, dtype_code: int | None) -> Tensor:
    return tensor if dtype_code is None else cast(tensor, dtype_of_code(dtype_code))
