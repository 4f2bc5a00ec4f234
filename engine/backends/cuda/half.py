"""Half precision: a model's own, and the one that `precision="float16"` asks for."""

import numpy as np
import torch
from torch.nn import functional

from ...ir.dtypes import BFLOAT16, FLOAT16, FLOAT32, DType
from ...prims.composites import Attention, Composite, Gelu, Silu
from ...prims.computation import Computation
from ...prims.elementwise import Convert, maximum, minimum, widen
from ...prims.products import Convolution, Matmul
from ...prims.rewrites import Uses, rewritten
from ...prims.term import Elementwise, Term, add
from ...prims.views import View
from ...prims.weights import evaluated
from . import calls
from .calls import Finite, HostNumber, function_of, product_in, without_bias

_IN_HALF = (torch.matmul, functional.linear, calls.convolve, calls.convolve_relu, calls.attend)
_LARGEST_HALF = 65504
_EITHER_WAY = (View, Gelu, Silu, Finite)


def keep_narrow(term: Term, uses: Uses) -> Term | None:
    """Rules widen, compute and round back. One kernel of torch does all three."""
    if not isinstance(term.op, Convert) or term.dtype not in (FLOAT16, BFLOAT16) or term.is_known:
        return None
    source, dtype = term.operands[0], term.dtype
    if (sums := _narrow_product(source, dtype)) is not None:
        return sums
    if not isinstance(source.op, Elementwise | Composite) or isinstance(source.op, Attention):
        return None
    operands = [_unwidened(x, dtype) for x in source.operands]
    if source.op == add and operands[0] is None:  # a layer with its bias
        operands[0] = _narrow_product(source.operands[0], dtype)
    found = tuple(x for x in operands if x is not None)
    return Term(source.op, found, dtype, term.shape) if len(found) == len(operands) else None


def _narrow_product(sums: Term, dtype: DType) -> Term | None:
    if isinstance(sums.op, Matmul | Convolution) and sums.operands[0].dtype == dtype:
        return None if sums.is_known else product_in(dtype, sums)
    return None


def _unwidened(x: Term, dtype: DType) -> Term | None:
    """The same values in `dtype`, if that costs no kernel."""
    if _is_widened(x, dtype):
        return x.operands[0]
    if x.is_known and np.array_equal(evaluated(Convert(dtype)(x)), evaluated(x)):
        return Convert(dtype)(x)
    return None


def _is_widened(x: Term, dtype: DType) -> bool:
    return x.op == Convert(FLOAT32) and x.operands[0].dtype == dtype


def in_half_precision(computation: Computation) -> Computation:
    """Products run in float16. Sums, norms, the inputs and the results keep float32."""
    return rewritten(computation, _halve)


def _halve(term: Term, uses: Uses) -> Term | None:
    if term.dtype != FLOAT32 or term.is_known:
        return None
    if function_of(term) not in _IN_HALF and not _may_follow(term):
        return None
    return widen(Term(term.op, tuple(map(_halved, term.operands)), FLOAT16, term.shape))


def _may_follow(term: Term) -> bool:
    """These take their tensor as it comes, which saves casts between two products."""
    if term.op in (maximum, minimum):
        bound, x = term.operands
        return not bound.ndim and _unwidened(bound, FLOAT16) is not None and _is_widened(x, FLOAT16)
    wide, bias = without_bias(term, 1)
    if bias is not None and _is_widened(wide, FLOAT16):
        is_in_range = bias.is_known and bool(np.abs(evaluated(bias)).max() <= _LARGEST_HALF)
        return is_in_range and function_of(wide.operands[0]) is calls.convolve
    is_either_way = isinstance(term.op, _EITHER_WAY) or function_of(term) is calls.max_pool
    return is_either_way and _is_widened(term.operands[0], FLOAT16)


def _halved(x: Term) -> Term:
    if _is_widened(x, FLOAT16):
        return x.operands[0]
    return x if isinstance(x.op, HostNumber) else Convert(FLOAT16)(x)
