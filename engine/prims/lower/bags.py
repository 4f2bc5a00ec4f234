"""`embedding_bag`: sums or means of runs of a table's rows."""

import numpy as np

from ...ir.dtypes import INT64
from ...ir.refusal import require
from ...ir.sizes import Size, require_shape
from ..elementwise import checked, convert, equal, maximum, widen
from ..indexing import Scatter, gather
from ..joins import concat
from ..reductions import Scan, total
from ..sources import Iota, iota
from ..term import Literal, Term, add, multiply
from ..views import full, new_axis, reshape, sliced, without_axes
from ..weights import evaluated, is_weight
from .indexing import as_indices
from .operands import UNCOMPUTED
from .registry import lowers

_SUM, _MEAN = range(2)


@lowers("embedding_bag")
def embedding_bag(
    table: Term,
    ids: Term,
    offsets: Term,
    scale_grad_by_freq: bool,
    mode: int,
    sparse: bool,
    weights: Term | None,
    include_last_offset: bool,
    padding_idx: int | None = None,
) -> tuple[object, ...]:
    """The results after the first serve only torch's backward pass."""
    require(mode in (_SUM, _MEAN), "the maximum of a bag has no lowering")
    require(padding_idx is None and not include_last_offset, "this form has no lowering")
    require(ids.ndim == 1, "the indices are no vector")
    offsets = as_indices(offsets)
    length = _common_length(offsets, ids.numel)
    shape = ids.shape if length is None else (offsets.numel, length)
    rows = widen(gather(table, reshape(as_indices(ids), shape)))
    if weights is not None:
        require_shape(weights.shape, ids.shape)
        rows = rows * reshape(widen(weights), (*shape, 1))
    if length is None:
        sums, sizes = _ragged_sums(rows, offsets)
    else:
        sums, sizes = without_axes(total(rows, [1]), [1]), rows.like(length)
    return convert(sums / sizes if mode == _MEAN else sums, table.dtype), *[UNCOMPUTED] * 3


def _common_length(offsets: Term, count: Size) -> Size | None:
    """Of the bags, if the offsets are an `arange`, as they are for a matrix of indices."""
    length = count // offsets.numel
    if length * offsets.numel != count:
        return None
    if is_weight(offsets) and isinstance(length, int):
        starts = evaluated(offsets)
        return length if np.array_equal(starts, np.arange(len(starts)) * length) else None
    is_scaled = offsets.op == multiply and offsets.operands[1].op == Literal(length, INT64)
    return length if is_scaled and isinstance(offsets.operands[0].op, Iota) else None


def _ragged_sums(rows: Term, offsets: Term) -> tuple[Term, Term]:
    """And the size of each bag, where an empty one counts as 1."""
    (count, width), bags = rows.shape, offsets.numel
    ends = sliced(concat([offsets, full([1], count, INT64)], 0), 0, 1, bags)
    is_ordered = (offsets <= ends) & (equal(offsets, 0) | (iota(bags) > 0))
    starts = checked(offsets, is_ordered, "the offsets of the bags are not in order")
    opened = Scatter(add)(full([count + 1], 0, INT64), full((), 1, INT64), starts)
    bag_of_row = Scan(add, 0)(sliced(opened, 0, 0, count)) - 1
    sums = Scatter(add)(full((bags, width), 0, rows.dtype), rows, bag_of_row)
    return sums, new_axis(convert(maximum(ends - offsets, 1), rows.dtype), 1)
