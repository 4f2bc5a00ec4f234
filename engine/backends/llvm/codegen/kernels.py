"""A kernel's function: cuts its shape into work items, which threads may do in any order."""

from collections.abc import Callable
from typing import NamedTuple

from ..machine.jit import host
from ..machine.values import Value
from ..program.sizes import Size, divide_up, example_of, product
from ..program.statements import Product, panel_width
from ..schedule.cost import instruction_count
from ..schedule.kernels import Kernel
from .access import KernelFunction, Position, stored_type
from .stages import Registers, StageWriter
from .strips import Strip
from .tiles import TILE_PANELS, TILE_ROWS, multiply_tile

_POINTWISE_ITEM = 8192  # elements
_COLUMN_ITEM = 64  # rows of a reduction that are walked side by side
_LIGHT_INSTRUCTIONS = 150


class CompiledKernel(NamedTuple):
    function: KernelFunction
    items: Size


def write_kernel(kernel: Kernel) -> CompiledKernel:
    writer = _KernelWriter(kernel)
    if kernel.product:
        items = writer.write_tiles(kernel.product)
    elif kernel.lane_axis in kernel.reduced:
        items = writer.write_rows()
    else:
        items = writer.write_strips()
    writer.code.finish()
    return CompiledKernel(writer.code, items)


class _KernelWriter:
    def __init__(self, kernel: Kernel) -> None:
        self.code = KernelFunction(kernel.lane_axis)
        self._kernel = kernel
        self._length = kernel.shape[kernel.lane_axis]
        self._widest = _widest_vector(kernel)
        inner = kernel.reduced | {kernel.lane_axis}
        self._outer = {axis: size for axis, size in enumerate(kernel.shape) if axis not in inner}

    def write_rows(self) -> Size:
        """Vectors lie along a reduced axis, and an item is a row."""
        code, kernel = self.code, self._kernel

        def write_item(indices: dict[int, Value]) -> None:
            def write_row(lanes: int) -> None:
                StageWriter(code, kernel, lanes).write(Position(1, indices), {})

            row = Strip.whole(code, kernel.lane_axis, self._length)
            row.with_lanes(code, self._widest, write_row)

        return self._for_each_item(self._outer, write_item)

    def write_strips(self) -> Size:
        """Each lane has a row of its own, and an item is a part of the lane axis."""
        code, axis = self.code, self._kernel.lane_axis
        part = _COLUMN_ITEM if self._kernel.reduced else _POINTWISE_ITEM
        is_split = not self._outer or example_of(self._length) > part

        def write_item(indices: dict[int, Value]) -> None:
            if is_split:
                strip = Strip.part(code, axis, self._length, indices.pop(axis), part)
            else:
                strip = Strip.whole(code, axis, self._length)
            self._sweep(strip, Position(1, indices), lambda writer, at: writer.write(at, {}))

        parts = {axis: divide_up(self._length, part)} if is_split else {}
        return self._for_each_item(self._outer | parts, write_item)

    def write_tiles(self, head: Product) -> Size:
        """An item is a tile of the product, whose epilogue runs while the tile is in the cache."""
        code, columns = self.code, self._kernel.lane_axis
        shares_weights = columns > 0 and head.reads[1].strides[columns - 1] == 0
        row_axis = columns - 1 if shares_weights else None
        height = 1 if row_axis is None else head.shape[row_axis]
        width = TILE_PANELS * panel_width(head.target.dtype)
        grid = {columns: divide_up(self._length, width)}
        if row_axis is not None:
            # The larger operand goes in the outer loop, so that it passes through the cache once.
            blocks = {row_axis: divide_up(height, TILE_ROWS)}
            grid = grid | blocks if example_of(self._length) > example_of(height) else blocks | grid

        def write_item(indices: dict[int, Value]) -> None:
            across = Strip.part(code, columns, self._length, indices.pop(columns), width)
            if row_axis is None:
                down = Strip.whole(code, columns, 1)  # `across` overrides this index
            else:
                down = Strip.part(code, row_axis, height, indices.pop(row_axis), TILE_ROWS)
            self._write_tile(head, Position(1, indices), down, across)

        batches = {axis: size for axis, size in self._outer.items() if axis != row_axis}
        return self._for_each_item(batches | grid, write_item)

    def _write_tile(self, head: Product, batch: Position, down: Strip, across: Strip) -> None:
        element = stored_type(head.target.dtype)
        width = TILE_PANELS * panel_width(head.target.dtype)
        tile = multiply_tile(self.code, head, batch, down, across)

        def finish_row(row: Value) -> None:
            def finish_vector(writer: StageWriter, at: Position) -> None:
                place = row * width + at.indices[across.axis] - across.start
                sums = tile.advance(element, place).load(element.times(at.lanes))
                registers: Registers = {}
                writer.define(head.target, sums, at, registers)
                writer.write(at, registers)

            self._sweep(across, batch.at(down.axis, down.start + row), finish_vector)

        self.code.repeat(0, down.length, 1, finish_row)

    def _sweep(
        self, strip: Strip, at: Position, visit: Callable[[StageWriter, Position], None]
    ) -> None:
        def write_loop(lanes: int) -> None:
            def step(here: Position, _: list[Value]) -> list[Value]:
                visit(StageWriter(self.code, self._kernel, lanes), here)
                return []

            strip.sweep(self.code, at, lanes, (), step)

        strip.with_lanes(self.code, self._widest, write_loop)

    def _for_each_item(
        self, counts: dict[int, Size], write_item: Callable[[dict[int, Value]], None]
    ) -> Size:
        """An item's number spells an index for each axis of `counts`; the last varies fastest."""
        code = self.code

        def decode(number: Value) -> None:
            indices = {}
            for axis in list(counts)[:0:-1]:
                count = code.size(counts[axis])
                indices[axis], number = number % count, number // count
            write_item(dict.fromkeys(list(counts)[:1], number) | indices)

        code.repeat(code.begin_item, code.end_item, 1, decode)
        return product(counts.values())


def _widest_vector(kernel: Kernel) -> int:
    """Two registers at a time hide latency, but a long body would not have enough of them."""
    lanes = host().vector_bytes // 4
    is_light = sum(map(instruction_count, kernel.statements)) <= _LIGHT_INSTRUCTIONS
    is_strided = any(
        view.strides[kernel.lane_axis] not in (0, 1) for view in kernel.vector_accesses
    )
    return 2 * lanes if is_light and not is_strided else lanes
