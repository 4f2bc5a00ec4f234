"""The kernel that swaps the two inner axes of a layout, a square of elements at a time."""

from collections.abc import Callable

from ....ir.sizes import Size, divide_up
from ..machine.values import I8, Value
from ..program.statements import TRANSPOSED_SIDE, Transposition
from .access import Position, stored_type
from .writer import Indices, KernelWriter

_ROWS = 64  # of the source, in one item
_BYTES_AHEAD = 256


def write_transposition(writer: KernelWriter, head: Transposition) -> Size:
    code, (source,), side = writer.code, head.reads, TRANSPOSED_SIDE
    across = writer.kernel.lane_axis
    down = next(axis for axis in writer.outer if head.target.strides[axis] == 1)
    height, width = code.size(head.shape[down]), code.size(writer.length)
    element = stored_type(source.dtype)

    def write_item(indices: Indices) -> None:
        top = indices[down] * _ROWS
        bottom = (top + _ROWS).intrinsic("smin", height)

        def copy_square(row: Value, column: Value) -> None:
            """The last ones step back to end where the axes end."""
            corner = Position(1, indices).at(down, row.intrinsic("smin", height - side))
            corner = corner.at(across, column.intrinsic("smin", width - side))
            starts = [code.address(source, corner.shifted(down, n)) for n in range(side)]
            for start in starts:  # The CPU does not follow so many rows at once.
                start.advance(I8, _BYTES_AHEAD).prefetch(level=2)
            for n, vector in enumerate(
                _transposed([start.load(element.times(side)) for start in starts])
            ):
                code.address(head.target, corner.shifted(across, n)).store(vector)

        def copy_element(row: Value, column: Value) -> None:
            at = Position(1, indices).at(down, row).at(across, column)
            code.write(head.target, at, code.read(source, at))

        def copy_all(step: int, copy: Callable[[Value, Value], None]) -> None:
            code.repeat(
                0, width, step, lambda x: code.repeat(top, bottom, step, lambda y: copy(y, x))
            )

        has_squares = (height >= side) & (width >= side)
        with code.when(has_squares):
            copy_all(side, copy_square)
        if not all(isinstance(size, int) for size in (head.shape[down], writer.length)):
            with code.when(~has_squares):
                copy_all(1, copy_element)

    return writer.for_each_item(
        writer.outer | {down: divide_up(head.shape[down], _ROWS)}, write_item
    )


def _transposed(rows: list[Value]) -> list[Value]:
    """Each round swaps ever smaller blocks across the diagonal."""
    side = block = len(rows)
    while block := block // 2:
        upper = [lane + side - block if lane & block else lane for lane in range(side)]
        lower = [lane + block for lane in upper]
        rows = [
            rows[n & ~block].pick(lower if n & block else upper, rows[n | block])
            for n in range(side)
        ]
    return rows
