"""The primitives that copy tensors into a larger one."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from ..ir.dtypes import Tensor
from ..ir.refusal import require
from ..ir.sizes import Size, require_shape
from .elementwise import DTYPES
from .term import Primitive, Signature, Term, common_dtype
from .views import with_size


@dataclass(frozen=True)
class Concat(Primitive):
    axis: int

    def infer(self, *parts: Term) -> Signature:
        shape, axis = parts[0].shape, self.axis
        for part in parts[1:]:
            require_shape(with_size(part.shape, axis, 1), with_size(shape, axis, 1))
        total = sum(part.shape[axis] for part in parts)
        return common_dtype("concat", DTYPES, *parts), with_size(shape, axis, total)

    def evaluate(self, *parts: Tensor) -> Tensor:
        return np.concatenate(parts, self.axis)


@dataclass(frozen=True)
class Pad(Primitive):
    """Surrounds its first operand with its second, which has no axes."""

    amounts: tuple[Any, ...]  # before and after each axis

    def infer(self, x: Term, fill: Term) -> Signature:
        require(all(n == 0 or n >= 1 for pair in self.amounts for n in pair), "it pads by nothing")
        shape = tuple(size + sum(pair) for size, pair in zip(x.shape, self.amounts, strict=True))
        return common_dtype("pad", DTYPES, x, fill), shape

    def evaluate(self, x: Tensor, fill: Tensor) -> Tensor:
        return np.pad(x, self.amounts, constant_values=fill)


def concat(parts: Sequence[Term], axis: int) -> Term:
    return parts[0] if len(parts) == 1 else Concat(axis % parts[0].ndim)(*parts)


def pad(x: Term, amounts: Sequence[tuple[Size, Size]], fill: Term | float = 0) -> Term:
    """`amounts` are for the last axes."""
    amounts = [(before or 0, after or 0) for before, after in amounts]  # a symbol may be 0
    if all(pair == (0, 0) for pair in amounts):
        return x
    return Pad((*[(0, 0)] * (x.ndim - len(amounts)), *amounts))(x, x.like(fill))
