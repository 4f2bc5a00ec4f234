"""Spares attention the keys that its masks hide, as a traced decoder's hide all later ones."""

from collections.abc import Sequence
from functools import reduce

from ...ir.dtypes import BOOL, INT64
from ...ir.sizes import example_of
from .. import reductions
from ..composites import Attention
from ..elementwise import checked, is_finite, maximum, select, widen
from ..magnitudes import HIGHEST_SCORE
from ..term import Term, add
from ..views import compact, positions, reshape
from ..weights import evaluated
from .attention import recognise_filled_attention
from .driver import Uses

# A key whose mask is under the first weighs exactly zero, if another's is not under the second.
_HIDDEN, _SEEN = -100 * HIGHEST_SCORE, -50 * HIGHEST_SCORE
_MODERATE_SCORE = 5e8  # so that a fill of -1e9 hides a key
_FEWEST_QUERIES = 64  # which repay a look at all keys and values
_MOST_SEEN = 0.9  # of the scores, for the rest to repay it


def combined(masks: Sequence[Term], rank: int) -> Term:
    """Those of one attention as one, with the rank of its scores but without repeats."""
    mask = reduce(add, (widen(compact(mask)) for mask in masks))
    return reshape(mask, (*[1] * (rank - mask.ndim), *mask.shape))


def is_seen(mask: Term) -> Term:
    """For each query and key, whether their score counts, if none is over `HIGHEST_SCORE`."""
    if mask.dtype == BOOL:
        return mask
    return ~((mask < _HIDDEN) & (reductions.highest(mask, [-1]) >= _SEEN))


def last_seen(mask: Term, key: Term) -> Term:
    """For each query, the number of the last key that counts."""
    return reductions.highest(select(is_seen(mask), positions((1, key.shape[-2]), 1), 0), [-1])


def skip_hidden_keys(term: Term, uses: Uses) -> Term | None:
    """Gives each query its last key, in attention as it is or as `masked_fill` spells it.

    For a backend that suits `recognise_attention`.
    """
    for bound in (HIGHEST_SCORE, _MODERATE_SCORE):
        if (filled := recognise_filled_attention(term, uses, bound)) is not None:
            return _with_last_keys(filled, bound, was_filled=True)
    return _with_last_keys(term, HIGHEST_SCORE, was_filled=False)


def _with_last_keys(term: Term, bound: float, was_filled: bool) -> Term | None:
    """It checks that the scores are within `bound`. Filled ones need that even if all keys stay."""
    if not isinstance(term.op, Attention) or example_of(term.shape[-2]) < _FEWEST_QUERIES:
        return None
    query, key, value, scale, *masks = term.operands
    if term.op.is_causal or not masks or masks[-1].dtype == INT64:
        return None
    if _may_hide_much(mask := combined(masks, term.ndim), key):
        masks.append(last_seen(mask, key))
    elif not was_filled:
        return None
    highest_score = _largest(query) * _largest(key) * query.shape[-1] * maximum(1, abs(scale))
    holds = (highest_score < bound) & is_finite(_largest(value))
    scale = checked(scale, holds, "an operand of masked attention is huge or not finite")
    return term.op(query, key, value, scale, *masks)


def _largest(x: Term) -> Term:
    return reshape(reductions.highest(abs(widen(compact(x))), range(x.ndim)), ())


def _may_hide_much(mask: Term, key: Term) -> bool:
    """One that varies by head and by call is likely a bias, and would take long to search."""
    if not mask.is_known or not isinstance(key.shape[-2], int):
        return mask.shape[-2] != 1 and mask.shape[-3:-2] in ((), (1,))
    return bool(evaluated(last_seen(mask, key)).mean() < _MOST_SEEN * key.shape[-2])
