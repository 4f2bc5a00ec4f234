"""Compiles a formula's text with NVRTC, and launches it through the driver."""

from collections.abc import Sequence
from importlib.resources import files
from typing import Any

import numpy as np
import torch
from cuda.bindings import driver, nvrtc

from .formulas import Recipe, source
from .sweeps import Form, sweep_of

_BLOCK_THREADS = 128
_HEADER = files(__package__).joinpath("formula.cuh").read_text()


class Launcher:
    def __init__(self, device: torch.device) -> None:
        self._device = device
        self._capability = torch.cuda.get_device_capability(device)
        self._kernels: dict[tuple[Recipe, Form], Any] = {}  # for good: any capture may hold one
        compiled("", self._capability)  # An NVRTC that cannot serve this card is found at once.

    def launch(self, recipe: Recipe, tensors: Sequence[torch.Tensor]) -> None:
        """On torch's current stream."""
        sweep = sweep_of(tensors)
        kernel = self._kernels.get((recipe, sweep.form)) or self._load(recipe, sweep.form)
        addresses = (x.data_ptr() for x in tensors)
        argument = np.array([*addresses, sweep.threads, *sweep.geometry], np.int64)
        arguments = np.array([argument.ctypes.data], np.uintp)
        grid, block = (-(-sweep.threads // _BLOCK_THREADS), 1, 1), (_BLOCK_THREADS, 1, 1)
        stream = torch.cuda.current_stream(self._device).cuda_stream
        _checked(driver.cuLaunchKernel(kernel, *grid, *block, 0, stream, arguments.ctypes.data, 0))

    def _load(self, recipe: Recipe, form: Form) -> Any:
        binary = compiled(source(recipe, form), self._capability)
        library = _checked(driver.cuLibraryLoadData(binary, None, None, 0, None, None, 0))
        kernel = _checked(driver.cuLibraryGetKernel(library, b"formula"))
        return self._kernels.setdefault((recipe, form), driver.CUfunction(int(kernel)))


def compiled(text: str, capability: tuple[int, int]) -> bytes:
    whole, target = _HEADER + text, "--gpu-architecture=sm_{}{}".format(*capability)
    program = _checked(nvrtc.nvrtcCreateProgram(whole.encode(), b"formula.cu", 0, [], []))
    try:
        (has_failed,) = nvrtc.nvrtcCompileProgram(program, 1, [target.encode()])
        if has_failed:
            log = bytearray(_checked(nvrtc.nvrtcGetProgramLogSize(program)))
            _checked(nvrtc.nvrtcGetProgramLog(program, log))
            raise torch.AcceleratorError(log[:-1].decode().strip())
        binary = bytearray(_checked(nvrtc.nvrtcGetCUBINSize(program)))
        _checked(nvrtc.nvrtcGetCUBIN(program, binary))
        return bytes(binary)
    finally:
        nvrtc.nvrtcDestroyProgram(program)


def _checked(returned: tuple[Any, ...]) -> Any:
    """Each of these calls returns a status, and then its result if it has one."""
    status, *results = returned
    if status:
        raise torch.AcceleratorError(f"a formula's kernel met {status.name}")
    return next(iter(results), None)
