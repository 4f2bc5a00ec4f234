"""The runnable form of a graph."""

from __future__ import annotations

from collections.abc import Callable
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np

from ..ir import Function, Graph, Node, constant_of
from .emitter import Emitter, Linker
from .run import Callee
from .statements import RULES

if TYPE_CHECKING:
    from ..autograd.calls import Taping

_SUSPENDING = {"prim::Loop", "prim::fork", "aten::wait", "prim::CallMethod", "prim::Enter"}


class Code:
    """A generated Python function. It keeps no state of a run, so runs share it freely."""

    def __init__(self, graph: Graph, function_name: str = "", linker: Linker | None = None) -> None:
        graph.check()
        emitter = Emitter(function_name, linker or PlainLinker(), RULES)
        emitter.graph(graph)
        self.source = emitter.text
        self.guards = emitter.guards
        self.suspends = emitter.suspends
        self.function = emitter.function("plan")
        if emitter.calls_numpy and not self.suspends:  # else the strand does this on each resume
            self.function = np.errstate(all="ignore")(self.function)


class LazyCode:
    """A callee that compiles a graph as it is, when first called."""

    def __init__(self, graph: Graph, function_name: str, linker: Linker) -> None:
        self._graph, self._function_name, self._linker = graph, function_name, linker
        self._code: Code | None = None

    @cached_property
    def may_suspend(self) -> bool:
        return may_suspend(self._graph, self._linker)

    def next_code(self) -> Code:
        self._code = self._code or Code(self._graph, self._function_name, self._linker)
        return self._code


class PlainLinker:
    """Links every call to the callee's own graph, unoptimised."""

    taping: Taping | None = None

    def __init__(self) -> None:
        self._callees: dict[Function, Callee] = {}

    def callee(self, function: Function) -> Callee:
        if function not in self._callees:
            self._callees[function] = self.create_callee(function)
        return self._callees[function]

    def create_callee(self, function: Function) -> Callee:
        return self.piece(function.graph, function.name)

    def piece(self, graph: Graph, function_name: str) -> Callee:
        return LazyCode(graph, function_name, self)

    def instrument(self, node: Node, kernel: Callable[..., Any]) -> Callable[..., Any]:
        return kernel


def may_suspend(graph: Graph, linker: Linker) -> bool:
    """False only if no plan made from `graph` can be a generator."""
    for node in graph.walk():
        if node.kind in _SUSPENDING:
            return True
        if node.has_attribute("Subgraph") and may_suspend(node.g("Subgraph"), linker):
            return True
        function = constant_of(node.input(0)) if node.kind == "prim::CallFunction" else None
        if isinstance(function, Function) and linker.callee(function).may_suspend:
            return True
    return False
