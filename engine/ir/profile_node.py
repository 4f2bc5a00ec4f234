"""Nodes that show run-time values to a callback."""

from collections.abc import Callable
from typing import Any, ClassVar

from ..errors import IRError
from .graph import Graph
from .node import Node

# The stack holds the node's inputs, then a frame id. The callback pops the id and leaves one
# value for each output. Concurrent runs call it concurrently.
ProfileCallback = Callable[[list[Any]], None]


class CallbackNode(Node):
    """A plan captures `callback` when it is compiled. Clones share the original's callback."""

    KIND: ClassVar[str]

    __slots__ = ("callback",)

    def __init__(self, graph: Graph, callback: ProfileCallback | None = None) -> None:
        super().__init__(graph, self.KIND)
        self.callback = callback

    def alloc_new_instance(self, graph: Graph) -> Node:
        return type(self)(graph, None)

    def clone_from(self, other: Node) -> None:
        if not isinstance(other, CallbackNode) or other.kind != self.kind:
            raise IRError(f"a {self.kind} node cannot be cloned from {other.kind}")
        super().clone_from(other)
        self.callback = other.callback


class ProfileOp(CallbackNode):
    """Inserted by the executor to record tensor types."""

    KIND = "prim::profile"

    __slots__ = ()


class ProfileIValueOp(CallbackNode):
    """Shows a value of any type. Whoever inserts it adds the inputs and outputs."""

    KIND = "prim::profile_ivalue"

    __slots__ = ()
