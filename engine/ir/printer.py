"""Writes graphs in torch's IR text."""

from __future__ import annotations

import io
from collections.abc import Iterable
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, TextIO

import numpy as np

from .attributes import AttributeKind
from .dtypes import BY_DTYPE
from .objects import Device, EnumValue, type_of
from .scanner import ESCAPES

if TYPE_CHECKING:
    from .graph import Graph
    from .node import Node
    from .value import Value

_LONGEST_TENSOR_SHOWN = 10
_ESCAPED = {ord(char): f"\\{letter}" for letter, char in ESCAPES.items()}
_ESCAPED |= {ord(char): f"\\{char}" for char in "\\\"'"}


def graph_text(graph: Graph) -> str:
    out = io.StringIO()
    groups: list[Node] = []
    printer = NodePrinter(out, groups)
    out.write("graph(" + _declarations(graph.inputs, ",\n      ") + "):\n")
    for node in graph.nodes:
        printer.node(node, 1)
    out.write(f"  return ({_names(graph.outputs)})\n")
    for number, group in enumerate(groups):
        out.write(f"with {group.kind}_{number} = {group.g('Subgraph')}")
    return out.getvalue()


@dataclass
class NodePrinter:
    out: TextIO
    groups: list[Node] | None = None  # collects the nodes whose subgraphs follow the graph
    source_locations: bool = True
    attributes: bool = True
    scopes: bool = True

    @classmethod
    def text_of(cls, node: Node, body: bool) -> str:
        out = io.StringIO()
        cls(out).node(node, 0, body)
        return out.getvalue()

    def node(self, node: Node, level: int, body: bool = True) -> None:
        indent = "  " * level
        self.out.write(f"{indent}{_declarations(node.outputs)} = {self._head(node)}")
        self.out.write(f"({_names(node.inputs)})")
        if self.scopes and node.scope_name:
            self.out.write(f", scope: {_one_line(node.scope_name)}")
        if self.source_locations and node.source_range:
            self.out.write(f" # {_one_line(str(node.source_range))}")
        if not body:
            return
        self.out.write("\n")
        for number, block in enumerate(node.blocks):
            self.out.write(f"{indent}  block{number}({_declarations(block.inputs)}):\n")
            for inner in block.nodes:
                self.node(inner, level + 2)
            self.out.write(f"{indent}    -> ({_names(block.outputs)})\n")

    def _head(self, node: Node) -> str:
        head, names = node.kind, node.attribute_names
        if self.groups is not None and "Subgraph" in names:
            head += f"_{len(self.groups)}"
            self.groups.append(node)
            names.remove("Subgraph")
        if not (self.attributes and names):
            return head
        pairs = (f"{name}={_attribute(node.kind_of(name), node.attribute(name))}" for name in names)
        return f"{head}[{', '.join(pairs)}]"


def _one_line(text: str) -> str:
    return " ".join(text.splitlines())


def _names(values: Iterable[Value]) -> str:
    return ", ".join(map(repr, values))


def _declarations(values: Iterable[Value], separator: str = ", ") -> str:
    return separator.join(f"{value} : {value.type}" for value in values)


def _attribute(kind: AttributeKind, value: Any) -> str:
    match kind:
        case AttributeKind.G:
            return "<Graph>"
        case AttributeKind.GS:
            return "[<Graphs>]"
        case AttributeKind.TY:
            return str(value)
        case AttributeKind.TYS:
            return f"[{', '.join(map(str, value))}]"
        case AttributeKind.IVAL if isinstance(value, list | dict) and not value:
            return f"annotate({type_of(value).annotation}, {_literal(value)})"
    return _literal(value)


def _literal(value: Any) -> str:
    match value:
        case float():
            return repr(value).removesuffix("0") if repr(value).endswith(".0") else repr(value)
        case complex():
            imaginary = _literal(value.imag)
            return f"{_literal(value.real)}{'' if imaginary[0] == '-' else '+'}{imaginary}j"
        case str():
            return _quoted(value)
        case Device():
            return f'torch.device("{value}")'
        case np.ndarray():
            return _tensor(value)
        case list():
            return f"[{', '.join(map(_literal, value))}]"
        case tuple():
            return f"({', '.join(map(_literal, value))}{',' * (len(value) == 1)})"
        case dict():
            return "{" + ", ".join(f"{_literal(k)}: {_literal(v)}" for k, v in value.items()) + "}"
        case EnumValue():
            return f"{value.type.name}.{value.name}"
        case None | int():
            return str(value)
    return "<Object>"


def _quoted(text: str) -> str:
    data = text.encode(errors="surrogateescape")
    pieces = (_ESCAPED.get(b) or (chr(b) if 32 <= b < 127 else f"\\{b:03o}") for b in data)
    return f'"{"".join(pieces)}"'


def _tensor(tensor: np.ndarray[Any, Any]) -> str:
    """Small tensors in torch's form, but with every digit, so that they read back exactly."""
    if tensor.size > _LONGEST_TENSOR_SHOWN or type(tensor) is not np.ndarray:
        return "<Tensor>"
    items = tensor.astype(np.int64) if tensor.dtype == np.bool_ else tensor
    numbers = "".join(f"{_literal(number)} " for number in items.ravel().tolist())
    return (
        f"{numbers}[ CPU{BY_DTYPE[tensor.dtype].name}Type{{{','.join(map(str, tensor.shape))}}} ]"
    )
