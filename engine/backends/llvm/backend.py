"""The backend as the runtime sees it."""

from ...machine import MACHINE
from ...prims.computation import Computation
from ...prims.rewrites import BY_PRECISION, rewritten
from ...prims.term import Term
from ...threads import get_num_threads
from ..protocol import CompiledGroup
from .codegen.parallel import MAX_THREADS
from .linking import compile_program, link
from .schedule.cost import typical_seconds
from .schedule.fusion import fuse
from .script import check_script, compile_script
from .translation import prepared, refusal_of, translate


class LlvmBackend:
    """Compiles groups for this CPU."""

    name = "llvm"
    check_script = staticmethod(check_script)
    compile_script = staticmethod(compile_script)

    def __init__(self, precision: str | None = None) -> None:
        self.precision = precision

    def refusal(self, term: Term) -> str | None:
        return refusal_of(term)

    def lower(self, computation: Computation) -> "Scheduled":
        if self.precision is not None:
            computation = rewritten(computation, BY_PRECISION[self.precision])
        return Scheduled(prepared(computation))


class Scheduled:
    def __init__(self, computation: Computation) -> None:
        self._ports = computation.inputs
        self._threads = min(get_num_threads(), MAX_THREADS)
        self._program = translate(computation, self._threads)
        self.tasks = fuse(self._program.steps, self._program.output_buffers, self._threads)
        self.seconds = MACHINE.group_call_seconds + typical_seconds(self.tasks, self._threads)

    def compile(self) -> CompiledGroup:
        return link(compile_program(self._program, self.tasks, self._threads), self._ports)
