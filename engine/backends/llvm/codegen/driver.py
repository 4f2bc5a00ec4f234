"""The function that launches a program's kernels in order.

All of its state is in the frame, the first words of the call's workspace. So it can return at the
top of any loop and go on from there when it is called again.
"""

from collections.abc import Sequence
from enum import IntEnum

from ....ir.sizes import Size, Symbol, size_of, smaller
from ....prims.term import Term
from ..machine.functions import Function, Module, word
from ..machine.values import I1, I8, I64, POINTER, VOID, Value
from ..program.views import Buffer
from ..schedule.cost import PER_THREAD, in_picoseconds, keeps_weights_cached, picoseconds
from ..schedule.hoisting import LOOKAHEAD
from ..schedule.kernels import Kernel, Repeat, Task
from ..schedule.memory import Workspace, bounds_conditions
from .access import Parameter
from .kernels import write_kernel
from .parallel import parallel_routine
from .sizes import SizeEvaluator

_TIME_SLICE, _ITERATION = in_picoseconds(1e-3), in_picoseconds(1e-8)
_LAUNCHES_PER_FUNCTION = 24  # LLVM's time grows faster than the length of a function


class Status(IntEnum):
    FINISHED = 0
    PAUSED = 1
    DECLINED = 2  # and one more for each of the program's own reasons


Owner = Symbol | Buffer | int


class Frame:
    """Gives a word to each symbol, and to the address of each input, output and workspace slot."""

    RESUME_AT, TIME_LEFT, FAULT, TABLE = range(4)

    def __init__(self) -> None:
        self.slots: dict[Owner, int] = {}

    @property
    def words(self) -> int:
        return self.TABLE + 1 + len(self.slots)

    def slot(self, owner: Owner) -> int:
        return self.slots.setdefault(owner, self.words)


class Driver:
    """Writes `Status run(frame)`.

    The table has a callable for inputs that do not fit, the outcomes, and the weights.
    """

    def __init__(
        self, module: Module, tasks: Sequence[Task], threads: int, may_pause: bool, outcomes: int
    ) -> None:
        self.frame = Frame()
        self.workspace = Workspace(tasks, threads)
        self.weights: dict[Term, int] = {}  # each recipe's place in the table
        self.code = code = Function(I64, POINTER)
        self._module, self._threads, self._may_pause = module, threads, may_pause
        self._first_weight = 1 + outcomes
        self._declined = code.fresh_name()
        self._resume_points: list[str] = []
        self._write(tasks)

    def _write(self, tasks: Sequence[Task]) -> None:
        code = self.code
        dispatch, start = code.fresh_name(), code.fresh_name()
        code.jump(dispatch)
        code.begin(start)
        self._run_all(tasks)
        self._leave_on_fault()
        code.finish(code.integer(Status.FINISHED.value))
        code.begin(self._declined)
        code.finish(_word(code, Frame.FAULT).load(I64) + Status.DECLINED.value)
        code.begin(dispatch)
        _word(code, Frame.TIME_LEFT).store(code.integer(_TIME_SLICE))
        for number, label in enumerate(self._resume_points, 1):
            code.jump_if(_word(code, Frame.RESUME_AT).load(I64).equals(number), label)
        code.jump(start)

    def _leave_on_fault(self) -> None:
        self.code.jump_if(_word(self.code, Frame.FAULT).load(I64).differs(0), self._declined)

    def _run_all(self, tasks: Sequence[Task]) -> None:
        code, kernels, has_cached_weights = self.code, [], keeps_weights_cached(tasks)
        for task, following in zip(tasks, [*tasks[1:], None], strict=False):
            if isinstance(task, Repeat):
                self._repeat(task)
                continue
            kernels.append(task)
            if not isinstance(following, Kernel) or len(kernels) == _LAUNCHES_PER_FUNCTION:
                launcher = self._module.pointer_to(
                    self._launcher(kernels, has_cached_weights), code
                )
                code.jump_if(~code.call(I1, launcher, code.parameters[0]), self._declined)
                kernels = []

    def _launcher(self, kernels: Sequence[Kernel], has_cached_weights: bool) -> Function:
        """It returns false, and launches no more, if a size is out of range."""
        code = Function(I1, POINTER)
        sizes, failed = self._evaluator(code), code.fresh_name()
        for kernel in kernels:
            self._launch(code, sizes, kernel, picoseconds(kernel, has_cached_weights), failed)
        code.finish(code.constant(I1, True))
        code.begin(failed)
        code.finish(code.constant(I1, False))
        return code

    def _launch(
        self, code: Function, sizes: SizeEvaluator, kernel: Kernel, cost: Size, failed: str
    ) -> None:
        function, items = write_kernel(kernel, self._threads)
        threads: Size = 1
        if self._threads > 1 and not kernel.is_serial:
            threads = smaller(smaller(self._threads, items), cost // PER_THREAD)
        parameters = code.stack_words([self._argument(code, sizes, p) for p in function.wanted])
        sizes.require([*bounds_conditions(kernel), *self.workspace.conditions_for(kernel)])
        item_count, thread_count = sizes(items), sizes(threads)
        if self._may_pause:
            _spend(code, sizes(cost))
        sizes.leave_on_fault(failed)
        callee, zero = self._module.pointer_to(function, code), code.integer(0)
        if isinstance(threads, int) and threads <= 1:
            code.call(VOID, callee, parameters, zero, item_count, zero)
        else:
            code.call(VOID, parallel_routine(code), callee, parameters, item_count, thread_count)

    def _repeat(self, loop: Repeat) -> None:
        code, slot = self.code, self.frame.slot(loop.index)
        top, after = code.fresh_name(), code.fresh_name()
        _word(code, slot).store(code.integer(0))
        code.jump(top)
        code.begin(top)
        self._leave_on_fault()
        if self._may_pause:
            self._resume_points.append(top)
            _word(code, Frame.RESUME_AT).store(code.integer(len(self._resume_points)))
            is_late = _spend(code, code.integer(_ITERATION)) < 0
            code.finish_if(is_late, code.integer(Status.PAUSED.value))
        sizes = self._evaluator(code)
        index, count = sizes(size_of(loop.index)), sizes(loop.count)
        sizes.leave_on_fault(self._declined)
        code.jump_if(index >= count, after)
        sizes.require(loop.conditions)
        sizes.leave_on_fault(self._declined)
        with code.when((index % LOOKAHEAD).equals(0)):
            self._run_all(loop.ahead)
        self._run_all(loop.body)
        goes_on = code.constant(I1, True)
        if loop.goes_on:
            flag = loop.goes_on.buffer, loop.goes_on.offset
            goes_on = self._argument(code, self._evaluator(code), flag).load(I8).differs(0)
        _word(code, slot).store(_word(code, slot).load(I64) + 1)
        code.branch(goes_on, top, after)
        code.begin(after)

    def _argument(self, code: Function, sizes: SizeEvaluator, parameter: Parameter) -> Value:
        if parameter is None:
            return _word(code, Frame.FAULT)
        if not isinstance(parameter, tuple):
            return sizes(parameter)
        buffer, offset = parameter
        if buffer.recipe is not None:
            place = self.weights.setdefault(buffer.recipe, self._first_weight + len(self.weights))
            holder = word(_word(code, Frame.TABLE).load(POINTER), place)
        else:
            holder = _word(code, self.frame.slot(self.workspace.slot_of.get(buffer, buffer)))
        start = self.workspace.start_of.get(buffer, 0)
        return holder.load(POINTER).advance(I8, sizes(start + offset * buffer.dtype.itemsize))

    def _evaluator(self, code: Function) -> SizeEvaluator:
        return SizeEvaluator(code, lambda symbol: _word(code, self.frame.slot(symbol)).load(I64))


def _spend(code: Function, time: Value) -> Value:
    left = _word(code, Frame.TIME_LEFT).load(I64).intrinsic("ssub.sat", time)
    _word(code, Frame.TIME_LEFT).store(left)
    return left


def _word(code: Function, slot: int) -> Value:
    return word(code.parameters[0], slot)
