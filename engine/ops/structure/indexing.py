"""Operators that read the elements which an index tensor or a mask picks."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from ...errors import ExecutionError
from ...ir.dtypes import BOOL, INT32, INT64, UINT8, Scalar, Tensor
from ...ir.operators import Effects, Strided
from ..checks import check_allocation, require, wrap_dim
from ..laying_out import in_order
from ..layouts import Geometry, indexed
from ..registry import op
from .views import contiguous

Indices = Sequence[Tensor | None]

_DATA_DEPENDENT = Effects(data_dependent_shape=True)


def check_index_dtype(index: Tensor) -> None:
    if index.dtype != INT64 and index.dtype != INT32 and index.size:
        raise ExecutionError(f"expected an int64 or int32 index, but got {index.dtype}")


def check_index_range(index: Tensor, dim: int, size: int, lowest: int = 0) -> None:
    """Only subscripts count from the end: most operators refuse a negative index."""
    check_index_dtype(index)
    if index.size:
        low, high = index.min(), index.max()
        if low < lowest or high >= size:
            culprit = low if low < lowest else high
            raise ExecutionError(
                f"index {culprit} is out of bounds for dimension {dim} with size {size}"
            )


def subscripts(indices: Indices) -> tuple[Any, ...]:
    """NumPy's spelling of torch's index list. The ellipsis keeps a 0-d result an array."""
    return (*map(_subscript, indices), ...)


def _subscript(index: Tensor | None) -> Tensor | slice:
    if index is None:
        return slice(None)
    if index.dtype in (BOOL, UINT8):
        return index.astype(BOOL, copy=False)
    check_index_dtype(index)
    return index


def _check_selection_size(x: Tensor, key: tuple[Any, ...]) -> None:
    kept, picked, dim = list(x.shape), [], 0
    for part in key:
        is_tensor = isinstance(part, np.ndarray)
        is_mask = is_tensor and part.dtype == BOOL
        width = part.ndim if is_mask else 1
        if is_tensor:
            picked.append((np.count_nonzero(part),) if is_mask else part.shape)
            kept[dim : dim + width] = [1] * width
        dim += width
    try:
        shape = np.broadcast_shapes(*picked) if len(picked) > 1 else picked[0]
    except ValueError:
        raise ExecutionError(f"indexing tensors of shapes {picked} do not broadcast") from None
    check_allocation((*shape, *kept), x.dtype)


@op(
    "aten::index.Tensor(Tensor self, Tensor?[] indices) -> Tensor",
    "aten::_unsafe_index.Tensor(Tensor self, Tensor?[] indices) -> Tensor",
    effects=_DATA_DEPENDENT,
    layout=None,
)
def index(x: Tensor, indices: Indices) -> Tensor:
    if all(part is None for part in indices):
        return x.copy("K")
    key = subscripts(indices)
    _check_selection_size(x, key)
    result = x[key]
    if all(part is None or part.flags.c_contiguous for part in (x, *indices)):
        return contiguous(result)
    return in_order(result, indexed(result.shape, x, _as_integer_indices(indices)))


def _as_integer_indices(indices: Indices) -> list[Strided | None]:
    """A mask stands for one vector of positions for each of its axes."""
    parts: list[Strided | None] = []
    for part in indices:
        if part is not None and part.dtype in (BOOL, UINT8):
            parts += [Geometry((1,), (0,))] * part.ndim
        else:
            parts.append(part)
    return parts


def clamped(x: Tensor, indices: Indices) -> Indices:
    """Indices moved into range, for the operators that mask out those which were not."""
    pairs = zip(indices, x.shape, strict=False)
    return [None if part is None else np.asarray(part.clip(-n, n - 1)) for part, n in pairs]


@op(
    "aten::_unsafe_masked_index(Tensor self, Tensor mask, Tensor?[] indices, Scalar fill) -> Tensor"
)
def masked_index(x: Tensor, mask: Tensor, indices: Indices, fill: Scalar) -> Tensor:
    if not x.size:
        x = np.full([size or 1 for size in x.shape], fill, x.dtype)
    return np.where(mask, index(x, clamped(x, indices)), np.array(fill).astype(x.dtype))


@op("aten::index_select(Tensor self, int dim, Tensor index) -> Tensor", out=True)
def index_select(x: Tensor, dim: int, index: Tensor) -> Tensor:
    require(index.ndim <= 1, "index_select(): Index is supposed to be a vector")
    dim = wrap_dim(dim, x.ndim)
    if not x.ndim:
        return index_select(x.reshape(1), 0, index).reshape(())
    check_index_range(index, dim, x.shape[dim])
    check_allocation((*x.shape[:dim], index.size, *x.shape[dim + 1 :]), x.dtype)
    if x.flags.c_contiguous:  # `take` is quicker, but would first copy all of any other array
        return x.take(index.reshape(-1), dim)
    return np.asarray(x[subscripts([*[None] * dim, index.reshape(-1)])])


def check_index_fits(index: Tensor, x: Tensor, except_dim: int | None = None) -> None:
    """The rule of `gather` and `scatter`: the index has the rank of `x` and is no larger."""
    sizes = enumerate(zip(index.shape, x.shape, strict=False))
    if index.ndim != x.ndim or any(need > have for d, (need, have) in sizes if d != except_dim):
        raise ExecutionError(
            f"an index of shape {list(index.shape)} does not fit a tensor of shape {list(x.shape)}"
        )


def coordinates(x: Tensor, dim: int, index: Tensor) -> tuple[Tensor, ...]:
    """For each dimension of `x`, where each element of `index` points."""
    check_index_fits(index, x, dim)
    check_index_range(index, dim, x.shape[dim])
    grid = np.indices(index.shape, sparse=True)
    return (*grid[:dim], index, *grid[dim + 1 :])


@op(
    "aten::gather(Tensor self, int dim, Tensor index, *, bool sparse_grad=False) -> Tensor",
    out=True,
)
def gather(x: Tensor, dim: int, index: Tensor, sparse_grad: bool = False) -> Tensor:
    dim = wrap_dim(dim, x.ndim)
    if not index.size:
        return np.empty(index.shape, x.dtype)
    source = np.atleast_1d(x)
    return contiguous(source[coordinates(source, dim, np.atleast_1d(index))]).reshape(index.shape)


@op("aten::take(Tensor self, Tensor index) -> Tensor", out=True)
def take(x: Tensor, index: Tensor) -> Tensor:
    require(index.dtype == INT64, "take(): Expected a long tensor for index")
    return np.asarray(x.take(index))


@op("aten::take_along_dim(Tensor self, Tensor indices, int? dim=None) -> Tensor", out=True)
def take_along_dim(x: Tensor, indices: Tensor, dim: int | None) -> Tensor:
    require(indices.dtype == INT64, "take_along_dim(): dtype of indices should be Long")
    if dim is None:
        return gather(x.reshape(-1), 0, indices.reshape(-1))
    require(x.ndim == indices.ndim, "input and indices should have the same number of dimensions")
    dim = wrap_dim(dim, x.ndim)
    others = [size for at, size in enumerate(x.shape) if at != dim and indices.shape[at] == 1]
    check_allocation((indices.size, math.prod(others)), x.dtype)
    return np.take_along_axis(x, indices, dim)


def check_mask(mask: Tensor) -> None:
    if mask.dtype != BOOL:
        raise ExecutionError(f"expected a bool mask, but got {mask.dtype}")


@op("aten::masked_select(Tensor self, Tensor mask) -> Tensor", effects=_DATA_DEPENDENT, out=True)
def masked_select(x: Tensor, mask: Tensor) -> Tensor:
    check_mask(mask)
    x, mask = np.broadcast_arrays(x, mask)
    check_allocation(x.shape, x.dtype)
    selected: Tensor = x[mask]
    return selected


@op(
    "aten::nonzero(Tensor self) -> Tensor",
    "aten::argwhere(Tensor self) -> Tensor",
    effects=_DATA_DEPENDENT,
    layout=None,
)
def nonzero(x: Tensor) -> Tensor:
    return np.argwhere(x)  # column-major, as torch's is


@op(
    "aten::nonzero_numpy(Tensor self) -> Tensor[]",
    "aten::where(Tensor condition) -> Tensor[]",
    effects=_DATA_DEPENDENT,
)
def nonzero_by_dimension(x: Tensor) -> list[Tensor]:
    return [positions.copy() for positions in np.atleast_1d(x).nonzero()]


@op("aten::nonzero_static(Tensor self, *, int size, int fill_value=-1) -> Tensor")
def nonzero_static(x: Tensor, size: int, fill_value: int) -> Tensor:
    check_allocation((size, x.ndim), INT64)
    result = np.full((size, x.ndim), fill_value, INT64)
    found = nonzero(x)[:size]
    result[: len(found)] = found
    return result
