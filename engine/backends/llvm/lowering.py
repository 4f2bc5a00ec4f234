"""From a computation to a compiled group, or to the one that the cache holds."""

from ...cache import disk_cache
from ...limits import get_limits
from ...machine import MACHINE
from ...prims.computation import Computation
from ...prims.rewrites import BY_PRECISION, improved, rewritten
from ...prims.rewrites.padding import skip_padding
from ...prims.weights import shared_weight
from ...threads import get_num_threads
from ..protocol import CompiledGroup, Lowered
from .codegen.parallel import MAX_THREADS
from .keeping import Shelf
from .linking import compile_program, link
from .machine.jit import target
from .schedule.cost import typical_seconds
from .schedule.fusion import fuse
from .translation import prepared, translate
from .weight_memory import aligned


def lower(computation: Computation, precision: str | None) -> Lowered:
    threads, shelf = min(get_num_threads(), MAX_THREADS), None
    if cache := disk_cache():
        options = target(), MACHINE, threads, precision, get_limits().allocation_bytes
        shelf = Shelf(cache, computation, options)
        if found := shelf.find():
            return found
    computation = skip_padding(improved(computation))
    if precision is not None:
        computation = rewritten(computation, BY_PRECISION[precision])
    return Scheduled(prepared(computation), threads, shelf)


class Scheduled:
    def __init__(self, computation: Computation, threads: int, shelf: Shelf | None) -> None:
        self._ports, self._threads, self._shelf = computation.inputs, threads, shelf
        self._program = translate(computation, self._threads)
        self.tasks = fuse(self._program.steps, self._program.output_buffers, self._threads)
        self.seconds = MACHINE.group_call_seconds + typical_seconds(self.tasks, self._threads)

    def compile(self) -> CompiledGroup:
        compiled, recipes = compile_program(self._program, self.tasks, self._threads)
        if self._shelf:
            return self._shelf.keep(self.seconds, compiled, recipes)
        weights = [shared_weight(recipe, aligned) for recipe in recipes]
        return link(compiled, self._ports, [weight.held.ctypes.data for weight in weights], weights)
