"""Reductions to the largest or smallest element. A NaN beats every number."""

from collections.abc import Callable
from typing import Any

import numpy as np

from ...errors import ExecutionError
from ...ir.dtypes import Tensor
from ..checks import widened
from ..registry import op
from .axes import Axes, Dims, axes_of, count_along
from .operands import ORDERED, REALS, cast


def _occupied_axes(tensor: Tensor, dims: Dims) -> Axes:
    ORDERED.admit(tensor.dtype)
    axes = axes_of(tensor, dims)
    if tensor.size == 0 and count_along(tensor, axes) == 0:
        raise ExecutionError("Expected the reduction dim to have non-zero size")
    return axes


def _define(name: str, combine: np.ufunc, locate: Callable[..., Any]) -> Callable[..., Tensor]:
    @op(f"aten::a{name}(Tensor self, int[1] dim=[], bool keepdim=False) -> Tensor", out=True)
    @op(f"aten::{name}(Tensor self) -> Tensor")
    def value(tensor: Tensor, dims: Dims = None, keepdim: bool = False) -> Tensor:
        axes = _occupied_axes(tensor, dims)
        return cast(combine.reduce(widened(tensor), axes, keepdims=keepdim), tensor.dtype)

    def position(tensor: Tensor, dim: int | None, keepdim: bool) -> Tensor:
        axes = _occupied_axes(tensor, dim)
        axis = axes[0] if len(axes) == 1 else None
        return np.asarray(locate(widened(tensor), axis, keepdims=keepdim))

    @op(f"aten::arg{name}(Tensor self, int? dim=None, bool keepdim=False) -> Tensor", out=True)
    def position_of_number(tensor: Tensor, dim: int | None, keepdim: bool) -> Tensor:
        REALS.admit(tensor.dtype)
        return position(tensor, dim, keepdim)

    @op(
        f"aten::{name}.dim(Tensor self, int dim, bool keepdim=False)"
        " -> (Tensor values, Tensor indices)",
        out=(name, "max_values" if name == "max" else "min_indices"),
    )
    def value_and_position(tensor: Tensor, dim: int, keepdim: bool) -> tuple[Tensor, Tensor]:
        return value(tensor, dim, keepdim), position(tensor, dim, keepdim)

    return value


largest = _define("max", np.maximum, np.ndarray.argmax)
smallest = _define("min", np.minimum, np.ndarray.argmin)


@op(
    "aten::aminmax(Tensor self, *, int? dim=None, bool keepdim=False) -> (Tensor min, Tensor max)",
    "aten::_aminmax(Tensor self) -> (Tensor, Tensor)",
    "aten::_aminmax.dim(Tensor self, int dim, bool keepdim=False) -> (Tensor, Tensor)",
)
def both_extremes(tensor: Tensor, *options: Any) -> tuple[Tensor, Tensor]:
    return smallest(tensor, *options), largest(tensor, *options)
