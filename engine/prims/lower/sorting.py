"""The first few of a sorted row, and whole rows that are short. NumPy sorts the rest faster.

As in the kernels, equal elements keep their order, and a NaN is greater than any number.
"""

from typing import Any

from ...ir.dtypes import INT64
from ...ir.refusal import require
from ...ir.sizes import Size, example_of, fixed
from ..elementwise import convert, equal, is_nan, maximum, minimum, not_equal, select, widen
from ..joins import concat
from ..reductions import neutral, reduce, total
from ..sources import iota
from ..term import Term
from ..views import move_axes, new_axis, without_axes
from .indexing import gather_elements
from .operands import axis_of
from .registry import lowers

_MOST_PICKS, _LONGEST_ROW = 8, 32


def _by_picking(rows: Term, count: int, descending: bool) -> Term:
    """Each pick takes two passes over the row."""
    length, combiner = rows.shape[-1], maximum if descending else minimum
    places, picks = iota(length), []
    is_left = equal(places, places)
    for _ in range(count):
        counts = is_left if descending else is_left & ~is_nan(rows)
        best = reduce(combiner, select(counts, rows, neutral(combiner, rows.dtype)), [-1])
        otherwise = select(is_left & is_nan(rows), places + length, 2 * length)
        first = reduce(minimum, select(is_left & equal(rows, best), places, otherwise), [-1])
        picks.append(select(first < length, first, first - length))
        is_left = is_left & not_equal(places, picks[-1])
    return concat(picks, -1)


def _by_counting(rows: Term, count: Size, descending: bool) -> Term:
    """An element's rank is the number of those that come before it."""
    own, other, places = new_axis(rows, -2), new_axis(rows, -1), iota(rows.shape[-1])
    low, high = (own, other) if descending else (other, own)
    is_tie = equal(own, other) | (is_nan(own) & is_nan(other))
    is_before = (low < high) | (~is_nan(low) & is_nan(high))
    is_before = is_before | (is_tie & (new_axis(places, 1) < places))
    ranks = total(convert(is_before, INT64), [-2])
    found = total(select(equal(ranks, new_axis(iota(count), 1)), places, 0), [-1])
    return without_axes(found, [rows.ndim])


def _first(x: Term, count: Size | None, dim: int, descending: bool) -> tuple[Term, Term]:
    axis = axis_of(dim, x.ndim)
    rows, length = move_axes(widen(x), [axis], x.ndim - 1), x.shape[axis]
    if count is not None and 1 <= example_of(count) <= _MOST_PICKS and count <= length:
        order = _by_picking(rows, fixed(count), descending)
    else:
        require(length <= _LONGEST_ROW, "NumPy sorts rows this long faster")
        require(count is None or count <= length, "it asks for too many")
        order = _by_counting(rows, length if count is None else count, descending)
    order = move_axes(order, [x.ndim - 1], axis)
    return gather_elements(x, axis, order, False), order


@lowers("sort", by_name=True)
def sort(x: Term, dim: int, descending: bool, stable: Any = None) -> tuple[Term, Term]:
    return _first(x, None, dim, descending)


lowers("argsort", by_name=True)(lambda x, **options: sort(x, **options)[1])
lowers("topk")(lambda x, k, dim, largest, is_sorted: _first(x, k, dim, largest))
