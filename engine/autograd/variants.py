"""Compiles a formula that recurs: for the sizes that it has, and again for those that vary."""

import threading
import warnings
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from operator import itemgetter
from time import perf_counter
from typing import Any

from ..backends.protocol import MISFIT, Backend, CompiledGroup, Declined
from ..errors import FusionWarning
from ..ir.conditions import Conditions
from ..ir.dtypes import Tensor
from ..ir.refusal import Refusal, require
from ..ir.sizes import Size
from ..limits import get_limits
from ..machine import MACHINE
from ..prims.computation import Computation, Input, Layout, TensorPort
from ..prims.cost import unfused_seconds
from ..prims.sources import Parameter
from ..prims.term import Term, walk
from .boundaries import without_boundaries

Build = Callable[[Sequence[Any]], Sequence[Term | None]]
Results = Sequence[Tensor | None]
Sizes = tuple[int | tuple[int, ...], ...]  # of each argument: an int itself, a tensor's shape

_NOT_COMPILED = Declined("it was not compiled")
_MOST_VARIANTS = 6
_VARIANTS_WITH_LAYOUTS = 3  # later ones take any strides


@dataclass(eq=False)
class Variant:
    """The code for some calls of a formula, and a count of what became of them."""

    name: str
    inputs: list[str]
    steady: Callable[[Sequence[int]], Any]  # picks the sizes that it takes for constants
    expected: Any
    compiled: CompiledGroup | None = None  # None leaves the calls to NumPy
    taken: Sequence[int] = ()  # the arguments that it reads
    is_present: Sequence[bool] = ()  # for each output
    runs: int = 0
    declines: int = 0
    last_decline: str | None = None

    def run(self, arguments: Sequence[Any]) -> Results | Declined:
        if self.compiled is None:
            return _NOT_COMPILED
        results = self.compiled(*[arguments[place] for place in self.taken])
        if isinstance(results, Declined):
            if results is not MISFIT:
                self.declines, self.last_decline = self.declines + 1, results.reason
            return results
        self.runs += 1
        remaining = iter(results)
        return [next(remaining) if present else None for present in self.is_present]


@dataclass(eq=False)
class Compiler:
    """What the formulas of one plan share."""

    backend: Backend
    launch: Callable[[Callable[[], None]], None]  # runs a compilation, now or in the background
    variants: list[Variant] = field(default_factory=list)
    seconds: float = 0.0
    pending: set[object] = field(default_factory=set)


class Variants:
    def __init__(self, name: str, build: Build, compiler: Compiler) -> None:
        self._name, self._build, self._compiler = name, build, compiler
        self._variants: list[Variant] = []
        self._seen: list[list[int]] = []  # the sizes of the calls that no variant took
        self._compiling = threading.Lock()

    def run(self, arguments: Sequence[Any], sizes: Sizes) -> Results | None:
        """None if NumPy must answer."""
        flat = [0]
        for size in sizes:
            flat += (size,) if isinstance(size, int) else size
        results = self._offer(arguments, flat)
        if results is MISFIT:
            self._note(arguments, flat)
            results = self._offer(arguments, flat)
        return None if isinstance(results, Declined) else results

    def _offer(self, arguments: Sequence[Any], flat: list[int]) -> Results | Declined:
        for variant in self._variants:
            fits = variant.steady(flat) == variant.expected
            if fits and (results := variant.run(arguments)) is not MISFIT:
                return results
        return MISFIT

    def _note(self, arguments: Sequence[Any], flat: list[int]) -> None:
        """The first call may be the only one, so it is the second that starts a compilation."""
        compiler = self._compiler
        is_spent = (
            len(self._seen) > _MOST_VARIANTS or compiler.seconds > get_limits().fusion_seconds
        )
        if is_spent or not self._compiling.acquire(blocking=False):
            return
        self._seen.append(flat)
        if len(self._seen) == 1:
            self._compiling.release()
            return

        def add_variant() -> None:
            started = perf_counter()
            try:
                self._variants = [*self._variants, self._variant_for(arguments)]
            finally:
                compiler.seconds += perf_counter() - started
                compiler.pending.discard(self)
                self._compiling.release()

        compiler.pending.add(self)
        compiler.launch(add_variant)

    def _variant_for(self, arguments: Sequence[Any]) -> Variant:
        conditions, histories = Conditions(), list(zip(*self._seen, strict=True))
        steady = [i for i, history in enumerate(histories) if len(set(history)) == 1]
        empty = [i for i, history in enumerate(histories) if history[-1] == 0]
        pick = itemgetter(*steady, *empty)
        symbols: dict[tuple[int, ...], Size] = {}  # sizes that were always equal are taken to be
        remaining = iter(histories[1:])

        def next_size() -> Size:
            history: tuple[int, ...] = next(remaining)
            if len(set(history)) == 1 or history[-1] == 0:
                return history[-1]
            if history not in symbols:
                new = conditions.new_size if history[-1] > 0 else conditions.new_int
                symbols[history] = new(history[-1])
            return symbols[history]

        ports: list[Input] = []
        for place, x in enumerate(arguments):
            if type(x) is int:
                ports.append(next_size())
            else:
                term = Parameter(place, x.dtype, tuple(next_size() for _ in x.shape))()
                minds_layout = len(self._variants) < _VARIANTS_WITH_LAYOUTS
                any_layout = Layout(tuple(range(x.ndim)), is_dense=False, is_known=False)
                layout = Layout.of(x) if minds_layout else any_layout
                ports.append(TensorPort(term, layout))
        shown = [f"{p.term.dtype}{list(p.term.shape)}" for p in ports if isinstance(p, TensorPort)]
        variant = Variant(self._name, shown, pick, pick(self._seen[-1]))
        try:
            with conditions.in_force():
                self._compile(variant, ports, conditions, is_static=not symbols)
        except Refusal:
            pass
        except Exception as error:  # a fault in the compiler must not cost the answer
            message = f"the gradient of {self._name} stays unfused: {error!r}"
            warnings.warn(message, FusionWarning, stacklevel=1)
        return variant

    def _compile(
        self, variant: Variant, ports: list[Input], conditions: Conditions, is_static: bool
    ) -> None:
        backend = self._compiler.backend
        outputs = self._build([p.term if isinstance(p, TensorPort) else p for p in ports])
        roots = without_boundaries([x for x in outputs if x is not None])
        terms = list(walk(roots))
        require(roots and not any(backend.refusal(x) for x in terms if not x.is_known), "refused")
        read = {term.op for term in terms if isinstance(term.op, Parameter)}

        def is_needed(port: Any) -> bool:
            if isinstance(port, TensorPort):
                return port.term.op in read or bool(port.term.op.symbols)
            return not isinstance(port, int)

        taken = [place for place, port in enumerate(ports) if is_needed(port)]
        results = [TensorPort(root, Layout(tuple(range(root.ndim)))) for root in roots]
        computation = Computation([ports[place] for place in taken], results, conditions)
        lowered = backend.lower(computation)
        # With sizes that vary, NumPy would first have to build the terms again.
        unfused = unfused_seconds(computation) + len(terms) * MACHINE.numpy_call_seconds
        require(not is_static or lowered.seconds < unfused, "NumPy is as fast")
        variant.taken, variant.is_present = taken, [x is not None for x in outputs]
        variant.compiled = lowered.compile()
        self._compiler.variants.append(variant)
