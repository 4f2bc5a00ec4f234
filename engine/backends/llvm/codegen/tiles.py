"""The inner loops of matrix products. They are compiled once and serve every group."""

from functools import cache, partial

from ....ir.dtypes import DType
from ..machine.elementary import multiply_add
from ..machine.functions import Function, LoopBody
from ..machine.jit import host, install_routine
from ..machine.values import I1, I32, I64, POINTER, VOID, Type, Value, select
from ..program.statements import ELEMENT_TYPES, ZERO_SCAN, Product, panel_width
from .access import KernelFunction, Position
from .strips import Strip

TILE_ROWS, TILE_PANELS = 6, 4


def multiply_tile(
    code: KernelFunction, head: Product, batch: Position, down: Strip, across: Strip
) -> Value:
    """Compute these rows and columns into a `TILE_ROWS` by `TILE_PANELS` array on the stack."""
    dtype, (left, right) = head.target.dtype, head.reads
    width = panel_width(dtype)
    first, *others = sorted(down.possible_lengths or range(1, TILE_ROWS + 1))
    routine = code.constant(POINTER, _routine(dtype, first, head.skips_zeros and first == 1))
    for rows in others:
        routine = select(down.length.equals(rows), _routine(dtype, rows), routine)
    corner = batch.at(down.axis, down.start).at(across.axis, across.start)
    tile = code.stack_array(ELEMENT_TYPES[dtype], TILE_ROWS * TILE_PANELS * width)
    pointers = tile, code.address(left, corner), code.address(right, corner)
    strides = left.strides[down.axis], head.left_step, right.strides[-1] * width, head.right_step
    panels = (across.length + (width - 1)) // width
    ahead, pace = _next_weights(code, head, pointers[2], down)
    code.call(
        VOID, routine, *pointers, ahead, pace, *map(code.size, (*strides, head.depth)), panels
    )
    return tile


def _next_weights(
    code: KernelFunction, head: Product, weights: Value, down: Strip
) -> tuple[Value, Value]:
    """Where to prefetch, and by how many elements a step.

    The row tiles that share these packed panels each fetch a part of the next ones, so that
    reading memory overlaps with arithmetic.
    """
    dtype = head.target.dtype
    row_tiles = (code.size(head.shape[down.axis]) + (TILE_ROWS - 1)) // TILE_ROWS
    pace = (row_tiles + (panel_width(dtype) - 1)) // row_tiles
    steps = code.size(head.depth) * TILE_PANELS
    start = steps * (pace * (down.start // TILE_ROWS) + panel_width(dtype))
    return weights.advance(ELEMENT_TYPES[dtype], start), pace


@cache
def _routine(dtype: DType, rows: int, skips_zeros: bool = False) -> int:
    code = Function(VOID, *[POINTER] * 4, *[I64] * 7)
    panels = code.parameters[-1]
    together = _panels_at_once(dtype, rows)
    grouped = panels - panels % together
    block = partial(_block, code, dtype, rows, skips_zeros)
    code.repeat(0, grouped, together, partial(block, together))
    if together > 1:
        code.repeat(grouped, panels, 1, partial(block, 1))
    code.finish()
    return install_routine(code)


def _panels_at_once(dtype: DType, rows: int) -> int:
    """As many as leave a quarter of the registers for the operands."""
    registers_per_panel = panel_width(dtype) * dtype.itemsize // host().vector_bytes
    fitting = host().vector_registers * 3 // 4 // (rows * registers_per_panel)
    return next((count for count in (TILE_PANELS, 2) if count <= fitting), 1)


def _block(
    code: Function, dtype: DType, rows: int, skips_zeros: bool, panels: int, first_panel: Value
) -> None:
    """Keeps the sums of `rows` by `panels` in registers for the whole depth."""
    tile, left, right, ahead, pace = code.parameters[:5]
    row_stride, left_step, panel_stride, right_step, depth, _ = code.parameters[5:]
    element, width = ELEMENT_TYPES[dtype], panel_width(dtype)
    vector = element.times(width)
    lefts = [left.advance(element, row_stride * row) for row in range(rows)]
    rights = [right.advance(element, panel_stride * (first_panel + p)) for p in range(panels)]

    def step(k: Value, sums: list[Value]) -> list[Value]:
        weights = [start.advance(element, k * right_step).load(vector) for start in rights]
        if rows > 1:
            coming = ahead.advance(element, (first_panel * depth + k * panels) * pace)
            code.call(VOID, "llvm.prefetch.p0", coming, *(code.constant(I32, n) for n in (0, 2, 1)))
        updated: list[Value] = []
        for start in lefts:
            factor = start.advance(element, k * left_step).load(element).splat(width)
            for weight in weights:
                updated.append(multiply_add(factor, weight, sums[len(updated)]))
        return updated

    zeros = [code.constant(vector, 0)] * (rows * panels)
    if skips_zeros:
        sums = _fold_nonzero(code, left, element, depth, zeros, step)
    else:
        sums = code.fold(0, depth, 1, zeros, step)
    for place, total in enumerate(sums):
        row, panel = divmod(place, panels)
        tile.advance(vector, first_panel + (row * TILE_PANELS + panel)).store(total)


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
