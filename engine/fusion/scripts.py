"""Finds the loops of script code that a backend can compile whole, with the nodes around them."""

from collections import Counter
from collections.abc import Callable, Container, Iterator
from functools import cached_property
from math import prod

from ..backends.protocol import Script
from ..ir import Graph, Node, Value, constant_of, is_constant
from ..ir.extract import Extract, extract, used_outside, with_nested
from ..ir.objects import type_of
from ..ir.refusal import Refusal, require
from ..ir.types import ListType, TensorType, Type, holds_tensors
from .group_node import Summary
from .profiles import Profile, loop_inputs, loop_key
from .regions import CONSTRUCTORS, Survey

_FEW_TRIPS = 8  # Python is done with so many before a compiled loop has copied its arguments
_MOST_ELEMENTS = 1024  # script code has no vectors, so larger tensors are better off in regions
_FEW_ELEMENTS = 32
_MOST_NODES = 3000
_QUERIES = ("prim::dtype", "prim::device")


class ScriptFinder:
    def __init__(self, survey: Survey, taken: Container[Node]) -> None:
        self._survey, self._taken = survey, taken

    def around(self, loop: Node) -> tuple[Script, Extract]:
        """Its neighbours join it where they can, since then fewer lists are copied in and out."""
        require(not _is_brief(loop), "it is too short to be worth compiling")
        self._check([loop])
        before = self._neighbours(loop, lambda node: node.prev)
        nodes = [*reversed([*before]), loop, *self._neighbours(loop, lambda node: node.next)]
        try:
            return self._check(nodes)
        except Refusal:
            return self._check([loop])

    def has_tiny_tensors(self, loop: Node) -> bool:
        return all(self._is_small(node, _FEW_ELEMENTS) for node in with_nested([loop]))

    def _neighbours(self, node: Node, step: Callable[[Node], Node | None]) -> Iterator[Node]:
        block = node.owning_block
        ends = (block.param_node, block.return_node) if block else ()
        while (found := step(node)) and found not in ends and found not in self._taken:
            node = found
            if node.kind == "prim::Constant":
                continue
            if not node.has_uses and self._survey.aliases.is_pure(node):
                return  # it is there for a guard
            if (
                any(isinstance(value.type, TensorType) for value in node.outputs)
                and not node.blocks
            ):
                return
            try:
                self._check([node])
            except Refusal:
                return
            yield node

    def _check(self, nodes: list[Node]) -> tuple[Script, Extract]:
        inside = list(with_nested(nodes))
        require(len(inside) <= _MOST_NODES, "it is too long to compile as script code")
        for node in inside:
            self._expect_like_sources(node)
        require(
            all(self._is_small(node, _MOST_ELEMENTS) for node in inside),
            "its tensors are too large for script code",
        )
        fresh = (x for node in inside if not _is_view(node) for x in node.outputs)
        minds_layout = any(map(self._survey.aliases.layout_matters, filter(self._has_axes, fresh)))
        require(not minds_layout, "strides that are not known matter to a later node")
        body = extract(nodes, _with_parts(used_outside(nodes), nodes), self._is_rebuilt)
        is_nest = any(node.kind == "prim::Loop" for node in set(inside).difference(nodes))
        is_deep = any(_is_list_of_records(value.type) for value in body.inputs)
        require(is_nest or not is_deep, "copying its lists in would cost more than it saves")
        script = Script(nodes, body.inputs, body.outputs, self._seen)
        self._survey.backend.check_script(script)
        return script, body

    def _is_rebuilt(self, value: Value) -> bool:
        """Constants, and what spells the options of an operator on tensors."""
        if value.node.kind == "prim::ListConstruct":
            makes_tensors = (
                isinstance(x.type, TensorType) for u in value.uses for x in u.user.outputs
            )
            is_read = all(
                use.user.kind != "aten::__getitem__" and use.user.maybe_operator
                for use in value.uses
            )
            return is_read and all(makes_tensors) and self._survey.is_rebuilt(value)
        if is_constant(value):
            return self._survey.is_rebuilt(value)
        return value.node.kind in _QUERIES and value.node not in self._taken

    def _has_axes(self, value: Value) -> bool:
        """Several, whose order in memory may not be torch's."""
        return isinstance(value.type, TensorType) and getattr(
            self._seen.get(value), "rank", 2
        ) not in (0, 1)

    def _is_small(self, node: Node, most: int) -> bool:
        """Views cost nothing, whatever their size."""
        if _is_view(node):
            return True
        values = (
            node.outputs if node.kind.startswith("aten::index") else (*node.inputs, *node.outputs)
        )
        if not any(isinstance(value.type, TensorType) for value in node.outputs):
            return True
        shapes = (getattr(self._seen.get(value), "typical_shape", None) for value in values)
        return node.kind == "aten::index_put_" or all(prod(s or ()) <= most for s in shapes)

    @cached_property
    def _seen(self) -> dict[Value, Type]:
        found: dict[Value, Type] = {}
        for value, profile in self._survey.by_value.items():
            if profile.tensor or isinstance(profile.value, int | float):
                found[value] = profile.tensor or type_of(profile.value)
        return found

    def _expect_like_sources(self, node: Node) -> None:
        """For tensors that only a branch uses which has not run. The code checks its guess."""
        pairs: list[tuple[Value, Value]] = []
        if node.kind == "prim::Loop":
            profile = self._survey.profiles.get(loop_key(node), Profile())
            for value, sample in zip(loop_inputs(node), profile.loop_inputs or (), strict=False):
                if isinstance(sample, Profile) and sample.tensor:
                    self._seen.setdefault(value, sample.tensor)
            for carried in (node.blocks[0].inputs[1:], node.outputs):
                pairs += zip(carried, node.inputs[2:], strict=True)
        elif node.kind == "prim::Return" and node.owning_block and node.owning_block.owning_node:
            pairs += zip(
                node.owning_block.owning_node.outputs[::-1], node.inputs[::-1], strict=False
            )
        for value, source in pairs:
            if source in self._seen:
                self._seen.setdefault(value, self._seen[source])


def _is_view(node: Node) -> bool:
    """Or anything else that only passes tensors on."""
    operator = node.maybe_operator
    is_view = operator and operator.aliased_inputs and not operator.written_inputs
    return operator is None or (bool(is_view) and node.kind != "aten::to")


def _with_parts(outputs: list[Value], nodes: list[Node]) -> list[Value]:
    """Another group may make an output again, and then needs what it was made of."""
    for value in outputs:
        if value.node.kind in (*CONSTRUCTORS, *_QUERIES):
            outputs += [x for x in value.node.inputs if x.node in nodes and x not in outputs]
    return outputs


def summary_of(body: Graph) -> Summary:
    kinds = Counter(node.kind for node in body.walk() if not node.not_executed_op)
    return Summary(dict(kinds), [str(value.type) for value in body.inputs])


def _is_list_of_records(type_: Type) -> bool:
    """As a beam search's hypotheses, of which one pass reads little."""
    return isinstance(type_, ListType) and any(map(holds_tensors, type_.element.contained))


def _is_brief(loop: Node) -> bool:
    """As one over the axes of a tensor."""
    if any(node.kind == "prim::Loop" for node in loop.blocks[0].walk()):
        return False
    count = loop.input(0)
    while count.node.kind in ("aten::add", "aten::sub") and is_constant(count.node.input(1)):
        count = count.node.input(0)
    if count.node.kind == "aten::len":
        return count.node.input().node.kind == "aten::size"
    return count.node.kind == "aten::dim" or (
        is_constant(count) and constant_of(count) <= _FEW_TRIPS
    )
