"""Reads and writes at positions that tensors give. A group declines an index out of range."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from ..ir.dtypes import INT64, Tensor
from ..ir.refusal import require
from ..ir.sizes import Shape, Size, broadcast_shapes, require_shape
from .elementwise import DTYPES
from .term import ORDERED, Elementwise, Primitive, Signature, Term, common_dtype
from .views import move_axes

OUT_OF_RANGE = "an index is out of range"


def _indexed_shape(x: Term, indices: Sequence[Term]) -> Shape:
    require(1 <= len(indices) <= x.ndim, "it has too many indices")
    common_dtype("index", [INT64], *indices)
    return (*broadcast_shapes(*(index.shape for index in indices)), *x.shape[len(indices) :])


def _check_range(x: Tensor, indices: Sequence[Tensor]) -> None:
    pairs = zip(indices, x.shape, strict=False)
    require(all(((index >= 0) & (index < size)).all() for index, size in pairs), OUT_OF_RANGE)


@dataclass(frozen=True)
class Gather(Primitive):
    """`x[i, j, ...]`, with an index for each of the first axes. The indices broadcast."""

    def infer(self, x: Term, *indices: Term) -> Signature:
        return x.dtype, _indexed_shape(x, indices)

    def evaluate(self, x: Tensor, *indices: Tensor) -> Tensor:
        _check_range(x, indices)
        return np.asarray(x[indices])

    def elements_touched(self, term: Term) -> Size:
        return 2 * term.numel


@dataclass(frozen=True)
class Scatter(Primitive):
    """A copy of `x` after `x[i, j, ...] = updates`, done in the order of the indices."""

    combiner: Elementwise | None  # of an element and its update; None keeps the update

    def infer(self, x: Term, updates: Term, *indices: Term) -> Signature:
        shape = _indexed_shape(x, indices)
        require_shape(broadcast_shapes(shape, updates.shape), shape)
        return common_dtype("scatter", ORDERED if self.combiner else DTYPES, x, updates), x.shape

    def evaluate(self, x: Tensor, updates: Tensor, *indices: Tensor) -> Tensor:
        _check_range(x, indices)
        result = x.copy()
        if self.combiner is None:
            result[indices] = updates
        else:
            ufunc: Any = self.combiner.function
            ufunc.at(result, indices, updates)
        return result


gather = Gather()


def take(x: Term, axis: int, index: Term) -> Term:
    """The result has the index's axes in the place of `axis`."""
    return move_axes(gather(move_axes(x, [axis], 0), index), range(index.ndim), axis)
