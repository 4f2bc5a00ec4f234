"""Folds a step into the one beside it, where no other needs what lies between them."""

from dataclasses import replace

import numpy as np

from ...ir.dtypes import FLOAT32
from ..composites import Quantize
from ..elementwise import Convert
from ..joins import Pad
from ..products import Convolution
from ..term import Term, add, multiply, subtract
from ..views import reshape
from ..weights import evaluated, number_in
from .driver import Uses


def fold_scale(term: Term, uses: Uses) -> Term | None:
    """`(conv(x, w) + bias) * scale + shift` becomes `conv(x, w * scale)` plus a new bias."""
    if term.op != add or term.operands[0].op != multiply:
        return None
    (scaled, shift), (source, scale) = term.operands, term.operands[0].operands
    sums, *biases = source.operands if source.op == add else [source]
    if not isinstance(sums.op, Convolution) or any(uses[x] > 1 for x in (scaled, source, sums)):
        return None
    x, filters = sums.operands
    per_channel = (sums.shape[1], *[1] * (sums.ndim - 2))
    vectors = [scale, shift, *biases]
    if not all(v.is_known and v.shape in (per_channel, (1, *per_channel)) for v in vectors):
        return None
    if not filters.is_known or filters.dtype != term.dtype or not _is_harmless(scale):
        return None
    folded = sums.op(x, filters * reshape(scale, (*per_channel, 1)))
    return folded + sum((bias * scale for bias in biases), shift)


def _is_harmless(scale: Term) -> bool:
    """An infinity would give NaN in other places than it does after the sum."""
    factors = evaluated(scale)
    return bool(np.isfinite(factors).all())


def fold_padding(term: Term, uses: Uses) -> Term | None:
    if not isinstance(term.op, Convolution) or not isinstance(pad := term.operands[0].op, Pad):
        return None
    (x, fill), filters = term.operands[0].operands, term.operands[1]
    if number_in(fill) != 0 or pad.amounts[:2] != ((0, 0), (0, 0)):
        return None
    pairs = zip(pad.amounts[2:], term.op.padding, strict=True)
    padding = tuple((a + c, b + d) for (a, b), (c, d) in pairs)
    return replace(term.op, padding=padding)(x, filters)


def fold_quantizing(term: Term, uses: Uses) -> Term | None:
    """Steps that are quantized only to be read again are rounded, but never become integers."""
    if term.op != subtract or term.operands[0].op != Convert(FLOAT32):
        return None
    (integers,), zero_point = term.operands[0].operands, number_in(term.operands[1])
    op = integers.op
    if not isinstance(op, Quantize) or zero_point != op.zero_point or uses[integers] > 1:
        return None
    return op.whole_steps(integers.operands[0]) + 0  # which makes a zero positive
