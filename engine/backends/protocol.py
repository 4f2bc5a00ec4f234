"""What the runtime asks of a compiler of fusion groups."""

from collections.abc import Callable
from typing import Any, Protocol

from ..ir import Graph, Node

# Takes the group's inputs by position and returns a sequence of its outputs, or None to decline
# these inputs, which then run on NumPy. A group that holds a `prim::Loop` compiles to a generator
# function that yields None every millisecond or so, and returns the same.
CompiledGroup = Callable[..., Any]
Launcher = Callable[[Callable[[], object]], object]


class Backend(Protocol):
    """A group is a pure graph that a guard protects.

    Every tensor in it has a `TensorType` with a dtype, a rank and a `typical_shape`. In a static
    group the sizes are exact; in a dynamic one they are None, and size arithmetic is in the
    group. Weights are constants. Inputs are tensors, ints and floats. An input tensor may have any
    strides, be unaligned or read-only, and be empty in a dynamic group. Outputs are tensors and
    ints; each tensor must be a new C-contiguous array. Many threads call a compiled group at once.
    One that is a `resident.DeviceGroup` may also exchange tensors that stay on its device.
    """

    name: str

    def lowers(self, kind: str) -> bool:
        """Whether some form of this operator can be in a group. It must be cheap to ask."""

    def refusal(self, node: Node) -> str | None:
        """Why the node cannot be in a group, or None if it can. Blocks are asked node by node."""

    def estimate(self, group: Graph) -> float:
        """Seconds that one call would take at the typical shapes, overhead included."""

    def compile(self, group: Graph) -> CompiledGroup:
        """Must not edit `group`. If it raises, the group stays unfused."""
