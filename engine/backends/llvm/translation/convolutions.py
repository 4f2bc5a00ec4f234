"""Rewrites that bring a convolution into a form that fills its vectors."""

from dataclasses import replace
from functools import reduce

from ....ir.dtypes import UINT8
from ....ir.sizes import example_of, product
from ....prims.elementwise import checked, equal, is_finite, select, widen
from ....prims.joins import concat, pad
from ....prims.products import Convolution
from ....prims.rewrites import Uses
from ....prims.term import Term, add
from ....prims.views import new_axis, positions, reshape, selected, sliced, transpose
from ....prims.weights import is_weight
from ..machine.jit import host
from .placement import FEWEST_CHANNELS_LAST
from .winograd import by_winograd

_NARROW_OUTPUTS = range(2, 5)
_LEAST_ROW_OF_TAPS = 32  # elements, whose products then outweigh the additions
_MOST_JOINED_OUTPUTS, _LONGEST_JOINED_WINDOW = 8, 48


def _has_fixed_filters(term: Term) -> bool:
    return term.operands[1].is_known and not term.is_known


def widen_narrow_convolution(term: Term, uses: Uses) -> Term | None:
    """A few outputs, such as colours, fill no vector. So each row of taps becomes further outputs,
    which are then shifted and added."""
    op = term.op
    if not isinstance(op, Convolution) or not _has_fixed_filters(term):
        return None
    if op.groups != 1 or op.stride[0] != 1:
        return None
    x, filters = term.operands
    outputs, inputs, rows, *taps = map(example_of, filters.shape)
    if outputs not in _NARROW_OUTPUTS or rows == 1 or inputs * product(taps) < _LEAST_ROW_OF_TAPS:
        return None
    by_row = transpose(filters, (2, 0, 1, *range(3, filters.ndim)))
    sums = op(x, reshape(by_row, (rows * outputs, inputs, 1, *taps)))
    parts = (
        sliced(sliced(sums, 1, row * outputs, outputs), 2, row * op.dilation[0], term.shape[2])
        for row in range(rows)
    )
    return reduce(add, parts)


def filter_each_output_alone(term: Term, uses: Uses) -> Term | None:
    """With few inputs too, as an image filter has, vectors lie along the rows or the groups."""
    op = term.op
    if not isinstance(op, Convolution) or not _has_fixed_filters(term):
        return None
    x, filters = term.operands
    outputs, inputs, *taps = map(example_of, filters.shape)
    is_planar = example_of(x.shape[1]) < FEWEST_CHANNELS_LAST and op.stride[-1] == 1
    each = outputs // op.groups
    if not 1 < each < FEWEST_CHANNELS_LAST or not (is_planar or inputs == 1):
        return None
    by_group = reshape(filters, (op.groups, each, inputs, *taps))
    parts = [new_axis(op(x, selected(by_group, 1, output)), 2) for output in range(each)]
    return reshape(concat(parts, 2), term.shape)


def join_narrow_groups(term: Term, uses: Uses) -> Term | None:
    """A short window of a few outputs does not repay a tile. So neighbouring groups become one,
    whose filters are zero for the inputs of the others."""
    op = term.op
    if not isinstance(op, Convolution) or not _has_fixed_filters(term):
        return None
    x, filters = term.operands
    outputs, inputs, *taps = map(example_of, filters.shape)
    each, window = outputs // op.groups, inputs * product(taps)
    widest = min(_MOST_JOINED_OUTPUTS, host().native_vector_bytes // term.dtype.itemsize)
    count = next((n for n in range(widest // each, 1, -1) if op.groups % n == 0), None)
    if count is None or each == 1 or window > _LONGEST_JOINED_WINDOW:
        return None
    shape = op.groups // count, count, each, count, window
    own = reshape(filters, (*shape[:3], 1, window))
    joined = select(equal(positions(shape, 1), positions(shape, 3)), own, 0)
    if x.dtype != UINT8:
        x = checked(x, is_finite(widen(x)), "an input of a convolution in groups is not finite")
    return replace(op, groups=shape[0])(x, reshape(joined, (outputs, count * inputs, *taps)))


def with_padded_input(term: Term, uses: Uses) -> Term | None:
    """A convolution reads its zeros from memory, where its input is written straight between.

    Winograd's method needs more of them, so it is chosen here.
    """
    op = term.op
    if not isinstance(op, Convolution) or is_weight(term):
        return None
    if (faster := by_winograd(term, op)) is not None:
        return faster
    x, filters = term.operands
    return replace(op, padding=((0, 0),) * len(op.stride))(pad(x, op.padding), filters)
