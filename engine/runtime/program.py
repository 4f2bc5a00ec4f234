"""What a module shares with its sessions: functions, executors and what is known of them."""

import threading
from functools import cached_property

from ..errors import CompileError, StateError
from ..ir import Function, Graph
from ..ir.objects import ScriptObject
from ..limits import LoadClock, exhaustion_as_limit
from ..passes.freeze import FrozenModule
from .executor import GraphExecutor, Toolchain

_UNBOUNDED = {"prim::Loop", "prim::fork", "aten::wait", "prim::CallMethod", "aten::item"}
_UNBOUNDED |= {"aten::Int", "aten::IntImplicit", "aten::ScalarImplicit", "prim::tolist"}
# These too turn a tensor's contents into a number, which may choose a size or a costly branch.
_UNBOUNDED |= {"aten::Bool", "aten::Float", "aten::FloatImplicit", "aten::is_nonzero"}
_UNBOUNDED |= {"aten::equal", "aten::allclose"}


class Program:
    def __init__(self, root: ScriptObject, toolchain: Toolchain) -> None:
        self.root = root
        self.toolchain = toolchain
        self.functions = {
            name: function
            for name, function in root.type.methods.items()
            if name not in ("__getstate__", "__setstate__", "__init__")
        }
        self._clock = LoadClock()
        self._lock = threading.RLock()

    @cached_property
    def compile_errors(self) -> dict[str, CompileError]:
        """A method that does not compile fails alone, when it is called."""
        errors = {}
        for name, function in self.functions.items():
            try:
                _ = function.graph
            except CompileError as error:
                errors[name] = error
        return errors

    @cached_property
    def frozen(self) -> FrozenModule:
        runnable = [f for name, f in self.functions.items() if name not in self.compile_errors]
        return FrozenModule(self.root, runnable)

    def executor_of(self, function: Function) -> GraphExecutor:
        with self._lock, exhaustion_as_limit():
            if function.executor is None:
                if len(function.graph.outputs) != 1:
                    raise StateError(f"the graph of {function.name} must have exactly one output")
                function.executor = GraphExecutor(
                    function.graph, function.name, toolchain=self.toolchain, frozen=self.frozen
                )
            executor: GraphExecutor = function.executor
            return executor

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
