"""Reads IR text, as torch prints it and as we do."""

import re
from typing import Any

from ..errors import IRError
from ..limits import check_limit, exhaustion_as_limit
from .attribute_parser import AttributeParser
from .block import Block
from .graph import Graph
from .node import Node
from .profile_node import ProfileIValueOp, ProfileOp
from .scanner import NAME, Scanner
from .source import ROOT_SCOPE, Source, SourceRange
from .type_parser import TypeParser
from .types import TENSOR, Type
from .value import Value

_VALUE = re.compile(r"%[\w.]+")
_NUMBERED_VALUE = re.compile(r"%(\d{1,18})(?![\w.])")
_KIND = re.compile(r"\w+::\w+")
_GROUP = re.compile(r"^\s*with (\w+::\w+_\d+) = graph", re.MULTILINE)
_BLOCK = re.compile(r"block\d*(?=\s*\()")
_TRAILER = re.compile(r"(?:, scope: ((?:[^\s#]| (?![\s#]))*))?[ \t]*(?:#[ \t]*([^\r\n]*))?")
_LOCATION = re.compile(r"(.+):(\d{1,9}):(\d{1,9})")
_NODE_CLASSES = {node_class.KIND: node_class for node_class in (ProfileOp, ProfileIValueOp)}


def parse_ir(text: str) -> Graph:
    """The graph that `text` describes. It is checked, but its operators need not exist."""
    check_limit("source_bytes", len(text))
    scanner = Scanner(text.removeprefix("\ufeff"))
    with exhaustion_as_limit():
        graph = _TextParser(scanner).graph()
        if not scanner.at_end():
            scanner.fail("expected the end of the text")
        graph.check()
    return graph


class _TextParser:
    def __init__(self, scanner: Scanner) -> None:
        self.scanner = scanner
        self.types = TypeParser(scanner)
        self.attributes = AttributeParser(scanner, self.types)
        self.group_names = set(_GROUP.findall(scanner.text))
        self.highest_number = max(map(int, _NUMBERED_VALUE.findall(scanner.text)), default=0)
        self._files: dict[str, Source] = {}

    def graph(self) -> Graph:
        """A graph, then the `with` clause of each node that has a subgraph."""
        reader = _GraphReader(self)
        for name, node in reader.groups:
            for literal in ("with", name, "="):
                self.scanner.expect(literal)
            with self.scanner.nested():
                node.g_("Subgraph", self.graph())
        return reader.graph

    def read_trailer(self, node: Node) -> None:
        """The scope and the location comment that may end a node's line."""
        trailer = _TRAILER.match(self.scanner.text, self.scanner.position)
        assert trailer is not None  # every part of the pattern is optional
        self.scanner.position = trailer.end()
        node.scope = ROOT_SCOPE
        for name in trailer[1].split("/") if trailer[1] else ():
            node.scope = node.scope.push(name)
        if location := _LOCATION.fullmatch((trailer[2] or "").strip()):
            source = self._files.setdefault(location[1], Source("", location[1]))
            node.source_range = SourceRange(source, int(location[2]), int(location[3]))


class _GraphReader:
    def __init__(self, text: _TextParser) -> None:
        self.graph = Graph()
        self.groups: list[tuple[str, Node]] = []
        self._text = text
        self._scanner = text.scanner
        self._values: dict[str, Value] = {}
        self.graph.names.reserve_numbers(text.highest_number)
        self._scanner.expect("graph")
        self._block(self.graph.block, "return")

    def _block(self, block: Block, terminator: str) -> None:
        scanner = self._scanner
        scanner.expect("(")
        for declaration in scanner.items(self._declaration, ")"):
            self._define(block.add_input(), *declaration)
        scanner.expect(":")
        while not scanner.accept(terminator):
            self._node(block)
        for value in self._operands():
            block.register_output(value)

    def _node(self, block: Block) -> None:
        scanner = self._scanner
        if not (scanner.peek("%") or scanner.peek("=")):
            scanner.fail("expected a node, or the end of the block")
        declarations = scanner.items(self._declaration, "=")
        node = block.append_node(self._create(scanner.take(_KIND, "an operator such as aten::add")))
        for _, type_ in declarations:
            node.add_output().type = type_ or TENSOR
        if scanner.accept("["):
            scanner.items(lambda: self._attribute(node), "]")
        for value in self._operands():
            node.add_input(value)
        if node.kind == "prim::EnumValue":
            scanner.fail("IR text does not carry the values of an enum; load the archive instead")
        self._text.read_trailer(node)
        while scanner.match(_BLOCK):
            with scanner.nested():
                self._block(node.add_block(), "->")
        inferred = _inferred_types(node) if any(t is None for _, t in declarations) else []
        for i, (name, type_) in enumerate(declarations):
            self._define(node.output(i), name, type_ or (inferred[i] if inferred else None))

    def _create(self, kind: str) -> Node:
        if kind in _NODE_CLASSES:
            return _NODE_CLASSES[kind](self.graph, _pass_through)
        if kind not in self._text.group_names:
            return self.graph.create(kind, (), 0)
        self.groups.append((kind, self.graph.create(kind.rpartition("_")[0], (), 0)))
        return self.groups[-1][1]

    def _attribute(self, node: Node) -> None:
        name = self._scanner.take(NAME, "an attribute name")
        self._scanner.expect("=")
        is_constant = node.kind == "prim::Constant" and name == "value" and len(node.outputs) == 1
        node.set_attribute(
            name, *self._text.attributes.parse(node.output().type if is_constant else None)
        )

    def _declaration(self) -> tuple[str, Type | None]:
        name = self._scanner.take(_VALUE, "a value such as %x")
        return name, self._text.types.parse() if self._scanner.accept(":") else None

    def _define(self, value: Value, name: str, type_: Type | None) -> None:
        if name in self._values:
            self._scanner.fail(f"{name} is defined twice")
        self._values[name] = value
        value.type = type_ or TENSOR
        if _NUMBERED_VALUE.fullmatch(name):
            value.unique = int(name[1:])
        else:
            value.debug_name = name[1:]

    def _operands(self) -> list[Value]:
        self._scanner.expect("(")
        return self._scanner.items(self._operand, ")")

    def _operand(self) -> Value:
        name = self._scanner.take(_VALUE, "a value such as %x")
        return self._values.get(name) or self._scanner.fail(f"{name} is not defined")


def _inferred_types(node: Node) -> list[Type]:
    """The output types that the schema gives, for values declared without one."""
    schema = node.maybe_schema
    if schema is None:
        return []
    if len(schema.returns) != len(node.outputs):
        raise IRError(f"{schema} does not have {len(node.outputs)} results")
    return schema.return_types(schema.bind([value.type for value in node.inputs]) or {})


def _pass_through(stack: list[Any]) -> None:
    """Text cannot carry a callback, so a parsed profile node observes nothing."""
    stack.pop()
