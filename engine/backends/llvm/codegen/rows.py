"""The rows of a product or of attention, in the blocks that a work item takes."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from math import gcd

from ....ir.sizes import Size, divide_up, product, round_up
from ..machine.functions import word
from ..machine.values import I64, Value, select
from ..program.views import View
from .access import Position
from .blocks import block_counts
from .stages import StageWriter
from .strips import Strip
from .tiles import TakeSums
from .writer import Indices, KernelWriter

_FEWEST_SHARED_ROWS = 24  # in a block, so that they repay reading a panel once more
ROW_BLOCK = -1  # among the indices of an item


class Rows:
    """The axes along which the operands on the right do not vary, as one axis cut into blocks."""

    def __init__(
        self,
        writer: KernelWriter,
        rights: Sequence[View],
        most: int,
        tile: int,
        threads: int = 1,
        panels: int = 1,
    ) -> None:
        outer = writer.outer.items()
        self._axes = {a: n for a, n in outer if all(view.strides[a] == 0 for view in rights)}
        self._writer, self.total = writer, product(self._axes.values())
        blocks = divide_up(self.total, most)
        self._each: Size = most
        if isinstance(blocks, int):
            # Threads take rows of their own, unless there are few and they can take panels.
            sharers = threads if blocks > 1 else threads // gcd(threads, panels)
            shared = min(round_up(blocks, sharers), max(blocks, self.total // _FEWEST_SHARED_ROWS))
            self._each = round_up(divide_up(self.total, shared), tile)
        self.most = min(most, self.total) if isinstance(self.total, int) else most
        self.counts = block_counts(self.total, self._each)
        # What lies inside the rows, as a convolution's groups do, is walked inside their blocks.
        batches, last = (
            [(a, n) for a, n in outer if a not in self._axes],
            max(self._axes, default=0),
        )
        self.items = {a: n for a, n in batches if a < last}
        self.items[ROW_BLOCK] = divide_up(self.total, self._each)
        self.items.update(batches)

    def block(self, item: Indices) -> "RowBlock":
        code = self._writer.code
        first = item[ROW_BLOCK] * code.size(self._each)
        count = (code.size(self.total) - first).intrinsic("smin", code.size(self._each))
        batch = {axis: item[axis] for axis in self.items if axis != ROW_BLOCK}
        return RowBlock(self._writer, self._axes, Position(1, batch), first, count)


@dataclass(frozen=True)
class RowBlock:
    writer: KernelWriter
    axes: dict[int, Size]
    batch: Position
    first: Value
    count: Value
    numbers: Value | None = None  # an array that `first` counts in, if the rows are not adjacent

    def part(self, first: Value, count: Value) -> "RowBlock":
        return replace(self, first=self.first + first, count=count)

    def finish(self, across: Strip, sums: Value, width: int, scales: Value | None = None) -> None:
        """Run the epilogue on the rows' sums, each perhaps times a scale."""
        element = self.writer.result_type

        def finish_row(row: Value, at: Position) -> None:
            scale = scales and scales.advance(element, row).load(element)
            self.writer.finish_row(at, across, sums.advance(element, row * width), scale)

        self.for_each(finish_row)

    def finish_from_registers(self, across: Strip, first_row: Value) -> TakeSums:
        writer = self.writer

        def take(first_vector: Value, sums: list[list[Value]]) -> None:
            lanes = sums[0][0].type.lanes
            rows = writer.indices_from(self.axes, self.first + first_row)
            for totals, indices in zip(sums, rows, strict=False):
                row = Position(lanes, self.batch.indices | indices)
                row = row.at(across.axis, across.start + first_vector * lanes)
                stages = StageWriter(writer.code, writer.kernel, lanes)
                for n, total in enumerate(totals):
                    writer.finish(stages, row.shifted(across.axis, n * lanes), total)

        return take

    def for_each(self, visit: Callable[[Value, Position], None]) -> None:
        def visit_row(row: Value, indices: Indices) -> None:
            visit(row, Position(1, self.batch.indices | indices))

        def visit_listed(numbers: Value, row: Value) -> None:
            number = word(numbers, self.first + row).load(I64)
            visit_row(row, next(self.writer.indices_from(self.axes, number)))

        if self.numbers is None:
            self.writer.for_each_index(self.axes, self.first, self.count, visit_row)
        else:
            self.writer.code.repeat(0, self.count, 1, partial(visit_listed, self.numbers))

    def note_addresses(self, view: View, array: Value) -> None:
        self.for_each(lambda row, at: word(array, row).store(self.writer.code.address(view, at)))


class RowPicker:
    """Lists a block's rows: the needed ones from the start, and the others from the end."""

    def __init__(self, writer: KernelWriter, flags: View, most: int) -> None:
        self._code, self._flags = writer.code, flags
        self._numbers, self._needed = (writer.code.stack_array(I64, n) for n in (most, 1))

    def pick(self, block: RowBlock) -> RowBlock:
        """Lists them anew, and gives the needed ones."""

        def place(row: Value, at: Position) -> None:
            needed, is_needed = self._needed.load(I64), self._code.read(self._flags, at)
            from_end = block.count - 1 - (row - needed)
            word(self._numbers, select(is_needed, needed, from_end)).store(block.first + row)
            self._needed.store(needed + is_needed.to(I64))

        self._needed.store(self._code.integer(0))
        block.for_each(place)
        return self.parts(block)[0]

    def parts(self, block: RowBlock) -> tuple[RowBlock, RowBlock]:
        """Of the block that it listed last: the needed rows, and the others."""
        needed, zero = self._needed.load(I64), self._code.integer(0)
        listed = replace(block, first=zero, numbers=self._numbers)
        return listed.part(zero, needed), listed.part(needed, block.count - needed)
