"""A product's kernel. An item is a block of rows times a panel, and then that block's epilogue."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from math import gcd

from ....ir.sizes import Size, divide_up, example_of, product, round_up
from ..machine.arithmetic import MOSTLY_SMALL_BYTES
from ..machine.functions import word
from ..machine.values import I64, Value, select
from ..program.heads import MOST_TAPS, NEAR_ROWS, Axis, Product
from ..program.statements import ELEMENT_TYPES
from ..program.views import View
from ..schedule.cost import instruction_count
from .access import Position
from .blocks import Block, Depth, block_counts
from .byte_tiles import ByteTiling
from .sparse_tiles import SparseTiling
from .stages import StageWriter
from .strips import Strip
from .tiles import TakeSums, Tiling
from .writer import Indices, KernelWriter

_BLOCK_ROWS = 96  # a multiple of every tile's
_FEWEST_SHARED_ROWS = 24  # in a block, so that they repay reading a panel once more
_FEW_ROWS = 18  # Their product waits for memory, which gives two streams faster than one.
_SHALLOW = 32  # steps, in which a tile does not push what it has fetched out of the first cache
_FEW_STEPS, _LIGHT_EPILOGUE = 96, 64  # the epilogue is then written out for each vector of a tile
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

        self.writer.for_each_index(self.axes, self.first, self.count, visit_row)

    def note_addresses(self, view: View, array: Value) -> None:
        self.for_each(lambda row, at: word(array, row).store(self.writer.code.address(view, at)))


def write_product(writer: KernelWriter, head: Product, threads: int) -> Size:
    code, columns, (left, right) = writer.code, writer.kernel.lane_axis, head.reads
    width, sums_dtype = head.panels.span, head.target.dtype
    kind = _kind_of_tiles(head)
    tiling = kind(head.arithmetic, width, head.panels.abreast)
    panels = divide_up(writer.length, width)
    rows = Rows(writer, [right], _BLOCK_ROWS, tiling.rows, threads, example_of(panels))
    if example_of(head.panels.step) * right.dtype.itemsize > NEAR_ROWS:
        tiling = replace(tiling, is_strided=True)
    elif example_of(rows.total) <= _FEW_ROWS:
        tiling = replace(tiling, streams=2)
    addresses = code.stack_array(I64, rows.most)
    sums_type = ELEMENT_TYPES[sums_dtype]
    sums = code.stack_array(sums_type, rows.most * width)
    *taps, run = head.depth
    steps = run.stride * left.dtype.itemsize, head.panels.step * right.dtype.itemsize
    gap = head.panels.width * right.strides[-1] * right.dtype.itemsize
    depth = Depth(*_tap_offsets(writer, taps, left.dtype.itemsize), run.length, *steps, gap)

    def write_item(item: Indices) -> None:
        block, number = rows.block(item), item[columns]
        with code.when(number.equals(0) | writer.is_first_item):
            block.note_addresses(left, addresses)
        backwards = code.size(head.goes_backwards).differs(0)
        number = select(backwards, code.size(panels - 1) - number, number)
        across = Strip.part(code, columns, writer.length, number, width)
        excess = width - across.length if head.panels.steps_back else 0
        panel = code.address(right, block.batch.at(columns, across.start - excess))

        def fetch_tile(first: Value, count: Value, _: Value) -> None:
            level = 1 if example_of(head.multiply_adds) <= _SHALLOW else 2
            block.part(first, count).for_each(
                lambda _, at: writer.fetch_row(at, across, width, level)
            )

        def finish_tile(first: Value, count: Value, tile: Value) -> None:
            block.part(first, count).finish(across, tile.advance(sums_type, excess), width)

        result = sums, code.integer(width * sums_dtype.itemsize)
        direct = partial(block.finish_from_registers, across) if _is_shallow(writer, head) else None
        multiplication = Block(
            tiling, depth, addresses, block.count, rows.counts, panel, *result, direct
        )
        multiplication.multiply(code, fetch_tile if writer.far_views else None, finish_tile)

    return writer.for_each_item(rows.items | {columns: panels}, write_item)


def _kind_of_tiles(head: Product) -> type[Tiling]:
    if head.skips_zeros:
        return SparseTiling
    return ByteTiling if head.arithmetic == MOSTLY_SMALL_BYTES else Tiling


def _is_shallow(writer: KernelWriter, head: Product) -> bool:
    """Whether a tile's sums take so little time that storing and reloading them would count."""
    kernel, steps = writer.kernel, head.multiply_adds
    if not isinstance(steps, int) or steps > _FEW_STEPS or writer.length % head.panels.span != 0:
        return False
    if _kind_of_tiles(head) is not Tiling:  # only their routines choose a way
        return False
    rows = (size for axis, size in writer.outer.items() if head.reads[1].strides[axis] == 0)
    is_light = sum(map(instruction_count, kernel.statements)) <= _LIGHT_EPILOGUE
    is_adjacent = all(view.strides[-1] in (0, 1) for view in kernel.vector_accesses)
    return is_light and is_adjacent and example_of(product(rows)) >= 2 * _BLOCK_ROWS


def _tap_offsets(writer: KernelWriter, taps: Sequence[Axis], itemsize: int) -> tuple[Value, Size]:
    code, count = writer.code, product(axis.length for axis in taps)
    offsets = code.stack_array(I64, count if isinstance(count, int) else MOST_TAPS)

    def note(number: Value, indices: Indices) -> None:
        distances = (indices[n] * code.size(axis.stride * itemsize) for n, axis in enumerate(taps))
        word(offsets, number).store(sum(distances, code.integer(0)))

    counts = {n: axis.length for n, axis in enumerate(taps)}
    writer.for_each_index(counts, code.integer(0), code.size(count), note)
    return offsets, count
