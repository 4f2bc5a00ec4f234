"""Small edits that several passes make."""

from collections.abc import Iterable, Iterator
from typing import Any

from ..ir import Block, Graph, Node, Value, constant_of
from ..ir.objects import is_instance, type_of
from ..ir.types import ANY, NUMBER, Type, members_of


def aten_kinds(names: str) -> frozenset[str]:
    return frozenset(f"aten::{name}" for name in names.split())


def graphs_in(graph: Graph) -> Iterator[Graph]:
    """The graph, then the subgraph of each fork in it, at any depth."""
    yield graph
    for fork in graph.find_all("prim::fork"):
        yield from graphs_in(fork.g("Subgraph"))


def replace_node(node: Node, values: Iterable[Value]) -> None:
    """Give the users of each output the matching value, and destroy the node."""
    for old, new in zip(node.outputs, values, strict=True):
        old.replace_all_uses_with(new)
    node.destroy()


def insert_before(node: Node, kind: str, inputs: Iterable[Value], types: Iterable[Type]) -> Node:
    """A new node that does part of the work of `node`, so errors point to the same source."""
    new = node.owning_graph.create(kind, inputs, 0).copy_metadata(node).insert_before(node)
    for type_ in types:
        new.add_output().type = type_
    return new


def constant_before(node: Node, held: Any, declared: Type = ANY) -> Value:
    """A constant of the narrowest type within `declared`, which an empty list still needs."""
    members = members_of(declared)
    type_ = members[0]
    if len(members) > 1:
        type_ = next((member for member in members if is_instance(held, member)), ANY)
    if type_ is ANY or type_ is NUMBER:
        type_ = type_of(held)
    with node.owning_graph.inserting_at(node):
        return node.owning_graph.insert_constant(held, type_)


def move_body(block: Block, before: Node) -> None:
    for node in block.nodes:
        node.move_before(before)


def erase_result(node: Node, i: int) -> None:
    """Remove an unused output of an `If` or a `Loop`, with the slots that feed it."""
    node.erase_output(i)
    if node.kind == "prim::If":
        for arm in node.blocks:
            arm.erase_output(i)
    else:
        node.remove_input(i + 2)
        node.blocks[0].erase_output(i + 1)
        node.blocks[0].erase_input(i + 1)


def is_counted_loop(node: Node) -> bool:
    if node.kind != "prim::Loop":
        return False
    return constant_of(node.input(1)) is True and constant_of(node.blocks[0].outputs[0]) is True
