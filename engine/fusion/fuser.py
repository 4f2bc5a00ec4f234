"""Puts each worthwhile region of a profiled graph behind a guard, with a fallback beside it."""

import warnings
from collections.abc import Mapping
from dataclasses import dataclass
from time import monotonic

from ..backends.protocol import Backend
from ..ir import Block, Function, Graph, Node, Value
from ..ir.extract import Extract, extract
from ..ir.refusal import Refusal, require
from ..ir.types import INT, Sizes, TensorType, unshaped
from ..limits import get_limits
from ..passes.alias import AliasAnalysis
from ..passes.dead_code import eliminate_dead_code
from .group_node import FusionGroup
from .groups import Group, compile_region
from .guards import GuardCounter, insert_guarded_if
from .inputs import Source
from .profiles import Profiles, has_tensor_work
from .regions import Region, Stage, Survey, find_regions
from .residency import keep_results_on_device
from .tracer import FusionWarning


class Deferred(Function):
    """Nodes that get an executor of their own, which specialises on the calls that reach them."""

    depth: int  # how many specialisations it has left
    earlier_sizes: Mapping[int, Sizes]


@dataclass(frozen=True)
class Unfused:
    operator: str
    location: str
    reason: str


def fuse(graph: Graph, profiles: Profiles, backend: Backend | None, stage: Stage) -> list[Unfused]:
    """Rewrite `graph`, and say why each tensor operator that stays on NumPy does."""
    if backend is None or not profiles:
        return []
    fuser = _Fuser(graph, Survey(profiles, AliasAnalysis(graph), stage, backend))
    fuser.plan(graph.block)
    fuser.rewrite()
    eliminate_dead_code(graph)
    keep_results_on_device(graph)
    return list(fuser.unfused)


class _Fuser:
    """It plans everything before it edits, because edits outdate the alias analysis."""

    def __init__(self, graph: Graph, survey: Survey) -> None:
        self.unfused: dict[Unfused, None] = {}
        self._graph, self._survey, self._depth = graph, survey, survey.stage.depth
        self._deadline = monotonic() + get_limits().fusion_seconds
        self._blocks_run = {block for _, block in survey.profiles}
        self._regions: list[tuple[Region, Group, Extract]] = []
        self._blocks_not_run: list[tuple[Block, Extract]] = []
        self._replacements: dict[Value, Value] = {}

    def plan(self, block: Block) -> None:
        for found in find_regions(block, self._survey):
            if isinstance(found, Region):
                self._plan_region(found)
                continue
            node, reason = found
            self._note(node, reason)
            for inner in filter(has_tensor_work, node.blocks):
                if inner in self._blocks_run:
                    self.plan(inner)
                elif not any(map(self._survey.aliases.layout_matters, inner.outputs)):
                    body = extract(list(inner.nodes), inner.outputs, self._survey.is_rebuilt)
                    self._blocks_not_run.append((inner, body))

    def _plan_region(self, region: Region) -> None:
        try:
            require(monotonic() < self._deadline, "compiling has passed the limit fusion_seconds")
            group = compile_region(region)
        except Exception as error:
            reason = str(error)
            if not isinstance(error, Refusal):
                reason = f"{self._survey.backend.name} could not compile its group: {error!r}"
                warnings.warn(reason, FusionWarning, stacklevel=1)
            for node in region.nodes:
                self._note(node, reason)
        else:
            fallback = extract(list(region.nodes), region.outputs, self._survey.is_rebuilt)
            self._regions.append((region, group, fallback))

    def _note(self, node: Node, reason: str) -> None:
        makes_tensor = any(isinstance(value.type, TensorType) for value in node.outputs)
        if (makes_tensor and node.maybe_operator) or any(map(has_tensor_work, node.blocks)):
            self.unfused[Unfused(node.kind, str(node.source_range), reason)] = None

    def rewrite(self) -> None:
        # A stateful model's first call tends to differ from all later ones, so it costs no depth.
        is_stateful = bool(self._graph.find_all("prim::SetAttr"))
        fallback_depth = self._depth if is_stateful else self._depth - 1
        for region, group, fallback in self._regions:
            self._guard(region, group, fallback, fallback_depth)
        for block, body in self._blocks_not_run:
            nodes = list(block.nodes)
            block.return_node.remove_all_inputs()
            self._call_in(block, body, self._depth, {})
            for node in reversed(nodes):
                node.destroy()

    def _current(self, value: Value) -> Value:
        return self._replacements.get(value, value)

    def _guard(self, region: Region, group: Group, fallback: Extract, depth: int) -> None:
        graph, assumed = self._graph, region.inputs.assumptions
        with graph.inserting_at(next(reversed(region.nodes))):
            branch, checked = insert_guarded_if(graph, assumed.mapped(self._current))
        with graph.inserting_at(branch.blocks[0]):
            inputs = {
                Source(v): checked.get(self._current(v), self._current(v)) for v in fallback.inputs
            }
            node = self._insert_group(group, inputs, fallback.graph.copy(), GuardCounter.of(branch))
        node.copy_metadata(next(iter(region.nodes)))
        for value in region.outputs:
            branch.blocks[0].register_output(node.add_output().copy_metadata(value))
        types = {place: assumed.types.get(value) for place, value in enumerate(fallback.inputs)}
        sizes = {place: t.sizes for place, t in types.items() if t and t.sizes is not None}
        self._call_in(branch.blocks[1], fallback, depth, sizes)
        for value in region.outputs:
            self._replacements[value] = branch.add_output().copy_metadata(value)
            value.replace_all_uses_with(self._replacements[value])
        for node in reversed(region.nodes):
            node.destroy()

    def _insert_group(
        self, group: Group, inputs: dict[Source, Value], unfused: Graph, counter: GuardCounter
    ) -> Node:
        graph = self._graph
        for value in dict.fromkeys(s.value for s in group.sources if s.item is not None):
            items = [source for source in group.sources if source.value is value]
            unpack = graph.insert_typed(
                "prim::ListUnpack", [inputs[Source(value)]], [INT] * len(items)
            )
            inputs.update(zip(items, unpack.outputs, strict=True))
        node = graph.insert_node(
            FusionGroup(graph, group.compiled, group.assembly, counter, group.summary)
        )
        for value in inputs.values():
            node.add_input(value)
        while len(unfused.inputs) < len(inputs):
            unfused.add_input("", INT)
        positions = {source: position for position, source in enumerate(inputs)}
        node.is_("taken", [positions[source] for source in group.sources])
        node.i_("pauses", int(group.may_pause))
        return node.s_("backend", self._survey.backend.name).g_("Subgraph", unfused)

    def _call_in(self, block: Block, body: Extract, depth: int, sizes: Mapping[int, Sizes]) -> None:
        """Make `block` end by calling `body` and giving its results."""
        graph, types = self._graph, [unshaped(value.type) for value in body.outputs]
        if len(types) != 1:
            results = body.graph.insert_tuple(body.graph.outputs)
            body.graph.return_node.remove_all_inputs()
            body.graph.register_output(results)
        function = Deferred.of_graph("fallback_function", body.graph)
        function.depth, function.earlier_sizes = depth, sizes
        with graph.inserting_at(block):
            inputs = [graph.insert_constant(function), *map(self._current, body.inputs)]
            call = graph.insert_typed("prim::CallFunction", inputs, [body.graph.outputs[0].type])
            if len(types) != 1:
                call = graph.insert_typed("prim::TupleUnpack", call.outputs, types)
        for value in call.outputs:
            block.register_output(value)
