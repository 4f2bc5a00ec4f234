"""The builtin function through which Python calls a program.

It checks the arguments and the program's conditions, makes the outputs and the workspace, and runs
the driver. Arguments that do not fit go unchanged to the callable that the builtin is bound to.
"""

import numpy as np

from ....ir.dtypes import UINT8
from ....limits import get_limits
from ..machine import cpython
from ..machine.cpython import call_python
from ..machine.functions import Function, Module, word
from ..machine.values import I8, I32, I64, POINTER, VOID, Value
from ..program.sizes import Size, Variable, as_variable
from ..program.statements import Program, RuntimeFloat
from ..program.views import Buffer, View
from ..schedule.cost import MICROSECOND
from ..schedule.memory import ALIGNMENT
from .driver import Driver, Frame, Status
from .sizes import SizeEvaluator

_WORTH_RELEASING_THE_GIL = 15 * MICROSECOND


def write_entry(module: Module, program: Program, driver: Driver, cost: Size) -> Function:
    """It returns a tuple of the outputs, or None if the driver declines.

    If the driver can pause, the caller runs it: the tuple then ends with the workspace.
    """
    entry = _Entry(program, driver)
    code = entry.code
    entry.check_arguments()
    is_long = entry.sizes(cost) > _WORTH_RELEASING_THE_GIL
    results, workspace = entry.allocate()
    if driver.can_pause:
        entry.put(results, len(program.outputs), workspace)
        code.finish(results)
    else:
        entry.run(module.pointer_to(driver.code, code), results, workspace, is_long)
    return code


class _Entry:
    def __init__(self, program: Program, driver: Driver) -> None:
        self.code = code = Function(POINTER, POINTER, POINTER, I64)
        self._program = program
        self._driver = driver
        self._variables: dict[Variable, Value] = {}
        self._addresses: dict[Buffer, Value] = {}
        self.sizes = SizeEvaluator(code, self._variables.__getitem__)
        self._null = code.constant(POINTER, 0)
        self._mismatch, start = code.fresh_name(), code.fresh_name()
        code.jump(start)
        code.begin(self._mismatch)
        code.finish(call_python(code, POINTER, "PyObject_Vectorcall", *code.parameters, self._null))
        code.begin(start)

    def check_arguments(self) -> None:
        _, arguments, count = self.code.parameters
        self._require(count.equals(len(self._program.inputs)))
        for place, expected in enumerate(self._program.inputs):
            argument = word(arguments, place).load(POINTER)
            if isinstance(expected, View):
                self._read_tensor(argument, expected)
            elif isinstance(expected, RuntimeFloat):
                self._require(cpython.has_type(argument, float))
                self._addresses[expected.view.buffer] = cpython.float_data(argument)
            else:
                self._read_int(argument, expected)
        self.sizes.require(self._program.conditions)

    def allocate(self) -> tuple[Value, Value]:
        """The tuple of outputs, and the workspace with its frame filled in."""
        code, outputs, frame = self.code, self._program.outputs, self._driver.frame
        tensors = [output.buffer for output in outputs if isinstance(output, View)]
        owners: list[Variable | Buffer] = [*self._variables, *self._addresses, *tensors]
        slots = {owner: frame.slot(owner) for owner in owners}
        frame_bytes = 8 * frame.words + ALIGNMENT
        total = frame_bytes + self._driver.workspace.size
        self.sizes.require([get_limits().allocation_bytes - total, total - frame_bytes])
        shapes = [output.shape if isinstance(output, View) else (output,) for output in outputs]
        numbers = [[self.sizes(size) for size in shape] for shape in shapes]
        byte_count = self.sizes(total)
        self.sizes.leave_on_fault(self._mismatch)

        length = code.integer(len(outputs) + self._driver.can_pause)
        results = call_python(code, POINTER, "PyTuple_New", length)
        code.finish_if(results.equals(self._null), self._null)
        for place, output in enumerate(outputs):
            self.put(results, place, self._make_output(results, output, numbers[place]))
        workspace = self._checked(results, cpython.new_array(code, UINT8, [byte_count]))
        self._fill_frame(cpython.array_data(workspace), slots, frame_bytes)
        return results, workspace

    def put(self, results: Value, place: int, item: Value) -> None:
        call_python(self.code, I32, "PyTuple_SetItem", results, self.code.integer(place), item)

    def run(self, driver: Value, results: Value, workspace: Value, is_long: Value) -> None:
        code, frame = self.code, cpython.array_data(workspace)
        thread = code.replace_if(
            is_long, self._null, lambda: call_python(code, POINTER, "PyEval_SaveThread")
        )
        has_finished = code.call(I64, driver, frame).equals(Status.FINISHED.value)
        with code.when(is_long):
            call_python(code, VOID, "PyEval_RestoreThread", thread)
        call_python(code, VOID, "Py_DecRef", workspace)
        code.finish_if(has_finished, results)
        none = code.constant(POINTER, id(None))
        call_python(code, VOID, "Py_DecRef", results)
        call_python(code, VOID, "Py_IncRef", none)
        code.finish(none)

    def _read_tensor(self, array: Value, expected: View) -> None:
        self._require(cpython.has_type(array, np.ndarray))
        self._require(cpython.is_plain_array(array, expected.dtype, expected.rank))
        for axis, size in enumerate(expected.shape):
            self._match(cpython.array_size(array, axis), size)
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
        variable = as_variable(expected)
        if variable is not None and variable not in self._variables:
            self._variables[variable] = actual
        else:
            self._require(actual.equals(self.sizes(expected)))

    def _require(self, condition: Value) -> None:
        self.code.jump_if(~condition, self._mismatch)

    def _make_output(self, results: Value, output: View | Size, numbers: list[Value]) -> Value:
        if not isinstance(output, View):
            boxed = call_python(self.code, POINTER, "PyLong_FromLongLong", *numbers)
            return self._checked(results, boxed)
        array = self._checked(results, cpython.new_array(self.code, output.dtype, numbers))
        self._addresses[output.buffer] = cpython.array_data(array)
        return array

    def _checked(self, results: Value, created: Value) -> Value:
        """If an object could not be made, free the results so far and pass on the exception."""
        has_failed = created.equals(self._null)
        with self.code.when(has_failed):
            call_python(self.code, VOID, "Py_DecRef", results)
        self.code.finish_if(has_failed, self._null)
        return created

    def _fill_frame(self, frame: Value, slots: dict[Variable | Buffer, int], size: int) -> None:
        for variable, value in self._variables.items():
            word(frame, slots[variable]).store(value)
        for buffer, address in self._addresses.items():
            word(frame, slots[buffer]).store(address)
        word(frame, Frame.RESUME_AT).store(self.code.integer(0))
        end = frame.advance(I8, size)
        word(frame, Frame.SCRATCH).store(end.advance(I8, -(end.cast("ptrtoint", I64) % ALIGNMENT)))
