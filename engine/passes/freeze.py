"""Freezing: finds the attributes of a module that are state, so that the rest can be constants."""

from collections import deque
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from functools import partial
from typing import Any, NamedTuple

from ..ir import Function, Graph, Node, constant_of
from ..ir.objects import ScriptObject
from ..ir.types import ClassType, InterfaceType, Type, members_of
from ..limits import LoadClock
from .alias import AliasAnalysis
from .attribute_folding import Attribute, fold_attributes
from .constant_propagation import propagate_constants
from .dead_code import eliminate_dead_code
from .editing import graphs_in
from .fixed_point import Pass, run_to_fixed_point
from .footprint import Footprint, parts_of
from .inline import check_inlined_sizes, inline_calls
from .local_objects import dissolve_local_objects
from .loop_unrolling import unroll_loops
from .lower_tuples import lower_tuples
from .peephole import simplify_locally
from .value_flow import is_mutable

_METHOD_OF = {"prim::Enter": "__enter__", "prim::Exit": "__exit__"}
_BRANCH_PRUNING = (propagate_constants, eliminate_dead_code)
_PRUNING_EFFORTS: tuple[tuple[Pass, ...], ...] = (
    (),
    _BRANCH_PRUNING,
    (*_BRANCH_PRUNING, simplify_locally, lower_tuples, unroll_loops, dissolve_local_objects),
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

    def include(self, other: "_Usage") -> None:
        self.accessed |= other.accessed
        self.changed |= other.changed
        self.returned |= other.returned
        self.changed_values += other.changed_values
        self.returned_values += other.returned_values


class Verdict(NamedTuple):
    """All that the search finds."""

    mutable: set[Attribute]
    exposed: set[Attribute]
    accessed: dict[str, set[Attribute]]  # by each method


class FrozenModule:
    """What the given methods of `root` can change.

    `mutable` holds the state: attributes that are assigned or written in place, and those that
    share memory with them. `exposed` holds those that a caller may be handed, and so could write.

    The search starts by taking everything for constant, which removes code under `if
    self.training`, and repeats with what the remaining code changes until that stops growing.
    """

    def __init__(
        self,
        root: ScriptObject,
        functions: Iterable[Function],
        unfrozen: Iterable[Attribute] = (),
        known: Verdict | None = None,
    ) -> None:
        self.root = root
        self.mutable = set(unfrozen)
        self._clock = LoadClock()
        self._objects = [part for part in parts_of(root) if isinstance(part, ScriptObject)]
        self._values: dict[Attribute, list[Any]] = {}
        for instance in self._objects:
            for name, held in instance.attributes.items():
                self._values.setdefault((instance.type, name), []).append(held)
        self.verdict = known or self._search(list(functions))
        self.mutable, self.exposed, self._accessed = self.verdict

    def touches_state(self, function: Function) -> bool:
        """Whether the method reads or changes a mutable attribute."""
        if (name := function.qualified_name) not in self._accessed:
            self._accessed[name] = self._usage_of(function).accessed
        return not self.mutable.isdisjoint(self._accessed[name])

    def fold_attributes(self, graph: Graph) -> bool:
        """The pass that turns every other attribute into a constant."""
        return fold_attributes(graph, self.root, self.mutable | self.exposed)

    def _search(self, functions: list[Function]) -> Verdict:
        usages = self._find_state(functions)
        accessed = {function.qualified_name: usage.accessed for function, usage in usages.items()}
        return Verdict(self.mutable, self._find_exposed(list(usages.values())), accessed)

    def _find_state(self, functions: list[Function]) -> dict[Function, _Usage]:
        """A small method such as `reset` goes first: it finds most of the state at little cost."""
        check_inlined_sizes(function.graph for function in functions)
        usages: dict[Function, _Usage] = {}
        functions.sort(key=lambda function: len(function.graph.find_all("prim::CallMethod")))
        pending = deque(functions)
        while pending:
            function = pending.popleft()
            usages[function] = usage = self._usage_of(function)
            state = self._with_sharers(self.mutable | usage.changed, usage.changed_values)
            if state != self.mutable:
                self.mutable = state
                pending += [done for done in usages if done not in pending]
        return usages

    def _find_exposed(self, usages: list[_Usage]) -> set[Attribute]:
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
        total = _Usage()
        entry: _Call = function, self.root
        pending, seen = [entry], {entry}
        while pending:
            call = pending.pop()
            with self._clock.step():
                usage, callees = self._examine(*call, is_entry=call is entry)
            total.include(usage)
            pending += callees - seen
            seen |= callees
        return total

    def _examine(
        self, function: Function, instance: ScriptObject | None, is_entry: bool
    ) -> tuple[_Usage, set[_Call]]:
        """Removes code that cannot run, but only while the method seems to change something new."""
        graph = function.graph.copy()
        fold = [partial(fold_attributes, root=instance, unfrozen=self.mutable)] if instance else []
        for pruning in _PRUNING_EFFORTS:
            run_to_fixed_point(graph, [inline_calls, *fold, *map(_in_forks_too, pruning)])
            nodes = [node for inner in graphs_in(graph) for node in inner.walk()]
            usage = _usage_in(nodes, AliasAnalysis(graph), is_entry)
            callees = {callee for node in nodes for callee in self._possible_calls(node)}
            if not callees and not self._is_news(usage):
                break
        return usage, callees

    def _is_news(self, usage: _Usage) -> bool:
        named = (usage.changed | usage.returned) & self._values.keys()
        return bool(named - self.mutable or usage.changed_values or usage.returned_values)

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


def _in_forks_too(run_pass: Pass) -> Pass:
    return lambda graph: any(list(map(run_pass, graphs_in(graph))))


def _usage_in(nodes: list[Node], alias: AliasAnalysis, is_entry: bool) -> _Usage:
    """Whatever a method other than the entry returns, its caller may go on to write."""
    usage = _Usage()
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
    return usage


def _attribute_of(node: Node) -> Attribute | None:
    if node.kind not in ("prim::GetAttr", "prim::SetAttr"):
        return None
    owner = node.input(0).type
    return (owner, node.s("name")) if isinstance(owner, ClassType) else None


def _is_object(type_: Type) -> bool:
    return any(isinstance(member, ClassType | InterfaceType) for member in members_of(type_))
