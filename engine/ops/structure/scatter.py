"""Operators that write to the elements which an index tensor, a mask or a slice picks."""

from collections.abc import Callable
from typing import Any

import numpy as np

from ...errors import ExecutionError
from ...ir.dtypes import BOOL, INT64, DType, Scalar, Tensor, is_integral
from ..checks import check_allocation, check_same_dtype, require, wrap_dim
from ..layouts import like_first
from ..registry import check_writable, op
from .indexing import (
    Indices,
    check_index_fits,
    check_index_range,
    check_mask,
    clamped,
    coordinates,
    subscripts,
)
from .slices import select, slice_
from .strided import as_strided, diagonal

_REDUCERS: dict[str, np.ufunc] = {
    "sum": np.add,
    "mean": np.add,
    "prod": np.multiply,
    "amax": np.maximum,
    "amin": np.minimum,
}
_OLD_REDUCTION_NAMES = {"add": "sum", "multiply": "prod", "max": "amax", "min": "amin"}
_PUT_ARGUMENTS = "Tensor?[] indices, Tensor values, bool accumulate=False"


def _as_element(value: Scalar | Tensor, dtype: DType) -> Tensor:
    return np.asarray(value).astype(dtype)


# Not derived from the pure form, which would copy the whole tensor for every `x[i] = y`.
@op(
    f"aten::index_put_(Tensor(a!) self, {_PUT_ARGUMENTS}) -> Tensor(a!)",
    f"aten::_index_put_impl_(Tensor(a!) self, {_PUT_ARGUMENTS}, bool unsafe=False) -> Tensor(a!)",
)
def index_put_(
    x: Tensor, indices: Indices, values: Tensor, accumulate: bool, unsafe: bool = False
) -> Tensor:
    check_writable(x)
    key = subscripts(indices)
    is_mask = [part.dtype == BOOL for part in key if isinstance(part, np.ndarray)]
    if is_mask == [True] and values.size == 1 and not accumulate:
        values = _as_element(values.reshape(()), x.dtype)  # torch treats this as `masked_fill_`
    check_same_dtype(x, values)
    if accumulate:
        np.add.at(x, key, values)
    else:
        x[key] = values
    return x


@op(
    f"aten::index_put(Tensor self, {_PUT_ARGUMENTS}) -> Tensor",
    f"aten::_unsafe_index_put(Tensor self, {_PUT_ARGUMENTS}) -> Tensor",
    layout=like_first,
)
def index_put(x: Tensor, indices: Indices, values: Tensor, accumulate: bool) -> Tensor:
    return index_put_(x.copy(order="K"), indices, values, accumulate)


@op(
    "aten::_unsafe_masked_index_put_accumulate(Tensor self, Tensor mask, Tensor?[] indices, "
    "Tensor values) -> Tensor",
    layout=like_first,
)
def masked_index_add(x: Tensor, mask: Tensor, indices: Indices, values: Tensor) -> Tensor:
    if not x.size:
        return x.copy()
    kept = np.where(mask, values, _as_element(0, values.dtype))
    return index_put(x, clamped(x, indices), kept, accumulate=True)


def _neutral_element(reduce: str, dtype: DType) -> Scalar:
    if reduce not in ("amax", "amin"):
        return int(reduce == "prod")
    if dtype == BOOL:
        return reduce == "amin"
    if is_integral(dtype):
        limits = np.iinfo(dtype)
        return int(limits.max if reduce == "amin" else limits.min)
    return np.inf if reduce == "amin" else -np.inf


def _reduce_into(
    flat: Tensor, offsets: Tensor, values: Tensor, reduce: str, include_self: bool
) -> None:
    reduce = _OLD_REDUCTION_NAMES.get(reduce, reduce)
    require(reduce in _REDUCERS, f"reduce must be one of {', '.join(_REDUCERS)}, not {reduce}")
    if not include_self:
        flat[offsets] = _neutral_element(reduce, flat.dtype)
    _REDUCERS[reduce].at(flat, offsets, values)
    if reduce == "mean":
        counts = np.maximum(np.bincount(offsets, minlength=flat.size) + include_self, 1)
        flat[...] = flat // counts if is_integral(flat.dtype) else flat / counts


@op(
    "aten::scatter.src(Tensor self, int dim, Tensor index, Tensor src) -> Tensor",
    "aten::scatter.reduce(Tensor self, int dim, Tensor index, Tensor src, *, str reduce) -> Tensor",
    "aten::scatter_reduce.two(Tensor self, int dim, Tensor index, Tensor src, str reduce, *, "
    "bool include_self=True) -> Tensor",
    inplace=True,
    out=True,
)
def scatter(
    x: Tensor,
    dim: int,
    index: Tensor,
    src: Tensor,
    reduce: str | None = None,
    include_self: bool = True,
) -> Tensor:
    check_same_dtype(x, src)
    dim, result = wrap_dim(dim, x.ndim), x.copy()
    if not index.size:
        return result
    target, index, src = np.atleast_1d(result, index, src)
    check_index_fits(index, src)
    # `ufunc.at` is many times quicker on one flat index than on an index for each dimension.
    offsets = np.ravel_multi_index(coordinates(target, dim, index), target.shape).reshape(-1)
    values = src[tuple(map(slice, index.shape))].reshape(-1)
    if reduce is None:
        target.reshape(-1)[offsets] = values
    else:
        _reduce_into(target.reshape(-1), offsets, values, reduce, include_self)
    return result


@op(
    "aten::scatter.value(Tensor self, int dim, Tensor index, Scalar value) -> Tensor",
    "aten::scatter.value_reduce(Tensor self, int dim, Tensor index, Scalar value, *, str reduce)"
    " -> Tensor",
    inplace=True,
    out=True,
)
def scatter_value(
    x: Tensor, dim: int, index: Tensor, value: Scalar, reduce: str | None = None
) -> Tensor:
    return scatter(x, dim, index, np.broadcast_to(_as_element(value, x.dtype), index.shape), reduce)


@op(
    "aten::scatter_add(Tensor self, int dim, Tensor index, Tensor src) -> Tensor",
    inplace=True,
    out=True,
)
def scatter_add(x: Tensor, dim: int, index: Tensor, src: Tensor) -> Tensor:
    return scatter(x, dim, index, src, "sum")


@op(
    "aten::index_copy(Tensor self, int dim, Tensor index, Tensor source) -> Tensor",
    "aten::index_reduce(Tensor self, int dim, Tensor index, Tensor source, str reduce, *, "
    "bool include_self=True) -> Tensor",
    inplace=True,
    out=True,
)
def scatter_slices(
    x: Tensor,
    dim: int,
    index: Tensor,
    source: Tensor,
    reduce: str | None = None,
    include_self: bool = True,
) -> Tensor:
    require(index.ndim <= 1, "Index is supposed to be a vector")
    dim, source, shape = wrap_dim(dim, x.ndim), np.atleast_1d(source), list(x.shape or (1,))
    shape[dim] = index.size
    if list(source.shape) != shape:
        raise ExecutionError(f"expected a source of shape {shape}, but got {list(source.shape)}")
    along_dim = index.reshape(index.size, *[1] * (len(shape) - dim - 1))
    return scatter(x, dim, np.broadcast_to(along_dim, shape), source, reduce, include_self)


@op(
    "aten::index_add(Tensor self, int dim, Tensor index, Tensor source, *, Scalar alpha=1)"
    " -> Tensor",
    inplace=True,
    out=True,
)
def index_add(x: Tensor, dim: int, index: Tensor, source: Tensor, alpha: Scalar) -> Tensor:
    scaled = source if alpha == 1 else source * _as_element(alpha, source.dtype)
    return scatter_slices(x, dim, index, scaled, "sum")


@op(
    "aten::index_fill.int_Tensor(Tensor self, int dim, Tensor index, Tensor value) -> Tensor",
    "aten::index_fill.int_Scalar(Tensor self, int dim, Tensor index, Scalar value) -> Tensor",
    inplace=True,
    layout=like_first,
)
def index_fill(x: Tensor, dim: int, index: Tensor, value: Scalar | Tensor) -> Tensor:
    require(index.ndim <= 1, "Index has to be a vector/scalar")
    require(np.ndim(value) == 0, "index_fill only supports a 0-dimensional value tensor")
    dim, result = wrap_dim(dim, x.ndim), x.copy(order="K")
    target = np.atleast_1d(result)
    check_index_range(index, dim, target.shape[dim], lowest=-target.shape[dim])
    target[subscripts([*[None] * dim, index])] = _as_element(value, x.dtype)
    return result


@op(
    "aten::put(Tensor self, Tensor index, Tensor source, bool accumulate=False) -> Tensor",
    inplace=True,
    layout=like_first,
)
def put(x: Tensor, index: Tensor, source: Tensor, accumulate: bool) -> Tensor:
    require(index.dtype == INT64, "put_(): Expected a long tensor for index")
    require(index.size == source.size, "put_(): source and index differ in number of elements")
    result = x.copy()
    index_put_(result.reshape(-1), [index.reshape(-1)], source.reshape(-1), accumulate)
    return result


@op("aten::masked_scatter(Tensor self, Tensor mask, Tensor source) -> Tensor", inplace=True)
def masked_scatter(x: Tensor, mask: Tensor, source: Tensor) -> Tensor:
    check_mask(mask)
    check_same_dtype(x, source)
    x, mask = np.broadcast_arrays(x, mask)
    check_allocation(x.shape, x.dtype)
    result, count = x.copy(), np.count_nonzero(mask)
    require(count <= source.size, "Number of elements of source < number of ones in mask")
    result[mask] = source.reshape(-1)[:count]
    return result


def _define_view_scatter(name: str, view: Callable[..., Tensor], arguments: str) -> None:
    @op(f"aten::{name}_scatter(Tensor self, Tensor src, {arguments}) -> Tensor", layout=like_first)
    def with_view_replaced(x: Tensor, src: Tensor, *args: Any) -> Tensor:
        result = x.copy()
        part = view(result, *args)
        if part.shape != src.shape:
            raise ExecutionError(f"expected src of shape {list(part.shape)}, got {list(src.shape)}")
        part[...] = src
        return result


_define_view_scatter("select", select, "int dim, int index")
_define_view_scatter("slice", slice_, "int dim=0, int? start=None, int? end=None, int step=1")
_define_view_scatter("diagonal", diagonal, "int offset=0, int dim1=0, int dim2=1")
_define_view_scatter("as_strided", as_strided, "int[] size, int[] stride, int? storage_offset=None")
