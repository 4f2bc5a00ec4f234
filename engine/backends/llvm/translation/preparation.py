"""The backend's own rewrites, which spell out what it then translates."""

from dataclasses import replace

from ....prims.composites import Attention, Composite, Normalize
from ....prims.computation import Computation
from ....prims.elementwise import sqrt
from ....prims.joins import pad
from ....prims.products import Convolution
from ....prims.reductions import mean
from ....prims.rewrites import Uses, rewritten
from ....prims.rewrites.attention import recognise_attention
from ....prims.rewrites.simplify import simplify
from ....prims.term import Term
from ....prims.views import broadcast, reshape
from ....prims.weights import is_weight
from .formulas import formula_of
from .winograd import WINOGRAD_SPARE, WinogradConvolution, suits_winograd


def prepared(computation: Computation) -> Computation:
    return rewritten(
        rewritten(computation, recognise_attention), _expand_composite, _pad_first, simplify
    )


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
