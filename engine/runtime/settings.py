"""Process-wide defaults, which an executor reads when it is created or flushed."""

from collections.abc import Iterable
from dataclasses import dataclass, replace
from enum import StrEnum

from ..errors import ArgumentError


class FusionBehavior(StrEnum):
    STATIC = "STATIC"  # guard exact sizes
    DYNAMIC = "DYNAMIC"  # guard ranks only


FusionStrategy = tuple[tuple[FusionBehavior, int], ...]


@dataclass(frozen=True)
class ExecutorSettings:
    fusion_strategy: FusionStrategy = ((FusionBehavior.STATIC, 1), (FusionBehavior.DYNAMIC, 6))
    profiled_runs: int = 1
    optimize: bool = True

    @property
    def total_depth(self) -> int:
        return sum(depth for _, depth in self.fusion_strategy)

    def behavior_at(self, remaining_depth: int) -> FusionBehavior:
        """The strategy is spent from the front, so the last entry has the lowest depths."""
        spent = self.total_depth - remaining_depth
        for behavior, depth in self.fusion_strategy:
            if spent < depth:
                return behavior
            spent -= depth
        return FusionBehavior.STATIC


_current = ExecutorSettings()


def current_settings() -> ExecutorSettings:
    return _current


def set_fusion_strategy(strategy: Iterable[tuple[str, int]]) -> FusionStrategy:
    """Say how many specialisations of each kind a region may get. Returns the former strategy."""
    global _current
    try:
        checked = tuple((FusionBehavior(behavior), int(depth)) for behavior, depth in strategy)
    except (TypeError, ValueError) as error:
        raise ArgumentError(
            f"a strategy is like [('STATIC', 1), ('DYNAMIC', 2)]: {error}"
        ) from None
    if any(depth < 0 for _, depth in checked):
        raise ArgumentError("the depths of a fusion strategy cannot be negative")
    previous, _current = _current, replace(_current, fusion_strategy=checked)
    return previous.fusion_strategy


def set_num_profiled_runs(count: int) -> int:
    """Say how many runs are observed before the final plan is built. Returns the former count."""
    global _current
    if count < 1:
        raise ArgumentError(f"at least one run must be profiled, not {count}")
    previous, _current = _current, replace(_current, profiled_runs=count)
    return previous.profiled_runs


def set_optimize(enabled: bool) -> bool:
    """Switch optimisation for executors that have no final plan. Returns the former setting."""
    global _current
    previous, _current = _current, replace(_current, optimize=enabled)
    return previous.optimize
