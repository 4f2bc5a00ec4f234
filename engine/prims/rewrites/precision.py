"""Products in fewer bits, for those who ask for them. All else stays float32."""

from dataclasses import replace

import numpy as np

from ...ir.dtypes import BFLOAT16, FLOAT32, INT8, INT32, UINT8
from ...ir.sizes import example_of
from ..elementwise import Convert, checked, clamp, convert, is_finite, maximum, minimum, rint
from ..joins import pad
from ..products import Convolution, Matmul
from ..reductions import highest, reduce, total
from ..term import Term
from ..views import reshape
from ..weights import evaluated
from .driver import Rule, Uses

_LEAST_MATRIX = 1 << 16  # elements; smaller ones gain too little
_LEAST_WINDOW, _LEAST_FILTERS = 64, 16
_INPUT_LEVELS, _WEIGHT_LEVELS = 255, 127
_LEAST_SCALE = float(np.finfo(np.float32).tiny)


def _is_worth_it(term: Term) -> bool:
    if not isinstance(term.op, Matmul | Convolution) or term.is_known:
        return False
    weights = term.operands[1]
    if not weights.is_known or weights.dtype != FLOAT32:
        return False
    if isinstance(term.op, Matmul):
        return weights.ndim == 2 and example_of(weights.numel) >= _LEAST_MATRIX
    filters = weights.shape[0]
    return filters // term.op.groups >= _LEAST_FILTERS and weights.numel // filters >= _LEAST_WINDOW


def _in_bfloat16(term: Term, uses: Uses) -> Term | None:
    if not _is_worth_it(term):
        return None
    x, weights, *needed = term.operands
    return term.op(convert(x, BFLOAT16), convert(weights, BFLOAT16), *needed)


def _in_int8(term: Term, uses: Uses) -> Term | None:
    """Weights get a scale for each output, and inputs one for each row or image, so that a
    request's answer does not depend on the others in its batch."""
    if not _is_worth_it(term) or not np.isfinite(evaluated(term.operands[1])).all():
        return None
    op, (x, weights, *needed) = term.op, term.operands
    if isinstance(op, Convolution):
        summed = own = list(range(1, x.ndim))
        per_output = (weights.shape[0], *[1] * len(op.stride))
        padded, op = pad(x, op.padding), replace(op, padding=((0, 0),) * len(op.stride))
    else:
        summed, own, per_output, padded = [0], [-1], weights.shape[1:], x
    low, high = minimum(0, reduce(minimum, x, own)), maximum(0, highest(x, own))
    scale = maximum(_LEAST_SCALE, (high - low) / _INPUT_LEVELS)
    scale = checked(scale, is_finite(scale), "an input of an int8 product is not finite")
    zero = rint(-low / scale)
    levels = Convert(UINT8)(clamp(rint(padded * (1 / scale) + zero), 0, _INPUT_LEVELS))

    weight_scales = maximum(_LEAST_SCALE, highest(abs(weights), summed) / _WEIGHT_LEVELS)
    steps = Convert(INT8)(rint(weights / weight_scales))
    offsets = Convert(INT32)(zero) * reshape(total(convert(steps, INT32), summed), per_output)
    sums = op(levels, steps, *needed) - offsets
    return convert(sums, FLOAT32) * scale * reshape(weight_scales, per_output)


BY_PRECISION: dict[str, Rule] = {"int8": _in_int8, "bfloat16": _in_bfloat16}
