"""Freezing: finds the attributes of a module that are state, so that the rest can be constants."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from functools import partial
from typing import Any

from ..ir import Function, Graph, Node, constant_of
from ..ir.objects import ScriptObject
from ..ir.types import ClassType, InterfaceType, Type, members_of
from .alias import AliasAnalysis
from .attribute_folding import Attribute, fold_attributes
from .constant_propagation import propagate_constants
from .dead_code import eliminate_dead_code
from .editing import graphs_in
from .fixed_point import run_to_fixed_point
from .footprint import Footprint, parts_of
from .inline import inline_calls
from .local_objects import dissolve_local_objects
from .loop_unrolling import unroll_loops
from .lower_tuples import lower_tuples
from .peephole import simplify_locally
from .value_flow import is_mutable

_METHOD_OF = {"prim::Enter": "__enter__", "prim::Exit": "__exit__"}
_PRUNING = (
    propagate_constants,
    eliminate_dead_code,
    simplify_locally,
    lower_tuples,
    unroll_loops,
    dissolve_local_objects,
)

# A method, and the instance that it runs on if that is known.
_Call = tuple[Function, ScriptObject | None]


@dataclass
class _Usage:
    """What one method, with all that it calls, does with attributes and with their values."""

    accessed: set[Attribute] = field(default_factory=set)
    changed: set[Attribute] = field(default_factory=set)
    returned: set[Attribute] = field(default_factory=set)
    changed_values: list[Any] = field(default_factory=list)
    returned_values: list[Any] = field(default_factory=list)


class FrozenModule:
    """What the given methods of `root` can change.

    `mutable` holds the state: attributes that are assigned or written in place, and those that
    share memory with them. `exposed` holds those that a caller may be handed, and so could write.

    The search starts by taking everything for constant, which removes code under `if
    self.training`, and repeats with what the remaining code changes until that stops growing.
    """

    def __init__(self, root: ScriptObject, functions: Iterable[Function]) -> None:
        self.root = root
        self.mutable: set[Attribute] = set()
        self._objects = [part for part in parts_of(root) if isinstance(part, ScriptObject)]
        self._values: dict[Attribute, list[Any]] = {}
        for instance in self._objects:
            for name, held in instance.attributes.items():
                self._values.setdefault((instance.type, name), []).append(held)
        self._usages = self._find_state(list(functions))
        self.exposed = self._find_exposed()

    def touches_state(self, function: Function) -> bool:
        """Whether the method reads or changes a mutable attribute."""
        if function not in self._usages:
            self._usages[function] = self._usage_of(function)
        return not self.mutable.isdisjoint(self._usages[function].accessed)

    def fold_attributes(self, graph: Graph) -> bool:
        """The pass that turns every other attribute into a constant."""
        return fold_attributes(graph, self.root, self.mutable | self.exposed)

    def _find_state(self, functions: list[Function]) -> dict[Function, _Usage]:
        while True:
            usages = {function: self._usage_of(function) for function in functions}
            named = self.mutable.union(*(usage.changed for usage in usages.values()))
            values = [held for usage in usages.values() for held in usage.changed_values]
            state = self._with_sharers(named, values)
            if state == self.mutable:
                return usages
            self.mutable = state

    def _find_exposed(self) -> set[Attribute]:
        usages = self._usages.values()
        named = {attribute for usage in usages for attribute in usage.returned}
        values = [held for usage in usages for held in usage.returned_values]
        return self._with_sharers(named, values) - self.mutable

    def _with_sharers(self, named: set[Attribute], values: list[Any]) -> set[Attribute]:
        """The named attributes, and all that share memory with them or with `values`."""
        found = named & self._values.keys()
        if not found and not values:
            return found
        footprint = Footprint([*values, *(self._values[attribute] for attribute in found)])
        return found | {key for key, held in self._values.items() if footprint.overlaps(held)}

    def _usage_of(self, function: Function) -> _Usage:
        usage = _Usage()
        entry: _Call = function, self.root
        pending, seen = [entry], {entry}
        while pending:
            call = pending.pop()
            graph = self._simplified(*call)
            nodes = [node for inner in graphs_in(graph) for node in inner.walk()]
            _record(nodes, AliasAnalysis(graph), usage, is_entry=call is entry)
            callees = {callee for node in nodes for callee in self._possible_calls(node)} - seen
            seen |= callees
            pending += callees
        return usage

    def _simplified(self, function: Function, instance: ScriptObject | None) -> Graph:
        """The method's graph, without the code that cannot run."""
        graph = function.graph.copy()
        fold = [partial(fold_attributes, root=instance, unfrozen=self.mutable)] if instance else []
        run_to_fixed_point(graph, [inline_calls, *fold, _prune])
        return graph

    def _possible_calls(self, node: Node) -> Iterator[_Call]:
        """The methods that a call which could not be inlined may reach."""
        name = node.s("name") if node.kind == "prim::CallMethod" else _METHOD_OF.get(node.kind)
        if name is None:
            return
        receiver = node.input(0).type
        if isinstance(receiver, ClassType) and name in receiver.methods:
            yield receiver.methods[name], None
        elif isinstance(receiver, InterfaceType):
            for instance in self._objects:
                if name in instance.type.methods and instance.type.is_subtype_of(receiver):
                    yield instance.type.methods[name], instance


def _prune(graph: Graph) -> bool:
    changes = [run_pass(inner) for inner in graphs_in(graph) for run_pass in _PRUNING]
    return any(changes)


def _record(nodes: list[Node], alias: AliasAnalysis, usage: _Usage, is_entry: bool) -> None:
    """Whatever a method other than the entry returns, its caller may go on to write."""
    for node in nodes:
        attribute = _attribute_of(node)
        if attribute is not None:
            usage.accessed.add(attribute)
            if node.kind == "prim::SetAttr":
                usage.changed.add(attribute)
        if node.kind not in ("prim::GetAttr", "prim::Constant"):
            continue
        value = node.output()
        if not is_mutable(value.type) or (attribute and _is_object(value.type)):
            continue  # the attributes of an object are judged one by one
        is_changed = alias.is_written(value) or alias.is_stored(value)
        if is_changed or (alias.escapes(value) and not is_entry):
            named, values = usage.changed, usage.changed_values
        elif alias.escapes(value):
            named, values = usage.returned, usage.returned_values
        else:
            continue
        if attribute is not None:
            named.add(attribute)
        else:
            values.append(constant_of(value))


def _attribute_of(node: Node) -> Attribute | None:
    if node.kind not in ("prim::GetAttr", "prim::SetAttr"):
        return None
    owner = node.input(0).type
    return (owner, node.s("name")) if isinstance(owner, ClassType) else None


def _is_object(type_: Type) -> bool:
    return any(isinstance(member, ClassType | InterfaceType) for member in members_of(type_))
