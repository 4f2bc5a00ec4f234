"""Places the scratch buffers in one workspace, and states what keeps each access in bounds."""

from collections import defaultdict
from collections.abc import Sequence

from ....ir.sizes import (
    Size,
    Symbol,
    divide_up,
    example_of,
    is_never_negative,
    larger,
    substituted,
    varies_in_loop,
)
from ..program.views import Buffer, Storage
from .kernels import Kernel, Repeat, Task, kernels_in

ALIGNMENT = 64
PAIR = 2 * ALIGNMENT  # a slot has whole pairs of cache lines


class Workspace:
    """A row of slots, each as large as the largest buffer that it holds at some time.

    A buffer lies in the middle of its slot. So of two threads, each keeps to its own half, and
    need not take cache lines from the other, whatever the size of the buffer.
    """

    def __init__(self, tasks: Sequence[Task], threads: int) -> None:
        self.slots: list[dict[Size, None]] = []  # the sizes of its buffers, in bytes
        self.slot_of: dict[Buffer, int] = {}
        self.start_of: dict[Buffer, Size] = {}  # in bytes from the middle
        self._threads = threads
        self._vacant: dict[int, int] = {}  # each slot's size for the profiled inputs
        self._counts: dict[Symbol, Size] = {}  # of the loops, from the outermost in
        self._place_block(tasks, [])

    def conditions_for(self, kernel: Kernel) -> list[Size]:
        """If none of these is negative, the buffers whose lengths change in a loop have room."""
        varying = (buffer for buffer in _scratch_of(kernel) if varies_in_loop(buffer.length))
        return [self._longest(buffer) - buffer.length for buffer in varying]

    def _place_block(self, tasks: Sequence[Task], ahead: Sequence[Task]) -> None:
        """A buffer belongs to the innermost block that holds all of its uses."""
        kept = [buffer for task in ahead for buffer in _scratch_of(task) if self._claim(buffer)]
        uses = [_scratch_of(task) for task in tasks]
        last_use = {buffer: place for place, buffers in enumerate(uses) for buffer in buffers}
        dying: dict[int, list[Buffer]] = defaultdict(list)
        for place, task in enumerate(tasks):
            for buffer in uses[place]:
                is_inner = isinstance(task, Repeat) and last_use[buffer] == place
                if not is_inner and self._claim(buffer):
                    dying[last_use[buffer]].append(buffer)
            if isinstance(task, Repeat):
                self._counts[task.index] = task.count
                self._place_block(task.body, task.ahead)
            self._release(dying[place])
        self._release(kept)

    def _claim(self, buffer: Buffer) -> bool:
        """False if the buffer has a place already."""
        if buffer in self.slot_of:
            return False
        size = self._bytes(buffer)
        wanted = example_of(size)

        def waste(slot: int) -> tuple[bool, int]:
            return self._vacant[slot] < wanted, abs(self._vacant[slot] - wanted)

        # Of equals the latest is taken, which the cache is likeliest to hold.
        slot = min(reversed(self._vacant), key=waste, default=len(self.slots))
        if self._vacant.pop(slot, None) is None:
            self.slots.append({})
        self.slots[slot][size] = None
        self.slot_of[buffer], self.start_of[buffer] = slot, -ALIGNMENT * divide_up(size, PAIR)
        return True

    def _release(self, buffers: list[Buffer]) -> None:
        for slot in map(self.slot_of.__getitem__, buffers):
            self._vacant[slot] = max(map(example_of, self.slots[slot]))

    def _bytes(self, buffer: Buffer) -> Size:
        copies = self._threads if buffer.storage is Storage.ROW else 1
        return self._longest(buffer) * buffer.dtype.itemsize * copies

    def _longest(self, buffer: Buffer) -> Size:
        """It is taken to be so in the first iteration or in the last."""
        length = buffer.length
        for index, count in reversed(self._counts.items()):
            length = larger(*(substituted(length, {index: end}) for end in (0, count - 1)))
        return length


def _scratch_of(task: Task) -> list[Buffer]:
    buffers = dict.fromkeys(view.buffer for kernel in kernels_in(task) for view in kernel.accesses)
    return [buffer for buffer in buffers if buffer.storage in (Storage.SCRATCH, Storage.ROW)]


def bounds_conditions(kernel: Kernel) -> list[Size]:
    """If none of these is negative, the kernel touches nothing outside its buffers.

    They follow from the views alone, so they hold whether or not the lowerings are right.
    """
    conditions: list[Size] = []
    for view in kernel.accesses:
        if view.buffer.storage is Storage.POSITIONS:
            continue
        lowest = highest = view.offset
        for size, stride in zip(view.shape, view.strides, strict=True):
            if example_of(stride) < 0:
                lowest += (size - 1) * stride
                conditions += [size - 1, -stride]
            else:
                highest += (size - 1) * stride
                conditions += [size - 1, stride]
        conditions += [lowest, view.buffer.length - 1 - highest]
    return [size for size in dict.fromkeys(conditions) if not is_never_negative(size)]
