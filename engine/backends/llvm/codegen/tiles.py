"""The inner loops of matrix products. They are compiled once and serve every group."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from math import gcd
from typing import NamedTuple

from ....ir.sizes import Size
from ....machine import MACHINE
from ..machine.arithmetic import Arithmetic, adjacent_sums
from ..machine.functions import Function, Module, word
from ..machine.jit import host, install_routine
from ..machine.values import I8, I32, I64, POINTER, VOID, Type, Value, select
from ..program.heads import pass_vectors
from ..program.statements import ELEMENT_TYPES

CACHE_LINE = 64
_STEPS_AHEAD = 8  # how far down a strided panel is fetched
_STRIDED_CHUNK = 64  # steps, which is few, since each may touch another page
_MOST_ROWS = 8  # each takes a register for its address
_UNROLLED_STEPS, _SHORTEST_UNROLLED_RUN = 4, 16


class Tile(NamedTuple):
    """A few rows times a part of one panel. Steps and offsets count bytes."""

    sums: Value  # the result
    sums_step: Value
    adds: Value  # unless it is zero, the sums hold an earlier part already
    rows: Value  # an array with the address of each
    taps: Value  # an array of offsets, from each of which a row has a run of elements
    tap_count: Value
    offset: Value  # a further one for all taps
    run: Value
    left_step: Value
    panel: Value
    panel_step: Value
    panel_gap: Value  # to the next of several abreast
    ahead: Value  # what to fetch meanwhile, in the first stream
    pace: Value  # and how far that moves with each step


# Gets the number of the first vector of a pass, and then the vectors of sums of each row.
TakeSums = Callable[[Value, list[list[Value]]], None]

_WORDS = {4: I32, 8: I64}  # by their bytes
_ADDRESSES = ("sums", "rows", "taps", "panel", "ahead")


@dataclass(frozen=True)
class Tiling:
    """Which routine multiplies a tile. It keeps the sums in registers."""

    arithmetic: Arithmetic
    width: int
    abreast: int = 1  # the width is that of so many panels together
    streams: int = 1  # It fetches the next panel from so many places at once.
    is_strided: bool = False  # The panel's rows lie too far apart for the CPU to foresee.
    unrolls: bool = False  # its loop, over rows and a panel that have no gaps

    @property
    def row_bytes(self) -> int:
        """Of a packed panel."""
        return self.width * self.arithmetic.group * self.arithmetic.right.itemsize

    @property
    def chunk(self) -> int:
        """The most steps that a block of rows takes at a time, so that its panel stays cached."""
        of_one = self.row_bytes // self.abreast  # so how many go abreast does not change a sum
        return _STRIDED_CHUNK if self.is_strided else MACHINE.cache_bytes // 2 // of_one

    @property
    def vector(self) -> Type:
        """The finished sums that one register gives."""
        sums = self.arithmetic.sums
        columns = host().vector_bytes // sums.itemsize // self.arithmetic.partial_sums
        return ELEMENT_TYPES[sums].times(gcd(self.width, columns))

    @property
    def vectors(self) -> int:
        return self.width // self.vector.lanes

    @property
    def rows(self) -> int:
        """Of a whole tile. A quarter of the registers is left for the operands."""
        across = pass_vectors(self.vectors // self.abreast)
        return min(_MOST_ROWS, host().vector_registers * 3 // 4 // across)

    @property
    def fewest_rows(self) -> int:
        """With fewer, a step would wait for the sums of the one before."""
        return self.rows // 2 + 1

    def vectors_for(self, rows: int) -> int:
        """In one pass. Those of panels abreast are taken in whole panels."""
        registers, unit = host().vector_registers, self._unit
        fitting = min(registers * 3 // 4 // rows, (registers - 1) // (rows + (rows > 1))) // unit
        count = self.vectors // unit
        return -(-count // -(-count // fitting)) * unit  # in equal parts

    @property
    def _unit(self) -> int:
        return self.vectors // self.abreast if self.abreast > 1 else 1

    @property
    def passes(self) -> int:
        """Over the depth, that a whole tile takes for all its columns."""
        return -(-self.vectors // self.vectors_for(self.rows))

    @property
    def _left_bytes(self) -> int:
        return self.arithmetic.group * self.arithmetic.left.itemsize

    @property
    def _factor(self) -> Type:
        """What a step loads of a row."""
        return self.vector.times(1) if self.arithmetic.group == 1 else _WORDS[self._left_bytes]

    @property
    def _stored(self) -> Type:
        """What it loads of a panel, for one vector of sums."""
        return ELEMENT_TYPES[self.arithmetic.right].times(self.vector.lanes * self.arithmetic.group)

    def gains_by_unrolling(self, left_step: Size, panel_step: Size, run: Size | Value) -> bool:
        """With few registers a step is short, so its counters cost much on a shared core."""
        is_dense = (left_step, panel_step) == (self._left_bytes, self.row_bytes)
        is_long = not isinstance(run, int) or run >= _SHORTEST_UNROLLED_RUN
        is_plain = self.arithmetic.right == self.arithmetic.sums  # or the registers run out
        return is_dense and is_long and is_plain and host().vector_registers <= 16

    def multiply(
        self, code: Function, tile: Tile, rows: Value, heights: Sequence[int], may_unroll: bool
    ) -> None:
        """`rows` is one of the heights. Each has a routine, compiled when first needed."""

        def routine_for(height: int) -> Value:
            plain = self._routine(code, height)
            if height != self.rows or not may_unroll:
                return plain
            skips_no_line = tile.pace <= CACHE_LINE // _UNROLLED_STEPS
            return select(skips_no_line, replace(self, unrolls=True)._routine(code, height), plain)

        routine, *others = map(routine_for, heights)
        for height, other in zip(heights[1:], others, strict=True):
            routine = select(rows.equals(height), other, routine)
        code.call(VOID, routine, code.stack_words(tile))

    def _routine(self, user: Function, rows: int) -> Value:
        parts = type(self).__name__, self.arithmetic.name, rows, self.width, self.abreast
        name = ".".join(map(str, parts)) + f".streams{self.streams}"
        name += ".strided" * self.is_strided + ".unrolled" * self.unrolls
        return user.imported(name, partial(install_routine, partial(self._write_routine, rows)))

    def _write_routine(self, rows: int, module: Module) -> Function:
        code = Function(VOID, POINTER)
        types = (POINTER if name in _ADDRESSES else I64 for name in Tile._fields)
        tile = Tile(*(word(code.parameters[0], n).load(type_) for n, type_ in enumerate(types)))
        self.write_body(code, tile, rows)
        code.finish()
        return code

    def write_body(self, code: Function, tile: Tile, rows: int) -> None:
        self.multiply_here(code, tile, rows, partial(self.store, code, tile))

    def store(self, code: Function, tile: Tile, first: Value, sums: list[list[Value]]) -> None:
        pairs = [
            (tile.sums.advance(I8, tile.sums_step * row).advance(self.vector, first + n), total)
            for row, totals in enumerate(sums)
            for n, total in enumerate(totals)
        ]
        with code.when(tile.adds.equals(0)):
            for place, total in pairs:
                place.store(total)
        with code.when(tile.adds.differs(0)):
            for place, total in pairs:
                place.store(place.load(self.vector) + total)

    def multiply_here(self, code: Function, tile: Tile, rows: int, take: TakeSums) -> None:
        together = self.vectors_for(rows)
        whole = self.vectors - self.vectors % together

        def multiply_columns(vectors: int, first: Value) -> None:
            fetched = first // together * tile.tap_count * tile.run * tile.pace
            own = tile._replace(ahead=tile.ahead.advance(I8, fetched))
            sums = self._sums(code, own, rows, vectors, first)
            take(first, [sums[row * vectors : (row + 1) * vectors] for row in range(rows)])

        code.repeat(0, whole, together, partial(multiply_columns, together))
        if whole < self.vectors:
            multiply_columns(self.vectors - whole, code.integer(whole))

    def fetch(self, tile: Tile, ahead: Value) -> None:
        gap = tile.tap_count * tile.run * (self.row_bytes // self.streams)
        for stream in range(self.streams):
            ahead.advance(I8, gap * stream).prefetch(level=2)

    def _vector_at(self, tile: Tile, panel: Value, n: Value | int) -> Value:
        if self.abreast == 1:
            return panel.advance(self._stored, n)
        part = panel.advance(I8, tile.panel_gap * (n // self._unit))
        return part.advance(self._stored, n % self._unit)

    def _step(
        self, tile: Tile, factors: list[Value], panel: Value, sums: list[Value]
    ) -> list[Value]:
        """Adds one row of the panel, times the factor at each of these addresses."""
        arithmetic, vectors = self.arithmetic, len(sums) // len(factors)
        loaded = (self._vector_at(tile, panel, n).load(self._stored) for n in range(vectors))
        weights = list(map(arithmetic.prepare, loaded))
        updated: list[Value] = []
        for place in factors:
            factor = place.load(self._factor).splat(self.vector.lanes)
            for weight in weights:
                updated.append(arithmetic.accumulate(factor, weight, sums[len(updated)]))
        return updated

    def _sums(
        self, code: Function, tile: Tile, rows: int, vectors: int, first: Value
    ) -> list[Value]:
        starts = [word(tile.rows, row).load(POINTER) for row in range(rows)]
        left_step = self._left_bytes if self.unrolls else tile.left_step
        panel_step = self.row_bytes if self.unrolls else tile.panel_step

        def take_steps(count: int, _: Value, carried: list[Value]) -> list[Value]:
            along, panel, ahead, *sums = carried
            if rows > 1:
                self.fetch(tile, ahead)
            if self.is_strided:
                for line in range(0, vectors * self.row_bytes // self.vectors, CACHE_LINE):
                    panel.advance(I8, panel_step * _STEPS_AHEAD + line).prefetch(level=1)
            further = along + left_step * count
            moved = (
                further.opaque(),  # or each row would get an addition of its own
                panel.advance(I8, panel_step * count),
                ahead.advance(I8, tile.pace * count),
            )
            for n in range(count):
                places = [start.advance(I8, along).advance(self._factor, n) for start in starts]
                sums = self._step(tile, places, panel.advance(I8, panel_step * n), sums)
            return [*moved, *sums]

        def over_taps(tap: Value, carried: list[Value]) -> list[Value]:
            carried = [word(tile.taps, tap).load(I64) + tile.offset, *carried]
            if not self.unrolls:
                return code.fold_once_or_more(tile.run, carried, partial(take_steps, 1))[1:]
            whole, rest = tile.run // _UNROLLED_STEPS, tile.run % _UNROLLED_STEPS
            carried = code.fold(0, whole, 1, carried, partial(take_steps, _UNROLLED_STEPS))
            return code.fold(0, rest, 1, carried, partial(take_steps, 1))[1:]

        parts, lanes = self.arithmetic.partial_sums, self.vector.lanes
        zeros = [code.constant(self.vector.times(parts * lanes), 0)] * (rows * vectors)
        firsts = [self._vector_at(tile, tile.panel, first), tile.ahead, *zeros]
        sums = code.fold_once_or_more(tile.tap_count, firsts, over_taps)[2:]
        return list(map(adjacent_sums, sums)) if parts > 1 else sums
