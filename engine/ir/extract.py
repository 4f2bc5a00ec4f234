"""Lifts a run of nodes out into a graph of its own."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import NamedTuple

from .constants import is_constant
from .graph import Graph
from .node import Node
from .value import Value


class Extract(NamedTuple):
    graph: Graph
    inputs: list[Value]  # the original values that the graph's inputs stand for
    outputs: list[Value]  # and its outputs


def with_nested(nodes: Iterable[Node]) -> Iterator[Node]:
    """The nodes and all that is inside them, the returns of their blocks included."""
    for node in nodes:
        yield node
        for block in node.blocks:
            yield from with_nested([block.param_node, *block.nodes, block.return_node])


def free_values(nodes: Iterable[Node]) -> list[Value]:
    """The values that the nodes read, in their blocks too, but do not define."""
    inside = dict.fromkeys(with_nested(nodes))
    reads = (value for node in inside for value in node.inputs if value.node not in inside)
    return list(dict.fromkeys(reads))


def used_outside(nodes: Sequence[Node]) -> list[Value]:
    inside = set(with_nested(nodes))
    outputs = (value for node in nodes for value in node.outputs)
    return [value for value in outputs if any(use.user not in inside for use in value.uses)]


def extract(
    nodes: Sequence[Node],
    outputs: Sequence[Value] | None = None,
    is_rebuilt: Callable[[Value], bool] = is_constant,
) -> Extract:
    """Copy `nodes`, which stay as they are. The outputs default to what other nodes use.

    A free value becomes an input, unless `is_rebuilt` asks for a copy of the node that makes it.
    """
    graph = Graph()
    inputs: list[Value] = []
    values: dict[Value, Value] = {}
    inside = set(nodes)

    def bring_in(value: Value) -> None:
        if value in values or value.node in inside:
            return
        if is_rebuilt(value):
            for part in value.node.inputs:
                bring_in(part)
            graph.append_node(graph.create_clone(value.node, values))
        else:
            inputs.append(value)
            values[value] = graph.add_input().copy_metadata(value)

    for node in nodes:
        for value in free_values([node]):
            bring_in(value)
        graph.append_node(graph.create_clone(node, values))
    results = used_outside(nodes) if outputs is None else list(outputs)
    for value in results:
        bring_in(value)
        graph.register_output(values[value])
    return Extract(graph, inputs, results)
