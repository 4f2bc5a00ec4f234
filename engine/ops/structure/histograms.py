"""Counting values into bins."""

import math
from collections.abc import Sequence
from functools import reduce

import numpy as np

from ...ir.dtypes import FLOAT32, FLOAT64, INT64, Tensor, code_of_dtype, is_floating
from ...ir.operators import Effects
from ..checks import check_allocation, check_min_rank, check_rank, check_same_dtype, require
from ..dispatch import aten
from ..registry import op
from .searching import bisect

_WEIGHTING = "Tensor? weight=None, bool density=False"


@op(
    "aten::bincount(Tensor self, Tensor? weights=None, int minlength=0) -> Tensor",
    effects=Effects(data_dependent_shape=True),
)
def bincount(x: Tensor, weights: Tensor | None, minlength: int) -> Tensor:
    is_valid = x.ndim == 1 and x.dtype.kind in "iu" and x.min(initial=0) >= 0
    require(is_valid, "bincount only supports 1-d non-negative integral inputs")
    check_allocation([max(minlength, int(x.max(initial=0)))], INT64)
    if weights is None or not x.size:
        return np.bincount(x, minlength=minlength)
    totals = np.bincount(x, weights.astype(FLOAT64), minlength)
    return totals.astype(FLOAT32 if weights.dtype == FLOAT32 else FLOAT64)


def _check_binning(x: Tensor, bins: int) -> None:
    require(is_floating(x.dtype), f"histograms are not implemented for {x.dtype}")
    require(bins > 0, f"bins must be > 0, but got {bins}")
    check_allocation([bins], FLOAT64)


def _outer_edges(x: Tensor, given: Sequence[float] | None, margin: float) -> tuple[float, float]:
    low, high = given or ((float(x.min()), float(x.max())) if x.size else (0.0, 1.0))
    require(math.isfinite(low) and math.isfinite(high), f"range [{low}, {high}] is not finite")
    require(low <= high, "max must be larger than min")
    return (low, high) if low < high else (low - margin, high + margin)


@op("aten::histc(Tensor self, int bins=100, Scalar min=0, Scalar max=0) -> Tensor", out=True)
def histc(x: Tensor, bins: int, lowest: float, highest: float) -> Tensor:
    _check_binning(x, bins)
    given = None if lowest == highest else (lowest, highest)
    low, high = np.array(_outer_edges(x, given, margin=1)).astype(x.dtype)
    inside = x[(x >= low) & (x <= high)]
    places = ((inside - low) * x.dtype.type(bins) / (high - low)).astype(INT64)
    return np.bincount(np.minimum(places, bins - 1), minlength=bins).astype(x.dtype)


def _even_edges(column: Tensor, bins: int, given: Sequence[float] | None) -> Tensor:
    _check_binning(column, bins)
    low, high = _outer_edges(column, given, margin=0.5)
    edges: Tensor = aten.linspace(low, high, bins + 1, dtype=code_of_dtype(column.dtype))
    return edges


def _count(columns: Tensor, edges: list[Tensor], weight: Tensor | None, density: bool) -> Tensor:
    check_rank(1, *edges)
    check_same_dtype(columns, weight, *edges)
    _check_binning(columns, min(edge.size for edge in edges) - 1)
    shape = [edge.size - 1 for edge in edges]
    check_allocation(shape, FLOAT64)
    places, inside = [], np.ones(columns.shape[1], bool)
    for column, edge in zip(columns, edges, strict=True):
        inside &= (column >= edge[0]) & (column <= edge[-1])
        places.append(bisect(edge, column, right=True) - 1)
    bins = np.ravel_multi_index(places, shape, mode="clip")[inside]
    weights = None if weight is None else weight.reshape(-1)[inside].astype(FLOAT64)
    counts = np.bincount(bins, weights, math.prod(shape)).reshape(shape)
    if density:
        counts = counts / counts.sum() / reduce(np.multiply.outer, map(np.diff, edges))
    return counts.astype(columns.dtype)


@op(
    "aten::histogramdd(Tensor self, int[] bins, float[]? range=None, "
    f"{_WEIGHTING}) -> (Tensor hist, Tensor[] bin_edges)",
    "aten::histogramdd.int_bins(Tensor self, int bins, float[]? range=None, "
    f"{_WEIGHTING}) -> (Tensor hist, Tensor[] bin_edges)",
    "aten::histogramdd.TensorList_bins(Tensor self, Tensor[] bins, float[]? range=None, "
    f"{_WEIGHTING}) -> (Tensor hist, Tensor[] bin_edges)",
    effects=Effects(aliases=("bins",)),
)
def histogramdd(
    x: Tensor,
    bins: int | Sequence[int | Tensor],
    limits: list[float] | None,
    weight: Tensor | None,
    density: bool,
) -> tuple[Tensor, list[Tensor]]:
    check_min_rank(2, x)
    columns = x.reshape(math.prod(x.shape[:-1]), x.shape[-1]).T
    each = [bins] * len(columns) if isinstance(bins, int) else bins
    require(len(each) == len(columns), "expected bins for each dimension of the points")
    require(limits is None or len(limits) == 2 * len(each), "expected two limits a dimension")
    edges = [
        _even_edges(column, spec, limits and limits[2 * at : 2 * at + 2])
        if isinstance(spec, int)
        else spec
        for at, (column, spec) in enumerate(zip(columns, each, strict=True))
    ]
    return _count(columns, edges, weight, density), edges


@op(
    "aten::histogram.bin_ct(Tensor self, int bins=100, *, float[]? range=None, "
    f"{_WEIGHTING}) -> (Tensor hist, Tensor bin_edges)"
)
def histogram(
    x: Tensor, bins: int | Tensor, limits: list[float] | None, weight: Tensor | None, density: bool
) -> tuple[Tensor, Tensor]:
    counts, (edges,) = histogramdd(x.reshape(-1, 1), [bins], limits, weight, density)
    return counts, edges.copy()


@op(
    f"aten::histogram.bins_tensor(Tensor self, Tensor bins, *, {_WEIGHTING})"
    " -> (Tensor hist, Tensor bin_edges)"
)
def histogram_with_edges(
    x: Tensor, bins: Tensor, weight: Tensor | None, density: bool
) -> tuple[Tensor, Tensor]:
    return histogram(x, bins, None, weight, density)
