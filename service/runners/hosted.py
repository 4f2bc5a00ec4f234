"""One module in this process: its saved state, its sessions and its warm-up."""

import copy
import time
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import asdict, replace
from typing import Any

from ...engine import InlineLauncher, Launcher, Method, Module, memory
from ...engine.errors import JitError, NotFoundError, RunTimeoutError
from ..errors import Failure
from ..sources import open_module
from .breakdown import outside_groups
from .description import describe
from .diagram import diagram_of
from .heap import ModuleHeap
from .launchers import TinyCalls
from .protocol import Arguments, ModuleDescription, ModuleSpec, View

_PROFILED_RUNS = 3
_WARM_UP_RUNS = 4
_WARM_UP_SECONDS = 10.0


class HostedModule:
    def __init__(self, spec: ModuleSpec, device: str, builder: Launcher) -> None:
        """Loads and warms the module, which takes a while."""
        # Only copies of this one ever run, so that every session starts from the saved state.
        self._saved = open_module(spec.path, spec.kind, device, spec.options.precision)
        if spec.is_eval:
            Module.eval(self._saved)  # The model may have a method of that name.
        described = describe(self._saved)
        for name in described.methods:
            with suppress(JitError), memory.exempt():  # A call of it will report the error.
                self._saved.get_method(name).get_executor().restore()
        self.description = replace(
            described, warnings=(*described.warnings, *self._warm(spec, described))
        )
        self.tiny_calls, self.heap = TinyCalls(), ModuleHeap(self._saved)
        compiler = self.heap.watching(lambda task: builder(memory.exempt()(task)))
        self._saved.compile_in_background(self.tiny_calls.watching(compiler))
        self._sessions: dict[str | None, Module] = {None: self._saved.new_session()}
        self.bounded_methods = {
            name
            for name in self.description.methods
            if self._saved.get_method(name).has_bounded_cost
        }

    def method(self, name: str, session: str | None = None) -> Method:
        if session not in self._sessions:
            raise NotFoundError("the session is closed")
        return self._sessions[session].get_method(name)

    def open_session(self, session: str) -> None:
        self._sessions[session] = self._saved.new_session()

    def close_session(self, session: str) -> None:
        self._sessions.pop(session, None)

    def inspect(self, name: str, view: View) -> Any:
        method = self.method(name)
        if view == "debug-state":
            return asdict(method.get_executor().report())
        if view == "plan-diagram":
            return asdict(diagram_of(method))
        return str(method.graph if view == "graph" else method.current_plan())

    def profile(self, name: str, arguments: Arguments) -> dict[str, Any]:
        method = self._saved.get_method(name)
        args, kwargs = copy.deepcopy(arguments)
        return outside_groups(
            method.profile(args, kwargs, _PROFILED_RUNS, timeout=_WARM_UP_SECONDS)
        )

    def flush(self, name: str) -> None:
        self.tiny_calls.forget()
        self.method(name).get_executor().debug_flush_compilation_cache()

    def _warm(self, spec: ModuleSpec, described: ModuleDescription) -> Iterator[str]:
        """Yields a warning for each method that fails."""
        examples = {name: self._saved.get_method(name).example for name in described.methods}
        for name, arguments in (examples | spec.warm_up).items():
            if arguments is None:
                continue
            try:
                with suppress(RunTimeoutError), memory.exempt():  # It compiles, too.
                    _warm_up(self._saved.new_session().get_method(name), arguments)
            except JitError as error:
                if name in spec.warm_up:  # A trace's example has made-up elements.
                    yield f"the warm-up call of {name} failed: {Failure.of(error).message}"


def _warm_up(method: Method, arguments: Arguments) -> None:
    deadline = time.monotonic() + _WARM_UP_SECONDS
    for _ in range(_WARM_UP_RUNS):
        args, kwargs = copy.deepcopy(arguments)  # The method may write to them.
        seconds_left = max(deadline - time.monotonic(), 0.0)
        method.run_async(args, kwargs, InlineLauncher(), timeout=seconds_left).result()
