"""A product's kernel. An item is a block of rows times a panel, and then that block's epilogue."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial

from ....ir.sizes import Size, divide_up, example_of, product
from ..machine.arithmetic import MOSTLY_SMALL_BYTES
from ..machine.functions import word
from ..machine.jit import host
from ..machine.values import I64, Value, select
from ..program.heads import MOST_TAPS, NEAR_ROWS, Axis, Product
from ..program.statements import ELEMENT_TYPES
from ..schedule.cost import instruction_count
from .blocks import Block, Depth
from .byte_tiles import ByteTiling
from .rows import RowBlock, RowPicker, Rows
from .sparse_tiles import SparseTiling
from .strips import Strip
from .tiles import Tiling
from .writer import Indices, KernelWriter

_BLOCK_ROWS = 96  # a multiple of every tile's
_FEW_ROWS = 18  # Their product waits for memory, which gives two streams faster than one.
_SHALLOW = 32  # steps, in which a tile does not push what it has fetched out of the first cache
_FEW_STEPS, _LIGHT_EPILOGUE = 96, 64  # the epilogue is then written out for each vector of a tile


def write_product(writer: KernelWriter, head: Product, threads: int) -> Size:
    code, columns, (left, right, *flags) = writer.code, writer.kernel.lane_axis, head.reads
    width, sums_dtype = head.panels.span, head.target.dtype
    kind = _kind_of_tiles(head)
    tiling = kind(head.arithmetic, width, head.panels.abreast)
    panels = divide_up(writer.length, width)
    rows = Rows(writer, [right], _BLOCK_ROWS, tiling.rows, threads, example_of(panels))
    if example_of(head.panels.step) * right.dtype.itemsize > NEAR_ROWS:
        tiling = replace(tiling, is_strided=True)
    elif example_of(rows.total) <= (_FEW_ROWS if isinstance(rows.total, int) else _BLOCK_ROWS):
        # A small count that varies is likely to be few in some calls.
        tiling = replace(tiling, streams=2)
    addresses = code.stack_array(I64, rows.most)
    sums_type = ELEMENT_TYPES[sums_dtype]
    sums = code.stack_array(sums_type, rows.most * width)
    *taps, run = head.depth
    steps = run.stride * left.dtype.itemsize, head.panels.step * right.dtype.itemsize
    gap = head.panels.width * right.strides[-1] * right.dtype.itemsize
    depth = Depth(*_tap_offsets(writer, taps, left.dtype.itemsize), run.length, *steps, gap)
    picker = RowPicker(writer, flags[0], rows.most) if flags else None

    def write_item(item: Indices) -> None:
        block, number = rows.block(item), item[columns]
        with code.when(number.equals(0) | writer.is_first_item):
            multiplied = picker.pick(block) if picker else block
            multiplied.note_addresses(left, addresses)
        backwards = code.size(head.goes_backwards).differs(0)
        number = select(backwards, code.size(panels - 1) - number, number)
        across = Strip.part(code, columns, writer.length, number, width)
        if not picker:
            multiply(block, rows.counts, across)
            return
        needed, others = picker.parts(block)
        with code.when(needed.count > 0):
            multiply(needed, None, across)
        sums.store(code.constant(sums_type.times(width), 0))  # one row, for all the others
        others.for_each(lambda _, at: writer.finish_row(at, across, sums))

    def multiply(block: RowBlock, counts: set[int] | None, across: Strip) -> None:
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
        is_direct = not picker and _is_shallow(writer, head)
        direct = partial(block.finish_from_registers, across) if is_direct else None
        multiplication = Block(
            tiling, depth, addresses, block.count, counts, panel, *result, direct
        )
        multiplication.multiply(code, fetch_tile if writer.far_views else None, finish_tile)

    return writer.for_each_item(rows.items | {columns: panels}, write_item)


def _kind_of_tiles(head: Product) -> type[Tiling]:
    if head.skips_zeros:
        return SparseTiling
    # A tile of one vector does not repay looking at its bytes first.
    is_wide = head.panels.span * head.target.dtype.itemsize > host().vector_bytes
    return ByteTiling if head.arithmetic == MOSTLY_SMALL_BYTES and is_wide else Tiling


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
