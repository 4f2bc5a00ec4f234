"""A method's present plan as boxes and arrows, for the console to draw."""

import reprlib
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from typing import Literal

import numpy as np

from ...engine import GraphExecutor, Method
from ...engine.fusion.group_node import FusionGroup
from ...engine.fusion.guards import GUARD_KINDS, GuardCounter, is_guarded
from ...engine.fusion.stages import Deferred
from ...engine.ir import Block, Function, Graph, Node, Value, constant_of
from ...engine.ir.extract import free_values
from ...engine.ir.types import TensorType, Type
from ...engine.runtime.report import GroupReport
from ..values import valid_text

Role = Literal["value", "operator", "control", "guard", "group"]

# These are written into their users' inputs, and get no box.
_INLINE_KINDS = ("prim::Constant", "prim::GetAttr")


@dataclass
class Box:
    id: str  # its position among its ancestors, which a later diagram of the same plan keeps
    role: Role
    title: str
    after: list[str] = field(default_factory=list)  # the boxes in its panel whose values it uses
    inputs: list[str] = field(default_factory=list)
    outputs: list[str] = field(default_factory=list)  # types
    location: str = ""
    source: str = ""
    unfused: str | None = None  # why it stayed on NumPy
    backend: str | None = None
    guard: GuardCounter | None = None
    group: GroupReport | None = None
    panels: "list[Panel]" = field(default_factory=list)


@dataclass
class Panel:
    """A graph or a block. Each box comes after those that it uses."""

    title: str
    boxes: list[Box]


def diagram_of(method: Method) -> Panel:
    """Until the method has been specialised, this is its graph, inlined and simplified."""
    return _Drawing(method.get_executor()).plan(method.name, "")


class _Drawing:
    """Draws one executor's plan. Each fallback function has an executor of its own."""

    def __init__(self, executor: GraphExecutor) -> None:
        self._executor = executor
        self._reasons = {(u.operator, u.location): u.reason for u in executor.report().unfused}
        self._counters: dict[Node, GuardCounter] = {}

    def plan(self, title: str, prefix: str) -> Panel:
        final = self._executor.get_plan_for([]) if self._executor.is_optimized else None
        if not (final and final.graph and final.code):
            return self._graph(self._executor.simplified_graph(), title, prefix)
        guards = [node for node in final.graph.walk() if is_guarded(node)]
        if len(guards) == len(final.code.guards):  # Very deep blocks count theirs apart.
            self._counters = dict(zip(guards, final.code.guards, strict=True))
        return self._graph(final.graph, title, prefix)

    def _graph(self, graph: Graph, title: str, prefix: str) -> Panel:
        return self._block(graph.block, title, prefix, with_return=True)

    def _block(self, block: Block, title: str, prefix: str, with_return: bool = False) -> Panel:
        boxes: list[Box] = []
        makers: dict[Value, str] = {}

        def next_id() -> str:
            return f"{prefix}{len(boxes)}"

        def add(box: Box, uses: Iterable[Value], makes: Iterable[Value]) -> None:
            sources = (makers.get(_unchecked(value)) for value in uses)
            box.after = [*dict.fromkeys(filter(None, sources))]
            makers.update(dict.fromkeys(makes, box.id))
            boxes.append(box)

        for value in block.inputs:
            if any(use.user.kind != "prim::GetAttr" for use in value.uses):
                box = Box(next_id(), "value", str(value), outputs=[_type_text(value.type)])
                add(box, (), [value])
        for node in block.nodes:
            if node.kind == "prim::GetAttr" and node.input() in makers:
                makers[node.output()] = makers[node.input()]
            elif node.kind not in _INLINE_KINDS + GUARD_KINDS:
                add(self._box(node, next_id()), free_values([node]), node.outputs)
        if with_return:
            add(Box(next_id(), "value", "return", inputs=_texts(block.outputs)), block.outputs, ())
        return Panel(title, boxes)

    def _box(self, node: Node, id_: str) -> Box:
        location = str(node.source_range)
        box = Box(
            id_,
            "control" if node.blocks else "operator",
            node.s("name") if node.kind == "prim::MissingOperator" else node.kind,
            inputs=_input_texts(node),
            outputs=[_type_text(value.type) for value in node.outputs],
            location=valid_text(location),
            source=valid_text(node.source_range.text.strip()),
            unfused=self._reasons.get((node.kind, location)),
        )
        if is_guarded(node):
            self._fill_guard(box, node)
        elif node.has_attribute("Subgraph"):
            box.role = "group" if node.has_attribute("backend") else "control"
            box.backend = node.s("backend") if box.role == "group" else None
            box.group = GroupReport.of(node) if isinstance(node, FusionGroup) else None
            box.panels = [self._graph(node.g("Subgraph"), "", f"{id_}.0.")]
            if box.backend:
                _mark_as_fused(box)
        elif function := _deferred_function(node):
            box.role, box.title = "control", "deferred"
            box.panels = [self._plan_of(function, "", f"{id_}.0.")]
        else:
            titles = ("then", "else") if node.kind == "prim::If" else ("",) * len(node.blocks)
            box.panels = [
                self._block(block, title, f"{id_}.{number}.")
                for number, (block, title) in enumerate(zip(node.blocks, titles, strict=True))
            ]
        return box

    def _fill_guard(self, box: Box, branch: Node) -> None:
        """One box stands for the checks and the If. The fallback is left out until it has run."""
        specialised, fallback = branch.blocks
        box.role, box.title, box.inputs = "guard", "guard", []
        box.guard = self._counters.get(branch) or GuardCounter.of(branch)
        box.panels = [self._block(specialised, "", f"{box.id}.0.")]
        if box.guard.misses:
            box.panels[0].title = "on a hit"
            for function in filter(None, map(_deferred_function, fallback.nodes)):
                box.panels.append(self._plan_of(function, "on a miss", f"{box.id}.1."))

    def _plan_of(self, function: Function, title: str, prefix: str) -> Panel:
        return _Drawing(self._executor.executor_for(function)).plan(title, prefix)


def _mark_as_fused(box: Box) -> None:
    """Reasons go by operator and line, which one inside a group may share with one outside."""
    box.unfused = None
    for inner in (inner for panel in box.panels for inner in panel.boxes):
        _mark_as_fused(inner)


def _deferred_function(node: Node) -> Function | None:
    function = constant_of(node.input(0)) if node.kind == "prim::CallFunction" else None
    return function if isinstance(function, Deferred) else None


def _unchecked(value: Value) -> Value:
    """A type check hands each tensor on under a new name."""
    is_checked = value.node.kind == "prim::TypeCheck" and isinstance(value.type, TensorType)
    return value.node.input(value.offset) if is_checked else value


def _input_texts(node: Node) -> list[str]:
    texts, schema = _texts(node.inputs), node.maybe_schema
    if schema is None or len(schema.arguments) != len(texts):
        return texts
    return [f"{each.name} = {text}" for each, text in zip(schema.arguments, texts, strict=True)]


def _texts(values: Sequence[Value]) -> list[str]:
    return [valid_text(_value_text(value)) for value in values]


def _value_text(value: Value) -> str:
    if value.node.kind != "prim::Constant":
        return f"{_path_of(value)}: {_type_text(value.type)}"
    held = constant_of(value)
    if isinstance(held, np.ndarray):
        return f"constant {held.dtype}{list(held.shape)}"
    is_literal = isinstance(held, int | float | complex | str | list | tuple | None)
    return reprlib.repr(held) if is_literal else f"constant {value.type.annotation}"


def _path_of(value: Value) -> str:
    node = value.node
    is_attribute = node.kind == "prim::GetAttr"
    return f"{_path_of(node.input())}.{node.s('name')}" if is_attribute else str(value)


def _type_text(type_: Type) -> str:
    if not isinstance(type_, TensorType) or type_.dtype is None or type_.sizes is None:
        return type_.annotation
    return f"{type_.dtype}[{', '.join('*' if size is None else str(size) for size in type_.sizes)}]"
