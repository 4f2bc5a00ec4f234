"""Proves from the weights alone that terms are finite, whatever a call passes.

That succeeds where all floats come from tables, as in a model of tokens: each layer norm brings the
bound back to a small one.
"""

import math
from collections.abc import Collection, Sequence

import numpy as np

from ..ir.dtypes import BOOL
from ..ir.sizes import Size, product
from .composites import Attention, Gelu, Normalize, Silu, sigmoid
from .elementwise import Check, Convert, Select, cos, erf, maximum, minimum, sin, tanh
from .indexing import Gather
from .joins import Concat
from .products import Matmul
from .term import FLOATS, Term, absolute, add, divide, multiply, negate, subtract, walk
from .weights import evaluated

HIGHEST_SCORE = 1e28  # of attention; a mask's lowest float32 then absorbs it
_HIGHEST = 1e36  # which leaves room for rounding
_LONGEST_AXIS = 1 << 48


def are_finite(terms: Collection[Term]) -> bool:
    """It takes for granted that no attention's mask gives NaN."""
    bounds: dict[Term, float] = {}
    for term in walk(terms, lambda x: x.is_known or x.dtype.kind in "biu"):
        bound = _bound(term, [bounds.get(x, math.inf) for x in _valued_operands(term)])
        bounds[term] = bound if bound <= _HIGHEST else math.inf
    return all(math.isfinite(bounds[term]) for term in terms)


def _valued_operands(term: Term) -> Sequence[Term]:
    """Without indices, conditions and masks."""
    if isinstance(term.op, Gather | Check):
        return term.operands[:1]
    if isinstance(term.op, Select):
        return term.operands[1:]
    return term.operands[:4] if isinstance(term.op, Attention) else term.operands


def _bound(term: Term, operands: list[float]) -> float:
    """No element's magnitude is greater. It is not finite if one may be NaN."""
    op = term.op
    if term.dtype.kind in "biu":
        return 1 if term.dtype == BOOL else 2.0 ** (8 * term.dtype.itemsize)
    if term.dtype not in FLOATS:
        return math.inf
    if term.is_known:
        values = evaluated(term)
        return float(np.maximum(values.max(initial=0), -values.min(initial=0)))
    if math.inf in operands:
        return math.inf
    if op.is_view or isinstance(op, Gather | Concat | Select | Check | Convert | Gelu | Silu):
        return max(operands)
    if op in (negate, absolute, maximum, minimum):
        return max(operands)
    if op in (tanh, erf, sigmoid, sin, cos):
        return 1
    if op in (add, subtract):
        return sum(operands)
    if op == multiply:
        return math.prod(operands)
    if op == divide and term.operands[1].is_known:
        least = float(np.abs(evaluated(term.operands[1])).min())
        return operands[0] / least if least else math.inf
    if isinstance(op, Matmul):
        return math.prod(operands) * _most(term.operands[0].shape[-1])
    if isinstance(op, Normalize):
        return _normalized(_most(product(term.shape[axis] for axis in op.axes)), op.eps, *operands)
    if isinstance(op, Attention):
        return _attended(term.operands[1], *operands)
    return math.inf


def _normalized(count: int, eps: float, x: float, gain: float = 1, shift: float = 0) -> float:
    has_variance = count * (2 * x) ** 2 <= _HIGHEST and eps >= 1 / _HIGHEST
    return math.sqrt(count) * gain + shift if has_variance else math.inf


def _attended(keys: Term, query: float, key: float, value: float, scale: float) -> float:
    count, features = map(_most, keys.shape[-2:])
    has_scores = features * query * key * max(scale, 1) <= HIGHEST_SCORE
    return value if has_scores and count * value <= _HIGHEST else math.inf


def _most(size: Size) -> int:
    return size if isinstance(size, int) else _LONGEST_AXIS
