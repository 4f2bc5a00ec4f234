"""Compiles a program to bytes that hold no address, and links those to a callable."""

import ctypes
from collections.abc import Callable, Generator, Sequence
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from ...ir.sizes import example_of
from ...prims.computation import Input, TensorPort
from ...prims.term import Term
from ..protocol import MISFIT, CompiledGroup, Declined
from .codegen.driver import Driver, Status
from .codegen.entry import write_entry
from .machine.cpython import make_builtin
from .machine.functions import Module
from .machine.jit import MachineCode, ObjectCode, compile_module
from .program.statements import Program
from .schedule.cost import total_picoseconds
from .schedule.kernels import Task

_LARGEST_BLOCK_THAT_COUNTS = 31 << 20
_DRIVER_SIGNATURE = ctypes.CFUNCTYPE(ctypes.c_int64, ctypes.c_void_p)


class Compiled(NamedTuple):
    code: ObjectCode
    entry: str
    driver: str
    outcomes: Sequence[Declined]  # by status, from `Status.DECLINED` on
    may_pause: bool
    output_bytes: int  # at the profiled sizes


def compile_program(
    program: Program, tasks: Sequence[Task], threads: int
) -> tuple[Compiled, list[Term]]:
    """It comes with the recipes of its weights."""
    module, reasons = Module(), ["a size in a loop is out of range", *program.reasons]
    driver = Driver(module, tasks, threads, program.may_pause, len(reasons))
    cost = total_picoseconds(tasks)
    entry = module.define(write_entry(module, program, driver, cost))
    names = entry, module.define(driver.code)
    output_bytes = sum(buffer.length * buffer.dtype.itemsize for buffer in program.output_buffers)
    outcomes = list(map(Declined, reasons))
    code = compile_module(module)
    compiled = Compiled(code, *names, outcomes, program.may_pause, example_of(output_bytes))
    return compiled, list(driver.weights)


def link(
    compiled: Compiled, ports: Sequence[Input], weights: Sequence[int], owners: Any
) -> CompiledGroup:
    """The code finds what differs between processes, such as its weights, in a table of addresses.

    The group keeps the `owners` of the weights' memory alive.
    """
    code = MachineCode(compiled.code)

    def bind(otherwise: Callable[..., Any]) -> Callable[..., Any]:
        objects = otherwise, *compiled.outcomes
        table = np.array([*map(id, objects), *weights], np.uintp)
        return make_builtin(code.address_of(compiled.entry), table, (code, owners, objects))

    _keep_freed_memory(compiled.output_bytes)
    attempt = bind(lambda *inputs: MISFIT)
    if not compiled.may_pause:
        return bind(lambda *inputs: attempt(*map(_plain, inputs, ports)))
    advance = _DRIVER_SIGNATURE(code.address_of(compiled.driver))
    return partial(_run_in_slices, attempt, advance, ports, compiled.outcomes)


def _run_in_slices(
    start: Callable[..., Any],
    advance: Callable[[int], int],
    ports: Sequence[Input],
    outcomes: Sequence[Declined],
    *inputs: Any,
) -> Generator[None, None, Any]:
    """Each slice of time runs without the GIL. Most calls end within the first."""
    started = start(*inputs)
    if started is MISFIT:
        inputs = tuple(map(_plain, inputs, ports))  # and kept alive
        started = start(*inputs)
    if not isinstance(started, list):
        return started
    results, workspace = started
    frame, status = workspace.ctypes.data, Status.PAUSED.value
    while status == Status.PAUSED:
        yield None
        status = advance(frame)
    return results if status == Status.FINISHED else outcomes[status - Status.DECLINED]


def _plain(argument: Any, port: Input) -> Any:
    """As the entry wants it: dense, aligned, and of the usual one among equal dtypes."""
    if not isinstance(port, TensorPort) or not port.layout.admits(argument):
        return argument
    dtype, order = port.term.dtype, port.layout.order
    if argument.dtype is dtype and argument.transpose(order).flags.carray:
        return argument
    dense = np.require(argument.transpose(order), dtype, ("C", "A", "E")).view(dtype)
    return dense.transpose(np.argsort(order)) if order else dense


def _keep_freed_memory(call_bytes: int) -> None:
    """Spare each call the page faults on its fresh arrays, which can cost more than the work.

    glibc gives freed memory back to the system once there is twice as much as the largest block
    that it has seen freed. So show it one as large as a call needs; it is never touched.
    """
    np.empty(min(call_bytes, _LARGEST_BLOCK_THAT_COUNTS), np.uint8)
