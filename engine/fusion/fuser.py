"""Puts each worthwhile region of a profiled graph behind a guard, with a fallback beside it."""

from collections.abc import Sequence
from dataclasses import dataclass
from time import monotonic

from ..backends.protocol import Backend
from ..ir import Block, Function, Graph, Node, Value
from ..ir.extract import Extract, extract
from ..ir.types import TensorType, unshaped
from ..limits import get_limits
from ..passes.alias import AliasAnalysis
from ..passes.dead_code import eliminate_dead_code
from .guards import insert_guarded_if
from .profiles import Profiles, has_tensor_work
from .regions import Region, Survey, find_regions
from .residency import keep_results_on_device
from .selection import fuse_region


class Deferred(Function):
    """Nodes that get an executor of their own, which specialises on the calls that reach them."""

    depth: int  # how many specialisations it has left


@dataclass(frozen=True)
class Unfused:
    operator: str
    location: str
    reason: str


def fuse(
    graph: Graph,
    profiles: Profiles,
    backends: Sequence[Backend],
    is_dynamic: bool,
    depth: int,
) -> list[Unfused]:
    """Rewrite `graph`, and say why each tensor operator that stays on NumPy does."""
    if not backends or not profiles:
        return []

    def admits(node: Node) -> bool:
        is_lowered = any(backend.lowers(node.kind) for backend in backends)
        return is_lowered or node.operator.decomposition is not None

    survey = Survey(profiles, AliasAnalysis(graph), is_dynamic, admits)
    fuser = _Fuser(graph, survey, backends, depth)
    fuser.plan(graph.block)
    fuser.rewrite()
    eliminate_dead_code(graph)
    keep_results_on_device(graph)
    return list(fuser.unfused)


class _Fuser:
    """It plans everything before it edits, because edits outdate the alias analysis."""

    def __init__(
        self, graph: Graph, survey: Survey, backends: Sequence[Backend], depth: int
    ) -> None:
        self.unfused: dict[Unfused, None] = {}
        self._graph, self._survey, self._backends = graph, survey, backends
        self._depth = depth
        self._deadline = monotonic() + get_limits().fusion_seconds
        self._blocks_run = {block for _, block in survey.profiles}
        self._regions: list[tuple[Region, Graph, Extract]] = []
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
        if monotonic() > self._deadline:
            for node in region.nodes:
                self._note(node, "compiling the plan has passed the limit fusion_seconds")
            return
        fused = fuse_region(region, self._backends, self._survey.sampler)
        for node, reason in fused.refusals.items():
            self._note(node, reason)
        if fused.graph is not None:
            fallback = extract(region.nodes, region.outputs, self._survey.is_rebuilt)
            self._regions.append((region, fused.graph, fallback))

    def _note(self, node: Node, reason: str) -> None:
        makes_tensor = any(isinstance(value.type, TensorType) for value in node.outputs)
        if (makes_tensor and node.maybe_operator) or any(map(has_tensor_work, node.blocks)):
            self.unfused[Unfused(node.kind, str(node.source_range), reason)] = None

    def rewrite(self) -> None:
        # A stateful model's first call tends to differ from all later ones, so it costs no depth.
        is_stateful = bool(self._graph.find_all("prim::SetAttr"))
        fallback_depth = self._depth if is_stateful else self._depth - 1
        for region, specialised, fallback in self._regions:
            self._guard(region, specialised, fallback, fallback_depth)
        for block, body in self._blocks_not_run:
            nodes = list(block.nodes)
            block.return_node.remove_all_inputs()
            self._call_in(block, body, self._depth)
            for node in reversed(nodes):
                node.destroy()

    def _current(self, value: Value) -> Value:
        return self._replacements.get(value, value)

    def _guard(self, region: Region, specialised: Graph, fallback: Extract, depth: int) -> None:
        graph = self._graph
        with graph.inserting_at(region.nodes[-1]):
            branch, checked = insert_guarded_if(graph, region.assumptions.mapped(self._current))
        with graph.inserting_at(branch.blocks[0]):
            inputs = [checked.get(value, value) for value in map(self._current, region.inputs)]
            for value in graph.insert_graph(specialised, inputs):
                branch.blocks[0].register_output(value)
        self._call_in(branch.blocks[1], fallback, depth)
        for value in region.outputs:
            self._replacements[value] = branch.add_output().copy_metadata(value)
            value.replace_all_uses_with(self._replacements[value])
        for node in reversed(region.nodes):
            node.destroy()

    def _call_in(self, block: Block, body: Extract, depth: int) -> None:
        """Make `block` end by calling `body` and giving its results."""
        graph, types = self._graph, [unshaped(value.type) for value in body.outputs]
        if len(types) != 1:
            results = body.graph.insert_tuple(body.graph.outputs)
            body.graph.return_node.remove_all_inputs()
            body.graph.register_output(results)
        function = Deferred.of_graph("fallback_function", body.graph)
        function.depth = depth
        with graph.inserting_at(block):
            inputs = [graph.insert_constant(function), *map(self._current, body.inputs)]
            call = graph.insert_typed("prim::CallFunction", inputs, [body.graph.outputs[0].type])
            if len(types) != 1:
                call = graph.insert_typed("prim::TupleUnpack", call.outputs, types)
        for value in call.outputs:
            block.register_output(value)
