"""The backend's own rewrites, which spell out what it then translates."""

from ....prims.composites import Attention, Composite, Normalize
from ....prims.computation import Computation
from ....prims.elementwise import sqrt
from ....prims.reductions import mean
from ....prims.rewrites import Uses, rewritten
from ....prims.rewrites.attention import recognise_attention
from ....prims.rewrites.masks import skip_hidden_keys
from ....prims.rewrites.simplify import simplify
from ....prims.term import Term
from ....prims.views import broadcast, reshape
from .convolutions import (
    filter_each_output_alone,
    join_narrow_groups,
    widen_narrow_convolution,
    with_padded_input,
)
from .formulas import formula_of
from .queries import expand_lone_query, read_table_along_its_rows, share_repeated_keys


def prepared(computation: Computation) -> Computation:
    narrow = widen_narrow_convolution, filter_each_output_alone, join_narrow_groups
    computation = rewritten(computation, recognise_attention, skip_hidden_keys, *narrow)
    computation = rewritten(computation, share_repeated_keys, expand_lone_query)
    computation = rewritten(computation, simplify, read_table_along_its_rows)
    return rewritten(computation, _expand_composite, with_padded_input, simplify)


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
