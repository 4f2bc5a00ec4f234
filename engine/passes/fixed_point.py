"""Runs passes until they have nothing left to do."""

from collections.abc import Callable, Sequence
from itertools import cycle, islice

from ..errors import IRError
from ..ir import Graph

Pass = Callable[[Graph], bool]

# Real models settle in three or four. A graph is right after every pass, so stopping early is
# safe, and keeps the cost linear for a graph that gives way one node at a time.
_MOST_ROUNDS = 12


def run_to_fixed_point(graph: Graph, passes: Sequence[Pass]) -> bool:
    """Go round `passes` until each in turn has changed nothing."""
    changed, idle = False, 0
    for run_pass in islice(cycle(passes), _MOST_ROUNDS * len(passes)):
        if _run(run_pass, graph):
            changed, idle = True, 0
        elif (idle := idle + 1) == len(passes):
            break
    return changed


def _run(run_pass: Pass, graph: Graph) -> bool:
    """Passes believe the types in a graph, and hand-written IR can get them wrong."""
    try:
        return run_pass(graph)
    except (TypeError, ValueError, LookupError, AttributeError) as error:
        raise IRError(f"a value in the graph does not fit its declared type: {error!r}") from error
