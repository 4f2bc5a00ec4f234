"""The backend as the runtime sees it."""

import math
from contextlib import suppress
from typing import NoReturn

from ...errors import DeviceError
from ...ir.dtypes import is_floating
from ...ir.refusal import Refusal
from ...prims.composites import Composite, parts_of
from ...prims.computation import Computation
from ...prims.loops import Loop
from ...prims.products import Convolution, Matmul
from ...prims.rewrites import improved
from ...prims.term import Term
from ..protocol import CompiledGroup, Script
from .accelerator import Accelerator, precision_settings
from .group import CudaGroup, Runner
from .kernels import has_kernel
from .program import Program
from .rewrites import with_few_kernels


class CudaBackend:
    """With `half`, products and convolutions of float32 tensors are computed in float16."""

    name = "cuda"

    def __init__(self, accelerator: Accelerator, half: bool = False) -> None:
        self.accelerator = accelerator
        self.half = half

    def refusal(self, term: Term) -> str | None:
        if isinstance(term.op, Composite):
            return next(filter(None, map(self.refusal, parts_of(term))), None)
        if isinstance(term.op, Matmul | Convolution) and not is_floating(term.dtype):
            return "the GPU multiplies only floats"
        if isinstance(term.op, Loop) and term.op.stops:
            return "the GPU runs only counted loops"
        return None if has_kernel(term.op) else "the GPU has no kernel for it"

    def lower(self, computation: Computation) -> "Lowered":
        is_exact = not self.half and precision_settings().products != "tf32"
        split = is_exact and self.accelerator.has_fast_bfloat16
        computation = with_few_kernels(improved(computation), self.half, split)
        return Lowered(computation, self.accelerator)

    def check_script(self, script: Script) -> NoReturn:
        raise Refusal("the GPU runs no script code")

    compile_script = check_script


class Lowered:
    def __init__(self, computation: Computation, accelerator: Accelerator) -> None:
        self._computation, self._accelerator = computation, accelerator
        # It takes small groups too: one left to NumPy would pull its neighbours' values back.
        computes = (term.operands and not term.op.is_view for term in computation.terms())
        self.seconds = 0.0 if any(computes) else math.inf

    def compile(self) -> CompiledGroup:
        program = Program(self._computation, self._accelerator)
        # If memory is short now, calls try again. Raising would leave the group on NumPy for good.
        with suppress(DeviceError), self._accelerator.queueing():
            program.load_weights()
        return CudaGroup(Runner(program, self._accelerator))
