"""A named graph with a schema."""

from __future__ import annotations

import threading
from collections.abc import Callable
from typing import TYPE_CHECKING, Self

from ..errors import CompileError
from .schema import Argument, FunctionSchema
from .types import unshaped

if TYPE_CHECKING:
    from .graph import Graph

# One lock for all: functions compile each other, so a lock apiece could deadlock.
_compiling = threading.RLock()


class Function:
    """A free function, or a method whose first argument is `self`. Its graph has one output.

    Given a callable in place of a graph, it compiles on first use.
    """

    def __init__(
        self, qualified_name: str, schema: FunctionSchema, graph: Graph | Callable[[], Graph]
    ) -> None:
        self.qualified_name = qualified_name
        self.schema = schema
        self.read_source: Callable[[], str] = str
        self._graph = graph
        self._is_compiling = False

    @classmethod
    def of_graph(cls, name: str, graph: Graph) -> Self:
        """A function whose schema is read off the graph."""
        arguments = (Argument(value.debug_name, unshaped(value.type)) for value in graph.inputs)
        results = (Argument("", unshaped(value.type)) for value in graph.outputs)
        return cls(name, FunctionSchema(name, tuple(arguments), tuple(results)), graph)

    @property
    def name(self) -> str:
        return self.qualified_name.rpartition(".")[2]

    @property
    def graph(self) -> Graph:
        with _compiling:
            if callable(self._graph):
                if self._is_compiling:
                    raise CompileError(f"{self.name} is recursive, which TorchScript forbids")
                self._is_compiling = True
                try:
                    self._graph = self._graph()
                finally:
                    self._is_compiling = False
            return self._graph

    def __repr__(self) -> str:
        return f"<Function {self.qualified_name}>"
