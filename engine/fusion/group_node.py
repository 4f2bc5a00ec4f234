"""The node that stands for a compiled group."""

from collections.abc import Sequence

from ..backends.protocol import CompiledGroup
from ..ir import Graph, Node, Value
from .guards import GuardCounter
from .results import Assembly


class FusionGroup(Node):
    """`Subgraph` is what it computes, and `compiled` is how.

    That takes the inputs at the positions `taken`. An `assembly` makes the outputs of its results.
    """

    KIND = "prim::FusionGroup"

    __slots__ = ("assembly", "compiled", "counter")

    def __init__(
        self,
        graph: Graph,
        compiled: CompiledGroup,
        assembly: Assembly | None,
        counter: GuardCounter,
    ) -> None:
        super().__init__(graph, self.KIND)
        self.compiled, self.assembly, self.counter = compiled, assembly, counter

    @property
    def taken(self) -> Sequence[Value]:
        return [self.input(position) for position in self.attribute("taken")]

    @property
    def label(self) -> str:
        count = sum(not node.not_executed_op for node in self.g("Subgraph").walk())
        return f"{self.KIND}[{self.s('backend')}, {count} nodes]"

    def alloc_new_instance(self, graph: Graph) -> Node:
        return FusionGroup(graph, self.compiled, self.assembly, self.counter)
