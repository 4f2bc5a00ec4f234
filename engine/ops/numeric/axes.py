"""Torch's rules for the `dim` and `dtype` arguments of reductions."""

from collections.abc import Sequence

from ...errors import ExecutionError
from ...ir.dtypes import Tensor, dtype_of_code
from .operands import cast

Dims = int | Sequence[int] | None
Axes = tuple[int, ...]


def wrap_dim(dim: int, rank: int) -> int:
    """A 0-d tensor answers to 0 and -1."""
    count = rank or 1
    if not -count <= dim < count:
        raise ExecutionError(
            f"Dimension out of range (expected to be in range of [{-count}, {count - 1}], "
            f"but got {dim})"
        )
    return dim % count


def axes_of(tensor: Tensor, dims: Dims) -> Axes:
    """NumPy's axes for a reduction over `dims`. None and an empty list mean all of them."""
    rank = tensor.ndim
    if isinstance(dims, int):
        axes: Axes = (wrap_dim(dims, rank),)
    elif dims:
        axes = tuple([wrap_dim(dim, rank) for dim in dims])
        if len(set(axes)) < len(axes):
            raise ExecutionError(f"a dim appears multiple times in the list of dims {list(dims)}")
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
