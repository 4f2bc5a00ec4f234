"""The node that stands for a compiled group."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, NamedTuple

from ..backends.protocol import CompiledGroup
from ..ir import Graph, Node, Value
from .guards import GuardCounter

if TYPE_CHECKING:
    from ..autograd.groups import GroupStep
    from .results import Assembly


class Summary(NamedTuple):
    """For the report."""

    operators: dict[str, int]  # without those of branches that it does not take
    inputs: list[str]


class FusionGroup(Node):
    """`Subgraph` is what it computes, and `compiled` is how.

    That takes the inputs at the positions `taken`. An `assembly` makes the outputs of its results,
    of those inputs and of the ones at the positions `given`.
    """

    KIND = "prim::FusionGroup"

    __slots__ = ("assembly", "compiled", "counter", "summary", "taped")

    def __init__(
        self,
        graph: Graph,
        compiled: CompiledGroup,
        assembly: Assembly | None,
        counter: GuardCounter,
        summary: Summary,
    ) -> None:
        super().__init__(graph, self.KIND)
        self.compiled, self.assembly, self.counter = compiled, assembly, counter
        self.summary = summary
        self.taped: GroupStep | None = None  # in a method that takes gradients

    @property
    def taken(self) -> Sequence[Value]:
        return [self.input(position) for position in self.attribute("taken")]

    @property
    def given(self) -> Sequence[Value]:
        positions = self.attribute("given") if self.has_attribute("given") else ()
        return [self.input(position) for position in positions]

    @property
    def has_effects(self) -> bool:
        return self.has_attribute("writes") or bool(self.assembly and self.assembly.effects)

    @property
    def label(self) -> str:
        count = sum(self.summary.operators.values())
        return f"{self.KIND}[{self.s('backend')}, {count} nodes]"

    def alloc_new_instance(self, graph: Graph) -> Node:
        node = FusionGroup(graph, self.compiled, self.assembly, self.counter, self.summary)
        node.taped = self.taped
        return node
