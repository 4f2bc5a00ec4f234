"""A kernel's function: cuts its shape into work items, which threads may do in any order."""

from typing import NamedTuple

from ....ir.sizes import Size, divide_up, example_of, product
from ..machine.jit import host
from ..machine.values import Value
from ..program.heads import Attend, Product, Winograd
from ..program.statements import Running, Transposition
from ..schedule.kernels import Kernel
from .access import KernelFunction, Position
from .attention import write_attention
from .products import write_product
from .stages import StageWriter, first_total, unrolled_axes
from .strips import Strip
from .transposition import write_transposition
from .winograd import write_winograd
from .writer import KernelWriter

_POINTWISE_ITEM = 8192  # elements
_COLUMN_ITEM = 64  # rows of a reduction that are walked side by side
_WINDOWS_ABREAST = 4, 5, 6, 7
_LONG_WINDOW = 16  # elements


class CompiledKernel(NamedTuple):
    function: KernelFunction
    items: Size


def write_kernel(kernel: Kernel, threads: int) -> CompiledKernel:
    writer = KernelWriter(kernel)
    match kernel.head:
        case Product() as head:
            items = write_product(writer, head, threads)
        case Winograd() as head:
            items = write_winograd(writer, head, threads)
        case Attend() as head:
            items = write_attention(writer, head)
        case Transposition() as head:
            items = write_transposition(writer, head)
        case Running() as head:
            items = _write_running(writer, head)
        case _:
            items = (_write_rows if kernel.lane_axis in kernel.reduced else _write_strips)(writer)
    writer.code.finish()
    return CompiledKernel(writer.code, items)


def _write_rows(writer: KernelWriter) -> Size:
    """Vectors lie along a reduced axis, and an item is a row."""
    code, kernel = writer.code, writer.kernel

    def write_item(indices: dict[int, Value]) -> None:
        def write_row(lanes: int) -> None:
            StageWriter(code, kernel, lanes).write(Position(1, indices), {})

        Strip.whole(code, kernel.lane_axis, writer.length).with_lanes(
            code, writer.widest, write_row
        )

    return writer.for_each_item(writer.outer, write_item)


def _write_strips(writer: KernelWriter) -> Size:
    """Each lane has a row of its own, and an item is a part of the lane axis."""
    code, kernel, axis = writer.code, writer.kernel, writer.kernel.lane_axis
    is_unrolled = kernel.reduced <= unrolled_axes(kernel)
    part = _POINTWISE_ITEM if is_unrolled else _COLUMN_ITEM
    is_split = not writer.outer or example_of(writer.length) > part
    counts = writer.outer | ({axis: divide_up(writer.length, part)} if is_split else {})
    # Neighbouring windows share most of what they read, so they are done side by side.
    along = max(writer.outer, default=axis)
    size, abreast = kernel.shape[along], 1
    has_windows = kernel.reduced and (is_unrolled or _slides(kernel)) and along != axis
    if has_windows and example_of(size) >= min(_WINDOWS_ABREAST):
        abreast = _windows_abreast(kernel, size)
        writer.widest = min(writer.widest, host().vector_bytes // 4)
        counts[along] = divide_up(size, abreast)

    def write_item(indices: dict[int, Value]) -> None:
        if is_split:
            strip = Strip.part(code, axis, writer.length, indices.pop(axis), part)
        else:
            strip = Strip.whole(code, axis, writer.length)

        def write_rows(count: int, first: Value | None) -> None:
            def visit(stages: StageWriter, at: Position) -> None:
                stages.write_in_step(at, along, [{} for _ in range(count)])

            writer.sweep(strip, Position(1, indices | ({along: first} if first else {})), visit)

        if abreast == 1:
            write_rows(1, None)
            return
        first = indices[along] * abreast
        is_whole = first + abreast <= code.size(size)
        with code.when(is_whole):
            write_rows(abreast, first)
        if size % abreast != 0:
            with code.when(~is_whole):
                code.repeat(first, code.size(size), 1, lambda index: write_rows(1, index))

    return writer.for_each_item(counts, write_item)


def _windows_abreast(kernel: Kernel, count: Size) -> int:
    """Those that are left over go one by one.

    Long sums are bound by latency, so several take as long as one, and fewer passes are faster.
    """
    if example_of(product(kernel.shape[axis] for axis in kernel.reduced)) >= _LONG_WINDOW:
        return min(_WINDOWS_ABREAST, key=lambda n: sum(divmod(example_of(count), n)))
    return min(_WINDOWS_ABREAST, key=lambda n: count % n if isinstance(count, int) else n)


def _slides(kernel: Kernel) -> bool:
    """Whether it reduces windows that overlap."""
    return any(
        not view.is_broadcast and example_of(view.numel) > example_of(view.buffer.length)
        for view in kernel.vector_accesses
    )


def _write_running(writer: KernelWriter, head: Running) -> Size:
    code, axis = writer.code, writer.kernel.lane_axis

    def write_item(indices: dict[int, Value]) -> None:
        def step(index: Value, totals: list[Value]) -> list[Value]:
            at = Position(1, indices).at(axis, index)
            total = head.reducer.combine(totals[0], code.read(head.reads[0], at).to(totals[0].type))
            writer.finish(StageWriter(code, writer.kernel, 1), at, total)
            return [total]

        initial = first_total(code, head.reducer, head.target.dtype, 1)
        code.fold(0, code.size(writer.length), 1, [initial], step)

    return writer.for_each_item(writer.outer, write_item)
