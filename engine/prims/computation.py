"""What a backend compiles: the terms between a group's inputs and its results."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from ..ir.conditions import Conditions
from ..ir.dtypes import Tensor
from ..ir.sizes import Size, Symbol, as_symbol, example_of, substituted
from .term import Term, walk


class Layout(NamedTuple):
    """How a tensor lies in memory."""

    order: tuple[int, ...]  # its axes, from the greatest stride to the least
    is_dense: bool = True  # without gaps or repeats
    is_known: bool = True  # or else it stands for any

    @classmethod
    def of(cls, array: Tensor) -> "Layout":
        """An axis whose stride says nothing stays in its place."""
        if array.flags.c_contiguous:
            return cls(tuple(range(array.ndim)))
        strides = array.strides
        telling = [axis for axis, size in enumerate(array.shape) if size > 1 and strides[axis]]
        by_stride = iter(sorted(telling, key=lambda axis: -abs(strides[axis])))
        order = tuple(next(by_stride) if axis in telling else axis for axis in range(array.ndim))
        return cls(order, array.transpose(order).flags.c_contiguous)

    def admits(self, array: Tensor) -> bool:
        """A result's layout follows from the inputs', so they must lie as they did."""
        if self.is_dense:
            return array.transpose(self.order).flags.c_contiguous
        return not self.is_known or Layout.of(array).order == self.order


class TensorPort(NamedTuple):
    """An input or a result. A result is a new array, dense in the layout's order."""

    term: Term
    layout: Layout


class FloatPort(NamedTuple):
    term: Term


Input = TensorPort | FloatPort | Size
Result = TensorPort | Size


@dataclass(frozen=True)
class Computation:
    inputs: Sequence[Input]
    results: Sequence[Result]
    conditions: Conditions
    may_pause: bool = False  # its loops are the model's own, whose length has no bound

    @property
    def roots(self) -> list[Term]:
        return [result.term for result in self.results if isinstance(result, TensorPort)]

    def terms(self) -> Iterator[Term]:
        """All that a call computes, and the known terms that those read."""
        return walk(self.roots, lambda term: term.is_known)

    def bind(self, arguments: Sequence[Any]) -> dict[Symbol, int] | None:
        """The value of each symbol, or None if the arguments do not meet the conditions."""
        pairs: list[tuple[Size, int]] = []
        for expected, argument in zip(self.inputs, arguments, strict=True):
            if isinstance(expected, TensorPort):
                if isinstance(argument, np.ndarray) and not expected.layout.admits(argument):
                    return None
                pairs += zip(expected.term.shape, argument.shape, strict=True)
            elif not isinstance(expected, FloatPort):
                pairs.append((expected, argument))
        values = {symbol: actual for size, actual in pairs if (symbol := as_symbol(size))}
        if any(s.least is not None and value < s.least for s, value in values.items()):
            return None
        fits = all(substituted(size, values) == actual for size, actual in pairs)
        conditions = (example_of(substituted(s, values)) for s in self.conditions.of_loop(None))
        return values if fits and all(value >= 0 for value in conditions) else None
