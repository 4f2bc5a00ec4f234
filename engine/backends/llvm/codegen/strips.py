"""Walks an axis a vector at a time, without a second loop for the remainder.

The last vector steps back to end where the axis ends, so it redoes a few elements. That is
harmless, since only an update reads what it overwrites, and it skips those lanes. An axis shorter
than a vector gets narrower vectors if its length is known, and else a scalar version of the loop.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial

from ....ir.sizes import Size
from ..machine.functions import Function
from ..machine.values import I32, Value
from .access import KernelFunction, Position

_WIDE = 16  # lanes; half as many still fill a register
_LONG = 16  # vectors; such a sum masks only its last

Body = Callable[[Position, list[Value]], list[Value]]


@dataclass(frozen=True)
class Strip:
    """A range of indices along one axis."""

    axis: int
    start: Value
    length: Value
    possible_lengths: frozenset[int] | None  # None if they are not known

    @classmethod
    def whole(cls, code: KernelFunction, axis: int, size: Size) -> "Strip":
        lengths = frozenset([size]) if isinstance(size, int) else None
        return cls(axis, code.integer(0), code.size(size), lengths)

    @classmethod
    def part(
        cls, code: KernelFunction, axis: int, size: Size, number: Value, length: int
    ) -> "Strip":
        """One of the parts of this length, of which the last may be shorter."""
        start, lengths = number * length, None
        if isinstance(size, int):
            lengths = frozenset([min(size, length), size % length or length])
        if lengths and len(lengths) == 1:
            return cls(axis, start, code.integer(min(lengths)), lengths)
        return cls(axis, start, (code.size(size) - start).intrinsic("smin", length), lengths)

    def with_lanes(self, code: Function, widest: int, emit: Callable[[int], None]) -> None:
        """Emit a version for each number of lanes that is needed, and choose among them."""
        lengths = self.possible_lengths or (1, widest)
        narrow, wide = (min(widest, 1 << n.bit_length() - 1) for n in (min(lengths), max(lengths)))
        if narrow == wide:
            halves_fit = wide >= _WIDE and all(n % wide == wide // 2 for n in lengths)
            wide //= 2 if halves_fit else 1
            emit(wide)
            return
        with code.when(self.length >= wide):
            emit(wide)
        with code.when(self.length < wide):
            emit(narrow)

    def sweep(
        self, code: Function, at: Position, lanes: int, initial: Sequence[Value], body: Body
    ) -> list[Value]:
        """Fold over the strip, which must be at least `lanes` long."""
        lengths = self.possible_lengths
        divides = lanes == 1 or (lengths is not None and all(n % lanes == 0 for n in lengths))
        last = self.length - lanes

        def step(offset: Value, carried: list[Value], is_whole: bool = divides) -> list[Value]:
            is_new = None
            if not is_whole:
                wanted, offset = offset, offset.intrinsic("smin", last)
                overlap = (wanted - offset).to(I32).splat(lanes)
                is_new = code.lane_numbers(overlap.type) >= overlap
            here = replace(at, lanes=lanes, is_new=is_new).at(self.axis, self.start + offset)
            return body(here, carried)

        if divides and lengths and len(lengths) == 1 and min(lengths) == lanes:
            return step(code.integer(0), list(initial))
        if initial and not divides and lengths and min(lengths) >= _LONG * lanes:
            whole = self.length // lanes * lanes
            return step(whole, code.fold(0, whole, lanes, initial, partial(step, is_whole=True)))
        return code.fold(0, self.length, lanes, initial, step)
