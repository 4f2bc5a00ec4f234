"""Vector norms."""

from typing import Any

import numpy as np

from ...errors import ExecutionError
from ...ir.dtypes import Tensor
from ..checks import widened, wrap_dim
from ..dispatch import Aten
from ..registry import composite, op
from .arithmetic import subtract
from .axes import Axes, Dims, as_requested, axes_of, count_along
from .operands import INEXACT, cast
from .sums import accurate_sum


def _norm(magnitudes: Tensor, order: float, axes: Axes, keepdim: bool) -> Any:
    if order == 2:
        return np.sqrt(accurate_sum(magnitudes * magnitudes, axes, keepdim))
    if order == np.inf:
        return magnitudes.max(axes, keepdims=keepdim, initial=0)
    if order == -np.inf:
        return magnitudes.min(axes, keepdims=keepdim, initial=np.inf)
    if order == 0:
        return (magnitudes != 0).sum(axes, keepdims=keepdim)
    return accurate_sum(magnitudes**order, axes, keepdim) ** (1 / order)


@op(
    "aten::norm.Scalar(Tensor self, Scalar p=2) -> Tensor",
    "aten::norm.ScalarOpt_dim(Tensor self, Scalar? p, int[1] dim, bool keepdim=False) -> Tensor",
    "aten::norm.ScalarOpt_dim_dtype(Tensor self, Scalar? p, int[1] dim, bool keepdim, *,"
    " int dtype) -> Tensor",
    out=True,
)
def norm(
    tensor: Tensor,
    order: float | None,
    dims: Dims = None,
    keepdim: bool = False,
    dtype: int | None = None,
) -> Tensor:
    INEXACT.admit(tensor.dtype)
    tensor = as_requested(tensor, dtype)
    result = _norm(
        abs(widened(tensor)), 2 if order is None else order, axes_of(tensor, dims), keepdim
    )
    return cast(result, tensor.real.dtype)


@op("aten::norm.ScalarOpt_dtype(Tensor self, Scalar? p, *, int dtype) -> Tensor")
def norm_as(tensor: Tensor, order: float | None, dtype: int) -> Tensor:
    return norm(tensor, order, dtype=dtype)


@op(
    "aten::linalg_vector_norm(Tensor self, Scalar ord=2, int[1]? dim=None, bool keepdim=False, *,"
    " int? dtype=None) -> Tensor",
    out=True,
)
def vector_norm(
    tensor: Tensor, order: float, dims: Dims, keepdim: bool, dtype: int | None
) -> Tensor:
    if (order < 0 or order == np.inf) and count_along(tensor, axes_of(tensor, dims)) == 0:
        raise ExecutionError(f"the {order} norm of an empty dimension has no value")
    return norm(tensor, order, dims, keepdim, dtype)


@composite("aten::frobenius_norm.dim(Tensor self, int[1] dim, bool keepdim=False) -> Tensor")
def frobenius_norm(aten: Aten, tensor: Tensor, dims: list[int], keepdim: bool) -> Any:
    return aten.linalg_vector_norm(tensor, 2, dims, keepdim)


@op("aten::dist(Tensor self, Tensor other, Scalar p=2) -> Tensor")
def distance(left: Tensor, right: Tensor, order: float) -> Tensor:
    return norm(subtract(left, right), order)


@op(
    "aten::renorm(Tensor self, Scalar p, int dim, Scalar maxnorm) -> Tensor", inplace=True, out=True
)
def renorm(tensor: Tensor, order: float, dim: int, limit: float) -> Tensor:
    if order <= 0 or limit < 0 or tensor.ndim < 2:
        raise ExecutionError("renorm needs p > 0, maxnorm >= 0 and at least 2 dimensions")
    kept = wrap_dim(dim, tensor.ndim)
    values = widened(tensor)
    norms = norm(values, order, [axis for axis in range(tensor.ndim) if axis != kept], True)
    return cast(values * np.where(norms > limit, limit / (norms + 1e-7), 1), tensor.dtype)
