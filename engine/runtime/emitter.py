"""Translates a graph to Python: one statement a node, over NumPy kernels and compiled groups.

This file walks the graph and handles operators. `statements.py` has a rule for every other node.
"""

from __future__ import annotations

import itertools
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import TYPE_CHECKING, Any, Protocol

from ..errors import IRError
from ..fusion.guards import GuardCounter
from ..ir import Block, Function, Graph, Node, Value
from ..ir.extract import extract
from ..ir.liveness import last_uses
from ..ir.profile_node import CallbackNode
from ..ir.types import BOOL, INT
from .run import Callee
from .source_writer import SourceWriter
from .tracebacks import Origin

if TYPE_CHECKING:
    from ..autograd.calls import Taping

# CPython refuses 20 nested loops and handlers, so a deeper node gets a function of its own.
_DEEPEST_SUITE = 14
_frame_ids = itertools.count()


class Linker(Protocol):
    """Supplies what generated code calls besides kernels."""

    taping: Taping | None  # for a method that takes gradients

    def callee(self, function: Function) -> Callee:
        """The target of a call or a fork."""

    def piece(self, graph: Graph, function_name: str) -> Callee:
        """A part of this same plan, to run as it is."""

    def instrument(self, node: Node, kernel: Callable[..., Any]) -> Callable[..., Any]:
        """The kernel itself, unless the run is being timed."""


class Emitter(SourceWriter):
    """The function is `plan(context, *inputs)`. It returns the sole output, or else a tuple."""

    def __init__(self, function_name: str, linker: Linker, rules: Mapping[str, Rule]) -> None:
        super().__init__()
        self.function_name = function_name
        self.linker = linker
        self.suspends = False
        self.calls_numpy = False
        self.guards: list[GuardCounter] = []
        self.taping = linker.taping
        self._rules = rules

    def graph(self, graph: Graph) -> None:
        with self.suite(f"def plan(context, {self.names(graph.inputs)})"):
            if any(isinstance(node, CallbackNode) for node in graph.walk()):
                self.line(f"frame = {self.call(_frame_ids.__next__)}")
                # A profiling plan is soon replaced.
                self.taping = self.taping and self.taping._replace(compiler=None)
            if not graph.find_all("prim::Enter"):
                self._body(graph)
                return
            self.line("entered = []")
            with self.suite("try"):
                self._body(graph)
            with self.suite(f"except {self.entry(BaseException)}"):
                self.line("context.exit_all(entered)")
                self.line("raise")

    def _body(self, graph: Graph) -> None:
        self.block(graph.block)
        self.origin = None
        outputs = graph.outputs
        self.line(f"return {self.name(outputs[0]) if len(outputs) == 1 else self.tuple(outputs)}")

    def block(self, block: Block, targets: Sequence[str] = ()) -> None:
        """The block's nodes. Then its outputs go to `targets`, all in one step."""
        deaths, origin = last_uses(block), self.origin
        for node in block.nodes:
            self.origin = Origin.of(node, self.function_name)
            if node.blocks and self.depth > _DEEPEST_SUITE:
                self._outline(node)
            else:
                self._rules.get(node.kind, Emitter.operator)(self, node)
            self.free(deaths.get(node, ()))
        self.origin = origin
        if targets:
            self.line(f"{', '.join(targets)} = {', '.join(map(self.name, block.outputs))}")
            dead = deaths.get(block.return_node, ())
            self.free(value for value in dead if self.name(value) not in targets)

    def operator(self, node: Node) -> None:
        operator = node.operator
        if len(node.outputs) != len(operator.schema.returns):
            raise IRError(f"{operator.schema} does not have {len(node.outputs)} results")
        arguments = [self.name(value) for value in node.inputs]
        if taped := self.taping and self.taping.operator(node):
            self.calls_numpy = True
            kernel = self.linker.instrument(node, taped)
            self.assign(node.outputs, self.call(kernel, "context", *arguments))
            return
        if operator.expression is not None:
            self.assign(node.outputs, operator.expression.format(*arguments))
            return
        self.calls_numpy |= any(value.type not in (INT, BOOL) for value in node.outputs)
        context = ["context"] if operator.takes_context else []
        kernel = self.linker.instrument(node, node.kernel)
        self.assign(node.outputs, self.call(kernel, *context, *arguments))

    def assign(self, outputs: Sequence[Value], expression: str) -> None:
        """`expression` is the sole output, or a tuple of them."""
        if len(outputs) == 1:
            self.line(f"{self.name(outputs[0])} = {expression}")
        else:
            self.unpack(outputs, expression)

    def unpack(self, outputs: Sequence[Value], expression: str) -> None:
        self.line(f"{self.names(outputs)} = {expression}" if outputs else expression)

    def tuple(self, values: Iterable[Value]) -> str:
        return f"({self.names(values)})"

    def free(self, values: Iterable[Value]) -> None:
        if names := ", ".join(map(self.name, values)):
            self.line(f"del {names}")

    def suspending(self, steps: str) -> str:
        self.suspends = True
        return f"(yield from {steps})"

    def invocation(self, callee: Callee, inputs: Sequence[Value]) -> str:
        if callee.may_suspend:
            return self.suspending(f"context.steps_of({self.entry(callee)}, {self.tuple(inputs)})")
        return f"{self.entry(callee)}.next_code().function(context, {self.names(inputs)})"

    def _outline(self, node: Node) -> None:
        piece = extract([node], node.outputs)
        callee = self.linker.piece(piece.graph, self.function_name)
        self.origin = None
        self.assign(node.outputs, self.invocation(callee, piece.inputs))


Rule = Callable[[Emitter, Node], None]
