"""Large float32 layers on tensor cores, with all 24 bits of both factors.

A float32 is exactly the sum of three bfloat16s. Of the nine products of such pieces, three are
below float32's rounding, and the other six make one product of six times the depth.
"""

from typing import NamedTuple

import torch

from ...ir.dtypes import BFLOAT16, FLOAT32
from ...ir.sizes import example_of
from ...prims.elementwise import clamp, convert, is_finite, select, widen
from ...prims.joins import concat
from ...prims.products import Matmul
from ...prims.rewrites import Uses
from ...prims.term import Term
from ...prims.views import swap_last
from .calls import Call, replacing

# Below these, splitting the input costs more than the product gains.
FEWEST_MULTIPLY_ADDS = 2**27
_FEWEST_ROWS = 128
_FEWEST_COLUMNS = 256
_GREATEST_DEPTH = 8192  # tensor cores round each sum toward zero, which adds up
_LARGEST_PIECE = (2 - 2**-7) * 2.0**127


class _Pieces(NamedTuple):
    """An infinity or a NaN is only in `whole`, so that it meets no zero that the factors lack."""

    whole: Term  # otherwise the same as `high`
    high: Term
    middle: Term
    low: Term


def split_product(term: Term, uses: Uses) -> Term | None:
    if not isinstance(term.op, Matmul) or not _gains(term):
        return None
    x, weight = map(_pieces, term.operands)
    # The smallest come first, while the sum is small and so its roundings are.
    left = x.low, x.high, x.middle, x.middle, x.high, x.whole
    right = weight.high, weight.low, weight.middle, weight.high, weight.middle, weight.whole
    return replacing(term, Call(_widening_linear), concat(left, -1), swap_last(concat(right, 0)))


def _widening_linear(x: torch.Tensor, weight: torch.Tensor) -> torch.Tensor:
    rows = torch.mm(x.reshape(-1, x.shape[-1]), weight.T, out_dtype=torch.float32)
    return rows.view(*x.shape[:-1], -1)


def _gains(product: Term) -> bool:
    weight = product.operands[1]
    if not weight.is_known or weight.ndim != 2 or weight.dtype != FLOAT32:
        return False
    depth, columns = map(example_of, weight.shape)
    rows = example_of(product.numel) // columns
    is_large = rows >= _FEWEST_ROWS and rows * depth * columns >= FEWEST_MULTIPLY_ADDS
    return is_large and columns >= _FEWEST_COLUMNS and depth <= _GREATEST_DEPTH


def _pieces(x: Term) -> _Pieces:
    is_plain = is_finite(x)
    plain = select(is_plain, x, 0)
    high = convert(clamp(plain, -_LARGEST_PIECE, _LARGEST_PIECE), BFLOAT16)
    middle = convert(rest := plain - widen(high), BFLOAT16)
    low = convert(rest - widen(middle), BFLOAT16)
    return _Pieces(select(is_plain, high, convert(x, BFLOAT16)), high, middle, low)
