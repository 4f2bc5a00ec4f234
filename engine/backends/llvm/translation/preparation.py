"""The backend's own rewrites, which spell out what it then translates."""

from dataclasses import replace
from functools import reduce

from ....ir.sizes import example_of, product
from ....prims.composites import Attention, Composite, Normalize
from ....prims.computation import Computation
from ....prims.elementwise import sqrt
from ....prims.joins import concat, pad
from ....prims.products import Convolution
from ....prims.reductions import mean
from ....prims.rewrites import Uses, rewritten
from ....prims.rewrites.attention import recognise_attention
from ....prims.rewrites.simplify import simplify
from ....prims.term import Term, add
from ....prims.views import (
    broadcast,
    new_axis,
    reshape,
    selected,
    sliced,
    transpose,
)
from ....prims.weights import is_weight
from .formulas import formula_of
from .placement import FEWEST_CHANNELS_LAST
from .queries import expand_lone_query, read_table_along_its_rows, share_repeated_keys
from .winograd import WINOGRAD_SPARE, WinogradConvolution, suits_winograd

_NARROW_OUTPUTS = range(2, 5)
_LEAST_ROW_OF_TAPS = 32  # elements, whose products then outweigh the additions


def prepared(computation: Computation) -> Computation:
    narrow = _widen_narrow_convolution, _filter_each_output_alone
    computation = rewritten(computation, recognise_attention, *narrow)
    computation = rewritten(computation, share_repeated_keys, expand_lone_query)
    computation = rewritten(computation, simplify, read_table_along_its_rows)
    return rewritten(computation, _expand_composite, _pad_first, simplify)


def is_claimed(op: Composite) -> bool:
    return isinstance(op, Attention) or formula_of(op) is not None


def _expand_composite(term: Term, uses: Uses) -> Term | None:
    if isinstance(term.op, Normalize) and _is_of_groups(term, term.op):
        return _group_norm(term.operands[0], term.op.eps)
    if isinstance(term.op, Composite) and not is_claimed(term.op) and not term.is_known:
        return term.op.expand(*term.operands)
    return None


def _is_of_groups(term: Term, op: Normalize) -> bool:
    is_image = term.ndim >= 4 and len(term.operands) == 1 and term.shape[2] != 1
    return is_image and op.axes == tuple(range(2, term.ndim))


def _group_norm(grouped: Term, eps: float) -> Term:
    """By way of a sum for each channel, so that vectors can lie along all channels at once."""
    batch, groups, members, *sizes = grouped.shape
    x, ones = reshape(grouped, (batch, groups * members, *sizes)), [1] * len(sizes)

    def mean_of_group(values: Term) -> Term:
        by_channel = reshape(mean(values, range(2, x.ndim)), (batch, groups, members))
        return reshape(broadcast(mean(by_channel, [2]), by_channel.shape), (*x.shape[:2], *ones))

    centred = x - mean_of_group(x)
    return reshape(centred * (1 / sqrt(mean_of_group(centred * centred) + eps)), grouped.shape)


def _widen_narrow_convolution(term: Term, uses: Uses) -> Term | None:
    """A few outputs, such as colours, fill no vector. So each row of taps becomes further outputs,
    which are then shifted and added."""
    op = term.op
    if not isinstance(op, Convolution) or term.is_known or op.groups != 1 or op.stride[0] != 1:
        return None
    x, filters = term.operands
    if not filters.is_known:
        return None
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


def _filter_each_output_alone(term: Term, uses: Uses) -> Term | None:
    """With few inputs too, as an image filter has, vectors lie along the rows or the groups."""
    op = term.op
    if not isinstance(op, Convolution) or term.is_known or not term.operands[1].is_known:
        return None
    x, filters = term.operands
    outputs, inputs, *taps = map(example_of, filters.shape)
    is_planar = example_of(x.shape[1]) < FEWEST_CHANNELS_LAST and op.stride[-1] == 1
    if (each := outputs // op.groups) not in _NARROW_OUTPUTS or not (is_planar or inputs == 1):
        return None
    by_group = reshape(filters, (op.groups, each, inputs, *taps))
    parts = [new_axis(op(x, selected(by_group, 1, output)), 2) for output in range(each)]
    return reshape(concat(parts, 2), term.shape)


def _pad_first(term: Term, uses: Uses) -> Term | None:
    """A convolution reads its zeros from memory, where its input is written straight between."""
    op = term.op
    if not isinstance(op, Convolution) or is_weight(term):
        return None
    x, filters = term.operands
    unpadded = replace(op, padding=((0, 0),) * len(op.stride))
    if not suits_winograd(term, op):
        return unpadded(pad(x, op.padding), filters)
    tiled = [(before, after + WINOGRAD_SPARE) for before, after in op.padding[-2:]]
    winograd = WinogradConvolution(op.stride, unpadded.padding, op.dilation)
    return winograd(pad(x, [*op.padding[:-2], *tiled]), filters)
