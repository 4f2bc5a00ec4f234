"""Finds attention that a model spells out as two products around a softmax."""

import numpy as np

from ..composites import Attention, Softmax
from ..elementwise import Select, select
from ..magnitudes import HIGHEST_SCORE
from ..products import Matmul
from ..term import FLOATS, Term, add, divide, multiply
from ..views import swap_last
from ..weights import number_in
from .driver import Uses


def recognise_attention(term: Term, uses: Uses) -> Term | None:
    """For a backend whose attention can give NaN for a query that sees no key, as softmax does."""
    if not isinstance(term.op, Matmul) or term.is_known or term.dtype not in FLOATS:
        return None
    weights, value, *_ = term.operands
    if weights.op != Softmax(weights.ndim - 1):
        return None
    steps, scale = [weights, *weights.operands], term.like(1)
    masks: list[Term] = []
    while steps[-1].op == add:
        scores, mask = steps[-1].operands
        masks.insert(0, mask)
        steps.append(scores)
    if steps[-1].op in (multiply, divide) and steps[-1].operands[1].ndim == 0:
        scores, factor = steps[-1].operands
        scale = steps[-1].op(scale, factor)
        steps.append(scores)
    scores = steps[-1]
    if not isinstance(scores.op, Matmul) or scores.shape != weights.shape:
        return None
    query, key, *_ = scores.operands
    if query.dtype != term.dtype or any(uses[step] > 1 for step in steps):
        return None
    attention = Attention(is_causal=False, blind_gives_zeros=False)
    return attention(query, swap_last(key), value, scale, *masks)


def recognise_filled_attention(term: Term, uses: Uses, bound: float = HIGHEST_SCORE) -> Term | None:
    """The same after `masked_fill` with a number far below all scores, for a caller who ensures
    that they are within `bound` of zero. Adding the lowest float then does as much."""
    if not isinstance(term.op, Matmul) or not isinstance(term.operands[0].op, Softmax):
        return None
    weights, value, *_ = term.operands
    (filled,) = weights.operands
    if not isinstance(filled.op, Select) or max(uses[weights], uses[filled]) > 1:
        return None
    is_hidden, fill, scores = filled.operands
    if scores.op == add:  # Another mask may be as low as the fill, and the two would add up.
        return None
    if (number := number_in(fill)) is None or not number <= -2 * bound:
        return None
    lowest = min(number, float(np.finfo(fill.dtype).min))
    added = scores + select(is_hidden, fill.like(lowest), 0)
    return recognise_attention(term.op(weights.op(added), value), uses)
