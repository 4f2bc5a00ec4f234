"""What an executor tells of itself."""

from dataclasses import dataclass, field

from ..fusion.group_node import FusionGroup
from ..fusion.guards import GuardCounter
from ..fusion.stages import Unfused
from ..ir import Graph
from .plan import ExecutionPlan


@dataclass
class GroupReport:
    backend: str
    operators: dict[str, int]  # how many nodes of each kind
    inputs: list[str]
    runs: int = 0  # calls that it answered
    declines: int = 0  # calls that it left to NumPy
    last_decline: str | None = None  # the reason

    @classmethod
    def of(cls, node: FusionGroup) -> "GroupReport":
        (operators, inputs), counter = node.summary, node.counter
        counts = counter.hits, counter.declines, counter.last_decline
        return cls(node.s("backend"), dict(operators), list(inputs), *counts)


@dataclass
class ExecutorReport:
    """Plain data that covers the executor, its fallback functions and its forks."""

    mode: str
    is_optimized: bool = False
    is_compiling: bool = False
    plans: int = 0  # final ones
    compile_seconds: float = 0.0
    guard_hits: int = 0
    guard_misses: int = 0
    guards: list[GuardCounter] = field(default_factory=list)
    fusion_groups: list[GroupReport] = field(default_factory=list)
    unfused: list[Unfused] = field(default_factory=list)
    group_runs: int = 0  # these three are of all groups together
    group_declines: int = 0
    last_declines: list[str] = field(default_factory=list)


@dataclass
class GraphExecutorState:
    """`torch::jit`'s debug state, with the report beside it."""

    graph: Graph | None  # in SIMPLE mode only
    fallback: ExecutionPlan  # always empty: each region has a fallback function instead
    execution_plans: dict[str, ExecutionPlan]
    report: ExecutorReport
