"""Tensors in script code. One stays in registers until a variable or an object must hold it."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

from ....ir import types as script
from ....ir.dtypes import BOOL, DType
from ....ir.refusal import require
from ..machine.values import I1, I8, Value, select
from ..program.statements import ELEMENT_TYPES
from . import layout
from .code import Code, Object, routine
from .heap import move_items, new_object, new_record
from .layout import AXES, OFFSET, SIGNATURE, STORAGE, WORD, State

_TOO_MANY = 1 << 56  # elements for any heap, but few enough for their bytes to be counted
Axis = tuple[Value, Value]  # a size, and a stride in bytes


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
    def empty(cls, code: Code, dtype: DType, length: Value | None = None) -> Strided:
        """Without a length it has no axes."""
        stride = code.integer(dtype.itemsize)
        size = stride if length is None else length.intrinsic("umin", _TOO_MANY) * stride
        storage = new_object(code, script.ANY, (size + (WORD - 1)) >> 3, 0)
        storage.header(layout.LENGTH).set(size)
        return cls(code, dtype, storage, code.integer(0), [(length, stride)] if length else [])

    @classmethod
    def computed(
        cls, code: Code, dtype: DType, length: Value | None, element: Callable[[Value], Value]
    ) -> Strided:
        if length is None:
            return cls(code, dtype, None, element(code.integer(0)))
        result = cls.empty(code, dtype, length)
        with code.each(length) as index:
            result.selected(0, index).store(element(index))
        return result

    @property
    def rank(self) -> int:
        return len(self.axes)

    @property
    def length(self) -> Value | None:
        """Of a tensor with one axis, or None without any."""
        require(self.rank <= 1, "script code computes only on tensors with at most one axis")
        return self.axes[0][0] if self.axes else None

    def viewed(self, distance: Value | int, axes: Sequence[Axis]) -> Strided:
        whole = self.in_memory()
        return replace(whole, offset=whole.offset + distance, axes=axes, box=None)

    def selected(self, axis: int, index: Value) -> Strided:
        """Nothing here checks an index."""
        return self.viewed(index * self.axes[axis][1], [*self.axes[:axis], *self.axes[axis + 1 :]])

    def at(self, index: Value) -> Value:
        """An element of a tensor with at most one axis, which is broadcast."""
        if self.length is None:
            return self.load()
        return self.selected(0, select(self.length.equals(1), 0, index)).load()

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


@routine
def _make_private(code: Code, storage: Object) -> None:
    """An argument's memory is read where it lies, until the first write."""
    storage.mark_changed()
    move_items(code, storage, storage.header(layout.CAPACITY).get(), storage.length)
