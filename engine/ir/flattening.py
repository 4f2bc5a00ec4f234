"""A graph as nested rows. `pickle` would follow its links until the stack ran out."""

from typing import Any, NamedTuple

from ..errors import IRError
from .block import Block
from .graph import Graph
from .node import Node
from .value import Value

_METADATA = ("source_range", "scope", "callstack", "historic_schema_name")


class Row(NamedTuple):
    """A node. A block's first row is its `prim::Param`, and its last its `prim::Return`."""

    kind: str
    inputs: list[int]  # values are numbered in the order of their rows
    outputs: list[tuple[Any, str]]  # the type and the name of each
    attributes: list[tuple[Any, ...]]
    metadata: list[Any]
    blocks: list[Any]


def flattened(graph: Graph) -> list[Row]:
    return _rows_of(graph.block, {})


def _rows_of(block: Block, numbers: dict[Value, int]) -> list[Row]:
    rows = []
    for node in (block.param_node, *block.nodes, block.return_node):
        if type(node) is not Node:
            raise IRError(f"a {node.kind} node holds more than a row can")
        inputs = [numbers[value] for value in node.inputs]
        for value in node.outputs:
            numbers[value] = len(numbers)
        outputs = [(v.type, v.debug_name if v.has_debug_name else "") for v in node.outputs]
        attributes = [(x, node.kind_of(x), node.attribute(x)) for x in node.attribute_names]
        metadata = [getattr(node, name) for name in _METADATA]
        blocks = [_rows_of(inner, numbers) for inner in node.blocks]
        rows.append(Row(node.kind, inputs, outputs, attributes, metadata, blocks))
    return rows


def rebuilt(rows: list[Row]) -> Graph:
    _fill((graph := Graph()).block, rows, [])
    return graph


def _fill(block: Block, rows: list[Row], values: list[Value]) -> None:
    ends = {"prim::Param": block.param_node, "prim::Return": block.return_node}
    for row in rows:
        node = ends.get(row.kind) or block.append_node(Node(block.owning_graph, row.kind))
        for number in row.inputs:
            node.add_input(values[number])
        for type_, name in row.outputs:
            values.append(value := node.add_output())
            value.type, value.debug_name = type_, name
        for attribute in row.attributes:
            node.set_attribute(*attribute)
        for name, held in zip(_METADATA, row.metadata, strict=True):
            setattr(node, name, held)
        for inner in row.blocks:
            _fill(node.add_block(), inner, values)
