"""Translates an exported graph, node by node."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property, lru_cache

from ...ir import Value
from ...ir.dtypes import DType
from ...ir.types import BOOL, FLOAT, INT, NUMBER, TENSOR, ListType, Type
from ...limits import check_limit
from . import document
from .autocast import cast_operands
from .document import damaged
from .operands import Operand, names_in, read_operand
from .origins import parse_origin
from .writer import GraphWriter

# Gives the node's results, or None to leave the node to the operator of its own name.
Rule = Callable[[GraphWriter, "Call"], Sequence[Operand] | None]
RULES: dict[str, Rule] = {}

_DECLARED: dict[str, Type] = {"as_sym_int": INT, "as_sym_float": FLOAT, "as_sym_bool": BOOL}


def translates(*kinds: str) -> Callable[[Rule], Rule]:
    def register(rule: Rule) -> Rule:
        RULES.update(dict.fromkeys(kinds, rule))
        return rule

    return register


@dataclass
class Call:
    """A node, with its arguments read."""

    scope: Scope
    node: document.Node
    kind: str  # `aten::add`, `higher_order::cond`, or a function such as `_operator.add`
    overload: str
    args: list[Operand]

    @property
    def named(self) -> dict[str, Operand]:
        return {each.name: arg for each, arg in zip(self.node.inputs, self.args, strict=True)}

    @property
    def result_dtype(self) -> DType | None:
        """That of the first result, as torch recorded it."""
        meta = self.scope.meta_of(self.node.outputs[0]) if self.node.outputs else None
        return document.dtype_of(meta.dtype) if meta else None

    @property
    def needs_only_first_result(self) -> bool:
        return self.scope.used_names.isdisjoint(names_in(self.node.outputs[1:]))


class Scope:
    """The values of one exported graph. A subgraph captures nothing, so it has its own."""

    def __init__(
        self, out: GraphWriter, graph: document.Graph, autocasts: bool = False, depth: int = 0
    ) -> None:
        check_limit("source_nesting", depth)
        self.graph = graph
        self._out = out
        self._autocasts = autocasts
        self._depth = depth
        self._values: dict[str, Operand] = {}
        self._origin_of = lru_cache(parse_origin)

    def translate(self, inputs: Sequence[Operand]) -> list[Operand]:
        """Write the graph's nodes for these inputs, and return its outputs."""
        if len(inputs) != len(self.graph.inputs):
            raise damaged(f"a graph of {len(self.graph.inputs)} inputs is given {len(inputs)}")
        for declared, operand in zip(self.graph.inputs, inputs, strict=True):
            self._bind(declared, operand)
        outer_origin = self._out.origin
        for node in self.graph.nodes:
            self._out.count_work()
            trace = node.metadata.stack_trace
            self._out.origin = self._origin_of(trace) if trace else outer_origin
            self._translate_node(node)
        self._out.origin = outer_origin
        outputs: list[Operand] = read_operand(self.graph.outputs, self.look_up)
        return outputs

    def inline(
        self, graph: document.Graph, inputs: Sequence[Operand], autocasts: bool = False
    ) -> list[Operand]:
        inner = Scope(self._out, graph, autocasts or self._autocasts, self._depth + 1)
        return inner.translate(inputs)

    def look_up(self, name: str) -> Operand:
        if name not in self._values:
            raise damaged(f"the value {name!r} is used but not defined")
        return self._values[name]

    def meta_of(self, argument: document.Argument) -> document.TensorMeta | None:
        return self.graph.tensor_values.get(argument.as_tensor.name) if argument.as_tensor else None

    @cached_property
    def used_names(self) -> set[str]:
        arguments = [each.arg for node in self.graph.nodes for each in node.inputs]
        return set(names_in([*arguments, *self.graph.outputs]))

    def _translate_node(self, node: document.Node) -> None:
        args = [read_operand(each.arg, self.look_up) for each in node.inputs]
        call = Call(self, node, *_kind_and_overload(node.target), args)
        if self._autocasts and call.kind.startswith("aten::"):
            call.args = cast_operands(self._out, node, self.graph, args)
        rule = RULES.get(call.kind)
        results = rule(self._out, call) if rule else None
        if results is None:
            results = call_operator(self._out, call)
        # A result that is left out must be one that nothing uses.
        for declared, result in zip(node.outputs, results, strict=False):
            self._bind(declared, result)

    def _bind(self, declared: document.Argument, operand: Operand) -> None:
        if not (names := names_in(declared)):
            return
        type_ = declared_type(declared)
        if isinstance(operand, Value) and operand.type is NUMBER and type_ in (INT, FLOAT):
            operand = self._out.call(f"aten::{'Int' if type_ is INT else 'Float'}", operand)
        value = self._out.value(operand, type_)
        if isinstance(type_, ListType):
            items = self._out.insert("prim::ListUnpack", [value], [type_.element] * len(names))
            self._values.update(zip(names, items.outputs, strict=True))
        else:
            self._values[names[0]] = value


def declared_type(argument: document.Argument) -> Type:
    """The type of an input or an output that has a name."""
    key, held = argument.chosen
    element = _DECLARED.get(key.removesuffix("s"), TENSOR)
    return ListType(element) if isinstance(held, list) else element


def call_operator(out: GraphWriter, call: Call, kind: str | None = None) -> Sequence[Value]:
    """An operator that is missing does not stop the load: a call fails if it gets there."""
    kind, named = kind or call.kind, call.named
    attempts: list[tuple[list[Operand], dict[str, Operand]]] = [([], named)]
    if named:  # an in-place form may have renamed its first argument
        first, *rest = named.items()
        attempts.append(([first[1]], dict(rest)))
    for args, kwargs in attempts:
        if node := out.try_call(kind, args, kwargs, call.overload, call.result_dtype):
            return node.outputs
    name = f"{call.kind}.{call.overload}".removesuffix(".")
    types = map(declared_type, call.node.outputs)
    return out.insert("prim::MissingOperator", (), types).s_("name", name).outputs


def _kind_and_overload(target: str) -> tuple[str, str]:
    match target.split("."):
        case ["torch", "ops", namespace, name]:
            return f"{namespace}::{name}", ""
        case ["torch", "ops", namespace, name, overload]:
            return f"{namespace}::{name}", "" if overload == "default" else overload
    return target, ""
