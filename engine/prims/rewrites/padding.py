"""Spares products the rows of padding.

A padded token is hidden from attention, and pooling weighs it by zero or takes another token. So no
result depends on it, although a model computes it like any other.
"""

from dataclasses import replace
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
from ..term import Term, bitwise_or
from ..views import reshape
from ..weights import is_weight
from .attention import recognise_attention, recognise_filled_attention
from .driver import rewritten, with_operands, with_terms
from .masks import combined, last_seen
from .needs import Need, late_terms, needs_in

_LEAST_MATRIX = 1 << 12  # elements; a smaller one does not repay picking its rows
_HIGHEST_MASK = 1e30  # which no score can make overflow


def skip_padding(computation: Computation) -> Computation:
    """For a backend whose products take flags, and that suits `recognise_attention`."""
    kinds = {type(term.op) for term in computation.terms()}
    if Loop in kinds or kinds.isdisjoint([Attention, Softmax]):
        return computation
    recognised = rewritten(computation, recognise_attention, recognise_filled_attention)
    terms, late = list(recognised.terms()), late_terms(recognised)
    attention = [term for term in terms if isinstance(term.op, Attention)]
    if not late.isdisjoint(x for term in attention for x in term.operands[4:]):
        return computation
    needs = needs_in(recognised, late)
    flags = {x: rows for x in filter(_gains, terms) if (rows := _rows(x, needs[x])) is not None}
    partly_needed = (term for term in terms if needs[term] is not None)
    if not flags or not are_finite([*attention, *partly_needed]):
        return computation
    new: dict[Term, Term] = {}
    for term in terms:
        new[term] = with_operands(term, [new.get(x, x) for x in term.operands])
        if term in flags:
            new[term] = term.op(*new[term].operands, flags[term])
        elif isinstance(term.op, Attention) and term.operands[4:]:
            new[term] = _shortened(new[term], term.op, _rows(term, needs[term]))
    return with_terms(recognised, lambda term: new.get(term, term))


def _gains(term: Term) -> bool:
    if not isinstance(term.op, Matmul) or term.is_known:
        return False
    matrix = term.operands[1]
    return is_weight(matrix) and matrix.ndim == 2 and example_of(matrix.numel) >= _LEAST_MATRIX


def _rows(term: Term, need: Need) -> Term | None:
    """Flags those that are needed, unless all are."""
    if need is None or any(term.ndim - 1 in flags.axes for flags in need):
        return None
    return reduce(bitwise_or, (flags.spread_over(term) for flags in need))


def _shortened(term: Term, op: Attention, needed_queries: Term | None) -> Term:
    """Each query stops at the last key that counts. For a padded one, the first will do."""
    query, key, value, scale, *masks = term.operands
    if (mask := combined(masks, term.ndim)).dtype != BOOL:
        scale = checked(scale, _gives_no_nan(op, mask), "a mask gives NaN")
    if op.is_causal:
        return op(query, key, value, scale, *masks)
    last = last_seen(mask, key)
    if needed_queries is not None:
        last = select(needed_queries, last, 0)
    finite = replace(op, blind_gives_zeros=True)  # for a padded query whose first key is hidden
    return finite(query, key, value, scale, *masks, last)


def _gives_no_nan(op: Attention, mask: Term) -> Term:
    """A NaN in a padded row would spread to all the others, and must not be lost."""
    peaks = reductions.highest(mask, [-1])
    holds = peaks < _HIGHEST_MASK
    if not op.blind_gives_zeros:
        holds &= peaks > -inf
    return reshape(reductions.reduce(minimum, holds, range(holds.ndim)), ())
