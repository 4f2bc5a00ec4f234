"""The backend as the runtime sees it."""

import math
from contextlib import suppress

from ...errors import DeviceError
from ...ir import Graph, Node
from ...ir.types import TensorType
from ..cost import is_view
from ..protocol import CompiledGroup
from .accelerator import Accelerator
from .group import CudaGroup, Runner
from .half import use_half_precision
from .operators import is_allowed, refusal_of
from .program import Program
from .rewrites import save_kernels


class CudaBackend:
    """With `half`, products and convolutions of float32 tensors are computed in float16."""

    name = "cuda"

    def __init__(self, accelerator: Accelerator, half: bool = False) -> None:
        self.accelerator = accelerator
        self.half = half

    def lowers(self, kind: str) -> bool:
        return is_allowed(kind)

    def refusal(self, node: Node) -> str | None:
        return refusal_of(node)

    def estimate(self, group: Graph) -> float:
        """It takes small groups too: one left to NumPy would pull its neighbours' values back."""
        return 0.0 if any(map(_computes_a_tensor, group.walk())) else math.inf

    def compile(self, group: Graph) -> CompiledGroup:
        graph = group.copy()
        save_kernels(graph)
        if self.half:
            use_half_precision(graph)
        program = Program(graph, self.accelerator)
        # If memory is short now, calls try again. Raising would leave the group on NumPy for good.
        with suppress(DeviceError), self.accelerator.queueing():
            program.load_constants()
        return CudaGroup(Runner(program, self.accelerator))


def _computes_a_tensor(node: Node) -> bool:
    makes_tensor = any(isinstance(value.type, TensorType) for value in node.outputs)
    return makes_tensor and node.maybe_operator is not None and not is_view(node)
