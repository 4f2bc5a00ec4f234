"""Reductions, and the ways in which they and scatters combine elements."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

import numpy as np

from ..ir.dtypes import FLOAT64, DType, Tensor
from ..ir.sizes import product
from .elementwise import maximum, minimum
from .term import ORDERED, Elementwise, Primitive, Signature, Term, add, common_dtype, multiply


def neutral(combiner: Elementwise, dtype: DType) -> Any:
    """The element that changes nothing."""
    if combiner in (add, multiply):
        return int(combiner == multiply)
    if dtype.kind in "fb":
        extremes: Any = (-np.inf, np.inf) if dtype.kind == "f" else (False, True)
    else:
        extremes = np.iinfo(dtype).min, np.iinfo(dtype).max
    return extremes[combiner == minimum]


@dataclass(frozen=True)
class Reduce(Primitive):
    """The result keeps the axes, with one element each. A long sum does not drift."""

    combiner: Elementwise  # add, multiply, maximum or minimum
    axes: tuple[int, ...]

    def infer(self, x: Term) -> Signature:
        shape = tuple(1 if axis in self.axes else size for axis, size in enumerate(x.shape))
        return common_dtype("reduction", ORDERED, x), shape

    def evaluate(self, x: Tensor) -> Tensor:
        ufunc: Any = self.combiner.function
        dtype = FLOAT64 if x.dtype.kind == "f" else x.dtype
        return np.asarray(ufunc.reduce(x, self.axes, dtype, keepdims=True), x.dtype)


@dataclass(frozen=True)
class Scan(Primitive):
    """Each element combined with all before it along an axis."""

    combiner: Elementwise
    axis: int

    def infer(self, x: Term) -> Signature:
        return common_dtype("scan", ORDERED, x), x.shape

    def evaluate(self, x: Tensor) -> Tensor:
        ufunc: Any = self.combiner.function
        dtype = FLOAT64 if x.dtype.kind == "f" else x.dtype
        return np.asarray(ufunc.accumulate(x, self.axis, dtype), x.dtype)


def reduce(combiner: Elementwise, x: Term, axes: Iterable[int]) -> Term:
    long_axes = tuple(sorted(axis % x.ndim for axis in axes if x.shape[axis] != 1))
    return Reduce(combiner, long_axes)(x) if long_axes else x


def total(x: Term, axes: Iterable[int]) -> Term:
    return reduce(add, x, axes)


def highest(x: Term, axes: Iterable[int]) -> Term:
    return reduce(maximum, x, axes)


def mean(x: Term, axes: Iterable[int]) -> Term:
    axes = list(axes)
    return total(x, axes) / product(x.shape[axis] for axis in axes)
