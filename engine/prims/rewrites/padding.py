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
from ..elementwise import checked, minimum
from ..loops import Loop
from ..magnitudes import are_finite
from ..products import Matmul
from ..term import Term, bitwise_and, bitwise_or
from ..views import reshape
from ..weights import is_weight
from .attention import recognise_attention
from .driver import rewritten, with_operands, with_terms
from .needs import HIDING, Need, combined, needs_in

_LEAST_MATRIX = 1 << 12  # elements; a smaller one does not repay picking its rows


def skip_padding(computation: Computation) -> Computation:
    """For a backend whose products take flags, and that suits `recognise_attention`."""
    kinds = {type(term.op) for term in computation.terms()}
    if Loop in kinds or kinds.isdisjoint([Attention, Softmax]):
        return computation
    recognised = rewritten(computation, recognise_attention)
    terms, needs = list(recognised.terms()), needs_in(recognised)
    flags = {x: rows for x in terms if (rows := _needed_rows(x, needs[x])) is not None}
    attention = [term for term in terms if isinstance(term.op, Attention)]
    if not flags or not are_finite([*attention, *filter(needs.get, terms)]):
        return computation
    if conditions := [_gives_no_nan(term) for term in attention if _has_float_masks(term)]:
        holds = reduce(bitwise_and, conditions)
        flags = {x: checked(rows, holds, "a mask gives NaN") for x, rows in flags.items()}
    new: dict[Term, Term] = {}
    for term in terms:
        new[term] = with_operands(term, [new.get(x, x) for x in term.operands])
        if term in flags:
            new[term] = term.op(*new[term].operands, flags[term])
    return with_terms(recognised, lambda term: new.get(term, term))


def _needed_rows(term: Term, need: Need) -> Term | None:
    """If it is a product that gains by knowing them."""
    if not need or not isinstance(term.op, Matmul) or term.is_known:
        return None
    matrix = term.operands[1]
    if not is_weight(matrix) or matrix.ndim != 2 or example_of(matrix.numel) < _LEAST_MATRIX:
        return None
    if any(term.ndim - 1 in flags.axes for flags in need):
        return None
    return reduce(bitwise_or, (flags.spread_over(term) for flags in need))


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
