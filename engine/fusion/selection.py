"""Chooses a backend for a region by estimated cost, and compiles its groups."""

import warnings
from collections.abc import Sequence
from dataclasses import dataclass

from ..backends.protocol import Backend
from ..ir import Graph, Node, Value
from ..passes.dead_code import eliminate_dead_code
from .builder import CONSTRUCTORS
from .decompose import decomposed
from .group_node import FusionGroup
from .partition import Group, Partition, keep_shared_memory
from .regions import Region
from .samples import Sampler


class FusionWarning(RuntimeWarning):
    """Something failed to compile. The answers are still right, only slower."""


@dataclass
class Fused:
    graph: Graph | None  # None if no group was worth making
    refusals: dict[Node, str]


def fuse_region(region: Region, backends: Sequence[Backend], sampler: Sampler) -> Fused:
    """The backend that saves most takes what it can; the others get what it leaves."""
    candidates = []
    for backend in backends:
        builder = decomposed(region.graph, region.examples, backend, sampler)
        kept = keep_shared_memory(builder.graph)
        eliminate_dead_code(builder.graph)
        candidates.append((Partition(builder, backend, kept), kept))
    best, kept = min(candidates, key=lambda pair: (not pair[0].groups, pair[0].seconds))
    graph, refusals = best.graph, best.refusals
    _compile_groups(best, refusals)
    for backend in backends:
        if backend is not best.backend and best.groups:
            _compile_groups(Partition(best.builder, backend, kept), refusals)
    left = {node: refusals[node] for node in graph.walk() if node in refusals}
    return Fused(graph if graph.find_all(FusionGroup.KIND) else None, left)


def _compile_groups(partition: Partition, refusals: dict[Node, str]) -> None:
    backend = partition.backend
    replacements: dict[Value, Value] = {}
    for group in partition.groups:
        try:
            compiled = backend.compile(group.body.graph)
        except Exception as error:
            reason = f"{backend.name} could not compile its group: {error!r}"
            refusals.update(dict.fromkeys(group.nodes, reason))
            warnings.warn(reason, FusionWarning, stacklevel=1)
        else:
            _replace(
                group,
                FusionGroup(partition.graph, compiled).s_("backend", backend.name),
                replacements,
            )
    eliminate_dead_code(partition.graph)


def _replace(group: Group, node: FusionGroup, replacements: dict[Value, Value]) -> None:
    """`replacements` maps the results of earlier groups, which this one may take as inputs."""
    first = next(member for member in group.nodes if member.kind not in CONSTRUCTORS)
    node.copy_metadata(first).g_("Subgraph", group.body.graph).insert_after(group.nodes[-1])
    for value in group.body.inputs:
        node.add_input(replacements.get(value, value))
    for value in group.body.outputs:
        replacements[value] = node.add_output().copy_metadata(value)
        value.replace_all_uses_with(replacements[value])
    for member in reversed(group.nodes):
        member.destroy()
