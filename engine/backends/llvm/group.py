"""A compiled group: finds or compiles the variant that takes a call's inputs."""

import threading
from collections import deque
from collections.abc import Generator, Sequence
from contextlib import suppress
from typing import Any

import numpy as np

from ...errors import JitError
from ...ir import Graph
from ...ir.types import INT, TensorType, Type
from ...limits import get_limits
from ...threads import get_num_threads
from ..cost import typical_int
from ..protocol import CompiledGroup, Launcher
from .codegen.driver import Status
from .lowering import trace, typical_inputs
from .variant import Variant

MAX_VARIANTS = 6
_REMEMBERED_MISFITS = 64

# The variant that took the inputs, what it returned, and the arrays whose memory it was given.
_Accepted = tuple[Variant, Any, Sequence[Any]]


def takes_unknown_ints(graph: Graph) -> bool:
    return any(value.type is INT and typical_int(value) is None for value in graph.inputs)


def compile_group(graph: Graph, launcher: Launcher | None = None) -> CompiledGroup:
    """Later variants compile on `launcher` if there is one, and else on the calling thread."""
    variants = _Variants(graph.copy(), launcher)
    # A trace needs examples, so without them it waits for the first call.
    first = None if takes_unknown_ints(graph) else variants.add(typical_inputs(graph, 0))
    if graph.find_all("prim::Loop"):
        return variants.run_in_slices
    return variants.run if first is None else first.bind(variants.run)


class _Variants:
    """Sizes are symbolic, so a new variant is needed only where they take a trace another way.

    The usual cause is a size of 1, which the first trace took to be constant.
    """

    def __init__(self, graph: Graph, launcher: Launcher | None) -> None:
        self._graph = graph
        self._launcher = launcher or (lambda task: task())
        self._threads = get_num_threads()
        self._compiled: list[Variant] = []
        self._misfits: deque[list[Any]] = deque(maxlen=_REMEMBERED_MISFITS)
        self._compiling = threading.Lock()

    def add(self, examples: Sequence[Any]) -> Variant:
        self._compiled.append(Variant(trace(self._graph, examples), self._threads))
        return self._compiled[-1]

    def run(self, *inputs: Any) -> Any:
        accepted = self._offer(inputs) or self._adapt(inputs)
        return accepted and accepted[1]

    def run_in_slices(self, *inputs: Any) -> Generator[None, None, Any]:
        accepted = self._offer(inputs) or self._adapt(inputs)
        if accepted is None:
            return None
        variant, (*outputs, workspace), _kept_alive = accepted
        while (status := variant.advance(workspace)) is Status.PAUSED:
            yield None
        return outputs if status is Status.FINISHED else None

    def _offer(self, inputs: Sequence[Any]) -> _Accepted | None:
        for variant in self._compiled:
            result = variant.attempt(*inputs)
            if result is not None:
                return variant, result, inputs
        return None

    def _adapt(self, inputs: Sequence[Any]) -> _Accepted | None:
        """Copy the inputs that are laid out unusually and, if that is not enough, compile."""
        types = [value.type for value in self._graph.inputs]
        if len(inputs) != len(types) or not all(map(_is_acceptable, inputs, types)):
            return None
        inputs = [_plain(x) if isinstance(x, np.ndarray) else x for x in inputs]
        return self._offer(inputs) or self._compile_for(inputs)

    def _compile_for(self, inputs: Sequence[Any]) -> _Accepted | None:
        examples = list(map(_example, inputs))
        is_futile = len(self._compiled) >= MAX_VARIANTS or examples in list(self._misfits)
        # While one call compiles, the others go on with NumPy.
        if is_futile or not self._compiling.acquire(blocking=False):
            return None
        if (accepted := self._offer(inputs)) is not None:
            self._compiling.release()
            return accepted
        self._misfits.append(examples)
        self._launcher(lambda: self._add_if_possible(examples))
        return self._offer(inputs)

    def _add_if_possible(self, examples: Sequence[Any]) -> None:
        try:
            with suppress(JitError, RecursionError):
                self.add(examples)
        finally:
            self._compiling.release()


def _is_acceptable(argument: Any, type_: Type) -> bool:
    if not isinstance(type_, TensorType):
        return type(argument) is (int if type_ is INT else float)
    if not isinstance(argument, np.ndarray) or argument.ndim != type_.rank:
        return False
    sizes = zip(argument.shape, type_.sizes or (), strict=True)
    fits = argument.dtype == type_.dtype and all(known in (None, size) for size, known in sizes)
    return fits and 0 < argument.nbytes <= get_limits().allocation_bytes


def _example(argument: Any) -> Any:
    """All that a trace depends on."""
    if isinstance(argument, np.ndarray):
        return argument.shape
    return argument if isinstance(argument, int) else None


def _plain(array: Any) -> Any:
    """As `is_plain_array` wants it. An unpickled array, say, has a dtype object of its own."""
    dtype = np.dtype(array.dtype.type)
    return np.require(array, dtype, ("C", "A", "E")).view(dtype)
