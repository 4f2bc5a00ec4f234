"""Reductions of exponentials, shifted by their maximum so that none overflows."""

from typing import Any

import numpy as np

from ...errors import ExecutionError
from ...ir.dtypes import Tensor
from ..checks import widened
from ..promotion import floating
from ..registry import op
from .axes import Axes, Dims, as_requested, axes_of
from .operands import FLOATS, cast
from .sums import accurate_sum


def _peak(values: Tensor, axes: Axes) -> Any:
    return np.maximum.reduce(values, axes, keepdims=True, initial=-np.inf)


def _shifted(tensor: Tensor, axes: Axes) -> Tensor:
    FLOATS.admit(tensor.dtype)
    values = widened(tensor)
    return np.asarray(np.subtract(values, _peak(values, axes), order="C"))


def _schemas(name: str) -> list[str]:
    return [
        f"aten::{name}.int(Tensor self, int dim, int? dtype=None) -> Tensor",
        f"aten::special_{name}(Tensor self, int dim, int? dtype=None) -> Tensor",
    ]


@op(*_schemas("softmax"), out=True)
def softmax(tensor: Tensor, dim: int, dtype: int | None) -> Tensor:
    tensor, axes = as_requested(tensor, dtype), axes_of(tensor, dim)
    weights = _shifted(tensor, axes)
    np.exp(weights, weights)
    weights /= accurate_sum(weights, axes, True)
    return cast(weights, tensor.dtype)


@op(*_schemas("log_softmax"), out=True)
def log_softmax(tensor: Tensor, dim: int, dtype: int | None) -> Tensor:
    tensor, axes = as_requested(tensor, dtype), axes_of(tensor, dim)
    scores = _shifted(tensor, axes)
    scores -= np.log(accurate_sum(np.exp(scores), axes, True))
    return cast(scores, tensor.dtype)


def _internal_form(name: str, kernel: Any) -> None:
    @op(f"aten::_{name}(Tensor self, int dim, bool half_to_float) -> Tensor")
    def internal(tensor: Tensor, dim: int, half_to_float: bool) -> Any:
        if half_to_float:
            raise ExecutionError(f"{name} with half to float conversion is not supported on CPU")
        return kernel(tensor, dim, None)


_internal_form("softmax", softmax)
_internal_form("log_softmax", log_softmax)


@op("aten::_safe_softmax(Tensor self, int dim, int? dtype=None) -> Tensor")
def safe_softmax(tensor: Tensor, dim: int, dtype: int | None) -> Tensor:
    """Zeros, not NaN, for a row that is masked throughout."""
    weights = softmax(tensor, dim, dtype)
    is_masked = (widened(tensor) == -np.inf).all(axes_of(tensor, dim), keepdims=True)
    return np.where(is_masked, np.zeros((), weights.dtype), weights)


@op(
    "aten::logsumexp(Tensor self, int[1] dim, bool keepdim=False) -> Tensor",
    "aten::special_logsumexp(Tensor self, int[1] dim, bool keepdim=False) -> Tensor",
    out=True,
)
def log_sum_exp(tensor: Tensor, dims: Dims, keepdim: bool) -> Tensor:
    dtype, axes = floating(tensor.dtype), axes_of(tensor, dims)
    values = widened(cast(tensor, dtype))
    peak = _peak(values.real, axes)
    peak = np.where(np.isinf(peak), 0, peak)
    total = accurate_sum(np.exp(values - peak), axes, keepdim)
    return cast(np.log(total) + peak.reshape(total.shape), dtype)
