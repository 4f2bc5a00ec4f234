"""Compiles a region, if that is estimated to beat NumPy."""

from collections import Counter
from collections.abc import Sequence
from typing import NamedTuple

from ..backends.protocol import CompiledGroup
from ..ir import Node
from ..ir.extract import with_nested
from ..ir.refusal import require
from ..ir.types import INT
from ..machine import MACHINE
from ..prims.computation import Computation
from ..prims.cost import unfused_seconds
from .group_node import Summary
from .inputs import Source
from .regions import Region
from .results import Assembly, plan_results

_SMALLEST_GAIN_SECONDS = 1e-6  # less is not worth a compilation
# The estimate is of NumPy at its best. Short rows, scans and slow functions cost it far more.
_LARGE_SECONDS, _NUMPY_AT_ITS_WORST = 2e-5, 20
_CALLS_IN_A_STEP = 10  # what it takes to put an operator on the tape, and to go back through it


class Group(NamedTuple):
    compiled: CompiledGroup
    sources: Sequence[Source]  # of its inputs
    assembly: Assembly | None
    may_pause: bool
    summary: Summary


def compile_region(region: Region) -> Group:
    results, assembly = plan_results(region)
    may_pause = any(inner.kind == "prim::Loop" for inner in with_nested(region.nodes))
    ports = region.inputs.ports
    computation = Computation(list(ports.values()), results, region.conditions, may_pause)
    computation = region.for_backend(computation)
    require(computation.roots, "it computes no tensor")
    call_seconds = MACHINE.numpy_call_seconds * (
        _CALLS_IN_A_STEP if region.survey.stage.is_taped else 1
    )
    unfused = region.calls * call_seconds + unfused_seconds(computation)
    with region.conditions.in_force():
        lowered = region.survey.backend.lower(computation)
    if unfused > _LARGE_SECONDS:
        unfused *= _NUMPY_AT_ITS_WORST
    require(
        unfused - lowered.seconds > _SMALLEST_GAIN_SECONDS, "NumPy is as fast on a group this small"
    )
    return Group(lowered.compile(), list(ports), assembly, may_pause, _summary(region))


def _summary(region: Region) -> Summary:
    traced = (node for node in with_nested(region.nodes) if _was_traced(node, region))
    types = region.inputs.assumptions.types
    inputs = (types.get(v, v.type) if item is None else INT for v, item in region.inputs.ports)
    return Summary(dict(Counter(node.kind for node in traced)), list(map(str, inputs)))


def _was_traced(node: Node, region: Region) -> bool:
    is_work = not node.not_executed_op and node.kind != "prim::Param"
    return is_work and any(value in region.values for value in node.outputs)
