"""The builtin function through which Python calls a program.

It checks the arguments and the program's conditions, makes the outputs and the workspace, and runs
the driver. Arguments that do not fit go unchanged to the callable in the table that it is bound to.
"""

from functools import reduce
from itertools import pairwise

import numpy as np

from ....ir.sizes import Size, Symbol, as_symbol
from ....limits import get_limits
from ..machine import cpython
from ..machine.cpython import call_python
from ..machine.functions import Function, Module, word
from ..machine.values import I1, I8, I32, I64, POINTER, VOID, Value
from ..program.statements import FloatInput, Program
from ..program.views import Buffer, View
from ..schedule.cost import in_picoseconds
from ..schedule.memory import ALIGNMENT, PAIR
from .driver import Driver, Frame, Owner, Status
from .sizes import SizeEvaluator
from .workspaces import give_back_workspace, take_workspace

_WORTH_RELEASING_THE_GIL = in_picoseconds(15e-6)


def write_entry(module: Module, program: Program, driver: Driver, cost: Size) -> Function:
    """It returns a tuple of the outputs, or the outcome for which the driver declines.

    If the driver pauses, it returns a list of that tuple and the workspace, and the caller goes on.
    """
    entry = _Entry(program, driver)
    code = entry.code
    entry.check_arguments()
    if program.may_pause:  # Its cost is only what is known before the call.
        is_long = code.constant(I1, True)
    else:
        is_long = entry.sizes(cost) > _WORTH_RELEASING_THE_GIL
    results, workspace = entry.allocate()
    entry.run(module.pointer_to(driver.code, code), results, workspace, is_long)
    return code


class _Entry:
    def __init__(self, program: Program, driver: Driver) -> None:
        self.code = code = Function(POINTER, POINTER, POINTER, I64)
        self._program = program
        self._driver = driver
        self._variables: dict[Symbol, Value] = {}
        self._addresses: dict[Buffer, Value] = {}
        self.sizes = SizeEvaluator(code, self._variables.__getitem__)
        self._null = code.constant(POINTER, 0)
        self._table = cpython.array_data(code.parameters[0])
        self._mismatch, start = code.fresh_name(), code.fresh_name()
        code.jump(start)
        code.begin(self._mismatch)
        otherwise = self._table.load(POINTER)
        arguments = *code.parameters[1:], self._null
        code.finish(call_python(code, POINTER, "PyObject_Vectorcall", otherwise, *arguments))
        code.begin(start)

    def check_arguments(self) -> None:
        _, arguments, count = self.code.parameters
        self._require(count.equals(len(self._program.inputs)))
        for place, expected in enumerate(self._program.inputs):
            argument = word(arguments, place).load(POINTER)
            if isinstance(expected, View):
                self._read_tensor(argument, expected)
            elif isinstance(expected, FloatInput):
                self._require(cpython.has_type(argument, float))
                self._addresses[expected.view.buffer] = cpython.float_data(argument)
            else:
                self._read_int(argument, expected)
        self.sizes.require(self._program.conditions)

    def allocate(self) -> tuple[Value, Value]:
        """The tuple of outputs, and the workspace with its frame filled in."""
        code, outputs, frame = self.code, self._program.outputs, self._driver.frame
        slots = self._driver.workspace.slots
        owners: list[Owner] = [*self._variables, *self._addresses, *self._program.output_buffers]
        for owner in (*owners, *range(len(slots))):
            frame.slot(owner)
        limit = get_limits().allocation_bytes
        tensors = [b.length * b.dtype.itemsize for b in self._program.output_buffers]
        self.sizes.require(
            limit - size for size in (*tensors, *(n for slot in slots for n in slot))
        )
        ends = [code.integer(0)]
        for slot in slots:
            largest = reduce(lambda a, b: a.intrinsic("smax", b), map(self.sizes, slot))
            ends.append(ends[-1] + ((largest + (PAIR - 1)) & -PAIR))
        numbers = [[self.sizes(size) for size in _description(output)] for output in outputs]
        self.sizes.leave_on_fault(self._mismatch)
        self._require(ends[-1].is_below_unsigned(limit))

        results = call_python(code, POINTER, "PyTuple_New", code.integer(len(outputs)))
        code.finish_if(results.equals(self._null), self._null)
        for place, output in enumerate(outputs):
            item = self._make_output(results, output, numbers[place])
            call_python(code, I32, "PyTuple_SetItem", results, code.integer(place), item)
        frame_bytes = 8 * frame.words + ALIGNMENT
        workspace = self._checked(results, take_workspace(code, ends[-1] + frame_bytes))
        middles = [(start + end) >> 1 for start, end in pairwise(ends)]
        self._fill_frame(cpython.array_data(workspace), frame_bytes, middles)
        return results, workspace

    def run(self, driver: Value, results: Value, workspace: Value, is_long: Value) -> None:
        code, frame = self.code, cpython.array_data(workspace)
        thread = code.replace_if(
            is_long, self._null, lambda: call_python(code, POINTER, "PyEval_SaveThread")
        )
        status = code.call(I64, driver, frame)
        with code.when(is_long):
            call_python(code, VOID, "PyEval_RestoreThread", thread)
        if self._program.may_pause:
            self._return_if_paused(status, results, workspace)
        give_back_workspace(code, workspace)
        code.finish_if(status.equals(Status.FINISHED.value), results)
        outcome = word(self._table, status + (1 - Status.DECLINED.value)).load(POINTER)
        call_python(code, VOID, "Py_DecRef", results)
        call_python(code, VOID, "Py_IncRef", outcome)
        code.finish(outcome)

    def _return_if_paused(self, status: Value, *held: Value) -> None:
        code, is_paused = self.code, status.equals(Status.PAUSED.value)

        def listed() -> Value:
            items = call_python(code, POINTER, "PyList_New", code.integer(len(held)))
            for place, item in enumerate(held):
                with code.when(items.equals(self._null)):
                    call_python(code, VOID, "Py_DecRef", item)
                with code.when(items.differs(self._null)):
                    call_python(code, I32, "PyList_SetItem", items, code.integer(place), item)
            return items

        code.finish_if(is_paused, code.replace_if(is_paused, self._null, listed))

    def _read_tensor(self, array: Value, expected: View) -> None:
        self._require(cpython.has_type(array, np.ndarray))
        self._require(cpython.is_plain_array(array, expected.dtype, expected.rank))
        for axis, size in enumerate(expected.shape):
            self._match(cpython.array_size(array, axis), size)
        for axis in expected.long_axes if 0 not in expected.shape else ():
            stride = self.sizes(expected.strides[axis] * expected.dtype.itemsize)
            is_single = cpython.array_size(array, axis).equals(1)
            self._require(cpython.array_stride(array, axis).equals(stride) | is_single)
        self._addresses[expected.buffer] = cpython.array_data(array)

    def _read_int(self, number: Value, expected: Size) -> None:
        code = self.code
        self._require(cpython.has_type(number, int))
        overflow = code.stack_array(I32, 1)
        actual = call_python(code, I64, "PyLong_AsLongLongAndOverflow", number, overflow)
        self._require(overflow.load(I32).equals(0))
        self._match(actual, expected)

    def _match(self, actual: Value, expected: Size) -> None:
        """A variable takes its value where it first appears."""
        variable = as_symbol(expected)
        if variable is not None and variable not in self._variables:
            self._variables[variable] = actual
            if variable.least is not None:
                self._require(actual >= variable.least)
        else:
            self._require(actual.equals(self.sizes(expected)))

    def _require(self, condition: Value) -> None:
        self.code.jump_if(~condition, self._mismatch)

    def _make_output(self, results: Value, output: View | Size, numbers: list[Value]) -> Value:
        if not isinstance(output, View):
            boxed = call_python(self.code, POINTER, "PyLong_FromLongLong", *numbers)
            return self._checked(results, boxed)
        shape, strides = numbers[: output.rank], numbers[output.rank :]
        array = self._checked(results, cpython.new_array(self.code, output.dtype, shape, strides))
        self._addresses[output.buffer] = cpython.array_data(array)
        return array

    def _checked(self, results: Value, created: Value) -> Value:
        """If an object could not be made, free the results so far and pass on the exception."""
        has_failed = created.equals(self._null)
        with self.code.when(has_failed):
            call_python(self.code, VOID, "Py_DecRef", results)
        self.code.finish_if(has_failed, self._null)
        return created

    def _fill_frame(self, frame: Value, size: int, slot_offsets: list[Value]) -> None:
        end = frame.advance(I8, size)
        scratch = end.advance(I8, -(end.cast("ptrtoint", I64) % ALIGNMENT))
        slots = ((slot, scratch.advance(I8, offset)) for slot, offset in enumerate(slot_offsets))
        words: list[tuple[Owner, Value]] = [
            *self._variables.items(),
            *self._addresses.items(),
            *slots,
        ]
        for owner, value in words:
            word(frame, self._driver.frame.slot(owner)).store(value)
        for place in (Frame.RESUME_AT, Frame.FAULT):
            word(frame, place).store(self.code.integer(0))
        word(frame, Frame.TABLE).store(self._table)


def _description(output: View | Size) -> list[Size]:
    """An int's value, or a tensor's sizes and then its strides in bytes."""
    if not isinstance(output, View):
        return [output]
    return [*output.shape, *(stride * output.dtype.itemsize for stride in output.strides)]
