"""Modules and their methods: what users call."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import cached_property
from typing import Any

import numpy as np

from ..backends import backend_for
from ..errors import ArgumentError, NotFoundError
from ..ir import Function, Graph
from ..ir.dtypes import Tensor
from ..ir.objects import ScriptObject
from ..ir.types import ClassType
from ..limits import exhaustion_as_limit
from . import findings
from .executor import GraphExecutor, Toolchain
from .future import Future
from .launchers import Launcher
from .program import Program
from .signature import Signature
from .state import attributes_of, copy_state
from .timing import ProfileEntry, time_plan

_RUNS_TO_SETTLE = 4  # a stateful model may need a fallback's final plan too


class Method:
    """A function bound to a module. Calls take and give NumPy arrays and plain Python values."""

    def __init__(self, owner: Module, function: Function) -> None:
        self.owner = owner
        self.function = function
        self.schema = replace(
            function.schema, name=function.name, arguments=function.schema.arguments[1:]
        )
        self._signature = Signature(self.schema)
        self._object, self._program = owner._object, owner._program

    @property
    def name(self) -> str:
        return self.function.name

    @property
    def graph(self) -> Graph:
        """As compiled: neither inlined nor optimised. Input 0 is `self`."""
        return self.function.graph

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
        return self._program.executor_of(self.function)

    def current_plan(self) -> Graph:
        return self.get_executor().current_graph()

    def normalize(self, args: Sequence[Any], kwargs: Mapping[str, Any] | None = None) -> list[Any]:
        """Every parameter's value, checked and converted, with defaults filled in."""
        return self._signature.bind(args, kwargs)

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        signature = self._signature
        executor = self.function.executor or self.get_executor()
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
        executor = self.function.executor or self.get_executor()
        finish = self._signature.convert_result
        return executor.run_async(stack, launcher, timeout=timeout, finish=finish)

    def profile(
        self, args: Sequence[Any], kwargs: Mapping[str, Any] | None = None, runs: int = 10
    ) -> list[ProfileEntry]:
        """Warm up, then time each operator and fusion group. The module's state is left alone."""
        inputs = [self.owner.new_session()._object, *self.normalize(args, kwargs)]
        for _ in range(_RUNS_TO_SETTLE):
            self.get_executor().call(*inputs)
        return time_plan(self.get_executor(), inputs, runs)

    def __repr__(self) -> str:
        return f"<Method {self.schema}>"


class Module:
    """A loaded model. `module(x)` calls `forward`, and `module.name(x)` any other method."""

    def __init__(
        self,
        program: Program,
        object_: ScriptObject | None = None,
        extra_files: dict[str, bytes] | None = None,
        archive_version: int | None = None,
    ) -> None:
        self.extra_files = extra_files or {}
        self.archive_version = archive_version
        self._program = program
        self._object = object_ or program.root
        self._methods: dict[str, Method] = {}

    @classmethod
    @exhaustion_as_limit()
    def from_graph(cls, graph: Graph, device: str = "cpu") -> Module:
        """A module whose `forward` is `graph`. Several outputs come back as a tuple."""
        graph.check()
        type_ = ClassType("__torch__.Graph", is_module=True)
        type_.methods["forward"] = _as_method(graph, type_)
        return cls(Program(ScriptObject(type_), Toolchain(backend_for(device))))

    @property
    def method_names(self) -> list[str]:
        return list(self._program.functions)

    def get_method(self, name: str) -> Method:
        if name not in self._methods:
            if name not in self._program.functions:
                present = ", ".join(self.method_names) or "none"
                raise NotFoundError(f"the module has no method {name!r}; it has: {present}")
            self._methods[name] = Method(self, self._program.functions[name])
        return self._methods[name]

    @cached_property
    def warnings(self) -> list[str]:
        return findings.warnings_for(self._program)

    @cached_property
    def unsupported_operators(self) -> list[str]:
        return findings.unsupported_operators(self._program)

    @property
    def state_names(self) -> list[str]:
        """The dotted names of the attributes that methods may change."""
        mutable = self._program.frozen.mutable
        attributes = attributes_of(self._object)
        return [path for path, owner, name in attributes if (owner.type, name) in mutable]

    @property
    def is_stateful(self) -> bool:
        return bool(self.state_names)

    def named_tensors(self) -> dict[str, Tensor]:
        """Parameters, buffers and other tensors. They are read-only: plans hold copies."""
        values = {path: owner.attributes[name] for path, owner, name in attributes_of(self._object)}
        return {path: _read_only(v) for path, v in values.items() if isinstance(v, np.ndarray)}

    def attribute(self, path: str) -> Any:
        """The present value of an attribute, such as `"encoder.steps"`."""
        for candidate, owner, name in attributes_of(self._object):
            if candidate == path:
                return _read_only(owner.attributes[name])
        raise NotFoundError(f"the module has no attribute {path!r}")

    def new_session(self) -> Module:
        """A module with a copy of the present state, which shares weights and plans."""
        with exhaustion_as_limit():
            state = copy_state(self._object, self._program.frozen.mutable)
        return Module(self._program, state, self.extra_files, self.archive_version)

    def eval(self) -> Module:
        """A module that is out of training mode, and shares this one's weights. Use it instead."""
        root = copy_state(self._object, set())
        for _, owner, name in attributes_of(root):
            if name == "training" and owner.type.is_module:
                owner.attributes[name] = False
        program = Program(root, self._program.toolchain)
        return Module(program, None, self.extra_files, self.archive_version)

    def compile_in_background(self, launcher: Launcher | None) -> None:
        """Build final plans on `launcher`, and answer from the earlier plans meanwhile."""
        self._program.toolchain.background = launcher

    def flush(self) -> None:
        """Forget the profiles and plans of every method."""
        for function in self._program.functions.values():
            if function.executor is not None:
                function.executor.debug_flush_compilation_cache()

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        return self.get_method("forward")(*args, **kwargs)

    def __getattr__(self, name: str) -> Method:
        if "_program" in vars(self) and name in self._program.functions:
            return self.get_method(name)
        raise AttributeError(f"the module has no method {name!r}")

    def __repr__(self) -> str:
        return f"<Module {self._object.type.name} with {', '.join(self.method_names)}>"


def _read_only(value: Any) -> Any:
    if isinstance(value, np.ndarray):
        value = value.view()
        value.flags.writeable = False
    return value


def _as_method(body: Graph, owner: ClassType) -> Function:
    """A method's graph as torch prints it already begins with `self`; any other gains one."""
    graph = Graph()
    owner_value = graph.add_input("self", owner)
    has_self = bool(body.inputs) and isinstance(body.inputs[0].type, ClassType)
    inputs = [owner_value] if has_self else []
    for value in body.inputs[len(inputs) :]:
        stem, _, suffix = value.debug_name.rpartition(".")
        inputs.append(graph.add_input(stem if suffix.isdecimal() else value.debug_name, value.type))
    outputs = graph.insert_graph(body, inputs)
    graph.register_output(outputs[0] if len(outputs) == 1 else graph.insert_tuple(outputs))
    return Function.of_graph("forward", graph)
