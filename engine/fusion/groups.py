"""Compiles a region, if that is estimated to beat NumPy."""

from collections.abc import Sequence
from typing import NamedTuple

from ..backends.protocol import CompiledGroup
from ..ir.extract import with_nested
from ..ir.refusal import require
from ..machine import MACHINE
from ..prims.computation import Computation
from ..prims.cost import unfused_seconds
from ..prims.rewrites import improved
from .inputs import Source
from .regions import Region
from .results import Assembly, plan_results

_SMALLEST_GAIN_SECONDS = 1e-6  # less is not worth a compilation


class Group(NamedTuple):
    compiled: CompiledGroup
    sources: Sequence[Source]  # of its inputs
    assembly: Assembly | None
    may_pause: bool


def compile_region(region: Region) -> Group:
    results, assembly = plan_results(region)
    may_pause = any(inner.kind == "prim::Loop" for inner in with_nested(region.nodes))
    ports = region.inputs.ports
    computation = Computation(list(ports.values()), results, region.conditions, may_pause)
    require(computation.roots, "it computes no tensor")
    unfused = region.calls * MACHINE.numpy_call_seconds + unfused_seconds(computation)
    with region.conditions.in_force():
        lowered = region.survey.backend.lower(improved(computation))
    require(
        unfused - lowered.seconds > _SMALLEST_GAIN_SECONDS, "NumPy is as fast on a group this small"
    )
    return Group(lowered.compile(), list(ports), assembly, may_pause)
