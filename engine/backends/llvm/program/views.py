"""Buffers, and strided views of them. Every tensor of a program is a view."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from enum import Enum, auto

from ....ir.dtypes import DType
from ....ir.sizes import Shape, Size, example_of, product
from ....prims.term import Term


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
    recipe: Term | None = None  # of a constant, which is evaluated only when it is linked

    @property
    def whole(self) -> View:
        return View(self, (self.length,), (1,))


@dataclass(frozen=True)
class View:
    """Strides and the offset count elements. A stride may be zero or negative."""

    buffer: Buffer
    shape: Shape
    strides: Shape
    offset: Size = 0

    @classmethod
    def of_new_buffer(
        cls, dtype: DType, shape: Shape, storage: Storage, order: Sequence[int] | None = None
    ) -> View:
        """`order` has all the long axes, from the greatest stride to the least."""
        order = range(len(shape)) if order is None else order
        strides = dict(zip(order, dense_strides([shape[axis] for axis in order]), strict=True))
        buffer = Buffer(dtype, product(shape), storage)
        return cls(buffer, shape, tuple(strides.get(axis, 0) for axis in range(len(shape))))

    @classmethod
    def of_weight(cls, recipe: Term) -> View:
        view = cls.of_new_buffer(recipe.dtype, recipe.shape, Storage.CONSTANT)
        view.buffer.recipe = recipe
        return view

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
    def is_broadcast(self) -> bool:
        return any(self.strides[axis] == 0 for axis in self.long_axes)

    @property
    def memory_order(self) -> list[int]:
        """The long axes, from the greatest stride to the least.

        Windows that slide have two axes of one stride. The longer fills vectors, so it goes last.
        """

        def place(axis: int) -> tuple[int, int]:
            stride = abs(example_of(self.strides[axis]))
            return -stride, example_of(self.shape[axis]) if stride else 0

        return sorted(self.long_axes, key=place)

    @property
    def axis_order(self) -> list[int]:
        """The same with every axis. One whose stride says nothing stays in its place."""
        telling = [axis for axis in self.memory_order if self.strides[axis] != 0]
        by_stride = iter(telling)
        return [next(by_stride) if axis in telling else axis for axis in range(self.rank)]

    def with_shape(self, shape: Shape) -> View:
        """Of a view that is dense, with its last axis innermost."""
        return View(self.buffer, shape, dense_strides(shape), self.offset)

    def reshaped(self, shape: Shape) -> View | None:
        """None if no strides can describe the result."""
        runs = self.with_axes(self.long_axes)
        for axis in reversed(range(runs.rank - 1)):
            runs = merged(runs, axis) if can_merge(runs, axis) else runs
        pending = list(zip(runs.shape, runs.strides, strict=True)) or [(1, 1)]
        strides: list[Size] = []
        covered: Size = 1
        for size in reversed(shape):
            length, stride = pending[-1]
            strides.insert(0, stride * covered)
            covered = covered * size
            if len(pending) > 1 and covered == length:
                pending.pop()
                covered = 1
        return View(self.buffer, shape, tuple(strides), self.offset) if len(pending) == 1 else None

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
        """For a shape that is known to fit."""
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
