"""Reductions that accumulate: sums, means, products, variances and counts."""

from typing import Any

import numpy as np

from ...errors import ExecutionError
from ...ir.dtypes import (
    BOOL,
    COMPLEX64,
    COMPLEX128,
    FLOAT32,
    FLOAT64,
    INT64,
    UINT8,
    DType,
    Tensor,
    dtype_of_code,
    is_integral,
)
from ...ir.operators import Effects
from ..checks import widened
from ..registry import op
from .axes import Axes, Dims, as_requested, axes_of, count_along
from .operands import INEXACT, Formula, cast

_SHORT_SUM = 128  # terms that float32 can add one after another without visible drift
_DOUBLED = {FLOAT32: FLOAT64, COMPLEX64: COMPLEX128}
_add_along: Formula = np.add.reduce  # quicker to call than `sum`
_OVER_DIMS = "bool keepdim=False, *, int? dtype=None) -> Tensor"


def doubled(dtype: DType) -> DType:
    return _DOUBLED.get(dtype, dtype)


def accurate_sum(values: Tensor, axes: Axes, keepdim: bool = False) -> Any:
    """NumPy adds pairwise only along the innermost axis, so other long sums go through float64."""
    count, dtype = count_along(values, axes), values.dtype
    if count <= _SHORT_SUM or (values.flags.c_contiguous and min(axes) + len(axes) == values.ndim):
        return _add_along(values, axes, dtype, keepdims=keepdim)
    return _add_along(values, axes, doubled(dtype), keepdims=keepdim).astype(dtype)


def as_accumulated(tensor: Tensor, dtype_code: int | None) -> Tensor:
    """Unless a dtype is asked for, integers accumulate as int64."""
    if dtype_code is None:
        return cast(tensor, INT64) if is_integral(tensor.dtype) else tensor
    return cast(tensor, dtype_of_code(dtype_code))


@op(f"aten::sum.dim_IntList(Tensor self, int[1]? dim, {_OVER_DIMS}", out=True)
def sum_over(tensor: Tensor, dims: Dims, keepdim: bool, dtype: int | None) -> Tensor:
    tensor = as_accumulated(tensor, dtype)
    return cast(accurate_sum(widened(tensor), axes_of(tensor, dims), keepdim), tensor.dtype)


@op("aten::sum(Tensor self, *, int? dtype=None) -> Tensor")
def sum_all(tensor: Tensor, dtype: int | None) -> Tensor:
    return sum_over(tensor, None, False, dtype)


@op("aten::mean(Tensor self, *, int? dtype=None) -> Tensor")
def mean_all(tensor: Tensor, dtype: int | None) -> Tensor:
    return mean_over(tensor, None, False, dtype)


@op(f"aten::mean.dim(Tensor self, int[1]? dim, {_OVER_DIMS}", out=True)
def mean_over(tensor: Tensor, dims: Dims, keepdim: bool, dtype: int | None) -> Tensor:
    tensor = as_requested(tensor, dtype)
    if is_integral(tensor.dtype):
        raise ExecutionError(f"mean() needs a floating point or complex dtype, not {tensor.dtype}")
    axes = axes_of(tensor, dims)
    total = accurate_sum(widened(tensor), axes, keepdim)
    return cast(total / count_along(tensor, axes), tensor.dtype)


@op(f"aten::nansum(Tensor self, int[1]? dim=None, {_OVER_DIMS}", out=True)
def nan_sum(tensor: Tensor, dims: Dims, keepdim: bool, dtype: int | None) -> Tensor:
    known = np.where(np.isnan(tensor), np.zeros((), tensor.dtype), tensor)
    return sum_over(known, dims, keepdim, dtype)


@op(f"aten::nanmean(Tensor self, int[1]? dim=None, {_OVER_DIMS}", out=True)
def nan_mean(tensor: Tensor, dims: Dims, keepdim: bool, dtype: int | None) -> Tensor:
    INEXACT.admit(tensor.dtype)
    total = nan_sum(tensor, dims, keepdim, dtype)
    return cast(total / sum_over(np.asarray(~np.isnan(tensor)), dims, keepdim, None), total.dtype)


@op(f"aten::prod.dim_int(Tensor self, int dim, {_OVER_DIMS}", out=True)
def product_over(tensor: Tensor, dim: int | None, keepdim: bool, dtype: int | None) -> Tensor:
    tensor = as_accumulated(tensor, dtype)
    return cast(widened(tensor).prod(axes_of(tensor, dim), keepdims=keepdim), tensor.dtype)


@op("aten::prod(Tensor self, *, int? dtype=None) -> Tensor")
def product_all(tensor: Tensor, dtype: int | None) -> Tensor:
    return product_over(tensor, None, False, dtype)


@op(
    "aten::count_nonzero.dim_IntList(Tensor self, int[] dim) -> Tensor",
    "aten::count_nonzero(Tensor self, int? dim=None) -> Tensor",
)
def count_nonzero(tensor: Tensor, dims: Dims) -> Tensor:
    return sum_over(cast(tensor, BOOL), dims, False, None)


def _logical_reduction(name: str, combine: np.ufunc) -> None:
    @op(
        f"aten::{name}(Tensor self) -> Tensor",
        f"aten::{name}.dim(Tensor self, int dim, bool keepdim=False) -> Tensor",
        f"aten::{name}.dims(Tensor self, int[]? dim=None, bool keepdim=False) -> Tensor",
        out=True,
    )
    def kernel(tensor: Tensor, dims: Dims = None, keepdim: bool = False) -> Tensor:
        axes = () if dims == [] else axes_of(tensor, dims)
        result = combine.reduce(cast(tensor, BOOL), axes, keepdims=keepdim)
        return cast(result, UINT8 if tensor.dtype == UINT8 else BOOL)


_logical_reduction("all", np.logical_and)
_logical_reduction("any", np.logical_or)


def _variance_and_mean(
    tensor: Tensor, dims: Dims, correction: float | None, keepdim: bool
) -> tuple[Any, Any]:
    INEXACT.admit(tensor.dtype)
    values, axes = widened(tensor), axes_of(tensor, dims)
    values = cast(values, doubled(values.dtype))
    count = count_along(tensor, axes)
    mean = values.sum(axes, keepdims=True) / count
    squares = np.square(abs(values - mean)).sum(axes, keepdims=keepdim)
    variance = squares / max(0, count - (1 if correction is None else correction))
    return variance, mean.reshape(variance.shape)


def _spread(name: str, *, takes_root: bool, with_mean: bool) -> None:
    results = "(Tensor, Tensor)" if with_mean else "Tensor"

    def kernel(tensor: Tensor, dims: Dims, correction: float | None, keepdim: bool) -> Any:
        variance, mean = _variance_and_mean(tensor, dims, correction, keepdim)
        spread = cast(np.sqrt(variance) if takes_root else variance, tensor.real.dtype)
        return (spread, cast(mean, tensor.dtype)) if with_mean else spread

    @op(f"aten::{name}(Tensor self, bool unbiased=True) -> {results}")
    def of_everything(tensor: Tensor, unbiased: bool) -> Any:
        return kernel(tensor, None, unbiased, False)

    op(
        f"aten::{name}.dim(Tensor self, int[1]? dim, bool unbiased=True, bool keepdim=False)"
        f" -> {results}",
        f"aten::{name}.correction(Tensor self, int[1]? dim=None, *, Scalar? correction=None,"
        f" bool keepdim=False) -> {results}",
        out=not with_mean,
    )(kernel)


_spread("var", takes_root=False, with_mean=False)
_spread("std", takes_root=True, with_mean=False)
_spread("var_mean", takes_root=False, with_mean=True)
_spread("std_mean", takes_root=True, with_mean=True)


@op("aten::sum_to_size(Tensor self, int[] size) -> Tensor", effects=Effects(aliases=("self",)))
def sum_to_size(tensor: Tensor, size: list[int]) -> Tensor:
    if np.broadcast_shapes(tensor.shape, size) != tensor.shape:
        raise ExecutionError(f"size {size} is not expandable to size {list(tensor.shape)}")
    padded = [0] * (tensor.ndim - len(size)) + size
    dims = [d for d, n in enumerate(padded) if d < tensor.ndim - len(size) or n != tensor.shape[d]]
    if size and not dims:
        return tensor
    return np.asarray(sum_over(tensor, dims, True, None), order="C").reshape(size)
