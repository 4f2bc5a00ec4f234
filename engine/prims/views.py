"""The primitives that only rearrange indices. A backend can do most of them with strides."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from ..ir.dtypes import DType, Tensor
from ..ir.refusal import require
from ..ir.sizes import Shape, Size, broadcast_shapes, product, require_same, require_shape
from .sources import iota
from .term import Primitive, Signature, Term, literal


@dataclass(frozen=True)
class View(Primitive):
    is_view: ClassVar[bool] = True


@dataclass(frozen=True)
class Reshape(View):
    shape: Any

    def infer(self, x: Term) -> Signature:
        require(all(size >= 1 for size in self.shape), "a tensor is empty")
        require_same(x.numel, product(self.shape))
        return x.dtype, self.shape

    def evaluate(self, x: Tensor) -> Tensor:
        return np.reshape(x, self.shape)


@dataclass(frozen=True)
class Transpose(View):
    order: tuple[int, ...]

    def infer(self, x: Term) -> Signature:
        require(sorted(self.order) == list(range(x.ndim)), "its axes are no permutation")
        return x.dtype, tuple(x.shape[axis] for axis in self.order)

    def evaluate(self, x: Tensor) -> Tensor:
        return x.transpose(self.order)


@dataclass(frozen=True)
class Broadcast(View):
    shape: Any

    def infer(self, x: Term) -> Signature:
        require(all(size == 0 or size >= 1 for size in self.shape), "a tensor is empty")
        require_shape(broadcast_shapes(self.shape, x.shape), self.shape)
        return x.dtype, self.shape

    def evaluate(self, x: Tensor) -> Tensor:
        return np.broadcast_to(x, self.shape)


@dataclass(frozen=True)
class Slice(View):
    """`count` elements along an axis. The step may be negative, but not zero."""

    axis: int
    start: Any
    count: Any
    step: Any = 1

    def infer(self, x: Term) -> Signature:
        require(self.count >= 1, "a tensor is empty")
        ends = self.start, self.start + (self.count - 1) * self.step
        require(all(0 <= end < x.shape[self.axis] for end in ends), "an index is out of range")
        return x.dtype, with_size(x.shape, self.axis, self.count)

    def evaluate(self, x: Tensor) -> Tensor:
        rest = np.moveaxis(x, self.axis, 0)[self.start :: self.step]
        return np.moveaxis(rest[: self.count], 0, self.axis)


@dataclass(frozen=True)
class Unfold(View):
    """The axis counts windows, and a new last axis counts the `taps` of each."""

    axis: int
    taps: Any
    step: Any
    dilation: int = 1

    def infer(self, x: Term) -> Signature:
        count = window_count(x.shape[self.axis], self.taps, self.step, self.dilation)
        return x.dtype, (*with_size(x.shape, self.axis, count), self.taps)

    def evaluate(self, x: Tensor) -> Tensor:
        windows = sliding_window_view(x, (self.taps - 1) * self.dilation + 1, self.axis)
        spaced = np.moveaxis(windows, self.axis, 0)[:: self.step, ..., :: self.dilation]
        return np.moveaxis(spaced, 0, self.axis)


def window_count(size: Size, taps: Size, step: Size, dilation: int) -> Size:
    room = size - (taps - 1) * dilation - 1
    require(taps >= 1 and step >= 1 and dilation >= 1 and room >= 0, "its window does not fit")
    return room // step + 1


def with_size(shape: Shape, axis: int, *sizes: Size) -> Shape:
    """The shape with these sizes, or none, in the place of one axis."""
    return (*shape[:axis], *sizes, *shape[axis + 1 :])


def reshape(x: Term, shape: Iterable[Size]) -> Term:
    shape = tuple(shape)
    return x if shape == x.shape else Reshape(shape)(x)


def transpose(x: Term, order: Iterable[int]) -> Term:
    order = tuple(order)
    return x if order == tuple(range(x.ndim)) else Transpose(order)(x)


def broadcast(x: Term, shape: Iterable[Size]) -> Term:
    shape = tuple(shape)
    return x if shape == x.shape else Broadcast(shape)(x)


def compact(x: Term) -> Term:
    """Undoes a broadcast, but keeps the rank."""
    rank = x.ndim
    while isinstance(x.op, Broadcast):
        x = x.operands[0]
    return reshape(x, (*[1] * (rank - x.ndim), *x.shape))


def sliced(x: Term, axis: int, start: Size, count: Size, step: Size = 1) -> Term:
    is_whole = (start, count, step) == (0, x.shape[axis], 1)
    return x if is_whole else Slice(axis % x.ndim, start, count, step)(x)


def selected(x: Term, axis: int, index: Size) -> Term:
    return reshape(sliced(x, axis, index, 1), with_size(x.shape, axis, *()))


def flipped(x: Term, axis: int) -> Term:
    return sliced(x, axis, x.shape[axis] - 1, x.shape[axis], -1)


def pieces(x: Term, axis: int, lengths: Sequence[Size]) -> list[Term]:
    parts: list[Term] = []
    start: Size = 0
    for length in lengths:
        parts.append(sliced(x, axis, start, length))
        start += length
    require_same(start, x.shape[axis])
    return parts


def move_axes(x: Term, axes: Sequence[int], place: int) -> Term:
    """The result has `axes`, in this order, from `place` on."""
    others = [axis for axis in range(x.ndim) if axis not in axes]
    return transpose(x, [*others[:place], *axes, *others[place:]])


def swap_last(x: Term) -> Term:
    return move_axes(x, [x.ndim - 1], x.ndim - 2)


def new_axis(x: Term, axis: int) -> Term:
    axis %= x.ndim + 1
    return reshape(x, (*x.shape[:axis], 1, *x.shape[axis:]))


def without_axes(x: Term, axes: Iterable[int]) -> Term:
    """Each must have one element."""
    dropped = set(axes)
    return reshape(x, (size for axis, size in enumerate(x.shape) if axis not in dropped))


def along(vector: Term, axis: int, ndim: int) -> Term:
    """A vector, shaped to broadcast along one axis of a tensor with `ndim` of them."""
    return reshape(vector, (vector.numel, *[1] * (ndim - axis - 1)))


def positions(shape: Shape, axis: int) -> Term:
    return along(iota(shape[axis]), axis % len(shape), len(shape))


def full(shape: Iterable[Size], value: Size | float, dtype: DType) -> Term:
    return broadcast(literal(value, dtype), shape)
