"""What a module shares with its sessions: functions, executors and what is known of them."""

import threading
from collections.abc import Iterable
from functools import cached_property

from ..cache import disk_cache
from ..errors import CompileError
from ..garbage import collecting_rarely
from ..ir import Function, Graph
from ..ir.objects import ScriptObject
from ..limits import LoadClock, exhaustion_as_limit
from ..passes.attribute_folding import Attribute
from ..passes.freeze import FrozenModule, Verdict
from .executor import GraphExecutor, Toolchain, executor_of_method
from .findings import Findings, findings_in
from .kept_graphs import KeptGraphs, Provenance

_UNBOUNDED = {"prim::Loop", "prim::fork", "aten::wait", "prim::CallMethod", "aten::item"}
_UNBOUNDED |= {"aten::Int", "aten::IntImplicit", "aten::ScalarImplicit", "prim::tolist"}
# These too turn a tensor's contents into a number, which may choose a size or a costly branch.
_UNBOUNDED |= {"aten::Bool", "aten::Float", "aten::FloatImplicit", "aten::is_nonzero"}
_UNBOUNDED |= {"aten::equal", "aten::allclose"}


def functions_of(owner: ScriptObject) -> dict[str, Function]:
    hidden = ("__getstate__", "__setstate__", "__init__")
    return {name: method for name, method in owner.type.methods.items() if name not in hidden}


class Program:
    """`unfrozen` attributes count as state, whether or not a method changes them."""

    def __init__(
        self,
        root: ScriptObject,
        toolchain: Toolchain,
        unfrozen: Iterable[Attribute] = (),
        provenance: Provenance | None = None,
    ) -> None:
        self.root = root
        self.toolchain = toolchain
        self.unfrozen = set(unfrozen)
        self.provenance = provenance
        self.functions = functions_of(root)
        self._executors: dict[Function, GraphExecutor] = {}
        self._clock = LoadClock()
        self._lock = threading.RLock()

    @cached_property
    def compile_errors(self) -> dict[str, CompileError]:
        """A method that does not compile fails alone, when it is called."""
        errors: dict[str, CompileError] = {}
        if self._kept_verdict:
            return errors
        for name, function in self.functions.items():
            try:
                _ = function.graph
            except CompileError as error:
                errors[name] = error
        return errors

    @cached_property
    def frozen(self) -> FrozenModule:
        runnable = [f for name, f in self.functions.items() if name not in self.compile_errors]
        frozen = FrozenModule(self.root, runnable, self.unfrozen, self._kept_verdict)
        if self._kept and not (self._kept_verdict or self.compile_errors):
            self._kept.save("state", frozen.verdict)
        return frozen

    @cached_property
    def _kept(self) -> KeptGraphs | None:
        if self.provenance is None or (cache := disk_cache()) is None:
            return None
        unfrozen = sorted((class_.name, name) for class_, name in self.unfrozen)
        return KeptGraphs(cache, self.provenance, self.root, unfrozen)

    @cached_property
    def _kept_verdict(self) -> Verdict | None:
        """There is one only if every method compiles."""
        return self._kept.load("state") if self._kept else None

    @cached_property
    def findings(self) -> Findings:
        errors = self.compile_errors
        graphs = {n: self.frozen_graph(f) for n, f in self.functions.items() if n not in errors}
        return findings_in(self.root.type, graphs, errors)

    def flush(self) -> None:
        for executor in list(self._executors.values()):
            executor.debug_flush_compilation_cache()

    def executor_of(self, function: Function) -> GraphExecutor:
        with self._lock, exhaustion_as_limit():
            if function not in self._executors:
                self._executors[function] = self._new_executor(function)
            return self._executors[function]

    @collecting_rarely()
    def _new_executor(self, function: Function) -> GraphExecutor:
        return executor_of_method(function, self.toolchain, self.frozen, self._kept)

    @collecting_rarely()
    def frozen_graph(self, function: Function) -> Graph:
        """The method inlined and simplified, for questions about what it can do."""
        with self._clock.step():
            return self.executor_of(function).simplified_graph()

    def has_bounded_cost(self, function: Function) -> bool:
        for node in self.frozen_graph(function).walk():
            operator = node.maybe_operator
            if node.kind in _UNBOUNDED or (operator and operator.effects.data_dependent_shape):
                return False
        return True
