"""Puts each worthwhile region of a profiled graph behind a guard, with a fallback beside it."""

import warnings
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from time import monotonic

from ..backends.protocol import Backend, CompiledGroup, Script
from ..errors import FusionWarning
from ..ir import Block, Graph, Node, Value
from ..ir.extract import Extract, extract
from ..ir.refusal import Refusal, require
from ..ir.types import INT, Sizes, TensorType, holds_tensors, unshaped
from ..limits import get_limits
from ..passes.alias import AliasAnalysis
from ..passes.dead_code import eliminate_dead_code
from .containers import ContainerRegion
from .decoding import compile_decoding_loop
from .gradients import TapedRegion, find_taped_regions
from .group_node import FusionGroup
from .groups import Group, compile_region
from .guards import Assumptions, GuardCounter, insert_guarded_if
from .inputs import Source
from .profiles import Profiles, has_tensor_work
from .regions import Region, Survey, find_regions
from .residency import keep_results_on_device
from .scripts import ScriptFinder, summary_of
from .stages import Deferred, Path, Stage, Unfused


def fuse(graph: Graph, profiles: Profiles, backend: Backend | None, stage: Stage) -> list[Unfused]:
    """Rewrite `graph`, and say why each tensor operator that stays on NumPy does."""
    if backend is None or not (profiles or graph.find_all("prim::Loop")):
        return []
    fuser = _Fuser(graph, Survey(profiles, AliasAnalysis(graph), stage, backend))
    fuser.plan(graph.block)
    fuser.rewrite()
    eliminate_dead_code(graph)
    if not stage.is_taped:  # the tape knows tensors as arrays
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
        self._scripts: list[tuple[Script, CompiledGroup, Extract]] = []
        self._decoding_loops: list[tuple[Node, CompiledGroup, list[Value], Extract]] = []
        self._taken: set[Node] = set()  # by a group of either kind
        self._blocks_not_run: list[tuple[Block, Extract]] = []
        self._replacements: dict[Value, Value] = {}
        self._script_finder = ScriptFinder(survey, self._taken)

    def plan(self, block: Block) -> None:
        reasons: dict[Node, str] = {}
        survey = self._survey
        find = (
            find_taped_regions
            if survey.stage.is_taped
            else partial(find_regions, kind=ContainerRegion)
        )
        for found in find(block, survey):
            if isinstance(found, Region):
                refusal = self._attempt(partial(self._plan_region, found))
                reasons |= dict.fromkeys(found.nodes, refusal)
            else:
                reasons[found[0]] = found[1]
        for node in block.nodes:
            if node.kind == "prim::Loop" and node not in self._taken:
                reasons[node] = self._plan_loop(node)
        for node, reason in reasons.items():
            if node not in self._taken:
                self._note(node, reason)
                self._plan_inside(node)

    def _plan_inside(self, node: Node) -> None:
        for inner in node.blocks:
            if inner in self._blocks_run or not has_tensor_work(inner):
                self.plan(inner)
            elif not any(map(self._survey.aliases.layout_matters, inner.outputs)):
                body = extract(list(inner.nodes), inner.outputs, self._survey.is_rebuilt)
                self._blocks_not_run.append((inner, body))

    def _attempt(self, compile_group: Callable[[], None]) -> str:
        """The reason, if it fails."""
        try:
            require(monotonic() < self._deadline, "compiling has passed the limit fusion_seconds")
            compile_group()
        except Refusal as refusal:
            return str(refusal)
        except Exception as error:
            reason = f"{self._survey.backend.name} could not compile its group: {error!r}"
            warnings.warn(reason, FusionWarning, stacklevel=1)
            return reason
        return ""

    def _plan_region(self, region: Region) -> None:
        group = compile_region(region)
        fallback = extract(list(region.nodes), region.outputs, self._survey.is_rebuilt)
        self._regions.append((region, group, fallback))
        self._taken.update(region.nodes)

    def _plan_loop(self, loop: Node) -> str:
        """The reasons, if it fails. Script code has no vectors, so it comes first only for few."""
        forms = {"as script code": partial(self._plan_script, loop)}
        if has_tensor_work(loop.blocks[0]):
            decoder = {"as a decoding loop": partial(self._plan_decoding_loop, loop)}
            is_tiny = self._script_finder.has_tiny_tensors(loop)
            forms = forms | decoder if is_tiny else decoder | forms
        reasons = []
        for form, plan in forms.items():
            if not (reason := self._attempt(plan)):
                return ""
            reasons.append(f"{form}, {reason}")
        return "; ".join(reasons)

    def _plan_script(self, loop: Node) -> None:
        script, body = self._script_finder.around(loop)
        if self._survey.stage.is_taped:
            takes_tensors = any(holds_tensors(v.type) for v in (*script.inputs, *script.outputs))
            require(not takes_tensors, "the tape must see its work on tensors")
        self._scripts.append((script, self._survey.backend.compile_script(script), body))
        self._taken.update(script.nodes)

    def _plan_decoding_loop(self, loop: Node) -> None:
        require(not self._survey.stage.is_taped, "the tape must see its work on tensors")
        compiled, taken = compile_decoding_loop(loop, self._survey)
        body = extract([loop], loop.outputs, self._survey.is_rebuilt)
        self._decoding_loops.append((loop, compiled, taken, body))
        self._taken.add(loop)

    def _note(self, node: Node, reason: str) -> None:
        makes_tensor = any(isinstance(value.type, TensorType) for value in node.outputs)
        is_control_flow = node.kind == "prim::Loop" or any(map(has_tensor_work, node.blocks))
        if (makes_tensor and node.maybe_operator) or is_control_flow:
            self.unfused[Unfused(node.kind, str(node.source_range), reason)] = None

    def rewrite(self) -> None:
        # A stateful model's first call tends to differ from all later ones, so it costs no depth.
        is_fallback = bool(self._survey.stage.earlier_sizes)
        is_stateful = not is_fallback and bool(self._graph.find_all("prim::SetAttr"))
        fallback_depth = self._depth if is_stateful else self._depth - 1
        for region, group, fallback in self._regions:
            self._guard(region, group, fallback, fallback_depth)
        for script, compiled, body in self._scripts:
            self._replace_script(script, compiled, body)
        for loop, compiled, taken, body in self._decoding_loops:
            self._replace_decoding_loop(loop, compiled, taken, body, fallback_depth)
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
            given = group.assembly.given if group.assembly else ()
            values = [*fallback.inputs, *(source.value for source in group.sources), *given]
            inputs = {Source(v): checked.get(self._current(v), self._current(v)) for v in values}
            node = self._insert_group(group, inputs, fallback.graph.copy(), GuardCounter.of(branch))
        node.copy_metadata(next(iter(region.nodes)))
        is_closed = isinstance(region, TapedRegion) and region.is_closed
        if isinstance(region, TapedRegion) and isinstance(node, FusionGroup):
            node.taped = region.as_step()
        for value in region.outputs:
            branch.blocks[0].register_output(node.add_output().copy_metadata(value))
        sizes = region.inputs.sizes_by_path(fallback.inputs)
        self._call_in(branch.blocks[1], fallback, depth, sizes).starts_tape = is_closed
        for value in region.outputs:
            self._replacements[value] = branch.add_output().copy_metadata(value)
            value.replace_all_uses_with(self._replacements[value])
        for node in reversed(region.nodes):
            node.destroy()

    def _replace_script(self, script: Script, compiled: CompiledGroup, body: Extract) -> None:
        """It needs no guard, since it takes inputs of any size, and declines other types."""
        with self._graph.inserting_at(script.nodes[0]):
            node = self._insert_loop(compiled, script.inputs, body, GuardCounter([]))
        self._replace(script.nodes, body.outputs, node.copy_metadata(script.nodes[0]))

    def _replace_decoding_loop(
        self, loop: Node, compiled: CompiledGroup, taken: list[Value], body: Extract, depth: int
    ) -> None:
        """Its group is its own guard, and answers a miss with `MISFIT`."""
        with self._graph.inserting_at(loop):
            branch, _ = insert_guarded_if(self._graph, Assumptions())
        with self._graph.inserting_at(branch.blocks[0]):
            node = self._insert_loop(compiled, taken, body, GuardCounter.of(branch))
        for value in node.copy_metadata(loop).i_("writes", 1).outputs:
            branch.blocks[0].register_output(value)
            branch.add_output().copy_metadata(value)
        self._call_in(branch.blocks[1], body, depth, {})
        self._replace([loop], body.outputs, branch)

    def _insert_loop(
        self, compiled: CompiledGroup, taken: Sequence[Value], body: Extract, counter: GuardCounter
    ) -> Node:
        node = FusionGroup(self._graph, compiled, None, counter, summary_of(body.graph))
        for value in body.inputs:
            node.add_input(self._current(value))
        for value in body.outputs:
            node.add_output().copy_metadata(value)
        node.is_("taken", list(map(body.inputs.index, taken))).i_("pauses", 1)
        node.s_("backend", self._survey.backend.name).g_("Subgraph", body.graph.copy())
        return self._graph.insert_node(node)

    def _replace(self, nodes: Sequence[Node], outputs: Sequence[Value], new: Node) -> None:
        for value, replacement in zip(outputs, new.outputs, strict=True):
            self._replacements[value] = replacement
            value.replace_all_uses_with(replacement)
        for node in reversed(nodes):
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
        for value in node.inputs[len(unfused.inputs) :]:
            unfused.add_input("", value.type)
        positions = {source: position for position, source in enumerate(inputs)}
        node.is_("taken", [positions[source] for source in group.sources])
        if group.assembly and group.assembly.given:
            node.is_("given", [positions[Source(value)] for value in group.assembly.given])
        node.i_("pauses", int(group.may_pause))
        return node.s_("backend", self._survey.backend.name).g_("Subgraph", unfused)

    def _call_in(
        self, block: Block, body: Extract, depth: int, sizes: Mapping[Path, Sizes]
    ) -> Deferred:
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
        return function
