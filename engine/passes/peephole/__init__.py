"""Peephole optimisation: local rules, grouped by what they simplify."""

from ...ir import Graph
from . import control_flow, detection, lists, tensors, traced_ints, type_tests

RULES = control_flow.RULES + lists.RULES + tensors.RULES + traced_ints.RULES + type_tests.RULES
RULES += detection.RULES


def simplify_locally(graph: Graph) -> bool:
    return RULES.apply(graph)
