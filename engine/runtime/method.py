"""A function bound to a module: what users call."""

from __future__ import annotations

import copy
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, Any

from ..errors import ArgumentError, JitError
from ..ir import Function, Graph
from ..ir.types import ANY
from ..passes.first_layers import in_fitting_order
from .executor import GraphExecutor
from .future import Future
from .launchers import Launcher
from .run import run_to_completion
from .signature import Signature
from .timing import ProfileEntry, time_plan
from .torch_tensors import TorchSignature

if TYPE_CHECKING:
    from .module import Module

_RUNS_TO_SETTLE = 4  # a stateful model may need a fallback's final plan too


class Method:
    """A function bound to a module. Calls take and give NumPy arrays and plain Python values."""

    def __init__(self, owner: Module, function: Function) -> None:
        self.owner = owner
        self.function = function
        self.schema = replace(
            function.schema, name=function.name, arguments=function.schema.arguments[1:]
        )
        instance = owner._instance
        self._signature = (TorchSignature if instance.origin.uses_torch else Signature)(self.schema)
        self._bind()
        instance.on_change.append(self._bind)

    def _bind(self) -> None:
        self._program, self._object = self.owner._program, self.owner._object
        self._executor: GraphExecutor | None = None

    @property
    def name(self) -> str:
        return self.function.name

    @property
    def graph(self) -> Graph:
        """As compiled: neither inlined nor optimised. Input 0 is `self`."""
        if provenance := self.owner._instance.program_at(()).provenance:
            provenance.may_be_edited = True
        self.owner._instance.origin.note_graph(self.function)
        return self.function.graph

    @property
    def code(self) -> str:
        """Its TorchScript source, or else its IR."""
        return self.function.read_source() or str(self.function.graph)

    @property
    def example(self) -> tuple[list[Any], dict[str, Any]] | None:
        """The arguments of its export, or made-up ones like those of its trace."""
        origin = self.owner._instance.origin
        if self.owner._path or self.name not in origin.examples:
            return None
        args, kwargs = copy.deepcopy(origin.examples[self.name])
        is_traced = origin.archive_version is not None
        try:
            if is_traced and len(args) > 1:
                # A trace that was given keywords records their values alone, in its caller's order.
                args = in_fitting_order(args, self.get_executor().simplified_graph().inputs[1:])
            Signature(self.schema).bind(args, kwargs)
        except JitError:
            return None
        return args, kwargs

    @property
    def num_inputs(self) -> int:
        """Counts `self`."""
        return len(self.function.schema.arguments)

    @property
    def argument_names(self) -> list[str]:
        return list(self._signature.names)

    @property
    def is_stateful(self) -> bool:
        """Whether it reads or writes an attribute that some method changes."""
        return self.name not in self._program.compile_errors and (
            self._program.frozen.touches_state(self.function)
        )

    @property
    def has_bounded_cost(self) -> bool:
        """Whether its cost follows from the shapes and scalars of its arguments alone."""
        return self.name not in self._program.compile_errors and (
            self._program.has_bounded_cost(self.function)
        )

    def get_executor(self) -> GraphExecutor:
        """The function's executor, which sessions of the module share."""
        self._executor = self._program.executor_of(self.function)
        return self._executor

    def current_plan(self) -> Graph:
        return self.get_executor().current_graph()

    def normalize(self, args: Sequence[Any], kwargs: Mapping[str, Any] | None = None) -> list[Any]:
        """Every parameter's value, checked and converted, with defaults filled in."""
        return self._signature.bind(args, kwargs)

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        signature = self._signature
        executor = self._executor or self.get_executor()
        result = executor.call(self._object, *signature.bind(args, kwargs))
        return result if signature.convert_result is None else signature.convert_result(result)

    def run(self, stack: list[Any]) -> None:
        """The stack holds exactly the arguments, unchecked, and ends holding the result."""
        if len(stack) != self.num_inputs - 1:
            raise ArgumentError(f"{self.schema} needs a stack of exactly its arguments")
        stack.insert(0, self._object)
        self.get_executor().run(stack)

    def run_async(
        self,
        args: Sequence[Any],
        kwargs: Mapping[str, Any] | None = None,
        launcher: Launcher | None = None,
        *,
        timeout: float | None = None,
    ) -> Future:
        """Start a run on `launcher`. Argument errors raise here; all others go to the future."""
        if not isinstance(args, list | tuple):
            raise ArgumentError(f"run_async takes a list of arguments, not {type(args).__name__}")
        stack = [self._object, *self._signature.bind(args, kwargs)]
        executor = self._executor or self.get_executor()
        finish = self._signature.convert_result
        return executor.run_async(stack, launcher, timeout=timeout, finish=finish)

    def profile(
        self,
        args: Sequence[Any],
        kwargs: Mapping[str, Any] | None = None,
        runs: int = 10,
        *,
        timeout: float | None = None,
    ) -> list[ProfileEntry]:
        """Warm up, then time each operator and fusion group. The module's state is left alone.

        `timeout` is for each run.
        """
        inputs = [self.owner.new_session()._object, *self.normalize(args, kwargs)]
        for _ in range(_RUNS_TO_SETTLE):
            run_to_completion(self.get_executor(), inputs, ANY, timeout)
        return time_plan(self.get_executor(), inputs, runs, timeout)

    def __repr__(self) -> str:
        return f"<Method {self.schema}>"
