"""Runs passes until they have nothing left to do."""

from collections.abc import Callable, Sequence
from itertools import cycle, islice

from ..ir import Graph

Pass = Callable[[Graph], bool]

# Real models settle in three or four. A graph is right after every pass, so stopping early is
# safe, and keeps the cost linear for a graph that gives way one node at a time.
_MOST_ROUNDS = 12


def run_to_fixed_point(graph: Graph, passes: Sequence[Pass]) -> bool:
    """Go round `passes` until each in turn has changed nothing."""
    changed, idle = False, 0
    for run_pass in islice(cycle(passes), _MOST_ROUNDS * len(passes)):
        if run_pass(graph):
            changed, idle = True, 0
        elif (idle := idle + 1) == len(passes):
            break
    return changed
