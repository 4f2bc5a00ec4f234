"""Blocks: ordered nodes between a `prim::Param` and a `prim::Return`."""

from __future__ import annotations

from collections.abc import Iterator
from typing import TYPE_CHECKING

from ..errors import IRError
from .node import Node
from .types import TENSOR, Type
from .value import Value

if TYPE_CHECKING:
    from .graph import Graph

_GAP = 1 << 32  # between the positions of neighbours, so that most insertions renumber nothing


class NodeList:
    """The body of a block, safe to edit while iterating.

    A loop visits the nodes that were there when it began, in that order. It skips those that
    have since left the block, and does not visit new ones.
    """

    def __init__(self, block: Block) -> None:
        self._block = block

    def _snapshot(self) -> list[Node]:
        nodes, node, end = [], self._block.param_node._next, self._block.return_node
        while node is not end:
            nodes.append(node)
            node = node._next
        return nodes

    def __iter__(self) -> Iterator[Node]:
        return (node for node in self._snapshot() if node._block is self._block)

    def __reversed__(self) -> Iterator[Node]:
        return (node for node in reversed(self._snapshot()) if node._block is self._block)

    def __len__(self) -> int:
        return len(self._snapshot())

    def __bool__(self) -> bool:
        return self._block.param_node._next is not self._block.return_node

    def __getitem__(self, index: int) -> Node:
        return self._snapshot()[index]


class Block:
    """A ring of nodes. It sees earlier values of enclosing blocks, but not its owner's outputs."""

    def __init__(self, graph: Graph, owning_node: Node | None) -> None:
        self.owning_graph = graph
        self.owning_node = owning_node
        self.param_node = first = Node(graph, "prim::Param")
        self.return_node = last = Node(graph, "prim::Return")
        first._block = last._block = self
        first._next = first._prev = last
        last._next = last._prev = first
        self._is_numbered = False  # until someone asks for the order

    @property
    def inputs(self) -> tuple[Value, ...]:
        return self.param_node.outputs

    @property
    def outputs(self) -> tuple[Value, ...]:
        return self.return_node.inputs

    @property
    def nodes(self) -> NodeList:
        return NodeList(self)

    def walk(self) -> Iterator[Node]:
        """Every node, each before those of its own blocks. Edits are as safe as in `nodes`."""
        for node in self.nodes:
            yield node
            for block in node.blocks:
                yield from block.walk()

    def add_input(self, name: str = "", type_: Type = TENSOR) -> Value:
        value = self.param_node.add_output()
        value.debug_name, value.type = name, type_
        return value

    def erase_input(self, i: int) -> None:
        self.param_node.erase_output(i)

    def register_output(self, value: Value) -> int:
        self.return_node.add_input(value)
        return self.return_node.num_inputs - 1

    def erase_output(self, i: int) -> None:
        self.return_node.remove_input(i)

    def append_node(self, node: Node) -> Node:
        return node.insert_before(self.return_node)

    def prepend_node(self, node: Node) -> Node:
        return node.insert_after(self.param_node)

    def clone_from(self, source: Block, values: dict[Value, Value]) -> None:
        """Append a copy of `source`, mapping outer values through `values`, which it extends."""
        for value in source.inputs:
            values[value] = self.add_input().copy_metadata(value)
        for node in source.nodes:
            self.append_node(self.owning_graph.create_clone(node, values))
        for value in source.outputs:
            self.register_output(values.get(value, value))

    # What follows serves Node, which checks each request first.

    def destroy(self) -> None:
        inside = [self.param_node, *self.walk(), self.return_node]
        members = {*inside, *(block.return_node for node in inside for block in node.blocks)}
        for value in (output for node in inside for output in node.outputs):
            if any(use.user not in members for use in value.uses):
                raise IRError(f"{value} is still used outside its block")
        for node in members:
            node.remove_all_inputs()
        for node in reversed(self.nodes):
            node.destroy()

    def _link_after(self, previous: Node, node: Node) -> None:
        following = previous._next
        node._block, node._prev, node._next = self, previous, following
        previous._next = following._prev = node
        if self._is_numbered:
            self._number_after(previous)

    def _number_after(self, start: Node) -> None:
        """Spread out the fewest nodes that leave room (Dietz and Sleator): amortised O(log n)."""
        crowded, bound = [start._next], start._next._next
        while bound._position - start._position <= (len(crowded) + 1) ** 2:
            if bound is self.return_node:
                bound._position += _GAP * len(crowded)
            else:
                crowded.append(bound)
                bound = bound._next
        step = (bound._position - start._position) // (len(crowded) + 1)
        for index, node in enumerate(crowded, 1):
            node._position = start._position + index * step

    def _require_movable(self, node: Node) -> None:
        if node is self.param_node or node is self.return_node:
            raise IRError(f"{node.kind} cannot leave its block")

    def _unlink(self, node: Node) -> None:
        node._prev._next, node._next._prev = node._next, node._prev
        node._block, node._prev, node._next = None, node, node

    def _precedes(self, first: Node, second: Node) -> bool:
        if not self._is_numbered:
            for index, node in enumerate([self.param_node, *self.nodes, self.return_node]):
                node._position = index * _GAP
            self._is_numbered = True
        return first._position < second._position

    def _walk_from(self, node: Node, backwards: bool) -> Iterator[Node]:
        end = self.param_node if backwards else self.return_node
        while node is not end and node._block is self:
            following = node._prev if backwards else node._next
            yield node
            node = following
