"""The profiling graph executor: it decides which plan each run gets."""

from __future__ import annotations

import os
import threading
import time
import warnings
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from enum import IntEnum
from functools import cached_property, partial
from typing import TYPE_CHECKING, Any, NamedTuple, cast

from ..allocator import return_freed_pages
from ..backends import backend_for
from ..backends.protocol import Backend
from ..cache import disk_cache
from ..errors import ArgumentError, FusionWarning, StateError
from ..forking import delaying_forks
from ..fusion.group_node import FusionGroup
from ..fusion.kept_profiles import KeptProfiles
from ..fusion.profiles import Profiler, Profiles
from ..fusion.stages import Deferred, Path, Stage, Unfused
from ..garbage import collecting_rarely
from ..ir import Function, Graph
from ..ir.context import KernelContext
from ..ir.extract import with_nested
from ..ir.types import Sizes, TupleType, Type, unshaped
from ..limits import exhaustion_as_limit
from ..passes.freeze import FrozenModule
from ..passes.gradients import start_tape, takes_gradients
from ..passes.pipeline import canonicalize, optimize
from .code import Code, PlainLinker, may_suspend
from .future import Future
from .kept_graphs import KeptGraphs
from .launchers import InlineLauncher, Launcher, Task
from .plan import ExecutionPlan
from .report import ExecutorReport, GraphExecutorState, GroupReport
from .run import Run, Strand, run_to_completion
from .settings import ExecutorSettings, FusionBehavior, current_settings
from .tracebacks import script_error

# A first answer needs neither the fuser nor autograd, so each is imported where it is used.
if TYPE_CHECKING:
    from ..autograd.calls import Taping
    from ..autograd.variants import Compiler


class ExecutorExecutionMode(IntEnum):
    SIMPLE = 0
    PROFILING = 1


@dataclass
class Toolchain:
    """How plans get compiled. An executor shares it with its fallbacks and forks."""

    backend: Backend | None = field(default_factory=backend_for)
    background: Launcher | None = None  # where final plans are built, if not by the caller

    def launch(self, compilation: Task) -> None:
        compilation = delaying_forks()(compilation)
        try:
            (self.background or InlineLauncher())(compilation)
        except StateError:  # the background launcher was shut down
            compilation()


class Simplified(NamedTuple):
    """With this, an executor runs without its graph."""

    graph: Graph
    starts_tape: bool
    result_type: Type  # as declared: the passes may narrow it


class _Linker(PlainLinker):
    """Gives each fallback, fork and remaining call of one executor's plans an executor."""

    def __init__(self, create: Callable[[Function], GraphExecutor]) -> None:
        super().__init__()
        self._create = create
        self.executors: list[GraphExecutor] = []

    def create_callee(self, function: Function) -> GraphExecutor:
        self.executors.append(executor := self._create(function))
        executor._shares_tape = self.taping is not None
        return executor


@dataclass
class _Plans:
    """Everything that a flush forgets."""

    settings: ExecutorSettings
    linker: _Linker
    depth: int | None = None
    kept: KeptProfiles | None = None
    earlier_sizes: Mapping[Path, Sizes] = field(default_factory=dict)
    profiler: Profiler | None = None
    profiling: ExecutionPlan | None = None
    unoptimised: ExecutionPlan | None = None
    final: ExecutionPlan | None = None
    final_code: Code | None = None
    compiling_process: int | None = None  # a forked child inherits no compilation
    compile_seconds: float = 0.0
    unfused: list[Unfused] = field(default_factory=list)

    @property
    def is_compiling(self) -> bool:
        return self.compiling_process == os.getpid()


class GraphExecutor:
    """Runs a graph: first profiled, then specialised to what it saw, behind guards.

    A stack is a list whose top entries are the graph's inputs. Any number of threads may share
    one executor.
    """

    def __init__(
        self,
        graph: Graph | None = None,
        function_name: str = "",
        mode: ExecutorExecutionMode = ExecutorExecutionMode.PROFILING,
        *,
        toolchain: Toolchain | None = None,
        frozen: FrozenModule | None = None,
    ) -> None:
        self.function_name = function_name
        self.mode = ExecutorExecutionMode(mode)
        self._maybe_graph: Graph | Callable[[], Graph] | None = graph and _unshaped_copy(graph)
        self._toolchain = toolchain or Toolchain()
        self._frozen = frozen
        self._simplified: Simplified | None = None
        self._keep: Callable[[Simplified], None] | None = None
        self._shares_tape = False  # with the executor whose plan calls this one
        self._starts_tape = False  # nothing before this graph deals with autograd
        self._lock = threading.RLock()
        self._plans = self._fresh_plans()

    @property
    def is_optimized(self) -> bool:
        return self.mode is ExecutorExecutionMode.PROFILING and self._plans.final is not None

    @property
    def _taping(self) -> Taping | None:
        """Set once it has a plan, if its runs take gradients."""
        return self._plans.linker.taping

    @cached_property
    def may_suspend(self) -> bool:
        return may_suspend(self._graph, self._plans.linker)

    def run(self, stack: list[Any]) -> None:
        """Replace the inputs on the stack with the outputs."""
        inputs = self._inputs_on(stack)
        result = self.call(*inputs)
        stack[len(stack) - len(inputs) :] = [result] if len(self._ends.outputs) == 1 else result

    def call(self, *inputs: Any) -> Any:
        """Run, and return the sole output or else a tuple."""
        code = self._plans.final_code or self.next_code()
        if code.suspends:
            return run_to_completion(self, inputs, self._result_type)
        try:
            return code.function(KernelContext(), *inputs)
        except Exception as error:
            raise script_error(error) from None

    def run_async(
        self,
        stack: list[Any],
        launcher: Launcher | None = None,
        *,
        timeout: float | None = None,
        finish: Callable[[Any], Any] | None = None,
    ) -> Future:
        """Take the inputs off the stack, hand the whole run to `launcher`, and return at once.

        `timeout` counts from now. `finish` converts the result before the future gets it.
        """
        inputs = self._inputs_on(stack)
        del stack[len(stack) - len(inputs) :]
        run = Run(launcher, timeout)
        strand = Strand(run, self, inputs, self._result_type, finish)
        run.launch(strand)
        return strand.future

    def next_code(self) -> Code:
        return self._plans.final_code or cast(Code, self.get_plan_for([]).code)

    def get_plan_for(
        self, stack: list[Any], remaining_bailout_depth: int | None = None
    ) -> ExecutionPlan:
        """The plan that the next run would use. It runs nothing and does not read the stack."""
        with delaying_forks(), collecting_rarely(), self._lock, exhaustion_as_limit():
            plans = self._plans
            if plans.final is not None:
                return plans.final
            if self.mode is ExecutorExecutionMode.SIMPLE:
                return self._settle(plans, self._prepared(canonicalize))
            if not current_settings().optimize:
                plans.unoptimised = plans.unoptimised or self._unoptimised_plan(plans)
                return plans.unoptimised
            if plans.depth is None:
                given = remaining_bailout_depth
                plans.depth = plans.settings.total_depth if given is None else given
            if self._toolchain.background is None:
                self._restore(plans)
            return plans.final or self._next_profiling_state(plans)

    def restore(self) -> None:
        """Build now every plan that the cache on disk knows of, the fallbacks' too.

        Otherwise a plan's first call does so, unless plans are built in the background.
        """
        with delaying_forks(), collecting_rarely(), self._lock, exhaustion_as_limit():
            plans = self._plans
            if self.mode is ExecutorExecutionMode.PROFILING and current_settings().optimize:
                self._restore(plans)
        for callee in list(plans.linker.executors):
            callee.restore()

    def simplified_graph(self) -> Graph:
        """The graph after every pass that needs no profile. It is shared: do not edit it."""
        with self._lock:
            if self._simplified is None:
                graph = self._prepared(partial(optimize, frozen=self._frozen))
                self._simplified = Simplified(graph, self._starts_tape, self._result_type)
                if self._keep:
                    self._keep(self._simplified)
            return self._simplified.graph

    def current_graph(self) -> Graph:
        """The graph of the best plan so far, without building any."""
        plans = self._plans
        plan = plans.final or plans.profiling
        return plan.graph if plan and plan.graph else self._graph

    def get_debug_state(self) -> GraphExecutorState:
        final = self._plans.final
        if final is None:
            raise StateError("the executor has no final plan yet: run it until it has")
        graph = self._graph if self.mode is ExecutorExecutionMode.SIMPLE else None
        return GraphExecutorState(graph, ExecutionPlan(), {"final": final}, self.report())

    def debug_flush_compilation_cache(self) -> None:
        """Forget profiles, plans and fallbacks. Runs under way finish on the plans they have."""
        if self.mode is ExecutorExecutionMode.SIMPLE or self._maybe_graph is None:
            raise StateError("only a PROFILING executor with a graph has a cache to flush")
        for kept in filter(None, [self._kept(self._plans), *(p.kept for p in self._all_plans())]):
            kept.forget()
        self._plans = self._fresh_plans()

    def executor_for(self, function: Function) -> GraphExecutor:
        """The executor behind a call in this one's plans, such as a fallback function's."""
        return cast(GraphExecutor, self._plans.linker.callee(function))

    def report(self) -> ExecutorReport:
        report = ExecutorReport(self.mode.name, self.is_optimized)
        for plans in self._all_plans():
            report.is_compiling |= plans.is_compiling
            report.compile_seconds += plans.compile_seconds
            if plans.final and plans.final.graph and plans.final_code:
                report.plans += 1
                report.unfused += plans.unfused
                report.guards += map(replace, plans.final_code.guards)
                report.fusion_groups += _group_reports(plans.final.graph)
            if compiler := plans.linker.taping and plans.linker.taping.compiler:
                report.is_compiling |= bool(compiler.pending)
                report.compile_seconds += compiler.seconds
                report.fusion_groups += _gradient_reports(compiler)
        report.guard_hits = sum(guard.hits for guard in report.guards)
        report.guard_misses = sum(guard.misses for guard in report.guards)
        groups = report.fusion_groups
        report.group_runs = sum(group.runs for group in groups)
        report.group_declines = sum(group.declines for group in groups)
        report.last_declines = sorted({g.last_decline for g in groups if g.last_decline})
        return report

    @property
    def _graph(self) -> Graph:
        if self._maybe_graph is None:
            raise StateError("this executor has no graph")
        if not isinstance(self._maybe_graph, Graph):
            self._maybe_graph = _unshaped_copy(self._maybe_graph())
        return self._maybe_graph

    @property
    def _ends(self) -> Graph:
        """A graph that is at hand, to count inputs and outputs by."""
        return self._simplified.graph if self._simplified else self._graph

    @cached_property
    def _result_type(self) -> Type:
        if self._simplified:
            return self._simplified.result_type
        types = tuple(value.type for value in self._graph.outputs)
        return types[0] if len(types) == 1 else TupleType(types)

    def _inputs_on(self, stack: list[Any]) -> list[Any]:
        count = len(self._ends.inputs)
        if len(stack) < count:
            raise ArgumentError(f"the graph takes {count} inputs, but the stack has {len(stack)}")
        return stack[len(stack) - count :]

    def _all_plans(self) -> Iterator[_Plans]:
        yield (plans := self._plans)
        for executor in list(plans.linker.executors):
            yield from executor._all_plans()

    def _fresh_plans(self) -> _Plans:
        settings, toolchain = current_settings(), self._toolchain
        name, mode = self.function_name, self.mode

        def create(function: Function) -> GraphExecutor:
            shown_name = name if isinstance(function, Deferred) else function.name  # still ours
            executor = GraphExecutor(function.graph, shown_name, mode, toolchain=toolchain)
            plans = executor._plans
            plans.settings = settings
            if isinstance(function, Deferred):
                plans.depth, plans.earlier_sizes = function.depth, function.earlier_sizes
                executor._starts_tape = function.starts_tape
            return executor

        return _Plans(settings, _Linker(create))

    @property
    def _is_taped(self) -> bool:
        return self._shares_tape or self._starts_tape

    def _prepared(self, passes: Callable[..., object]) -> Graph:
        """A method whose gradients are all in code that cannot run gets the usual passes."""
        if self._shares_tape or takes_gradients(self._graph):
            passes(graph := self._checked_copy(), is_taped=True)
            if self._shares_tape:
                return graph
            if takes_gradients(graph):
                self._starts_tape = True
                start_tape(graph)
                return graph
        passes(graph := self._checked_copy())
        return graph

    def _checked_copy(self) -> Graph:
        graph = self._graph.copy()
        graph.check()
        return graph

    def _unoptimised_plan(self, plans: _Plans) -> ExecutionPlan:
        if self._shares_tape or takes_gradients(self._graph):
            return self._plan_of(plans, self._prepared(canonicalize))
        return ExecutionPlan(self._graph.copy(), self.function_name)

    def _plan_of(self, plans: _Plans, graph: Graph) -> ExecutionPlan:
        if self._is_taped and plans.linker.taping is None:
            from ..autograd.calls import Taping
            from ..autograd.variants import Compiler

            backend = self._toolchain.backend
            compiles = self.mode is ExecutorExecutionMode.PROFILING and plans.settings.optimize
            compiler = Compiler(backend, self._toolchain.launch) if backend and compiles else None
            plans.linker.taping = Taping(compiler)
        return ExecutionPlan(graph, self.function_name, plans.linker)

    def _kept(self, plans: _Plans) -> KeptProfiles | None:
        if plans.kept is None and disk_cache():
            plans.kept = KeptProfiles.of_method(self.simplified_graph(), plans.settings)
        return plans.kept

    def _restore(self, plans: _Plans) -> None:
        kept = None if plans.final or plans.profiler or plans.depth == 0 else self._kept(plans)
        if kept is None or not kept.may_exist:
            return
        if (profiles := kept.load(graph := self.simplified_graph().copy())) is not None:
            plans.depth = plans.depth or plans.settings.total_depth
            self._specialize(plans, lambda: (graph, profiles))

    def _observed(self, plans: _Plans, profiler: Profiler) -> tuple[Graph, Profiles]:
        graph, profiles = profiler.results()
        if kept := self._kept(plans):
            kept.note(graph, profiles)
        return graph, profiles

    def _next_profiling_state(self, plans: _Plans) -> ExecutionPlan:
        if plans.profiler is None or plans.profiling is None:
            graph = self.simplified_graph().copy()
            if not plans.depth:
                return self._settle(plans, graph)
            plans.profiler = Profiler(graph, plans.settings.profiled_runs)
            plans.profiling = self._plan_of(plans, graph)
        profiler, profiling = plans.profiler, plans.profiling
        if profiler.is_done and not plans.is_compiling:
            plans.compiling_process = os.getpid()
            self._toolchain.launch(
                partial(self._specialize, plans, partial(self._observed, plans, profiler))
            )
        return plans.final or profiling

    @collecting_rarely()
    def _specialize(self, plans: _Plans, observed: Callable[[], tuple[Graph, Profiles]]) -> None:
        started, depth = time.perf_counter(), plans.depth or 0
        is_dynamic = plans.settings.behavior_at(depth) is FusionBehavior.DYNAMIC
        try:
            from ..fusion.fuser import fuse

            graph, profiles = observed()
            stage = Stage(is_dynamic, depth, plans.earlier_sizes, self._is_taped, self._starts_tape)
            plans.unfused = fuse(graph, profiles, self._toolchain.backend, stage)
            if plans.kept:
                plans.kept.save()
            self._settle(plans, graph)
        except Exception as error:  # a fault in the optimiser must not cost the answer
            self._settle(plans, self.simplified_graph().copy())
            warnings.warn(f"{self.function_name} stays unfused: {error!r}", FusionWarning, 1)
        finally:
            return_freed_pages()  # of the steps between a model's weights and their packed form
            plans.compile_seconds += time.perf_counter() - started
            plans.compiling_process = None

    def _settle(self, plans: _Plans, graph: Graph) -> ExecutionPlan:
        earlier = len(plans.linker.executors)
        plan = self._plan_of(plans, graph)
        if plans.kept:
            for position, callee in enumerate(plans.linker.executors[earlier:]):
                callee._plans.kept = plans.kept.of_callee(position)
        with self._lock:  # a background compilation ends while callers are picking their plan
            plans.final, plans.final_code = plan, plan.code
            plans.profiler = plans.profiling = plans.unoptimised = None
        return plan


def executor_of_method(
    function: Function, toolchain: Toolchain, frozen: FrozenModule, kept: KeptGraphs | None
) -> GraphExecutor:
    """If its simplified graph was kept, the method is compiled only when someone asks for that."""
    name = f"method {function.qualified_name}"
    found: Simplified | None = kept.load(name) if kept else None
    if not found and len(function.graph.outputs) != 1:
        raise StateError(f"the graph of {function.name} must have exactly one output")
    graph = None if found else function.graph
    executor = GraphExecutor(graph, function.name, toolchain=toolchain, frozen=frozen)
    if found:
        executor._maybe_graph = lambda: function.graph
        executor._simplified, executor._starts_tape = found, found.starts_tape
    elif kept:
        executor._keep = partial(kept.save, name)
    return executor


def _unshaped_copy(graph: Graph) -> Graph:
    copy = graph.copy()
    for node in with_nested([copy.param_node, *copy.nodes]):
        for value in node.outputs:
            value.type = unshaped(value.type)
    return copy


def _group_reports(graph: Graph) -> Iterator[GroupReport]:
    for node in graph.walk():
        if isinstance(node, FusionGroup):
            yield GroupReport.of(node)


def _gradient_reports(compiler: Compiler) -> Iterator[GroupReport]:
    for variant in list(compiler.variants):
        counts = variant.runs, variant.declines, variant.last_decline
        yield GroupReport(compiler.backend.name, {"aten::grad": 1}, variant.inputs, *counts)
