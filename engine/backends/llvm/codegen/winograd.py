"""The kernel of a convolution by Winograd's method.

An item is a block of tiles. Each tile of the image is transformed; for each of the 36 places in a
tile, the block is multiplied with that place's filters; and the products are transformed back.
"""

from ....ir.sizes import Size, divide_up, example_of, product, round_up
from ..machine.arithmetic import arithmetic_for
from ..machine.functions import word
from ..machine.values import I64, Value
from ..program.heads import (
    WINOGRAD_INPUTS,
    WINOGRAD_SCHEMES,
    WINOGRAD_SKEW,
    Winograd,
)
from ..program.statements import ELEMENT_TYPES
from .access import Position
from .blocks import Block, Depth, block_counts
from .strips import Strip
from .tiles import Tiling
from .winograd_transforms import transform_back, transform_image
from .writer import Indices, KernelWriter

_PLACES = WINOGRAD_INPUTS**2
_BLOCK, _SHARE = -1, -2  # among the indices of an item


def write_winograd(writer: KernelWriter, head: Winograd, threads: int) -> Size:
    code, columns, (image, filters, room) = writer.code, writer.kernel.lane_axis, head.reads
    down, along = columns - 2, columns - 1
    width, steps, itemsize = head.panels.width, head.depth, head.target.dtype.itemsize
    scheme, group, sums = WINOGRAD_SCHEMES[image.dtype], head.panels.group, writer.result_type
    tiling = Tiling(arithmetic_for(filters.dtype), width)
    sides = dict(zip((down, along), head.sides, strict=True))
    grid = writer.outer | {axis: divide_up(head.shape[axis], n) for axis, n in sides.items()}
    total = product(grid.values())
    each: Size = head.tiles
    if isinstance(total, int):
        each = round_up(divide_up(total, divide_up(total, head.tiles)), tiling.rows)
    blocks, panels = divide_up(total, each), example_of(divide_up(writer.length, width))
    # With few blocks, threads share the panels as well, and each transforms the tiles for itself.
    shares = min(panels, threads) if example_of(blocks) < 4 * threads else 1

    input_step, output_step = (head.tiles * n + WINOGRAD_SKEW for n in (steps, width))
    inputs = code.address(room, Position())
    outputs = inputs.advance(sums, _PLACES * input_step)
    rows, pixels = (
        code.stack_array(I64, head.tiles),
        code.stack_array(sums, _PLACES * width),
    )
    code.repeat(0, head.tiles, 1, lambda n: word(rows, n).store(inputs.advance(sums, n * steps)))
    tap = code.stack_array(I64, 1)
    depth = Depth(tap, 1, steps, itemsize, tiling.row_bytes)

    def corner(indices: Indices) -> Position:
        return Position(1, indices | {axis: indices[axis] * n for axis, n in sides.items()})

    def transform_tile(tile: Value, indices: Indices) -> None:
        sizes = image.strides[down], image.strides[along], input_step * group
        for plane in range(example_of(head.planes.length)):
            source = code.address(image, corner(indices)).advance(
                ELEMENT_TYPES[image.dtype], code.size(plane * head.planes.stride)
            )
            target = inputs.advance(sums, tile * steps + plane * head.channels // group)
            transform_image(scheme, head.channels, source, target, *map(code.size, sizes))

    def finish_tile(across: Strip, tile: Value, indices: Indices) -> None:
        products, step = outputs.advance(sums, tile * width), code.integer(output_step)
        is_finite = transform_back(scheme, head.sides, width, products, pixels, step)
        code.decline_unless(is_finite, head.reason)
        first = corner(indices)
        height, breadth = (
            (code.size(head.shape[axis]) - first.indices[axis]).intrinsic("smin", side)
            for axis, side in sides.items()
        )

        def finish_pixel(y: Value, x: Value) -> None:
            at = first.at(down, first.indices[down] + y).at(along, first.indices[along] + x)
            writer.finish_row(at, across, pixels.advance(sums, (y * sides[along] + x) * width))

        code.repeat(
            0, height, 1, lambda y: code.repeat(0, breadth, 1, lambda x: finish_pixel(y, x))
        )

    def write_item(item: Indices) -> None:
        first = item[_BLOCK] * code.size(each)
        count = (code.size(total) - first).intrinsic("smin", code.size(each))
        writer.for_each_index(grid, first, count, transform_tile)

        def write_panel(number: Value) -> None:
            across = Strip.part(code, columns, writer.length, number, width)
            panel = code.address(filters, Position().at(columns, across.start))

            def multiply(place: Value) -> None:
                tap.store(place * (input_step * itemsize))
                weights = panel.advance(sums, place * (steps * width))
                result = outputs.advance(sums, place * output_step), code.integer(width * itemsize)
                Block(
                    tiling, depth, rows, count, block_counts(total, each), weights, *result
                ).multiply(code)

            code.repeat(0, _PLACES, 1, multiply)
            writer.for_each_index(grid, first, count, lambda *tile: finish_tile(across, *tile))

        share = item[_SHARE]
        code.repeat(share * panels // shares, (share + 1) * panels // shares, 1, write_panel)

    return writer.for_each_item({_BLOCK: blocks, _SHARE: shares}, write_item)
