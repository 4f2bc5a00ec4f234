"""Appends statements to a program. Each one gets a buffer of its own; fusion removes most."""

from collections.abc import Iterable, Sequence
from dataclasses import replace

from ....ir.dtypes import BOOL, DType
from ....ir.sizes import Shape, Size, example_of, product
from ..machine.values import Value
from .statements import (
    TRANSPOSED_SIDE,
    Formula,
    Map,
    Operand,
    Reduce,
    Reducer,
    Statement,
    Step,
    Transposition,
    Verify,
)
from .views import Buffer, Storage, View

SHORTEST_USEFUL_AXIS = 4
_WORTH_SHARING, _LONG_ROW = 1 << 16, 128  # elements
_WORTH_A_KERNEL = 1 << 12  # elements
_WORTH_A_COPY = 8  # reads of each element


def identity(x: Value) -> Value:
    return x


class Builder:
    def __init__(self) -> None:
        self.steps: list[Step] = []
        self.reasons: list[str] = []

    def allocate(self, dtype: DType, shape: Shape, order: Sequence[int] | None = None) -> View:
        """Scratch memory, with its long axes laid out in `order`."""
        return View.of_new_buffer(dtype, shape, Storage.SCRATCH, order)

    def room(self, dtype: DType, length: Size, shape: Shape) -> View:
        """Memory for a head's own use, of which each thread has its own."""
        return View(Buffer(dtype, length, Storage.ROW), shape, (0,) * len(shape))

    def number_of(self, reason: str) -> int:
        if reason not in self.reasons:
            self.reasons.append(reason)
        return self.reasons.index(reason)

    def append(self, statement: Statement, order: Sequence[int]) -> View:
        """Axes go in this order and the others are dropped, so that like statements match."""
        self.steps.append(statement.with_views(lambda view: view.with_axes(order)))
        return statement.target

    def map(
        self,
        formula: Formula,
        operands: Sequence[Operand],
        dtype: DType,
        shape: Shape,
        declines_for: str | None = None,
    ) -> View:
        """The result is laid out as the operands are. See `Verify` for `declines_for`."""
        operands = [x.broadcast_to(shape) if isinstance(x, View) else x for x in operands]
        order = _leading_order(operands) or _short_axes_first(shape)
        target = self.allocate(dtype, shape, order)
        fitted = tuple(self._adjacent(x, order[-1]) if order else x for x in operands)
        if declines_for is None:
            return self.append(Map(target, fitted, frozenset(), formula), order)
        reason = self.number_of(declines_for)
        return self.append(Verify(target, fitted, frozenset(), formula, reason), order)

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
        self.append(Reduce(result.broadcast_to(source.shape), (source,), reduced, reducer), order)
        return result

    def copy(self, source: Operand, target: View) -> View:
        """It walks the source in order, so that it can join the statement that makes it."""
        order = target.memory_order
        if isinstance(source, View):
            source = source.broadcast_to(target.shape)
            own = _leading_order([source]) or order
            if _is_worth_transposing(source, target):
                return self.append(Transposition(target, (source,), frozenset()), own)
            order = own
        return self.append(Map(target, (source,), frozenset(), identity), order)

    def in_order(self, source: View, order: Sequence[int] | None = None) -> View:
        """Without gaps, and by default with the last axis innermost."""
        target = self.allocate(source.dtype, source.shape, order)
        is_so = all(source.strides[axis] == target.strides[axis] for axis in source.long_axes)
        return source if is_so else self.copy(source, target)

    def reshape(self, source: View, shape: Shape) -> View:
        """It copies only if no strides can describe the result, and then moves axes least."""
        if (view := source.reshaped(shape)) is not None:
            return view
        runs = _runs_of_axes(source.shape, shape)
        runs.sort(
            key=lambda run: -max((abs(example_of(source.strides[a])) for a in run), default=0)
        )
        dense = self.in_order(source, [axis for run in runs for axis in run])
        return dense.reshaped(shape) or self.in_order(source).with_shape(shape)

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


def _is_worth_transposing(source: View, target: View) -> bool:
    if source.is_broadcast or source.buffer.storage is Storage.POSITIONS or source.dtype == BOOL:
        return False
    if example_of(source.numel) < _WORTH_A_KERNEL:
        return False
    inner = {view: view.memory_order[-1] for view in (source, target)}
    return len(set(inner.values())) == 2 and all(
        view.strides[axis] == 1 and example_of(view.shape[axis]) >= TRANSPOSED_SIDE
        for view, axis in inner.items()
    )


def _runs_of_axes(old: Shape, new: Shape) -> list[list[int]]:
    """The long axes of the old shape, cut wherever the new one is cut too."""
    cuts = {product(new[:count]) for count in range(len(new) + 1)}
    runs: list[list[int]] = [[]]
    for axis, size in enumerate(old):
        if size != 1:
            runs[-1].append(axis)
            if product(old[: axis + 1]) in cuts:
                runs.append([])
    return runs


def _leading_order(operands: Sequence[Operand]) -> list[int] | None:
    """The memory order of the first operand that has an element for every index.

    One that was computed goes first, since its layout was chosen for the work around it.
    """
    whole = [x for x in operands if isinstance(x, View) and not x.is_broadcast]
    whole.sort(
        key=lambda view: [view.buffer.storage is x for x in (Storage.CONSTANT, Storage.INPUT)]
    )
    return whole[0].memory_order if whole else None


def _short_axes_first(shape: Shape) -> list[int]:
    """Vectors lie along the last axis, so it should not be one of coordinates or colours."""
    axes = [axis for axis, size in enumerate(shape) if size != 1]
    return sorted(axes, key=lambda axis: example_of(shape[axis]) >= SHORTEST_USEFUL_AXIS)
