"""Covariance, and reductions over segments."""

import math

import numpy as np

from ...errors import ExecutionError
from ...ir.dtypes import INT64, Tensor, is_floating
from ..checks import check_allocation, widened, wrap_dim
from ..promotion import result_type
from ..registry import op
from .operands import FLOATS, NUMBERS, cast

_SEGMENT_REDUCTIONS: dict[str, tuple[np.ufunc, float]] = {
    "sum": (np.add, 0),
    "mean": (np.add, 0),
    "prod": (np.multiply, 1),
    "max": (np.maximum, -np.inf),
    "min": (np.minimum, np.inf),
}


def _weights(given: Tensor | None, count: int, *, floats: bool) -> Tensor:
    if given is None:
        return np.ones(count)
    if given.size != count or given.ndim > 1 or is_floating(given.dtype) != floats:
        raise ExecutionError("cov(): expected one weight of the right dtype for each observation")
    if (given < 0).any():
        raise ExecutionError("cov(): weights cannot be negative")
    return given.astype(float).ravel()


@op(
    "aten::cov(Tensor self, *, int correction=1, Tensor? fweights=None, Tensor? aweights=None)"
    " -> Tensor"
)
def covariance(
    tensor: Tensor, correction: int, frequencies: Tensor | None, importances: Tensor | None
) -> Tensor:
    if tensor.ndim > 2:
        raise ExecutionError(f"expected at most two dimensions, but got {tensor.ndim}")
    rows = np.atleast_2d(widened(tensor))
    importance = _weights(importances, rows.shape[1], floats=True)
    weights = _weights(frequencies, rows.shape[1], floats=False) * importance
    total = weights.sum()
    if total == 0 and weights.size:
        raise ExecutionError("cov(): weights sum to zero, can't be normalized")
    centered = rows - (rows * weights).sum(1, keepdims=True) / total
    freedom = total - correction * (weights @ importance) / total if weights.size else -correction
    check_allocation([len(rows)] * 2, centered.dtype)
    result = centered @ (centered * weights).conj().T / max(freedom, 0)
    NUMBERS.admit(tensor.dtype)
    dtype = result_type(np.atleast_1d(tensor), 0.0 if importances is None else importances)
    return cast(result, dtype).squeeze()


@op("aten::corrcoef(Tensor self) -> Tensor")
def correlation(tensor: Tensor) -> Tensor:
    matrix = covariance(tensor, 1, None, None)
    values = widened(matrix)
    if matrix.ndim == 0:
        return cast(values / values, matrix.dtype)
    deviations = np.sqrt(values.diagonal().real)
    ratios = values / deviations[:, None] / deviations
    parts = ratios.view(ratios.real.dtype)
    return cast(parts.clip(-1, 1).view(ratios.dtype), matrix.dtype)


def _segment_bounds(lengths: Tensor | None, offsets: Tensor | None, size: int) -> Tensor:
    """For each row of segments, where each begins, and where the last ends."""
    if offsets is None:
        if lengths is None:
            raise ExecutionError("segment_reduce(): Either lengths or offsets must be defined.")
        offsets = np.insert(lengths.cumsum(-1), 0, 0, axis=-1)
    if (np.diff(offsets) < 0).any() or (offsets < 0).any() or (offsets > size).any():
        raise ExecutionError("segment_reduce(): the segments must lie in order within the data")
    return cast(offsets, INT64).reshape(-1, offsets.shape[-1])


@op(
    "aten::segment_reduce(Tensor data, str reduce, *, Tensor? lengths=None, Tensor? indices=None,"
    " Tensor? offsets=None, int axis=0, bool unsafe=False, Scalar? initial=None) -> Tensor"
)
def segment_reduce(
    data: Tensor,
    reduction: str,
    lengths: Tensor | None,
    indices: Tensor | None,
    offsets: Tensor | None,
    dim: int,
    unsafe: bool,
    initial: float | None,
) -> Tensor:
    FLOATS.admit(data.dtype)
    if reduction not in _SEGMENT_REDUCTIONS:
        raise ExecutionError(f"segment_reduce(): unknown reduction '{reduction}'")
    combine, identity = _SEGMENT_REDUCTIONS[reduction]
    axis = wrap_dim(dim, data.ndim)
    outer, size, inner = data.shape[:axis], data.shape[axis], data.shape[axis + 1 :]
    bounds = _segment_bounds(lengths, offsets, size)
    counts = np.diff(bounds).reshape(-1, 1)
    starts = bounds[:, :-1] + size * np.arange(math.prod(outer))[:, None]

    # `reduceat` reduces between consecutive edges: the gaps are dropped, and a last row ends it.
    rows = widened(data).reshape(math.prod(outer) * size, math.prod(inner))
    edges = np.hstack([starts.reshape(-1, 1), starts.reshape(-1, 1) + counts]).ravel()
    reduced = combine.reduceat(np.pad(rows, [(0, 1), (0, 0)]), edges)[::2]
    result = combine(np.where(counts, reduced, identity), identity if initial is None else initial)
    if reduction == "mean":
        result = result / (counts if initial is None else np.maximum(counts, 1))
    return cast(result, data.dtype).reshape(*outer, bounds.shape[1] - 1, *inner)
