"""The function that launches a program's kernels in order.

All of its state is in the frame, the first words of the call's workspace. So it can return at the
top of any loop and go on from there when it is called again.
"""

from collections.abc import Sequence
from enum import IntEnum

from ....ir.dtypes import Tensor
from ..machine.functions import Function, Module, word
from ..machine.values import I8, I64, POINTER, VOID, Value
from ..program.sizes import Size, Variable, size_of, smaller
from ..program.views import Buffer, Storage
from ..schedule.cost import MICROSECOND, PER_THREAD, picoseconds
from ..schedule.hoisting import LOOKAHEAD
from ..schedule.kernels import Kernel, Repeat, Task
from ..schedule.memory import Workspace, bounds_conditions
from .access import Parameter
from .kernels import write_kernel
from .parallel import parallel_routine
from .sizes import SizeEvaluator

_TIME_SLICE = 1000 * MICROSECOND
_ITERATION = MICROSECOND // 100


class Status(IntEnum):
    FINISHED = 0
    PAUSED = 1
    DECLINED = 2


class Frame:
    """Gives a word to each variable, and to the address of each input and output."""

    RESUME_AT, TIME_LEFT, SCRATCH = range(3)

    def __init__(self) -> None:
        self._slots: dict[Variable | Buffer, int] = {}

    @property
    def words(self) -> int:
        return self.SCRATCH + 1 + len(self._slots)

    def slot(self, owner: Variable | Buffer) -> int:
        return self._slots.setdefault(owner, self.words)


class Driver:
    """Writes `Status run(frame)`."""

    def __init__(self, module: Module, tasks: Sequence[Task], threads: int) -> None:
        self.frame = Frame()
        self.workspace = Workspace(tasks, threads)
        self.constants: dict[Buffer, Tensor] = {}  # the code holds their addresses
        self.can_pause = any(isinstance(task, Repeat) for task in tasks)
        self.code = code = Function(I64, POINTER)
        self._module = module
        self._threads = threads
        self._declined = code.fresh_name()
        self._resume_points: list[str] = []
        self._write(tasks)

    def _write(self, tasks: Sequence[Task]) -> None:
        code = self.code
        dispatch, start = code.fresh_name(), code.fresh_name()
        code.jump(dispatch)
        code.begin(start)
        self._run_all(tasks)
        code.finish(code.integer(Status.FINISHED.value))
        code.begin(self._declined)
        code.finish(code.integer(Status.DECLINED.value))
        code.begin(dispatch)
        self._word(Frame.TIME_LEFT).store(code.integer(_TIME_SLICE))
        for number, label in enumerate(self._resume_points, 1):
            code.jump_if(self._word(Frame.RESUME_AT).load(I64).equals(number), label)
        code.jump(start)

    def _run_all(self, tasks: Sequence[Task]) -> None:
        for task in tasks:
            if isinstance(task, Kernel):
                self._launch(task)
            else:
                self._repeat(task)

    def _launch(self, kernel: Kernel) -> None:
        code, sizes = self.code, self._evaluator()
        function, items = write_kernel(kernel)
        cost = picoseconds(kernel)
        threads: Size = 1
        if self._threads > 1:
            threads = smaller(smaller(self._threads, items), cost // PER_THREAD)
        parameters = code.stack_array(I64, len(function.wanted))
        for place, parameter in enumerate(function.wanted):
            word(parameters, place).store(self._argument(parameter, sizes))
        sizes.require(bounds_conditions(kernel))
        item_count, thread_count = sizes(items), sizes(threads)
        if self.can_pause:
            self._spend(sizes(cost))
        sizes.leave_on_fault(self._declined)
        callee, zero = self._module.pointer_to(function, code), code.integer(0)
        if isinstance(threads, int) and threads <= 1:
            code.call(VOID, callee, parameters, zero, item_count, zero)
        else:
            code.call(VOID, parallel_routine(), callee, parameters, item_count, thread_count)

    def _repeat(self, loop: Repeat) -> None:
        code, slot = self.code, self.frame.slot(loop.index)
        top, after = code.fresh_name(), code.fresh_name()
        self._resume_points.append(top)
        number = len(self._resume_points)
        self._word(slot).store(code.integer(0))
        code.jump(top)
        code.begin(top)
        self._word(Frame.RESUME_AT).store(code.integer(number))
        code.finish_if(self._spend(code.integer(_ITERATION)) < 0, code.integer(Status.PAUSED.value))
        sizes = self._evaluator()
        index, count = sizes(size_of(loop.index)), sizes(loop.count)
        sizes.leave_on_fault(self._declined)
        code.jump_if(index >= count, after)
        sizes.require(loop.conditions)
        sizes.leave_on_fault(self._declined)
        with code.when((index % LOOKAHEAD).equals(0)):
            self._run_all(loop.ahead)
        self._run_all(loop.body)
        self._word(slot).store(self._word(slot).load(I64) + 1)
        code.jump(top)
        code.begin(after)

    def _argument(self, parameter: Parameter, sizes: SizeEvaluator) -> Value:
        if not isinstance(parameter, tuple):
            return sizes(parameter)
        buffer, offset = parameter
        distance = offset * buffer.dtype.itemsize
        if buffer.contents is not None:
            if buffer not in self.constants:
                self.constants[buffer] = buffer.contents()
            start = self.code.constant(POINTER, self.constants[buffer].ctypes.data)
        elif buffer.storage in (Storage.INPUT, Storage.OUTPUT):
            start = self._word(self.frame.slot(buffer)).load(POINTER)
        else:
            start = self._word(Frame.SCRATCH).load(POINTER)
            distance += self.workspace.offsets[buffer]
        return start.advance(I8, sizes(distance))

    def _spend(self, time: Value) -> Value:
        left = self._word(Frame.TIME_LEFT).load(I64).intrinsic("ssub.sat", time)
        self._word(Frame.TIME_LEFT).store(left)
        return left

    def _evaluator(self) -> SizeEvaluator:
        return SizeEvaluator(self.code, lambda v: self._word(self.frame.slot(v)).load(I64))

    def _word(self, slot: int) -> Value:
        return word(self.code.parameters[0], slot)
