"""The kernel of a 3 by 3 convolution by Winograd's F(4, 3).

An item is a block of tiles. Each tile of the image is transformed; for each of the 36 places in a
tile, the block is multiplied with that place's filters; and the products are transformed back.
"""

from collections.abc import Callable, Sequence
from functools import partial

from ....ir.sizes import Size, divide_up, example_of, product, round_up
from ..machine.arithmetic import arithmetic_for
from ..machine.elementary import multiply_add
from ..machine.functions import Function, Module, word
from ..machine.jit import host, install_routine
from ..machine.values import F32, I1, I64, POINTER, VOID, Type, Value
from ..program.heads import (
    WINOGRAD_INPUTS,
    WINOGRAD_OUTPUTS,
    WINOGRAD_POINTS,
    WINOGRAD_SKEW,
    Winograd,
)
from .access import Position
from .blocks import Block, Depth, block_counts
from .strips import Strip
from .tiles import Tiling
from .writer import Indices, KernelWriter

_PLACES = WINOGRAD_INPUTS**2
_BLOCK, _SHARE = -1, -2  # among the indices of an item
_A, _B = WINOGRAD_POINTS


def write_winograd(writer: KernelWriter, head: Winograd, threads: int) -> Size:
    code, columns, (image, filters, room) = writer.code, writer.kernel.lane_axis, head.reads
    down, along = columns - 2, columns - 1
    width, channels, itemsize = head.panels.width, head.depth, head.target.dtype.itemsize
    tiling = Tiling(arithmetic_for(filters.dtype), width)
    grid = writer.outer | {a: divide_up(head.shape[a], WINOGRAD_OUTPUTS) for a in (down, along)}
    total = product(grid.values())
    each: Size = head.tiles
    if isinstance(total, int):
        each = round_up(divide_up(total, divide_up(total, head.tiles)), tiling.rows)
    blocks, panels = divide_up(total, each), example_of(divide_up(writer.length, width))
    # With few blocks, threads share the panels as well, and each transforms the tiles for itself.
    shares = min(panels, threads) if example_of(blocks) < 4 * threads else 1

    input_step, output_step = (head.tiles * n + WINOGRAD_SKEW for n in (channels, width))
    inputs = code.address(room, Position())
    outputs = inputs.advance(F32, _PLACES * input_step)
    rows, pixels = (
        code.stack_array(I64, head.tiles),
        code.stack_array(F32, WINOGRAD_OUTPUTS**2 * width),
    )
    code.repeat(0, head.tiles, 1, lambda n: word(rows, n).store(inputs.advance(F32, n * channels)))
    tap = code.stack_array(I64, 1)
    depth = Depth(tap, 1, channels, itemsize, tiling.row_bytes)

    def corner(indices: Indices) -> Position:
        return Position(1, indices | {a: indices[a] * WINOGRAD_OUTPUTS for a in (down, along)})

    def transform_tile(tile: Value, indices: Indices) -> None:
        source, target = code.address(image, corner(indices)), inputs.advance(F32, tile * channels)
        sizes = image.strides[down], image.strides[along], input_step, head.channels
        routine = code.imported("winograd.in", partial(install_routine, _write_input_transform))
        for plane in range(example_of(head.planes.length)):
            start = source.advance(F32, code.size(plane * head.planes.stride))
            ends = start, target.advance(F32, plane * head.channels)
            code.call(VOID, routine, *ends, *map(code.size, sizes))

    def finish_tile(across: Strip, tile: Value, indices: Indices) -> None:
        routine = code.imported("winograd.out", partial(install_routine, _write_output_transform))
        sizes = map(code.integer, (output_step, width))
        is_finite = code.call(I1, routine, outputs.advance(F32, tile * width), pixels, *sizes)
        code.decline_unless(is_finite, head.reason)
        first = corner(indices)
        height, breadth = (
            (code.size(head.shape[a]) - first.indices[a]).intrinsic("smin", WINOGRAD_OUTPUTS)
            for a in (down, along)
        )

        def finish_pixel(y: Value, x: Value) -> None:
            at = first.at(down, first.indices[down] + y).at(along, first.indices[along] + x)
            writer.finish_row(at, across, pixels.advance(F32, (y * WINOGRAD_OUTPUTS + x) * width))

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
                weights = panel.advance(F32, place * (channels * width))
                result = outputs.advance(F32, place * output_step), code.integer(width * itemsize)
                Block(
                    tiling, depth, rows, count, block_counts(total, each), weights, *result
                ).multiply(code)

            code.repeat(0, _PLACES, 1, multiply)
            writer.for_each_index(grid, first, count, lambda *tile: finish_tile(across, *tile))

        share = item[_SHARE]
        code.repeat(share * panels // shares, (share + 1) * panels // shares, 1, write_panel)

    return writer.for_each_item({_BLOCK: blocks, _SHARE: shares}, write_item)


def _to_places(d: Sequence[Value]) -> list[Value]:
    """The points multiply to 1."""
    places = [multiply_add(d[2], -(_A**2 + _B**2), d[0] + d[4])]
    for point, other in ((_A, _B), (_B, _A)):
        even, odd = multiply_add(d[2], -(other**2), d[4]), multiply_add(d[1], -(other**2), d[3])
        places += multiply_add(odd, point, even), multiply_add(odd, -point, even)
    return [*places, multiply_add(d[3], -(_A**2 + _B**2), d[1] + d[5])]


def _to_pixels(m: Sequence[Value]) -> list[Value]:
    even_a, odd_a, even_b, odd_b = m[1] + m[2], m[1] - m[2], m[3] + m[4], m[3] - m[4]
    return [
        m[0] + even_a + even_b,
        multiply_add(odd_a, _A, odd_b * _B),
        multiply_add(even_a, _A**2, even_b * _B**2),
        multiply_add(odd_a, _A**3, multiply_add(odd_b, _B**3, m[5])),
    ]


def _both_ways(
    transform: Callable[[Sequence[Value]], list[Value]],
    load: Callable[[int, int], Value],
    store: Callable[[int, int, Value], None],
) -> None:
    rows = [transform([load(y, x) for x in range(WINOGRAD_INPUTS)]) for y in range(WINOGRAD_INPUTS)]
    for x, column in enumerate(zip(*rows, strict=True)):
        for y, result in enumerate(transform(column)):
            store(y, x, result)


def _vector() -> Type:
    return F32.times(host().vector_bytes // 4)


def _write_input_transform(module: Module) -> Function:
    code = Function(VOID, POINTER, POINTER, I64, I64, I64, I64)
    source, target, down, along, place_step, channels = code.parameters
    vector = _vector()

    def transform(wanted: Value) -> None:
        first = wanted.intrinsic("smin", channels - vector.lanes)  # the last vector steps back
        pixels, places = source.advance(F32, first), target.advance(F32, first)
        _both_ways(
            _to_places,
            lambda y, x: pixels.advance(F32, down * y).advance(F32, along * x).load(vector),
            lambda y, x, place: places.advance(F32, place_step * (y * WINOGRAD_INPUTS + x)).store(
                place
            ),
        )

    code.repeat(0, channels, vector.lanes, transform)
    code.finish()
    return code


def _write_output_transform(module: Module) -> Function:
    """It returns whether all pixels are finite. Any other value has spread over its whole tile."""
    code = Function(I1, POINTER, POINTER, I64, I64)
    source, target, place_step, width = code.parameters
    vector = _vector()

    def transform(first: Value, carried: list[Value]) -> list[Value]:
        places, pixels, made = source.advance(F32, first), target.advance(F32, first), []

        def store(y: int, x: int, pixel: Value) -> None:
            pixels.advance(F32, width * (y * WINOGRAD_OUTPUTS + x)).store(pixel)
            made.append(pixel)

        _both_ways(
            _to_pixels,
            lambda y, x: places.advance(F32, place_step * (y * WINOGRAD_INPUTS + x)).load(vector),
            store,
        )
        corners = (made[0] + made[3]) + (made[12] + made[15])  # between them they take every place
        return [multiply_add(corners, 0, carried[0])]

    (zeros,) = code.fold(0, width, vector.lanes, [code.constant(vector, 0)], transform)
    code.finish(zeros.is_nan().as_bits().equals(0))
    return code
