"""Tensors in script code. One stays in registers until a variable or an object must hold it."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, replace
from functools import reduce

from ....ir import types as script
from ....ir.dtypes import BOOL, DType
from ....ir.refusal import require
from ..machine.values import I1, I8, Value, select
from ..program.statements import ELEMENT_TYPES
from . import layout
from .code import Code, Object, routine
from .heap import move_items, new_object, new_record
from .layout import AXES, OFFSET, SIGNATURE, STORAGE, WORD, State

_TOO_MANY = 1 << 31  # so that no product of two overflows
Axis = tuple[Value, Value]  # a size, and a stride in bytes
Indices = Sequence[Value]


@dataclass(frozen=True)
class Strided:
    code: Code
    dtype: DType
    storage: Object | None  # None for an element that was just computed
    offset: Value  # or that element
    axes: Sequence[Axis] = ()
    box: Object | None = None  # the object that it came from, whose identity it keeps

    @classmethod
    def in_box(cls, box: Object, dtype: DType, rank: int) -> Strided:
        offset, _, *numbers = (box.get(place) for place in range(OFFSET, AXES + 2 * rank))
        axes = list(zip(numbers[::2], numbers[1::2], strict=True))
        return cls(box.code, dtype, box.get(STORAGE, script.ANY), offset, axes, box)

    @classmethod
    def checked(cls, box: Object, dtype: DType, rank: int) -> Strided:
        require(dtype in layout.DTYPES, f"there is no compiled arithmetic on {dtype}")
        fits = box.get(SIGNATURE).equals(layout.signature_of(dtype, rank))
        box.code.require(fits, "a tensor has another dtype or rank than when it was profiled")
        return cls.in_box(box, dtype, rank)

    @classmethod
    def empty(cls, code: Code, dtype: DType, sizes: Sequence[Value] = ()) -> Strided:
        """Dense, with its last axis innermost."""
        axes, span = [], code.integer(dtype.itemsize)
        for size in reversed(sizes):
            code.require((size | span).is_below_unsigned(_TOO_MANY), "a tensor is too large")
            axes.append((size, span))
            span *= size
        storage = new_object(code, script.ANY, (span + (WORD - 1)) >> 3, 0)
        storage.header(layout.LENGTH).set(span)
        return cls(code, dtype, storage, code.integer(0), axes[::-1])

    @classmethod
    def computed(
        cls, code: Code, dtype: DType, sizes: Sequence[Value], element: Callable[[Indices], Value]
    ) -> Strided:
        if not sizes:
            return cls(code, dtype, None, element([]))
        result = cls.empty(code, dtype, sizes)
        with each_index(code, sizes) as indices:
            result.element(indices).store(element(indices))
        return result

    @property
    def rank(self) -> int:
        return len(self.axes)

    @property
    def sizes(self) -> list[Value]:
        return [size for size, _ in self.axes]

    @property
    def numel(self) -> Value:
        return reduce(Value.__mul__, self.sizes, self.code.integer(1))

    def axis(self, dim: int, extra: int = 0) -> int:
        require(-self.rank - extra <= dim < self.rank + extra, "a dimension is out of range")
        return dim % (self.rank + extra)

    def viewed(self, distance: Value | int, axes: Sequence[Axis]) -> Strided:
        whole = self.in_memory()
        return replace(whole, offset=whole.offset + distance, axes=axes, box=None)

    def selected(self, axis: int, index: Value) -> Strided:
        """Nothing here checks an index."""
        return self.viewed(index * self.axes[axis][1], [*self.axes[:axis], *self.axes[axis + 1 :]])

    def element(self, indices: Indices) -> Strided:
        """Or, for fewer indices than axes, what remains."""
        return reduce(lambda rest, index: rest.selected(0, index), indices, self)

    def at(self, indices: Indices) -> Value:
        """As if it were broadcast."""
        pairs = zip(self.sizes, indices[len(indices) - self.rank :], strict=True)
        return self.element([select(size.equals(1), 0, index) for size, index in pairs]).load()

    def cloned(self) -> Strided:
        return Strided.computed(
            self.code, self.dtype, self.sizes, lambda at: self.element(at).load()
        )

    def flattened(self) -> Strided:
        """A copy, unless it has one axis already."""
        if self.rank == 1:
            return self
        return self.cloned().viewed(0, [(self.numel, self.code.integer(self.dtype.itemsize))])

    def load(self) -> Value:
        """The first element."""
        if self.storage is None:
            return self.offset
        address = self.storage.items.advance(I8, self.offset)
        return (
            address.load(I8).to(I1)
            if self.dtype == BOOL
            else address.load(ELEMENT_TYPES[self.dtype])
        )

    def store(self, element: Value) -> None:
        assert self.storage is not None
        address = self.storage.items.advance(I8, self.offset)
        address.store(element.to(I8) if self.dtype == BOOL else element)

    def writable(self) -> Strided:
        assert self.storage is not None
        with self.code.when(self.storage.header(layout.STATE).get().differs(State.CHANGED)):
            _make_private(self.code, self.storage)
        return self

    def in_memory(self) -> Strided:
        if self.storage is not None:
            return self
        result = Strided.empty(self.code, self.dtype)
        result.store(self.offset)
        return result

    def boxed(self) -> Object:
        kind = script.TensorType(self.dtype, (None,) * self.rank)
        if self.box is not None:
            return Object(self.box, kind)
        whole, signature = self.in_memory(), layout.signature_of(self.dtype, self.rank)
        assert whole.storage is not None
        numbers = [number for axis in self.axes for number in axis]
        fields = [whole.storage, whole.offset, self.code.integer(signature), *numbers]
        return new_record(self.code, kind, fields)


@contextmanager
def each_index(code: Code, sizes: Sequence[Value]) -> Iterator[Indices]:
    with ExitStack() as loops:
        yield [loops.enter_context(code.each(size)) for size in sizes]


@routine
def _make_private(code: Code, storage: Object) -> None:
    """An argument's memory is read where it lies, until the first write."""
    storage.mark_changed()
    move_items(code, storage, storage.header(layout.CAPACITY).get(), storage.length)
