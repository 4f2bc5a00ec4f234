"""The one alias analysis that every pass and the fuser share."""

from collections import defaultdict
from collections.abc import Callable, Container, Iterable
from functools import cached_property

from ..ir import Graph, Node, Value, constant_of
from ..ir.types import TensorType
from . import effects
from .footprint import Footprint
from .value_flow import OUTSIDE, Place, ValueFlow, is_mutable


class AliasAnalysis:
    """Facts that hold over a whole run of a graph, found in linear time.

    A container counts as one with its items. Arguments of the graph may alias one another.
    Answers stay safe while a pass replaces values with equal ones; of a value made since, the
    worst is assumed until `inherit` introduces it.
    """

    is_mutable = staticmethod(is_mutable)
    is_pure = staticmethod(effects.is_pure)
    writes = staticmethod(effects.writes)

    def __init__(self, graph: Graph, ignored_writers: Container[Node] = ()) -> None:
        self._flow = flow = ValueFlow(graph, ignored_writers)
        self._sources: dict[Place, list[Place]] = defaultdict(list)
        self._targets: dict[Place, list[Place]] = defaultdict(list)
        for source, target in flow.edges:
            self._sources[flow.find(target)].append(flow.find(source))
            self._targets[flow.find(source)].append(flow.find(target))
        self._edited = self._find_edited()
        self._written = self._find_written()
        self._stored = self._origins([OUTSIDE])
        self._escaping = self._origins([OUTSIDE, *graph.inputs, *graph.outputs])

    def may_alias(self, a: Value, b: Value) -> bool:
        if not (is_mutable(a.type) and is_mutable(b.type)):
            return False
        if not (self._flow.knows(a) and self._flow.knows(b)):
            return True
        return not self._origins([a]).isdisjoint(self._origins([b]))

    def is_written(self, value: Value) -> bool:
        """Whether anything may change it in place, under any name and at any time."""
        return self._is_among(self._written, value)

    def is_edited(self, container: Value) -> bool:
        """Whether it may gain, lose or swap items. A write to a tensor in it does not count."""
        return self._is_among(self._edited, container)

    def may_be_reshaped(self, value: Value) -> bool:
        """Whether a write may change its sizes, and not just its elements."""
        return self._flow.may_reshape and self.is_written(value)

    def escapes(self, value: Value) -> bool:
        """Whether the caller may get hold of it or of a view: it is passed, returned or stored."""
        return self._is_among(self._escaping, value)

    def is_stored(self, value: Value) -> bool:
        """Whether it may be left in an argument, such as the module, or handed to a call."""
        return self._is_among(self._stored, value)

    def needs_own_memory(self, value: Value) -> bool:
        """Whether a model or its caller could tell if an equal value were shared in its place."""
        return self.is_written(value) or self.escapes(value)

    def layout_matters(self, value: Value) -> bool:
        """Whether its strides can change an answer, as when they decide if `reshape` copies."""
        return bool(self._layout_inputs) and self._is_among(self._layout_inputs, value)

    def inherit(self, new: Value, old: Value) -> None:
        """Let a value that a pass has just made take over the facts of the one it replaces."""
        if not self._flow.knows(new) and self._flow.knows(old):
            self._flow.merge(new, old)

    def _is_among(self, places: set[Place], value: Value) -> bool:
        if not self._flow.knows(value):
            return is_mutable(value.type)
        return self._flow.find(value) in places

    def _origins(self, places: Iterable[Place]) -> set[Place]:
        return _reachable(map(self._flow.find, places), self._sources.__getitem__)

    def _find_edited(self) -> set[Place]:
        containers = set(map(self._flow.find, self._flow.written_containers))
        return containers.union(self._constants_overlapping(containers))

    def _find_written(self) -> set[Place]:
        flow = self._flow
        memory = self._origins(flow.written_tensors)
        memory.update(self._constants_overlapping(memory))
        return self._edited | _reachable(memory, self._targets.__getitem__)

    def _constants_overlapping(self, places: set[Place]) -> list[Place]:
        """Two constants may be one list, or views of one storage."""
        find, constants = self._flow.find, self._flow.constants
        held = [constant_of(value) for value in constants if find(value) in places]
        if not held:
            return []
        footprint = Footprint(held)
        return [find(value) for value in constants if footprint.overlaps(constant_of(value))]

    @cached_property
    def _layout_inputs(self) -> set[Place]:
        readers = filter(self._reveals_layout, self._flow.layout_readers)
        seeds = [self._flow.find(value) for node in readers for value in node.inputs]
        return _reachable(seeds, self._layout_sources)

    def _reveals_layout(self, node: Node) -> bool:
        if node.kind.startswith("aten::as_strided") or effects.runs_unknown_code(node):
            return True
        return any(
            not isinstance(value.type, TensorType) or self.is_written(value)
            for value in node.outputs
        )

    def _layout_sources(self, place: Place) -> list[Place]:
        """A fresh result takes its layout from the operands, too."""
        operands = place.node.inputs if place is not None else ()
        return [*self._sources[place], *map(self._flow.find, filter(self._flow.knows, operands))]


def _reachable(seeds: Iterable[Place], neighbours: Callable[[Place], list[Place]]) -> set[Place]:
    reached = set(seeds)
    pending = list(reached)
    while pending:
        for place in neighbours(pending.pop()):
            if place not in reached:
                reached.add(place)
                pending.append(place)
    return reached
