"""How a kernel's function reaches its parameters and the elements of its views."""

from __future__ import annotations

from dataclasses import dataclass, field, replace

from ....ir.dtypes import BOOL, DType
from ....ir.sizes import Polynomial, Size, example_of
from ..machine.functions import Function, word
from ..machine.values import I8, I64, POINTER, VOID, Type, Value
from ..program.statements import ELEMENT_TYPES, Literal
from ..program.views import Buffer, Storage, View

# A size, or the address of a buffer's element at an offset.
Parameter = Polynomial | tuple[Buffer, Size] | None  # None: the word that takes a reason to decline


def stored_type(dtype: DType) -> Type:
    return I8 if dtype == BOOL else ELEMENT_TYPES[dtype]


@dataclass(frozen=True)
class Position:
    """`lanes` indices that follow one another along the lane axis."""

    lanes: int = 1
    indices: dict[int, Value] = field(default_factory=dict)  # by axis; the others are at 0
    is_new: Value | None = None  # false in the lanes that an earlier position has covered
    shifts: dict[int, int] = field(default_factory=dict)  # known amounts on top of the indices

    def shifted(self, axis: int, amount: int) -> Position:
        return replace(self, shifts={**self.shifts, axis: self.shifts.get(axis, 0) + amount})

    def offset_in(self, view: View) -> Size:
        """The part of the address that no index decides."""
        return view.offset + sum(n * view.strides[axis] for axis, n in self.shifts.items())

    def at(self, axis: int, index: Value) -> Position:
        return replace(self, indices={**self.indices, axis: index})


class KernelFunction(Function):
    """`void kernel(parameters, begin, end, worker)` does the work items from begin to end.

    Addresses and varying sizes are parameters, so kernels that are alike share their code.
    """

    def __init__(self, lane_axis: int) -> None:
        super().__init__(VOID, POINTER, I64, I64, I64)
        self._array, self.begin_item, self.end_item, self._worker = self.parameters
        self._lane_axis = lane_axis
        self.wanted: dict[Parameter, Value] = {}
        self._anchors: dict[Buffer, list[Size]] = {}

    def size(self, size: Size) -> Value:
        return self.integer(size) if isinstance(size, int) else self._parameter(size, I64)

    def literal(self, literal: Literal, lanes: int) -> Value:
        type_ = ELEMENT_TYPES[literal.dtype]
        if isinstance(literal.value, Polynomial):
            return self.size(literal.value).to(type_).splat(lanes)
        return self.constant(type_.times(lanes), literal.value)

    def address(self, view: View, at: Position) -> Value:
        """Of the element in the first lane."""
        buffer, element = view.buffer, stored_type(view.dtype)
        offset, anchors = at.offset_in(view), self._anchors.setdefault(buffer, [])
        # One register serves all addresses that are a known distance apart.
        anchor = next((known for known in anchors if isinstance(offset - known, int)), offset)
        anchors += [anchor] * (anchor not in anchors)
        start = self._parameter((buffer, anchor), POINTER)
        if buffer.storage is Storage.ROW:
            start = start.advance(element, self._worker * self.size(buffer.length))
        return start.advance(element, self._distance(view, at)).advance(
            element, example_of(offset - anchor)
        )

    def decline_unless(self, holds: Value, reason: int) -> None:
        with self.when((~holds).as_bits().differs(0)):
            self._parameter(None, POINTER).store(self.integer(reason + 1))

    def look_up(self, table: View, at: Position, distances: Value) -> Value:
        """Elements so many further on. One distance may stand for all lanes."""
        if distances.type.lanes == 1:
            return self.read(table, at, distances)
        addresses = self.lane_addresses(table, at, distances)
        loaded = self.vector([address.load(stored_type(table.dtype)) for address in addresses])
        return loaded.to(ELEMENT_TYPES[table.dtype])

    def read(self, view: View, at: Position, distance: Value | int = 0) -> Value:
        stride, element = view.strides[self._lane_axis], stored_type(view.dtype)
        if view.buffer.storage is Storage.POSITIONS:
            first = self.size(at.offset_in(view)) + self._distance(view, at)
            steps = self.lane_numbers(I64.times(at.lanes)) * self.size(stride).splat(at.lanes)
            return first.splat(at.lanes) + steps
        if stride in (0, 1):
            address = self.address(view, at).advance(element, distance)
            loaded = address.load(element.times(at.lanes if stride else 1)).splat(at.lanes)
        else:
            addresses = self.lane_addresses(view, at, distance)
            loaded = self.vector([address.load(element) for address in addresses])
        return loaded.to(ELEMENT_TYPES[view.dtype])

    def write(self, view: View, at: Position, value: Value, distance: Value | int = 0) -> None:
        value = value.to(stored_type(view.dtype))
        if view.strides[self._lane_axis] == 1:
            self.address(view, at).advance(stored_type(view.dtype), distance).store(value)
        else:
            for lane, address in enumerate(self.lane_addresses(view, at, distance)):
                address.store(value.pick([lane]))

    def lane_addresses(self, view: View, at: Position, distances: Value | int) -> list[Value]:
        element, stride = stored_type(view.dtype), self.size(view.strides[self._lane_axis])
        addresses = [self.address(view, at)]
        while len(addresses) < at.lanes:
            addresses.append(addresses[-1].advance(element, stride))
        distances = self.integer(distances)
        return [start.advance(element, distances.pick([n])) for n, start in enumerate(addresses)]

    def _distance(self, view: View, at: Position) -> Value:
        moving = (axis for axis in at.indices if view.strides[axis] != 0)
        terms = (at.indices[axis] * self.size(view.strides[axis]) for axis in moving)
        return sum(terms, self.integer(0))

    def _parameter(self, parameter: Parameter, type_: Type) -> Value:
        if parameter not in self.wanted:
            with self.at_entry():
                self.wanted[parameter] = word(self._array, len(self.wanted)).load(type_)
        return self.wanted[parameter]
