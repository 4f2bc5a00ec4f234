"""One compiled form of a group, for all inputs that meet the conditions of its trace."""

import ctypes
from collections.abc import Callable
from typing import Any

import numpy as np

from ...ir.dtypes import Tensor
from .codegen.driver import Driver, Status
from .codegen.entry import write_entry
from .codegen.parallel import MAX_THREADS
from .machine.cpython import make_builtin
from .machine.functions import Module
from .machine.jit import MachineCode
from .program.sizes import example_of
from .program.statements import Program
from .program.views import Buffer, View
from .schedule.cost import picoseconds
from .schedule.fusion import fuse
from .schedule.kernels import Kernel, Task

_LARGEST_BLOCK_THAT_COUNTS = 31 << 20
_DRIVER_SIGNATURE = ctypes.CFUNCTYPE(ctypes.c_int64, ctypes.c_void_p)


def schedule(program: Program) -> list[Task]:
    return fuse(program.steps, _output_buffers(program))


class Variant:
    def __init__(self, program: Program, threads: int) -> None:
        tasks, module = schedule(program), Module()
        driver = Driver(module, tasks, min(threads, MAX_THREADS))
        cost = sum(picoseconds(task) for task in tasks if isinstance(task, Kernel))
        entry_name = module.define(write_entry(module, program, driver, cost))
        driver_name = module.define(driver.code)
        code = MachineCode(module)
        self._memory = code, list(driver.constants.values())
        self._entry = code.address_of(entry_name)
        self._driver = _DRIVER_SIGNATURE(code.address_of(driver_name))
        self.attempt = self.bind(_decline)
        outputs = sum(buffer.length * buffer.dtype.itemsize for buffer in _output_buffers(program))
        _keep_freed_memory(example_of(outputs + driver.workspace.size))

    def bind(self, otherwise: Callable[..., Any]) -> Callable[..., Any]:
        """A builtin that runs the program, or calls `otherwise` on inputs that do not fit."""
        return make_builtin(self._entry, otherwise, self._memory)

    def advance(self, workspace: Tensor) -> Status:
        """Run a program that has loops for one slice of time, without the GIL."""
        return Status(self._driver(workspace.ctypes.data))


def _output_buffers(program: Program) -> list[Buffer]:
    return [output.buffer for output in program.outputs if isinstance(output, View)]


def _keep_freed_memory(call_bytes: int) -> None:
    """Spare each call the page faults on its fresh arrays, which can cost more than the work.

    glibc gives freed memory back to the system once there is twice as much as the largest block
    that it has seen freed. So show it one as large as a call needs; it is never touched.
    """
    np.empty(min(call_bytes, _LARGEST_BLOCK_THAT_COUNTS), np.uint8)


def _decline(*inputs: Any) -> None:
    return None
