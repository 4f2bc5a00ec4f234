"""What the runtime asks of a compiler of fusion groups."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple, Protocol

from ..ir import Node, Value
from ..ir.types import Type
from ..prims.computation import Computation
from ..prims.term import Term


@dataclass(frozen=True)
class Declined:
    """What a group returns for a call that NumPy must answer."""

    reason: str


# The sizes or layouts are not those that the group was made for, so another group may be worth it.
MISFIT = Declined("the inputs do not meet the group's conditions")

# Takes the computation's inputs by position, and returns a tuple of its results or a `Declined`.
# If the computation `may_pause`, it is a generator function that yields None every millisecond or
# so, and returns the same. Many threads call it at once. An input tensor has the computation's
# dtype and rank, but it may be unaligned, read-only or empty.
CompiledGroup = Callable[..., Any]


class Lowered(Protocol):
    """A computation in a backend's own terms. It is priced and compiled without more lowering."""

    @property
    def seconds(self) -> float:
        """That one call would take at the profiled sizes, overhead included."""

    def compile(self) -> CompiledGroup:
        """One that is a `resident.DeviceGroup` may exchange tensors that stay on its device."""


class Script(NamedTuple):
    """Adjacent nodes, to be compiled as they are: with their loops, branches and writes."""

    nodes: Sequence[Node]
    inputs: Sequence[Value]  # any other value from outside is made again, from its own node
    outputs: Sequence[Value]
    seen: Mapping[Value, Type]  # what tensors and `Scalar`s were while profiling


class Backend(Protocol):
    """Any of its work may raise `Refusal`, which leaves the region on NumPy."""

    name: str

    def refusal(self, term: Term) -> str | None:
        """Why this one term cannot be in a group, or None if it can."""

    def lower(self, computation: Computation) -> Lowered:
        """It begins with `rewrites.improved`, unless it has kept the result of an earlier time."""

    def check_script(self, script: Script) -> None:
        """Raises `Refusal` if `compile_script` would, but sooner."""

    def compile_script(self, script: Script) -> CompiledGroup:
        """It may pause. If it declines, it has changed none of its inputs."""
