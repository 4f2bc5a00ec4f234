"""Finite differences, and integration by the trapezoid rule."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from ...errors import ExecutionError
from ...ir.dtypes import BOOL, Tensor
from ..checks import widened, wrap_dim
from ..dispatch import Aten
from ..layouts import like_first
from ..promotion import floating, result_type
from ..registry import composite, op
from .axes import Dims, axes_of
from .operands import NUMBERS, cast


def _neighbours(aten: Aten, tensor: Tensor, dim: int) -> tuple[Any, Any]:
    return aten.slice(tensor, dim, 0, -1), aten.slice(tensor, dim, 1)


@composite(
    "aten::diff(Tensor self, int n=1, int dim=-1, Tensor? prepend=None, Tensor? append=None)"
    " -> Tensor",
    out=True,
)
def diff(
    aten: Aten, tensor: Tensor, n: int, dim: int, prepend: Tensor | None, append: Tensor | None
) -> Any:
    if n < 0 or tensor.ndim == 0:
        raise ExecutionError("diff needs a non-negative order and at least one dimension")
    if n == 0:
        return aten.clone(tensor)
    result = aten.cat([part for part in (prepend, tensor, append) if part is not None], dim)
    for _ in range(n if n == 1 else min(n, result.shape[dim])):
        earlier, later = _neighbours(aten, result, dim)
        result = (aten.logical_xor if result.dtype == BOOL else aten.sub)(later, earlier)
    return result


def _doubled_areas(aten: Aten, heights: Tensor, points: Any, dim: int) -> Any:
    """`points` is a tensor of positions, or the distance between them."""
    NUMBERS.admit(heights.dtype)
    sums = aten.add(*_neighbours(aten, heights, dim))
    if isinstance(points, int | float):
        return aten.mul(sums, points)
    if points.ndim == 1:
        if points.shape[0] != heights.shape[dim]:
            raise ExecutionError("trapezoid: There must be one `x` value for each sample point")
        shape = [1] * heights.ndim
        shape[dim] = points.shape[0]
    else:
        shape = [1] * (heights.ndim - points.ndim) + list(points.shape)
    left, right = _neighbours(aten, aten.reshape(points, shape), wrap_dim(dim, heights.ndim))
    return aten.mul(sums, aten.sub(right, left))


def _trapezoid_schemas(name: str, step: str = "Scalar") -> tuple[str, str]:
    return (
        f"aten::{name}.x(Tensor y, Tensor x, *, int dim=-1) -> Tensor",
        f"aten::{name}.dx(Tensor y, *, {step} dx=1, int dim=-1) -> Tensor",
    )


@composite(*_trapezoid_schemas("trapezoid"), *_trapezoid_schemas("trapz", "float"))
def trapezoid(aten: Aten, heights: Tensor, points: Any, dim: int) -> Any:
    if heights.shape[dim] == 0:
        return aten.type_as(aten.sum(heights, [dim]), heights)
    areas = _doubled_areas(aten, heights, points, dim)
    return aten.div(aten.sum(areas, [wrap_dim(dim, heights.ndim)]), 2.0)


@composite(*_trapezoid_schemas("cumulative_trapezoid"))
def cumulative_trapezoid(aten: Aten, heights: Tensor, points: Any, dim: int) -> Any:
    areas = _doubled_areas(aten, heights, points, dim)
    return aten.div(aten.cumsum(areas, wrap_dim(dim, heights.ndim)), 2.0)


def _slope(tensor: Tensor, spacing: Any, axis: int, edge_order: Any) -> Tensor:
    dtype = floating(result_type(tensor, spacing))
    values = widened(cast(tensor, dtype))
    step: Any = cast(spacing, values.dtype)
    return cast(np.gradient(values, step, axis=axis, edge_order=edge_order), dtype)


@op(
    *(
        f"aten::gradient(Tensor self, *, {spacing}, {dim}, int edge_order=1) -> Tensor[]"
        for spacing, dim in (
            ("Scalar? spacing=None", "int? dim=None"),
            ("Scalar spacing", "int[] dim"),
            ("Scalar[] spacing", "int? dim=None"),
            ("Scalar[] spacing", "int[] dim"),
            ("Tensor[] spacing", "int? dim=None"),
            ("Tensor[] spacing", "int[] dim"),
        )
    ),
    layout=like_first,
)
def gradient(tensor: Tensor, spacing: Any, dims: Dims, edge_order: int) -> list[Tensor]:
    axes = () if dims == [] else axes_of(tensor, dims)
    if tensor.dtype.kind in "ub" or edge_order not in (1, 2):
        raise ExecutionError("gradient needs a signed dtype and an edge_order of 1 or 2")
    if not isinstance(spacing, Sequence):
        spacing = [1.0 if spacing is None else spacing] * len(axes)
    return [_slope(tensor, *pair, edge_order) for pair in zip(spacing, axes, strict=True)]


@op(
    "aten::gradient.array(Tensor self, *, int[] dim, int edge_order=1) -> Tensor[]",
    layout=like_first,
)
def gradient_at_unit_spacing(tensor: Tensor, dims: Dims, edge_order: int) -> list[Tensor]:
    return gradient(tensor, None, dims, edge_order)
