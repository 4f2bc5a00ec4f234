"""Matrix products and convolutions.

Half precision sums to float32, and uint8 times int8 to int32.
"""

from dataclasses import dataclass
from typing import Any

import numpy as np

from ..ir.dtypes import BFLOAT16, FLOAT16, FLOAT64, INT8, INT32, UINT8, DType, Tensor
from ..ir.refusal import require
from ..ir.sizes import Size, broadcast_shapes, product, require_same
from ..ops.blas import multiplied
from ..ops.dispatch import aten
from .elementwise import NARROW
from .term import FLOATS, Primitive, Signature, Term, common_dtype
from .views import window_count


def _sum_dtype(left: Term, right: Term) -> DType:
    if (left.dtype, right.dtype) == (UINT8, INT8):
        return INT32
    dtype = common_dtype("product", FLOATS | {FLOAT16, BFLOAT16}, left, right)
    return NARROW.get(dtype, dtype)


def _widened(x: Tensor) -> Tensor:
    """Sums of bytes are exact in float64, which NumPy can multiply fast."""
    return x.astype(FLOAT64 if x.itemsize == 1 else NARROW.get(x.dtype, x.dtype), copy=False)


def _as_sums(result: Any, left: Tensor) -> Tensor:
    return np.asarray(result, INT32 if left.itemsize == 1 else None)


@dataclass(frozen=True)
class Matmul(Primitive):
    """[..., rows, depth] times [..., depth, columns].

    A third operand flags the rows that are needed. A backend may give zeros for the others.
    """

    is_mostly_small: bool = False  # a hint: few bytes on the left are above 128

    def infer(self, left: Term, right: Term, *needed: Term) -> Signature:
        require(min(left.ndim, right.ndim) >= 2, "an operand is no matrix")
        require_same(left.shape[-1], right.shape[-2])
        batch = broadcast_shapes(left.shape[:-2], right.shape[:-2])
        return _sum_dtype(left, right), (*batch, left.shape[-2], right.shape[-1])

    def evaluate(self, left: Tensor, right: Tensor, *needed: Tensor) -> Tensor:
        return _as_sums(multiplied(_widened(left), _widened(right)), left)

    def multiply_adds(self, term: Term) -> Size:
        return term.numel * term.operands[0].shape[-1]


@dataclass(frozen=True)
class Convolution(Primitive):
    """[batch, channels, *sizes] with filters [outputs, channels of a group, *taps]."""

    stride: tuple[int, ...]
    padding: tuple[Any, ...]  # zeros before and after each spatial axis
    dilation: tuple[int, ...]
    groups: int = 1
    is_mostly_small: bool = False  # as for `Matmul`

    def infer(self, x: Term, filters: Term) -> Signature:
        require(x.ndim == filters.ndim == len(self.stride) + 2, "the ranks differ")
        require_same(x.shape[1], filters.shape[1] * self.groups)
        require_same(filters.shape[0] % self.groups, 0)
        padded = (size + sum(pair) for size, pair in zip(x.shape[2:], self.padding, strict=True))
        counts = map(window_count, padded, filters.shape[2:], self.stride, self.dilation)
        return _sum_dtype(x, filters), (x.shape[0], filters.shape[0], *counts)

    def evaluate(self, x: Tensor, filters: Tensor) -> Tensor:
        padded, zeros = np.pad(_widened(x), [(0, 0), (0, 0), *self.padding]), [0] * len(self.stride)
        window = list(self.stride), zeros, list(self.dilation)
        sums = aten.convolution(padded, _widened(filters), None, *window, False, zeros, self.groups)
        return _as_sums(sums, x)

    def multiply_adds(self, term: Term) -> Size:
        return term.numel * product(term.operands[1].shape[1:])

    def elements_touched(self, term: Term) -> Size:
        """Its windows are copied out, to be the rows of a product."""
        windows = self.multiply_adds(term) // (term.shape[1] // self.groups)
        return super().elements_touched(term) + 2 * windows


matmul = Matmul()
