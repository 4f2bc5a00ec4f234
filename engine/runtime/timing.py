"""Measures where a method's time goes, by operator and fusion group."""

import inspect
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from time import perf_counter
from typing import Any

from ..fusion.group_node import FusionGroup
from ..ir import Function, Node
from ..ir.types import ANY
from .code import PlainLinker
from .executor import GraphExecutor
from .run import Callee, Steps, run_to_completion

_UNANSWERED = "no compiled group covered it in this call"


@dataclass
class ProfileEntry:
    name: str
    location: str
    calls: int = 0
    seconds: float = 0.0  # over all runs
    unfused: str | None = None  # why it ran on NumPy; None for a compiled group


def time_plan(
    executor: GraphExecutor, inputs: Sequence[Any], runs: int, timeout: float | None = None
) -> list[ProfileEntry]:
    """Run an instrumented twin of the current plan. The costliest entries come first."""
    entries: dict[tuple[str, str], ProfileEntry] = {}
    linker = _TimingLinker(executor, entries)
    callee = linker.whole_plan()
    if linker.taping:  # the twin compiles gradients of its own, once they recur
        for _ in range(2):
            run_to_completion(callee, inputs, ANY, timeout)
        for entry in entries.values():
            entry.calls, entry.seconds = 0, 0.0
    for _ in range(runs):
        run_to_completion(callee, inputs, ANY, timeout)
    return sorted((e for e in entries.values() if e.calls), key=lambda entry: -entry.seconds)


class _TimingLinker(PlainLinker):
    def __init__(self, executor: GraphExecutor, entries: dict[tuple[str, str], ProfileEntry]):
        super().__init__()
        self._executor, self._entries = executor, entries
        self._reasons = {(u.operator, u.location): u.reason for u in executor.report().unfused}
        self.taping = executor._taping

    def whole_plan(self) -> Callee:
        return self.piece(self._executor.current_graph(), self._executor.function_name)

    def create_callee(self, function: Function) -> Callee:
        return _TimingLinker(self._executor.executor_for(function), self._entries).whole_plan()

    def instrument(self, node: Node, kernel: Callable[..., Any]) -> Callable[..., Any]:
        key = node.label if isinstance(node, FusionGroup) else node.kind, str(node.source_range)
        entry = self._entries.setdefault(key, ProfileEntry(*key))
        if not isinstance(node, FusionGroup):
            entry.unfused = self._reasons.get(key, _UNANSWERED)

        def record(started: float) -> None:
            entry.calls += 1
            entry.seconds += perf_counter() - started

        def timed_steps(steps: Any, started: float) -> Steps:
            result = yield from steps
            record(started)
            return result

        def timed(*args: Any) -> Any:
            started = perf_counter()
            result = kernel(*args)
            if inspect.isgenerator(result):
                return timed_steps(result, started)
            record(started)
            return result

        return timed
