"""Finding values: distinct ones, members of a set, and places in a sorted sequence."""

import math

import numpy as np

from ...ir.dtypes import BOOL, INT32, INT64, Scalar, Tensor
from ...ir.operators import Effects
from ..checks import check_min_rank, check_rank, require, widened, wrap_dim
from ..promotion import result_type
from ..registry import op
from .indexing import check_index_range
from .views import contiguous

Distinct = tuple[Tensor, Tensor, Tensor]  # the values, each input's place among them, their counts

_DATA_DEPENDENT = Effects(data_dependent_shape=True)
_WANTED = "bool return_inverse=False, bool return_counts=False"
_DISTINCT = "(Tensor, Tensor, Tensor)"


def _distinct_slices(x: Tensor, dim: int, sort: bool) -> Distinct:
    check_min_rank(1, x)
    slices = np.moveaxis(x, wrap_dim(dim, x.ndim), 0)
    rows = widened(slices.reshape(len(slices), math.prod(slices.shape[1:])))
    require(rows.size or not len(rows), "unique cannot be applied to empty slices")
    order = np.lexsort(rows.T[::-1]) if sort and rows.size else np.arange(len(rows))
    ordered = rows[order]
    is_first = np.ones(len(rows), BOOL)
    is_first[1:] = (ordered[1:] != ordered[:-1]).any(1)
    inverse = np.empty(len(rows), INT64)
    inverse[order] = is_first.cumsum() - 1
    distinct = np.moveaxis(contiguous(slices[order[is_first]]), 0, dim)
    return distinct, inverse, np.bincount(inverse)


def _distinct_elements(x: Tensor, sort: bool, with_inverse: bool, with_counts: bool) -> Distinct:
    values, inverse, counts = _distinct_slices(x.reshape(-1), 0, sort)
    return (
        values,
        inverse.reshape(x.shape) if with_inverse else np.empty(0, INT64),
        counts if with_counts else np.empty(0, INT64),
    )


@op(
    f"aten::_unique2(Tensor self, bool sorted=True, {_WANTED}) -> {_DISTINCT}",
    effects=_DATA_DEPENDENT,
)
def unique(x: Tensor, is_sorted: bool, return_inverse: bool, return_counts: bool) -> Distinct:
    return _distinct_elements(x, True, return_inverse, return_counts)


@op(
    "aten::_unique(Tensor self, bool sorted=True, bool return_inverse=False) -> (Tensor, Tensor)",
    effects=_DATA_DEPENDENT,
)
def unique_uncounted(x: Tensor, is_sorted: bool, return_inverse: bool) -> tuple[Tensor, Tensor]:
    return unique(x, is_sorted, return_inverse, return_counts=False)[:2]


@op(
    f"aten::unique_dim(Tensor self, int dim, bool sorted=True, {_WANTED}) -> {_DISTINCT}",
    effects=_DATA_DEPENDENT,
    layout=None,
)
def unique_slices(x: Tensor, dim: int, *ignored_as_by_torch: bool) -> Distinct:
    return _distinct_slices(x, dim, sort=True)


@op(
    f"aten::unique_dim_consecutive(Tensor self, int dim, {_WANTED}) -> {_DISTINCT}",
    effects=_DATA_DEPENDENT,
    layout=None,
)
def unique_consecutive_slices(x: Tensor, dim: int, *ignored_as_by_torch: bool) -> Distinct:
    return _distinct_slices(x, dim, sort=False)


@op(
    f"aten::unique_consecutive(Tensor self, {_WANTED}, int? dim=None) -> {_DISTINCT}",
    effects=_DATA_DEPENDENT,
    layout=None,
)
def unique_consecutive(
    x: Tensor, return_inverse: bool, return_counts: bool, dim: int | None
) -> Distinct:
    if dim is None or (dim == 0 and x.ndim == 1):
        return _distinct_elements(x, False, return_inverse, return_counts)
    return _distinct_slices(x, dim, sort=False)


def _comparable(*operands: Tensor | Scalar) -> list[Tensor]:
    dtype = result_type(*operands)
    return [widened(np.asarray(operand).astype(dtype, copy=False)) for operand in operands]


def bisect(rows: Tensor, values: Tensor, right: bool) -> Tensor:
    """A binary search in every row at once, which probes the elements that torch's does."""
    length = rows.shape[-1]
    low, high = np.zeros(values.shape, INT64), np.full(values.shape, length)
    for _ in range(length.bit_length()):
        middle = (low + high) // 2
        probes = np.take_along_axis(rows, np.minimum(middle, length - 1), -1)
        lies_before = (probes > values if right else probes >= values) | (low == high)
        low, high = np.where(lies_before, low, middle + 1), np.where(lies_before, middle, high)
    return low


_SEARCH_OPTIONS = "*, bool out_int32=False, bool right=False"


@op(
    f"aten::searchsorted.Tensor(Tensor sorted_sequence, Tensor self, {_SEARCH_OPTIONS}, "
    "str? side=None, Tensor? sorter=None) -> Tensor",
    f"aten::searchsorted.Scalar(Tensor sorted_sequence, Scalar self, {_SEARCH_OPTIONS}, "
    "str? side=None, Tensor? sorter=None) -> Tensor",
    out=True,
)
def searchsorted(
    sequence: Tensor,
    sought: Tensor | Scalar,
    out_int32: bool,
    right: bool,
    side: str | None = None,
    sorter: Tensor | None = None,
) -> Tensor:
    require(side in (None, "left", "right"), "side can only be 'left' or 'right'")
    require(not (right and side == "left"), "side and right can't be set to opposites")
    check_min_rank(1, sequence)
    rows, values = _comparable(sequence, sought)
    if sorter is not None:
        require(sorter.shape == rows.shape, "boundary and sorter must have the same size")
        check_index_range(sorter, rows.ndim - 1, rows.shape[-1])
        rows = np.take_along_axis(rows, sorter, -1)
    right = right or side == "right"
    if rows.ndim == 1:
        places = rows.searchsorted(values, "right" if right else "left")
    else:
        require(rows.shape[:-1] == values.shape[:-1], "the leading dimensions must match")
        places = bisect(rows, values, right)
    return np.asarray(places, INT32 if out_int32 else INT64, order="C")


@op(
    f"aten::bucketize.Tensor(Tensor self, Tensor boundaries, {_SEARCH_OPTIONS}) -> Tensor",
    f"aten::bucketize.Scalar(Scalar self, Tensor boundaries, {_SEARCH_OPTIONS}) -> Tensor",
    out=True,
)
def bucketize(x: Tensor | Scalar, boundaries: Tensor, out_int32: bool, right: bool) -> Tensor:
    check_rank(1, boundaries)
    return searchsorted(boundaries, x, out_int32, right)


_ISIN_OPTIONS = "*, bool assume_unique=False, bool invert=False"


@op(
    f"aten::isin.Tensor_Tensor(Tensor elements, Tensor test_elements, {_ISIN_OPTIONS}) -> Tensor",
    f"aten::isin.Tensor_Scalar(Tensor elements, Scalar test_element, {_ISIN_OPTIONS}) -> Tensor",
    f"aten::isin.Scalar_Tensor(Scalar element, Tensor test_elements, {_ISIN_OPTIONS}) -> Tensor",
    out=True,
)
def isin(x: Tensor | Scalar, members: Tensor | Scalar, assume_unique: bool, invert: bool) -> Tensor:
    require(result_type(x) != BOOL != result_type(members), "isin() does not support bool")
    elements, candidates = _comparable(x, members)
    return np.isin(elements, candidates, invert=invert)
