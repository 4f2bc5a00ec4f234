"""Operations that are written in primitives, but that a backend may claim whole."""

import math
from dataclasses import dataclass
from typing import ClassVar

import numpy as np

from ..ir.dtypes import BOOL, INT64, DType, Tensor
from ..ir.sizes import Size
from .elementwise import (
    Convert,
    convert,
    equal,
    erf,
    exp,
    log,
    minimum,
    rint,
    select,
    sqrt,
    tanh,
    widen,
)
from .products import matmul
from .reductions import highest, mean, total
from .sources import constant
from .term import Primitive, Signature, Term, walk
from .views import positions, swap_last
from .weights import evaluated


@dataclass(frozen=True)
class Composite(Primitive):
    is_pointwise: ClassVar[bool] = False

    def expand(self, *operands: Term) -> Term:
        """The same result from simpler terms."""
        raise NotImplementedError

    def infer(self, *operands: Term) -> Signature:
        result = self.expand(*operands)
        return result.dtype, result.shape

    def evaluate(self, *operands: Tensor) -> Tensor:
        return evaluated(self.expand(*map(constant, operands)))

    def multiply_adds(self, term: Term) -> Size:
        return sum(part.op.multiply_adds(part) for part in parts_of(term))


def parts_of(term: Term) -> list[Term]:
    """The terms that a composite stands for."""
    assert isinstance(term.op, Composite)
    is_operand = set(term.operands).__contains__
    return [x for x in walk([term.op.expand(*term.operands)], is_operand) if not is_operand(x)]


@dataclass(frozen=True)
class Sigmoid(Composite):
    is_pointwise = True

    def expand(self, *operands: Term) -> Term:
        return 1 / (1 + exp(-operands[0]))


@dataclass(frozen=True)
class Silu(Composite):
    is_pointwise = True

    def expand(self, *operands: Term) -> Term:
        (x,) = operands
        return x / (1 + exp(-x))


@dataclass(frozen=True)
class Gelu(Composite):
    is_pointwise = True
    by_tanh: bool

    def expand(self, *operands: Term) -> Term:
        (x,) = operands
        if self.by_tanh:
            return x * 0.5 * (1 + tanh(math.sqrt(2 / math.pi) * (x + 0.044715 * (x * x * x))))
        return x * 0.5 * (1 + erf(x * math.sqrt(0.5)))


@dataclass(frozen=True)
class Quantize(Composite):
    """The nearest integer to so many steps from a zero point, between two bounds on the steps.

    NaN gives the lower one.
    """

    is_pointwise = True
    dtype: DType
    zero_point: int
    bounds: tuple[int, int]

    def whole_steps(self, steps: Term) -> Term:
        low, high = self.bounds
        return rint(minimum(high, select(steps > low, steps, low)))

    def expand(self, *operands: Term) -> Term:
        return Convert(self.dtype)(self.whole_steps(operands[0]) + self.zero_point)


@dataclass(frozen=True)
class Softmax(Composite):
    axis: int
    is_log: bool = False

    def expand(self, *operands: Term) -> Term:
        shifted = operands[0] - highest(operands[0], [self.axis])
        powers = exp(shifted)
        sums = total(powers, [self.axis])
        return shifted - log(sums) if self.is_log else powers * (1 / sums)


@dataclass(frozen=True)
class Normalize(Composite):
    """Gives mean 0 and variance 1 over some axes. Operands: x, and perhaps a gain and a shift."""

    axes: tuple[int, ...]
    eps: float

    def expand(self, *operands: Term) -> Term:
        x, *affine = operands
        centred = x - mean(x, self.axes)
        result = centred * (1 / sqrt(mean(centred * centred, self.axes) + self.eps))
        return result * affine[0] + affine[1] if affine else result


@dataclass(frozen=True)
class Attention(Composite):
    """Operands: query, key, value, the scale, and any masks.

    A mask has bools, or floats to add, or the number of the last key that each query sees.
    """

    is_causal: bool
    blind_gives_zeros: bool = True  # for a query that may see no key; otherwise it gives NaN

    def expand(self, *operands: Term) -> Term:
        query, key, value, scale, *masks = operands
        scores = matmul(query, swap_last(key)) * scale
        if self.is_causal:
            masks.insert(0, positions(scores.shape, -2))
        for mask in masks:
            if mask.dtype == INT64:
                scores = select(positions(scores.shape, -1) > mask, -np.inf, scores)
            elif mask.dtype == BOOL:
                scores = scores + select(mask, scores.like(0), -np.inf)
            else:
                scores = scores + widen(mask)
        peak = highest(scores, [-1])
        powers = exp(scores - select(equal(peak, -np.inf), 0, peak))
        sums = total(powers, [-1])
        result = matmul(powers, widen(value)) * (
            1 / select(equal(sums, 0), int(self.blind_gives_zeros), sums)
        )
        return convert(result, query.dtype)


sigmoid = Sigmoid()
