"""The backend as the runtime sees it."""

import math

from ...errors import JitError
from ...ir import Graph, Node
from ...threads import get_num_threads
from ..cost import TYPICAL_TRIP_COUNT, numpy_seconds
from ..protocol import CompiledGroup
from .group import compile_group
from .lowering import has_rule, refusal_of, trace, typical_inputs
from .program.errors import MismatchError
from .schedule.cost import typical_seconds
from .variant import schedule

_CALL_SECONDS = 4e-7
_UNTRACED_SHARE_OF_NUMPY = 0.5


class LlvmBackend:
    """Compiles pointwise chains, reductions, small products and whole loops for this CPU."""

    name = "llvm"

    def lowers(self, kind: str) -> bool:
        return has_rule(kind)

    def refusal(self, node: Node) -> str | None:
        return refusal_of(node)

    def estimate(self, group: Graph) -> float:
        """Adds up the kernels that it would compile. Ints that are inputs have to be guessed."""
        for some_int in (TYPICAL_TRIP_COUNT, 1, 0):
            try:
                tasks = schedule(trace(group, typical_inputs(group, some_int)))
            except MismatchError:
                continue
            except JitError:
                return math.inf
            return _CALL_SECONDS + typical_seconds(tasks, get_num_threads())
        return _CALL_SECONDS + _UNTRACED_SHARE_OF_NUMPY * sum(map(numpy_seconds, group.nodes))

    def compile(self, group: Graph) -> CompiledGroup:
        return compile_group(group)
