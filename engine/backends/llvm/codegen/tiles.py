"""The inner loops of matrix products. They are compiled once and serve every group."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

from ....machine import MACHINE
from ..machine.arithmetic import Arithmetic
from ..machine.functions import Function, LoopBody, Module, word
from ..machine.jit import host, install_routine
from ..machine.values import I1, I8, I32, I64, POINTER, VOID, Type, Value, select
from ..program.heads import ZERO_SCAN
from ..program.statements import ELEMENT_TYPES

_MOST_ROWS = 8  # each takes a register for its address
_CACHE_LINE = 64


class Block(NamedTuple):
    """Some rows times one panel. Steps and offsets count bytes."""

    sums: Value  # the result
    sums_step: Value
    rows: Value  # an array with the address of each
    row_count: Value
    taps: Value  # an array of offsets, from each of which a row has a run of elements
    tap_count: Value
    run: Value
    left_step: Value
    panel: Value
    panel_step: Value


@dataclass(frozen=True)
class Tiling:
    """Which routine multiplies a block. It keeps a tile of the sums in registers."""

    arithmetic: Arithmetic
    width: int
    skips_zeros: bool = False

    @property
    def vector(self) -> Type:
        sums = self.arithmetic.sums
        return ELEMENT_TYPES[sums].times(host().vector_bytes // sums.itemsize)

    @property
    def vectors(self) -> int:
        return self.width // self.vector.lanes

    @property
    def rows(self) -> int:
        """Of a whole tile. A quarter of the registers is left for the operands."""
        if self.skips_zeros:
            return 1
        across = (4, 3, 2) if host().vector_registers > 16 else (2, 3)
        chosen = next((n for n in across if self.vectors % n == 0), min(self.vectors, across[0]))
        return min(_MOST_ROWS, host().vector_registers * 3 // 4 // chosen)

    def vectors_for(self, rows: int) -> int:
        registers = host().vector_registers
        fitting = min(registers * 3 // 4 // rows, (registers - 1) // (rows + (rows > 1)))
        return -(-self.vectors // -(-self.vectors // fitting))  # in equal parts

    def multiply(self, code: Function, block: Block) -> None:
        name = f"block.{self.arithmetic.name}.{self.width}.{self.skips_zeros:d}"
        code.call(VOID, code.imported(name, lambda: install_routine(self._write_block)), *block)

    def _write_block(self, module: Module) -> Function:
        """It takes the depth in chunks whose part of the panel stays in the cache."""
        code = Function(VOID, *_BLOCK_TYPES)
        block = Block(*code.parameters)
        if self.skips_zeros:
            self._write_tile(code, block, 1, *_no_extras(code))
            return code
        row_bytes = self.width * self.arithmetic.group * self.arithmetic.right.itemsize
        chunk = MACHINE.cache_bytes // 2 // row_bytes
        taps_at_once = (code.integer(chunk) // block.run).intrinsic("smax", 1)
        tiles = (block.row_count + (self.rows - 1)) // self.rows
        # Each tile fetches a part of what follows the chunk, so that memory keeps up with the sums.
        pace = ((tiles + (row_bytes - 1)) // tiles).intrinsic("smin", _CACHE_LINE)
        pace = select(block.panel_step.equals(row_bytes), pace, 0)
        routines = [module.pointer_to(self._tile_routine(n), code) for n in range(1, self.rows + 1)]

        def multiply_chunk(tap: Value, start: Value) -> None:
            tap_count = (block.tap_count - tap).intrinsic("smin", taps_at_once)
            run = (block.run - start).intrinsic("smin", chunk)
            panel = block.panel.advance(I8, (tap * block.run + start) * block.panel_step)
            part = block._replace(
                taps=word(block.taps, tap), tap_count=tap_count, run=run, panel=panel
            )
            depth = tap_count * run

            def multiply_tile(tile: Value) -> None:
                row = tile * self.rows
                routine = routines[-1]
                for count, smaller in enumerate(routines[:-1], 1):
                    routine = select((block.row_count - row).equals(count), smaller, routine)
                own = part._replace(
                    sums=block.sums.advance(I8, row * block.sums_step), rows=word(block.rows, row)
                )
                ahead = panel.advance(I8, depth * (tile * pace + row_bytes))
                code.call(VOID, routine, *own, start * block.left_step, tap | start, ahead, pace)

            code.repeat(0, tiles, 1, multiply_tile)

        def multiply_taps(tap: Value) -> None:
            code.repeat(0, block.run, chunk, partial(multiply_chunk, tap))

        code.repeat(0, block.tap_count, taps_at_once, multiply_taps)
        code.finish()
        return code

    def _tile_routine(self, rows: int) -> Function:
        code = Function(VOID, *_BLOCK_TYPES, I64, I64, POINTER, I64)
        count = len(_BLOCK_TYPES)
        self._write_tile(code, Block(*code.parameters[:count]), rows, *code.parameters[count:])
        return code

    def _write_tile(
        self,
        code: Function,
        block: Block,
        rows: int,
        offset: Value,
        adds: Value,
        ahead: Value,
        pace: Value,
    ) -> None:
        """It begins `offset` into each run. Unless `adds` is zero, it adds to the sums."""
        together = self.vectors_for(rows)
        whole = self.vectors - self.vectors % together

        def multiply_columns(vectors: int, first: Value) -> None:
            sums = self._sums(code, block, rows, offset, vectors, first, ahead, pace)
            places = [
                block.sums.advance(I8, block.sums_step * row).advance(self.vector, first + n)
                for row in range(rows)
                for n in range(vectors)
            ]
            with code.when(adds.equals(0)):
                for place, total in zip(places, sums, strict=True):
                    place.store(total)
            with code.when(adds.differs(0)):
                for place, total in zip(places, sums, strict=True):
                    place.store(place.load(self.vector) + total)

        code.repeat(0, whole, together, partial(multiply_columns, together))
        if whole < self.vectors:
            multiply_columns(self.vectors - whole, code.integer(whole))
        code.finish()

    def _sums(
        self,
        code: Function,
        block: Block,
        rows: int,
        offset: Value,
        vectors: int,
        first: Value,
        ahead: Value,
        pace: Value,
    ) -> list[Value]:
        arithmetic = self.arithmetic
        element = self.vector.times(1) if arithmetic.group == 1 else I32
        stored = ELEMENT_TYPES[arithmetic.right].times(self.vector.lanes * arithmetic.group)
        starts = [word(block.rows, row).load(POINTER) for row in range(rows)]
        columns = block.panel.advance(stored, first)

        def step(along: Value, panel: Value, sums: Sequence[Value]) -> list[Value]:
            weights = [panel.advance(stored, n).load(stored) for n in range(vectors)]
            weights = list(map(arithmetic.prepare, weights))
            updated: list[Value] = []
            for start in starts:
                factor = start.advance(I8, along).load(element).splat(self.vector.lanes)
                for weight in weights:
                    updated.append(arithmetic.accumulate(factor, weight, sums[len(updated)]))
            return updated

        def over_run(_: Value, carried: list[Value]) -> list[Value]:
            along, panel, coming, *sums = carried
            if rows > 1:
                code.call(
                    VOID, "llvm.prefetch.p0", coming, *(code.constant(I32, n) for n in (0, 2, 1))
                )
            moved = (
                along + block.left_step,
                panel.advance(I8, block.panel_step),
                coming.advance(I8, pace),
            )
            return [*moved, *step(along, panel, sums)]

        def over_taps(tap: Value, carried: list[Value]) -> list[Value]:
            along = word(block.taps, tap).load(I64) + offset
            return code.fold_once_or_more(block.run, [along, *carried], over_run)[1:]

        def at_nonzero(k: Value, sums: list[Value]) -> list[Value]:
            return step(
                k * arithmetic.left.itemsize, columns.advance(I8, k * block.panel_step), sums
            )

        zeros = [code.constant(self.vector, 0)] * (rows * vectors)
        if self.skips_zeros:
            return _fold_nonzero(code, starts[0], element, block.run, zeros, at_nonzero)
        return code.fold_once_or_more(block.tap_count, [columns, ahead, *zeros], over_taps)[2:]


_BLOCK_TYPES = (POINTER, I64, POINTER, I64, POINTER, I64, I64, I64, POINTER, I64)


def _no_extras(code: Function) -> tuple[Value, Value, Value, Value]:
    return code.integer(0), code.integer(0), code.constant(POINTER, 0), code.integer(0)


def _fold_nonzero(
    code: Function, row: Value, element: Type, depth: Value, initial: list[Value], step: LoopBody
) -> list[Value]:
    """Fold over the indices at which a row of adjacent elements is not zero."""

    def scan(wanted: Value, sums: list[Value]) -> list[Value]:
        start = wanted.intrinsic("smin", depth - ZERO_SCAN)  # the last scan steps back
        is_nonzero = row.advance(element, start).load(element.times(ZERO_SCAN)).differs(0)
        bits = is_nonzero.as_bits().binary("lshr", wanted - start)

        def take_lowest(_: Value, carried: list[Value]) -> list[Value]:
            unvisited, *partial_sums = carried
            lowest = code.call(I64, "llvm.cttz.i64", unvisited, code.constant(I1, True))
            return [unvisited & (unvisited - 1), *step(wanted + lowest, partial_sums)]

        return code.fold(0, bits.intrinsic("ctpop"), 1, [bits, *sums], take_lowest)[1:]

    return code.fold(0, depth, ZERO_SCAN, initial, scan)
