"""Spares products the rows of padding.

A padded token is hidden from attention, and pooling weighs it by zero or takes another token. So no
result depends on it, although a model computes it like any other.
"""

from functools import reduce
from math import inf

from ...ir.dtypes import BOOL
from ...ir.sizes import example_of
from .. import reductions
from ..composites import Attention, Softmax
from ..computation import Computation
from ..elementwise import checked, minimum, select
from ..loops import Loop
from ..magnitudes import are_finite
from ..products import Matmul
from ..term import Term, bitwise_and, bitwise_or
from ..views import positions, reshape
from ..weights import is_weight
from .attention import recognise_attention
from .driver import rewritten, with_operands, with_terms
from .needs import HIDING, Need, combined, late_terms, needs_in, seen_keys

_LEAST_MATRIX = 1 << 12  # elements; a smaller one does not repay picking its rows


def skip_padding(computation: Computation) -> Computation:
    """For a backend whose products take flags, and that suits `recognise_attention`."""
    kinds = {type(term.op) for term in computation.terms()}
    if Loop in kinds or kinds.isdisjoint([Attention, Softmax]):
        return computation
    recognised = rewritten(computation, recognise_attention)
    terms, needs = list(recognised.terms()), needs_in(recognised)
    attention = [term for term in terms if isinstance(term.op, Attention)]
    masks = (mask for term in attention for mask in term.operands[4:])
    flags = {x: rows for x in filter(_gains, terms) if (rows := _rows(x, needs[x])) is not None}
    if not flags or not late_terms(recognised).isdisjoint(masks):
        return computation
    if not are_finite([*attention, *filter(needs.get, terms)]):
        return computation
    if conditions := [_gives_no_nan(term) for term in attention if _has_float_masks(term)]:
        holds = reduce(bitwise_and, conditions)
        flags = {x: checked(rows, holds, "a mask gives NaN") for x, rows in flags.items()}
    new: dict[Term, Term] = {}
    for term in terms:
        new[term] = with_operands(term, [new.get(x, x) for x in term.operands])
        if term in flags:
            new[term] = term.op(*new[term].operands, flags[term])
        elif isinstance(term.op, Attention) and term.operands[4:] and not term.op.is_causal:
            # Only a padded query can be blind now, and it must stay finite.
            new[term] = Attention(False)(*new[term].operands, _last_keys(term, needs[term]))
    return with_terms(recognised, lambda term: new.get(term, term))


def _gains(term: Term) -> bool:
    if not isinstance(term.op, Matmul) or term.is_known:
        return False
    matrix = term.operands[1]
    return is_weight(matrix) and matrix.ndim == 2 and example_of(matrix.numel) >= _LEAST_MATRIX


def _rows(term: Term, need: Need) -> Term | None:
    """Flags those that are needed, unless all are."""
    if not need or any(term.ndim - 1 in flags.axes for flags in need):
        return None
    return reduce(bitwise_or, (flags.spread_over(term) for flags in need))


def _last_keys(attention: Term, need: Need) -> Term:
    """That each query must see. For a padded one, the first will do."""
    numbers = positions(attention.operands[1].shape, -2)
    is_seen = seen_keys(attention.operands[4:], attention.ndim)
    last, queries = reductions.highest(select(is_seen, numbers, 0), [-2]), _rows(attention, need)
    return last if queries is None else select(queries, last, 0)


def _has_float_masks(attention: Term) -> bool:
    return any(mask.dtype != BOOL for mask in attention.operands[4:])


def _gives_no_nan(attention: Term) -> Term:
    """Its masks could, and a NaN in a padded row would spread to all the others."""
    assert isinstance(attention.op, Attention)
    peaks = reductions.highest(combined(attention.operands[4:]), [-1])
    holds = peaks < -HIDING
    if not attention.op.blind_gives_zeros:
        holds &= peaks > -inf
    return reshape(reductions.reduce(minimum, holds, range(holds.ndim)), ())
