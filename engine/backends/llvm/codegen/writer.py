"""The loops that all kinds of kernel share: over work items, over rows, and along a strip."""

from collections.abc import Callable, Iterator, Sequence

from ....ir.sizes import Size, example_of, product
from ....machine import MACHINE
from ..machine.jit import host
from ..machine.values import I8, Type, Value, select
from ..program.statements import ELEMENT_TYPES, Lookup, Update
from ..program.views import View
from ..schedule.cost import instruction_count
from ..schedule.kernels import Kernel
from .access import KernelFunction, Position
from .stages import Registers, StageWriter
from .strips import Strip
from .tiles import CACHE_LINE

_LIGHT_INSTRUCTIONS, _MODERATE_INSTRUCTIONS = 150, 250
_LONG_AXIS = 1 << 16  # elements

Indices = dict[int, Value]  # by axis


class KernelWriter:
    def __init__(self, kernel: Kernel) -> None:
        self.code = KernelFunction(kernel.lane_axis)
        self.kernel = kernel
        self.length = kernel.shape[kernel.lane_axis]
        self.widest = _widest_vector(kernel)
        inner = kernel.reduced | {kernel.lane_axis}
        self.outer = {axis: size for axis, size in enumerate(kernel.shape) if axis not in inner}

    @property
    def result_type(self) -> Type:
        assert self.kernel.head is not None
        return ELEMENT_TYPES[self.kernel.head.target.dtype]

    @property
    def far_views(self) -> list[View]:
        """What an epilogue reads or writes that is too large to be in the cache."""
        whole = (
            v for v in self.kernel.vector_accesses if v.strides[-1] == 1 and not v.is_broadcast
        )
        return [v for v in whole if example_of(v.numel) * v.dtype.itemsize > MACHINE.cache_bytes]

    def fetch_row(self, row: Position, across: Strip, width: int, level: int) -> None:
        for view in self.far_views:
            start = self.code.address(view, row.at(across.axis, across.start))
            for offset in range(0, width * view.dtype.itemsize, CACHE_LINE):
                start.advance(I8, offset).prefetch(level)

    def for_each_item(self, counts: dict[int, Size], write_item: Callable[[Indices], None]) -> Size:
        """An item's number spells an index for each key of `counts`; the last varies fastest."""
        begin, end = self.code.begin_item, self.code.end_item

        def visit(number: Value, indices: Indices) -> None:
            self.is_first_item = number.equals(0)  # of those that this call of the function does
            write_item(indices)

        self.for_each_index(counts, begin, end - begin, visit)
        return product(counts.values())

    def for_each_index(
        self,
        counts: dict[int, Size],
        first: Value,
        count: Value,
        visit: Callable[[Value, Indices], None],
    ) -> None:
        """`count` indices in a row, each with its number among them. It divides only once."""
        code, sizes = self.code, list(map(self.code.size, counts.values()))

        def step(number: Value, indices: list[Value]) -> list[Value]:
            visit(number, dict(zip(counts, indices, strict=True)))
            return _successor(indices, sizes)

        code.fold(0, count, 1, _digits(first, sizes), step)

    def indices_from(self, counts: dict[int, Size], first: Value) -> Iterator[Indices]:
        """The same without a loop, for as many as are taken."""
        sizes = list(map(self.code.size, counts.values()))
        indices = _digits(first, sizes)
        while True:
            yield dict(zip(counts, indices, strict=True))
            indices = _successor(indices, sizes)

    def sweep(
        self, strip: Strip, at: Position, visit: Callable[[StageWriter, Position], None]
    ) -> None:
        def write_loop(lanes: int) -> None:
            def step(here: Position, _: list[Value]) -> list[Value]:
                visit(StageWriter(self.code, self.kernel, lanes), here)
                return []

            strip.sweep(self.code, at, lanes, (), step)

        strip.with_lanes(self.code, self.widest, write_loop)

    def finish(self, stages: StageWriter, at: Position, result: Value) -> None:
        """Run the epilogue on one vector of the head's result."""
        assert self.kernel.head is not None
        registers: Registers = {}
        stages.define(self.kernel.head.target, result, at, registers)
        stages.write(at, registers)

    def finish_row(
        self, row: Position, across: Strip, sums: Value, scale: Value | None = None
    ) -> None:
        """The same for a strip of it, which lies at `sums`."""
        element = self.result_type

        def finish_vector(stages: StageWriter, at: Position) -> None:
            place = at.indices[across.axis] - across.start
            result = sums.advance(element, place).load(element.times(at.lanes))
            self.finish(stages, at, result * scale.splat(at.lanes) if scale else result)

        self.sweep(across, row, finish_vector)


def _digits(number: Value, sizes: Sequence[Value]) -> list[Value]:
    digits: list[Value] = []
    for size in sizes[:0:-1]:
        digits.insert(0, number % size)
        number //= size
    return [number, *digits][: len(sizes)]


def _successor(indices: Sequence[Value], sizes: Sequence[Value]) -> list[Value]:
    result: list[Value] = []
    carry: Value | int = 1
    for index, size in zip(indices[:0:-1], sizes[:0:-1], strict=True):
        following = index + carry
        wraps = following.equals(size)
        result.insert(0, select(wraps, 0, following))
        carry = wraps.to(index.type)
    return [index + carry for index in indices[:1]] + result


def _widest_vector(kernel: Kernel) -> int:
    """Several registers at a time hide latency, but a long body would not have enough of them."""
    lanes, axis = host().vector_bytes // 4, kernel.lane_axis
    indirect = (s.reads[0] for s in kernel.statements if isinstance(s, Lookup | Update))
    if any(distances.strides[axis] != 0 for distances in indirect):
        return min(lanes, 8)
    if any(view.strides[axis] not in (0, 1) for view in kernel.vector_accesses):
        return lanes
    instructions, length = sum(map(instruction_count, kernel.statements)), kernel.shape[axis]
    is_pointwise = not kernel.head and not kernel.reduced
    wastes_little = length % (4 * lanes) == 0 or example_of(length) >= _LONG_AXIS
    if is_pointwise and wastes_little and instructions <= _MODERATE_INSTRUCTIONS:
        return 4 * lanes
    return 2 * lanes if instructions <= _LIGHT_INSTRUCTIONS else lanes
