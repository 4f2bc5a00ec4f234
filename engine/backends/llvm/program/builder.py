"""Appends statements to a program. Each one gets a buffer of its own; fusion removes most."""

from collections.abc import Iterable, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from ....ir.dtypes import FLOAT32, DType
from ....limits import get_limits
from ..machine.values import Value
from .assumptions import Assumptions
from .errors import NotLowerableError
from .sizes import Polynomial, Shape, Size, example_of, product, varies_in_loop
from .statements import Formula, Literal, Map, Operand, Reduce, Reducer, RuntimeFloat, Step
from .views import Buffer, Storage, View, can_merge, dense_strides, merged

SHORTEST_USEFUL_AXIS = 4
_WORTH_SHARING, _LONG_ROW = 1 << 16, 128  # elements
_WORTH_A_COPY = 8  # reads of each element


def identity(x: Value) -> Value:
    return x


class Builder:
    def __init__(self) -> None:
        self.assume = Assumptions()
        self.steps: list[Step] = []
        self.rectified: set[Buffer] = set()  # about half of their elements are zero
        self.dtype: DType = FLOAT32  # of the result of the node that is being lowered

    def allocate(self, dtype: DType, shape: Shape, order: Sequence[int] | None = None) -> View:
        """Scratch memory, with its long axes laid out in `order`."""
        if any(map(varies_in_loop, shape)):
            raise NotLowerableError("a size changes from one iteration to the next")
        for size in shape:
            self.assume.require_ordered(1, size)
        self.assume.require_ordered(product(shape) * dtype.itemsize, get_limits().allocation_bytes)
        view = View.of_new_buffer(dtype, shape, Storage.SCRATCH)
        if order is None:
            return view
        strides = dict(zip(order, dense_strides([shape[axis] for axis in order]), strict=True))
        return View(view.buffer, shape, tuple(strides.get(axis, 0) for axis in range(len(shape))))

    def map(self, formula: Formula, operands: Sequence[Operand], dtype: DType) -> View:
        """Broadcast the operands and apply a formula. The result is laid out as they are."""
        shape = self.assume.broadcast(*(x.shape for x in operands if isinstance(x, View)))
        operands = [x.broadcast_to(shape) if isinstance(x, View) else x for x in operands]
        order = _leading_order(operands) or _short_axes_first(shape)
        target = self.allocate(dtype, shape, order)
        operands = [self._adjacent(x, order[-1]) if order else x for x in operands]
        self._append_map(formula, operands, target)
        return target

    def apply(self, formula: Formula, *arguments: Any, dtype: DType | None = None) -> View:
        """`map` on tensors and numbers that are first converted to the result's dtype."""
        dtype = self.dtype if dtype is None else dtype
        return self.map(formula, [self.convert(argument, dtype) for argument in arguments], dtype)

    def convert(self, source: Any, dtype: DType) -> Operand:
        """A tensor or a number as an operand of this dtype."""
        if isinstance(source, RuntimeFloat):
            source = source.view
        if isinstance(source, View):
            return self.cast(source, dtype)
        if not isinstance(source, int | float | Polynomial):
            raise NotLowerableError("an argument is neither a tensor nor a real number")
        if isinstance(source, float):
            _check_not_truncated(FLOAT32, dtype)
            if dtype == FLOAT32 and float(np.finfo(dtype).max) < abs(source) < np.inf:
                raise NotLowerableError("a number is beyond the range of float32")
        return Literal(source, dtype)

    def cast(self, source: View, dtype: DType) -> View:
        _check_not_truncated(source.dtype, dtype)
        return source if source.dtype == dtype else self.map(identity, [source], dtype)

    def reduce(self, reducer: Reducer, source: View, axes: Iterable[int]) -> View:
        """The result keeps the reduced axes, with one element each."""
        order = _leading_order([source]) or source.long_axes
        axes = set(axes)
        reduced = frozenset(place for place, axis in enumerate(order) if axis in axes)
        shape = tuple(1 if axis in axes else size for axis, size in enumerate(source.shape))
        if not reduced:
            return source
        row_length = example_of(product(source.shape[axis] for axis in order[1:]))
        is_large = example_of(source.numel) >= _WORTH_SHARING and row_length >= _LONG_ROW
        if len(reduced) == len(order) and is_large:  # threads can share rows, but not one sum
            return self.reduce(reducer, self.reduce(reducer, source, order[1:]), order[:1])
        result = self.allocate(source.dtype, shape, [axis for axis in order if axis not in axes])
        statement = Reduce(result.broadcast_to(source.shape), (source,), reduced, reducer)
        self.steps.append(statement.with_views(lambda view: view.with_axes(order)))
        return result

    def copy(self, source: Operand, target: View) -> View:
        self._append_map(identity, [source], target)
        return target

    def fill(self, shape: Shape, value: Any, dtype: DType) -> View:
        source = self.convert(value, dtype)
        if isinstance(source, View):
            self.assume.require_shape(source.shape, ())
            source = source.broadcast_to(shape)
        return self.copy(source, self.allocate(dtype, shape))

    def contiguous(self, source: View) -> View:
        if source.is_contiguous:
            return source
        return self.copy(source, self.allocate(source.dtype, source.shape))

    def expand(self, source: View, shape: Shape) -> View:
        self.assume.require_shape(self.assume.broadcast(shape, source.shape), shape)
        return source.broadcast_to(shape)

    def reshape(self, source: View, shape: Shape) -> View:
        """Copies only if no strides can describe the result."""
        self.assume.require_equal(source.numel, product(shape))
        strides = self._strides_for(source, shape)
        if strides is None:
            source, strides = self.contiguous(source), dense_strides(shape)
        return View(source.buffer, shape, strides, source.offset)

    def concatenate(self, pieces: Sequence[View], axis: int, dtype: DType) -> View:
        shape = list(pieces[0].shape)
        for piece in pieces[1:]:
            self.assume.require_equal(piece.rank, len(shape))
            self.assume.require_shape(*(p.without_axes([axis]).shape for p in (piece, pieces[0])))
            shape[axis] += piece.shape[axis]
        result = self.allocate(dtype, tuple(shape))
        start: Size = 0
        for piece in pieces:
            place = result.sliced(axis, start, piece.shape[axis])
            self.copy(self.cast(piece, dtype), place)
            start += piece.shape[axis]
        return result

    def _adjacent(self, operand: Operand, axis: int) -> Operand:
        """Copy a strided operand that is read many times over, so that vectors can load it."""
        if not isinstance(operand, View) or operand.strides[axis] in (0, 1):
            return operand
        varying = [a for a in operand.long_axes if operand.strides[a] != 0]
        distinct = tuple(size if a in varying else 1 for a, size in enumerate(operand.shape))
        if example_of(operand.numel) < _WORTH_A_COPY * example_of(product(distinct)):
            return operand
        order = sorted(varying, key=lambda a: a == axis)
        copy = self.allocate(operand.dtype, distinct, order)
        return self.copy(replace(operand, shape=distinct), copy).broadcast_to(operand.shape)

    def _append_map(self, formula: Formula, operands: Sequence[Operand], target: View) -> None:
        """Axes go in memory order and short ones are dropped, so that like statements match."""
        fitted = [x.broadcast_to(target.shape) if isinstance(x, View) else x for x in operands]
        order = _leading_order(fitted) or target.memory_order
        statement = Map(target, tuple(fitted), frozenset(), formula)
        self.steps.append(statement.with_views(lambda view: view.with_axes(order)))

    def _strides_for(self, source: View, shape: Shape) -> Shape | None:
        runs = source.with_axes(source.long_axes)
        for axis in reversed(range(runs.rank - 1)):
            runs = merged(runs, axis) if can_merge(runs, axis) else runs
        pending = list(zip(runs.shape, runs.strides, strict=True)) or [(1, 1)]
        strides: list[Size] = []
        covered: Size = 1
        for size in reversed(shape):
            length, stride = pending[-1]
            strides.append(stride * covered)
            covered = covered * size
            if len(pending) > 1 and example_of(covered) == example_of(length):
                self.assume.require_equal(covered, length)
                pending.pop()
                covered = 1
        return tuple(reversed(strides)) if len(pending) == 1 else None


def _leading_order(operands: Sequence[Operand]) -> list[int] | None:
    """The memory order of the first operand that has an element for every index."""
    whole = (x for x in operands if isinstance(x, View) and not x.is_broadcast)
    return next((view.memory_order for view in whole), None)


def _short_axes_first(shape: Shape) -> list[int]:
    """Vectors lie along the last axis, so it should not be one of coordinates or colours."""
    axes = [axis for axis, size in enumerate(shape) if size != 1]
    return sorted(axes, key=lambda axis: example_of(shape[axis]) >= SHORTEST_USEFUL_AXIS)


def _check_not_truncated(source: DType, target: DType) -> None:
    if source.kind == "f" and target.kind == "i":
        raise NotLowerableError("CPUs differ on converting a float to an integer")
