"""Inlining: replaces each call whose target is known with the target's body."""

from collections.abc import Hashable, Iterable

from ..ir import Block, Function, Graph, Node, Value, constant_of
from ..ir.source import CallStack
from ..ir.types import ClassType
from ..limits import check_limit
from .constant_pooling import constant_key
from .editing import replace_node


def inline_calls(graph: Graph) -> bool:
    """Inline at every depth, in forks too. A call through an interface stays."""
    if not any(map(callee_of, _all_nodes(graph.block))):
        return False
    check_inlined_sizes([graph])
    _Inliner(graph).inline_in(_all_nodes(graph.block))
    return True


def check_inlined_sizes(graphs: Iterable[Graph]) -> None:
    sizes: dict[Function, int] = {}
    for graph in graphs:
        check_limit("graph_nodes", _inlined_size(graph, sizes, depth=0))


def callee_of(node: Node) -> Function | None:
    if node.kind == "prim::CallFunction":
        function: Function | None = constant_of(node.input(0))
        return function
    if node.kind == "prim::CallMethod" and isinstance(owner := node.input(0).type, ClassType):
        return owner.methods.get(node.s("name"))
    return None


def _all_nodes(block: Block) -> list[Node]:
    return [inner for node in block.nodes for inner in _with_contents(node)]


def _with_contents(node: Node) -> list[Node]:
    blocks = [node.g("Subgraph").block] if node.kind == "prim::fork" else node.blocks
    return [node, *(inner for block in blocks for inner in _all_nodes(block))]


def _inlined_size(graph: Graph, sizes: dict[Function, int], depth: int) -> int:
    """Counted without copying, because a few small functions can expand exponentially."""
    check_limit("call_depth", depth)
    total = 0
    for node in _all_nodes(graph.block):
        callee = callee_of(node)
        if callee is not None and callee not in sizes:
            sizes[callee] = _inlined_size(callee.graph, sizes, depth + 1)
        total += 1 + (sizes[callee] if callee else 0)
    return total


class _Inliner:
    def __init__(self, graph: Graph) -> None:
        self._size = len(_all_nodes(graph.block))
        self._constants: dict[Hashable, Value] = {}

    def inline_in(self, nodes: Iterable[Node]) -> None:
        for node in nodes:
            if callee := callee_of(node):
                self.inline_in(self._expand(node, callee))

    def _expand(self, call: Node, callee: Function) -> list[Node]:
        """Put a copy of the callee in place of the call, and return the new nodes."""
        graph, body = call.owning_graph, callee.graph
        arguments = call.inputs[1:] if call.kind == "prim::CallFunction" else call.inputs
        values = dict(zip(body.inputs, arguments, strict=True))
        calls = [*(call.callstack or ()), CallStack(callee.name, call.source_range)]
        check_limit("call_depth", len(calls))
        copies: list[Node] = []
        for node in body.nodes:
            if node.kind == "prim::Constant":
                values[node.output()] = self._constant_like(node, graph)
            else:
                copies += _with_contents(graph.create_clone(node, values).insert_before(call))
        # An argument of a known class can resolve calls that the count could not follow.
        self._size += len(copies)
        check_limit("graph_nodes", self._size)
        stack = _linked(calls, None)
        for node in copies:
            node.callstack = _linked(calls, node.callstack) if node.callstack else stack
        replace_node(call, [values[output] for output in body.outputs])
        return copies

    def _constant_like(self, original: Node, graph: Graph) -> Value:
        """Half of a model's nodes are the same few constants, so they are copied once."""
        key = graph, constant_key(original.output())
        if key not in self._constants:
            self._constants[key] = graph.prepend_node(graph.create_clone(original, {})).output()
        return self._constants[key]


def _linked(calls: list[CallStack], innermost: CallStack | None) -> CallStack | None:
    for call in reversed(calls):
        innermost = CallStack(call.function_name, call.call_site, innermost)
    return innermost
