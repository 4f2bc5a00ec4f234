"""Buffers, and strided views of them. Every tensor of a program is a view."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from enum import Enum, auto

from ....ir.dtypes import DType, Tensor
from .sizes import Shape, Size, example_of, product


class Storage(Enum):
    INPUT = auto()
    OUTPUT = auto()
    CONSTANT = auto()
    SCRATCH = auto()  # has no memory at all if its values never leave the registers
    ROW = auto()  # scratch of which each thread has its own
    POSITIONS = auto()  # has no memory: each element equals its own offset


@dataclass(eq=False)
class Buffer:
    dtype: DType
    length: Size  # in elements
    storage: Storage
    contents: Callable[[], Tensor] | None = None  # of a constant, made only if it is compiled


@dataclass(frozen=True)
class View:
    """Strides and the offset count elements. A stride may be zero or negative."""

    buffer: Buffer
    shape: Shape
    strides: Shape
    offset: Size = 0

    @classmethod
    def of_new_buffer(cls, dtype: DType, shape: Sequence[Size], storage: Storage) -> View:
        return cls(Buffer(dtype, product(shape), storage), tuple(shape), dense_strides(shape))

    @property
    def dtype(self) -> DType:
        return self.buffer.dtype

    @property
    def rank(self) -> int:
        return len(self.shape)

    @property
    def numel(self) -> Size:
        return product(self.shape)

    @property
    def long_axes(self) -> list[int]:
        """The axes that are not known to have just one element."""
        return [axis for axis, size in enumerate(self.shape) if size != 1]

    @property
    def is_contiguous(self) -> bool:
        dense = dense_strides(self.shape)
        return all(self.strides[axis] == dense[axis] for axis in self.long_axes)

    @property
    def is_broadcast(self) -> bool:
        return any(self.strides[axis] == 0 for axis in self.long_axes)

    @property
    def memory_order(self) -> list[int]:
        """The long axes, from the greatest stride to the least."""
        return sorted(self.long_axes, key=lambda axis: -abs(example_of(self.strides[axis])))

    def with_axes(self, axes: Iterable[int]) -> View:
        """These axes in this order. Each of the others stays at index 0."""
        axes = list(axes)
        shape, strides = (tuple(sizes[a] for a in axes) for sizes in (self.shape, self.strides))
        return View(self.buffer, shape, strides, self.offset)

    def without_axes(self, axes: Iterable[int]) -> View:
        dropped = set(axes)
        return self.with_axes(axis for axis in range(self.rank) if axis not in dropped)

    def with_new_axis(self, axis: int, size: Size = 1, stride: Size = 0) -> View:
        shape = (*self.shape[:axis], size, *self.shape[axis:])
        strides = (*self.strides[:axis], stride, *self.strides[axis:])
        return View(self.buffer, shape, strides, self.offset)

    def swapped(self, first: int, second: int) -> View:
        axes = list(range(self.rank))
        axes[first], axes[second] = axes[second], axes[first]
        return self.with_axes(axes)

    def sliced(self, axis: int, start: Size, count: Size, step: Size = 1) -> View:
        stride = self.strides[axis]
        rest = replace(self, offset=self.offset + start * stride).without_axes([axis])
        return rest.with_new_axis(axis, count, stride * step)

    def selected(self, axis: int, index: Size) -> View:
        return self.sliced(axis, index, 1).without_axes([axis])

    def broadcast_to(self, shape: Shape) -> View:
        """For a shape that `Assumptions.broadcast` has found to fit."""
        added = len(shape) - self.rank
        strides = (
            stride if size != 1 and example_of(size) == example_of(wanted) else 0
            for size, stride, wanted in zip(self.shape, self.strides, shape[added:], strict=True)
        )
        return View(self.buffer, shape, (*[0] * added, *strides), self.offset)


def dense_strides(shape: Sequence[Size]) -> Shape:
    strides: list[Size] = []
    stride: Size = 1
    for size in reversed(shape):
        strides.append(stride)
        stride = stride * size
    return tuple(reversed(strides))


def can_merge(view: View, axis: int) -> bool:
    """Whether this axis and the next step through memory as one axis would."""
    return view.strides[axis] == view.strides[axis + 1] * view.shape[axis + 1]


def merged(view: View, axis: int) -> View:
    size = view.shape[axis] * view.shape[axis + 1]
    return view.without_axes([axis, axis + 1]).with_new_axis(axis, size, view.strides[axis + 1])
