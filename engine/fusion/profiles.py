"""Observes the values that a graph's tensor work depends on, over its first runs."""

import threading
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from ..ir import Block, Graph, Node, ProfileIValueOp, ProfileOp, Value, is_constant
from ..ir import types as script
from ..ir.extract import free_values
from ..ir.objects import Device
from ..ir.profile_node import CallbackNode
from ..ir.types import TENSOR, TensorType
from ..prims.computation import Layout
from .guards import same_value

_PLAIN = (type(None), bool, int, float, str, Device)
_LONGEST_LIST, _LONGEST_SAMPLE = 64, 4096


@dataclass(frozen=True)
class Profile:
    """What all the values seen at one place had in common."""

    tensor: TensorType | None = None  # set if every one was a tensor
    value: Any = None  # else the latest
    is_stable: bool = False  # every one was `value`
    layout: Layout | None = None  # of every tensor
    items: tuple["Profile", ...] | None = None  # set if all were lists of so many tensors
    # Under a loop's `loop_key`, a sample of each of its `loop_inputs`. `value` counts its trips.
    loop_inputs: tuple[Any, ...] | None = None


Profiles = dict[tuple[Value, Block], Profile]  # by the block that uses the value


class Profiler:
    """Puts profile nodes into `graph`, which then is the profiling plan."""

    def __init__(self, graph: Graph, runs: int) -> None:
        self._graph = graph
        self._remaining_runs = runs
        self._lock = threading.Lock()
        if has_tensor_work(graph.block):
            loops = [x for x in graph.find_all("prim::Loop") if has_tensor_work(x.blocks[0])]
            inputs = list(map(loop_inputs, loops))
            self._observe(graph.block)
            for loop, values in zip(loops, inputs, strict=True):
                _LoopRecorder().attach(loop, values)
        graph.append_node(ProfileOp(graph, _Recorder(self._count_run)))

    @property
    def is_done(self) -> bool:
        return self._remaining_runs <= 0

    def results(self) -> tuple[Graph, Profiles]:
        """A copy of the graph without the profile nodes, and what they saw."""
        with self._lock:
            graph = self._graph.copy()
        profiles: Profiles = {}
        for node in graph.walk():
            if isinstance(node, CallbackNode) and isinstance(node.callback, _LoopRecorder):
                node.callback.report(node, profiles)
                node.destroy()
            elif isinstance(node, CallbackNode) and isinstance(node.callback, _Recorder):
                if node.inputs:
                    node.output().replace_all_uses_with(node.input())
                    if node.callback.profile is not None and node.owning_block:
                        profiles[node.input(), node.owning_block] = node.callback.profile
                node.destroy()
        return graph, profiles

    def _observe(self, block: Block) -> None:
        """One node for each value that the block uses, before its first use there.

        A list is seen at its last use, by when it has been filled.
        """
        observed: dict[Value, Value] = {}
        nodes = [*block.nodes, block.return_node]
        last_users = {value: node for node in nodes for value in node.inputs}
        for node in nodes:
            for offset, value in enumerate(node.inputs):
                is_due = last_users[value] is node or not isinstance(value.type, script.ListType)
                if is_due and value not in observed and _matters(value):
                    observed[value] = self._insert_recorder(value, node).output()
                if value in observed:
                    node.replace_input(offset, observed[value])
            for inner in node.blocks:
                if node.kind == "prim::If" or has_tensor_work(inner):
                    self._observe(inner)

    def _insert_recorder(self, value: Value, user: Node) -> Node:
        may_be_tensor = TENSOR in script.members_of(value.type)
        node = (ProfileOp if may_be_tensor else ProfileIValueOp)(self._graph)
        node.add_input(value)
        node.add_output().type = value.type
        node.callback = recorder = _Recorder(lambda seen: self._record(node, recorder, seen))
        return node.insert_before(user)

    def _record(self, node: Node, recorder: "_Recorder", seen: Any) -> None:
        if self.is_done or recorder.is_nothing_new(seen):
            return
        with self._lock:
            recorder.profile = profile = _merged(recorder.profile, seen)
            if node.kind == ProfileOp.KIND:
                node.ty_("profiled_type", profile.tensor or TENSOR)
                if seen is None:
                    node.i_("seen_none", 1)

    def _count_run(self) -> None:
        with self._lock:
            self._remaining_runs -= 1


class _Recorder:
    """The callback of the executor's own profile nodes, as opposed to a user's."""

    def __init__(self, record: Callable[..., None]) -> None:
        self.profile: Profile | None = None
        self._record = record
        self._last_layout: Any = None

    def is_nothing_new(self, seen: Any) -> bool:
        """A cheap test that spares a long loop most of the cost of being profiled."""
        if type(seen) is not np.ndarray:
            known = self.profile
            has_varied = known is not None and not known.is_stable and known.items is None
            return has_varied and type(seen) in (int, list)
        previous, self._last_layout = self._last_layout, (seen.dtype, seen.shape, seen.strides)
        return bool(previous == self._last_layout)

    def __call__(self, stack: list[Any]) -> None:
        stack.pop()
        self._record(*stack)


class _LoopRecorder:
    """It samples what a loop begins with, the first time, and counts the trips."""

    def __init__(self) -> None:
        self._samples: tuple[Any, ...] | None = None
        self._entries = self._trips = 0

    def attach(self, loop: Node, inputs: list[Value]) -> None:
        entry, trip = (ProfileIValueOp(loop.owning_graph, self) for _ in range(2))
        for value in (loop.input(0), *inputs):
            entry.add_input(value)
        entry.insert_before(loop)
        loop.blocks[0].prepend_node(trip)

    def __call__(self, stack: list[Any]) -> None:
        if len(stack) == 1:
            self._trips += 1
        else:
            self._entries += 1
            self._samples = self._samples or tuple(map(_sample, stack[1:-1]))
        stack.clear()

    def report(self, node: Node, profiles: Profiles) -> None:
        if node.inputs and node.next and self._entries:
            trips = self._trips // self._entries
            profiles[loop_key(node.next)] = Profile(value=trips, loop_inputs=self._samples)


def loop_key(loop: Node) -> tuple[Value, Block]:
    return loop.blocks[0].inputs[0], loop.owning_block or loop.owning_graph.block


def loop_inputs(loop: Node) -> list[Value]:
    """All that it uses from outside, with the items of the literals among that."""
    found = free_values([loop])
    for value in found:
        if value.node.kind in ("prim::ListConstruct", "prim::TupleConstruct"):
            found += value.node.inputs
    return list(dict.fromkeys(found))


def _sample(seen: Any) -> Any:
    """A profile, or a list or tuple of samples."""
    if not isinstance(seen, list | tuple):
        return _merged(None, seen)
    kind = list if isinstance(seen, list) else tuple
    return kind(map(_sample, seen)) if len(seen) <= _LONGEST_SAMPLE else Profile()


def _merged(known: Profile | None, seen: Any) -> Profile:
    # A subclass is a quantized or nested tensor, which no backend takes.
    if type(seen) is np.ndarray:
        type_ = TensorType.of(seen)
        if known is None:
            return Profile(type_, layout=Layout.of(seen))
        layout = known.layout if known.layout == Layout.of(seen) else None
        return Profile(known.tensor and known.tensor.merge(type_), layout=layout)
    if isinstance(seen, list) and 0 < len(seen) <= _LONGEST_LIST and type(seen[0]) is np.ndarray:
        before = (known.items or ()) if known else [None] * len(seen)
        is_alike = len(before) == len(seen)
        return Profile(items=tuple(map(_merged, before, seen)) if is_alike else None)
    if not _is_plain(seen):
        return Profile()
    is_stable = known is None or (known.is_stable and same_value(seen, known.value))
    return Profile(None, list(seen) if isinstance(seen, list) else seen, is_stable)


def _is_plain(value: Any) -> bool:
    if isinstance(value, list):
        return len(value) <= _LONGEST_LIST and all(isinstance(item, _PLAIN) for item in value)
    return isinstance(value, _PLAIN)


def _matters(value: Value) -> bool:
    if is_constant(value):
        return False
    if isinstance(type_ := value.type, script.ListType):
        return type_.element in (script.INT, script.FLOAT, script.BOOL, TENSOR)
    if isinstance(type_, script.OptionalType | script.UnionType):
        return True
    return isinstance(type_, TensorType | script.SimpleType) and type_ is not script.ANY


def has_tensor_work(block: Block) -> bool:
    operators = (node for node in block.walk() if not node.kind.startswith("prim::"))
    return any(isinstance(value.type, TensorType) for node in operators for value in node.outputs)
