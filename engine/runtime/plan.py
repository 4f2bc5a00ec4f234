"""A graph together with its compiled code."""

from ..ir import Graph
from .code import Code
from .emitter import Linker


class ExecutionPlan:
    """Compiles `graph` at once, as it is. Later edits to `graph` do not reach `code`."""

    def __init__(
        self, graph: Graph | None = None, function_name: str = "", linker: Linker | None = None
    ) -> None:
        self.graph = graph
        self.code = None if graph is None else Code(_private_copy(graph), function_name, linker)

    def __bool__(self) -> bool:
        return self.graph is not None


def _private_copy(graph: Graph) -> Graph:
    """Code keeps only subgraphs, which it compiles late; without any it needs no copy."""
    return graph.copy() if any(node.has_attribute("Subgraph") for node in graph.walk()) else graph
