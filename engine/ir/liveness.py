"""Finds the last use of each value, so that a run can free tensors early."""

from collections import defaultdict

from .block import Block
from .constants import is_constant
from .node import Node
from .types import holds_tensors
from .value import Value


def last_uses(block: Block) -> dict[Node, list[Value]]:
    """For each node of `block`, the tensor-holding values of `block` that die with it."""
    order = {node: i for i, node in enumerate([block.param_node, *block.nodes, block.return_node])}
    deaths: dict[Node, list[Value]] = defaultdict(list)
    for node in order:
        for value in node.outputs:
            if holds_tensors(value.type) and not is_constant(value):
                users = [_ancestor_in(block, use.user) for use in value.uses]
                deaths[max(users, key=order.__getitem__, default=node)].append(value)
    return deaths


def _ancestor_in(block: Block, node: Node) -> Node:
    while (home := node.owning_block) is not block:
        assert home and home.owning_node, "the graph was checked: uses are within scope"
        node = home.owning_node
    return node
