"""The backend as the runtime sees it."""

import math

from ...ir import Graph, Node
from ...threads import get_num_threads
from ..cost import TYPICAL_TRIP_COUNT, numpy_seconds
from ..protocol import CompiledGroup, Launcher
from .group import compile_group, takes_unknown_ints
from .lowering import has_rule, refusal_of, trace, typical_inputs
from .program.errors import MismatchError, NotLowerableError
from .schedule.cost import typical_seconds
from .variant import schedule

_CALL_SECONDS = 4e-7
_GUESSES = (TYPICAL_TRIP_COUNT, 1, 0)
_UNTRACED_SHARE_OF_NUMPY = 0.5  # if no guess fits


class LlvmBackend:
    """Compiles pointwise chains, reductions, small products and whole loops for this CPU."""

    name = "llvm"
    background: Launcher | None = None  # for the variants that a group finds it needs later

    def lowers(self, kind: str) -> bool:
        return has_rule(kind)

    def refusal(self, node: Node) -> str | None:
        return refusal_of(node)

    def estimate(self, group: Graph) -> float:
        """Adds up the kernels that it would compile. Ints without an example are guessed."""
        for some_int in _GUESSES if takes_unknown_ints(group) else _GUESSES[:1]:
            try:
                tasks = schedule(trace(group, typical_inputs(group, some_int)))
            except MismatchError:
                continue
            except NotLowerableError:
                return math.inf
            return _CALL_SECONDS + typical_seconds(tasks, get_num_threads())
        unfused = sum(map(numpy_seconds, group.nodes))
        return _UNTRACED_SHARE_OF_NUMPY * unfused if takes_unknown_ints(group) else math.inf

    def compile(self, group: Graph) -> CompiledGroup:
        return compile_group(group, self.background)
