"""The node that stands for a compiled group."""

from ..backends.protocol import CompiledGroup
from ..ir import Graph, Node


class FusionGroup(Node):
    """`Subgraph` is what it computes, and `compiled` is how."""

    KIND = "prim::FusionGroup"

    __slots__ = ("compiled",)

    def __init__(self, graph: Graph, compiled: CompiledGroup) -> None:
        super().__init__(graph, self.KIND)
        self.compiled = compiled

    @property
    def label(self) -> str:
        count = sum(not node.not_executed_op for node in self.g("Subgraph").walk())
        return f"{self.KIND}[{self.s('backend')}, {count} nodes]"

    def alloc_new_instance(self, graph: Graph) -> Node:
        return FusionGroup(graph, self.compiled)
