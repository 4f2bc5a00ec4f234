"""Splits a specialised graph into the groups that one backend takes, and what stays on NumPy."""

from collections import Counter, defaultdict
from dataclasses import dataclass

from ..backends import cost
from ..backends.protocol import Backend
from ..ir import Block, Graph, Node, Value, is_constant
from ..ir.extract import Extract, extract, free_values, used_outside
from ..ir.types import FLOAT, INT, TensorType
from .builder import CONSTRUCTORS, Builder, leaves
from .group_node import FusionGroup

_SMALLEST_GAIN_SECONDS = 1e-6  # less is not worth a compilation


@dataclass
class Group:
    nodes: list[Node]
    body: Extract
    gain: float  # estimated seconds saved on each run of the region


class Partition:
    """It reorders the graph, which is pure, so that the nodes of each group stand together."""

    def __init__(self, builder: Builder, backend: Backend, refusals: dict[Node, str]) -> None:
        self.builder, self.graph, self.backend = builder, builder.graph, backend
        self.refusals = dict(refusals)
        self.groups: list[Group] = []
        self._shared: set[Node] = set()  # scalar work that both Python and a group may repeat
        self._split(self.graph.block, repeats=1)

    @property
    def seconds(self) -> float:
        unfused = sum(map(cost.numpy_seconds, self.graph.nodes))
        return unfused - sum(group.gain for group in self.groups)

    def _split(self, block: Block, repeats: int) -> None:
        for node in block.nodes:
            if node not in self.refusals and (reason := self._refusal(node)):
                self.refusals[node] = reason
        stages = self._stages(block)
        while self._refuse_bad_boundaries(stages):
            stages = self._stages(block)
        for stage, nodes in sorted(stages.items()):
            for node in nodes:
                node.move_before(block.return_node)
            if _is_fused(stage):
                self._consider(nodes, repeats)
        grouped = {node for group in self.groups for node in group.nodes}
        for node in block.nodes:
            if node.kind == "prim::Loop" and node not in grouped:
                self._split(node.blocks[0], repeats * cost.trip_count(node))

    def _refusal(self, node: Node) -> str | None:
        if node.kind in ("prim::Constant", "prim::ListConstruct", "prim::ListUnpack"):
            return None
        if isinstance(node, FusionGroup) or not self.backend.lowers(node.kind):
            return "no backend takes it"
        inner = (self._refusal(inner) for block in node.blocks for inner in block.nodes)
        return self.backend.refusal(node) or next(filter(None, inner), None)

    def _stages(self, block: Block) -> dict[int, list[Node]]:
        """Even stages run in Python and odd ones are groups. There are as few as can be."""
        stage_of: dict[Node, int] = {}
        for node in block.nodes:
            if node.kind in CONSTRUCTORS:
                continue
            earliest = max((stage_of.get(source, 0) for source in _sources(node)), default=0)
            if node.kind in ("prim::Constant", "prim::ListUnpack"):
                stage_of[node] = earliest
            elif node in self.refusals:
                stage_of[node] = earliest + 1 if _is_fused(earliest) else earliest
            elif not _is_fused(earliest) and _is_scalar_work(node):
                stage_of[node] = earliest
                self._shared.add(node)
            else:
                stage_of[node] = earliest if _is_fused(earliest) else earliest + 1
                self._shared.discard(node)
        _postpone_fused_nodes(stage_of)
        last_stage = max(stage_of.values(), default=0)
        stage_of[block.return_node] = last_stage + (1 if _is_fused(last_stage) else 2)  # in Python
        for node in reversed(block.nodes):
            if node.kind in CONSTRUCTORS:  # it goes with its one user
                uses = node.output().uses
                stage_of[node] = stage_of[uses[0].user if uses else block.return_node]
        stages = defaultdict(list)
        for node in block.nodes:
            stages[stage_of[node]].append(node)
        return stages

    def _is_rebuilt(self, value: Value) -> bool:
        return is_constant(value) or value.node in self._shared

    def _refuse_bad_boundaries(self, stages: dict[int, list[Node]]) -> bool:
        """Only tensors and numbers pass between Python and a group."""
        refused: list[Node] = []
        for nodes in (nodes for stage, nodes in stages.items() if _is_fused(stage)):
            members = set(nodes)
            refused += [
                v.node for v in used_outside(nodes) if not _is_tensor(v) and v.type is not INT
            ]
            for node in nodes:
                outer = [v for v in free_values([node]) if v.node not in members]
                if any(map(self._cannot_enter, outer)):
                    refused.append(
                        node.output().uses[0].user if node.kind in CONSTRUCTORS else node
                    )
        self.refusals.update(dict.fromkeys(refused, "it exchanges a flag or a list with Python"))
        return bool(refused)

    def _cannot_enter(self, value: Value) -> bool:
        if value.node in self._shared:
            return any(map(self._cannot_enter, value.node.inputs))
        return not (is_constant(value) or _is_tensor(value) or value.type in (INT, FLOAT))

    def _consider(self, nodes: list[Node], repeats: int) -> None:
        body = extract(nodes, is_rebuilt=self._is_rebuilt)
        ints = [self.builder.example(v) if v.type is INT else None for v in body.inputs]
        cost.note_typical_ints(body.graph, ints)
        gain = 0.0
        if any(map(_is_tensor, body.outputs)):
            gain = repeats * (
                sum(map(cost.numpy_seconds, nodes)) - self.backend.estimate(body.graph)
            )
        if gain > _SMALLEST_GAIN_SECONDS:
            self.groups.append(Group(nodes, body, gain))
        else:
            self.refusals.update(dict.fromkeys(nodes, "NumPy is as fast on a group this small"))


def _sources(node: Node) -> list[Node]:
    """The nodes whose results it reads, in its blocks and through its lists too."""
    return [leaf.node for value in free_values([node]) for leaf in leaves(value)]


def _postpone_fused_nodes(stage_of: dict[Node, int]) -> None:
    """Leaves in an early group only what Python is waiting for, so that the bulk stays together."""
    last_group = max(filter(_is_fused, stage_of.values()), default=0)
    needed_by: dict[Node, int] = {}
    for node in reversed(stage_of):
        if _is_fused(stage_of[node]):
            stage_of[node] = needed_by.get(node, last_group)
        latest_group = stage_of[node] if _is_fused(stage_of[node]) else stage_of[node] - 1
        for source in _sources(node):
            needed_by[source] = min(needed_by.get(source, last_group), latest_group)


def _is_fused(stage: int) -> bool:
    return stage % 2 == 1


def _is_tensor(value: Value) -> bool:
    return isinstance(value.type, TensorType)


def _is_scalar_work(node: Node) -> bool:
    takes_list = any(value.node.kind in CONSTRUCTORS for value in node.inputs)
    gives_scalars = not any(_is_tensor(v) or v.type.contained for v in node.outputs)
    return bool(node.outputs) and gives_scalars and not takes_list and not node.blocks


def keep_shared_memory(graph: Graph) -> dict[Node, str]:
    """A group's results are new arrays. So where an output shares memory with an input or with
    another output, its views are taken again at the end, by NumPy. Returns those nodes."""
    outputs = dict.fromkeys(leaf for value in graph.outputs for leaf in leaves(value))
    chains = {value: _views_behind(value) for value in outputs if _is_tensor(value)}
    roots = {value: chain[0].input(0) if chain else value for value, chain in chains.items()}
    sharers = Counter(roots.values())
    users = [n for n in graph.nodes if n.kind in CONSTRUCTORS and _only_returned(n)]
    copies: dict[Value, Value] = {}
    kept = {}
    for value, root in roots.items():
        if sharers[root] > 1 or root.node.kind in ("prim::Param", "prim::Constant"):
            for node in (node for node in chains[value] if node.output(0) not in copies):
                lists = [v.node for v in node.inputs if v.node.kind in CONSTRUCTORS]
                for original in (*lists, node):
                    clone = graph.append_node(graph.create_clone(original, copies))
                kept[clone] = "its result shares memory with another value"
    for user in [*users, graph.return_node]:
        if user is not graph.return_node:
            user.move_before(graph.return_node)
        for offset, value in enumerate(user.inputs):
            if value in outputs:
                user.replace_input(offset, copies.get(value, value))
    return kept


def _only_returned(constructor: Node) -> bool:
    users = [use.user for use in constructor.output().uses]
    return all(
        u.kind == "prim::Return" or (u.kind in CONSTRUCTORS and _only_returned(u)) for u in users
    )


def _views_behind(value: Value) -> list[Node]:
    """The nodes that lead to `value` from the tensor whose memory it may view, in order."""
    chain: list[Node] = []
    dtype = getattr(value.type, "dtype", None)
    while True:
        nodes = [value.node]
        if value.node.kind == "prim::ListUnpack":
            nodes.insert(0, value.node.input().node)
        if not cost.is_view(nodes[0]) or getattr(nodes[0].input(0).type, "dtype", None) != dtype:
            return chain
        chain[:0] = nodes
        value = nodes[0].input(0)
